//! What a limiter implements, and what waiting, refunds and compositions are built on.

use std::fmt::Debug;

use super::Decision;
use super::algorithm::Attempt;
use super::queue::Positions;
use super::refund::ChargeRecords;

/// What [`RateLimit`](crate::RateLimit) is built on. It is public but cannot be named, which seals that trait.
pub trait Engine<K: ?Sized>: AsEngine<K> + Debug + Send + Sync {
    /// Decides, and adds to `records` whatever was taken.
    #[doc(hidden)]
    fn request(&self, key: &K, attempt: Attempt, records: Option<&mut ChargeRecords>) -> Decision;

    /// Gives back up to `tokens` of the records that this limiter issued for the key.
    #[doc(hidden)]
    fn give_back(&self, key: &K, tokens: u64, records: &mut ChargeRecords);

    /// Takes a cost above zero, whether it is there or not.
    #[doc(hidden)]
    fn overdraw(&self, key: &K, cost: u64);

    /// Turns what was `taken` into the `actual` cost, and gives the part that is left unpaid.
    #[doc(hidden)]
    fn settle_records(&self, key: &K, taken: u64, actual: u64, records: &mut ChargeRecords) -> u64;

    /// Calls `RateWaiters::line_up` for each limit, always in the same order.
    #[doc(hidden)]
    fn line_up(&self, key: &K, cost: u64, positions: &mut Positions);
}

/// [`Engine::settle_records`] for a limiter that is no composition.
pub(super) fn settle_alone<K: ?Sized>(
    limiter: &impl Engine<K>,
    key: &K,
    taken: u64,
    actual: u64,
    records: &mut ChargeRecords,
    is_exact: bool,
) -> u64 {
    let owed = actual.saturating_sub(taken);
    if actual < taken {
        limiter.give_back(key, taken - actual, records);
    } else if is_exact && owed > 0 {
        limiter.overdraw(key, owed);
        return 0;
    }
    let mut offer = owed;
    while offer > 0 {
        let decision = limiter.request(key, Attempt::settle(offer), None);
        if decision.is_allowed() {
            break;
        }
        offer = decision.remaining().min(offer - 1);
    }
    owed - offer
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
