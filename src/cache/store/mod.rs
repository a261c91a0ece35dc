//! The cache behind its public face. Keys arrive here already hashed.
//!
//! The table decides what is in the cache: a lookup, an insertion or a removal takes effect with
//! one access to it. Everything else follows in the same call's [`Edit`](edit::Edit): the counts,
//! the shards' lists, and evictions. Every configuration takes the same path, on which an option
//! that is off costs a test. Its work is marked as a `cold_path`, since few options are on at once.
//!
//! A stalled thread may own a shard for any length of time, and nobody waits for it:
//! - An insertion uses another shard, or adds some if all are owned.
//! - A removal leaves the owner a tombstone, and drops the key and value as usual.
//! - An eviction finds that shard's old entries by sampling the table.
//!
//! The store's methods are split by job. Each of these files uses only those before it: [`shards`],
//! [`notices`], [`edit`], [`evict`], [`maintain`], [`read`], [`mod@write`], and then [`load`],
//! [`reload`] and [`walk`].

mod edit;
mod evict;
#[cfg(any(millpond_loom, millpond_freeze))]
#[path = "../../../loom-tests/cache_hooks.rs"]
mod hooks;
mod load;
mod maintain;
mod notices;
mod read;
mod reload;
mod shards;
mod waiters;
mod walk;
mod write;

pub(crate) use load::{Load, Role, while_loading};
pub(crate) use notices::Notices;
pub(crate) use reload::Due;
use waiters::Flights;
pub(crate) use waiters::{LoadResult, Waiter};
pub(crate) use write::Lifetime;

use super::entry::{Entries, EntryRef, RemovedEntry, word};
use super::expiry::{Expiry, NO_TIME, Schedule};
use super::policy::Policy;
use super::recency::{Probation, Ticks};
use super::settings::CacheSettings;
use super::stats::Counters;
use crate::cpu::cold_path;
use crate::sync::{AtomicBool, AtomicU16, AtomicU64, AtomicUsize, MODEL, Relaxed, SeqCst};
use crate::table::UsageChange;

const HOMES: usize = if MODEL { 2 } else { 256 };

pub(crate) struct CacheStore<K, V> {
    entries: Entries<K, V>,
    /// Each thread's number leads to its shard here.
    homes: [AtomicU16; HOMES],
    capacity: AtomicUsize,
    /// While this is set, every use moves its entry, and all entries go to the first shard.
    is_exact: AtomicBool,
    /// This is set for good by times, statistics or an exact order, so a hit tests them in one
    /// load.
    has_hit_options: AtomicBool,
    ticks: Ticks,
    probation: Option<Box<Probation>>,
    pub(super) expiry: Expiry,
    schedule: Schedule,
    flights: Flights<V>,
    /// This many calls of `retain` have begun. A reload that one of them overlaps is not stored.
    retains: AtomicU64,
    pub(super) counters: Option<Counters>,
    pub(super) settings: CacheSettings<K, V>,
}

impl<K, V> CacheStore<K, V> {
    pub(super) fn new(capacity: usize, settings: CacheSettings<K, V>) -> Self {
        let entries = Entries::new();
        let (shards, is_exact) = (entries.pools().count(), settings.policy.is_exact(capacity));
        Self {
            entries,
            homes: std::array::from_fn(|index| AtomicU16::new((index % shards) as u16)),
            capacity: AtomicUsize::new(capacity),
            is_exact: AtomicBool::new(is_exact),
            has_hit_options: AtomicBool::new(settings.is_timed() || settings.has_stats || is_exact),
            ticks: Ticks::default(),
            probation: (settings.policy == Policy::ScanResistant).then(Box::default),
            expiry: Expiry::new(&settings),
            schedule: Schedule::default(),
            flights: Flights::default(),
            retains: AtomicU64::new(0),
            counters: settings.has_stats.then(Counters::default),
            settings,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn weight(&self) -> usize {
        let weight = || self.entries.usage.weight_after(&UsageChange::default()).max(0).try_into();
        if self.settings.weigher.is_some() { weight().unwrap_or(usize::MAX) } else { self.len() }
    }

    pub(super) fn capacity(&self) -> usize {
        // Unmodelled (SeqCst): see `fence_after_update`.
        self.capacity.load(SeqCst)
    }

    #[inline(always)]
    fn is_over(&self, change: &UsageChange) -> bool {
        let (usage, capacity) = (&self.entries.usage, self.capacity());
        usage.len_after(change) > capacity.min(Entries::<K, V>::MAX_LEN) as i64
            || self.settings.weigher.is_some() && usage.weight_after(change) > capacity as i128
    }

    /// Tells this store's loads from another's.
    pub(crate) fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    fn is_exact(&self) -> bool {
        self.is_exact.load(Relaxed)
    }

    /// Makes hits look at times, as the caller is about to give an entry a deadline.
    fn start_timing(&self) {
        for flag in [&self.has_hit_options, &self.expiry.is_timed] {
            if !flag.load(Relaxed) {
                flag.store(true, Relaxed);
            }
        }
    }

    /// Reads the clock, which may be the user's, if entries may have deadlines.
    #[inline(always)]
    pub(crate) fn now(&self) -> u64 {
        if self.expiry.is_timed() { self.expiry.now() } else { NO_TIME }
    }

    /// Gives the entry's weight, or zero if there is no weigher.
    #[inline]
    fn weight_of(&self, entry: &RemovedEntry<'_, K, V>) -> u64 {
        if self.settings.weigher.is_none() {
            return 0;
        }
        cold_path();
        entry.node().word(word::WEIGHT, false).map_or(0, |word| word.load(Relaxed))
    }

    /// Says whether an entry that has a value has not expired. It may run a user's clock.
    fn is_live(&self, entry: EntryRef<'_, K, V>) -> bool {
        self.expiry.is_live(entry, self.now(), false)
    }
}
