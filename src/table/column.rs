//! One value for each node of a table, allocated a chunk at a time.
//!
//! ```text
//! a node's number:   | page (5 bits, from 1) | chunk in the page | node in the chunk |
//! ```
//!
//! A page lists its chunks. Each is twice as long as the one before, up to 2^25 nodes, and is never
//! moved or freed, so finding a value takes two loads and needs no protection of its own.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr::{NonNull, null_mut, slice_from_raw_parts_mut};

use super::node::Number;
use crate::sync::{Acquire, AlignedBox, AtomicPtr, Relaxed, Release, zeroed};

pub(super) const INDEX_BITS: u32 = 25;
pub(super) const INDEX: u32 = (1 << INDEX_BITS) - 1;
pub(crate) const PAGES: usize =
    if cfg!(millpond_loom) { 4 } else { 1 << (Number::BITS - INDEX_BITS) };

/// A position is a number, taken apart for a table whose chunks have `chunk_len` nodes.
#[derive(Clone, Copy)]
pub(super) struct NodePosition {
    pub(super) page: usize,
    pub(super) chunk: usize,
    node: usize,
    chunk_len: u32,
}

impl NodePosition {
    #[inline]
    pub(super) fn new(bits: u32, chunk_len: u32) -> Self {
        let (page, index) = ((bits >> INDEX_BITS) as usize % PAGES, bits & INDEX);
        let (chunk, node) = ((index / chunk_len) as usize, (index % chunk_len) as usize);
        Self { page, chunk, node, chunk_len }
    }

    #[inline]
    pub(super) fn nodes_in_page(self) -> u32 {
        (u64::from(self.chunk_len) << self.page).min(1 << INDEX_BITS) as u32
    }

    pub(super) fn chunks_in_page(self) -> usize {
        (self.nodes_in_page() / self.chunk_len) as usize
    }

    /// Returns the first position in another chunk of its page.
    pub(super) fn in_chunk(self, chunk: usize) -> Self {
        Self { chunk, node: 0, ..self }
    }

    /// Returns the number of the first node in its chunk.
    pub(super) fn first_in_chunk(self) -> u32 {
        (self.page as u32) << INDEX_BITS | (self.chunk as u32 * self.chunk_len)
    }
}

/// A column holds a value for each node, in chunks. Every method takes a position that lies within
/// its page, and all take the same length of chunk. The owner frees the chunks and the pages.
pub(super) struct Column<A> {
    pages: [AtomicPtr<AtomicPtr<A>>; PAGES],
    owns: PhantomData<A>,
}

impl<A> Default for Column<A> {
    fn default() -> Self {
        Self { pages: std::array::from_fn(|_| AtomicPtr::default()), owns: PhantomData }
    }
}

impl<A> Column<A> {
    fn cell(&self, at: NodePosition) -> Option<&AtomicPtr<A>> {
        // Pairs with the CAS in `add_page`.
        let page = NonNull::new(self.pages[at.page].load(Acquire))?;
        // SAFETY: a page has a cell for each of its chunks, and stays as long as the column.
        Some(unsafe { page.add(at.chunk).as_ref() })
    }

    /// Returns the value's address, if its chunk is allocated.
    pub(super) fn get(&self, at: NodePosition) -> Option<NonNull<A>> {
        // Pairs with the CAS in `put`.
        let first = NonNull::new(self.cell(at)?.load(Acquire))?;
        // SAFETY: a chunk's address plus an index within it is not null. The chunk may have been
        // freed (C2), so `add` would not do.
        Some(unsafe { NonNull::new_unchecked(first.as_ptr().wrapping_add(at.node)) })
    }

    /// Does what `get` does, without its checks. The address is not valid if the chunk has been
    /// freed.
    ///
    /// # Safety
    /// The chunk was allocated before something that this thread has acquired.
    pub(super) unsafe fn get_unchecked(&self, at: NodePosition) -> *mut A {
        // SAFETY: the caller has seen the page added, and pages stay as long as the column.
        let cell = unsafe { &*self.pages[at.page].load(Relaxed).add(at.chunk) };
        cell.load(Relaxed).wrapping_add(at.node)
    }

