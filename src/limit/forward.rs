//! Limiters that pass each call on to another, perhaps under another key.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::algorithm::{Attempt, Charge};
use super::engine::{Engine, Protection};
use super::receipt::{Amount, Charges};
use super::state::FoundWord;
use super::wait::Positions;
use super::{Decision, RateLimit};

/// Implements [`Engine`] for a type that passes each call on, with `$key` made of `$whole`.
macro_rules! forward_engine {
    ($Whole:ty, |$this:ident, $whole:ident| $limiter:expr, $key:expr) => {
        fn request(&$this, $whole: &$Whole, attempt: Attempt, charges: Option<&mut Charges>) -> Decision {
            $limiter.request($key, attempt, charges)
        }

        fn find<'a: 'b, 'b>(&'a $this, $whole: &'b $Whole, cost: u64, hazard: &'b mut Protection<'a>, found: &mut Option<FoundWord<'b>>) {
            $limiter.find($key, cost, hazard, found);
        }

        fn record(&$this, $whole: &$Whole, charge: Charge, tokens: u64, charges: &mut Charges) {
            $limiter.record($key, charge, tokens, charges);
        }

        fn give_back(&$this, $whole: &$Whole, amount: Amount, charges: &mut Charges) {
            $limiter.give_back($key, amount, charges);
        }

        fn overdraw(&$this, $whole: &$Whole, cost: u64) -> bool {
            $limiter.overdraw($key, cost)
        }

        fn settle_charges(&$this, $whole: &$Whole, taken: u64, actual: u64, charges: &mut Charges) -> u64 {
            $limiter.settle_charges($key, taken, actual, charges)
        }

        fn line_up(&$this, $whole: &$Whole, cost: u64, positions: &mut Positions) {
            $limiter.line_up($key, cost, positions);
        }
    };
}

// Not for every `T`: on an `Arc<Limiter>` the trait's methods would hide the limiter's own.
macro_rules! forward_rate_limit {
    ($($pointer:ident),*) => {$(
        impl<K: ?Sized> RateLimit<K> for $pointer<dyn RateLimit<K> + '_> {}

        impl<K: ?Sized> Engine<K> for $pointer<dyn RateLimit<K> + '_> {
            forward_engine!(K, |self, key| (**self), key);
        }
    )*};
}
forward_rate_limit!(Arc, Box);

/// This wraps a limiter whose key, a `K`, comes from the request or from a value that is kept here.
pub(super) struct ByKey<L, T, F, K: ?Sized> {
    limiter: L,
    kept: T,
    key: F,
    part: PhantomData<fn(&K)>,
}

impl<L, T, F, K: ?Sized> ByKey<L, T, F, K> {
    pub(super) fn new<R: ?Sized>(limiter: L, kept: T, key: F) -> Self
    where
        F: for<'a> Fn(&'a T, &'a R) -> &'a K,
    {
        Self { limiter, kept, key, part: PhantomData }
    }
}

impl<R: ?Sized, K: ?Sized, L: Engine<K>, T: Send + Sync, F> Engine<R> for ByKey<L, T, F, K>
where
    F: for<'a> Fn(&'a T, &'a R) -> &'a K + Send + Sync,
{
    forward_engine!(R, |self, whole| self.limiter, (self.key)(&self.kept, whole));
}

impl<L: fmt::Debug, T, F, K: ?Sized> fmt::Debug for ByKey<L, T, F, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.limiter.fmt(f)
    }
}
