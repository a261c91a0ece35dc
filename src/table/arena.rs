//! Where nodes live: in chunks of about 8 KB, which are allocated as they are needed, lowest number
//! first, and freed when their last node is. A node's spare words and its count of references are in
//! [columns](super::column) of their own, which a chunk gets only when one of its nodes needs them.
//!
//! Invariants:
//! - **C1** A free node is in exactly one place: a pool, a call, or its chunk's [`Chain`].
//! - **C2** A chunk is freed only by the thread that holds all its nodes, has taken its words out
//!   of their columns, and has then seen no hazard on headers or on one of those nodes. So it stays
//!   while any of its nodes is in use, or under such a hazard once it is seen to have words.
//! - **C3** A chunk that has free nodes in its chain, or is not allocated, has its bit in `room`
//!   set at or above `lowest_room`, unless a running call is about to take those nodes or set it.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use super::column::{Column, INDEX, INDEX_BITS, NodePosition, PAGES};
use super::node::{Header, Node, Number};
use crate::reclaim::Hazards;
use crate::sync::{
    AcqRel, Acquire, AlignedBox, AtomicBool, AtomicU32, AtomicU64, MODEL, OnceBox, Relaxed, zeroed,
};

const CHUNK_BYTES: usize = 8192;
/// A node can have this many spare words.
pub(super) const WORDS: usize = 4;

/// A chain links free nodes through their headers.
#[derive(Clone, Copy, Default)]
struct Chain {
    first: Option<Number>,
    len: u32,
}

impl Chain {
    /// This stands in place of the chain of a chunk that is not allocated.
    const VACANT: u64 = 0;
    const EMPTY: u64 = u32::MAX as u64;

    fn pack(self) -> u64 {
        u64::from(self.len) << u32::BITS | u64::from(self.first.map_or(u32::MAX, Number::bits))
    }

    fn unpack(bits: u64) -> Self {
        Self { first: Number::from_bits(bits as u32), len: (bits >> u32::BITS) as u32 }
    }
}

struct Page {
    /// Each chunk's free nodes are in its chain.
    chains: Box<[AtomicU64]>,
    /// Each chunk has one bit here (C3).
    room: Box<[AtomicU64]>,
}

pub(super) struct Arena<T, H> {
    nodes: Column<Node<T, H>>,
    words: [Column<AtomicU64>; WORDS],
    counts: Column<AtomicU32>,
    pages: [OnceBox<Page>; PAGES],
    /// Returns the number of the first node that a word of `room` covers.
    lowest_room: AtomicU32,
    has_counts: AtomicBool,
}

impl<T, H> Arena<T, H> {
    pub(super) const NODES_PER_CHUNK: u32 = match CHUNK_BYTES / size_of::<Node<T, H>>() {
        _ if MODEL => 2,
        0 => 1,
        256.. => 256,
        nodes => 1 << nodes.ilog2(),
    };
    const NODES_PER_WORD: u32 = Self::NODES_PER_CHUNK * u64::BITS;

    pub(super) fn new() -> Self {
        Self {
            nodes: Column::default(),
            words: Default::default(),
            counts: Column::default(),
            pages: std::array::from_fn(|_| OnceBox::default()),
            lowest_room: AtomicU32::new(1 << INDEX_BITS),
            has_counts: AtomicBool::new(false),
        }
    }

    pub(super) fn position(bits: u32) -> NodePosition {
        NodePosition::new(bits, Self::NODES_PER_CHUNK)
    }

    /// Returns a number, as bits, that has at least about `nodes` nodes below it.
    #[inline]
    pub(super) fn number_beyond(nodes: usize) -> u32 {
        // The earlier pages together are about as long as this one, until pages stop growing.
        let (nodes, full) = (nodes.min(1 << Number::BITS) as u32, 1 << INDEX_BITS);
        let first = if nodes < full { 1 << nodes.ilog2() } else { full };
        let page = (first / Self::NODES_PER_CHUNK).ilog2();
        (page << INDEX_BITS) + (nodes - first)
    }

    /// # Safety
    /// Its chunk stays allocated for as long as the reference (C2).
    pub(super) unsafe fn node(&self, number: Number) -> &Node<T, H> {
        // SAFETY: the caller keeps the chunk, and by T3 a node is valid in any state.
        unsafe { &*self.node_address(number) }
    }

    /// Returns the address of a node that has been in use. Its chunk may have been freed since.
    pub(super) fn node_address(&self, number: Number) -> *const Node<T, H> {
        // SAFETY: by C2 the chunk stayed while the node was in use, so whatever passed the number
        // to this thread came after its allocation.
        unsafe { self.nodes.get_unchecked(Self::position(number.bits())) }
    }

