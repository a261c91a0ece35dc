//! Visiting every entry.

use std::collections::HashMap;

use super::Core;
use super::extra::Extra;
use super::node::Ref;
use crate::reclaim::{self, Guard};

/// A walk over the whole table renews its guard this often, so that it holds back no garbage.
const ENTRIES_PER_GUARD: usize = 256;

impl<K, V, X: Extra> Core<K, V, X> {
    /// Visits each key at most once, and every key whose node stays in the table meanwhile.
    pub(super) fn for_each_node(&self, mut visit: impl for<'g> FnMut(Ref<'g, K, V, X>, &'g Guard))
    where
        K: Eq,
    {
        let mut resume = Some(0);
        while let Some(start) = resume.take() {
            let guard = &reclaim::pin();
            let mut nodes = self.table.walk(start, usize::MAX, guard).peekable();
            let (mut same_hash, mut count) = (Vec::<Ref<'_, K, V, X>>::new(), 0);
            while let Some(hash) = nodes.peek().map(|node| node.get().hash) {
                if count >= ENTRIES_PER_GUARD {
                    resume = Some(hash);
                    break;
                }
                // A key that is inserted again goes last among those of its hash, ahead of the walk.
                while let Some(node) = nodes.next_if(|node| node.get().hash == hash) {
                    same_hash.retain(|old| !old.is_removed() || old.get().key != node.get().key);
                    same_hash.push(node);
                }
                count += same_hash.len();
                same_hash.drain(..).for_each(|node| visit(node, guard));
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
        K: Clone + Eq,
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
