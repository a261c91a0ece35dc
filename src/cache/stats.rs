//! Counting hits, misses and evictions without making threads contend.

use super::RemovalCause;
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
}

impl CacheStats {
    /// Calls of `get`, `read` and the loading methods that found a value at once.
    pub fn hits(&self) -> u64 {
        self.hits
    }

    /// Calls of those that did not.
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
}

pub(super) struct Counters(Tally<4>);

enum Count {
    Hits,
    Misses,
    Evictions,
    Expirations,
}

impl Default for Counters {
    fn default() -> Self {
        Self(Tally::new(256))
    }
}

impl Counters {
    pub(super) fn count_lookup(&self, is_hit: bool) {
        self.0.add_one(if is_hit { Count::Hits } else { Count::Misses } as usize);
    }

    pub(super) fn count_removal(&self, cause: RemovalCause) {
        match cause {
            RemovalCause::Evicted => self.0.add_one(Count::Evictions as usize),
            RemovalCause::Expired => self.0.add_one(Count::Expirations as usize),
            RemovalCause::Removed | RemovalCause::Replaced => {}
        }
    }

    pub(super) fn sum(&self) -> CacheStats {
        let [hits, misses, evictions, expirations] = self.0.sums();
        CacheStats { hits, misses, evictions, expirations }
    }
}
