//! Taking a shard and letting it go, and getting tombstones to the shards that list them.
#![allow(unsafe_code)]

use super::{CacheStore, HOMES};
use crate::cache::entry::Queue;
use crate::cache::recency::ShardGuard;
use crate::cpu::cold_path;
use crate::sync::{AtomicU16, MODEL, Relaxed, home, move_home, one_call_in};
use crate::table::Tombstone;

/// An owner frees this many tombstones as it takes a shard.
pub(super) const TOMBSTONES_PER_VISIT: usize = if MODEL { 2 } else { 64 };
/// Whoever fills an inbox this far empties it, unless the shard is owned.
const MOST_TOMBSTONES: usize = 256;
/// A pool drops all its garbage once that weighs more than this part of the capacity.
const GARBAGE_SHARE: usize = 128;

impl<K, V> CacheStore<K, V> {
    pub(super) fn home_cell(&self) -> &AtomicU16 {
        &self.homes[home() % HOMES]
    }

    pub(super) fn home(&self) -> u16 {
        if self.is_exact() { 0 } else { self.home_cell().load(Relaxed) }
    }

    pub(super) fn try_own(&self, index: u16) -> Option<ShardGuard<'_, K, V>> {
        self.entries.try_writer(index).map(ShardGuard)
    }

    /// Takes this thread's home shard, or any other that is free.
    #[inline(always)]
    pub(super) fn own_shard(&self) -> ShardGuard<'_, K, V> {
        let home = self.home();
        match self.try_own(home) {
            Some(shard) if !shard.summary().has_tombstones() => shard,
            shard => self.own_another_or_tidy(home, shard),
        }
    }

    #[cold]
    #[inline(never)]
    fn own_another_or_tidy<'s>(
        &'s self,
        home: u16,
        shard: Option<ShardGuard<'s, K, V>>,
    ) -> ShardGuard<'s, K, V> {
        // An exact policy has one home, but its threads have their own for while that is owned.
        let usual = self.home_cell().load(Relaxed);
        let shard = shard.or_else(|| self.try_own(usual));
        let mut shard = shard.unwrap_or_else(|| ShardGuard(self.entries.writer_after(usual)));
        // Losing this often means that the owner has stalled, or that this thread shares its shard.
        if shard.index() != home && !self.is_exact() && one_call_in(8) {
            move_home();
            self.home_cell().store(shard.index(), Relaxed);
        }
        shard.free_tombstones(TOMBSTONES_PER_VISIT);
        shard
    }

    /// Lets other threads see what the shard's owner has changed. Call it before letting go.
    #[inline]
    pub(super) fn summarize(&self, shard: &mut ShardGuard<'_, K, V>) {
        shard.publish_oldest(Queue::Main);
        if let Some(probation) = &self.probation {
            cold_path();
            shard.publish_oldest(Queue::Probation);
            probation.report(&mut shard.state().unreported_probation, self.len() as u64);
        }
    }

    /// Lets go of a shard that this call will not come back to.
    pub(super) fn leave(&self, mut shard: ShardGuard<'_, K, V>) {
        self.summarize(&mut shard);
        shard.0.leave((self.capacity() / GARBAGE_SHARE) as u64);
    }

    /// Lets go of the shard, and drops what its pool may not keep.
    #[inline]
    pub(super) fn reclaim(&self, shard: ShardGuard<'_, K, V>) {
        let mut crowded = None;
        shard.0.finish((self.capacity() / GARBAGE_SHARE) as u64, |tombstone| {
            crowded = self.post(tombstone).or(crowded)
        });
        if let Some(index) = crowded {
            self.free_tombstones(index, 2 * MOST_TOMBSTONES);
        }
    }

    /// Sends a tombstone to its shard, and returns that if its inbox is crowded.
    pub(super) fn post(&self, tombstone: Tombstone) -> Option<u16> {
        // SAFETY: a tombstone is not freed until its shard has it, and by S3 its place names that.
        let (index, waiting) = unsafe {
            let header = self.entries.header(tombstone.number());
            let index = header.place().shard();
            (index, self.entries.pool(index).shared.post(tombstone, header))
        };
        (waiting > MOST_TOMBSTONES.min(self.len() / 16)).then_some(index)
    }

    /// Frees up to `most` of the shard's tombstones, and returns false if the shard is owned.
    #[cold]
    pub(super) fn free_tombstones(&self, index: u16, most: usize) -> bool {
        let Some(mut shard) = self.try_own(index) else { return false };
        shard.free_tombstones(most);
        self.summarize(&mut shard);
        true
    }
}
