//! The one door to atomics, cells and thread-locals, so that loom and the freeze tests check the
//! code that ships. Only `redis`, which they do not run, uses std's directly.

mod aligned;
mod boxes;
mod exclusive;
mod home;
mod local;
mod stack;
mod tally;
mod waker;
mod zeroed;

pub(crate) use aligned::{AlignedBox, LINE_BYTES};
pub(crate) use boxes::{AtomicBox, OnceBox};
pub(crate) use exclusive::{Exclusive, Owned};
#[cfg(millpond_loom)]
pub(crate) use home::Lease;
pub(crate) use home::{home, move_home};
pub(crate) use local::{
    CALLS_PER_MAINTENANCE, maintenance_is_due, note_collision, one_call_in, parallelism,
    preferred_line, scatter, thread_number,
};
pub(crate) use primitives::*;
pub(crate) use stack::Stack;
pub(crate) use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
pub(crate) use tally::Tally;
pub(crate) use waker::thread_waker;
pub(crate) use zeroed::zeroed;

/// This is true while loom or the random scheduler is driving. Sizes shrink then, so that a few
/// calls reach every path.
pub(crate) const MODEL: bool = cfg!(any(millpond_loom, millpond_schedules));

#[cfg(not(millpond_loom))]
mod primitives {
    pub(crate) use crossbeam_epoch as epoch;
    pub(crate) use std::sync::atomic::fence;
    #[cfg(not(millpond_freeze))]
    pub(crate) use std::sync::atomic::{
        AtomicBool, AtomicI64, AtomicPtr, AtomicU16, AtomicU32, AtomicU64, AtomicUsize,
    };
    #[cfg(not(millpond_schedules))]
    pub(crate) use std::thread;

    #[cfg(millpond_freeze)]
    pub(crate) use crate::freeze::atomics::*;
    #[cfg(millpond_schedules)]
    pub(crate) use crate::freeze::thread;

    /// This gives `std::cell::UnsafeCell` loom's interface.
    #[derive(Default)]
    pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

    impl<T> UnsafeCell<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(value.into())
        }

        pub(crate) fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
            read(self.0.get())
        }

        pub(crate) fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
            write(self.0.get())
        }
    }

    macro_rules! per_thread {
        (static $name:ident: $type:ty = $($value:tt)+) => {
            std::thread_local!(static $name: $type = $($value)+);
        };
    }
    pub(crate) use per_thread;

    macro_rules! per_process {
        (static $name:ident: $type:ty = $value:expr) => {
            static $name: $type = $value;
        };
    }
    pub(crate) use per_process;
}

#[cfg(millpond_loom)]
use crate::models::primitives;

/// Acts as a `SeqCst` fence, if it comes straight after a `SeqCst` read-modify-write.
///
/// On x86 that instruction is a full barrier already, and a second one would double the cost.
/// The update and the loads that follow must then be `SeqCst`, as their total order stands in for
/// the fence. The models always have the fence.
#[inline]
#[cfg_attr(millpond_loom, track_caller)]
pub(crate) fn fence_after_update() {
    if cfg!(any(target_arch = "x86", target_arch = "x86_64")) && !MODEL && !cfg!(miri) {
        std::sync::atomic::compiler_fence(SeqCst);
    } else {
        fence(SeqCst);
    }
}

/// A backoff pauses briefly after a lost CAS. That lets the winner keep the cache line for a few
/// more calls, and never waits for another thread to do anything.
#[derive(Default)]
pub(crate) struct Backoff {
    losses: u32,
}

impl Backoff {
    const FIRST_SPINS: u32 = 8;
    const MOST_DOUBLINGS: u32 = 3;

    #[inline]
    pub(crate) fn pause(&mut self) {
        if !MODEL {
            (0..Self::FIRST_SPINS << self.losses).for_each(|_| std::hint::spin_loop());
            self.losses = Self::MOST_DOUBLINGS.min(self.losses + 1);
        }
    }
}
