//! Changing the table. Each state that a node passes through is a type, which only one thread has:
//!
//! ```text
//! free -> NewNode -> in the index -> Removed -> retired -> (Tombstone ->) free
//! ```
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::{ManuallyDrop, needs_drop};
use std::ptr::NonNull;

use super::arena::Arena;
use super::concurrent::Table;
use super::guard::{Guard, NodeRef, RawNode};
use super::node::{Header, Number};
use super::owned::{leave_to_references, release_tombstone};
use super::pool::{OwnedPool, SharedPool};
use crate::reclaim::{dispose, may_dispose};
use crate::sync::{MODEL, Relaxed, scatter};

/// A scan clears at most this many nodes.
const LARGEST_BATCH: usize = if MODEL { 1 } else { 64 };
/// A pool holds at most this part of the table in items that have destructors.
const GARBAGE_SHARE: usize = 64;
/// A pool holds at most this many such items, which leaves offers for those that are still being
/// read.
const MOST_GARBAGE: usize = 32;
/// This says whether a checker must see each item being moved out, even if that does nothing.
const CHECKS_ITEMS: bool = MODEL || cfg!(millpond_asan);

/// A new node has an item that no other thread has seen. This holds no reference to the node, since
/// giving that back lets its chunk be freed.
pub(crate) struct NewNode<'t, T, H: Header<T>>(RawNode<T, H>, PhantomData<&'t Arena<T, H>>);

impl<'t, T, H: Header<T>> NewNode<'t, T, H> {
    pub(crate) fn node(&self) -> NodeRef<'_, T, H> {
        // SAFETY: by T1 the node is this thread's, so its item stays.
        unsafe { self.0.get() }
    }

    /// Gives the node's number, and panics unless it is this table's.
    pub(super) fn number_in(&self, table: &Table<T, H>) -> Number {
        table.check(self.node().arena);
        self.0.number
    }

    pub(super) fn into_published(self) -> Published<'t, T, H> {
        Published(ManuallyDrop::new(self).0, PhantomData)
    }

    pub(crate) fn into_owned(self) -> H::Owned {
        let node = self.into_published().0;
        // SAFETY: by T1 the new node is this thread's, and `self` is not dropped to take it again.
        unsafe { Self::take(node.arena, node.number) }
    }

    /// This takes no reference to the node, which can then stay in registers.
    ///
    /// # Safety
    /// These are a new node's, which is not used again.
    #[cold]
    #[inline(never)]
    unsafe fn take(arena: NonNull<Arena<T, H>>, number: Number) -> H::Owned {
        // SAFETY: by T1 it is this thread's, and no counted reference is taken before publishing.
        unsafe {
            let item = arena.as_ref().node(number).take_owned();
            arena.as_ref().give_back(number, None);
            item
        }
    }
}

impl<T, H: Header<T>> Drop for NewNode<'_, T, H> {
    fn drop(&mut self) {
        // SAFETY: by T1 the new node is this thread's, and nothing uses it after this drop.
        drop(unsafe { Self::take(self.0.arena, self.0.number) });
    }
}

/// This names a node that has been put into the table. The table itself does nothing to keep it
/// there.
pub(crate) struct Published<'t, T, H>(RawNode<T, H>, PhantomData<&'t Arena<T, H>>);

impl<T, H> Published<'_, T, H> {
    pub(crate) fn number(&self) -> Number {
        self.0.number
    }

    /// # Safety
    /// The node is not freed while the reference lives. It may be a tombstone.
    pub(crate) unsafe fn header(&self) -> &H {
        // SAFETY: the caller keeps the node, and so by C2 its chunk.
        unsafe { self.0.header() }
    }

    /// # Safety
    /// Nobody retires the node while the reference lives.
    pub(crate) unsafe fn node(&self) -> NodeRef<'_, T, H> {
        // SAFETY: by T2 the item stays until the node is retired.
        unsafe { self.0.get() }
    }
}

