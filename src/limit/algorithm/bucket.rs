//! The token bucket and the leaky bucket.
//!
//! Time is counted in units, and a token is a whole number of them. The state is the time at
//! which the bucket is full again, so a denial loses no fraction and a rate is never rounded.
//! A unit lasts at most a nanosecond, unless only a longer one lets a century fit.

use std::num::NonZeroU64;

use super::reading::{BucketReading, POINT, wide};
use super::{
    Attempt, Availability, CENTURY, LAST_TIME, MAX_STATE, Reading, Refund, StepResult, TEN_YEARS,
    Tokens, Usage, largest,
};
use crate::clock::scaled;

/// A unit may grow to this many nanoseconds, or to one part in `PRECISION` of a token.
const LONGEST_FINE_UNIT: u128 = 16;
const PRECISION: u128 = 1 << 20;
/// A timer that ticks in milliseconds may be this many nanoseconds late.
const TIMER_SLACK: u64 = 4_000_000;
/// Beside a longer interval than this, a timer's lateness is too little to make up for.
const SHORT_INTERVAL: u64 = 16 * TIMER_SLACK;

#[derive(Clone, Copy, Debug)]
pub(crate) struct RateBucket {
    /// The units per nanosecond are rounded up so that a token is never late.
    rate: u64,
    per_token: NonZeroU64,
    /// A full bucket has this many units. A leaky one holds one token, which any cost may overdraw.
    size: u64,
    largest_cost: u64,
    max_state: u64,
    pub(crate) horizon: u64,
}

impl RateBucket {
    /// Makes a token bucket whose state stays within `max_state`. `count` and `period` are not zero.
    pub(crate) fn token(
        count: u64,
        period: u64,
        burst: u64,
        max_state: u64,
    ) -> Result<Self, String> {
        Self::fitting(count, period, burst, max_state).ok_or_else(|| {
            // The default burst takes one second more.
            let most_a_second = max_state / (TEN_YEARS / 1_000_000_000 + 1);
            if wide(count, 1_000_000_000) / u128::from(period) > u128::from(most_a_second) {
                format!("the rate is above the limit of {most_a_second} a second")
            } else {
                let most =
                    largest(|burst| Self::fitting(count, period, burst, max_state).is_some());
                format!("the burst is above the limit of {most} for this rate")
            }
        })
    }

    pub(super) fn leaky(count: u64, period: u64) -> Option<Self> {
        let bucket = Self::fitting(count, period, count, MAX_STATE)?;
        Some(Self { size: bucket.per_token.get(), ..bucket })
    }

    /// Finds the bucket with the finest unit that lasts a century, or else ten years.
    fn fitting(count: u64, period: u64, burst: u64, max_state: u64) -> Option<Self> {
        let fine_enough = |&per_token: &u64| {
            u128::from(per_token) >= PRECISION
                || wide(per_token, count) * LONGEST_FINE_UNIT >= u128::from(period)
        };
        let with_unit = |per_token: u64| {
            let rate = wide(per_token, count).checked_mul(1 << POINT)?.div_ceil(period.into());
            let size = burst.checked_mul(per_token)?;
            let horizon = (u128::from(max_state.checked_sub(size)?) << POINT) / rate;
            Some(Self {
                rate: u64::try_from(rate).ok().filter(|_| rate >= PRECISION)?,
                per_token: NonZeroU64::new(per_token)?,
                size,
                largest_cost: burst,
                max_state,
                horizon: horizon.min(LAST_TIME.into()) as u64,
            })
        };
        let lasting = |years| {
            std::iter::successors(Some(period.div_ceil(count)), |units| Some(units / 2))
                .take_while(fine_enough)
                .filter_map(with_unit)
                .find(|bucket| bucket.horizon >= years)
        };
        lasting(CENTURY).or_else(|| lasting(TEN_YEARS))
    }

