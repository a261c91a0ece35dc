//! Time, as caches and limiters read it.

mod interpolation;
mod manual;
mod steering;
mod system;
#[cfg(feature = "tokio")]
mod tokio;

use std::sync::Arc;
use std::time::Duration;

#[cfg(feature = "tokio")]
pub use self::tokio::TokioClock;
pub use manual::ManualClock;
use system::{CounterClock, SystemClock};
#[cfg(millpond_loom)]
pub(crate) use {interpolation::Interpolation, steering::Steering};

/// A source of time for a cache or limiter.
///
/// The default reads the CPU's counter, or the system's monotonic clock where there is none, and
/// follows system time by running up to about 0.05 % fast or slow. If the counter restarts or
/// jumps, as it can after a suspend, time goes on from where it was.
///
/// ```
/// use millpond::{Clock, Limiter, Quota};
/// use std::time::{Duration, Instant};
///
/// struct Uptime(Instant);
///
/// impl Clock for Uptime {
///     fn now(&self) -> Duration {
///         self.0.elapsed()
///     }
/// }
///
/// let limiter = Limiter::builder(Quota::per_second(5)).clock(Uptime(Instant::now())).build()?;
/// assert!(limiter.try_acquire().is_allowed());
/// # Ok::<(), millpond::BuildError>(())
/// ```
pub trait Clock: Send + Sync + 'static {
    /// The time since the Unix epoch. It must never go back.
    fn now(&self) -> Duration;

    /// How long a waiter should sleep before it reads the clock again, with `wait` still to go.
    /// A clock that can jump ahead returns something shorter.
    fn poll_interval(&self, wait: Duration) -> Duration {
        wait
    }
}

macro_rules! forward_clock {
    ($($pointer:ident),*) => {$(
        impl<C: Clock + ?Sized> Clock for $pointer<C> {
            fn now(&self) -> Duration {
                (**self).now()
            }

            fn poll_interval(&self, wait: Duration) -> Duration {
                (**self).poll_interval(wait)
            }
        }
    )*};
}
forward_clock!(Arc, Box);

/// A clock read as nanoseconds since a cache or limiter was built.
#[derive(Clone)]
pub(crate) struct Timeline {
    /// Present if the default clock can be read without a call.
    counter: Option<CounterClock>,
    source: TimeSource,
}

#[derive(Clone)]
enum TimeSource {
    System { clock: &'static SystemClock, start: u64 },
    Custom { clock: Arc<dyn Clock>, start: Duration },
}

impl Timeline {
    /// The first use of the default clock in a process calibrates it, which can take 200 ms.
    pub(crate) fn start(custom: Option<Arc<dyn Clock>>) -> Self {
        match custom {
            Some(clock) => {
                Self { counter: None, source: TimeSource::Custom { start: clock.now(), clock } }
            }
            None => {
                let clock = SystemClock::get();
                let start = clock.now();
                Self {
                    counter: clock.counter_since(start),
                    source: TimeSource::System { clock, start },
                }
            }
        }
    }

    #[inline(always)]
    pub(crate) fn now(&self) -> u64 {
        match self.counter.as_ref().and_then(CounterClock::now) {
            Some(now) => now,
            None => self.now_slowly(),
        }
    }

    #[cold]
    #[inline(never)]
    fn now_slowly(&self) -> u64 {
        match &self.source {
            TimeSource::System { clock, start } => clock.now().saturating_sub(*start),
            TimeSource::Custom { clock, start } => nanos(clock.now().saturating_sub(*start)),
        }
    }

    /// The Unix time at which `now` was zero.
    pub(crate) fn origin(&self) -> Duration {
        match self.source {
            TimeSource::System { start, .. } => Duration::from_nanos(start),
            TimeSource::Custom { start, .. } => start,
        }
    }

    /// How many nanoseconds the system clock has been stepped by since the start.
    #[inline]
    pub(crate) fn stepped(&self) -> i64 {
        0
    }

    /// What the system clock says when this reads `now`.
    pub(crate) fn unix(&self, now: u64) -> Duration {
        let unstepped = nanos(self.origin()).saturating_add(now);
        Duration::from_nanos(unstepped.saturating_add_signed(self.stepped()))
    }

    pub(crate) fn poll_interval(&self, wait: Duration) -> Duration {
        match &self.source {
            TimeSource::System { .. } => wait,
            TimeSource::Custom { clock, .. } => clock.poll_interval(wait),
        }
    }
}

/// Saturates after 584 years.
#[inline]
pub(crate) fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// `time` times a factor with `POINT` bits of fraction, rounded down. Two multiplications are
/// quicker than one and a shift of its 128 bits.
#[inline(always)]
pub(crate) fn scaled<const POINT: u32>(time: u64, factor: u64) -> u64 {
    let (whole, fraction) = (factor >> POINT, factor << (u64::BITS - POINT));
    let part = (u128::from(time) * u128::from(fraction)) >> u64::BITS;
    time.wrapping_mul(whole).wrapping_add(part as u64)
}