/// This names a node that this thread took out of the table. Unless it is retired, its item is
/// leaked.
#[must_use]
pub(crate) struct Removed<'t, T, H>(&'t Arena<T, H>, Number);

impl<T, H> Removed<'_, T, H> {
    pub(crate) fn number(&self) -> Number {
        self.1
    }

    pub(crate) fn node(&self) -> NodeRef<'_, T, H> {
        // SAFETY: by T2 the item stays until this is retired.
        unsafe { NodeRef::new(self.0, self.1) }
    }
}

/// A tombstone is a node whose item is gone, and whose header the table's user still needs.
#[must_use]
pub(crate) struct Tombstone(Number);

impl Tombstone {
    #[inline]
    pub(crate) fn number(&self) -> Number {
        self.0
    }
}

impl<T, H: Header<T>> Table<T, H> {
    /// # Safety
    /// The node has left this table, and nobody else has retired it or will.
    pub(crate) unsafe fn assume_removed(&self, number: Number) -> Removed<'_, T, H> {
        Removed(&self.arena, number)
    }

    fn check(&self, arena: &Arena<T, H>) {
        assert!(std::ptr::eq(arena, &*self.arena), "the node is another table's");
    }

    pub(crate) fn writer(&self) -> Writer<'_, T, H> {
        Writer { table: self, pool: self.pools.claim() }
    }

    /// Claims the pool with this index, unless another thread has it.
    pub(crate) fn try_writer(&self, index: u16) -> Option<Writer<'_, T, H>> {
        Some(Writer { table: self, pool: self.pools.get(index).try_own()? })
    }

    /// Claims some free pool, and if possible one soon after this index.
    pub(crate) fn writer_after(&self, index: u16) -> Writer<'_, T, H> {
        Writer { table: self, pool: self.pools.claim_after(index.into()) }
    }

    pub(crate) fn pools(&self) -> impl Iterator<Item = &SharedPool<H::Local, H::Shared>> {
        self.pools.iter()
    }

    pub(crate) fn pool(&self, index: u16) -> &SharedPool<H::Local, H::Shared> {
        self.pools.get(index)
    }

    /// Says whether writers have ever held all of the first pools at once.
    pub(crate) fn has_added_pools(&self) -> bool {
        self.pools.has_next()
    }

    /// Successive calls cover all the pools evenly.
    pub(crate) fn some_pool(&self) -> &SharedPool<H::Local, H::Shared> {
        self.pools.get(((u64::from(scatter()) * self.pools().count() as u64) >> u32::BITS) as u16)
    }

    /// Does a passing call's share of the work that others have left, in this pool among others. It
    /// allocates nothing unless the index shrinks, or a stalled call holds an old array.
    pub(crate) fn maintain_with(&self, pool: u16, on_tombstone: impl FnMut(Tombstone)) {
        const CHUNKS_PER_PAGE: usize = 4;
        self.index.maintain(self);
        // SAFETY: these are this table's hazards, which are those that C2 must scan.
        unsafe { self.arena.release_unused(scatter(), CHUNKS_PER_PAGE, self.index.hazards()) };
        if let Some(pool) = self.pools.get(pool).own_if_free() {
            let mut writer = Writer { table: self, pool };
            writer.give_back(Writer::<T, H>::too_high(self.len()));
            writer.flush(on_tombstone);
        }
    }

    /// Drops every removed item that no call is reading, or has in hand.
    pub(crate) fn flush_with(&self, mut on_tombstone: impl FnMut(Tombstone)) {
        for shared in self.pools.iter() {
            let flushed = shared
                .own_if_free()
                .map(|pool| Writer { table: self, pool }.flush(&mut on_tombstone));
            // The pool is free while a destructor runs, so a flush can lose it.
            if flushed.is_none() || shared.is_owned() {
                for (number, becomes_tombstone) in shared.take_offers() {
                    let mut writer = self.writer();
                    writer.retire(Removed(&self.arena, number), 0, becomes_tombstone);
                    writer.flush(&mut on_tombstone);
                }
            }
        }
    }

    /// Makes the next writer that finishes flush every pool.
    fn ask_for_flush(&self) {
        self.most_garbage.store(usize::MAX, Relaxed);
    }

    /// The pools of idle threads must follow a table that shrinks, so this flushes them all.
    #[cold]
    fn limit_garbage(&self, most: usize, on_tombstone: impl FnMut(Tombstone)) {
        self.most_garbage.store(most, Relaxed);
        self.flush_with(on_tombstone);
    }

    /// Gives each pool free nodes, with these spare words, so that a model need not race for them.
    #[cfg(millpond_loom)]
    pub(crate) fn stock_pools(&self, words: &[usize]) {
        for mut pool in self.pools.iter().filter_map(|pool| pool.try_own()) {
            let next =
                pool.free.pop().unwrap_or_else(|| Writer::refill(&self.arena, &mut pool.free));
            pool.free.push(next);
            words.iter().for_each(|&word| _ = self.arena.word(next, word, true));
        }
    }

    /// Gives back the memory that the items no longer need.
    pub(crate) fn shrink(&self) {
        self.index.shrink(self);
        for pool in self.pools.iter().filter_map(|pool| pool.own_if_free()) {
            Writer { table: self, pool }.give_back(0);
        }
        // SAFETY: these are this table's hazards, which are those that C2 must scan.
        unsafe { self.arena.release_unused(0, usize::MAX, self.index.hazards()) };
    }
}

