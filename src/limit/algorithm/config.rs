//! A quota and an algorithm that are known to work together.

use std::time::Duration;

use super::aligned::Aligned;
use super::counter::Counter;
use super::window::Window;
use super::{Availability, CENTURY, Figures, MAX_STATE, Meter, RateBucket, SlidingLog, largest};
use crate::clock::{Timeline, nanos};
use crate::limit::{Algorithm, BuildError, Decision, Quota};

/// A debt is kept under a quota and an algorithm, which are its terms.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) struct Terms {
    pub(crate) quota: Quota,
    pub(crate) algorithm: Algorithm,
}

impl Terms {
    /// Puts the quota under the `usual` algorithm, unless it implies the fixed window.
    #[inline]
    pub(crate) fn implied(quota: Quota, usual: Algorithm) -> Self {
        let algorithm = if quota.needs_fixed_window() { Algorithm::FixedWindow } else { usual };
        Self { quota, algorithm }
    }

    /// Gives the largest cost that can pass.
    #[inline]
    pub(crate) fn capacity(&self) -> u64 {
        if self.quota.count() == 0 { 0 } else { self.quota.burst() }
    }

    pub(crate) fn period(&self) -> u64 {
        nanos(self.quota.period())
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Arithmetic {
    Word(Meter),
    Log(SlidingLog),
}

/// This pairs terms with the arithmetic that enforces them on one limiter's timeline.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Config {
    pub(crate) arithmetic: Arithmetic,
    pub(crate) algorithm: Algorithm,
    /// This is set for budgets, which the keys without an entry share.
    pub(crate) is_budget: bool,
    pub(crate) quota: Quota,
    pub(crate) fingerprint: Fingerprint,
}

/// This holds the algorithm, below a hash of all else that a usage's meaning depends on. Terms are
/// compared by it alone: only the few that one key is ever under have to differ in its 61 bits.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub(crate) struct Fingerprint(u64);

impl Fingerprint {
    const ALGORITHM_BITS: u32 = 3;

    pub(crate) fn algorithm(self) -> Algorithm {
        Algorithm::ALL[self.0 as usize % (1 << Self::ALGORITHM_BITS)]
    }
}

impl Config {
    /// `origin` is the Unix time at which the limiter's own time is zero.
    pub(crate) fn new(
        quota: Quota,
        algorithm: Algorithm,
        origin: Duration,
    ) -> Result<Self, BuildError> {
        let terms = Terms { quota, algorithm };
        let arithmetic = arithmetic_for(terms, origin)
            .map_err(|cause| BuildError::quota(quota, algorithm, cause))?;
        let first_window = quota.calendar().map_or(0, |calendar| calendar.start_of(0) as u64);
        let parts = [
            quota.count(),
            terms.capacity(),
            terms.period(),
            quota.is_monthly().into(),
            first_window,
        ];
        let hash = parts.into_iter().fold(0, |hash, part| mix(mix(hash ^ part)));
        let fingerprint = Fingerprint((hash << Fingerprint::ALGORITHM_BITS) | algorithm as u64);
        Ok(Self { arithmetic, algorithm, is_budget: false, quota, fingerprint })
    }

    /// Works out new terms for a limiter that is running.
    pub(crate) fn for_change(terms: Terms, time: &Timeline) -> Result<Self, BuildError> {
        let config = Self::new(terms.quota, terms.algorithm, time.origin())?;
        config.check_age(time).map(|()| config)
    }

    /// Adapts the terms to a budget. A log for each budget would take too much memory, and one key's
    /// first-hit windows could overlap those of its budget, so a counter stands in for both.
    pub(crate) fn for_budgets(self, origin: Duration) -> Self {
        let mut config = Self { is_budget: true, ..self };
        if matches!(self.algorithm, Algorithm::SlidingLog | Algorithm::FirstHitWindow) {
            let (period, windows) = (self.terms().period(), windows_for(self.quota, origin));
            let counter = Counter::new(self.algorithm, self.quota.count(), period, windows);
            let counter = counter.expect("a stand-in takes any count");
            config.arithmetic = Arithmetic::Word(Meter::Counter(counter));
        }
        config
    }

