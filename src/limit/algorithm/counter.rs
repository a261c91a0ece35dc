//! The counts of an aligned window and of the one before it.
//!
//! The sliding counter admits while `previous × (1 − elapsed / period) + used` is within the count.
//! That is never rounded: both sides of the comparison are multiplied by the period instead.
//!
//! In a shared budget the same counts stand in for the log and the first-hit window. There
//! `previous` does not fade, which is stricter than either of those algorithms.

use super::aligned::Aligned;
use super::reading::{CounterReading, wide};
use super::{
    Attempt, Availability, CENTURY, Figures, MAX_STATE, Reading, STATE_BITS, Spent, StepResult,
    TEN_YEARS, Tokens, Usage, bits_for,
};
use crate::clock::Timeline;
use crate::limit::Algorithm;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Counter {
    count: u64,
    period: u64,
    windows: Aligned,
    count_bits: u32,
    /// This is the sliding counter, or the algorithm that the counts stand in for.
    algorithm: Algorithm,
    pub(super) horizon: u64,
}

impl Counter {
    pub(super) fn new(
        algorithm: Algorithm,
        count: u64,
        period: u64,
        windows: Aligned,
    ) -> Option<Self> {
        let bits_lasting = |time| (STATE_BITS - bits_for(windows.numbers_for(time))) / 2;
        let most_bits = bits_lasting(TEN_YEARS);
        if algorithm == Algorithm::SlidingCounter && bits_for(count) > most_bits {
            return None;
        }
        let count_bits = bits_for(count).clamp(bits_lasting(CENTURY), most_bits);
        let horizon = windows.horizon(MAX_STATE >> (2 * count_bits));
        Some(Self { count, period, windows, count_bits, algorithm, horizon })
    }

    #[inline]
    fn fades(&self) -> bool {
        self.algorithm == Algorithm::SlidingCounter
    }

    #[inline]
    pub(super) fn unpack(&self, word: u64) -> Usage {
        let (bits, field) = (self.count_bits, |bits: u64| bits % (1 << self.count_bits));
        Usage { used: field(word), previous: field(word >> bits), ..Usage::at(word >> (2 * bits)) }
    }

    #[inline]
    pub(super) fn pack(&self, Usage { mark, used, previous, carried }: Usage) -> Option<u64> {
        let bits = self.count_bits;
        let fits = ((used | previous) >> bits) | carried == 0 && mark <= MAX_STATE >> (2 * bits);
        fits.then_some((((mark << bits) | previous) << bits) | used)
    }

    /// Gives the usage once so many windows have ended. Each new one takes a count of what is carried.
    #[inline]
    fn after(&self, usage: Usage, ended: u64) -> Usage {
        let carried = |ended: u64| usage.carried.saturating_sub(ended.saturating_mul(self.count));
        let used = |ended: u64| match ended {
            0 => usage.used,
            _ => carried(ended - 1).min(self.count),
        };
        let previous = ended.checked_sub(1).map_or(usage.previous, used);
        let mark = usage.mark.saturating_add(ended);
        Usage { mark, used: used(ended), previous, carried: carried(ended) }
    }

    /// Gives the usage in the window of `now`, and the time until that ends. That is more than a
    /// period if the clock is behind a window that the key has seen.
    #[inline]
    pub(super) fn current(&self, usage: Usage, timeline: &Timeline, now: u64) -> (Usage, u64) {
        let (mark, left) = self.windows.at(timeline, now, usage.mark);
        let usage = if mark == usage.mark { usage } else { self.after(usage, mark - usage.mark) };
        (usage, left)
    }

    /// Says for how much of a period the previous window's count still counts.
    #[inline]
    fn weight(&self, left: u64) -> u64 {
        if self.fades() { left.min(self.period) } else { self.period }
    }