/// A writer is a claim on one of the table's pools. It runs no destructor until it has let go.
pub(crate) struct Writer<'t, T, H: Header<T>> {
    table: &'t Table<T, H>,
    pool: OwnedPool<'t, H::Local, H::Shared>,
}

impl<'t, T, H: Header<T>> Writer<'t, T, H> {
    const CHUNK: usize = Arena::<T, H>::NODES_PER_CHUNK as usize;
    const BATCH: usize = if Self::CHUNK < LARGEST_BATCH { Self::CHUNK } else { LARGEST_BATCH };

    pub(crate) fn table(&self) -> &'t Table<T, H> {
        self.table
    }

    pub(crate) fn pool(&self) -> &'t SharedPool<H::Local, H::Shared> {
        self.pool.shared
    }

    pub(crate) fn local(&mut self) -> &mut H::Local {
        &mut self.pool.owned.1
    }

    /// The header is as the node's last user left it, but for the hash.
    #[inline]
    pub(crate) fn allocate(&mut self, hash: u32, item: T) -> NewNode<'t, T, H> {
        let arena = &*self.table.arena;
        let free = &mut self.pool.free;
        let number = free.pop().unwrap_or_else(|| Self::refill(arena, free));
        free.last().inspect(|&&next| crate::cpu::prefetch(arena.node_address(next)));
        // SAFETY: by C1 the node is ours, and it has no item.
        unsafe {
            let node = arena.node(number);
            node.header.hash().store(hash, Relaxed);
            node.put(item);
            NewNode(NodeRef::at(arena, node, number).into_raw(), PhantomData)
        }
    }

    #[cold]
    #[inline(never)]
    fn refill(arena: &Arena<T, H>, free: &mut Vec<Number>) -> Number {
        free.reserve_exact(Self::CHUNK + Self::BATCH);
        free.extend(arena.take_free());
        free.reverse();
        free.pop().expect("a chain is not empty")
    }

    /// Retires the node, whose item is dropped once nobody reads it. If it `becomes_tombstone`, the
    /// node is then handed to some writer's `on_tombstone`, and not freed.
    #[inline]
    pub(crate) fn retire(&mut self, node: Removed<'t, T, H>, weight: u64, becomes_tombstone: bool) {
        self.table.check(node.0);
        self.pool.retire(node.1, becomes_tombstone, needs_drop::<H::Owned>());
        if needs_drop::<H::Owned>() {
            self.pool.weight = self.pool.weight.saturating_add(weight);
        }
    }

    /// # Safety
    /// The caller had this node of this table as a [`Tombstone`], and has not freed it.
    #[inline]
    pub(crate) unsafe fn free_tombstone(&mut self, number: Number) {
        // SAFETY: the caller holds the tombstone, and by O3 the node is ours to free if no
        // reference is left.
        unsafe {
            if release_tombstone(&self.table.arena, number) {
                self.free(number);
            }
        }
    }

    /// # Safety
    /// The node is the caller's, and has no item.
    #[inline]
    unsafe fn free(&mut self, number: Number) {
        let (table, free) = (self.table, &mut self.pool.free);
        if free.len() < free.capacity() && number.bits() < Self::too_high(table.len()) {
            free.push(number);
        } else {
            // SAFETY: the node is the caller's and has no item, so it may join its chunk's chain
            // (C1).
            unsafe { table.arena.give_back(number, Some(table.index.hazards())) };
        }
    }

    /// After the table has shrunk, reusing high nodes would keep all their chunks for ever.
    fn too_high(len: usize) -> u32 {
        Arena::<T, H>::number_beyond(2 * len + 64 * Self::CHUNK)
    }

    /// Returns the free nodes from this number up to their chunks.
    fn give_back(&mut self, first: u32) {
        let table = self.table;
        let unwanted = self.pool.free.extract_if(.., |number| number.bits() >= first);
        // SAFETY: by C1 a pool's free nodes are its owner's.
        let give = |number| unsafe { table.arena.give_back(number, Some(table.index.hazards())) };
        if unwanted.map(give).count() > 0 && self.pool.free.is_empty() {
            self.pool.free = Vec::new();
        }
    }

    /// Makes `finish` drop every retired item that nobody reads, unless its weight is unlimited.
    #[inline]
    pub(crate) fn drop_at_once(&mut self) {
        if needs_drop::<H::Owned>() {
            self.pool.weight = u64::MAX;
        }
    }

    /// Lets go of the pool without dropping anything. What it may not keep is left to the next `finish`.
    pub(crate) fn leave(self, most_weight: u64) {
        let (table, len, weight) = (self.table, self.pool.len(), self.pool.weight);
        drop(self);
        if needs_drop::<H::Owned>()
            && (len > table.most_garbage.load(Relaxed) || weight > most_weight)
        {
            table.ask_for_flush();
        }
    }

    /// Lets go of the pool, and drops what it may not keep: about one item for each that this call
    /// retired, or all of them if they weigh more than `most_weight`.
    #[inline]
    pub(crate) fn finish(mut self, most_weight: u64, mut on_tombstone: impl FnMut(Tombstone)) {
        let (table, hazards) = (self.table, self.table.index.hazards());
        if needs_drop::<H::Owned>() {
            let allowed = (table.len() / GARBAGE_SHARE).min(Self::BATCH).min(MOST_GARBAGE);
            let spared = table.most_garbage.load(Relaxed);
            if spared > allowed || spared + 1 < allowed {
                drop(self);
                return table.limit_garbage(allowed.saturating_sub(1), &mut on_tombstone);
            } else if self.pool.weight > most_weight {
                self.pool.flush(hazards);
            } else {
                // One in, one out lets the allocator hand the same block to the next insertion.
                self.pool.trim_to(spared, hazards);
            }
        } else if self.pool.len() >= Self::BATCH {
            self.pool.flush(hazards);
        }
        if self.pool.due() > 0 {
            self.reclaim_due(on_tombstone);
        }
    }

    fn flush(mut self, on_tombstone: impl FnMut(Tombstone)) {
        self.pool.flush(self.table.index.hazards());
        self.reclaim_due(on_tombstone);
    }

    /// The pool is free while each destructor runs, so one that stalls or panics holds nothing.
    #[inline(never)]
    fn reclaim_due(mut self, mut on_tombstone: impl FnMut(Tombstone)) {
        let address = std::ptr::from_ref(self.table).addr();
        if needs_drop::<H::Owned>() && !may_dispose(address) {
            return;
        }
        let (table, shared) = (self.table, self.pool.shared);
        if !needs_drop::<H::Owned>() && !table.arena.has_counts() && !CHECKS_ITEMS {
            self.pool.free_due(Self::too_high(table.len()));
        }
        for _ in 0..self.pool.due() {
            let Some((number, becomes_tombstone)) = self.pool.next_due() else { return };
            // SAFETY: a scan has cleared it (T2), so it is ours unless it has references.
            let item = unsafe {
                let is_ours = !leave_to_references(&table.arena, number, becomes_tombstone);
                let item = is_ours.then(|| table.arena.node(number).take_owned());
                if becomes_tombstone {
                    on_tombstone(Tombstone(number));
                } else if is_ours {
                    self.free(number);
                }
                item
            };
            if needs_drop::<H::Owned>() {
                let is_last = self.pool.due() == 0;
                drop(self);
                dispose(address, item);
                if is_last {
                    return;
                }
                let Some(pool) = shared.try_own() else { return table.ask_for_flush() };
                self = Writer { table, pool };
            }
        }
    }
}

