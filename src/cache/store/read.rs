//! Looking entries up.

use equivalent::Equivalent;

use super::CacheStore;
use crate::cache::entry::{EntryGuard, EntryLocation, EntryRef, OwnedEntry, ValueGuard};
use crate::cache::expiry::NO_TIME;
use crate::cache::policy::RemovalCause;
use crate::cache::recency::Stamp;
use crate::sync::{Relaxed, maintenance_is_due};

/// A key has one of these in the table.
pub(super) enum Found<'s, K, V> {
    /// The entry's value was live at this time.
    Value(ValueGuard<'s, K, V>, u64),
    Loading(EntryGuard<'s, K, V>),
    Nothing,
}

impl<K, V> CacheStore<K, V> {
    /// Gives the key's entry if it has a live value, and the time by which it does. `is_use` says
    /// whether this counts as a use, and in the statistics.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn look_up<Q: Equivalent<K> + ?Sized>(
        &self,
        key: &Q,
        hash: u32,
        is_use: bool,
    ) -> Option<(ValueGuard<'_, K, V>, u64)> {
        if maintenance_is_due() {
            self.maintain(is_use);
        }
        if let Found::Value(entry, now) = self.find(key, &self.entries.at(hash), NO_TIME, is_use) {
            return Some((entry, now));
        } else if let Some(counters) = self.counters.as_ref().filter(|_| is_use) {
            counters.count_lookup(false);
        }
        None
    }

    /// Finds the key's entry, and reads the clock if it needs to and `now` is unknown. A use counts
    /// as a hit, and restarts the time to idle.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn find<'s, Q: Equivalent<K> + ?Sized>(
        &'s self,
        key: &Q,
        location: &EntryLocation<'s, K, V>,
        mut now: u64,
        is_use: bool,
    ) -> Found<'s, K, V> {
        let Some(entry) = location.find(|entry| key.equivalent(&entry.key)) else {
            return Found::Nothing;
        };
        let mut entry = match ValueGuard::new(entry) {
            Ok(entry) => entry,
            Err(loading) => return Found::Loading(loading),
        };
        // This comes after the entry, which may be the first that has a deadline.
        if self.has_hit_options.load(Relaxed) {
            if self.expiry.is_timed() {
                now = self.expiry.now_unless_known(now);
                if !self.expiry.is_live(entry.node(), now, is_use) {
                    let hash = location.hash();
                    drop(entry);
                    let find = move || self.find_after_expiry(key, hash, now, is_use);
                    let Some(Ok(live)) = self.entries.out_of_line(find).map(ValueGuard::new) else {
                        return Found::Nothing;
                    };
                    entry = live;
                }
                self.expire_in_passing(now);
            }
            if let Some(counters) = self.counters.as_ref().filter(|_| is_use) {
                counters.count_lookup(true);
            }
            if is_use && self.is_exact() && self.move_to_front(entry.node()) {
                return Found::Value(entry, now);
            }
        }
        if is_use {
            Stamp::touch(&entry.node().header().stamp, self.ticks.now());
        }
        Found::Value(entry, now)
    }

    /// Removes the key's expired entry, or gives one that replaced it before its time was up. A load
    /// that it finds began during the call, which may then count as earlier.
    #[cold]
    fn find_after_expiry<Q: Equivalent<K> + ?Sized>(
        &self,
        key: &Q,
        hash: u32,
        now: u64,
        is_use: bool,
    ) -> Option<EntryGuard<'_, K, V>> {
        loop {
            let entry = self.entries.at(hash).find(|entry| key.equivalent(&entry.key))?;
            let entry = ValueGuard::new(entry).ok()?;
            if self.expiry.is_live(entry.node(), now, is_use) {
                return Some(entry.into_guard());
            }
            self.remove_entry(entry, RemovalCause::Expired);
        }
    }

    /// Notes the use by a loading call that has counted as a miss, and then finds a value after
    /// all.
    pub(super) fn note_use(&self, entry: EntryRef<'_, K, V>) {
        if !(self.is_exact() && self.move_to_front(entry)) {
            Stamp::touch(&entry.header().stamp, self.ticks.now());
        }
    }

    /// Makes the entry the first shard's newest, unless a shard that this needs is owned.
    #[inline(never)]
    fn move_to_front(&self, entry: EntryRef<'_, K, V>) -> bool {
        let Some(mut first) = self.try_own(0) else { return false };
        match entry.header().place().shard() {
            0 => first.move_to_front(entry, None, self.ticks.now()),
            index => {
                let Some(mut other) = self.try_own(index) else { return false };
                first.move_to_front(entry, Some(&mut other), self.ticks.now());
                self.summarize(&mut other);
            }
        }
        self.summarize(&mut first);
        true
    }

    pub(crate) fn to_owned(&self, entry: EntryRef<'_, K, V>) -> OwnedEntry<K, V> {
        self.entries.to_owned(entry)
    }
}
