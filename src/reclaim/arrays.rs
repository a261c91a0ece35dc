//! Arrays that are replaced now and then while others read them.
//!
//! Protecting an array costs a reader a fence, which is much of a lookup's time while the array is
//! small enough for the processor's cache. So a small array that has stopped growing can be *kept*:
//! it is then not freed before its owner is, and readers need no hazard.
//!
//! Copying a long array would hold one call up. So it can be *split*: its cell then holds a branch
//! of 16 cells, each with an array for a sixteenth of the hashes.
//!
//! ```text
//! a cell:   | address of the first element | kept | log2 of the length, or 31 for a branch |
//! ```
//!
//! Invariants:
//! - **R1** Each cell holds an array or a branch that it owns, or the one `initial` array, which is
//!   kept. A branch never leaves its cell.
//! - **R2** An array that has left its cell is in `kept` if it had that mark, and otherwise in
//!   `retired` until a scan finds no hazard on its address.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::ops::Deref;

use super::hazard::{HazardPointer, Hazards};
use super::unwind::each_despite_panics;
use crate::sync::{AlignedBox, AtomicPtr, AtomicUsize, LINE_BYTES, MODEL, Relaxed, SeqCst, Stack};

const LOG_LEN: usize = 31;
const BRANCH: usize = LOG_LEN;
const KEPT: usize = 32;
const _: () = assert!(LOG_LEN + KEPT < LINE_BYTES);

/// A branch has 2^`BRANCH_BITS` cells.
pub(crate) const BRANCH_BITS: u32 = if MODEL { 1 } else { 4 };
/// One [`Arrays`] never keeps more than this many bytes.
pub(crate) const KEPT_BYTES: usize = 2 << 20;

pub(crate) struct Arrays<T, const N: usize> {
    cells: [AtomicPtr<T>; N],
    hazards: Hazards,
    initial: Allocation<T>,
    retired: Stack<Allocation<T>>,
    kept: Stack<Allocation<T>>,
    kept_bytes: AtomicUsize,
}

/// An allocation owns an array that others may be reading, or a branch with all that is in its
/// cells.
struct Allocation<T>(*mut T);

// SAFETY: it owns the elements (R1), so they go where it goes. Other threads may still read them
// (R2), so they must be `Sync` too.
unsafe impl<T: Send + Sync> Send for Allocation<T> {}
// SAFETY: by R1 it owns the elements, and a shared one gives out only their address.
unsafe impl<T: Send + Sync> Sync for Allocation<T> {}

impl<T> Allocation<T> {
    fn new(array: AlignedBox<T>) -> Self {
        let log_len = array.len().trailing_zeros() as usize;
        assert!(array.len().is_power_of_two() && log_len < BRANCH);
        Self(array.into_raw().map_addr(|bits| bits | log_len))
    }

    fn branch(mut part: impl FnMut(usize) -> AlignedBox<T>) -> Self {
        let cells = AlignedBox::<AtomicPtr<T>>::new(1 << BRANCH_BITS);
        for (index, cell) in cells.iter().enumerate() {
            cell.store(ManuallyDrop::new(Self::new(part(index))).0, Relaxed);
        }
        Self(cells.into_raw().cast::<T>().map_addr(|bits| bits | BRANCH))
    }
}

impl<T> Drop for Allocation<T> {
    fn drop(&mut self) {
        let (first, log_len) = (untagged(self.0), self.0.addr() & LOG_LEN);
        if log_len == BRANCH {
            // SAFETY: `branch` made it from a box of this length, and by R1 it owns what is in it.
            let cells =
                unsafe { AlignedBox::<AtomicPtr<T>>::from_raw(first.cast(), 1 << BRANCH_BITS) };
            cells.iter().for_each(|cell| drop(Self(cell.load(Relaxed))));
        } else {
            // SAFETY: `new` made it from a box of this length, and by R2 nobody reads it.
            drop(unsafe { AlignedBox::from_raw(first, 1 << log_len) });
        }
    }
}

#[inline]
fn untagged<T>(tagged: *mut T) -> *mut T {
    tagged.map_addr(|bits| bits & !(LINE_BYTES - 1))
}

