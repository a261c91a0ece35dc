//! The default clock: the CPU's counter, steered towards system time.

use std::sync::OnceLock;
use std::time::{SystemTime, UNIX_EPOCH};

use super::nanos;
use super::steering::Steering;

const ONE: u64 = 1 << 32;

pub(crate) struct SystemClock {
    counter: quanta::Clock,
    /// Whether quanta found the CPU's counter reliable. It can then be read without a call.
    is_cpu_counter: bool,
    first_count: u64,
    /// Slowed nanoseconds per count, with 32 bits of fraction.
    scale: u64,
    steering: Steering,
}

impl SystemClock {
    /// Blocks while the counter is calibrated, so only constructors call this.
    pub(super) fn get() -> &'static Self {
        static CLOCK: OnceLock<SystemClock> = OnceLock::new();
        CLOCK.get_or_init(|| {
            let counter = quanta::Clock::new();
            let scale = counter.delta_as_nanos(0, ONE);
            Self {
                // The system's clock counts nanoseconds already.
                is_cpu_counter: scale != ONE,
                scale: Steering::slowed(scale),
                steering: Steering::new(system_time()),
                first_count: counter.raw(),
                counter,
            }
        })
    }

    /// Nanoseconds since the Unix epoch.
    #[inline(always)]
    pub(super) fn now(&self) -> u64 {
        self.steering.now(|| self.elapsed(), system_time)
    }

    #[inline(always)]
    fn elapsed(&self) -> u64 {
        let count = self.is_cpu_counter.then(crate::cpu::time_stamp).flatten();
        let counts = count.unwrap_or_else(|| self.counter.raw()).saturating_sub(self.first_count);
        ((u128::from(counts) * u128::from(self.scale)) >> 32) as u64
    }
}

fn system_time() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, nanos)
}
