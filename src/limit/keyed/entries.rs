//! A table of states, and the room that it has. The keys have one, and so have the shared budgets.
//!
//! - **K1** A new entry is published unseeded. Only then is the clock read and the entry charged, as
//!   reclaiming erases the evidence that a sleeper's time is stale.

use std::hash::{BuildHasher, Hash};

use super::room::Room;
use super::table::KeyTable;
use crate::AsKey;
use crate::limit::algorithm::{Config, Debt};
use crate::limit::state::{Decider, Seed, Settings, StateRef, Version};

#[repr(C)]
pub(super) struct Entries<K, S> {
    pub(super) table: KeyTable<K, S>,
    pub(super) room: Room,
}

/// One call's way to its entry.
pub(super) struct Lookup<'a, Q: ?Sized, F> {
    pub(super) settings: &'a Settings,
    pub(super) key: &'a Q,
    pub(super) hash: u64,
    pub(super) plan: Option<&'a Config>,
    /// This gives the debt that a new entry starts from.
    pub(super) inherited: F,
}

/// All `max_keys` entries are in use.
pub(super) struct NoRoom;

impl<Q: ?Sized, F: Fn() -> Option<Debt>> Lookup<'_, Q, F> {
    #[inline(always)]
    fn apply<R>(&self, state: StateRef<'_>, operation: impl FnOnce(Decider<'_>) -> R) -> R {
        let debt = state.word.is_unseeded().then(&self.inherited);
        let seed = match &debt {
            None => Seed::Unknown,
            Some(None) => Seed::Nothing,
            Some(Some(debt)) => Seed::Inherited(debt),
        };
        operation(Decider::new(self.settings, state).bringing(self.plan).seeded_with(seed))
    }
}

impl<K: Hash + Eq + Clone, S: BuildHasher> Entries<K, S> {
    pub(super) fn new(config: Config, max_keys: usize, hasher: S) -> Self {
        let room = Room::new(max_keys, config.terms().period());
        Self { table: KeyTable::new(Version::first(config), hasher), room }
    }

    /// Runs `operation` on the key's entry, if it has one.
    #[inline]
    pub(super) fn on_entry<Q: AsKey<K> + ?Sized, R>(
        &self,
        lookup: &Lookup<'_, Q, impl Fn() -> Option<Debt>>,
        mut operation: impl FnMut(Decider<'_>) -> Option<R>,
    ) -> Option<R> {
        let on_state = |state: StateRef<'_>| lookup.apply(state, &mut operation);
        self.table.update(lookup.hash, lookup.key, lookup.settings, on_state)
    }

    /// Publishes an entry and runs `operation` on it (K1). `None` means: look the key up again.
    /// The caller is [`adding`](Room::adding) until it has an answer.
    #[inline(always)]
    pub(super) fn on_new_entry<Q: AsKey<K> + ?Sized, R>(
        &self,
        lookup: &Lookup<'_, Q, impl Fn() -> Option<Debt>>,
        operation: impl FnOnce(Decider<'_>) -> Option<R>,
    ) -> Result<Option<R>, NoRoom> {
        let Lookup { settings, key, hash, .. } = *lookup;
        let place = self.room.take(&self.table, hash, settings).ok_or(NoRoom)?;
        Ok(self.table.insert(
            hash,
            key,
            settings,
            || std::mem::forget(place),
            #[inline(always)]
            |state| lookup.apply(state, operation),
        ))
    }

    /// Runs `operation` on the key's entry, which is made if need be.
    #[inline(never)]
    pub(super) fn on_own_entry<Q: AsKey<K> + ?Sized, R>(
        &self,
        lookup: &Lookup<'_, Q, impl Fn() -> Option<Debt>>,
        operation: impl Fn(Decider<'_>) -> Option<R>,
    ) -> Result<R, NoRoom> {
        self.room.adding(|| {
            loop {
                if let Some(result) = self.on_entry(lookup, &operation) {
                    return Ok(result);
                }
                if let Some(result) = self.on_new_entry(lookup, &operation)? {
                    return Ok(result);
                }
            }
        })
    }
}