    #[inline(always)]
    pub(super) fn step(
        &self,
        usage: Usage,
        timeline: &Timeline,
        now: u64,
        attempt: Attempt,
    ) -> StepResult {
        let (Self { count, period, .. }, cost) = (*self, attempt.cost);
        let (mut usage, left) = self.current(usage, timeline, now);
        let faded = wide(usage.previous, self.weight(left));
        let spare =
            count.checked_sub(usage.used.saturating_add(usage.carried).saturating_add(cost));
        let availability = match spare {
            Some(spare) if faded <= wide(spare, period) => Availability::Allowed,
            _ => Availability::of(cost, 0, count),
        };
        let taken = attempt.taken(availability);
        usage.used += taken;
        // Under a count of 0 nothing ever comes back.
        let reading = if count == 0 { Reading::default() } else { self.reading(usage, left, cost) };
        StepResult { availability, reading, next: (taken > 0).then_some(usage) }
    }

    #[inline(always)]
    fn reading(&self, usage: Usage, left: u64, cost: u64) -> Reading {
        let (Usage { previous, used, .. }, cost) = (usage, cost.min(self.count));
        if !self.fades() {
            return self.unfaded(usage, left, cost).into();
        }
        // The count of a sliding counter has at most 30 bits.
        let (count, cost) = (self.count as u32, cost as u32);
        CounterReading { count, cost, previous, used, left, period: self.period }.into()
    }

    /// Tokens age out even under a count of 0, which a change has to know.
    pub(super) fn drains_in(&self, usage: Usage, timeline: &Timeline, now: u64) -> u64 {
        let (usage, left) = self.current(usage, timeline, now);
        self.reading(usage, left, 0).reset()
    }

    #[inline(never)]
    fn unfaded(&self, usage: Usage, left: u64, cost: u64) -> Figures {
        let remaining = self.count.saturating_sub(usage.total());
        // This is the time until `room` tokens are free.
        let until = |room: u64| {
            let least = usage.carried.checked_div(self.count).unwrap_or(0);
            let is_free = |&ended: &u64| self.after(usage, ended).total() <= self.count - room;
            match (least..=least.saturating_add(3)).find(is_free).unwrap_or(u64::MAX) {
                0 => 0,
                ended => left.saturating_add((ended - 1).saturating_mul(self.period)),
            }
        };
        let refill = until(self.count.min(remaining + 1));
        Figures { remaining, wait: until(cost), refill, reset: until(self.count) }
    }

    /// Each count is dated as late as it can have been spent.
    pub(super) fn debt(&self, usage: Usage, timeline: &Timeline, now: u64) -> (Tokens, Vec<Spent>) {
        let (Usage { previous, used, carried, .. }, left) = self.current(usage, timeline, now);
        let weight = Tokens::of_units(self.weight(left), self.period);
        let counts = [(self.period.saturating_sub(left) + 1, previous), (0, used)].into_iter();
        let spent = counts.filter(|&(_, cost)| cost > 0).map(|(age, cost)| Spent { age, cost });
        (weight.times(previous) + Tokens::whole(used) + Tokens::whole(carried), spent.collect())
    }

    /// Tokens with an `age` go into the window that they were spent in. Those without one are
    /// spent now, and fill the following windows if they would in a first-hit window.
    pub(super) fn add(
        &self,
        usage: Usage,
        timeline: &Timeline,
        now: u64,
        tokens: Tokens,
        age: Option<u64>,
    ) -> Usage {
        let ((mut usage, left), mut tokens) =
            (self.current(usage, timeline, now), tokens.rounded_up());
        if age.is_none() && self.algorithm == Algorithm::FirstHitWindow {
            let beyond = tokens.saturating_sub(self.count.saturating_sub(usage.used));
            (usage.carried, tokens) = (usage.carried.saturating_add(beyond), tokens - beyond);
        }
        let is_previous = age.is_some_and(|age| age > self.period.saturating_sub(left));
        let count = if is_previous { &mut usage.previous } else { &mut usage.used };
        *count = count.saturating_add(tokens);
        usage
    }
}
