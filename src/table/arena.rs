//! Where nodes live: in chunks of about 8 KB, which are allocated as they are needed, lowest number
//! first, and freed when their last node is.
//!
//! ```text
//! a node's number:   | page (5 bits, from 1) | chunk in the page | node in the chunk |
//! ```
//!
//! A page lists its chunks. Each is twice as long as the one before, up to 2^25 nodes, and is never
//! moved or freed, so finding a node takes two loads and needs no protection of its own.
//!
//! Invariants:
//! - **C1** A free node is in exactly one place: a pool, a call, or its chunk's [`Chain`].
//! - **C2** A chunk is freed only by the thread that holds all its nodes, and has then seen no
//!   hazard on headers. So it stays while any of its nodes is in use, or is held by that hazard.
//! - **C3** A chunk that has free nodes in its chain, or is not allocated, has its bit in `room`
//!   set at or above `lowest_room`, unless a running call is about to take those nodes or set it.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr::null_mut;

use super::node::{Header, Node, Number};
use crate::reclaim::{Hazard, Hazards};
use crate::sync::{
    AcqRel, Acquire, AlignedBox, AtomicBool, AtomicPtr, AtomicU32, AtomicU64, MODEL, OnceBox,
    Relaxed, Release,
};

const INDEX_BITS: u32 = 25;
const INDEX: u32 = (1 << INDEX_BITS) - 1;
const PAGES: usize = if cfg!(millpond_loom) { 4 } else { 1 << (Number::BITS - INDEX_BITS) };
const CHUNK_BYTES: usize = 8192;

/// Free nodes, chained through their headers.
#[derive(Clone, Copy, Default)]
struct Chain {
    first: Option<Number>,
    len: u32,
}

impl Chain {
    const EMPTY: u64 = 0;
    /// In place of a chunk's chain: it is not allocated.
    const VACANT: u64 = u64::MAX;

    fn pack(self) -> u64 {
        u64::from(self.len) << u32::BITS | u64::from(self.first.map_or(0, Number::bits))
    }

    fn unpack(bits: u64) -> Self {
        Self { first: Number::from_bits(bits as u32), len: (bits >> u32::BITS) as u32 }
    }
}

struct Page<T, H> {
    nodes: Box<[AtomicPtr<Node<T, H>>]>,
    chunks: Box<[Chunk]>,
    /// One bit for each chunk.
    room: Box<[AtomicU64]>,
}

struct Chunk {
    free: AtomicU64,
    /// These two are allocated when a node of the chunk first needs them.
    words: AtomicPtr<AtomicU64>,
    counts: AtomicPtr<AtomicU32>,
}

pub(super) struct Arena<T, H> {
    /// Each page's `nodes`, so that a lookup has one load less.
    shortcuts: [AtomicPtr<AtomicPtr<Node<T, H>>>; PAGES],
    pages: [OnceBox<Page<T, H>>; PAGES],
    /// The number of the first node that a word of `room` covers.
    lowest_room: AtomicU32,
    words_per_node: usize,
    has_counts: AtomicBool,
    owns: PhantomData<Node<T, H>>,
}

impl<T, H> Arena<T, H> {
    pub(super) const NODES_PER_CHUNK: u32 = match CHUNK_BYTES / size_of::<Node<T, H>>() {
        _ if MODEL => 2,
        0 => 1,
        256.. => 256,
        nodes => 1 << nodes.ilog2(),
    };
    const NODES_PER_WORD: u32 = Self::NODES_PER_CHUNK * u64::BITS;

    pub(super) fn new(words_per_node: usize) -> Self {
        Self {
            shortcuts: std::array::from_fn(|_| AtomicPtr::default()),
            pages: std::array::from_fn(|_| OnceBox::default()),
            lowest_room: AtomicU32::new(1 << INDEX_BITS),
            words_per_node,
            has_counts: AtomicBool::new(false),
            owns: PhantomData,
        }
    }

    /// A number's page, chunk and node.
    #[inline(always)]
    fn split(bits: u32) -> (usize, usize, usize) {
        let (page, index) = ((bits >> INDEX_BITS) as usize % PAGES, bits & INDEX);
        (page, (index / Self::NODES_PER_CHUNK) as usize, (index % Self::NODES_PER_CHUNK) as usize)
    }

