//! Boxes that threads hand to each other without waiting.
//!
//! Invariant **B**: the pointer is null or comes from `Box::into_raw`, and the cell owns it.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr::null_mut;

use super::{AcqRel, Acquire, AtomicPtr};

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
        // Pairs with the CAS in `set`.
        let pointer = self.0.pointer.load(Acquire);
        // SAFETY: by B it is null or the cell's box, which stays until the cell is dropped.
        unsafe { pointer.as_ref() }
    }

    /// Returns what the cell now holds: `Ok` if that is `value`, `Err` if another was there first.
    pub(crate) fn set(&self, value: T) -> Result<&T, &T> {
        let new = Box::into_raw(Box::new(value));
        // Unmodelled (acquire): keeps a reading of the clock behind this, as `Terms::since` needs.
        match self.0.pointer.compare_exchange(null_mut(), new, AcqRel, Acquire) {
            // SAFETY: by B the cell now owns `new`, and keeps it until the cell is dropped.
            Ok(_) => Ok(unsafe { &*new }),
            // SAFETY: `new` was never shared, so it is still ours. By B `first` is the cell's box,
            // which stays until the cell is dropped.
            Err(first) => unsafe {
                drop(Box::from_raw(new));
                Err(&*first)
            },
        }
    }

    pub(crate) fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| self.set(make()).unwrap_or_else(|first| first))
    }
}
