//! Plain data that one thread at a time may own, and that nobody ever waits for.
//!
//! Invariant **X**: only the thread that set `is_owned` touches `value`.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use super::{Acquire, AtomicBool, Relaxed, Release, UnsafeCell};

/// One thread at a time owns this value. Another that finds it owned goes elsewhere, as there is no
/// way to wait for it.
#[derive(Default)]
pub(crate) struct Exclusive<T> {
    is_owned: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: by X, the value moves between threads but is never shared.
unsafe impl<T: Send> Sync for Exclusive<T> {}

impl<T> Exclusive<T> {
    #[inline]
    pub(crate) fn try_own(&self) -> Option<Owned<'_, T>> {
        // Pairs with the store in `Owned::drop`.
        let won = self.is_owned.compare_exchange(false, true, Acquire, Relaxed).is_ok();
        won.then(|| Owned { cell: self, borrows: PhantomData })
    }

    #[inline]
    pub(crate) fn is_owned(&self) -> bool {
        self.is_owned.load(Relaxed)
    }
}

/// This guard proves that its thread owns an [`Exclusive`].
pub(crate) struct Owned<'a, T> {
    cell: &'a Exclusive<T>,
    borrows: PhantomData<&'a mut T>,
}

impl<T> Deref for Owned<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this guard set `is_owned`, so by X no other thread touches the value.
        self.cell.value.with(|value| unsafe { &*value })
    }
}

impl<T> DerefMut for Owned<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: by X no other thread touches the value, and `&mut self` rules out other borrows.
        self.cell.value.with_mut(|value| unsafe { &mut *value })
    }
}

impl<T> Drop for Owned<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.cell.is_owned.store(false, Release);
    }
}
