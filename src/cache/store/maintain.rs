//! Work that no one entry asks for: expiring, freeing, and changing the capacity.

use super::CacheStore;
use super::edit::Edit;
use super::shards::TOMBSTONES_PER_VISIT;
use crate::cache::expiry::NO_TIME;
use crate::reclaim::each_despite_panics;
use crate::sync::{CALLS_PER_MAINTENANCE, MODEL, Relaxed, SeqCst, scatter};

/// Lowering the capacity evicts about this many entries at a time.
const EVICTIONS_PER_STEP: usize = if MODEL { 2 } else { 64 };
const HISTORY_PARTS_PER_MAINTENANCE: usize = 8;
const EXPIRY_STEPS_PER_MAINTENANCE: usize = 4;

impl<K, V> CacheStore<K, V> {
    /// One call in several hundred does this, so that what a thread left before it went quiet is
    /// not forgotten. It is also the only reading of the clock that misses make.
    #[cold]
    #[inline(never)]
    pub(crate) fn maintain(&self, is_use: bool) {
        if is_use {
            let (len, weight) = (self.len() as u128, self.weight().max(1) as u128);
            let when_full = (len * self.capacity() as u128 / weight).min(4 * len);
            self.ticks.report_lookups(CALLS_PER_MAINTENANCE.into(), when_full as u64);
        }
        let now = self.now();
        (0..EXPIRY_STEPS_PER_MAINTENANCE).for_each(|_| self.expire_in_passing(now));
        let shard = self.entries.some_pool();
        if shard.shared.has_tombstones() {
            self.free_tombstones(shard.index(), 4 * TOMBSTONES_PER_VISIT);
        }
        if let Some(probation) = &self.probation {
            probation.shrink(self.len() as u64, scatter(), HISTORY_PARTS_PER_MAINTENANCE);
        }
        self.entries.maintain_with(shard.index(), |tombstone| _ = self.post(tombstone));
    }

    #[inline]
    pub(crate) fn expire_in_passing(&self, now: u64) {
        if self.schedule.wants_work(now) {
            self.expire(now);
        }
    }

    #[cold]
    #[inline(never)]
    fn expire(&self, now: u64) {
        let mut edit = Edit::new(self, NO_TIME);
        edit.expire(now);
        edit.finish();
    }

    /// Drops every removed entry that no call is reading, and gives back unused memory.
    pub(super) fn trim(&self) {
        self.entries.flush_with(|tombstone| _ = self.post(tombstone));
        for shard in self.entries.pools() {
            while shard.shared.has_tombstones()
                && self.free_tombstones(shard.index(), 4 * TOMBSTONES_PER_VISIT)
                && shard.shared.has_backlog()
            {}
        }
        self.entries.shrink();
        if let Some(probation) = &self.probation {
            probation.shrink(self.len() as u64, 0, usize::MAX);
        }
    }

    pub(crate) fn run_pending(&self) {
        let now = self.now();
        while self.schedule.is_due(now) {
            self.expire(now);
        }
        self.trim();
    }

    fn step_towards(&self, capacity: usize, last: usize) -> usize {
        let step = (self.weight() / self.len().max(1)).max(1).saturating_mul(EVICTIONS_PER_STEP);
        self.weight().min(last).saturating_sub(step).max(capacity)
    }

    pub(crate) fn set_capacity(&self, capacity: usize) {
        // The clock is read first, so that one which panics changes nothing.
        let now = self.now();
        // It goes in steps, or another call could find the cache far over and have to evict it all.
        let steps = std::iter::successors(Some(self.step_towards(capacity, usize::MAX)), |&last| {
            (last != capacity).then(|| self.step_towards(capacity, last))
        });
        each_despite_panics(steps, |next| {
            // Unmodelled (SeqCst): see `fence_after_update`.
            self.capacity.swap(next, SeqCst);
            self.is_exact.store(self.settings.policy.is_exact(next), Relaxed);
            if self.is_exact() {
                self.has_hit_options.store(true, Relaxed);
            }
            let mut edit = Edit::new(self, now);
            edit.make_room(None);
            edit.finish();
        });
        self.trim();
    }
}
