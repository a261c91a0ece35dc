//! A global allocator that counts what each thread does.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// What one thread has done to the heap.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub allocations: u64,
    /// Allocated less freed. It is negative for a thread that frees what others allocated.
    pub bytes: i64,
}

thread_local!(static USAGE: Cell<Usage> = const { Cell::new(Usage { allocations: 0, bytes: 0 }) });

pub fn usage() -> Usage {
    USAGE.get()
}

fn count(allocations: u64, bytes: i64) {
    let old = usage();
    USAGE.set(Usage { allocations: old.allocations + allocations, bytes: old.bytes + bytes });
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system allocator does the work, and counting neither allocates nor unwinds.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(1, layout.size() as i64);
        // SAFETY: the caller's contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(0, -(layout.size() as i64));
        // SAFETY: the caller's contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}