    /// Finds one of a node's spare words, which start as zero and keep their values when it is
    /// reused. It is valid while C2 keeps the chunk, and the words of the chunk's later nodes
    /// follow it.
    #[inline(always)]
    pub(super) fn word(
        &self,
        number: Number,
        index: usize,
        allocates: bool,
    ) -> Option<NonNull<AtomicU64>> {
        let (column, at) = (&self.words[index], Self::position(number.bits()));
        if allocates { Some(column.get_or_allocate(at)) } else { column.get(at) }
    }

    /// Finds a node's reference count.
    ///
    /// # Safety
    /// Its chunk stays allocated for as long as the reference (C2).
    #[inline]
    pub(super) unsafe fn count(&self, number: Number, allocates: bool) -> Option<&AtomicU32> {
        if !self.has_counts() {
            if !allocates {
                return None;
            }
            self.has_counts.store(true, Relaxed);
        }
        let at = Self::position(number.bits());
        let count =
            if allocates { self.counts.get_or_allocate(at) } else { self.counts.get(at)? };
        // SAFETY: counts are freed only with their chunk (C2), which the caller keeps.
        Some(unsafe { count.as_ref() })
    }

    /// Lists every node that has a count.
    ///
    /// # Safety
    /// No chunk is freed meanwhile.
    pub(super) unsafe fn counted(&self) -> impl Iterator<Item = (Number, &AtomicU32)> {
        let chunks = self.chunks().filter(|&at| self.counts.get(at).is_some());
        let numbers =
            chunks.flat_map(|at| (at.first_in_chunk()..).take(Self::NODES_PER_CHUNK as _));
        // SAFETY: the caller lets no chunk be freed (C2), so every count stays.
        let with_count = |number| Some((number, unsafe { self.count(number, false) }?));
        numbers.filter_map(Number::from_bits).filter_map(with_count)
    }

    pub(super) fn has_counts(&self) -> bool {
        self.has_counts.load(Relaxed)
    }

    /// Lists the first position of each page that there is.
    fn pages(&self) -> impl Iterator<Item = NodePosition> {
        let firsts = (1..PAGES as u32).map(|page| Self::position(page << INDEX_BITS));
        firsts.take_while(|at| self.pages[at.page].get().is_some())
    }

    fn chunks(&self) -> impl Iterator<Item = NodePosition> {
        self.pages().flat_map(|at| (0..at.chunks_in_page()).map(move |chunk| at.in_chunk(chunk)))
    }

    fn page(&self, at: NodePosition) -> &Page {
        self.pages[at.page].get().expect("a number's page exists")
    }

    /// Sets the bit of the position's chunk (C3).
    fn announce_room(&self, at: NodePosition) {
        // Unmodelled (acquire, release): these keep C3's updates of three words in order, and loom
        // never reorders two updates. Each pairs with one in `take_chain`.
        self.page(at).room[at.chunk / 64].fetch_or(1 << (at.chunk % 64), AcqRel);
        // Unmodelled (acquire, release): see `announce_room`.
        self.lowest_room.fetch_min(at.in_chunk(at.chunk & !63).first_in_chunk(), AcqRel);
    }
}

impl<T, H: Header<T>> Arena<T, H> {
    /// Takes all the free nodes of the lowest chunk that has any, so that high chunks can empty.
    pub(super) fn take_free(&self) -> impl Iterator<Item = Number> {
        // SAFETY: by C1 the chain's nodes are ours, and each one's successor is read before it is
        // given out.
        let next = |&number: &Number| unsafe { self.node(number) }.next();
        std::iter::successors(self.take_chain().first, next)
    }

    fn take_chain(&self) -> Chain {
        loop {
            // Unmodelled (acquire): see `announce_room`.
            let start = self.lowest_room.load(Acquire);
            let at = Self::position(start);
            assert!(at.page > 0, "the table is full");
            let page = self.pages[at.page].get_or_init(|| Page::new(at.chunks_in_page()));
            let word = &page.room[at.chunk / 64];
            let take_lowest = |bits: u64| Some(bits & bits.checked_sub(1)?);
            // Unmodelled (acquire, release): see `announce_room`.
            let Ok(bits) = word.fetch_update(AcqRel, Relaxed, take_lowest) else {
                let is_in_page = (start & INDEX) + Self::NODES_PER_WORD < at.nodes_in_page();
                let next =
                    if is_in_page { start + Self::NODES_PER_WORD } else { (start | INDEX) + 1 };
                // A bit may have been set by a call that saw no need to lower the mark.
                // Unmodelled (acquire, release): see `announce_room`.
                if self.lowest_room.compare_exchange(start, next, AcqRel, Relaxed).is_ok()
                    && word.load(Relaxed) != 0
                {
                    self.lowest_room.fetch_min(start, AcqRel);
                }
                continue;
            };
            let at = at.in_chunk(at.chunk + bits.trailing_zeros() as usize);
            // Pairs with the writes in `give_back` and `release`.
            // Unmodelled (release): see `announce_room`.
            match page.chains[at.chunk].swap(Chain::EMPTY, AcqRel) {
                Chain::EMPTY => {}
                Chain::VACANT => return self.allocate(at),
                chain => return Chain::unpack(chain),
            }
        }
    }

