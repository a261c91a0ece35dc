//! Looking entries up.

use std::collections::HashMap;

use equivalent::Equivalent;

use super::Core;
use super::edit::Edit;
use super::evict::Sweep;
use super::extra::Extra;
use super::node::Ref;
use crate::cache::RemovalCause;
use crate::reclaim::{self, Guard};
use crate::sync::{Relaxed, chores_are_due};

/// A walk over the whole table renews its guard this often, so that it holds back no garbage.
const ENTRIES_PER_GUARD: usize = 256;
const EXPIRIES_PER_CALL: usize = 4;

impl<K, V, X: Extra> Core<K, V, X> {
    /// `is_use` says whether this counts as a use, and in the statistics.
    #[inline(always)]
    pub(in crate::cache) fn read<Q, R>(
        &self,
        key: &Q,
        hash: u32,
        is_use: bool,
        read: impl FnOnce(&V) -> R,
    ) -> Option<R>
    where
        Q: Equivalent<K> + ?Sized,
    {
        let approach = self.table.approach(hash);
        let guard = &reclaim::pin();
        if chores_are_due() {
            self.do_chores(false, guard);
        }
        let found = loop {
            match approach.find(|node| key.equivalent(&node.key), guard) {
                // The expired entry may have been replaced meanwhile, so look again.
                Some(node) if !self.keep_if_fresh(node, is_use, guard) => {}
                found => break found,
            }
        };
        if X::IS_MEASURED && found.is_none() {
            self.expire_some(self.now(), guard);
        }
        if let Some(counters) = self.counters.as_ref().filter(|_| is_use) {
            counters.count_lookup(found.is_some());
        }
        found?.get().value().map(read)
    }

    /// Removes the entry if it has expired. Otherwise notes the use, and returns true.
    #[inline(always)]
    pub(super) fn keep_if_fresh<'g>(
        &'g self,
        node: Ref<'g, K, V, X>,
        is_use: bool,
        guard: &'g Guard,
    ) -> bool {
        if let Some((now, measures)) = self.now().zip(node.get().extra.measures()) {
            let deadline = measures.deadline.load(Relaxed);
            if deadline <= now {
                self.remove_node(node, RemovalCause::Expired, guard);
                return false;
            }
            if let Some(idle) = self.settings.time_to_idle.filter(|_| is_use) {
                let later = now.saturating_add(idle).min(measures.last_deadline.load(Relaxed));
                if later > deadline {
                    measures.deadline.fetch_max(later, Relaxed);
                }
            }
            self.expire_some(Some(now), guard);
        }
        if is_use && !(self.is_exact() && self.move_to_front(node, guard)) {
            node.get().stamp.touch(self.recency.now());
        }
        true
    }

    #[inline(never)]
    fn move_to_front<'g>(&'g self, node: Ref<'g, K, V, X>, guard: &'g Guard) -> bool {
        let home = node.get().home;
        let Some(mut held) = self.shards[usize::from(home)].try_hold(home, guard) else {
            return false;
        };
        held.refile(node, self.recency.now(), 0);
        self.publish(&mut held);
        true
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
    pub(super) fn expire(&self, now: Option<u64>, most: usize, guard: &Guard) -> Sweep {
        let mut edit = Edit::new(self, now, guard);
        let sweep = edit.expire(most);
        edit.finish();
        sweep
    }

    /// The node's value, unless it is loading or has expired.
    pub(super) fn fresh_value<'g>(
        &self,
        node: Ref<'g, K, V, X>,
        now: Option<u64>,
    ) -> Option<&'g V> {
        node.get().value().filter(|_| now.is_none_or(|now| now < node.get().extra.deadline()))
    }

    /// Visits each node that stays in the table meanwhile once.
    pub(super) fn for_each_node(&self, mut visit: impl for<'g> FnMut(Ref<'g, K, V, X>, &'g Guard)) {
        let mut resume = Some(0);
        while let Some(start) = resume.take() {
            let (guard, mut last) = (&reclaim::pin(), None);
            let nodes = self.table.walk(start, usize::MAX, guard);
            for (count, node) in nodes.enumerate() {
                let hash = Some(node.get().hash);
                if count >= ENTRIES_PER_GUARD && hash != last {
                    resume = hash;
                    break;
                }
                last = hash;
                visit(node, guard);
            }
        }
    }

    /// Calls `visit` on the entries of each shard that is free, oldest first, and the first shard
    /// last. It holds the shard's flag meanwhile, so `visit` runs no user code.
    fn for_each_listed<'g>(&'g self, guard: &'g Guard, mut visit: impl FnMut(Ref<'g, K, V, X>)) {
        let shards = (0..=u8::MAX).zip(&self.shards).rev();
        for mut held in shards.filter_map(|(index, shard)| shard.try_hold(index, guard)) {
            held.entries().for_each(&mut visit);
            self.publish(&mut held);
        }
    }

    #[cfg(millpond_loom)]
    pub(in crate::cache) fn listed_keys(&self) -> Vec<K>
    where
        K: Copy,
    {
        let mut keys = Vec::new();
        self.for_each_listed(&reclaim::pin(), |node| keys.push(node.get().key));
        keys
    }

    /// Copies of the entries, most recent first if the policy is exact.
    pub(in crate::cache) fn snapshot(&self) -> Vec<(K, V)>
    where
        K: Clone,
        V: Clone,
    {
        let mut ranks = HashMap::new();
        if self.is_exact() {
            self.for_each_listed(&reclaim::pin(), |node| {
                _ = ranks.insert(node.as_ptr(), ranks.len())
            });
        }
        let mut entries = Vec::new();
        self.for_each_node(|node, _| {
            if let Some(value) = self.fresh_value(node, self.now()) {
                let rank = ranks.get(&node.as_ptr()).copied().unwrap_or(usize::MAX);
                entries.push((rank, (node.get().key.clone(), value.clone())));
            }
        });
        entries.sort_unstable_by_key(|&(rank, _)| std::cmp::Reverse(rank));
        entries.into_iter().map(|(_, entry)| entry).collect()
    }
}
