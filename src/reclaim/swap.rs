//! A box that can be replaced while others read it.
//!
//! Invariant **Z**: the pointer is null or an owned `Box`. The thread whose CAS takes a box out
//! defers its drop, so it outlives every guard under which it was loaded.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr::{self, null_mut};

use super::Guard;
use crate::sync::{Acquire, AtomicPtr, Relaxed, SeqCst};

/// Readers load this cell under a guard. The collector drops replaced values, so `T` must hold
/// nothing of the user's.
pub(crate) struct Swap<T> {
    pointer: AtomicPtr<T>,
    owns: PhantomData<Box<T>>,
}

impl<T> Default for Swap<T> {
    fn default() -> Self {
        Self { pointer: AtomicPtr::new(null_mut()), owns: PhantomData }
    }
}

impl<T: Send + Sync + 'static> Swap<T> {
    #[inline]
    pub(crate) fn load<'g>(&'g self, _guard: &'g Guard) -> Option<&'g T> {
        // Pairs with the CAS in `replace`.
        let pointer = self.pointer.load(Acquire);
        // SAFETY: by Z it is null or a box that outlives the guard, which `'g` borrows.
        unsafe { pointer.as_ref() }
    }

    /// Puts `new` in, if the cell still holds `current`.
    pub(crate) fn replace(&self, current: Option<&T>, new: T, guard: &Guard) -> bool {
        let current = current.map_or(null_mut(), |value| ptr::from_ref(value).cast_mut());
        let new = Box::into_raw(Box::new(new));
        // Unmodelled (SeqCst): as for `AtomicWord::replace`.
        match self.pointer.compare_exchange(current, new, SeqCst, Relaxed) {
            Ok(old) if old.is_null() => true,
            Ok(old) => {
                // SAFETY: our CAS took the box out, so by Z its drop is ours to defer. `T` is
                // `Send` and `'static`, so any thread may drop it at any time.
                unsafe { guard.defer_unchecked(move || drop(Box::from_raw(old))) };
                true
            }
            Err(_) => {
                // SAFETY: the CAS failed, so the cell never owned `new` (Z), and nobody else saw
                // it.
                drop(unsafe { Box::from_raw(new) });
                false
            }
        }
    }
}

impl<T> Drop for Swap<T> {
    fn drop(&mut self) {
        let pointer = self.pointer.load(Relaxed);
        if !pointer.is_null() {
            // SAFETY: by Z the cell owns the box, and no reference from `load` outlives the cell.
            drop(unsafe { Box::from_raw(pointer) });
        }
    }
}
