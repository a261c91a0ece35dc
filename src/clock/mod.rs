//! Time, as caches and limiters read it.

mod interpolation;
mod manual;
mod os;
mod system;
mod timeline;
#[cfg(feature = "tokio")]
mod tokio;

use std::sync::Arc;
use std::time::Duration;

#[cfg(feature = "tokio")]
pub use self::tokio::TokioClock;
#[cfg(millpond_loom)]
pub(crate) use interpolation::Interpolation;
pub use manual::ManualClock;
pub(crate) use timeline::Timeline;

/// A source of time for a cache or limiter.
///
/// The default measures the time that really passes, including any that the machine sleeps. A step
/// of the system clock moves aligned windows, and changes no other debt, lockout or time to live.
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

/// Converts to nanoseconds, and saturates after 584 years.
#[inline]
pub(crate) fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// `time` times a factor with `POINT` bits of fraction, rounded down. Two multiplications are
/// quicker than one and a shift of its 128 bits.
#[inline]
pub(crate) fn scaled<const POINT: u32>(time: u64, factor: u64) -> u64 {
    let (whole, fraction) = (factor >> POINT, factor << (u64::BITS - POINT));
    let part = (u128::from(time) * u128::from(fraction)) >> u64::BITS;
    time.wrapping_mul(whole).wrapping_add(part as u64)
}
