//! Three to five threads at once, in seeded random schedules.
//!
//! loom tries every schedule of two threads. These tests sample the schedules of more threads and
//! longer programs, under AddressSanitizer. Sizes shrink as they do for loom, so a few calls reach
//! growth and eviction. Every schedule is sequentially consistent, so orderings are left to loom.

#[path = "../freeze-tests/atomics.rs"]
pub(crate) mod atomics;
mod scheduler;
pub(crate) mod thread;

mod cache;
mod limiters;
mod permits;

/// Comes before each atomic access.
fn before_access(_address: usize, is_write: bool) {
    if is_write || scheduler::load_is_a_step() {
        scheduler::step();
    }
}
mod waiting;
