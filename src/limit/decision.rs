//! A limiter's answer.

use std::time::Duration;

use super::Algorithm;
use super::algorithm::{Availability, Figures, Reading};
use crate::debug::debug_fields;

/// A limiter's answer to one request. The figures are worked out only when asked for.
///
/// ```
/// use millpond::{Limiter, ManualClock, Quota};
/// use std::time::Duration;
///
/// let limiter = Limiter::builder(Quota::per_second(2)).clock(ManualClock::new()).build()?;
/// assert_eq!(limiter.try_acquire().remaining(), 1);
///
/// let decision = limiter.try_acquire_n(2);
/// assert!(!decision.is_allowed());
/// assert_eq!(decision.retry_after(), Some(Duration::from_millis(500)));
/// # Ok::<(), millpond::BuildError>(())
/// ```
#[derive(Clone, Copy)]
#[must_use = "a request may go ahead only if the decision allows it"]
pub struct Decision {
    reading: Reading,
    /// A lockout ends after this many nanoseconds. It goes on top of the reading.
    locked_for: u64,
    /// The flags lie below the algorithm's number. One word is quicker to write and to copy than a
    /// byte for each.
    bits: u64,
}

impl Decision {
    const LATER: u64 = 1;
    const NEVER: u64 = 1 << 1;
    const OVERFLOW: u64 = 1 << 2;
    const LOCKED_OUT: u64 = 1 << 3;
    const STARTS_LOCKOUT: u64 = 1 << 4;
    const FALLBACK: u64 = 1 << 5;
    /// The request is denied for a lockout alone.
    const BLOCKED: u64 = 1 << 6;
    const DENIED: u64 = Self::LATER | Self::NEVER | Self::BLOCKED;
    const FLAG_BITS: u32 = 8;

    #[inline]
    pub(crate) fn new(algorithm: Algorithm, availability: Availability, reading: Reading) -> Self {
        let denial = match availability {
            Availability::Allowed => 0,
            Availability::Later => Self::LATER,
            Availability::Never => Self::NEVER,
        };
        Self { reading, locked_for: 0, bits: ((algorithm as u64) << Self::FLAG_BITS) | denial }
    }

    #[inline]
    fn with(self, flags: u64) -> Self {
        Self { bits: self.bits | flags, ..self }
    }

    #[inline]
    fn has(&self, flags: u64) -> bool {
        self.bits & flags != 0
    }

    pub(crate) fn overflowed(self) -> Self {
        self.with(Self::OVERFLOW)
    }

    pub(crate) fn starting_lockout(self) -> Self {
        self.with(Self::STARTS_LOCKOUT)
    }

    #[cfg(feature = "redis")]
    pub(crate) fn as_fallback(self) -> Self {
        self.with(Self::FALLBACK)
    }

    /// Adds that the key is locked out for `left` more nanoseconds, which is above zero.
    #[inline]
    pub(crate) fn locked_for(self, left: u64, cost: u64) -> Self {
        let denial = if cost > 0 && self.is_allowed() { Self::BLOCKED } else { 0 };
        Self { locked_for: left.max(self.locked_for), ..self }.with(denial | Self::LOCKED_OUT)
    }

    /// Gives this decision as it looks `time` nanoseconds earlier, if nothing passes until then.
    #[inline(never)]
    pub(crate) fn delayed(self, time: u64, cost: u64) -> Self {
        let (Figures { wait, refill, reset, remaining }, later) =
            (self.figures(), |wait: u64| wait.saturating_add(time));
        let refill = later(if remaining == 0 { refill } else { 0 });
        let figures = Figures { remaining: 0, wait: later(wait), refill, reset: later(reset) };
        let denial = if cost > 0 && !self.has(Self::NEVER) { Self::LATER } else { 0 };
        Self { reading: figures.into(), ..self }.with(denial)
    }

    /// Gives the nanoseconds until the cost passes.
    #[inline]
    pub(crate) fn wait(&self) -> u64 {
        self.locked_for.max(if self.has(Self::LATER) { self.reading.wait() } else { 0 })
    }