    fn allocate(&self, at: NodePosition) -> Chain {
        let (first, len) = (at.first_in_chunk(), Self::NODES_PER_CHUNK);
        let nodes = AlignedBox::<Node<T, H>>::new(len as usize);
        for (next, node) in (1..).zip(nodes.iter()) {
            node.set_next(Number::from_bits(first + next).filter(|_| next < len));
            node.set_poisoned(true);
        }
        self.nodes.put(at, nodes);
        Chain { first: Number::from_bits(first), len }
    }

    /// Returns a node to its chunk. Given the table's hazards, it frees a chunk that is then unused.
    ///
    /// # Safety
    /// The node is the caller's, and has no item.
    #[cold]
    pub(super) unsafe fn give_back(&self, number: Number, hazards: Option<&Hazards>) {
        let (at, mut chain) = (Self::position(number.bits()), Chain::default());
        // Unmodelled (acquire): see `announce_room`.
        let _ = self.page(at).chains[at.chunk].fetch_update(AcqRel, Relaxed, |bits| {
            let rest = Chain::unpack(bits);
            // SAFETY: the node is the caller's until the CAS, so by C2 its chunk stays.
            unsafe { self.node(number) }.set_next(rest.first);
            chain = Chain { first: Some(number), len: rest.len + 1 };
            Some(chain.pack())
        });
        if chain.len == 1 {
            self.announce_room(at);
        }
        if let Some(hazards) = hazards.filter(|_| chain.len == Self::NODES_PER_CHUNK) {
            // SAFETY: the caller gave the table's hazards, which are those that C2 must scan.
            unsafe { self.release(at, hazards) };
        }
    }

    /// Frees the unused chunks among `most` of each page, from `start` / 2^32 of the way through.
    ///
    /// # Safety
    /// These are the table's hazards.
    pub(super) unsafe fn release_unused(&self, start: u32, most: usize, hazards: &Hazards) {
        for at in self.pages() {
            let len = at.chunks_in_page();
            let first = ((u64::from(start) * len as u64) >> u32::BITS) as usize;
            for chunk in (first..first + len).take(most) {
                // SAFETY: the caller gave the table's hazards, which are those that C2 must scan.
                unsafe { self.release(at.in_chunk(chunk % len), hazards) };
            }
        }
    }

    /// # Safety
    /// These are the table's hazards.
    unsafe fn release(&self, at: NodePosition, hazards: &Hazards) {
        let free = &self.page(at).chains[at.chunk];
        let take_whole =
            |bits| (Chain::unpack(bits).len == Self::NODES_PER_CHUNK).then_some(Chain::EMPTY);
        // Unmodelled (acquire): the nodes' last uses come before they are freed.
        let Ok(whole) = free.fetch_update(Acquire, Relaxed, take_whole) else { return };
        let words = self.words.each_ref().map(|column| column.take(at));
        let is_in_chunk = |bits| Self::position(bits).first_in_chunk() == at.first_in_chunk();
        // A chunk that is held is left for reuse, so a stalled call cannot make memory grow.
        let is_held = hazards.any(|hazard| hazard.covers_headers() || is_in_chunk(hazard.node()));
        // SAFETY: by C2 nobody reads the chunk or its columns unless it is held.
        unsafe {
            self.words.iter().zip(words).for_each(|(all, own)| all.end_take(at, own, !is_held));
            if !is_held {
                self.counts.end_take(at, self.counts.take(at), true);
                self.nodes.end_take(at, self.nodes.take(at), true);
            }
        }
        // Unmodelled (acquire, release): the bit is set after a `take_chain` that found the chain
        // empty has cleared it.
        free.swap(if is_held { whole } else { Chain::VACANT }, AcqRel);
        self.announce_room(at);
    }
}

impl Page {
    fn new(chunks: usize) -> Self {
        let all = u64::MAX >> 64_usize.saturating_sub(chunks);
        let room = (0..chunks.div_ceil(64)).map(|_| AtomicU64::new(all)).collect();
        Self { chains: zeroed(chunks), room }
    }
}

impl<T, H> Drop for Arena<T, H> {
    fn drop(&mut self) {
        self.words.iter_mut().for_each(|column| column.free(Self::NODES_PER_CHUNK));
        self.counts.free(Self::NODES_PER_CHUNK);
        self.nodes.free(Self::NODES_PER_CHUNK);
    }
}
