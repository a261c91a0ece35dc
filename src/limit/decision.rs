//! A limiter's answer.

use std::fmt;
use std::time::Duration;

use super::Algorithm;
use super::algorithm::{Figures, Reading, Verdict};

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
    verdict: Verdict,
    algorithm: Algorithm,
    overflow: bool,
    locked_out: bool,
    fallback: bool,
}

impl Decision {
    #[inline(always)]
    pub(crate) fn new(algorithm: Algorithm, verdict: Verdict, reading: Reading) -> Self {
        Self { reading, verdict, algorithm, overflow: false, locked_out: false, fallback: false }
    }

    pub(crate) fn overflowed(self) -> Self {
        Self { overflow: true, ..self }
    }

    #[cfg(feature = "redis")]
    pub(crate) fn as_fallback(self) -> Self {
        Self { fallback: true, ..self }
    }

    /// This decision for a key that is locked out for `left` more nanoseconds.
    pub(crate) fn locked_for(self, left: u64, cost: u64) -> Self {
        let Figures { wait, refill, reset, remaining } = self.figures();
        let wait = if self.verdict == Verdict::Later { wait } else { 0 };
        let refill = if remaining == 0 { refill.max(left) } else { left };
        let figures =
            Figures { remaining: 0, wait: wait.max(left), refill, reset: reset.max(left) };
        let verdict = if cost > 0 && self.is_allowed() { Verdict::Later } else { self.verdict };
        Self { reading: figures.into(), verdict, locked_out: true, ..self }
    }

    pub(crate) fn verdict(&self) -> Verdict {
        self.verdict
    }

    pub(crate) fn figures(&self) -> Figures {
        let reading = &self.reading;
        Figures {
            remaining: reading.remaining(),
            wait: reading.wait(),
            refill: reading.refill(),
            reset: reading.reset(),
        }
    }

    /// Whether the request may go ahead.
    #[inline]
    pub fn is_allowed(&self) -> bool {
        self.verdict == Verdict::Allowed
    }

    /// What is left after this call, rounded down.
    #[inline]
    pub fn remaining(&self) -> u64 {
        self.reading.remaining()
    }

    /// The earliest time at which this cost passes, if nothing else is taken meanwhile. `None` if
    /// it was allowed, or if it never can be.
    #[inline]
    pub fn retry_after(&self) -> Option<Duration> {
        (self.verdict == Verdict::Later).then(|| Duration::from_nanos(self.reading.wait()))
    }

    /// The time until [`remaining`](Self::remaining) next grows. Zero if the whole quota is there.
    pub fn refill_after(&self) -> Duration {
        Duration::from_nanos(self.reading.refill())
    }

    /// The time until the whole quota is back.
    pub fn reset_after(&self) -> Duration {
        Duration::from_nanos(self.reading.reset())
    }

    /// The algorithm that decided.
    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    /// Whether the key had no entry of its own, and was judged by a shared budget or let through.
    pub fn is_overflow(&self) -> bool {
        self.overflow
    }

    /// Whether the key is serving a [lockout](crate::LimiterBuilder::lockout).
    pub fn is_locked_out(&self) -> bool {
        self.locked_out
    }

    /// Whether Redis could not be asked, and the outage policy answered instead.
    pub fn is_fallback(&self) -> bool {
        self.fallback
    }
}

impl fmt::Debug for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decision")
            .field("allowed", &self.is_allowed())
            .field("remaining", &self.remaining())
            .field("retry_after", &self.retry_after())
            .field("reset_after", &self.reset_after())
            .field("algorithm", &self.algorithm)
            .field("overflow", &self.overflow)
            .field("locked_out", &self.locked_out)
            .field("fallback", &self.fallback)
            .finish()
    }
}
