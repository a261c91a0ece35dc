//! What each thread keeps for itself. None of it has a destructor, so it works during thread exit.

use std::cell::Cell;
use std::num::NonZero;

use super::{AtomicUsize, MODEL, Relaxed, per_process, per_thread};

/// This is 2^32 divided by the golden ratio. Its multiples, and every nth of them, spread evenly.
const GOLDEN: u32 = 0x9E37_79B9;
pub(crate) const CALLS_PER_MAINTENANCE: u32 = 512;

per_process!(static THREADS: AtomicUsize = AtomicUsize::new(0));
per_thread!(static NUMBER: Cell<usize> = const { Cell::new(0) });
per_thread!(static CALLS: Cell<u32> = const { Cell::new(0) });
per_thread!(static CALLS_LEFT: Cell<u32> = const { Cell::new(CALLS_PER_MAINTENANCE) });
per_thread!(static WAITS: Cell<u32> = const { Cell::new(0) });
per_thread!(static LINE: Cell<u32> = const { Cell::new(0) });
per_thread!(static POSITION: Cell<u32> = const { Cell::new(0) });

/// Returns a number from 1 up that no other thread has. They are given in order of first use.
#[inline]
pub(crate) fn thread_number() -> usize {
    NUMBER.with(|number| {
        if number.get() == 0 {
            number.set(THREADS.fetch_add(1, Relaxed).wrapping_add(1));
        }
        number.get()
    })
}

/// Returns true for about one call in [`CALLS_PER_MAINTENANCE`].
#[inline]
pub(crate) fn maintenance_is_due() -> bool {
    let left = if MODEL { 1 } else { CALLS_LEFT.with(Cell::get) - 1 };
    CALLS_LEFT.with(|cell| cell.set(if left == 0 { next_wait() } else { left }));
    left == 0
}

/// Returns how many calls pass before the next maintenance. It varies, or the wait would always end
/// on the same one of two caches that a thread uses in turn.
#[cold]
fn next_wait() -> u32 {
    1 + WAITS.with(step) / (u32::MAX / (2 * CALLS_PER_MAINTENANCE))
}

/// Returns true about once in this many calls, at no fixed period.
#[inline]
pub(crate) fn one_call_in(calls: u32) -> bool {
    !MODEL && CALLS.with(step) < u32::MAX / calls
}

/// Says which of a table's hazard lines and pools this thread tries first.
#[inline]
pub(crate) fn preferred_line() -> usize {
    match LINE.with(Cell::get) {
        0 if !MODEL => first_line(),
        line => line as usize,
    }
}

/// Gives each thread a line of its own to start with. Threads whose calls seldom overlap would
/// seldom collide, and so would go on sharing one.
#[cold]
fn first_line() -> usize {
    LINE.with(|line| line.set(thread_number() as u32));
    thread_number()
}

/// Notes that the preferred line was in use, and now and then picks another. So running threads
/// that share one soon part, however many idle threads there are.
pub(crate) fn note_collision() {
    if one_call_in(8) {
        LINE.with(|line| line.set(scatter() >> 16));
    }
}

/// Says where to start a partial scan. Successive calls cover the range evenly, with no shared
/// cursor.
pub(crate) fn scatter() -> u32 {
    if MODEL {
        return 0;
    }
    let offset = (thread_number() as u32).reverse_bits();
    POSITION.with(step).wrapping_add(offset)
}

#[inline]
fn step(sequence: &Cell<u32>) -> u32 {
    sequence.set(sequence.get().wrapping_add(GOLDEN));
    sequence.get()
}

/// Returns the number of cores, rounded up to a power of two. Finding it reads files, so every
/// constructor calls this, and later calls only read the answer.
pub(crate) fn parallelism() -> usize {
    static CORES: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
    if CORES.load(Relaxed) == 0 {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        CORES.store(cores.next_power_of_two(), Relaxed);
    }
    CORES.load(Relaxed)
}
