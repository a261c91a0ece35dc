//! Where a keyed limiter's cells are kept: in the slots of a table, or in linked nodes.

use std::hash::{BuildHasher, Hash};

use super::AsKey;
use crate::limit::ledger;
use crate::reclaim::Guard;
use crate::table::inline::{self, Mover};
use crate::table::{AtomicWord, Cursor, Map, hash_of, top_half};

/// What a call on a store may need besides its key.
pub(super) struct Context<'g, S> {
    pub(super) hasher: &'g S,
    pub(super) entries: &'g dyn Fn() -> usize,
    pub(super) guard: &'g Guard,
}

pub(super) trait Store<K>: Default {
    type Cell;

    /// Few enough that sweeps meet entries faster than new keys add them.
    const NEW_KEYS_PER_SWEEP: u64;

    fn find<'g, Q, S>(
        &'g self,
        hash: u64,
        key: &Q,
        context: &Context<'g, S>,
    ) -> Option<&'g Self::Cell>
    where
        Q: AsKey<K> + ?Sized,
        S: BuildHasher;

    /// Gives the key an unseeded entry and returns true, unless it has an entry.
    fn publish<Q, S>(&self, hash: u64, key: &Q, context: &Context<'_, S>) -> bool
    where
        Q: AsKey<K> + ?Sized,
        S: BuildHasher;

    /// Offers the cells of the next stretch to `reclaim`, and removes those that it takes.
    fn sweep(&self, cursor: &Cursor, reclaim: impl FnMut(&Self::Cell) -> bool, guard: &Guard);

    /// Does a bounded share of outstanding growth and freeing.
    fn tidy<S: BuildHasher>(&self, context: &Context<'_, S>);
}

impl<S: BuildHasher> Context<'_, S> {
    fn with_mover<K: Hash, R>(&self, call: impl FnOnce(&Mover<'_, K>) -> R) -> R {
        call(&Mover {
            hash: &|key| hash_of(self.hasher, key),
            entries: self.entries,
            guard: self.guard,
        })
    }
}

impl<K: Hash + Eq + Clone> Store<K> for inline::Table<K> {
    type Cell = AtomicWord;

    const NEW_KEYS_PER_SWEEP: u64 = 16;

    fn find<'g, Q, S>(
        &'g self,
        hash: u64,
        key: &Q,
        context: &Context<'g, S>,
    ) -> Option<&'g AtomicWord>
    where
        Q: AsKey<K> + ?Sized,
        S: BuildHasher,
    {
        context.with_mover(|mover| {
            self.find(hash, |other| key.equivalent(other), mover, context.guard)
        })
    }

    fn publish<Q, S>(&self, hash: u64, key: &Q, context: &Context<'_, S>) -> bool
    where
        Q: AsKey<K> + ?Sized,
        S: BuildHasher,
    {
        context.with_mover(|mover| {
            self.publish(hash, |other| key.equivalent(other), || key.to_key(), mover)
        })
    }

    fn sweep(&self, cursor: &Cursor, mut reclaim: impl FnMut(&AtomicWord) -> bool, guard: &Guard) {
        self.sweep(cursor, |word| _ = reclaim(word), guard);
    }

    fn tidy<S: BuildHasher>(&self, context: &Context<'_, S>) {
        context.with_mover(|mover| self.tidy(mover));
    }
}

impl<K: Eq> Store<K> for Map<(K, ledger::Cell)> {
    type Cell = ledger::Cell;

    const NEW_KEYS_PER_SWEEP: u64 = 8;

    #[inline]
    fn find<'g, Q, S>(
        &'g self,
        hash: u64,
        key: &Q,
        context: &Context<'g, S>,
    ) -> Option<&'g ledger::Cell>
    where
        Q: AsKey<K> + ?Sized,
    {
        let guard = context.guard;
        let entry = self.find(
            top_half(hash),
            |(other, cell)| key.equivalent(other) && !cell.is_closed(guard),
            guard,
        );
        entry.map(|(_, cell)| cell)
    }

    fn publish<Q, S>(&self, hash: u64, key: &Q, context: &Context<'_, S>) -> bool
    where
        Q: AsKey<K> + ?Sized,
    {
        let (entry, guard) = ((key.to_key(), ledger::Cell::default()), context.guard);
        // Otherwise the caller would never find it, and publish for ever.
        assert!(key.equivalent(&entry.0), "a limiter's key must equal a copy of itself");
        self.insert(
            top_half(hash),
            entry,
            |(other, _), _| key.equivalent(other),
            |(_, cell)| cell.is_closed(guard),
            guard,
        )
    }

    fn sweep(
        &self,
        cursor: &Cursor,
        mut reclaim: impl FnMut(&ledger::Cell) -> bool,
        guard: &Guard,
    ) {
        self.sweep(cursor, |(_, cell)| reclaim(cell), guard);
    }

    fn tidy<S>(&self, context: &Context<'_, S>) {
        self.tidy(context.guard);
    }
}
