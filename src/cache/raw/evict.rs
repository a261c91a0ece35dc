//! Choosing what leaves a full cache.

use super::edit::Edit;
use super::extra::{Extra, NEVER};
use super::node::Ref;
use super::recency::Queue;
use super::shard::{NONE, Shard};
use crate::cache::RemovalCause;
use crate::sync::{Acquire, MODEL, Relaxed, scatter};

/// An eviction looks at no more entries than this before it takes one.
const MOST_LOOKS: usize = if MODEL { 3 } else { 128 };
/// A thread evicts from its own shard unless another is older by more ticks than this.
const TOLERANCE: u64 = if MODEL { 0 } else { 2 };
/// Or than this, if that other shard is busy.
const BUSY_TOLERANCE: u64 = 8 * TOLERANCE;
/// Eviction through the table takes the oldest of this many entries.
const SAMPLE: usize = if MODEL { 1 } else { 8 };
const SAMPLE_BUCKETS: usize = 32 * SAMPLE;

#[derive(Default)]
pub(super) struct Sweep {
    removed: usize,
    /// The entries that were due, with those that a hit had put off.
    pub(super) looks: usize,
}

impl<'g, K, V, X: Extra> Edit<'g, K, V, X> {
    /// Removes one entry, an expired one if there is one. Returns false if it finds none at all.
    #[inline(always)]
    pub(super) fn evict(&mut self, newcomer: Option<Ref<'g, K, V, X>>) -> bool {
        (X::IS_MEASURED && self.expire(1).removed > 0)
            || self.remove_oldest(newcomer, RemovalCause::Evicted).is_some()
    }

