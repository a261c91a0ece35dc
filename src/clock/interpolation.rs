//! Reads a slow, trusted clock every few milliseconds, and a fast counter in between.
//!
//! The counter can restart or jump, after a suspend or a machine's migration. So a time worked out
//! from it is believed only inside a short window:
//!
//! ```text
//!     time = counter + offset        last reference      due
//!     ──────────────────────────[─────────┼───────────────)──────────
//!                                 MARGIN       INTERVAL
//! ```
//!
//! Rules:
//! - **N1** The counter runs slower than the reference, so a time from it is never ahead.
//! - **N2** A caller outside the window reads the reference, sets `offset` by it, and then moves
//!   `due`. That is the same after an idle spell as after a jump.
//! - **N3** `offset` only grows, unless the counter is found ahead of the reference.
//! - **N4** If the counter leaves the window before the reference does, the time is `due` until the
//!   reference gets there. No time that was handed out is later than that.
//!
//! A jump therefore moves the time by `INTERVAL` at most. One too small to leave the window shows
//! until the window ends.

use crate::sync::{Acquire, AtomicU64, Relaxed, Release};

/// The reference is read again after this many nanoseconds.
const INTERVAL: u64 = 4_000_000;
/// This allows for cores whose counters differ a little.
const MARGIN: u64 = INTERVAL / 16;
pub(super) const WINDOW: u64 = INTERVAL + MARGIN;

#[derive(Default)]
pub(crate) struct Interpolation {
    /// This is added to the counter, with wrapping.
    offset: AtomicU64,
    due: AtomicU64,
}

impl Interpolation {
    /// Gives the time at this reading of the counter, if that is inside the window.
    #[inline]
    pub(super) fn at(&self, count: u64) -> Option<u64> {
        let (due, offset) = self.load();
        Some(count.wrapping_add(offset)).filter(|&time| is_in_window(time, due))
    }

    /// Both clocks give nanoseconds.
    pub(crate) fn now(&self, counter: impl Fn() -> u64, reference: impl Fn() -> u64) -> u64 {
        loop {
            let (due, offset) = self.load();
            let counted = counter().wrapping_add(offset);
            if is_in_window(counted, due) {
                return counted;
            }
            let time = reference();
            if time < due {
                return due;
            }
            // In this order, a pause between the two readings makes the offset too small (N1).
            let wanted = time.wrapping_sub(counter());
            let may_change = is_after(wanted, offset) || is_after(counted, time);
            let new = if may_change { wanted } else { offset };
            if self.offset.compare_exchange(offset, new, Relaxed, Relaxed).is_ok() {
                self.due.fetch_max(time.saturating_add(INTERVAL), Release);
                return time;
            }
        }
    }

    #[inline]
    fn load(&self) -> (u64, u64) {
        // Pairs with the `fetch_max` in `now`: whoever sees a window sees its offset.
        (self.due.load(Acquire), self.offset.load(Relaxed))
    }
}

/// Until the first reading sets `due`, the window holds only times that are 584 years away.
#[inline]
fn is_in_window(time: u64, due: u64) -> bool {
    due.wrapping_sub(1).wrapping_sub(time) < WINDOW
}

fn is_after(one: u64, other: u64) -> bool {
    one.wrapping_sub(other).cast_signed() > 0
}

#[cfg(all(test, not(millpond_loom)))]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;
    const START: u64 = 1_800_000_000 * SECOND;

    /// Reads the clock as `SystemClock` does.
    fn read(clock: &Interpolation, count: u64, real: u64) -> u64 {
        clock.at(count).unwrap_or_else(|| clock.now(|| count, || START + real))
    }

    #[test]
    fn time_goes_on_from_where_it_was_when_the_counter_restarts_or_jumps() {
        let hour = 3600 * SECOND;
        // The counter reads two hours when it jumps.
        for jumps_to in [0, hour, 2 * hour - SECOND / 100, 2 * hour + SECOND, u64::MAX - SECOND] {
            for gap in [SECOND / 10_000, SECOND, 86_400 * SECOND] {
                let (clock, step) = (Interpolation::default(), gap - gap / 1000);
                let (mut count, mut last) = ((2 * hour).wrapping_sub(102 * step), 0);
                for reading in 0..300 {
                    count = if reading == 101 { jumps_to } else { count.wrapping_add(step) };
                    let (real, now) = (START + reading * gap, read(&clock, count, reading * gap));
                    let is_catching_up = (101..=101 + INTERVAL / gap).contains(&reading);
                    let error = if is_catching_up { INTERVAL } else { 10_000 };
                    assert!(now.abs_diff(real) <= error, "to {jumps_to}, gap {gap}, {reading}");
                    assert!(now >= last, "to {jumps_to}, gap {gap}, {reading}");
                    last = now;
                }
            }
        }
    }

    #[test]
    fn a_counter_that_is_never_right_gains_no_time() {
        let (clock, mut random) = (Interpolation::default(), fastrand::Rng::with_seed(1));
        for real in (0..10_000).map(|reading| reading * 50_000) {
            let ahead = read(&clock, random.u64(..), real).checked_sub(START + real);
            assert!(ahead.is_some_and(|ahead| ahead <= INTERVAL));
        }
    }

    #[test]
    fn the_reference_is_read_once_an_interval() {
        let (clock, reads) = (Interpolation::default(), std::cell::Cell::new(0));
        for real in (0..10 * INTERVAL).step_by(1000) {
            let reference = || {
                reads.set(reads.get() + 1);
                START + real
            };
            clock.now(|| real - real / 1000, reference);
        }
        assert_eq!(reads.get(), 10);
    }
}
