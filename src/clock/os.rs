//! The operating system's two clocks: its uptime, which never steps, and its system time.

use std::time::{SystemTime, UNIX_EPOCH};

use super::nanos;
use crate::sync::{AtomicI64, Relaxed, per_process};

/// The clocks may drift apart by this many nanoseconds before that counts as a step.
const TOLERANCE: u64 = 100_000;

// System time less uptime. It changes only when the system clock is stepped.
per_process!(static BOOT_TIME: AtomicI64 = AtomicI64::new(0));

/// Gives the Unix time at which the uptime was zero, as of the last [`look_for_step`].
#[inline]
pub(super) fn boot_time() -> i64 {
    BOOT_TIME.load(Relaxed)
}

/// Brings [`boot_time`] up to date, and gives the uptime.
pub(super) fn look_for_step() -> u64 {
    let believed = boot_time();
    // The two readings of the uptime bound the answer, however long this thread is paused.
    let (before, system_time, after) = (uptime(), system_time(), uptime());
    let [least, most] = [after, before].map(|up| system_time.wrapping_sub(up).cast_signed());
    let nearest = believed.max(least).min(most);
    if nearest.abs_diff(believed) > TOLERANCE {
        // If this fails, another thread has made the same correction or a later one.
        let _ = BOOT_TIME.compare_exchange(believed, nearest, Relaxed, Relaxed);
    }
    after
}

fn system_time() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, nanos)
}

/// Reads nanoseconds on a clock that runs on while the machine sleeps. On these systems `Instant`
/// stops.
#[cfg(all(
    any(target_os = "linux", target_os = "android", target_vendor = "apple"),
    any(target_pointer_width = "64", target_arch = "x86", target_arch = "arm"),
    not(miri)
))]
#[allow(unsafe_code)]
pub(super) fn uptime() -> u64 {
    use std::ffi::{c_int, c_long};

    unsafe extern "C" {
        safe fn clock_gettime(clock: c_int, time: &mut [c_long; 2]) -> c_int;
    }
    /// This is `CLOCK_MONOTONIC` on Apple's systems, and `CLOCK_BOOTTIME` on Linux.
    const CLOCK: c_int = if cfg!(target_vendor = "apple") { 6 } else { 7 };

    // On the targets above, a `timespec` is two `long`s, and the call writes nothing else.
    let mut time = [0; 2];
    assert_eq!(clock_gettime(CLOCK, &mut time), 0, "the system has no monotonic clock");
    time[0] as u64 * 1_000_000_000 + time[1] as u64
}

/// Reads nanoseconds on the monotonic clock, which on Windows runs on while the machine sleeps.
#[cfg(not(all(
    any(target_os = "linux", target_os = "android", target_vendor = "apple"),
    any(target_pointer_width = "64", target_arch = "x86", target_arch = "arm"),
    not(miri)
)))]
pub(super) fn uptime() -> u64 {
    use std::time::Instant;

    // Only the first calls in a process can wait here, for one reading of the clock.
    static START: std::sync::OnceLock<Instant> = std::sync::OnceLock::new();
    nanos(START.get_or_init(Instant::now).elapsed())
}