    fn refill(&self) -> u64 {
        match self.locked_for {
            0 => self.reading.refill(),
            left if self.reading.remaining() > 0 => left,
            left => left.max(self.reading.refill()),
        }
    }

    fn reset(&self) -> u64 {
        self.locked_for.max(self.reading.reset())
    }

    #[inline]
    pub(crate) fn availability(&self) -> Availability {
        match self.bits & Self::DENIED {
            0 => Availability::Allowed,
            Self::NEVER => Availability::Never,
            _ => Availability::Later,
        }
    }

    pub(crate) fn starts_lockout(&self) -> bool {
        self.has(Self::STARTS_LOCKOUT)
    }

    /// Orders decisions so that the least binds. Denials come first, the longest wait before the
    /// others, and then admissions by what they leave.
    #[inline(always)]
    pub(crate) fn slack(&self) -> (bool, u64) {
        match self.availability() {
            Availability::Allowed => (true, self.remaining()),
            Availability::Later => (false, u64::MAX - self.wait()),
            Availability::Never => (false, 0),
        }
    }

    pub(crate) fn figures(&self) -> Figures {
        let (wait, refill, reset) = (self.wait(), self.refill(), self.reset());
        Figures { remaining: self.remaining(), wait, refill, reset }
    }

    /// Whether the request may go ahead.
    #[inline]
    pub fn is_allowed(&self) -> bool {
        !self.has(Self::DENIED)
    }

    /// What is left after this call, rounded down.
    #[inline]
    pub fn remaining(&self) -> u64 {
        if self.locked_for > 0 { 0 } else { self.reading.remaining() }
    }

    /// The earliest time at which this cost passes, if nothing else is taken meanwhile. `None` if
    /// it was allowed, or if it never can be.
    #[inline]
    pub fn retry_after(&self) -> Option<Duration> {
        self.has(Self::LATER | Self::BLOCKED).then(|| Duration::from_nanos(self.wait()))
    }

    /// The time until [`remaining`](Self::remaining) next grows. Zero if the whole quota is there.
    pub fn refill_after(&self) -> Duration {
        Duration::from_nanos(self.refill())
    }

    /// The time until the whole quota is back.
    pub fn reset_after(&self) -> Duration {
        Duration::from_nanos(self.reset())
    }

    /// The algorithm that decided.
    pub fn algorithm(&self) -> Algorithm {
        Algorithm::ALL[(self.bits >> Self::FLAG_BITS) as usize]
    }

    /// Whether the key had no entry of its own, and was judged by a shared budget or let through.
    pub fn is_overflow(&self) -> bool {
        self.has(Self::OVERFLOW)
    }

    /// Whether the key is serving a [lockout](crate::LimiterBuilder::lockout) or a
    /// [pause](crate::Limiter::pause).
    pub fn is_locked_out(&self) -> bool {
        self.has(Self::LOCKED_OUT)
    }

    /// Whether Redis could not be asked, and the outage policy answered instead.
    pub fn is_fallback(&self) -> bool {
        self.has(Self::FALLBACK)
    }
}

/// A slow path returns a decision as this. If it wrote a `Decision` in place, the fast path beside it
/// would have to write all of one to memory too, even for a caller that reads one bit.
pub(crate) struct DecisionParts(Reading, u64, u64);

impl From<Decision> for DecisionParts {
    #[inline]
    fn from(Decision { reading, locked_for, bits }: Decision) -> Self {
        Self(reading, locked_for, bits)
    }
}

impl DecisionParts {
    #[inline]
    pub(crate) fn join(self) -> Decision {
        Decision { reading: self.0, locked_for: self.1, bits: self.2 }
    }
}

debug_fields!(Decision, |it| {
    allowed: it.is_allowed(),
    remaining: it.remaining(),
    retry_after: it.retry_after(),
    reset_after: it.reset_after(),
    algorithm: it.algorithm(),
    overflow: it.is_overflow(),
    locked_out: it.is_locked_out(),
    fallback: it.is_fallback(),
});