    #[inline(always)]
    fn nodes_in_page(page: usize) -> u32 {
        (u64::from(Self::NODES_PER_CHUNK) << page).min(1 << INDEX_BITS) as u32
    }

    /// Whether at least about `nodes` nodes have lower numbers.
    #[inline(always)]
    pub(super) fn is_beyond(number: Number, nodes: usize) -> bool {
        // The earlier pages together are as long as this one, or longer.
        (Self::nodes_in_page(Self::split(number.bits()).0) + (number.bits() & INDEX)) as usize
            > nodes
    }

    /// # Safety
    /// Its chunk stays allocated for as long as the reference (C2).
    #[inline(always)]
    pub(super) unsafe fn node(&self, number: Number) -> &Node<T, H> {
        let (page, chunk, node) = Self::split(number.bits());
        // SAFETY: the contract. Whatever passed the number to this thread ordered both stores.
        unsafe { &*(*self.shortcuts[page].load(Relaxed).add(chunk)).load(Relaxed).add(node) }
    }

    /// Starts to fetch a node that has been in use, and may have been freed since.
    #[inline(always)]
    pub(super) fn prefetch(&self, number: Number) {
        let (page, chunk, node) = Self::split(number.bits());
        // SAFETY: as in `node`; pages are never freed.
        let first = unsafe { &*self.shortcuts[page].load(Relaxed).add(chunk) }.load(Relaxed);
        crate::cpu::prefetch(first.wrapping_add(node));
    }

    #[inline]
    fn page(&self, page: usize) -> &Page<T, H> {
        self.pages[page].get().expect("a number's page exists")
    }

    /// A node's spare words, which start as zero and keep their values when it is reused.
    ///
    /// # Safety
    /// As for `node`.
    #[inline]
    pub(super) unsafe fn words(&self, number: Number, allocates: bool) -> Option<&[AtomicU64]> {
        let ((page, chunk, node), len) = (Self::split(number.bits()), self.words_per_node);
        let all = Self::NODES_PER_CHUNK as usize * len;
        let first = side_array(&self.page(page).chunks[chunk].words, all, allocates)?;
        // SAFETY: the array has `len` words for each node, and is freed with the chunk.
        Some(unsafe { std::slice::from_raw_parts(first.add(node * len), len) })
    }

    /// A node's reference count.
    ///
    /// # Safety
    /// As for `node`.
    #[inline(always)]
    pub(super) unsafe fn count(&self, number: Number, allocates: bool) -> Option<&AtomicU32> {
        if !self.has_counts.load(Relaxed) {
            if !allocates {
                return None;
            }
            self.has_counts.store(true, Relaxed);
        }
        let (page, chunk, node) = Self::split(number.bits());
        let all = Self::NODES_PER_CHUNK as usize;
        let first = side_array(&self.page(page).chunks[chunk].counts, all, allocates)?;
        // SAFETY: the array has a count for each node, and is freed with the chunk.
        Some(unsafe { &*first.add(node) })
    }

    /// Every node that has a count.
    ///
    /// # Safety
    /// No chunk is freed meanwhile.
    pub(super) unsafe fn counted(&self) -> impl Iterator<Item = (Number, &AtomicU32)> {
        let pages = (0..).zip(&self.pages).filter_map(|(index, page)| Some((index, page.get()?)));
        pages.flat_map(|(index, page): (u32, _)| {
            let firsts = (index << INDEX_BITS..).step_by(Self::NODES_PER_CHUNK as usize);
            firsts.zip(&page.chunks).flat_map(|(first, chunk)| {
                let counts = side_array(&chunk.counts, 0, false).map_or(&[][..], |counts| {
                    // SAFETY: the array has a count for each node, and is freed with the chunk.
                    unsafe { std::slice::from_raw_parts(counts, Self::NODES_PER_CHUNK as usize) }
                });
                (first..)
                    .zip(counts)
                    .filter_map(|(bits, count)| Some((Number::from_bits(bits)?, count)))
            })
        })
    }

    pub(super) fn has_counts(&self) -> bool {
        self.has_counts.load(Relaxed)
    }

