//! Frees boxes that a word pointed to, once nobody reads them. A stalled thread holds back only the
//! box that it is looking at.
//!
//! Invariant **F**: a [`RetiredBox`] owns a box that no word points to any more. It is dropped after
//! a scan that found no hazard on it, or with the reclaimer, which every reader borrows.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use super::hazard::{HazardPointer, Hazards};
use crate::sync::{Acquire, AtomicU64, LINE_BYTES, OnceBox, SeqCst, Stack};

/// A reclaimer frees the boxes of any number of words, and takes no memory until it meets one. A
/// `T` must hold nothing of the user's.
pub(crate) struct BoxReclaimer<T>(OnceBox<BoxHazards<T>>);

struct BoxHazards<T> {
    hazards: Hazards,
    /// These boxes had a reader when they were retired. The next retirement tries them again.
    held: Stack<RetiredBox<T>>,
}

/// This guard keeps a box from being freed.
pub(crate) struct ProtectedBox<'a, T> {
    pub(crate) pointer: NonNull<T>,
    _hazard: HazardPointer<'a>,
}

struct RetiredBox<T>(NonNull<T>);

// SAFETY: by F it owns the box, so sending it sends a `T`, which is touched only to be dropped.
unsafe impl<T: Send> Send for RetiredBox<T> {}

impl<T> Drop for RetiredBox<T> {
    fn drop(&mut self) {
        // SAFETY: by F this owns the box, and is dropped only once nobody can read that.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

impl<T> Default for BoxReclaimer<T> {
    fn default() -> Self {
        // Its hazards are made during a call, which must not be the first to count the cores.
        crate::sync::parallelism();
        Self(OnceBox::default())
    }
}

impl<T: Send + Sync> BoxReclaimer<T> {
    #[inline]
    fn get(&self) -> &BoxHazards<T> {
        self.0.get_or_init(|| BoxHazards { hazards: Hazards::new(), held: Stack::default() })
    }

    /// Reads the word, and protects the box that `pointer` finds in it, if any.
    #[inline(always)]
    pub(crate) fn load(
        &self,
        word: &AtomicU64,
        pointer: impl Fn(u64) -> Option<NonNull<T>>,
    ) -> (u64, Option<ProtectedBox<'_, T>>) {
        // Pairs with the CAS that wrote the word.
        let mut bits = word.load(Acquire);
        while let Some(unprotected) = pointer(bits) {
            // Its lines arrive while the hazard is published.
            crate::cpu::prefetch(unprotected.as_ptr());
            crate::cpu::prefetch(unprotected.as_ptr().wrapping_byte_add(LINE_BYTES - 1));
            let (found, mut _hazard) = (bits, self.get().hazards.pointer());
            _hazard.protect_address(unprotected.addr().get());
            // Unmodelled (SeqCst): see `fence_after_update`.
            bits = word.load(SeqCst);
            if bits == found {
                // The address may have been freed and reused meanwhile, so the pointer is new too.
                return (bits, pointer(bits).map(|pointer| ProtectedBox { pointer, _hazard }));
            }
        }
        (bits, None)
    }

    /// # Safety
    /// The caller's CAS took the box out of its word, which is only read through this reclaimer.
    pub(crate) unsafe fn retire(&self, boxed: ProtectedBox<'_, T>) {
        let BoxHazards { hazards, held } = self.get();
        let mut retired = Some(RetiredBox(boxed.pointer));
        drop(boxed);
        let mut others: Vec<_> = held.take_all().collect();
        hazards.scan(|hazard| {
            let is_read = |it: &mut RetiredBox<T>| hazard.covers_address(it.0.addr().get());
            let still_read = others.extract_if(.., is_read).chain(retired.take_if(is_read));
            still_read.for_each(|it| held.push(it));
        });
    }
}
