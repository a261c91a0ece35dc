//! Counting hits, evictions and loads without making threads contend.

use std::time::Duration;

use super::policy::RemovalCause;
use crate::debug::debug_fields;
use crate::sync::Tally;

/// What a cache has done since it was built.
///
/// ```
/// let cache = millpond::Cache::builder(10).stats().build();
/// cache.insert(1, "one");
/// cache.get(&1);
/// cache.get(&2);
/// let stats = cache.stats().expect("they were asked for");
/// assert_eq!((stats.hits(), stats.misses()), (1, 1));
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct CacheStats([u64; 8]);

impl CacheStats {
    /// Calls of `get`, `get_ref`, `read` and the loading methods that found a value, even one that
    /// was due for a refresh. A batch counts once for each distinct key.
    pub fn hits(&self) -> u64 {
        self.0[Statistic::Hits as usize]
    }

    /// Calls of those that did not, whether they then loaded, waited or returned.
    pub fn misses(&self) -> u64 {
        self.0[Statistic::Misses as usize]
    }

    /// Entries that were removed to make room.
    pub fn evictions(&self) -> u64 {
        self.0[Statistic::Evictions as usize]
    }

    /// Entries that were removed because their time was up.
    pub fn expirations(&self) -> u64 {
        self.0[Statistic::Expirations as usize]
    }

    /// Runs of a loader that have ended, in any way. A batch is one run.
    pub fn loads(&self) -> u64 {
        self.0[Statistic::Loads as usize]
    }

    /// Those of them that returned an error, panicked or were cancelled.
    pub fn failed_loads(&self) -> u64 {
        self.0[Statistic::FailedLoads as usize]
    }

    /// Reloads of an entry that were begun because it had come due.
    pub fn refreshes(&self) -> u64 {
        self.0[Statistic::Refreshes as usize]
    }

    /// The time that those runs of a loader took together, by the cache's clock.
    pub fn load_time(&self) -> Duration {
        Duration::from_nanos(self.0[Statistic::LoadNanos as usize])
    }
}

debug_fields!(CacheStats, |it| {
    hits: it.hits(),
    misses: it.misses(),
    evictions: it.evictions(),
    expirations: it.expirations(),
    loads: it.loads(),
    failed_loads: it.failed_loads(),
    refreshes: it.refreshes(),
    load_time: it.load_time(),
});

pub(crate) struct Counters(Tally<8>);

enum Statistic {
    Hits,
    Misses,
    Evictions,
    Expirations,
    Loads,
    FailedLoads,
    Refreshes,
    LoadNanos,
}

impl Default for Counters {
    fn default() -> Self {
        Self(Tally::new(256))
    }
}

impl Counters {
    #[inline]
    pub(crate) fn count_lookup(&self, is_hit: bool) {
        self.0.add_one(if is_hit { Statistic::Hits } else { Statistic::Misses } as usize);
    }

    #[inline]
    pub(crate) fn count_removal(&self, cause: RemovalCause) {
        match cause {
            RemovalCause::Evicted => self.0.add_one(Statistic::Evictions as usize),
            RemovalCause::Expired => self.0.add_one(Statistic::Expirations as usize),
            RemovalCause::Removed | RemovalCause::Replaced => {}
        }
    }

    #[inline]
    pub(crate) fn count_load(&self, nanos: u64, has_failed: bool) {
        self.0.add_one(Statistic::Loads as usize);
        if has_failed {
            self.0.add_one(Statistic::FailedLoads as usize);
        }
        self.0.add(Statistic::LoadNanos as usize, nanos);
    }

    pub(crate) fn count_refresh(&self) {
        self.0.add_one(Statistic::Refreshes as usize);
    }

    pub(crate) fn sum(&self) -> CacheStats {
        CacheStats(self.0.sums())
    }
}
