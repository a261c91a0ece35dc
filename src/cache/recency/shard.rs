//! One share of the entries, in order of use. Each of the table's pools has a shard, so a writer
//! always has one. A thread inserts into its home shard, so lists mostly stay on one core.
//!
//! Rules:
//! - **S1** Only a shard's owner touches its lists, and the links of entries whose place names it.
//!   A thread that finds the shard owned goes elsewhere.
//! - **S2** While nobody owns the shard, an entry is on one of its lists if and only if its place
//!   names the shard and its links are not zero.
//! - **S3** Whoever removes such an entry from the table either owns the shard and unlinks it, or
//!   retires it as a tombstone. Its key and value are then dropped as usual, and the bare node
//!   comes to the shard's inbox, to be unlinked and freed. So a listed node is never freed.
//! - **S4** Each owner that inserts frees more tombstones than it adds entries. So a shard never
//!   holds more nodes than its lists once had entries, however long an owner stalls.
#![allow(unsafe_code)]

use super::list::{List, Members, NO_TICK};
use super::ticks::{Lot, Stamp};
use crate::cache::entry::{
    EntryHeader, EntryLocation, EntryRef, EntryWriter, Place, Queue, RemovedEntry,
};
use crate::cache::policy::RemovalCause;
use crate::cpu::prefetch;
use crate::sync::{Acquire, AtomicBool, AtomicU64, Relaxed, Release};
use crate::table::{Number, Tombstone};

/// A call has removed this entry, and will retire it once the listener has seen it.
#[derive(Clone, Copy)]
pub(crate) struct Departure {
    pub(crate) number: Number,
    pub(crate) cause: RemovalCause,
    pub(crate) becomes_tombstone: bool,
}

#[derive(Default)]
pub(crate) struct ShardState {
    /// The lists are allocated with the first entry.
    lists: Option<Box<[List; 2]>>,
    /// These tombstones were taken from the inbox, and are not freed yet.
    backlog: Option<Number>,
    /// The owner has removed these. Keeping the room here spares each call an allocation.
    pub(crate) departures: Vec<Departure>,
    pub(crate) lot: Lot,
    pub(crate) unreported_probation: i64,
    /// Before each queue's tick here, no other shard is known to be much older.
    pub(crate) trusted_before: [u64; 2],
}

/// Other threads may touch this without owning the shard.
pub(crate) struct ShardSummary {
    /// The count of tombstones lies above the number of the first. Their hashes chain them.
    inbox: AtomicU64,
    has_backlog: AtomicBool,
    /// Each queue's oldest entry has this tick.
    oldest: [AtomicU64; 2],
    /// The latest insertion had this tick.
    active: AtomicU64,
}

impl Default for ShardSummary {
    fn default() -> Self {
        let (inbox, has_backlog, active) = Default::default();
        Self { inbox, has_backlog, oldest: [NO_TICK; 2].map(AtomicU64::new), active }
    }
}

impl ShardSummary {
    /// Leaves a tombstone for the owner, and returns how many are waiting.
    ///
    /// # Safety
    /// Its place names this shard, and this is its header.
    pub(crate) unsafe fn post(&self, tombstone: Tombstone, header: &EntryHeader) -> usize {
        // Pairs with the swap in `free_tombstones`.
        let (Ok(before) | Err(before)) = self.inbox.fetch_update(Release, Relaxed, |bits| {
            header.hash.store(bits as u32, Relaxed);
            Some(((bits >> u32::BITS) + 1) << u32::BITS | u64::from(tombstone.number().bits()))
        });
        (before >> u32::BITS) as usize + 1
    }

    #[inline]
    pub(crate) fn has_tombstones(&self) -> bool {
        self.inbox.load(Relaxed) != 0 || self.has_backlog()
    }

    #[inline]
    pub(crate) fn has_backlog(&self) -> bool {
        self.has_backlog.load(Relaxed)
    }

    #[inline]
    pub(crate) fn oldest_tick(&self, queue: Queue) -> u64 {
        self.oldest[queue as usize].load(Relaxed)
    }

    #[inline]
    pub(crate) fn active_tick(&self) -> u64 {
        self.active.load(Relaxed)
    }
}

/// A guard proves that this thread owns a shard.
pub(crate) struct ShardGuard<'s, K, V>(pub(crate) EntryWriter<'s, K, V>);

impl<'s, K, V> ShardGuard<'s, K, V> {
    pub(crate) fn index(&self) -> u16 {
        self.0.pool().index()
    }

