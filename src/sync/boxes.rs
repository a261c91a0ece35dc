//! Boxes that threads hand to each other without waiting.
//!
//! Invariant **B**: the pointer is null or comes from `Box::into_raw`, and the cell owns it.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr::null_mut;

use super::{AcqRel, AtomicPtr, Relaxed, Release, SeqCst};

/// This cell holds one value, which any thread may put in or take out.
pub(crate) struct AtomicBox<T> {
    pointer: AtomicPtr<T>,
    owns: PhantomData<Box<T>>,
}

impl<T> Default for AtomicBox<T> {
    fn default() -> Self {
        Self { pointer: AtomicPtr::new(null_mut()), owns: PhantomData }
    }
}

impl<T> AtomicBox<T> {
    pub(crate) fn replace(&self, value: Option<Box<T>>) -> Option<Box<T>>
    where
        T: Send,
    {
        // Each swap releases what it puts in, and acquires what the last one put in.
        let old = self.pointer.swap(value.map_or(null_mut(), Box::into_raw), AcqRel);
        // SAFETY: by B `old` is a box that the cell owned, and the swap gave it to this call alone.
        (!old.is_null()).then(|| unsafe { Box::from_raw(old) })
    }
}

impl<T> Drop for AtomicBox<T> {
    fn drop(&mut self) {
        let pointer = *self.pointer.get_mut();
        if !pointer.is_null() {
            // SAFETY: by B the cell owns this box, and `&mut self` shows that nobody borrows it.
            drop(unsafe { Box::from_raw(pointer) });
        }
    }
}

/// This cell is set once. Unlike with `OnceLock`, racing threads each build a value, and none
/// waits.
pub(crate) struct OnceBox<T>(AtomicBox<T>);

impl<T> Default for OnceBox<T> {
    fn default() -> Self {
        Self(AtomicBox::default())
    }
}

impl<T: Send + Sync> OnceBox<T> {
    #[inline]
    pub(crate) fn get(&self) -> Option<&T> {
        // Pairs with the CAS in `init`. Unmodelled (SeqCst): see `fence_after_update`.
        let pointer = self.0.pointer.load(SeqCst);
        // SAFETY: by B it is null or the cell's box, which stays until the cell is dropped.
        unsafe { pointer.as_ref() }
    }

    #[inline]
    pub(crate) fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| self.init(make))
    }

    #[cold]
    #[inline(never)]
    fn init(&self, make: impl FnOnce() -> T) -> &T {
        let new = Box::into_raw(Box::new(make()));
        if self.0.pointer.compare_exchange(null_mut(), new, Release, Relaxed).is_err() {
            // SAFETY: `new` was never shared, so it is still this call's box.
            drop(unsafe { Box::from_raw(new) });
        }
        self.get().expect("it has been set")
    }
}
