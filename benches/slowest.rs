//! The slowest single call on a large cache, while it grows and while its entries come due at once.
//!
//! The system interrupts some calls of any run. So the same calls are made twice, and each counts
//! with the shorter of its two times.

use std::hint::black_box;
use std::time::Duration;

use foldhash::fast::FixedState;
use millpond::{Cache, ManualClock};

const IDLE: Duration = Duration::from_secs(60);
const PHASES: [&str; 3] =
    ["growing", "after every idle time was put off", "after all have expired"];

/// The nanoseconds that each insertion of each phase took.
fn run(len: u64) -> [Vec<u32>; 3] {
    let (clock, timer) = (ManualClock::new(), quanta::Clock::new());
    let builder = Cache::builder(len as usize).time_to_idle(IDLE).hasher(FixedState::default());
    let cache = builder.clock(clock.clone()).build();
    let insert = |keys: std::ops::Range<u64>| {
        Vec::from_iter(keys.map(|key| {
            let start = timer.raw();
            cache.insert(key, key);
            timer.delta_as_nanos(start, timer.raw()) as u32
        }))
    };
    let growing = insert(0..len);
    clock.advance(IDLE * 5 / 6);
    (0..len).for_each(|key| _ = black_box(cache.get(&key)));
    clock.advance(IDLE / 3);
    let put_off = insert(len..len + len / 20);
    clock.advance(IDLE);
    [growing, put_off, insert(0..len / 20)]
}

fn main() {
    // Under `cargo test`, a small size shows that it works.
    for power in if cfg!(debug_assertions) { 4..5 } else { 6..8 } {
        let [first, second] = [(); 2].map(|()| run(10_u64.pow(power)));
        for (phase, (first, second)) in PHASES.into_iter().zip(first.into_iter().zip(second)) {
            let slowest = first.into_iter().zip(second).map(|(a, b)| a.min(b)).max().unwrap_or(0);
            println!("10^{power} entries, {phase}: {} µs", slowest.div_ceil(1000));
        }
    }
}
