//! Making room for a new key.
//!
//! Entries are reclaimed only by calls that bring a new key, a stretch of the table at a time, and
//! only if they owe nothing. Keys that were seen once go first, since a flood consists of those.

use std::hash::{BuildHasher, Hash};

use crossbeam_utils::CachePadded;

use super::count::{EntryCount, HeldPlaces};
use super::table::KeyTable;
use crate::AsKey;
use crate::limit::state::{Decider, StateWord};
use crate::sync::{AtomicBool, AtomicU32, AtomicU64, MODEL, Relaxed};

const SECOND: u64 = 1_000_000_000;
/// An entry that has owed nothing for this long, and for four periods, has lapsed.
const LAPSE: u64 = 300 * SECOND;
/// Above this, `max_keys` is no practical bound on memory, and no flood will fill the table. Any
/// entry then goes a second after its debt is paid.
const MOST_KEYS_TO_FILL: usize = 1 << 24;
const ENTRIES_PER_SWEEP: u64 = 48;
/// While there is room, this is few enough that sweeps meet entries faster than keys add them.
const NEW_KEYS_PER_SWEEP: u64 = 8;
/// While there is room, a sweep that frees nothing is the last for this long.
const REST_AFTER_SWEEP: u64 = SECOND / 1000;
const NEW_KEYS_PER_LOOK_WHILE_RESTING: u64 = 32;

pub(super) struct Room {
    pub(super) count: EntryCount,
    cursor: CachePadded<AtomicU32>,
    resting_until: AtomicU64,
    /// A call has panicked, and may have left its new entry unseeded.
    has_orphans: AtomicBool,
}

/// This lives while a call may have an unseeded entry, and is forgotten unless that panics.
struct OrphanGuard<'a>(&'a Room);

impl Drop for OrphanGuard<'_> {
    fn drop(&mut self) {
        self.0.has_orphans.store(true, Relaxed);
    }
}

impl Room {
    pub(super) fn new(max_keys: usize) -> Self {
        let (cursor, resting_until, has_orphans) = Default::default();
        Self { count: EntryCount::new(max_keys), cursor, resting_until, has_orphans }
    }
}

impl<K: Hash + Eq + Clone, S: BuildHasher> KeyTable<K, S> {
    /// Gives a key that was not found an entry, and runs `operation` on that until it gives a
    /// result. `None` means that there is no room.
    #[inline]
    pub(super) fn add<Q: AsKey<K> + ?Sized, R>(
        &self,
        hash: u64,
        key: &Q,
        mut operation: impl FnMut(Decider<'_>) -> Option<R>,
    ) -> Option<R> {
        let (guard, mut result) = (OrphanGuard(&self.room), None);
        while result.is_none()
            && let Some(place) = self.take_place(hash)
        {
            result = self.insert(hash, key, || std::mem::forget(place), &mut operation);
            result = result.or_else(|| self.update(hash, key, &mut operation));
        }
        std::mem::forget(guard);
        result
    }

    /// Takes a place for a new key, if there is one or one can be freed.
    #[inline]
    fn take_place(&self, hash: u64) -> Option<HeldPlaces<'_>> {
        let Some(place) = self.room.count.take() else { return self.take_place_when_full() };
        let is_resting = self.room.resting_until.load(Relaxed) > 0;
        let every = if is_resting { NEW_KEYS_PER_LOOK_WHILE_RESTING } else { NEW_KEYS_PER_SWEEP };
        if !MODEL && (hash >> 34) & (every - 1) == 0 {
            self.reclaim_with_room();
        }
        Some(place)
    }

    #[inline(never)]
    fn reclaim_with_room(&self) {
        let (Room { count, resting_until, .. }, now) = (&self.room, self.settings.time.now());
        if now < resting_until.load(Relaxed) {
            return;
        }
        let is_bounded = count.max_keys() <= MOST_KEYS_TO_FILL;
        let since = now.checked_sub(if is_bounded { self.lapse() } else { SECOND });
        let has_freed = since.is_some() && self.reclaim(|_, _| since) > 0;
        let until = if has_freed { 0 } else { now.saturating_add(REST_AFTER_SWEEP) };
        resting_until.store(until, Relaxed);
    }

    #[inline(never)]
    fn take_place_when_full(&self) -> Option<HeldPlaces<'_>> {
        let now = self.settings.time.now();
        let (lapsed, mut are_all_regular) = (now.checked_sub(self.lapse()), true);
        let freed = self.reclaim(|word, _| {
            are_all_regular &= word.is_regular() || word.is_unseeded();
            if word.is_regular() { lapsed } else { Some(now) }
        });
        self.room.count.take_any().or_else(|| {
            // With no sign of a flood, the table is merely too small, and one regular has to go.
            if freed == 0 && are_all_regular {
                self.reclaim(|_, freed| (freed == 0).then_some(now));
            }
            self.room.count.take()
        })
    }

    fn lapse(&self) -> u64 {
        LAPSE.max(self.config().terms().period().saturating_mul(4))
    }

    /// Reclaims the entries of the next stretch that have been idle since the time that
    /// `idle_since` gives, and counts them. It is told that count so far.
    #[inline]
    fn reclaim(&self, mut idle_since: impl FnMut(&StateWord, usize) -> Option<u64>) -> usize {
        let Room { count, cursor, has_orphans, .. } = &self.room;
        let len @ 1.. = count.len() as u64 else { return 0 };
        // A stretch is a range of hashes, so it keeps its place when the table changes its size.
        let stretch = (ENTRIES_PER_SWEEP << u32::BITS) / ENTRIES_PER_SWEEP.max(len);
        let start = u64::from(cursor.fetch_add(stretch as u32, Relaxed));
        let (mut freed, has_orphans) = (count.holding(0), has_orphans.load(Relaxed));
        self.sweep(start..start + stretch, |state| {
            let is_killed = idle_since(state.word, freed.len).is_some_and(|it| state.reclaim(it))
                || (has_orphans && state.word.kill_unseeded());
            freed.len += usize::from(is_killed);
            is_killed
        });
        freed.len
    }
}
