//! Work that no one entry asks for: dropping garbage, expiring, and changing the capacity.

use super::Core;
use super::edit::Edit;
use super::evict::Sweep;
use super::extra::Extra;
use crate::reclaim::{self, Guard, dispose, each_despite_panics};
use crate::sync::{MODEL, Relaxed, SeqCst, scatter};

/// The most entries that one step drops, expires or evicts.
const STEP: usize = if MODEL { 2 } else { 64 };
const EXPIRIES_PER_CALL: usize = 4;

impl<K, V, X: Extra> Core<K, V, X> {
    /// Tidies one shard that needs it, so that a shard whose thread has gone quiet is not
    /// forgotten. A reader starts no grace period, as that allocates.
    #[cold]
    #[inline(never)]
    pub(super) fn do_chores(&self, is_writer: bool, guard: &Guard) {
        let first = (scatter() >> 24) as usize;
        let mut indices = (first..first + self.shards.len()).map(|index| index % self.shards.len());
        if let Some(index) = indices.find(|&index| self.shards[index].has_chores()) {
            self.tidy(index as u8, is_writer, guard);
        }
        self.table.grow(0, guard);
    }

    /// Returns whether there may be more to do.
    fn tidy(&self, index: u8, seals: bool, guard: &Guard) -> bool {
        let Some(mut held) = self.shards[usize::from(index)].try_hold(index, guard) else {
            return false;
        };
        if seals {
            held.books.garbage.seal(1, guard);
        }
        let trash: [_; STEP] = std::array::from_fn(|_| held.books.garbage.pop());
        let has_more = trash[STEP - 1].is_some() || held.books.has_backlog;
        self.publish(&mut held);
        drop(held);
        dispose(trash.into_iter().flatten());
        has_more
    }

    /// Reclaims a few expired entries in passing.
    #[inline(always)]
    pub(super) fn expire_some(&self, now: Option<u64>, guard: &Guard) {
        if now.is_some_and(|now| now >= self.next_due.load(Relaxed)) {
            self.expire(now, EXPIRIES_PER_CALL, guard);
        }
    }

    #[cold]
    #[inline(never)]
    fn expire(&self, now: Option<u64>, most: usize, guard: &Guard) -> Sweep {
        let mut edit = Edit::new(self, now, guard);
        let sweep = edit.expire(most);
        edit.finish();
        sweep
    }

    /// Call this with no guard held. A heavy entry can push out any number of light ones, which
    /// must not linger.
    #[inline(always)]
    pub(in crate::cache) fn after_write(&self) {
        if X::IS_MEASURED && self.has_glut.load(Relaxed) && self.has_glut.swap(false, Relaxed) {
            self.drop_garbage();
        }
    }

    /// Drops every removed entry that no other thread can be reading.
    pub(super) fn drop_garbage(&self) {
        for seals in [true, false] {
            for (index, shard) in (0..=u8::MAX).zip(&self.shards) {
                while shard.has_chores() && self.tidy(index, seals, &reclaim::pin()) {}
            }
            if seals {
                reclaim::hasten();
            }
        }
    }

    pub(in crate::cache) fn run_pending(&self) {
        let now = self.now();
        // Mail may hold entries that are not scheduled yet.
        self.drop_garbage();
        while self.expire(now, STEP, &reclaim::pin()).looks > 0 {}
        self.drop_garbage();
    }

    fn step_towards(&self, capacity: usize, last: usize) -> usize {
        let step = (self.weight() / self.len().max(1)).max(1).saturating_mul(STEP);
        self.weight().min(last).saturating_sub(step).max(capacity)
    }

    pub(in crate::cache) fn set_capacity(&self, capacity: usize) {
        // In steps, so that no other call finds the cache far over its capacity and has to evict it all.
        let steps = std::iter::successors(Some(self.step_towards(capacity, usize::MAX)), |&last| {
            (last != capacity).then(|| self.step_towards(capacity, last))
        });
        each_despite_panics(steps, |next| {
            // Unmodelled (SeqCst, acquire, release): see `fence_after_update`.
            self.capacity.swap(next, SeqCst);
            self.exact.store(self.settings.policy.is_exact(next), Relaxed);
            let guard = &reclaim::pin();
            let mut edit = Edit::new(self, self.now(), guard);
            edit.make_room(None);
            edit.finish();
        });
        self.drop_garbage();
    }
}
