//! The sliding log's arithmetic, over records that are kept elsewhere.
//!
//! A record holds the time at which it expires and the running total of all costs up to it, so any
//! cost is one record, and any question is a search. More than the count may be in use, after a
//! late charge or a lowered quota.

use super::{Attempt, Availability, Figures, LAST_TIME, MAX_STATE};

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) struct SlidingLog {
    pub(crate) count: u64,
    pub(crate) period: u64,
}

/// A log's records are numbered from the oldest.
pub(crate) trait Records {
    fn len(&self) -> usize;
    fn expiry(&self, index: usize) -> u64;
    /// Gives the cost of this record and all later ones, less their refunds. `index` is at most `len`.
    fn cost_from(&self, index: usize) -> u64;
}

impl SlidingLog {
    pub(crate) const HORIZON: u64 = LAST_TIME;

    pub(super) fn new(count: u64, period: u64) -> Result<Self, String> {
        match count {
            0..=MAX_STATE => Ok(Self { count, period }),
            _ => Err(format!("the count is above the limit of {MAX_STATE}")),
        }
    }

    /// Finds the oldest record that expires after `time`. Those before `start` are known not to.
    #[inline]
    pub(crate) fn first_after(records: &impl Records, start: usize, time: u64) -> usize {
        gallop(start, records.len(), |index| records.expiry(index) > time)
    }

    /// Decides, and says how much to append. `first` is the oldest record that counts at `now`.
    #[inline(always)]
    pub(crate) fn step(
        &self,
        records: &impl Records,
        first: usize,
        now: u64,
        attempt: Attempt,
    ) -> (Availability, Figures, u64) {
        let used = records.cost_from(first);
        let count = if now <= Self::HORIZON { self.count } else { 0 };
        let remaining = count.saturating_sub(used);
        let availability = Availability::of(attempt.cost, remaining, count);
        let taken = attempt.taken(availability);
        let period = if taken > 0 { self.period } else { 0 };
        let mut figures =
            Figures { remaining: remaining - taken, wait: 0, refill: period, reset: period };
        // Under a count of 0 nothing ever comes back.
        if used > 0 && count > 0 {
            let last = records.len() - 1;
            let left = |index: usize| records.expiry(index).saturating_sub(now);
            // This gives the time until at most that much is in use.
            let down_to = |most| left(gallop(first, last, |i| records.cost_from(i + 1) <= most));
            figures.refill = down_to(used.min(count).saturating_sub(1));
            if taken == 0 {
                figures.reset = if records.cost_from(last) > 0 { left(last) } else { down_to(0) };
            }
            if availability == Availability::Later {
                figures.wait = down_to(count - attempt.cost);
            }
        }
        (availability, figures, taken)
    }
}

/// Finds the first index in `start..end` that is `reached`, or else `end`. It takes time logarithmic
/// in the distance from `start`, which is usually 0 or 1.
#[inline]
fn gallop(start: usize, end: usize, reached: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high, mut stride) = (start, start, 1);
    while high < end && !reached(high) {
        (low, high, stride) = (high + 1, end.min(high + stride), 2 * stride);
    }
    while low < high {
        let middle = low.midpoint(high);
        if reached(middle) { high = middle } else { low = middle + 1 }
    }
    low
}