    /// Sets the bit of the chunk that has this node (C3).
    fn announce_room(&self, bits: u32) {
        let (page, chunk, _) = Self::split(bits);
        // Each pairs with the exchange on the same word in `take_chain`.
        self.page(page).room[chunk / 64].fetch_or(1 << (chunk % 64), AcqRel);
        self.lowest_room.fetch_min(bits & !((Self::NODES_PER_WORD - 1) & INDEX), AcqRel);
    }

    /// # Safety
    /// Nobody uses the chunk.
    unsafe fn deallocate(&self, page: &Page<T, H>, chunk: usize) {
        let (len, sides) = (Self::NODES_PER_CHUNK as usize, &page.chunks[chunk]);
        // SAFETY: the contract; each was allocated with this length.
        unsafe {
            free(&sides.words, len * self.words_per_node);
            free(&sides.counts, len);
            free(&page.nodes[chunk], len);
        }
    }
}

impl<T, H: Header<T>> Arena<T, H> {
    /// All the free nodes of the lowest chunk that has any, so that high chunks can empty.
    pub(super) fn take_free(&self) -> impl Iterator<Item = Number> {
        // SAFETY: C1 and C2. A node's successor is read before the node is given out.
        let next = |&number: &Number| unsafe { self.node(number) }.next();
        std::iter::successors(self.take_chain().first, next)
    }

    fn take_chain(&self) -> Chain {
        loop {
            let start = self.lowest_room.load(Acquire);
            let (index, first_chunk, _) = Self::split(start);
            assert!(index > 0, "the table is full");
            let page = self.pages[index].get_or_init(|| Page::new(Self::nodes_in_page(index)));
            let word = &page.room[first_chunk / 64];
            let take_lowest = |bits: u64| Some(bits & bits.checked_sub(1)?);
            let Ok(bits) = word.fetch_update(AcqRel, Relaxed, take_lowest) else {
                let next = match start + Self::NODES_PER_WORD {
                    next if (start & INDEX) + Self::NODES_PER_WORD < Self::nodes_in_page(index) => {
                        next
                    }
                    _ => (start | INDEX) + 1,
                };
                // A bit may have been set by a call that saw no need to lower the mark.
                if self.lowest_room.compare_exchange(start, next, AcqRel, Relaxed).is_ok()
                    && word.load(Relaxed) != 0
                {
                    self.lowest_room.fetch_min(start, AcqRel);
                }
                continue;
            };
            let chunk = first_chunk + bits.trailing_zeros() as usize;
            // Pairs with the writes in `give_back` and `release`.
            match page.chunks[chunk].free.swap(Chain::EMPTY, AcqRel) {
                Chain::EMPTY => {}
                Chain::VACANT => return self.allocate(index, chunk),
                chain => return Chain::unpack(chain),
            }
        }
    }

    fn allocate(&self, index: usize, chunk: usize) -> Chain {
        let (page, len) = (self.page(index), Self::NODES_PER_CHUNK);
        let first = (index as u32) << INDEX_BITS | (chunk as u32 * len);
        let nodes = AlignedBox::<Node<T, H>>::new(len as usize);
        for (next, node) in (1..).zip(nodes.iter()) {
            node.set_next(Number::from_bits(first + next).filter(|_| next < len));
            node.set_poisoned(true);
        }
        page.nodes[chunk].store(nodes.into_raw(), Relaxed);
        let shortcut = page.nodes.as_ptr().cast_mut();
        // Pairs with itself: whoever finds it set may pass on numbers of this page.
        let _ = self.shortcuts[index].compare_exchange(null_mut(), shortcut, Release, Acquire);
        Chain { first: Number::from_bits(first), len }
    }

