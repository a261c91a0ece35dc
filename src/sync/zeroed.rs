//! Large arrays that cost nothing until they are touched.

#![allow(unsafe_code)]

use std::alloc::{Layout, alloc_zeroed, handle_alloc_error};

use super::{AtomicU32, MODEL};

/// # Safety
/// Outside loom, all-zero bytes are a valid value of the type, and equal `default()`.
pub(crate) unsafe trait Zeroed: Default {}

// SAFETY: it has the layout of a `u32`.
unsafe impl Zeroed for AtomicU32 {}

/// `len` default values. The system hands out zeroed pages lazily, so growing a table does not
/// pay for the whole array in one call.
pub(crate) fn zeroed_slice<T: Zeroed>(len: usize) -> Box<[T]> {
    match Layout::array::<T>(len) {
        Ok(layout) if layout.size() > 0 && !MODEL => {
            // SAFETY: the layout is not empty.
            let first = unsafe { alloc_zeroed(layout) }.cast::<T>();
            if first.is_null() {
                handle_alloc_error(layout);
            }
            // SAFETY: the block has the layout of `len` values, and `Zeroed` makes them valid.
            unsafe { Box::from_raw(std::ptr::slice_from_raw_parts_mut(first, len)) }
        }
        _ => std::iter::repeat_with(T::default).take(len).collect(),
    }
}
