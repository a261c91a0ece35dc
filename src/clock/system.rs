//! The default clock: the system's uptime, with the CPU's counter filling in between its readings.

use std::num::NonZeroU64;
use std::sync::OnceLock;

use super::interpolation::Interpolation;
use super::{os, scaled};

const POINT: u32 = 32;
const ONE: u64 = 1 << POINT;
/// The counter is made slow by one part in this many, to stay behind an uptime that NTP slows.
const SLOWDOWN: u64 = 1000;

static CLOCK: OnceLock<SystemClock> = OnceLock::new();

pub(super) struct SystemClock {
    counter: quanta::Clock,
    /// Slowed nanoseconds per count, with `POINT` bits of fraction.
    scale: u64,
    /// This is the scale with 64 bits of fraction, if quanta reads a CPU counter above 1 GHz.
    fraction: Option<NonZeroU64>,
    interpolation: Interpolation,
}

impl SystemClock {
    /// The first call blocks while the counter is calibrated, so only constructors call this.
    pub(super) fn calibrated() -> &'static Self {
        CLOCK.get_or_init(|| {
            let counter = quanta::Clock::new();
            let scale = counter.delta_as_nanos(0, ONE);
            // The system's clock, which quanta may fall back on, has a scale of one.
            let is_cpu_counter = scale < ONE;
            let scale = scale - scale / SLOWDOWN;
            let fraction = NonZeroU64::new(scale << (u64::BITS - POINT)).filter(|_| is_cpu_counter);
            Self { counter, scale, fraction, interpolation: Interpolation::default() }
        })
    }

    /// Gives the clock, if it has been calibrated. This never blocks.
    pub(super) fn if_calibrated() -> Option<&'static Self> {
        CLOCK.get()
    }

    /// Reads the uptime in nanoseconds.
    pub(super) fn now(&self) -> u64 {
        let counter = || scaled::<POINT>(self.counter.raw(), self.scale);
        self.interpolation.now(counter, os::look_for_step)
    }

    pub(super) fn counter(&'static self) -> Option<CounterClock> {
        Some(CounterClock { fraction: self.fraction?, interpolation: &self.interpolation })
    }
}

/// This part of a [`SystemClock`] is read in line.
#[derive(Clone, Copy)]
pub(super) struct CounterClock {
    fraction: NonZeroU64,
    interpolation: &'static Interpolation,
}

impl CounterClock {
    /// Reads the uptime in nanoseconds, unless the system's clock has to be read.
    #[inline]
    pub(super) fn now(self) -> Option<u64> {
        let counts = u128::from(crate::cpu::time_stamp()?);
        self.interpolation.at(((counts * u128::from(self.fraction.get())) >> u64::BITS) as u64)
    }
}

#[cfg(all(test, not(millpond_loom)))]
mod tests {
    use super::*;

    #[test]
    fn it_never_goes_back_and_is_near_the_uptime() {
        let clock = SystemClock::calibrated();
        let mut last = clock.now();
        let end = last + 50_000_000;
        while last < end {
            let now = clock.counter().and_then(CounterClock::now).unwrap_or_else(|| clock.now());
            assert!(now >= last);
            last = now;
        }
        let (before, now, after) = (os::uptime(), clock.now(), os::uptime());
        assert!((before - 4_000_000..after + 4_000_000).contains(&now));
    }
}