    /// Removes the entry that the policy values least.
    #[inline(always)]
    pub(super) fn remove_oldest(
        &mut self,
        newcomer: Option<Ref<'g, K, V, X>>,
        cause: RemovalCause,
    ) -> Option<Ref<'g, K, V, X>> {
        let home = newcomer.map_or_else(|| self.core.home(), |node| node.get().home);
        loop {
            let victim =
                self.victim_from_lists(home).or_else(|| self.victim_from_table(newcomer))?;
            if self.remove(victim, cause) {
                return Some(victim);
            }
            // Its remover may have stalled, and it must not block the list.
            if let Some(held) = self.held.as_mut().filter(|held| held.index == victim.get().home) {
                held.unlist(victim);
            }
        }
    }

    #[inline(always)]
    fn victim_from_lists(&mut self, home: u8) -> Option<Ref<'g, K, V, X>> {
        let (core, now) = (self.core, self.core.recency.now());
        let mut looks = 0;
        loop {
            let (node, queue) = match &core.probation {
                None => (self.oldest(home, Queue::Main)?, Queue::Main),
                Some(_) => self.oldest_of_either(home)?,
            };
            let Some(held) = self.held.as_mut().filter(|held| held.index == node.get().home) else {
                return Some(node);
            };
            let stamp = node.get().stamp.get();
            looks += 1;
            if stamp.uses() == 0 || looks == MOST_LOOKS {
                if let Some(probation) = &core.probation {
                    probation.remember(
                        node.get().hash,
                        queue,
                        stamp.tick(now),
                        core.usage.entries(),
                        self.guard,
                    );
                } else if stamp.uses() > 0 {
                    // A long run of used entries must not cost one of them its place.
                    return None;
                }
                return Some(node);
            }
            let keeps_credit = core.probation.is_some() && queue == Queue::Main;
            held.refile(node, stamp.tick(now), if keeps_credit { stamp.uses() - 1 } else { 0 });
        }
    }

    #[inline(never)]
    fn oldest_of_either(&mut self, home: u8) -> Option<(Ref<'g, K, V, X>, Queue)> {
        let core = self.core;
        let unreported = self.held.as_ref().map_or(0, |held| held.books.unreported_probation);
        let is_full = core.probation.as_ref()?.is_full(unreported, core.usage.entries());
        let queues =
            if is_full { [Queue::Probation, Queue::Main] } else { [Queue::Main, Queue::Probation] };
        let is_used = |queue: Queue| {
            core.shards
                .iter()
                .any(|shard| shard.notice.oldest[queue as usize].load(Relaxed) != NONE)
        };
        match self.oldest(home, queues[0]) {
            Some(node) => Some((node, queues[0])),
            // A queue whose shards are only busy is no reason to raid the other.
            None if is_used(queues[0]) => None,
            None => Some((self.oldest(home, queues[1])?, queues[1])),
        }
    }

    /// About the oldest entry in this queue of any shard. Its shard is then held, unless it is
    /// [stranded](Self::stranded).
    #[inline(always)]
    fn oldest(&mut self, home: u8, queue: Queue) -> Option<Ref<'g, K, V, X>> {
        if let Some(held) = self.hold(home)
            && let Some((node, tick)) = held.oldest(queue)
            && tick <= held.books.trusted_until[queue as usize]
        {
            return Some(node);
        }
        self.oldest_anywhere(home, queue)
    }

    #[inline(never)]
    fn oldest_anywhere(&mut self, home: u8, queue: Queue) -> Option<Ref<'g, K, V, X>> {
        let core = self.core;
        let noticed = |shard: &Shard<K, V, X>| shard.notice.oldest[queue as usize].load(Relaxed);
        let tolerance = if core.is_exact() { 0 } else { TOLERANCE };
        let own = self.held.as_mut().and_then(|held| held.oldest(queue));
        let own_tick =
            own.map_or_else(|| noticed(&core.shards[usize::from(home)]), |(_, tick)| tick);
        let is_behind = |tick: u64, tolerance: u64| tick.saturating_add(tolerance) < own_tick;

        let (mut rival_tick, mut rival, mut busy_tick) = (NONE, home, NONE);
        for (index, shard) in (0..=u8::MAX).zip(&core.shards).filter(|&(index, _)| index != home) {
            match noticed(shard) {
                tick if tick >= rival_tick => {}
                tick if is_behind(tick, tolerance) && shard.is_held() => {
                    busy_tick = busy_tick.min(tick)
                }
                tick => (rival_tick, rival) = (tick, index),
            }
        }
        if is_behind(rival_tick, tolerance)
            && let Some((node, _)) = self.hold(rival).and_then(|held| held.oldest(queue))
        {
            return Some(node);
        }
        // Other shards only get younger, and an empty one starts at the present.
        let mut trusted_until = rival_tick.min(core.recency.now()) + tolerance;
        // The table would offer its oldest entries, which probation is there to protect.
        if queue == Queue::Main && own_tick != NONE && is_behind(busy_tick, BUSY_TOLERANCE) {
            if let Some(node) = self.stranded(own_tick) {
                return Some(node);
            }
            trusted_until = trusted_until.min(own_tick);
        } else {
            trusted_until = trusted_until.min(busy_tick.saturating_add(tolerance));
        }
        let held = self.hold(home)?;
        held.books.trusted_until[queue as usize] = trusted_until;
        held.oldest(queue).map(|(node, _)| node)
    }

    /// An entry that was last used before `tick`, if there are many. Those of a shard whose owner
    /// has stalled can be reached only through the table.
    fn stranded(&self, tick: u64) -> Option<Ref<'g, K, V, X>> {
        let (core, now) = (self.core, self.core.recency.now());
        let mut sample = core.table.walk(scatter(), SAMPLE_BUCKETS, self.guard).take(SAMPLE);
        sample.find(|node| {
            node.get().value().is_some() && node.get().stamp.get().tick(now) < tick.min(now)
        })
    }

    /// Needs no flag, so a stalled owner cannot keep the cache over its capacity.
    #[cold]
    #[inline(never)]
    fn victim_from_table(
        &mut self,
        newcomer: Option<Ref<'g, K, V, X>>,
    ) -> Option<Ref<'g, K, V, X>> {
        self.release_early();
        let (core, now) = (self.core, self.core.recency.now());
        let spared = newcomer.filter(|node| core.has_room_for(node.get())).map(Ref::as_ptr);
        let start = scatter();
        let entries = |most_buckets| {
            let nodes = core.table.cycle(start, most_buckets, self.guard);
            nodes.filter(|node| node.get().value().is_some() && Some(node.as_ptr()) != spared)
        };
        // A table that has emptied is mostly empty buckets, and then the first entry will do.
        let oldest = entries(SAMPLE_BUCKETS)
            .take(SAMPLE)
            .min_by_key(|node| node.get().stamp.get().tick(now));
        oldest.or_else(|| entries(usize::MAX).next())
    }

    /// Removes up to `most` expired entries.
    pub(super) fn expire(&mut self, most: usize) -> Sweep {
        let (core, mut sweep) = (self.core, Sweep::default());
        let Some(now) = self.now.filter(|&now| now >= core.next_due.load(Relaxed)) else {
            return sweep;
        };
        // Every shard's next expiry goes back in below, or when its owner publishes a closer one.
        core.next_due.swap(NEVER, Acquire);
        for (index, shard) in (0..=u8::MAX).zip(&core.shards) {
            if sweep.removed < most && shard.notice.due.load(Relaxed) <= now {
                while sweep.removed < most && sweep.looks < most + MOST_LOOKS {
                    let Some(held) = self.hold(index) else { break };
                    let Some(node) = held.next_due(now) else { break };
                    sweep.looks += 1;
                    if node.get().extra.deadline() <= now {
                        held.unlist(node);
                        sweep.removed += usize::from(self.remove(node, RemovalCause::Expired));
                    }
                }
                self.release_early();
            }
            core.next_due.fetch_min(shard.notice.due.load(Relaxed), Relaxed);
        }
        sweep
    }
}
