//! Long arrays of atomics that cost no time until they are used.
#![allow(unsafe_code)]

use std::alloc::{Layout, alloc_zeroed, handle_alloc_error};

use super::{AtomicPtr, AtomicU64, MODEL};

/// # Safety
/// Outside the models, zero bytes are the type's default value.
pub(crate) unsafe trait ZeroIsDefault: Default {}

// SAFETY: it has the layout of a `u64`, so zero bytes are its default of 0.
unsafe impl ZeroIsDefault for AtomicU64 {}
// SAFETY: it has the layout of a pointer, so zero bytes are its default of null.
unsafe impl<T> ZeroIsDefault for AtomicPtr<T> {}

/// Makes `len` default values. The system hands out large zeroed blocks without touching them.
pub(crate) fn zeroed<A: ZeroIsDefault>(len: usize) -> Box<[A]> {
    if MODEL || len == 0 {
        return (0..len).map(|_| A::default()).collect();
    }
    let layout = Layout::array::<A>(len).expect("a size that fits");
    // SAFETY: the layout is not empty, as `len` is not 0 and both kinds of atomic have a size.
    let first = unsafe { alloc_zeroed(layout) }.cast::<A>();
    if first.is_null() {
        handle_alloc_error(layout);
    }
    // SAFETY: the block has a box's layout, and by `ZeroIsDefault` it holds `len` values.
    unsafe { Box::from_raw(std::ptr::slice_from_raw_parts_mut(first, len)) }
}
