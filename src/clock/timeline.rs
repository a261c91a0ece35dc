//! A clock as one cache or limiter reads it.

use std::sync::Arc;
use std::time::Duration;

use super::interpolation::WINDOW;
use super::system::{CounterClock, SystemClock};
use super::{Clock, nanos, os};

/// A timeline counts nanoseconds since a cache or limiter was built. They include the time that the
/// machine slept, and no step of the system clock moves them.
#[derive(Clone)]
pub(crate) struct Timeline {
    /// This is present if the default clock can be read without a call.
    counter: Option<CounterClock>,
    /// The source read this when the timeline was at zero.
    start: u64,
    source: Source,
}

#[derive(Clone)]
enum Source {
    /// This is the uptime, read through `clock` if that is calibrated. `boot_time` is as of the
    /// start.
    System {
        clock: Option<&'static SystemClock>,
        boot_time: i64,
    },
    Custom {
        clock: Arc<dyn Clock>,
        origin: Duration,
    },
}

impl Timeline {
    /// The first use of the default clock in a process calibrates it, which can take 200 ms.
    pub(crate) fn start(custom: Option<Arc<dyn Clock>>) -> Self {
        if custom.is_none() {
            SystemClock::calibrated();
        }
        Self::start_without_blocking(custom)
    }

    /// If the default clock is not calibrated yet, each reading of this timeline asks the system.
    pub(crate) fn start_without_blocking(custom: Option<Arc<dyn Clock>>) -> Self {
        if let Some(clock) = custom {
            return Self {
                counter: None,
                start: 0,
                source: Source::Custom { origin: clock.now(), clock },
            };
        }
        let clock = SystemClock::if_calibrated();
        let uptime = os::look_for_step();
        Self {
            counter: clock.and_then(SystemClock::counter),
            // No later reading is a whole window before this one, so `now` needs no check.
            start: clock.map_or(uptime, SystemClock::now).saturating_sub(WINDOW),
            source: Source::System { clock, boot_time: os::boot_time() },
        }
    }

    #[inline(always)]
    pub(crate) fn now(&self) -> u64 {
        match self.counter.and_then(CounterClock::now) {
            Some(uptime) => uptime.wrapping_sub(self.start),
            None => self.now_slowly(),
        }
    }

    /// Reads the time, given that `other` has just read `now`. The default clock is not read again.
    #[inline]
    pub(crate) fn now_beside(&self, other: &Self, now: u64) -> u64 {
        match self.counter.and(other.counter) {
            Some(_) => now.wrapping_add(other.start).wrapping_sub(self.start),
            None => self.now(),
        }
    }

    #[cold]
    #[inline(never)]
    fn now_slowly(&self) -> u64 {
        match &self.source {
            Source::System { clock, .. } => {
                clock.map_or_else(os::uptime, SystemClock::now).saturating_sub(self.start)
            }
            Source::Custom { clock, origin } => nanos(clock.now().saturating_sub(*origin)),
        }
    }

    /// Gives the Unix time at which `now` was zero, by the system clock as it was then.
    #[inline]
    pub(crate) fn origin(&self) -> Duration {
        match self.source {
            Source::System { boot_time, .. } => {
                Duration::from_nanos(self.start.saturating_add_signed(boot_time))
            }
            Source::Custom { origin, .. } => origin,
        }
    }

    /// Gives the nanoseconds by which the system clock has been stepped since the start. After a
    /// call of `now`, this includes every step that is more than 4 ms old.
    #[inline]
    pub(crate) fn stepped(&self) -> i64 {
        match self.source {
            Source::System { boot_time, .. } => os::boot_time().wrapping_sub(boot_time),
            Source::Custom { .. } => 0,
        }
    }

    /// Gives the Unix time at which this reads `now`, by the system clock as it is at present.
    #[cfg(feature = "serde")]
    pub(crate) fn unix(&self, now: u64) -> Duration {
        if let Source::System { .. } = self.source {
            os::look_for_step();
        }
        let unstepped = nanos(self.origin()).saturating_add(now);
        Duration::from_nanos(unstepped.saturating_add_signed(self.stepped()))
    }

    pub(crate) fn poll_interval(&self, wait: Duration) -> Duration {
        match &self.source {
            Source::System { .. } => wait,
            Source::Custom { clock, .. } => clock.poll_interval(wait),
        }
    }
}
