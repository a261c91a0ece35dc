//! What writers keep between calls: a few free nodes, and the nodes that wait for a scan.
//!
//! Like hazard words, pools belong to the table and are claimed for one call. There are as many as
//! there have ever been writers running, or stalled, at one time, rounded up to a whole block. So a
//! writer always gets one, and the table's user can keep its own state there: a cache's shard.
//!
//! A writer may stall while it has a pool, so it *offers* the retired nodes whose items have
//! destructors, each in an atomic cell. Rule **P**: an offered node belongs to whoever clears its
//! cell. Only the pool's owner fills one, and not again before it has tried to clear it. The record
//! of a node that was taken stays in its pool until then, so a number may be there twice.

use std::ops::{Deref, DerefMut};

use crossbeam_utils::CachePadded;

use super::node::Number;
use crate::reclaim::Hazards;
use crate::sync::{
    Acquire, AtomicU32, Exclusive, MODEL, OnceBox, Owned, Relaxed, Release, note_collision,
    parallelism, preferred_line,
};

const OFFERS: usize = if MODEL { 2 } else { u64::BITS as usize };
/// A pool's index is below this, which leaves room for 32,000 writers that are stalled at once.
pub(crate) const MOST_POOLS: usize = (1 << 15) - 8;
const NOT_OFFERED: u8 = u8::MAX;
const BECOMES_TOMBSTONE: u32 = 1 << 31;

/// This records a node that has left the table, and still has its item.
#[derive(Clone, Copy)]
struct Retired {
    /// This is the node's number, with a top bit if the table's user wants the node back once the
    /// item is gone.
    bits: u32,
    offer: u8,
}

#[inline]
fn unpack(bits: u32) -> Option<(Number, bool)> {
    Some((Number::from_bits(bits & !BECOMES_TOMBSTONE)?, bits & BECOMES_TOMBSTONE != 0))
}

#[derive(Default)]
pub(super) struct Pool {
    /// This list never grows while nodes are freed, so that a lookup's share of that allocates
    /// nothing.
    pub(super) free: Vec<Number>,
    /// The `ready` nodes come first, then those that the last scan `held`, then newer ones.
    retired: Vec<Retired>,
    /// A scan has cleared this many.
    ready: usize,
    /// The last scan found hazards on this many. They do not count towards a batch.
    held: usize,
    /// This many of the ready ones are to be reclaimed now.
    due: usize,
    /// This much has been retired since the pool was last emptied.
    pub(super) weight: u64,
    /// Each offer that a retired node names has its bit set here.
    offered: u64,
}

impl Pool {
    /// An empty pool keeps this much room.
    const SPARE_ROOM: usize = 256;

    /// Makes due all but `spared` of the nodes that nobody reads. It scans only if it must.
    #[inline]
    pub(super) fn trim_to(&mut self, spared: usize, hazards: &Hazards) {
        let excess = |pool: &Self| (pool.retired.len() - pool.held).saturating_sub(spared);
        if excess(self) > self.ready {
            self.scan(hazards);
        }
        self.due = self.due.max(excess(self));
    }

    /// Makes due every node that nobody reads.
    pub(super) fn flush(&mut self, hazards: &Hazards) {
        (self.held, self.weight) = (0, 0);
        self.trim_to(0, hazards);
    }

    /// Makes ready the nodes that no hazard is on. This is what keeps rule T2.
    #[inline(never)]
    fn scan(&mut self, hazards: &Hazards) {
        let (first, mut end) = (self.ready, self.retired.len());
        hazards.scan(|hazard| {
            let is_held = |node: &Retired| node.bits & !BECOMES_TOMBSTONE == hazard.node();
            while let Some(index) = self.retired[first..end].iter().position(is_held) {
                end -= 1;
                self.retired.swap(first + index, end);
            }
        });
        (self.ready, self.held) = (end, self.retired.len() - end);
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.retired.len() - self.held
    }

    #[inline]
    pub(super) fn due(&self) -> usize {
        self.due
    }

    #[inline]
    fn pop_due(&mut self) -> Option<Retired> {
        self.due = self.due.checked_sub(1)?;
        self.ready -= 1;
        let node = self.retired.swap_remove(self.ready);
        if self.ready == 0 && self.retired.capacity() > Self::SPARE_ROOM.max(4 * self.retired.len())
        {
            self.retired.shrink_to_fit();
        }
        Some(node)
    }

    /// Frees at once the due nodes, if none becomes a tombstone or has a number that is `too_high`.
    /// It is for items that need no dropping.
    #[inline]
    pub(super) fn free_due(&mut self, too_high: u32) {
        let len = self.due.min(self.free.capacity() - self.free.len());
        let last = self.ready - len..self.ready;
        if self.retired[last.clone()].iter().fold(0, |most, node| node.bits.max(most)) >= too_high {
            return;
        }
        self.free.extend(
            self.retired
                .drain(last)
                .map(|node| Number::from_bits(node.bits).unwrap_or(Number::LAST)),
        );
        (self.ready, self.due) = (self.ready - len, self.due - len);
    }
}

/// This holds a pool with what the table's user keeps in it, `L`, and beside it, `S`.
pub(crate) struct SharedPool<L, S> {
    owned: CachePadded<Exclusive<(Pool, L)>>,
    index: u16,
    offers: OnceBox<[AtomicU32; OFFERS]>,
    pub(crate) shared: S,
}