impl<T, const N: usize> Arrays<T, N> {
    /// Every array has a power of two of elements.
    pub(crate) fn new(initial: AlignedBox<T>) -> Self {
        let initial = Allocation::new(initial);
        Self {
            cells: std::array::from_fn(|_| AtomicPtr::new(initial.0.map_addr(|bits| bits | KEPT))),
            hazards: Hazards::new(),
            initial,
            retired: Stack::default(),
            kept: Stack::default(),
            kept_bytes: AtomicUsize::new(0),
        }
    }

    #[inline]
    pub(crate) fn hazards(&self) -> &Hazards {
        &self.hazards
    }

    /// Finds the array for this fraction of the cell's hashes. That is not protected, so only its
    /// address and marks may be used.
    #[inline]
    fn peek(&self, cell: usize, fraction: u32) -> Array<'_, T> {
        let mut array = Array::in_cell(&self.cells[cell], 0);
        while array.tagged.addr() & LOG_LEN == BRANCH {
            let part = ((fraction << array.shift) >> (u32::BITS - BRANCH_BITS)) as usize;
            // SAFETY: a branch has a cell for each part, and by R1 it stays as long as `self`.
            let cell = unsafe { &*array.first().cast::<AtomicPtr<T>>().add(part) };
            array = Array::in_cell(cell, array.shift + BRANCH_BITS);
        }
        array
    }

    #[inline]
    pub(crate) fn load_kept(&self, cell: usize) -> Option<Array<'_, T>> {
        Some(Array::in_cell(&self.cells[cell], 0)).filter(|array| array.is_kept())
    }

    /// Returns the length of the array in a cell that was never split.
    pub(crate) fn len_of(&self, cell: usize) -> usize {
        1 << self.peek(cell, 0).log_len()
    }

    /// Says where [`Array::at`] would look in the cell's array. The address is good only for
    /// prefetching.
    #[inline(always)]
    pub(crate) fn address_at(&self, cell: usize, fraction: u32) -> *const T {
        let array = self.peek(cell, fraction);
        array.first().wrapping_add(array.index_at(fraction))
    }

    /// Protects and returns the array in a cell that is never split.
    #[inline(always)]
    pub(crate) fn load<'s, 'a>(
        &'s self,
        cell: usize,
        pointer: &'s mut HazardPointer<'a>,
    ) -> (Array<'s, T>, &'s HazardPointer<'a>) {
        self.load_at(cell, 0, pointer)
    }

    /// Protects and returns the array for this fraction of the cell's hashes. The hazard pointer comes back
    /// for protecting nodes, which leaves the array safe.
    #[inline(always)]
    pub(crate) fn load_at<'s, 'a>(
        &'s self,
        cell: usize,
        fraction: u32,
        pointer: &'s mut HazardPointer<'a>,
    ) -> (Array<'s, T>, &'s HazardPointer<'a>) {
        assert!(pointer.is_of(&self.hazards));
        let mut array = self.peek(cell, fraction);
        while !array.is_kept() {
            // The element arrives while the hazard is published.
            crate::cpu::prefetch(array.first().wrapping_add(array.index_at(fraction)));
            pointer.protect_address(array.first().addr());
            // If the address has been reused, only the second pointer is a valid one.
            if std::mem::replace(&mut array, self.peek(cell, fraction)).first() == array.first() {
                break;
            }
        }
        (array, pointer)
    }

    /// Puts `new` in, if the cell still holds `current`. A later `free_retired` frees the old
    /// array.
    pub(crate) fn replace(&self, current: Array<'_, T>, new: AlignedBox<T>) -> bool {
        self.exchange(current, Allocation::new(new))
    }

    /// Puts in a branch with these parts, if the cell still holds `current`.
    pub(crate) fn split(
        &self,
        current: Array<'_, T>,
        part: impl FnMut(usize) -> AlignedBox<T>,
    ) -> bool {
        self.exchange(current, Allocation::branch(part))
    }

    fn exchange(&self, current: Array<'_, T>, new: Allocation<T>) -> bool {
        let swap = |found| (untagged(found) == current.first()).then_some(new.0);
        // Unmodelled (SeqCst): a change is in place before its call returns.
        let Ok(old) = current.cell.fetch_update(SeqCst, Relaxed, swap) else { return false };
        std::mem::forget(new);
        if !self.is_initial(old) {
            if old.addr() & KEPT != 0 { &self.kept } else { &self.retired }.push(Allocation(old));
        }
        true
    }

    /// Frees the replaced arrays that nobody reads. It allocates only if some are still read.
    pub(crate) fn free_retired(&self) {
        each_despite_panics(self.retired.take_all(), |array| {
            if self.hazards.any(|hazard| hazard.covers_address(array.0.addr())) {
                self.retired.push(array);
            }
        });
    }

    /// Marks the cell's array as kept, unless too much has been kept already. Its elements own
    /// `other_bytes` more.
    pub(crate) fn keep(&self, cell: usize, other_bytes: usize) {
        let array = self.peek(cell, 0);
        let bytes = (size_of::<T>() << array.log_len()) + other_bytes;
        let add = |kept: usize| kept.checked_add(bytes).filter(|&sum| sum <= KEPT_BYTES);
        if !array.is_kept() && self.kept_bytes.fetch_update(Relaxed, Relaxed, add).is_ok() {
            let mark =
                |found: *mut T| (found == array.tagged).then(|| found.map_addr(|bits| bits | KEPT));
            if array.cell.fetch_update(Relaxed, Relaxed, mark).is_err() {
                self.kept_bytes.fetch_sub(bytes, Relaxed);
            }
        }
    }

    fn is_initial(&self, tagged: *mut T) -> bool {
        untagged(tagged) == untagged(self.initial.0)
    }
}

