//! The fixed window and the first-hit window. They differ only in when a window ends.
//!
//! The word holds the window above what it has used. After a late cost that can be more than the
//! count, and each window that ends then pays off one count of it.

use std::num::NonZeroU64;

use super::aligned::Aligned;
use super::{
    Attempt, Availability, CENTURY, Figures, LAST_TIME, MAX_STATE, STATE_BITS, Spent, StepResult,
    TEN_YEARS, Tokens, Usage, bits_for,
};
use crate::clock::Timeline;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Window {
    count: u64,
    ends: Ends,
    used_bits: u32,
    pub(super) horizon: u64,
}

#[derive(Clone, Copy, Debug)]
enum Ends {
    /// A usage's mark is the window's number.
    Aligned(Aligned),
    /// The mark is the window's end in ticks, which are a power of ten of nanoseconds. With nothing
    /// used, no window is open.
    FirstHit { period: u64, tick: NonZeroU64 },
}

impl Window {
    /// Lasting a century is worth a tick of at most this, and a thousandth of the period.
    const LONGEST_FINE_TICK: u64 = 1_000_000;

    pub(super) fn fixed(count: u64, windows: Aligned) -> Option<Self> {
        let numbers = windows.numbers_for(TEN_YEARS);
        let used_bits = bits_for(count).min(STATE_BITS - bits_for(numbers));
        let horizon = windows.horizon(MAX_STATE >> used_bits);
        let ends = Ends::Aligned(windows);
        (count < MAX_STATE / numbers).then_some(Self { count, ends, used_bits, horizon })
    }

    pub(super) fn first_hit(count: u64, period: u64) -> Option<Self> {
        let used_bits = bits_for(count);
        let with_tick = |tick: NonZeroU64| {
            let last_end = MAX_STATE.checked_shr(used_bits).unwrap_or(0).saturating_mul(tick.get());
            let horizon = last_end.min(LAST_TIME).saturating_sub(period);
            Self { count, ends: Ends::FirstHit { period, tick }, used_bits, horizon }
        };
        let lasting = |years: u64, longest_tick: u64| {
            let powers = 0..=longest_tick.max(1).ilog10();
            let ticks = powers.filter_map(|power| NonZeroU64::new(10_u64.pow(power)));
            ticks.map(with_tick).find(|window| window.horizon >= years)
        };
        let window = lasting(CENTURY, Self::LONGEST_FINE_TICK.min(period / 1000));
        window.or_else(|| lasting(TEN_YEARS, period))
    }

    #[inline]
    pub(super) fn unpack(&self, word: u64) -> Usage {
        Usage { used: word & !(u64::MAX << self.used_bits), ..Usage::at(word >> self.used_bits) }
    }

    #[inline]
    pub(super) fn pack(&self, Usage { mark, used, .. }: Usage) -> Option<u64> {
        let fits = used >> self.used_bits == 0 && mark <= MAX_STATE >> self.used_bits;
        fits.then_some((mark << self.used_bits) | used)
    }

    /// Gives the usage in the window of `now`, and the time until that ends.
    #[inline(always)]
    pub(super) fn current(&self, usage: Usage, timeline: &Timeline, now: u64) -> (Usage, u64) {
        let unpaid = |ended: u64| usage.used.saturating_sub(ended.saturating_mul(self.count));
        let (mark, used, left) = match self.ends {
            Ends::Aligned(ref windows) => {
                let (mark, left) = windows.at(timeline, now, usage.mark);
                let used = if mark == usage.mark { usage.used } else { unpaid(mark - usage.mark) };
                (mark, used, left)
            }
            Ends::FirstHit { period, tick } => {
                let end = usage.mark * tick.get();
                if usage.used > 0 && now < end {
                    return (usage, end - now);
                }
                let used =
                    if usage.used > self.count { unpaid((now - end) / period + 1) } else { 0 };
                let opened = if used > 0 { now - (now - end) % period } else { now };
                let mark = (opened + period).div_ceil(tick.get());
                (mark, used, mark * tick.get() - now)
            }
        };
        (Usage { used, ..Usage::at(mark) }, left)
    }

    #[inline(always)]
    pub(super) fn step(
        &self,
        usage: Usage,
        timeline: &Timeline,
        now: u64,
        attempt: Attempt,
    ) -> StepResult {
        let (mut usage, left) = self.current(usage, timeline, now);
        let remaining = self.count.saturating_sub(usage.used);
        let availability = Availability::of(attempt.cost, remaining, self.count);
        let taken = attempt.taken(availability);
        usage.used += taken;
        // Under a count of 0 nothing ever comes back.
        let left = if usage.used == 0 || self.count == 0 { 0 } else { left };
        let mut figures =
            Figures { remaining: remaining - taken, wait: left, refill: left, reset: left };
        if usage.used > self.count && self.count > 0 {
            let until =
                |room| left.saturating_add(self.overdrawn_for(usage.mark, usage.used, room));
            (figures.wait, figures.refill, figures.reset) =
                (until(attempt.cost), until(1), until(self.count));
        }
        StepResult { availability, reading: figures.into(), next: (taken > 0).then_some(usage) }
    }

    /// Says how long after the end of an overdrawn window `room` tokens are free.
    #[cold]
    fn overdrawn_for(&self, mark: u64, used: u64, room: u64) -> u64 {
        let later = (used - self.count.saturating_sub(room) - 1) / self.count;
        match &self.ends {
            Ends::Aligned(windows) => windows.span_after(mark, later),
            Ends::FirstHit { period, .. } => later.saturating_mul(*period),
        }
    }

    pub(super) fn debt(&self, usage: Usage, timeline: &Timeline, now: u64) -> (Tokens, Vec<Spent>) {
        let (Usage { used, .. }, left) = self.current(usage, timeline, now);
        let spent = match self.ends {
            Ends::FirstHit { period, .. } if used > 0 => {
                vec![Spent { age: period.saturating_sub(left), cost: used.min(self.count) }]
            }
            _ => Vec::new(),
        };
        (Tokens::whole(used), spent)
    }

    /// Tokens with an `age` keep a first-hit window open until they are a period old.
    pub(super) fn add(
        &self,
        usage: Usage,
        timeline: &Timeline,
        now: u64,
        tokens: Tokens,
        age: Option<u64>,
    ) -> Usage {
        let (mut usage, _) = self.current(usage, timeline, now);
        if let (Ends::FirstHit { period, tick }, Some(age)) = (self.ends, age) {
            let end = (now + period).saturating_sub(age).div_ceil(tick.get());
            usage.mark = if usage.used > 0 { usage.mark.max(end) } else { end };
        }
        Usage { used: usage.used.saturating_add(tokens.rounded_up()), ..usage }
    }
}
