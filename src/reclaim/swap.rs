//! A value that can be replaced while others read it. Epochs free the old ones, in a collector that
//! is private to this crate.
//!
//! Invariant **Z**: the pointer is an owned `Box`. The thread whose CAS takes a box out defers its
//! drop, so it outlives every guard under which it was loaded.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::sync::LazyLock;

use crate::sync::epoch::{Collector, Guard, LocalHandle};
use crate::sync::{Acquire, AtomicPtr, Relaxed, SeqCst, per_process, per_thread};

per_process!(static COLLECTOR: LazyLock<Collector> = LazyLock::new(Collector::new));
per_thread!(static HANDLE: LocalHandle = COLLECTOR.register());

/// Keeps everything that is reachable now from being freed, also during the thread's exit.
pub(crate) fn pin() -> Guard {
    HANDLE.try_with(LocalHandle::pin).unwrap_or_else(|_| COLLECTOR.register().pin())
}

/// The collector drops replaced values, so `T` must hold nothing of the user's.
pub(crate) struct Swap<T> {
    pointer: AtomicPtr<T>,
    owns: PhantomData<Box<T>>,
}

impl<T: Send + Sync + 'static> Swap<T> {
    pub(crate) fn new(value: T) -> Self {
        // The first pin makes the collector while others wait, which only a constructor may do.
        pin();
        Self { pointer: AtomicPtr::new(Box::into_raw(Box::new(value))), owns: PhantomData }
    }

    pub(crate) fn read<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        let _guard = pin();
        // SAFETY: by Z the box outlives the guard. The load pairs with the CAS in `replace_if`.
        read(unsafe { &*self.pointer.load(Acquire) })
    }

    /// Puts `new` in, if the cell holds a value that `is_current`.
    pub(crate) fn replace_if(&self, is_current: impl Fn(&T) -> bool, new: T) -> bool {
        let (guard, new) = (pin(), Box::into_raw(Box::new(new)));
        // SAFETY: by Z the box outlives the guard.
        let replace = |old: *mut T| is_current(unsafe { &*old }).then_some(new);
        // Unmodelled (SeqCst): a change is in place before its call returns.
        let result = self.pointer.fetch_update(SeqCst, Acquire, replace);
        let unused = result.unwrap_or(new);
        // SAFETY: the CAS took this box out (Z), or it was never shared. `T` is `Send` and
        // `'static`, so any thread may drop it at any time.
        unsafe { guard.defer_unchecked(move || drop(Box::from_raw(unused))) };
        guard.flush();
        result.is_ok()
    }
}

impl<T> Drop for Swap<T> {
    fn drop(&mut self) {
        // SAFETY: by Z the cell owns the box, and every reader borrows the cell.
        drop(unsafe { Box::from_raw(self.pointer.load(Relaxed)) });
    }
}