    pub(crate) fn state(&mut self) -> &mut ShardState {
        self.0.local()
    }

    pub(crate) fn summary(&self) -> &'s ShardSummary {
        &self.0.pool().shared
    }

    /// Finds headers for the lists alone, which name only their members.
    fn members(&self) -> impl Members<'s> + use<'s, K, V> {
        let entries = self.0.table();
        // SAFETY: by S3 a listed node is not freed.
        move |number| unsafe { entries.header(number) }
    }

    /// Gives the entry's queue, if this shard lists it (S2).
    fn queue_of(&self, header: &EntryHeader) -> Option<Queue> {
        let place = header.place();
        (place.shard() == self.index() && header.links.load(Relaxed) != 0).then(|| place.queue())
    }

    #[inline(always)]
    fn link(&mut self, number: Number, header: &EntryHeader, queue: Queue, tick: u64) {
        let (members, state) = (self.members(), self.state());
        let lists = state.lists.get_or_insert_with(new_lists);
        lists[queue as usize].push((number, header), tick, members);
        state.unreported_probation += queue as i64;
    }

    /// Gives the list that an entry is about to leave.
    #[inline]
    fn list_to_leave(&mut self, queue: Queue) -> &mut List {
        let state = self.state();
        state.unreported_probation -= queue as i64;
        &mut state.lists.as_mut().expect("it lists the entry")[queue as usize]
    }

    /// Takes the entry off its list, and leaves its own links as they are.
    fn unlink(&mut self, header: &EntryHeader, queue: Queue) {
        let members = self.members();
        self.list_to_leave(queue).remove(header, members);
    }

    /// Starts to fetch what taking this entry off its list will need.
    #[inline]
    pub(crate) fn prefetch_neighbours(&self, header: &EntryHeader) {
        if header.place().shard() == self.index() {
            let fetch = |number| prefetch(self.members()(number));
            _ = List::neighbours(header).map(|neighbour| neighbour.map(fetch));
        }
    }

    /// Lists an entry that has just got its value. Whoever has removed it already could not own the
    /// shard, and so leaves a tombstone, which is not seen before the entry is linked.
    ///
    /// # Safety
    /// This is the node's header. Its place has named this queue of this shard only while the caller
    /// has owned it, and it is not linked yet.
    pub(crate) unsafe fn admit(
        &mut self,
        (number, header): (Number, &EntryHeader),
        queue: Queue,
        tick: u64,
    ) {
        self.link(number, header, queue, tick);
        store_if_new(&self.summary().active, tick);
    }

    /// Makes an entry that this shard or the `other` lists the newest of this one's main queue.
    #[inline]
    pub(crate) fn move_to_front(
        &mut self,
        entry: EntryRef<'_, K, V>,
        other: Option<&mut Self>,
        tick: u64,
    ) {
        let from = other.unwrap_or(self);
        if let Some(queue) = from.queue_of(entry.header()) {
            from.unlink(entry.header(), queue);
            // Its tombstone is not posted while it is protected, so that goes to its new shard.
            self.link_again(entry.number(), entry.header(), Stamp::new(tick, 0), tick);
        }
    }

    /// Puts an entry that has just been unlinked into the main queue.
    #[inline]
    fn link_again(&mut self, number: Number, header: &EntryHeader, stamp: Stamp, tick: u64) {
        stamp.store(&header.stamp);
        // SAFETY: the caller owns the shard that listed it, and the new place is listed.
        unsafe { header.set_place(Place::listed(self.index(), Queue::Main)) };
        self.link(number, header, Queue::Main, tick);
    }

    /// Takes an entry off its list. Returns whether its place names this shard, so that the node
    /// need not become a tombstone (S3).
    #[inline(always)]
    pub(crate) fn withdraw(&mut self, header: &EntryHeader) -> bool {
        if let Some(queue) = self.queue_of(header) {
            self.unlink(header, queue);
            // Unmodelled (release): pairs with a waiter that comes too late, in `Flights::join`.
            header.links.store(0, Release);
        }
        header.place().shard() == self.index()
    }

    /// Returns the node at the old end of a queue.
    pub(crate) fn oldest(&mut self, queue: Queue) -> Option<Oldest<'s>> {
        let number = self.state().lists.as_ref()?[queue as usize].oldest()?;
        Some(Oldest { header: self.members()(number), queue, number })
    }

    /// Returns that node if no other shard is known to have a much older one.
    pub(crate) fn trusted_oldest(&mut self, queue: Queue) -> Option<Oldest<'s>> {
        let is_trusted = self.oldest_tick(queue) < self.state().trusted_before[queue as usize];
        if is_trusted { self.oldest(queue) } else { None }
    }

    /// Moves the oldest node of a queue to the main one, under `tick`.
    ///
    /// # Safety
    /// It comes from this guard, which has changed no list since.
    #[inline(always)]
    pub(crate) unsafe fn refile(&mut self, oldest: Oldest<'s>, tick: u64, uses: u16) {
        self.unlink_oldest(oldest);
        self.link_again(oldest.number, oldest.header, Stamp::new(tick, uses), tick);
    }

    /// Unlinks the oldest node of a queue, and takes it out of the table unless another call has.
    /// That call may have stalled, and must not block the list.
    ///
    /// # Safety
    /// It comes from this guard, which has changed no list since.
    #[inline(always)]
    pub(crate) unsafe fn remove(
        &mut self,
        oldest: Oldest<'s>,
        location: EntryLocation<'s, K, V>,
    ) -> Option<RemovedEntry<'s, K, V>> {
        let removed = location.take_out(oldest.number);
        self.unlink_oldest(oldest);
        // Unmodelled (release): pairs with a waiter that comes too late, in `Flights::join`.
        oldest.header.links.store(0, Release);
        removed
    }

    /// Unlinks the oldest node, and starts to fetch what the next will need.
    #[inline(always)]
    fn unlink_oldest(&mut self, Oldest { header, queue, .. }: Oldest<'s>) {
        let (entries, members) = (self.0.table(), self.members());
        if let Some(next) = self.list_to_leave(queue).remove_oldest(header, members) {
            entries.prefetch(next.hash.load(Relaxed));
            List::neighbours(next)[1].inspect(|&number| prefetch(members(number)));
        }
    }

    /// Gives the tick under which a queue's oldest entry is filed.
    pub(crate) fn oldest_tick(&mut self, queue: Queue) -> u64 {
        self.state().lists.as_ref().map_or(NO_TICK, |lists| lists[queue as usize].oldest_tick())
    }

    pub(crate) fn publish_oldest(&mut self, queue: Queue) {
        store_if_new(&self.summary().oldest[queue as usize], self.oldest_tick(queue));
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn free_tombstones(&mut self, most: usize) {
        let ShardSummary { inbox, has_backlog, .. } = self.summary();
        let from_inbox = || if inbox.load(Relaxed) == 0 { 0 } else { inbox.swap(0, Acquire) };
        for _ in 0..most {
            let first = self.state().backlog.or_else(|| Number::from_bits(from_inbox() as u32));
            let Some(number) = first else { break };
            let header = self.members()(number);
            let next = Number::from_bits(header.hash.load(Relaxed));
            self.state().backlog = next.inspect(|&it| self.prefetch_neighbours(self.members()(it)));
            self.withdraw(header);
            // SAFETY: `post` passed the tombstone to this shard, and it has just left the chain.
            unsafe { self.0.free_tombstone(number) };
        }
        if has_backlog.load(Relaxed) != self.state().backlog.is_some() {
            has_backlog.store(self.state().backlog.is_some(), Relaxed);
        }
    }

    /// Gives the listed nodes with their ticks, oldest first.
    pub(crate) fn numbers(&mut self) -> impl Iterator<Item = (Number, u64)> {
        let members = self.members();
        let lists = self.state().lists.iter().flat_map(|lists| lists.iter().rev());
        lists.flat_map(move |list| list.iter(members))
    }
}

/// This node is at the old end of a queue. If its entry has left the table, only its header is
/// valid.
#[derive(Clone, Copy)]
pub(crate) struct Oldest<'s> {
    header: &'s EntryHeader,
    pub(crate) queue: Queue,
    pub(crate) number: Number,
}

impl Oldest<'_> {
    #[inline]
    pub(crate) fn stamp(&self) -> Stamp {
        Stamp::load(&self.header.stamp)
    }

    #[inline]
    pub(crate) fn hash(&self) -> u32 {
        self.header.hash.load(Relaxed)
    }
}

#[cold]
fn new_lists() -> Box<[List; 2]> {
    Box::default()
}

#[inline]
fn store_if_new(cell: &AtomicU64, value: u64) {
    if cell.load(Relaxed) != value {
        cell.store(value, Relaxed);
    }
}