impl<T, const N: usize> Drop for Arrays<T, N> {
    fn drop(&mut self) {
        let all = self.cells.iter().map(|cell| cell.load(Relaxed));
        all.filter(|&tagged| !self.is_initial(tagged)).for_each(|tagged| drop(Allocation(tagged)));
    }
}

/// This refers to an array that stays allocated for `'a`, and to the cell in which it was found.
pub(crate) struct Array<'a, T> {
    tagged: *mut T,
    cell: &'a AtomicPtr<T>,
    /// Branches on the way here used up this many of a fraction's top bits.
    pub(crate) shift: u32,
}

impl<T> Clone for Array<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Array<'_, T> {}

impl<'a, T> Array<'a, T> {
    #[inline]
    fn in_cell(cell: &'a AtomicPtr<T>, shift: u32) -> Self {
        // Pairs with the CAS in `exchange`. Unmodelled (SeqCst): see `fence_after_update`.
        Self { tagged: cell.load(SeqCst), cell, shift }
    }

    #[inline]
    pub(crate) fn is_current(self) -> bool {
        Self::in_cell(self.cell, self.shift).first() == self.first()
    }

    #[inline]
    fn first(self) -> *mut T {
        untagged(self.tagged)
    }

    #[inline]
    pub(crate) fn log_len(self) -> u32 {
        (self.tagged.addr() & LOG_LEN) as u32
    }

    #[inline]
    pub(crate) fn is_kept(self) -> bool {
        self.tagged.addr() & KEPT != 0
    }

    /// Returns the index of the element that lies `fraction` / 2^32 of the way through.
    #[inline]
    pub(crate) fn index_at(self, fraction: u32) -> usize {
        ((u64::from(fraction << self.shift) << self.log_len()) >> u32::BITS) as usize
    }

    #[inline]
    pub(crate) fn at(self, fraction: u32) -> &'a T {
        // SAFETY: the index is below the length. The array is kept or under a hazard, so by R2 it
        // outlives `'a`.
        unsafe { &*self.first().add(self.index_at(fraction)) }
    }

    #[inline]
    pub(crate) fn as_slice(self) -> &'a [T] {
        // SAFETY: the tag gives the array's length. It is kept or under a hazard, so by R2 it
        // outlives `'a`.
        unsafe { std::slice::from_raw_parts(self.first(), 1 << self.log_len()) }
    }
}

impl<T> Deref for Array<'_, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        self.as_slice()
    }
}
