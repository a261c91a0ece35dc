//! The table itself, and looking things up in it.
#![allow(unsafe_code)]

use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::arena::Arena;
use super::guard::{Guard, NodeRef};
use super::index::{Index, Nodes};
use super::node::{HashOnly, Header, Number};
use super::owned::{OwnedGuard, is_only_referenced, leave_to_references};
use super::pool::{OwnedPool, Pools};
use super::usage::{TableUsage, UsageChange};
use crate::reclaim::{HazardPointer, each_despite_panics};
use crate::sync::AtomicUsize;

pub(crate) struct Table<T, H: Header<T> = HashOnly> {
    pub(super) index: Index,
    pub(super) arena: Arc<Arena<T, H>>,
    pub(super) pools: Pools<H::Local, H::Shared>,
    /// Each pool may keep this many removed items with destructors.
    pub(super) most_garbage: AtomicUsize,
    /// The usage sizes the index. Whoever uses a [`Writer`](super::Writer) reports to it.
    pub(crate) usage: CachePadded<TableUsage>,
}

impl<T, H: Header<T>> Default for Table<T, H> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T, H: Header<T>> Table<T, H> {
    /// A table is sure to hold this many items, which leaves numbers for those on their way out.
    /// Large nodes have fewer numbers.
    pub(crate) const MAX_LEN: usize =
        if Arena::<T, H>::NODES_PER_CHUNK == 256 { 500_000_000 } else { 250_000_000 };

    pub(crate) fn new() -> Self {
        Self {
            index: Index::new(),
            arena: Arc::new(Arena::new()),
            pools: Pools::new(),
            most_garbage: AtomicUsize::new(0),
            usage: CachePadded::default(),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.usage.len()
    }

    /// Lets lookups take their shortest path, as passing calls do in time.
    #[cfg(any(millpond_loom, millpond_freeze))]
    pub(crate) fn keep_arrays(&self) {
        (0..2 * super::index::SEGMENTS).for_each(|_| self.index.keep_some(self.len()));
    }

    pub(super) fn add_to_len(&self, change: i64) {
        self.usage.report(UsageChange::of(change, 0));
    }

    /// # Safety
    /// The index has protected the node with this hazard pointer.
    pub(super) unsafe fn guard<'t>(
        &'t self,
        number: Number,
        pointer: HazardPointer<'t>,
    ) -> Guard<'t, T, H> {
        // SAFETY: the caller's hazard pointer is on this node, and the index has checked it (H1).
        unsafe { Guard::new(&self.arena, number, pointer.into_node_claim()) }
    }

    pub(crate) fn to_owned(&self, node: NodeRef<'_, T, H>) -> OwnedGuard<T, H> {
        OwnedGuard::new(&self.arena, node)
    }

    /// # Safety
    /// The node is this table's, and is not freed while the reference lives. It may be a tombstone.
    pub(crate) unsafe fn header(&self, number: Number) -> &H {
        // SAFETY: the caller keeps the node from being freed, so by C2 its chunk stays.
        unsafe { &self.arena.node(number).header }
    }

    /// Starts to fetch the part of the index that this hash will need.
    pub(crate) fn prefetch(&self, hash: u32) {
        self.index.prefetch_home(hash);
    }
}

impl<T, H: Header<T>> Nodes for &Table<T, H> {
    fn estimate(self) -> usize {
        self.len()
    }

    fn hash(self, number: Number) -> u32 {
        // SAFETY: the index calls this under a hazard on headers, so C2 keeps the chunk.
        unsafe { self.arena.node(number) }.hash()
    }
}

impl<T, H: Header<T>> Drop for Table<T, H> {
    fn drop(&mut self) {
        if !std::mem::needs_drop::<H::Owned>() && !self.arena.has_counts() {
            return;
        }
        let pools = self.pools.iter().filter_map(|pool| pool.try_own());
        let retired = pools.flat_map(OwnedPool::into_retired);
        let present = self.index.numbers();
        // A removed node that was forgotten is in neither, and its references need the arena too.
        // SAFETY: only the table's own calls free chunks (C2), and none runs during its drop.
        let forgotten =
            unsafe { self.arena.counted() }.filter(|&(_, count)| is_only_referenced(count));
        let numbers = retired.chain(present).chain(forgotten.map(|(number, _)| number));
        each_despite_panics(numbers, |number| {
            // SAFETY: by T1 each has an item and comes up once, and guards borrow the table.
            unsafe {
                if !leave_to_references(&self.arena, number, false) {
                    drop(self.arena.node(number).take_owned());
                }
            }
        });
    }
}
