//! One call's bookkeeping after it has changed the table.
//!
//! An edit holds at most one shard's flag, and runs no user code until [`Edit::finish`] has let go
//! of it and put the counts right. So a listener or destructor may panic or call the cache.

#![allow(unsafe_code)]

use super::Core;
use super::extra::Extra;
use super::node::{Node, Ref};
use super::recency::Queue;
use super::shard::{Held, Letter};
use super::usage::Change;
use crate::cache::RemovalCause;
use crate::reclaim::{Guard, Retired, dispose, each_despite_panics};
use crate::sync::{MODEL, Relaxed, Release, chores_are_due, fence_after_update, move_home};

/// Removed entries start their grace period in batches of a sixteenth of the cache, within this
/// range.
const GARBAGE_BATCH: (u64, u64) = if MODEL { (1, 1) } else { (8, 128) };

const BATCHES_IN_FLIGHT: usize = 3;

pub(super) struct Edit<'g, K, V, X: Extra> {
    pub(super) core: &'g Core<K, V, X>,
    pub(super) guard: &'g Guard,
    /// When the call began, if entries expire. A user's clock must not run during the edit.
    pub(super) now: Option<u64>,
    pub(super) held: Option<Held<'g, K, V, X>>,
    pub(super) change: Change,
    /// For the listener, if there is one.
    removed: Vec<(Ref<'g, K, V, X>, RemovalCause)>,
    /// Garbage to drop. A call makes about one piece, and takes up to two.
    trash: [Option<Box<Node<K, V, X>>>; 2],
}

impl<'g, K, V, X: Extra> Edit<'g, K, V, X> {
    #[inline(always)]
    pub(super) fn new(core: &'g Core<K, V, X>, now: Option<u64>, guard: &'g Guard) -> Self {
        Self {
            core,
            guard,
            now,
            held: None,
            change: Change::default(),
            removed: Vec::new(),
            trash: [None, None],
        }
    }