impl<L, S> SharedPool<L, S> {
    pub(super) fn try_own(&self) -> Option<OwnedPool<'_, L, S>> {
        Some(OwnedPool { owned: self.owned.try_own()?, shared: self })
    }

    /// Does what `try_own` does, but writes nothing if it fails, for going through many pools.
    pub(super) fn own_if_free(&self) -> Option<OwnedPool<'_, L, S>> {
        if self.is_owned() { None } else { self.try_own() }
    }

    pub(crate) fn is_owned(&self) -> bool {
        self.owned.is_owned()
    }

    pub(crate) fn index(&self) -> u16 {
        self.index
    }

    /// Takes the offered nodes, each as the iterator reaches it, with whether it becomes a tombstone.
    pub(super) fn take_offers(&self) -> impl Iterator<Item = (Number, bool)> {
        let offers = self.offers.get().into_iter().flatten();
        offers.filter(|offer| offer.load(Relaxed) != 0).filter_map(|offer| {
            // Unmodelled (acquire): pairs with the store in `retire`, but the taker's scan fences
            // too.
            unpack(offer.swap(0, Acquire))
        })
    }
}

pub(super) struct OwnedPool<'a, L, S> {
    pub(super) owned: Owned<'a, (Pool, L)>,
    pub(super) shared: &'a SharedPool<L, S>,
}

impl<L, S> OwnedPool<'_, L, S> {
    #[inline]
    pub(super) fn retire(&mut self, number: Number, becomes_tombstone: bool, has_destructor: bool) {
        let bits = number.bits() | (u32::from(becomes_tombstone) * BECOMES_TOMBSTONE);
        let mut offer = self.offered.trailing_ones() as u8;
        if has_destructor && usize::from(offer) < OFFERS {
            let offers =
                self.shared.offers.get_or_init(|| std::array::from_fn(|_| AtomicU32::new(0)));
            // Unmodelled (release): whoever takes the offer sees the node's removal. Its own scan
            // fences too.
            offers[usize::from(offer)].store(bits, Release);
            self.offered |= 1 << offer;
        } else {
            offer = NOT_OFFERED;
        }
        self.retired.push(Retired { bits, offer });
    }

    /// Takes the next due node that is still this pool's, and says whether it becomes a tombstone.
    #[inline(always)]
    pub(super) fn next_due(&mut self) -> Option<(Number, bool)> {
        loop {
            let node = self.pop_due()?;
            if self.withdraw_offer(node) {
                return unpack(node.bits);
            }
        }
    }

    /// Takes an offered node back, and returns false if another thread has taken it (P).
    #[inline]
    fn withdraw_offer(&mut self, node: Retired) -> bool {
        let offer = self.shared.offers.get().and_then(|offers| offers.get(usize::from(node.offer)));
        offer.is_none_or(|offer| {
            self.offered &= !(1 << node.offer);
            offer.swap(0, Relaxed) != 0
        })
    }

    /// Lists the pool's retired nodes, for when the table is dropped.
    pub(super) fn into_retired(mut self) -> impl Iterator<Item = Number> {
        let all = std::mem::take(&mut self.retired).into_iter();
        all.filter(move |&node| self.withdraw_offer(node))
            .filter_map(|node| Some(unpack(node.bits)?.0))
    }
}

impl<L, S> Deref for OwnedPool<'_, L, S> {
    type Target = Pool;

    fn deref(&self) -> &Pool {
        &self.owned.0
    }
}

impl<L, S> DerefMut for OwnedPool<'_, L, S> {
    fn deref_mut(&mut self) -> &mut Pool {
        &mut self.owned.0
    }
}

/// This holds a block of pools, and leads to the next, which is twice as long.
pub(super) struct Pools<L, S> {
    block: Box<[SharedPool<L, S>]>,
    next: OnceBox<Self>,
}

impl<L: Default + Send, S: Default + Send + Sync> Pools<L, S> {
    pub(super) fn new() -> Self {
        Self::numbered(0..if MODEL { 2 } else { (2 * parallelism()).clamp(8, 256) })
    }

    fn numbered(indices: std::ops::Range<usize>) -> Self {
        let pool = |index| SharedPool {
            owned: CachePadded::default(),
            index: index as u16,
            offers: OnceBox::default(),
            shared: S::default(),
        };
        Self { block: indices.map(pool).collect(), next: OnceBox::default() }
    }

    pub(super) fn get(&self, index: u16) -> &SharedPool<L, S> {
        self.block.get(usize::from(index)).unwrap_or_else(|| self.get_later(index.into()))
    }

    #[cold]
    fn get_later(&self, index: usize) -> &SharedPool<L, S> {
        self.iter().nth(index).expect("its index comes from a pool")
    }

    #[inline]
    pub(super) fn claim(&self) -> OwnedPool<'_, L, S> {
        let usual = preferred_line() & (self.block.len() - 1);
        self.block[usual].try_own().unwrap_or_else(|| {
            note_collision();
            self.claim_after(usual)
        })
    }

    /// Claims the first free pool from this index on, going round each block before the next.
    #[cold]
    #[inline(never)]
    pub(super) fn claim_after(&self, index: usize) -> OwnedPool<'_, L, S> {
        let mut pools = self;
        loop {
            let (before, after) = pools.block.split_at(index & (pools.block.len() - 1));
            if let Some(pool) = after.iter().chain(before).find_map(|pool| pool.own_if_free()) {
                return pool;
            }
            let first = usize::from(pools.block[0].index) + pools.block.len();
            pools = match first + 2 * pools.block.len() {
                end if end > MOST_POOLS => self,
                end => pools.next.get_or_init(|| Self::numbered(first..end)),
            };
        }
    }

    pub(super) fn has_next(&self) -> bool {
        self.next.get().is_some()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &SharedPool<L, S>> {
        let blocks = std::iter::successors(Some(self), |pools| pools.next.get());
        blocks.flat_map(|pools| &pools.block)
    }
}
