//! A lock-free stack that is only ever emptied whole.
//!
//! Invariant **L**: `top` owns its chain of items. Pushing and taking the whole chain are the only
//! operations, so a push is right even if the top item's address has been reused. The pointer that
//! it compared is then stale, so items are chained by exposed address.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr::{null_mut, with_exposed_provenance_mut};

use super::{Acquire, AtomicPtr, Relaxed, Release, UnsafeCell};

pub(crate) struct Stack<T> {
    top: AtomicPtr<Item<T>>,
    owns: PhantomData<Box<T>>,
}

struct Item<T> {
    value: T,
    below: UnsafeCell<usize>,
}

// SAFETY: by L, values move between threads but are never shared.
unsafe impl<T: Send> Sync for Stack<T> {}

impl<T> Default for Stack<T> {
    fn default() -> Self {
        Self { top: AtomicPtr::new(null_mut()), owns: PhantomData }
    }
}

impl<T> Stack<T> {
    pub(crate) fn push(&self, value: T) {
        let item = Box::into_raw(Box::new(Item { value, below: UnsafeCell::new(0) }));
        item.expose_provenance();
        // Pairs with the swap in `take_all`.
        let _ = self.top.fetch_update(Release, Relaxed, |top| {
            // SAFETY: the item is ours until the CAS gives it to the stack (L).
            unsafe { (*item).below.with_mut(|below| *below = top.addr()) };
            Some(item)
        });
    }

    /// Takes every value, newest first. Those that are not consumed are leaked.
    pub(crate) fn take_all(&self) -> impl Iterator<Item = T> + use<T> {
        let is_empty = self.top.load(Relaxed).is_null();
        let mut next = if is_empty { null_mut() } else { self.top.swap(null_mut(), Acquire) };
        std::iter::from_fn(move || {
            // SAFETY: by L `top` owned this chain of boxes, and the swap gave it to this iterator.
            let item = (!next.is_null()).then(|| unsafe { Box::from_raw(next) })?;
            // SAFETY: by L the item is now this iterator's alone, so nobody writes its link.
            next = with_exposed_provenance_mut(item.below.with(|below| unsafe { *below }));
            Some(item.value)
        })
    }
}

impl<T> Drop for Stack<T> {
    fn drop(&mut self) {
        self.take_all().for_each(drop);
    }
}
