//! The default clock: the CPU's counter, steered towards system time.

use std::num::NonZeroU64;
use std::sync::OnceLock;
use std::time::{SystemTime, UNIX_EPOCH};

use super::steering::Steering;
use super::{nanos, scaled};

const POINT: u32 = 32;
const ONE: u64 = 1 << POINT;

pub(crate) struct SystemClock {
    counter: quanta::Clock,
    first_count: u64,
    /// Slowed nanoseconds per count, with `POINT` bits of fraction.
    scale: u64,
    /// The same with 64 bits, if quanta reads the CPU's counter and that runs above 1 GHz.
    fraction: Option<NonZeroU64>,
    steering: Steering,
}

impl SystemClock {
    /// Blocks while the counter is calibrated, so only constructors call this.
    pub(super) fn get() -> &'static Self {
        static CLOCK: OnceLock<SystemClock> = OnceLock::new();
        CLOCK.get_or_init(|| {
            let counter = quanta::Clock::new();
            let scale = counter.delta_as_nanos(0, ONE);
            // The system's clock, which quanta may fall back on, has a scale of one.
            let is_cpu_counter = scale < ONE;
            let scale = Steering::slowed(scale);
            Self {
                scale,
                fraction: NonZeroU64::new(scale << (u64::BITS - POINT)).filter(|_| is_cpu_counter),
                steering: Steering::new(system_time()),
                first_count: counter.raw(),
                counter,
            }
        })
    }

    /// Nanoseconds since the Unix epoch.
    pub(super) fn now(&self) -> u64 {
        let counts = || self.counter.raw().saturating_sub(self.first_count);
        self.steering.now(|| scaled::<POINT>(counts(), self.scale), system_time)
    }

    /// [`now`](Self::now), where that takes no call and no correction.
    #[inline(always)]
    pub(super) fn now_at_once(&self) -> Option<u64> {
        let fraction = self.fraction?.get();
        // A count from before the first wraps, and then a correction seems due.
        let counts = crate::cpu::time_stamp()?.wrapping_sub(self.first_count);
        self.steering.uncorrected(((u128::from(counts) * u128::from(fraction)) >> u64::BITS) as u64)
    }
}

fn system_time() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, nanos)
}
