//! Which shard or stripe a thread uses.
//!
//! Live threads lease the lowest free numbers, so they keep apart, and a new thread inherits the
//! shard of one that has ended. A thread's home starts as its lease. Any home is correct, as it
//! only decides who contends with whom, but no two threads hold one lease at a time.

use std::cell::Cell;

use super::{Acquire, AtomicU64, MODEL, Relaxed, Release, per_process, per_thread, thread_number};

const NONE: usize = usize::MAX;

// Each number that is leased has its bit set here.
per_process!(static TAKEN: [AtomicU64; 4] = [AtomicU64::new(0), AtomicU64::new(0), AtomicU64::new(0), AtomicU64::new(0)]);
per_thread!(static LEASE: Lease = Lease::take());
// These have no destructor, so they are quick to read and work during thread exit.
per_thread!(static HOME: Cell<usize> = const { Cell::new(NONE) });
per_thread!(static LEASED: Cell<usize> = const { Cell::new(NONE) });

/// A lease holds a thread's number, if one was free, until the thread ends.
pub(crate) struct Lease(Option<usize>);

impl Lease {
    pub(crate) fn take() -> Self {
        let lowest_free = |(index, word): (usize, &AtomicU64)| {
            // Pairs with the release in `drop`, so that this thread sees what the last holder counted.
            let before =
                word.fetch_update(Acquire, Relaxed, |bits| Some(bits | bits.checked_add(1)?));
            Some(64 * index + before.ok()?.trailing_ones() as usize)
        };
        let number = TAKEN.iter().enumerate().find_map(lowest_free);
        LEASED.with(|cell| cell.set(number.unwrap_or(NONE)));
        Self(number)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        LEASED.with(|cell| cell.set(NONE));
        if let Some(number) = self.0 {
            TAKEN[number / 64].fetch_and(!(1 << (number % 64)), Release);
        }
    }
}

/// Returns the number that this thread holds, or `usize::MAX`. A thread takes one when it first
/// needs a home.
#[inline]
pub(super) fn lease() -> usize {
    LEASED.with(Cell::get)
}

#[inline]
pub(crate) fn home() -> usize {
    match HOME.with(Cell::get) {
        NONE => find_home(),
        home => home,
    }
}

#[cold]
fn find_home() -> usize {
    // loom may run a thread's destructors after its statics are gone.
    let leased = if MODEL { None } else { LEASE.try_with(|lease| lease.0).ok().flatten() };
    let home = leased.unwrap_or_else(thread_number);
    HOME.with(|cell| cell.set(home));
    home
}

/// Sends this thread to the next shard or stripe, away from another that uses the same one.
pub(crate) fn move_home() {
    let next = home().wrapping_add(1);
    HOME.with(|cell| cell.set(next));
}