    /// Gives the position's chunk these values, unless it has some, and returns the position's.
    pub(super) fn put(&self, at: NodePosition, values: AlignedBox<A>) -> NonNull<A> {
        assert_eq!(values.len(), at.chunk_len as usize);
        let (cell, new) = (self.cell(at).unwrap_or_else(|| self.add_page(at)), values.into_raw());
        if cell.compare_exchange(null_mut(), new, Release, Relaxed).is_err() {
            // SAFETY: the CAS failed, so `new` is still our box of this length, which nobody saw.
            drop(unsafe { AlignedBox::from_raw(new, at.chunk_len as usize) });
        }
        self.get(at).expect("the caller has a node of the chunk")
    }

    #[inline(always)]
    pub(super) fn get_or_allocate(&self, at: NodePosition) -> NonNull<A>
    where
        A: Default,
    {
        #[cold]
        fn allocate<A: Default>(column: &Column<A>, bits: u32, chunk_len: u32) -> NonNull<A> {
            column.put(NodePosition::new(bits, chunk_len), AlignedBox::new(chunk_len as usize))
        }
        let bits = || at.first_in_chunk() + at.node as u32;
        self.get(at).unwrap_or_else(|| allocate(self, bits(), at.chunk_len))
    }

    fn add_page(&self, at: NodePosition) -> &AtomicPtr<A> {
        let new = Box::into_raw(zeroed::<AtomicPtr<A>>(at.chunks_in_page()));
        if self.pages[at.page].compare_exchange(null_mut(), new.cast(), Release, Relaxed).is_err() {
            // SAFETY: the CAS failed, so `new` is still our box, which nobody saw.
            drop(unsafe { Box::from_raw(new) });
        }
        self.cell(at).expect("it has a page now")
    }

    /// Takes the values of the position's chunk out. Only whoever holds all its nodes may call this.
    pub(super) fn take(&self, at: NodePosition) -> Option<NonNull<A>> {
        let cell = self.cell(at)?;
        // Unmodelled (acquire): the values are made before they are freed, whoever made them.
        NonNull::new(cell.load(Acquire)).inspect(|_| cell.store(null_mut(), Relaxed))
    }

    /// Undoes `take`, or with `is_unused` frees what it took.
    ///
    /// # Safety
    /// That is what `take` gave for this position, and if it `is_unused` nobody will read it.
    pub(super) unsafe fn end_take(
        &self,
        at: NodePosition,
        taken: Option<NonNull<A>>,
        is_unused: bool,
    ) {
        let Some((cell, first)) = self.cell(at).zip(taken) else { return };
        if is_unused {
            // SAFETY: `put` made it from a box of this length, and the caller owns it.
            drop(unsafe { AlignedBox::from_raw(first.as_ptr(), at.chunk_len as usize) });
        } else {
            // Unmodelled (release): passes the values on from their maker to a third thread.
            cell.store(first.as_ptr(), Release);
        }
    }

    /// Frees every chunk and page.
    pub(super) fn free(&mut self, chunk_len: u32) {
        for (index, page) in (0..).zip(&self.pages) {
            let (at, cells) =
                (NodePosition::new(index << INDEX_BITS, chunk_len), page.load(Relaxed));
            if cells.is_null() {
                continue;
            }
            for at in (0..at.chunks_in_page()).map(|chunk| at.in_chunk(chunk)) {
                // SAFETY: `&mut self` shows that nobody reads it.
                unsafe { self.end_take(at, self.take(at), true) };
            }
            page.store(null_mut(), Relaxed);
            // SAFETY: `add_page` made it from a box of this length, and it has just left the column.
            drop(unsafe { Box::from_raw(slice_from_raw_parts_mut(cells, at.chunks_in_page())) });
        }
    }
}
