//! Which shard or stripe a thread uses.
//!
//! Live threads have the lowest free numbers, so they keep apart, and a new thread inherits the
//! shard of one that has ended. Any number is correct: this only decides who contends with whom.

use std::cell::Cell;

use super::{AtomicU64, MODEL, Relaxed, per_process, per_thread, thread_number};

const NONE: usize = usize::MAX;

// One bit for each number in use.
per_process!(static TAKEN: [AtomicU64; 4] = [AtomicU64::new(0), AtomicU64::new(0), AtomicU64::new(0), AtomicU64::new(0)]);
per_thread!(static LEASE: Lease = Lease::take());
// Has no destructor, so it is quick to read and works during thread exit.
per_thread!(static HOME: Cell<usize> = const { Cell::new(NONE) });

struct Lease(Option<usize>);

impl Lease {
    fn take() -> Self {
        let lowest_free = |(index, word): (usize, &AtomicU64)| {
            let before =
                word.fetch_update(Relaxed, Relaxed, |bits| Some(bits | bits.checked_add(1)?));
            Some(64 * index + before.ok()?.trailing_ones() as usize)
        };
        Self(TAKEN.iter().enumerate().find_map(lowest_free))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(number) = self.0 {
            TAKEN[number / 64].fetch_and(!(1 << (number % 64)), Relaxed);
        }
    }
}

#[inline(always)]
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