/// These are whole operations, for a table whose user keeps nothing in the headers.
impl<T> Table<T> {
    pub(crate) fn find(&self, hash: u32, matches: impl FnMut(&T) -> bool) -> Option<Guard<'_, T>> {
        self.at(hash).find(matches)
    }

    /// Adds the item, unless one with its hash has the `same_key`. That one is then returned too.
    #[inline]
    pub(crate) fn insert(
        &self,
        hash: u32,
        item: T,
        same_key: impl FnMut(&T, &T) -> bool,
    ) -> Result<Guard<'_, T>, (T, Guard<'_, T>)> {
        let (new, own) = (self.writer().allocate(hash, item), self.index.hazards().inner_pointer());
        let number = new.0.number;
        own.protect_node(number.bits());
        if !self.at(hash).try_insert(number)
            // SAFETY: the hash, number and item are those of `new`, which by T1 is this thread's.
            && let Some(rival) = unsafe { self.insert_among_rivals((hash, number), new.node().item(), same_key) }
        {
            drop(own);
            return Err((new.into_owned(), rival));
        }
        self.add_to_len(1);
        // SAFETY: the hazard came before the node could be removed, so every scan sees it (H2).
        Ok(unsafe { self.guard(new.into_published().number(), own) })
    }

    /// Puts the item in the place of `old`, unless that has left the table.
    pub(crate) fn replace(&self, old: NodeRef<'_, T>, item: T) -> Result<(), T> {
        let mut writer = self.writer();
        let removed = self.at(old.hash()).exchange(old.number(), writer.allocate(old.hash(), item));
        writer.retire(removed.map_err(NewNode::into_owned)?.1, 0, false);
        writer.finish(u64::MAX, drop);
        Ok(())
    }

    /// Removes the node, and returns false if it had left the table already.
    pub(crate) fn remove(&self, node: NodeRef<'_, T>) -> bool {
        let Some(removed) = self.at(node.hash()).take_out(node.number()) else { return false };
        self.add_to_len(-1);
        let mut writer = self.writer();
        writer.retire(removed, 0, false);
        writer.finish(u64::MAX, drop);
        true
    }

    /// Does a passing call's share of the work, as [`maintain_with`](Self::maintain_with) does.
    pub(crate) fn maintain(&self) {
        self.maintain_with(self.some_pool().index(), drop);
    }

    /// Drops the removed items that nobody reads, and gives back unused memory.
    pub(crate) fn trim(&self) {
        self.flush_with(drop);
        self.shrink();
    }
}
