//! Visiting every entry.

use std::collections::HashMap;

use super::CacheStore;
use super::edit::Edit;
use crate::cache::entry::{EntryRef, value_of};
use crate::cache::expiry::{Expiry, NO_TIME};
use crate::cache::policy::RemovalCause;
use crate::cache::recency::Stamp;
use crate::sync::{SeqCst, fence_after_update};
use crate::table::{DefaultHashBuilder, Number};

impl<K: Eq, V> CacheStore<K, V> {
    fn for_each_entry(&self, visit: impl FnMut(EntryRef<'_, K, V>)) {
        self.entries.for_each(|a, b| a.key == b.key, visit);
    }

    /// Visits each key at most once, and every key that has a live value throughout.
    pub(crate) fn for_each(&self, mut visit: impl FnMut(EntryRef<'_, K, V>, &V)) {
        self.for_each_entry(|entry| {
            if let Some(value) = value_of(entry).filter(|_| self.is_live(entry)) {
                visit(entry, value);
            }
        });
    }

    /// Removes the entries that `keep` rejects, and keeps loads and reloads from being stored, as it
    /// cannot see their values.
    pub(crate) fn retain(&self, mut keep: impl FnMut(&K, &V) -> bool) {
        // Unmodelled (SeqCst): see `fence_after_update`.
        self.retains.fetch_add(1, SeqCst);
        // Unmodelled (fence): the walk's hazards fence too.
        fence_after_update();
        self.for_each_entry(|entry| {
            let cause = match value_of(entry) {
                None if self.cancel_load(entry) => return,
                _ if !self.is_live(entry) => RemovalCause::Expired,
                _ if Expiry::is_being_replaced(entry) => RemovalCause::Removed,
                _ if value_of(entry).is_some_and(|value| keep(&entry.key, value)) => return,
                _ => RemovalCause::Removed,
            };
            let mut edit = Edit::new(self, NO_TIME);
            let is_removed = edit.remove(entry, cause);
            edit.finish();
            // An update or a reload may have made the value that replaced it from older data.
            if !is_removed {
                let key = (&entry.key, entry.hash());
                self.remove(key, true, |value| (!keep(&entry.key, value)).then_some(()));
            }
        });
        self.trim();
    }

    /// Gives what `copy` makes of each entry. They come most recent first if the policy is exact,
    /// or as far as it knows if `sorts`.
    pub(crate) fn copies<R>(
        &self,
        sorts: bool,
        mut copy: impl FnMut(EntryRef<'_, K, V>, &V) -> R,
    ) -> Vec<R> {
        let mut copies = Vec::new();
        if !sorts && !self.is_exact() {
            self.for_each(|entry, value| copies.push(copy(entry, value)));
            return copies;
        }
        let (ranks, mut ranked) = (self.ranks(), Vec::new());
        self.for_each(|entry, value| {
            let stamp = Stamp::load(&entry.header().stamp);
            // An entry that has been hit is filed under an earlier tick than its stamp shows.
            let (filed, rank) =
                ranks.get(&entry.number()).copied().unwrap_or((u64::MAX, usize::MAX));
            let is_hit = stamp.uses() > 0 || filed == u64::MAX;
            let tick = if is_hit { stamp.tick(self.ticks.now()) } else { filed };
            ranked.push(((tick, is_hit, rank), copy(entry, value)));
        });
        ranked.sort_unstable_by_key(|&(order, _)| std::cmp::Reverse(order));
        copies.extend(ranked.into_iter().map(|(_, copy)| copy));
        copies
    }

    /// Gives the tick and position of each node in the lists of the shards that are free. Within a
    /// tick, the first shard's count as the newest.
    pub(super) fn ranks(&self) -> HashMap<Number, (u64, usize), DefaultHashBuilder> {
        let mut ranks = HashMap::default();
        for index in (0..self.entries.pools().count() as u16).rev() {
            let Some(mut shard) = self.try_own(index) else { continue };
            shard
                .numbers()
                .for_each(|(number, tick)| _ = ranks.insert(number, (tick, ranks.len())));
        }
        ranks
    }
}
