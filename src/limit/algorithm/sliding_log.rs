//! The sliding log's arithmetic, over records that are kept elsewhere.
//!
//! A record holds its time and the running total of all costs up to it, so any cost is one
//! record, and any question is a search.

use super::{Figures, MAX_STATE, Request, Verdict};

#[derive(Clone, Copy, Debug)]
pub(crate) struct SlidingLog {
    pub(crate) count: u64,
    pub(crate) period: u64,
}

/// Oldest first.
pub(crate) trait Records {
    fn len(&self) -> usize;
    fn time(&self, index: usize) -> u64;
    /// The sum of the costs before `index`, modulo `MAX_STATE + 1`.
    fn total_before(&self, index: usize) -> u64;

    fn cost_between(&self, first: usize, end: usize) -> u64 {
        self.total_before(end).wrapping_sub(self.total_before(first)) & MAX_STATE
    }
}

pub(crate) struct NoRecords;

impl Records for NoRecords {
    fn len(&self) -> usize {
        0
    }

    fn time(&self, _index: usize) -> u64 {
        0
    }

    fn total_before(&self, _index: usize) -> u64 {
        0
    }
}

impl SlidingLog {
    pub(crate) const HORIZON: u64 = u64::MAX / 2;

    pub(super) fn new(count: u64, period: u64) -> Result<Self, String> {
        match count {
            0..=MAX_STATE => Ok(Self { count, period }),
            _ => Err(format!("the count is above the limit of {MAX_STATE}")),
        }
    }

    /// The oldest record that still counts. Those before `expired` are known not to.
    #[inline]
    pub(crate) fn first_live(&self, records: &impl Records, expired: usize, now: u64) -> usize {
        gallop(expired, records.len(), |index| {
            records.time(index).saturating_add(self.period) > now
        })
    }

    /// Decides, and says how much to append at `now`.
    #[inline]
    pub(crate) fn step(
        &self,
        records: &impl Records,
        first: usize,
        now: u64,
        request: Request,
    ) -> (Verdict, Figures, u64) {
        let len = records.len();
        // More than the count can show to a thread whose clock lags behind the last admitter's.
        let remaining = self.count.saturating_sub(records.cost_between(first, len));
        let count = if now <= Self::HORIZON { self.count } else { 0 };
        let verdict = Verdict::of(request.cost, remaining.min(count), count);
        let taken = request.taken(verdict);
        let expiry =
            |index: usize| records.time(index).saturating_add(self.period).saturating_sub(now);
        let mut figures = Figures { remaining: remaining.min(count) - taken, ..Figures::default() };
        if first < len {
            (figures.refill, figures.reset) = (expiry(first), expiry(len - 1));
        }
        if taken > 0 {
            figures.reset = self.period;
            if first == len {
                figures.refill = self.period;
            }
        }
        if verdict == Verdict::Later {
            let short = request.cost - remaining;
            figures.wait =
                expiry(gallop(first, len, |index| records.cost_between(first, index + 1) >= short));
        }
        (verdict, figures, taken)
    }
}

/// The first index in `start..end` that is `reached`, or `end`. It takes time logarithmic in the
/// distance from `start`, which is usually 0 or 1.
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
