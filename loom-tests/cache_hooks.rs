//! What the models, the freeze tests and the schedules do to a cache from inside.
#![allow(dead_code, reason = "each kind of check uses some of these")]

use crate::Cache;

impl<K: Eq, V, S> Cache<K, V, S> {
    /// Counts the nodes that are listed, once the tombstones are freed.
    pub(crate) fn filed(&self) -> usize {
        self.shared.store.trim();
        self.shared.store.ranks().len()
    }

    /// Does the work of one call in several hundred, which no call of a model does.
    pub(crate) fn maintain(&self) {
        self.shared.store.maintain(true);
    }

    pub(crate) fn while_all_shards_are_owned<R>(&self, run: impl FnOnce() -> R) -> R {
        let store = &self.shared.store;
        let _owned = Vec::from_iter(store.entries.pools().map(|it| store.try_own(it.index())));
        run()
    }

    pub(crate) fn shard_lens(&self) -> Vec<usize> {
        let store = &self.shared.store;
        let shards = store.entries.pools().filter_map(|it| store.try_own(it.index()));
        shards.map(|mut shard| shard.numbers().count()).collect()
    }

    /// Makes lookups take their shortest path, as they do once a cache has been in use a while.
    pub(crate) fn keep_arrays(&self) {
        let store = &self.shared.store;
        store.entries.keep_arrays();
        #[cfg(millpond_loom)]
        store.entries.stock_pools(
            store.settings.weigher.as_ref().map_or(&[], |_| &[crate::cache::entry::word::WEIGHT]),
        );
    }
}