    #[inline]
    pub(crate) fn terms(&self) -> Terms {
        Terms { quota: self.quota, algorithm: self.algorithm }
    }

    #[inline]
    pub(crate) fn capacity(&self) -> u64 {
        self.terms().capacity()
    }

    /// Says whether a usage means the same under both.
    #[inline]
    pub(crate) fn is_equivalent(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint
    }

    /// Gives the last time that a usage can hold. After it, everything is denied.
    #[inline]
    fn horizon(&self) -> u64 {
        match &self.arithmetic {
            Arithmetic::Word(meter) => meter.horizon(),
            Arithmetic::Log(_) => SlidingLog::HORIZON,
        }
    }

    /// Refuses terms whose usage cannot count as far as the limiter has run already.
    #[inline]
    pub(crate) fn check_age(&self, time: &Timeline) -> Result<(), BuildError> {
        if self.horizon() < CENTURY && self.horizon() < time.now() {
            let cause = "the limiter has run for longer than this quota can count";
            return Err(BuildError::quota(self.quota, self.algorithm, cause));
        }
        Ok(())
    }

    /// Says what a key that owes nothing is told.
    pub(crate) fn peek_fresh(&self, now: u64, cost: u64) -> Decision {
        let most = if now <= self.horizon() { self.capacity() } else { 0 };
        let remaining = if self.algorithm == Algorithm::LeakyBucket { most.min(1) } else { most };
        let figures = Figures { remaining, ..Figures::default() };
        Decision::new(self.algorithm, Availability::of(cost, most, most), figures.into())
    }
}

#[inline]
fn mix(value: u64) -> u64 {
    value.wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(32)
}

fn windows_for(quota: Quota, origin: Duration) -> Aligned {
    Aligned::new(quota.calendar().expect("the period is within its limits"), origin)
}

/// Makes the meter for a count, or else names the largest count that has one.
fn meter_for(count: u64, meter: impl Fn(u64) -> Option<Meter>) -> Result<Meter, String> {
    meter(count).ok_or_else(|| {
        let most = largest(|count| meter(count).is_some());
        format!("the count is above the limit of {most} for this period")
    })
}

fn arithmetic_for(terms: Terms, origin: Duration) -> Result<Arithmetic, String> {
    let Terms { quota, algorithm } = terms;
    let (count, period, burst) = (quota.count(), terms.period(), quota.burst());
    let windows = || windows_for(quota, origin);
    let fixed = |count| Window::fixed(count, windows()).map(Meter::Window);
    let first_hit = |count| Window::first_hit(count, period).map(Meter::Window);
    let counter = |count| Counter::new(algorithm, count, period, windows()).map(Meter::Counter);
    let leaky = |count| RateBucket::leaky(count, period).map(Meter::Bucket);
    let meter = match algorithm {
        _ if period == 0 => Err("the period is zero".into()),
        _ if period > CENTURY => Err("the period is above the limit of 100 years".into()),
        _ if quota.has_burst() && algorithm != Algorithm::TokenBucket => {
            Err("only token_bucket takes a burst".into())
        }
        Algorithm::FixedWindow => meter_for(count, fixed),
        _ if quota.needs_fixed_window() => Err("only fixed_window takes months or a start".into()),
        Algorithm::SlidingLog => return SlidingLog::new(count, period).map(Arithmetic::Log),
        Algorithm::SlidingCounter => meter_for(count, counter),
        Algorithm::FirstHitWindow => meter_for(count, first_hit),
        // A bucket that never refills has no unit of time.
        _ if count == 0 => meter_for(count, fixed),
        _ if burst == 0 => Err("the burst is zero, and the least is 1".into()),
        Algorithm::TokenBucket => {
            RateBucket::token(count, period, burst, MAX_STATE).map(Meter::Bucket)
        }
        Algorithm::LeakyBucket => meter_for(count, leaky),
    };
    meter.map(Arithmetic::Word)
}
