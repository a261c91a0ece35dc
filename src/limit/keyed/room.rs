//! Making room for a new key.
//!
//! Entries are reclaimed only by calls that bring a new key, a stretch of the table at a time, and
//! only if they owe nothing. Keys that were seen once go first, since a flood consists of those.

use std::hash::{BuildHasher, Hash};

use crossbeam_utils::CachePadded;

use super::count::{EntryCount, HeldPlaces};
use super::table::KeyTable;
use crate::limit::state::{Decider, Settings, StateWord};
use crate::sync::{AtomicBool, AtomicU32, AtomicU64, MODEL, Relaxed};

const SECOND: u64 = 1_000_000_000;
/// An entry that has owed nothing for this long, and for four periods, has lapsed.
const LAPSE: u64 = 300 * SECOND;
/// Above this, `max_keys` is no practical bound on memory, and no flood will fill the table. Any
/// entry then goes a second after its debt is paid.
const MOST_KEYS_TO_FILL: usize = 1 << 24;
const ENTRIES_PER_SWEEP: u64 = 48;
/// While there is room. Few enough that sweeps meet entries faster than new keys add them.
const NEW_KEYS_PER_SWEEP: u64 = 8;
/// While there is room, a sweep that frees nothing is the last for this long.
const REST_AFTER_SWEEP: u64 = SECOND / 1000;
const NEW_KEYS_PER_LOOK_WHILE_RESTING: u64 = 32;

pub(super) struct Room {
    pub(super) count: EntryCount,
    cursor: CachePadded<AtomicU32>,
    resting_until: AtomicU64,
    /// The period of the limiter's quota.
    period: AtomicU64,
    /// A call has panicked, and may have left its new entry unseeded.
    has_orphans: AtomicBool,
}

/// Lives for as long as a call may have an unseeded entry, and is forgotten unless that panics.
struct OrphanGuard<'a>(&'a Room);

impl Drop for OrphanGuard<'_> {
    fn drop(&mut self) {
        self.0.has_orphans.store(true, Relaxed);
    }
}

impl Room {
    pub(super) fn new(max_keys: usize, period: u64) -> Self {
        let (cursor, resting_until, has_orphans) = Default::default();
        let (count, period) = (EntryCount::new(max_keys), AtomicU64::new(period));
        Self { count, cursor, resting_until, period, has_orphans }
    }

    pub(super) fn set_period(&self, period: u64) {
        self.period.store(period, Relaxed);
    }

    fn lapse(&self) -> u64 {
        LAPSE.max(self.period.load(Relaxed).saturating_mul(4))
    }

    /// Runs a call that may add an entry.
    #[inline(always)]
    pub(super) fn adding<R>(&self, call: impl FnOnce() -> R) -> R {
        let guard = OrphanGuard(self);
        let result = call();
        std::mem::forget(guard);
        result
    }

    /// A place for a new key, if there is one or one can be freed.
    #[inline]
    pub(super) fn take<K: Hash + Eq + Clone, S: BuildHasher>(
        &self,
        table: &KeyTable<K, S>,
        hash: u64,
        settings: &Settings,
    ) -> Option<HeldPlaces<'_>> {
        let Some(place) = self.count.take() else { return self.take_when_full(table, settings) };
        let is_resting = self.resting_until.load(Relaxed) > 0;
        let every = if is_resting { NEW_KEYS_PER_LOOK_WHILE_RESTING } else { NEW_KEYS_PER_SWEEP };
        if !MODEL && (hash >> 34) & (every - 1) == 0 {
            self.sweep_with_room(table, settings);
        }
        Some(place)
    }

    #[inline(never)]
    fn sweep_with_room<K: Hash + Eq + Clone, S: BuildHasher>(
        &self,
        table: &KeyTable<K, S>,
        settings: &Settings,
    ) {
        let now = settings.time.now();
        if now < self.resting_until.load(Relaxed) {
            return;
        }
        let is_bounded = self.count.max_keys() <= MOST_KEYS_TO_FILL;
        let since = now.checked_sub(if is_bounded { self.lapse() } else { SECOND });
        let has_freed = since.is_some() && self.sweep(table, settings, |_, _| since) > 0;
        let until = if has_freed { 0 } else { now.saturating_add(REST_AFTER_SWEEP) };
        self.resting_until.store(until, Relaxed);
    }

    #[inline(never)]
    fn take_when_full<K: Hash + Eq + Clone, S: BuildHasher>(
        &self,
        table: &KeyTable<K, S>,
        settings: &Settings,
    ) -> Option<HeldPlaces<'_>> {
        let now = settings.time.now();
        let (lapsed, mut are_all_regular) = (now.checked_sub(self.lapse()), true);
        let freed = self.sweep(table, settings, |word, _| {
            are_all_regular &= word.is_regular() || word.is_unseeded();
            if word.is_regular() { lapsed } else { Some(now) }
        });
        self.count.take_any().or_else(|| {
            // With no sign of a flood, the table is merely too small, and one regular has to go.
            if freed == 0 && are_all_regular {
                self.sweep(table, settings, |_, freed| (freed == 0).then_some(now));
            }
            self.count.take()
        })
    }

    /// Reclaims the entries of the next stretch that have been idle since the time that
    /// `idle_since` gives, and counts them. It is told that count so far.
    #[inline]
    fn sweep<K: Hash + Eq + Clone, S: BuildHasher>(
        &self,
        table: &KeyTable<K, S>,
        settings: &Settings,
        mut idle_since: impl FnMut(&StateWord, usize) -> Option<u64>,
    ) -> usize {
        let len = self.count.len() as u64;
        if len == 0 {
            return 0;
        }
        // A stretch is a range of hashes, so it keeps its place when the table changes its size.
        let stretch = (ENTRIES_PER_SWEEP << u32::BITS) / ENTRIES_PER_SWEEP.max(len);
        let start = u64::from(self.cursor.fetch_add(stretch as u32, Relaxed));
        let (mut freed, has_orphans) = (self.count.holding(0), self.has_orphans.load(Relaxed));
        table.sweep(start..start + stretch, settings, |state| {
            let reclaim = |since| Decider::new(settings, state).reclaim(since);
            let is_killed = idle_since(state.word, freed.len).is_some_and(reclaim)
                || (has_orphans && state.word.kill_unseeded());
            freed.len += usize::from(is_killed);
            is_killed
        });
        freed.len
    }
}
