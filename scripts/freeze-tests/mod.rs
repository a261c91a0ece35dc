//! A thread that stops at any step stops no other.
//!
//! Each test freezes one call before its nth atomic access, for every n. Another thread then has to
//! finish its own calls, within the stated bounds. The code and its sizes are those that ship. The
//! accesses inside crossbeam-epoch are not steps, but a frozen call keeps its guard.
//!
//! The same atomics let `writes` count what each call writes, and `work` how much it does.

pub(crate) mod atomics;
mod harness;
mod lines;

mod cache;
mod keyed;
mod limiter;
mod memory;
mod table;
mod waiting;
mod work;
mod writes;

/// Comes before each atomic access.
fn before_access(address: usize, is_write: bool) {
    harness::step();
    lines::access(address, is_write);
}