    #[inline]
    fn units_at(&self, now: u64) -> u64 {
        // A token usually takes whole nanoseconds. A call is mostly the wait for the clock and for
        // what depends on it, so a multiplication here would be a tenth of its time.
        if self.rate == 1 << POINT {
            return now;
        }
        scaled::<POINT>(now, self.rate)
    }

    #[inline(always)]
    pub(crate) fn step(&self, full_at: u64, now: u64, attempt: Attempt) -> StepResult {
        let time = self.units_at(now);
        let debt = full_at.saturating_sub(time);
        // Every bucket holds one token. Saying so spares the commonest cost two comparisons.
        let is_one = attempt.cost == 1;
        if !is_one && attempt.cost > self.largest_cost {
            return StepResult {
                availability: Availability::Never,
                reading: self.reading(debt, 0, now),
                next: None,
            };
        }
        let units = attempt.cost * self.per_token.get();
        // This is known before the time is, which shortens the work after the clock is read.
        let needed = if is_one { units } else { units.min(self.size) };
        let passes_at = (full_at + needed).saturating_sub(self.size);
        if time >= passes_at || attempt.cost == 0 {
            let charged_at = match attempt.is_turn() {
                true => self.turn_time(passes_at, now, attempt.waited(), units),
                false => time,
            };
            let next = (attempt.charge() > 0).then(|| Usage::at(charged_at.max(full_at) + units));
            let reading = self.reading(next.map_or(debt, |_| debt + units), 0, now);
            return StepResult { availability: Availability::Allowed, reading, next };
        }
        let reading = self.reading(debt, passes_at - time, now);
        StepResult { availability: Availability::Later, reading, next: None }
    }

    /// A waiter is charged as of its turn if only its timer has made it late, and else as of now. A
    /// fast bucket with no burst would otherwise lose most of each interval.
    fn turn_time(&self, passes_at: u64, now: u64, waited: u64, units: u64) -> u64 {
        let turn = passes_at.max(self.units_at(now.saturating_sub(waited)));
        let is_punctual = turn >= self.units_at(now.saturating_sub(TIMER_SLACK));
        if is_punctual && units <= self.units_at(SHORT_INTERVAL) {
            turn
        } else {
            self.units_at(now)
        }
    }

    #[inline]
    pub(crate) fn reading(&self, debt: u64, short: u64, now: u64) -> Reading {
        Reading::from(BucketReading {
            debt,
            short,
            size: self.size,
            per_token: self.per_token,
            rate: self.rate,
            head_start: now.wrapping_mul(self.rate) % (1 << POINT),
        })
    }

    /// Takes, as of now, `tokens` that were handed out earlier.
    #[inline]
    pub(crate) fn paid_for(&self, full_at: u64, now: u64, tokens: u64) -> u64 {
        full_at.max(self.units_at(now)) + self.units(tokens)
    }

    /// Gives the units that the bucket lacks.
    #[inline]
    pub(crate) fn lack(&self, full_at: u64, now: u64) -> u64 {
        full_at.saturating_sub(self.units_at(now))
    }

    #[inline]
    pub(crate) fn units(&self, tokens: u64) -> u64 {
        tokens * self.per_token.get()
    }

    /// The bucket fills no further than its burst.
    #[inline]
    pub(super) fn refund(&self, full_at: u64, now: u64, refund: Refund) -> u64 {
        let since = if refund.is_rollback { refund.charge.at } else { now };
        let refilled = self.units_at(now).saturating_sub(self.units_at(since));
        let units = refund.tokens.saturating_mul(self.per_token.get()).saturating_sub(refilled);
        full_at - units.min(self.lack(full_at, now))
    }

    pub(crate) fn debt(&self, full_at: u64, now: u64) -> Tokens {
        Tokens::of_units(self.lack(full_at, now), self.per_token.get())
    }

    /// The debt may go past the burst.
    #[inline]
    pub(crate) fn add(&self, full_at: u64, now: u64, tokens: Tokens) -> u64 {
        let units = tokens.in_units(self.per_token.get());
        full_at.max(self.units_at(now)).saturating_add(units).min(self.max_state)
    }
}