    /// Returns a node to its chunk. Given the table's hazards, it frees a chunk that is then unused.
    ///
    /// # Safety
    /// The node is the caller's, and has no item.
    #[cold]
    pub(super) unsafe fn give_back(&self, number: Number, hazards: Option<&Hazards>) {
        let (page, chunk, _) = Self::split(number.bits());
        let mut chain = Chain::default();
        let _ = self.page(page).chunks[chunk].free.fetch_update(AcqRel, Relaxed, |bits| {
            let rest = Chain::unpack(bits);
            // SAFETY: the contract.
            unsafe { self.node(number) }.set_next(rest.first);
            chain = Chain { first: Some(number), len: rest.len + 1 };
            Some(chain.pack())
        });
        if chain.len == 1 {
            self.announce_room(number.bits());
        }
        if let Some(hazards) = hazards.filter(|_| chain.len == Self::NODES_PER_CHUNK) {
            // SAFETY: the contract.
            unsafe { self.release(page, chunk, hazards) };
        }
    }

    /// Frees every chunk that is unused.
    ///
    /// # Safety
    /// These are the table's hazards.
    pub(super) unsafe fn release_all(&self, hazards: &Hazards) {
        for (index, page) in self.pages.iter().enumerate() {
            for chunk in 0..page.get().map_or(0, |page| page.chunks.len()) {
                // SAFETY: the contract.
                unsafe { self.release(index, chunk, hazards) };
            }
        }
    }

    /// # Safety
    /// These are the table's hazards.
    unsafe fn release(&self, index: usize, chunk: usize, hazards: &Hazards) {
        let page = self.page(index);
        let free = &page.chunks[chunk].free;
        let take_whole =
            |bits| (Chain::unpack(bits).len == Self::NODES_PER_CHUNK).then_some(Chain::EMPTY);
        let Ok(whole) = free.fetch_update(Acquire, Relaxed, take_whole) else { return };
        // The chunk is then left for reuse, so a stalled call cannot make memory grow.
        let is_held = hazards.any(Hazard::covers_headers);
        if !is_held {
            // SAFETY: C2.
            unsafe { self.deallocate(page, chunk) };
        }
        // Acquires from a `take_chain` that found it empty, so that its bit is set after that cleared it.
        free.swap(if is_held { whole } else { Chain::VACANT }, AcqRel);
        self.announce_room((index as u32) << INDEX_BITS | (chunk as u32 * Self::NODES_PER_CHUNK));
    }
}

impl<T, H> Page<T, H> {
    fn new(nodes: u32) -> Self {
        let len = (nodes / Arena::<T, H>::NODES_PER_CHUNK) as usize;
        let chunk = |_| Chunk {
            free: AtomicU64::new(Chain::VACANT),
            words: AtomicPtr::default(),
            counts: AtomicPtr::default(),
        };
        let all = u64::MAX >> 64_usize.saturating_sub(len);
        Self {
            nodes: (0..len).map(|_| AtomicPtr::default()).collect(),
            chunks: (0..len).map(chunk).collect(),
            room: (0..len.div_ceil(64)).map(|_| AtomicU64::new(all)).collect(),
        }
    }
}

impl<T, H> Drop for Arena<T, H> {
    fn drop(&mut self) {
        for page in self.pages.iter().filter_map(OnceBox::get) {
            // SAFETY: `&mut self`.
            (0..page.chunks.len()).for_each(|chunk| unsafe { self.deallocate(page, chunk) });
        }
    }
}

#[inline(always)]
fn side_array<A: Default>(cell: &AtomicPtr<A>, len: usize, allocates: bool) -> Option<*mut A> {
    // Pairs with the CAS in `allocate_side_array`.
    let first = cell.load(Acquire);
    if first.is_null() { allocates.then(|| allocate_side_array(cell, len)) } else { Some(first) }
}

#[cold]
fn allocate_side_array<A: Default>(cell: &AtomicPtr<A>, len: usize) -> *mut A {
    let new = AlignedBox::new(len).into_raw();
    let Err(first) = cell.compare_exchange(null_mut(), new, Release, Acquire) else { return new };
    // SAFETY: it was never shared.
    drop(unsafe { AlignedBox::from_raw(new, len) });
    first
}

/// # Safety
/// The cell is null, or owns an `AlignedBox` of `len` values that nobody uses.
unsafe fn free<A>(cell: &AtomicPtr<A>, len: usize) {
    let first = cell.load(Relaxed);
    if !first.is_null() {
        cell.store(null_mut(), Relaxed);
        // SAFETY: the contract.
        drop(unsafe { AlignedBox::from_raw(first, len) });
    }
}
