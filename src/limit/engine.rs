//! What a limiter implements, and what waiting, receipts and compositions are built on.

use std::fmt::Debug;

use super::Decision;
use super::algorithm::Attempt;
use super::queue::Positions;
use super::receipt::{Amount, Charges};

/// The other limits of a composition. They are told whether this one would pass, and say whether
/// they have all taken their cost.
pub(crate) type Others<'a> = &'a mut dyn FnMut(bool, &mut Charges) -> bool;

/// What [`RateLimit`](crate::RateLimit) is built on. It is public but cannot be named, which seals
/// that trait.
pub trait Engine<K: ?Sized>: AsEngine<K> + Debug + Send + Sync {
    /// Decides, and adds to `charges` whatever was taken.
    #[doc(hidden)]
    fn request(&self, key: &K, attempt: Attempt, charges: Option<&mut Charges>) -> Decision;

    /// Checks, asks the `others` once, and takes the cost only if they have taken theirs.
    #[doc(hidden)]
    fn request_with(
        &self,
        key: &K,
        attempt: Attempt,
        charges: &mut Charges,
        others: Others<'_>,
    ) -> Decision {
        request_in_two_steps(self, key, attempt, charges, others)
    }

    /// Gives back from what this limiter has charged to the key.
    #[doc(hidden)]
    fn give_back(&self, key: &K, amount: Amount, charges: &mut Charges);

    /// Takes a cost above zero, whether it is there or not. It says whether it could record that.
    #[doc(hidden)]
    fn overdraw(&self, key: &K, cost: u64) -> bool;

    /// Turns what was `taken` into the `actual` cost, and gives the part that was not recorded.
    #[doc(hidden)]
    #[inline]
    fn settle_charges(&self, key: &K, taken: u64, actual: u64, charges: &mut Charges) -> u64 {
        if actual < taken {
            self.give_back(key, Amount::Exactly(taken - actual), charges);
        }
        if actual <= taken || self.overdraw(key, actual - taken) { 0 } else { actual - taken }
    }

    /// Calls `RateWaiters::line_up` for each limit, always in the same order.
    #[doc(hidden)]
    fn line_up(&self, key: &K, cost: u64, positions: &mut Positions);
}

/// [`Engine::request_with`] for a limiter that cannot hold on to its state in between.
pub(super) fn request_in_two_steps<K: ?Sized>(
    limiter: &(impl Engine<K> + ?Sized),
    key: &K,
    attempt: Attempt,
    charges: &mut Charges,
    others: Others<'_>,
) -> Decision {
    let checked = limiter.request(key, attempt.dry_run(), None);
    if others(checked.is_allowed(), charges) {
        limiter.request(key, attempt, Some(charges))
    } else {
        checked
    }
}

pub trait AsEngine<K: ?Sized> {
    #[doc(hidden)]
    fn as_engine(&self) -> &dyn Engine<K>;
}

impl<K: ?Sized, T: Engine<K>> AsEngine<K> for T {
    fn as_engine(&self) -> &dyn Engine<K> {
        self
    }
}

/// Implements [`Engine`] for a type that passes each call on, with `$key` made of `$whole`.
macro_rules! forward_engine {
    ($Whole:ty, |$this:ident, $whole:ident| $limiter:expr, $key:expr) => {
        fn request(&$this, $whole: &$Whole, attempt: Attempt, charges: Option<&mut Charges>) -> Decision {
            $limiter.request($key, attempt, charges)
        }

        fn request_with(
            &$this,
            $whole: &$Whole,
            attempt: Attempt,
            charges: &mut Charges,
            others: Others<'_>,
        ) -> Decision {
            $limiter.request_with($key, attempt, charges, others)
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
pub(super) use forward_engine;
