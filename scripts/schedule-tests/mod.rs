//! Three to five threads at once, in seeded random schedules.
//!
//! loom tries every schedule of two threads. These tests sample the schedules of more threads and
//! longer programs, under AddressSanitizer. Sizes shrink as they do for loom, so a few calls reach
//! growth and eviction. Every schedule is sequentially consistent, so orderings are left to loom.

#[path = "../freeze-tests/atomics.rs"]
pub(crate) mod atomics;
mod scheduler;
pub(crate) mod thread;

mod permits;

/// Comes before each atomic access.
fn before_access(_address: usize, _is_write: bool) {
    scheduler::step();
}
