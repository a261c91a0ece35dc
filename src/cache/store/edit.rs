//! One call's changes to the table, with the counts and lists that follow from them.
//!
//! An edit owns one shard. The only user code that it runs is `Eq` on keys with equal hashes, before
//! it has changed anything. Listeners and destructors run once it has let go and put the counts
//! right, so they may panic or call the cache.
#![allow(unsafe_code)]

use super::CacheStore;
use super::notices::Notices;
use super::shards::TOMBSTONES_PER_VISIT;
use crate::cache::entry::{EntryRef, RemovedEntry, ValueGuard};
use crate::cache::expiry::NO_TIME;
use crate::cache::policy::RemovalCause;
use crate::cache::recency::{Departure, ShardGuard};
use crate::cpu::cold_path;
use crate::table::UsageChange;

pub(super) struct Edit<'s, K, V> {
    pub(super) store: &'s CacheStore<K, V>,
    pub(super) shard: ShardGuard<'s, K, V>,
    /// The call began at this time, if entries expire. A user's clock must not run during the edit.
    pub(super) now: u64,
    pub(super) change: UsageChange,
    /// If this is set, a listener or the caller wants what leaves, so that is retired only later.
    pub(super) keeps_departures: bool,
}

impl<'s, K, V> Edit<'s, K, V> {
    #[inline(always)]
    pub(super) fn new(store: &'s CacheStore<K, V>, now: u64) -> Self {
        let (shard, keeps_departures) = (store.own_shard(), store.settings.listener.is_some());
        Self { store, shard, now, change: UsageChange::default(), keeps_departures }
    }

    /// Gives up its shard for this one, unless another thread has that.
    pub(super) fn switch_to(&mut self, index: u16) -> bool {
        let Some(mut other) = self.store.try_own(index) else { return false };
        other.free_tombstones(TOMBSTONES_PER_VISIT);
        std::mem::swap(&mut other.state().departures, &mut self.shard.state().departures);
        self.store.leave(std::mem::replace(&mut self.shard, other));
        true
    }

    /// Adds the edit's change to the counts, and says whether one that the capacity limits grew.
    pub(super) fn report(&mut self) -> bool {
        !self.change.is_empty() && self.store.entries.usage.report(std::mem::take(&mut self.change))
    }

    /// Takes an entry that has a value out of the table, unless another call has.
    pub(super) fn remove(&mut self, entry: EntryRef<'_, K, V>, cause: RemovalCause) -> bool {
        assert!(entry.header().place().has_value(), "only its loader retires it");
        let removed = self.store.entries.at(entry.hash()).take_out(entry.number());
        removed.map(|removed| self.unlist(entry, removed, cause)).is_some()
    }

    /// Accounts for an entry that this call took out of the table, wherever that is listed.
    #[inline(always)]
    pub(super) fn unlist(
        &mut self,
        entry: EntryRef<'_, K, V>,
        removed: RemovedEntry<'s, K, V>,
        cause: RemovalCause,
    ) {
        let is_free = self.shard.withdraw(entry.header());
        self.dismiss(removed, cause, !is_free);
    }

    /// Accounts for an entry that this call took out of the table, and off its list unless it
    /// `becomes_tombstone`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn dismiss(
        &mut self,
        entry: RemovedEntry<'s, K, V>,
        mut cause: RemovalCause,
        becomes_tombstone: bool,
    ) {
        let (store, weight) = (self.store, self.store.weight_of(&entry));
        self.change.add(UsageChange::of(-1, weight));
        if self.keeps_departures || store.counters.is_some() {
            cold_path();
            if store.schedule.is_due(self.now)
                && !store.expiry.is_live(entry.node(), self.now, false)
            {
                cause = RemovalCause::Expired;
            }
            if let Some(counters) = &store.counters {
                counters.count_removal(cause);
            }
            if self.keeps_departures {
                let departure = Departure { number: entry.number(), cause, becomes_tombstone };
                return self.shard.state().departures.push(departure);
            }
        }
        self.shard.0.retire(entry, weight, becomes_tombstone);
    }

    /// Reports, lets go, and only then runs the listener and the destructors.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn finish(mut self) {
        if self.keeps_departures && !self.shard.state().departures.is_empty() {
            cold_path();
            let mut notices = self.store.notices();
            return self.defer_to(&mut notices);
        }
        self.report();
        self.store.summarize(&mut self.shard);
        self.store.reclaim(self.shard);
    }

    /// Reports and lets go, and leaves the listener and the destructors for later.
    #[inline]
    pub(super) fn defer_to(mut self, notices: &mut Notices<'s, K, V>) {
        self.report();
        // SAFETY: `dismiss` put each there in place of retiring it, as S5 asks.
        unsafe { notices.add(&mut self.shard.state().departures) };
        if self.shard.index() == self.store.home() {
            self.store.summarize(&mut self.shard);
        } else {
            self.store.leave(self.shard);
        }
    }

    /// Leaves the user code to the caller's notices, or runs it if there are none.
    #[inline]
    pub(super) fn end(self, notices: Option<&mut Notices<'s, K, V>>) {
        match notices {
            Some(notices) => self.defer_to(notices),
            None => self.finish(),
        }
    }
}

impl<K, V> CacheStore<K, V> {
    /// Removes an entry that has a value, and drops that unless another call is reading it. Returns
    /// false if another call removed it first.
    #[inline(never)]
    pub(super) fn remove_entry(&self, entry: ValueGuard<'_, K, V>, cause: RemovalCause) -> bool {
        let mut edit = Edit::new(self, NO_TIME);
        let is_removed = edit.remove(entry.node(), cause);
        // This call's own hazard would keep the value from being dropped.
        drop(entry);
        if edit.keeps_departures {
            let mut notices = self.notices();
            notices.drops_at_once = true;
            edit.defer_to(&mut notices);
        } else {
            edit.shard.0.drop_at_once();
            edit.finish();
        }
        is_removed
    }

    /// Sees to it that a loading entry is never filled, and takes it out of the table. Returns false
    /// if it has a value.
    #[cold]
    pub(super) fn cancel_load(&self, entry: EntryRef<'_, K, V>) -> bool {
        let is_cancelled = entry.header().cancel();
        if is_cancelled {
            // Its loader retires it (E).
            let _ = self.entries.at(entry.hash()).take_out(entry.number());
        }
        is_cancelled
    }
}
