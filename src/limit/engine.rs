//! What a limiter implements, and what waiting, receipts and compositions are built on.

use std::fmt::Debug;

use super::Decision;
use super::algorithm::{Attempt, Charge};
use super::receipt::{Amount, Charges};
use super::state::FoundWord;
use super::wait::Positions;
use crate::reclaim::HazardPointer;

/// This keeps the word that a composition has found from being freed. It is public only so that the
/// sealed `Engine` may name it.
#[derive(Default)]
#[expect(missing_debug_implementations, reason = "no user can name it")]
pub struct Protection<'a>(pub(super) Option<HazardPointer<'a>>);

/// [`RateLimit`](crate::RateLimit) is built on this. It is public but cannot be named, which seals
/// that trait.
pub trait Engine<K: ?Sized>: AsEngine<K> + Debug + Send + Sync {
    /// Decides, and adds to `charges` whatever was taken.
    #[doc(hidden)]
    fn request(&self, key: &K, attempt: Attempt, charges: Option<&mut Charges>) -> Decision;

    /// Reads the key's word, if one round on it may be all that a request needs. The result is
    /// written to its place, as a copy would have to wait for those stores.
    #[doc(hidden)]
    fn find<'a: 'b, 'b>(
        &'a self,
        _key: &'b K,
        _cost: u64,
        _: &'b mut Protection<'a>,
        _: &mut Option<FoundWord<'b>>,
    ) {
    }

    /// Adds to `charges` what was taken in such a round.
    #[doc(hidden)]
    fn record(&self, _key: &K, _charge: Charge, _tokens: u64, _charges: &mut Charges) {}

    /// Gives back from what this limiter has charged to the key.
    #[doc(hidden)]
    fn give_back(&self, key: &K, amount: Amount, charges: &mut Charges);

    /// Takes a cost above zero, whether it is there or not. It says whether it could record that.
    #[doc(hidden)]
    fn overdraw(&self, key: &K, cost: u64) -> bool;

    /// Turns what was `taken` into the `actual` cost, and gives the part that was not recorded.
    #[doc(hidden)]
    #[inline(always)]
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

pub trait AsEngine<K: ?Sized> {
    #[doc(hidden)]
    fn as_engine(&self) -> &dyn Engine<K>;
}

impl<K: ?Sized, T: Engine<K>> AsEngine<K> for T {
    fn as_engine(&self) -> &dyn Engine<K> {
        self
    }
}
