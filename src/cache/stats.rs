//! Counting hits, evictions and loads without making threads contend.

use std::time::Duration;

use super::policy::RemovalCause;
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CacheStats {
    hits: u64,
    misses: u64,
    evictions: u64,
    expirations: u64,
    loads: u64,
    failed_loads: u64,
    refreshes: u64,
    load_time: Duration,
}

impl CacheStats {
    /// Calls of `get`, `get_ref`, `read` and the loading methods that found a value, even one that
    /// was due for a refresh. A batch counts once for each distinct key.
    pub fn hits(&self) -> u64 {
        self.hits
    }

    /// Calls of those that did not, whether they then loaded, waited or returned.
    pub fn misses(&self) -> u64 {
        self.misses
    }

    /// Entries that were removed to make room.
    pub fn evictions(&self) -> u64 {
        self.evictions
    }

    /// Entries that were removed because their time was up.
    pub fn expirations(&self) -> u64 {
        self.expirations
    }

    /// Runs of a loader that have ended, in any way. A batch is one run.
    pub fn loads(&self) -> u64 {
        self.loads
    }

    /// Those of them that returned an error, panicked or were cancelled.
    pub fn failed_loads(&self) -> u64 {
        self.failed_loads
    }

    /// Reloads of an entry that were begun because it had come due.
    pub fn refreshes(&self) -> u64 {
        self.refreshes
    }

    /// The time that those runs of a loader took together, by the cache's clock.
    pub fn load_time(&self) -> Duration {
        self.load_time
    }
}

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
        let [hits, misses, evictions, expirations, loads, failed_loads, refreshes, nanos] =
            self.0.sums();
        let load_time = Duration::from_nanos(nanos);
        CacheStats {
            hits,
            misses,
            evictions,
            expirations,
            loads,
            failed_loads,
            refreshes,
            load_time,
        }
    }
}
