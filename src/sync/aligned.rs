//! Arrays that start on a cache line.
//!
//! Invariant **A**: `first` points to `len` valid values, in a block of `layout(len)` that this owns.
#![allow(unsafe_code)]

use std::alloc::{Layout, alloc, dealloc, handle_alloc_error};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

pub(crate) const LINE_BYTES: usize = 64;

pub(crate) struct AlignedBox<T> {
    first: NonNull<T>,
    len: usize,
    owns: PhantomData<T>,
}

// SAFETY: by A this alone owns the values, so sending it only sends them.
unsafe impl<T: Send> Send for AlignedBox<T> {}
// SAFETY: by A this alone owns the values, and a shared one gives out only `&[T]`.
unsafe impl<T: Sync> Sync for AlignedBox<T> {}

impl<T> AlignedBox<T> {
    /// Makes `len` default values. There must be at least one.
    pub(crate) fn new(len: usize) -> Self
    where
        T: Default,
    {
        let layout = Self::layout(len);
        assert!(layout.size() > 0);
        // SAFETY: `alloc` needs a layout that is not empty, which the assertion has shown.
        let first = NonNull::new(unsafe { alloc(layout) }.cast::<T>());
        let first = first.unwrap_or_else(|| handle_alloc_error(layout));
        // SAFETY: the block has room for `len` values, and writing them all establishes A.
        (0..len).for_each(|index| unsafe { first.add(index).write(T::default()) });
        Self { first, len, owns: PhantomData }
    }

    fn layout(len: usize) -> Layout {
        Layout::array::<T>(len)
            .and_then(|array| array.align_to(LINE_BYTES))
            .expect("a size that fits")
    }

    pub(crate) fn into_raw(self) -> *mut T {
        ManuallyDrop::new(self).first.as_ptr()
    }

    /// # Safety
    /// `first` comes from `into_raw` on a box of `len` values, and is not used again.
    pub(crate) unsafe fn from_raw(first: *mut T, len: usize) -> Self {
        // SAFETY: the caller has `first` from `into_raw`, so by A it is not null.
        Self { first: unsafe { NonNull::new_unchecked(first) }, len, owns: PhantomData }
    }
}

impl<T> Deref for AlignedBox<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: by A there are `len` valid values, which the borrow of `self` keeps unchanged.
        unsafe { NonNull::slice_from_raw_parts(self.first, self.len).as_ref() }
    }
}

impl<T> DerefMut for AlignedBox<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: by A there are `len` valid values, and `&mut self` is the only way to them.
        unsafe { NonNull::slice_from_raw_parts(self.first, self.len).as_mut() }
    }
}

impl<T> Drop for AlignedBox<T> {
    fn drop(&mut self) {
        /// Frees the block even if a value's destructor panics.
        struct Block(*mut u8, Layout);

        impl Drop for Block {
            fn drop(&mut self) {
                // SAFETY: by A the block was allocated with this layout, and only this frees it.
                unsafe { dealloc(self.0, self.1) };
            }
        }

        let _block = Block(self.first.as_ptr().cast(), Self::layout(self.len));
        // SAFETY: by A the values are valid and owned here, and nothing uses them afterwards.
        unsafe { NonNull::slice_from_raw_parts(self.first, self.len).drop_in_place() };
    }
}
