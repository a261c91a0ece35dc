//! What [`Policy::ScanResistant`](crate::Policy) adds to the lazy LRU list.
//!
//! New entries wait in a probation queue, and move to the main one if they are hit there. A lossy
//! history remembers when evicted keys were last used. As in LIRS, a key that returns goes
//! straight to the main queue if that would still have held it. A key that returns just after its
//! queue dropped it moves the boundary between the queues, as in ARC.

use super::ticks::{Stamp, TICKS_PER_TURNOVER};
use crate::cache::entry::Queue;
use crate::reclaim::Arrays;
use crate::sync::{AlignedBox, AtomicI64, AtomicU32, AtomicU64, MODEL, Relaxed};

/// A share is a fraction of this.
const WHOLE: u64 = 1 << 32;
const FIRST_SHARE: u64 = WHOLE / 20;
const LEAST_SHARE: u64 = WHOLE / 50;
const MOST_SHARE: u64 = WHOLE / 2;
/// Probation holds at least this many entries, or a quarter of a smaller cache, so that a new entry
/// lasts long enough to be hit.
const LEAST_LEN: u64 = 16;
/// A key that was away for longer than a turnover skips probation only if the main queue holds its
/// entries this many times as long. Under a long tail of keys, most such returns are chance.
const MARGIN: u64 = 16;
const PART_BITS: u32 = if MODEL { 0 } else { 8 };
const PARTS: usize = 1 << PART_BITS;

pub(crate) struct Probation {
    /// This counts the entries on probation, as far as the shards have reported them.
    len: AtomicI64,
    /// Probation should hold this share of all entries.
    share: AtomicU64,
    /// Each queue's latest victim was last used in this tick.
    horizons: [AtomicU64; 2],
    /// The history is in parts, so that no call has much of it to allocate.
    history: Arrays<AtomicU32, PARTS>,
}

/// A ghost holds half of an evicted key's hash, a mark, its queue, and the tick of its last use.
#[derive(Clone, Copy)]
struct Ghost(u32);

impl Ghost {
    const QUEUE: u32 = 1 << Stamp::TICK_BITS;
    const USED: u32 = Self::QUEUE << 1;

    fn new(hash: u32, queue: Queue, tick: u64) -> Self {
        Self((hash << 16) | Self::USED | (queue as u32 * Self::QUEUE) | (tick as u32 % Self::QUEUE))
    }

    fn is_of(self, hash: u32) -> bool {
        self.0 / Self::USED == Self::new(hash, Queue::Main, 0).0 / Self::USED
    }

    fn queue(self) -> Queue {
        if self.0 & Self::QUEUE == 0 { Queue::Main } else { Queue::Probation }
    }

    fn tick(self, now: u64) -> u64 {
        Stamp::new(self.0.into(), 0).tick(now)
    }
}

impl Default for Probation {
    fn default() -> Self {
        let ((len, horizons), share) = (Default::default(), AtomicU64::new(FIRST_SHARE));
        Self { len, share, horizons, history: Arrays::new(AlignedBox::new(1)) }
    }
}

impl Probation {
    /// Says whether probation holds its share of a cache of `entries`.
    #[inline]
    pub(crate) fn is_full(&self, unreported: i64, entries: u64) -> bool {
        let len = (self.len.load(Relaxed) + unreported).max(0) as u128;
        len >= (entries / 4).clamp(2, LEAST_LEN).into()
            && len * u128::from(WHOLE) >= u128::from(self.share.load(Relaxed)) * u128::from(entries)
    }

    /// Takes in a shard's count, once it is large enough to matter.
    #[inline]
    pub(crate) fn report(&self, unreported: &mut i64, entries: u64) {
        if unreported.unsigned_abs() > (entries / 4096).min(32) {
            self.len.fetch_add(std::mem::take(unreported), Relaxed);
        }
    }

    /// Says whether the key was evicted so lately that it belongs in the main queue.
    #[inline]
    pub(crate) fn recall(&self, hash: u32, now: u64, entries: u64) -> bool {
        let pointer = &mut self.history.hazards().pointer();
        let cell = self.history.load(part_of(hash), pointer).0.at(hash << PART_BITS);
        let ghost = Ghost(cell.load(Relaxed));
        if !ghost.is_of(hash) {
            return false;
        }
        cell.store(0, Relaxed);
        let (used, horizon) =
            (ghost.tick(now), |queue: Queue| self.horizons[queue as usize].load(Relaxed));
        let is_hot = used > horizon(Queue::Main);
        let is_near_miss = used >= horizon(ghost.queue());
        if is_near_miss && (is_hot || ghost.queue() == Queue::Main) {
            let (share, one_entry) = (self.share.load(Relaxed), WHOLE / entries.max(1));
            let share = match ghost.queue() {
                Queue::Main => share.saturating_sub(one_entry),
                Queue::Probation => share + one_entry,
            };
            self.share.store(share.clamp(LEAST_SHARE, MOST_SHARE), Relaxed);
        }
        let (absence, held) = (now - used, now.saturating_sub(horizon(Queue::Main)));
        is_hot && (absence <= TICKS_PER_TURNOVER || absence * MARGIN <= held)
    }

    /// Notes the eviction from `queue` of a key that was last `used` in that tick.
    #[inline]
    pub(crate) fn remember(&self, hash: u32, queue: Queue, used: u64, entries: u64) {
        let horizon = &self.horizons[queue as usize];
        // What an idle thread left on probation says nothing of how long new entries last there.
        let last = horizon.load(Relaxed);
        if last < used || last > used && queue == Queue::Main {
            horizon.store(used, Relaxed);
        }
        let (part, pointer) = (part_of(hash), &mut self.history.hazards().pointer());
        if self.history.len_of(part) < part_len(entries) / 2 {
            self.restart(part, entries);
            // The cache is full, so this size will last.
            self.history.keep(part, 0);
        }
        let cell = self.history.load(part, pointer).0.at(hash << PART_BITS);
        cell.store(Ghost::new(hash, queue, used).0, Relaxed);
    }

    /// If the cache has become much smaller, starts `most` parts of the history again, from this
    /// hash's on.
    pub(crate) fn shrink(&self, entries: u64, hash: u32, most: usize) {
        let parts = (0..PARTS).map(|step| (part_of(hash) + step) % PARTS).take(most);
        for part in parts.filter(|&part| self.history.len_of(part) > 2 * part_len(entries)) {
            self.restart(part, entries);
        }
    }

    #[cold]
    fn restart(&self, part: usize, entries: u64) {
        let pointer = &mut self.history.hazards().pointer();
        let (cells, _) = self.history.load(part, pointer);
        self.history.replace(cells, AlignedBox::new(part_len(entries)));
        pointer.release();
        self.history.free_retired();
    }
}

#[inline]
fn part_of(hash: u32) -> usize {
    (u64::from(hash) >> (u32::BITS - PART_BITS)) as usize
}

/// The parts have about two cells for each entry. All start as one shared cell, which is too few.
#[inline]
fn part_len(entries: u64) -> usize {
    (((entries + entries / 2).min(1 << 28) as usize).next_power_of_two() / PARTS).max(4)
}
