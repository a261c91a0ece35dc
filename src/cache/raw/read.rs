//! Looking entries up.

use equivalent::Equivalent;

use super::Core;
use super::extra::Extra;
use super::node::Ref;
use crate::cache::RemovalCause;
use crate::reclaim::{self, Guard};
use crate::sync::{Relaxed, chores_are_due};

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

    /// The node's value, unless it is loading or has expired.
    pub(super) fn fresh_value<'g>(
        &self,
        node: Ref<'g, K, V, X>,
        now: Option<u64>,
    ) -> Option<&'g V> {
        node.get().value().filter(|_| now.is_none_or(|now| now < node.get().extra.deadline()))
    }
}