    /// The shard, unless another thread has it. Lets go of any other.
    #[inline(always)]
    pub(super) fn hold(&mut self, index: u8) -> Option<&mut Held<'g, K, V, X>> {
        if self.held.as_ref().is_none_or(|held| held.index != index) {
            if self.held.is_some() {
                self.release_early();
            }
            self.held = self.core.shards[usize::from(index)].try_hold(index, self.guard);
        }
        self.held.as_mut()
    }

    #[cold]
    #[inline(never)]
    pub(super) fn release_early(&mut self) {
        self.release();
    }

    #[inline(always)]
    fn release(&mut self) {
        let Some(mut held) = self.held.take() else { return };
        let books = &mut *held.books;
        // A batch of heavy entries could outweigh the cache many times.
        if self.core.is_weighted() && books.removed_weight > self.core.capacity() as u64 / 16 {
            books.removed_weight = 0;
            books.garbage.seal(1, self.guard);
        }
        let batch =
            (self.core.usage.entries() / 16).clamp(GARBAGE_BATCH.0, GARBAGE_BATCH.1) as usize;
        books.garbage.seal(batch, self.guard);
        // One in, one out lets the allocator hand the same block to the next insertion.
        if self.trash[0].is_none() {
            self.trash[0] = books.garbage.pop();
        }
        if self.trash[1].is_none() && books.garbage.len() > BATCHES_IN_FLIGHT * batch {
            self.trash[1] = books.garbage.pop();
        }
        self.core.publish(&mut held);
        if let Some((next_victim, _)) = held.oldest(Queue::Main) {
            self.core.table.approach(next_victim.get().hash);
            crate::cpu::prefetch(next_victim.get().links.newer.load(Relaxed));
        }
    }

    /// Counts an entry that has come into the table, makes room for it, and lists it.
    ///
    /// # Safety
    /// This thread published the node with its value, or loaded that value, and admits it once.
    #[inline(always)]
    pub(super) unsafe fn admit(&mut self, node: Ref<'g, K, V, X>, has_replaced: bool) {
        let (core, home) = (self.core, node.get().home);
        self.change.add(1, core.weight_of(node.get()));
        let was_hot = core.probation.as_ref().is_some_and(|probation| {
            has_replaced
                || probation.recall(
                    node.get().hash,
                    core.recency.now(),
                    core.usage.entries(),
                    self.guard,
                )
        });
        let has_evicted = self.make_room(Some(node));

        let (tick, entries) = (core.recency.now(), core.usage.entries());
        let held = self.hold(home);
        let unreported = held.as_ref().map_or(0, |held| held.books.unreported_probation);
        // While the cache fills, the main queue takes what probation has no room for.
        let is_on_probation = core.probation.as_ref().is_some_and(|probation| {
            !was_hot && (has_evicted || !probation.is_full(unreported, entries))
        });
        // SAFETY: the contract.
        let letter = unsafe {
            Letter::admission(
                node,
                if is_on_probation { Queue::Probation } else { Queue::Main },
                tick,
            )
        };
        match held {
            Some(held) => {
                held.books.file(letter);
                core.recency.count(&mut held.books.unreported_insertions, entries);
            }
            None => self.post_admission(home, letter),
        }
    }

    #[cold]
    fn post_admission(&self, home: u8, letter: Letter<K, V, X>) {
        let shard = &self.core.shards[usize::from(home)];
        // Losing this often means that the owner has stalled, or that this thread shares its shard.
        if shard.has_mail() && chores_are_due() {
            move_home();
        }
        shard.post(letter);
        self.core.recency.report(1, self.core.usage.entries());
    }

    /// Admits a node whose value never came, so that its home can let go of it.
    ///
    /// # Safety
    /// This thread is its loader, has seen it removed, and admits it once.
    pub(super) unsafe fn admit_unloaded(&mut self, node: Ref<'g, K, V, X>) {
        // SAFETY: the contract.
        self.deliver(node.get().home, unsafe { Letter::admission(node, Queue::Main, 0) });
    }

    /// Takes the node out of the table, unless another thread has.
    #[inline(always)]
    pub(super) fn remove(&mut self, node: Ref<'g, K, V, X>, cause: RemovalCause) -> bool {
        self.core
            .table
            .remove(node, self.guard)
            .map(|retired| self.dismiss(node, retired, cause))
            .is_some()
    }

    /// Accounts for a node that this thread took out of the table.
    #[inline(always)]
    pub(super) fn dismiss(
        &mut self,
        node: Ref<'g, K, V, X>,
        retired: Retired<Node<K, V, X>>,
        cause: RemovalCause,
    ) {
        debug_assert!(retired.as_ptr() == node.as_ptr());
        if node.get().value().is_some() {
            self.change.add(-1, self.core.weight_of(node.get()));
            if self.core.is_observed {
                self.note(node, cause);
            }
        }
        // SAFETY: it goes to the node's home.
        self.deliver(node.get().home, unsafe { Letter::removal(retired) });
    }

    #[inline(never)]
    fn note(&mut self, node: Ref<'g, K, V, X>, cause: RemovalCause) {
        let cause = if self.core.fresh_value(node, self.now).is_some() {
            cause
        } else {
            RemovalCause::Expired
        };
        if let Some(counters) = &self.core.counters {
            counters.count_removal(cause);
        }
        if self.core.settings.listener.is_some() {
            self.removed.push((node, cause));
        }
    }

    #[inline(always)]
    fn deliver(&mut self, home: u8, letter: Letter<K, V, X>) {
        match self.hold(home) {
            Some(held) => held.books.file(letter),
            None => self.core.shards[usize::from(home)].post(letter),
        }
    }

    /// Evicts until the cache fits, sparing the `newcomer`. Returns whether it evicted.
    ///
    /// Whoever raises a count looks at the total afterwards. So the last of several racing calls
    /// sees all of them, and leaves the cache within its capacity.
    #[inline(always)]
    pub(super) fn make_room(&mut self, newcomer: Option<Ref<'g, K, V, X>>) -> bool {
        let mut evictions = 0_u64;
        loop {
            fence_after_update();
            if self.core.is_over(&self.change) && self.evict(newcomer) {
                evictions += 1;
                if self.core.is_over(&self.change) {
                    // Others get a chance at the flag, and must not evict the same excess again.
                    self.release_early();
                    self.core.usage.report(std::mem::take(&mut self.change));
                    continue;
                }
            }
            if !self.core.usage.report(std::mem::take(&mut self.change)) {
                if X::IS_MEASURED && evictions > GARBAGE_BATCH.1 {
                    self.core.has_glut.store(true, Relaxed);
                }
                return evictions > 0;
            }
        }
    }

    /// Reports, lets go, and only then runs the listener and the destructors.
    #[inline(always)]
    pub(super) fn finish(mut self) {
        self.release();
        self.core.usage.report(self.change);
        self.core.table.grow(self.core.len(), self.guard);
        if !self.removed.is_empty() {
            self.core.tell_listener(self.removed, self.trash);
        } else if std::mem::needs_drop::<(K, V)>() {
            dispose(self.trash.into_iter().flatten());
        }
    }
}

impl<K, V, X: Extra> Core<K, V, X> {
    /// Lets other threads see what the shard's owner has changed.
    #[inline(always)]
    pub(super) fn publish(&self, held: &mut Held<'_, K, V, X>) {
        if let Some(probation) = &self.probation {
            probation.report(&mut held.books.unreported_probation, self.usage.entries());
        }
        if let Some(due) = held.publish(self.probation.is_some()) {
            // Pairs with the swap in `Edit::expire`, which then reads the shard's notice.
            self.next_due.fetch_min(due, Release);
        }
    }

    #[inline(never)]
    fn tell_listener(
        &self,
        removed: Vec<(Ref<'_, K, V, X>, RemovalCause)>,
        trash: [Option<Box<Node<K, V, X>>>; 2],
    ) {
        // In one batch, as a destructor that panics after the listener has would abort.
        let jobs = removed.into_iter().map(Ok).chain(trash.into_iter().flatten().map(Err));
        each_despite_panics(jobs, |job| match job {
            Ok((node, cause)) => self.tell_of(node.get(), cause),
            Err(trash) => dispose([trash]),
        });
    }

    pub(super) fn tell_of(&self, node: &Node<K, V, X>, cause: RemovalCause) {
        if let Some((listener, value)) = self.settings.listener.as_ref().zip(node.value()) {
            listener(&node.key, value, cause);
        }
    }
}
