//! Counting hits, misses and evictions without making threads contend.

use crossbeam_utils::CachePadded;

use super::RemovalCause;
use crate::sync::{AtomicU64, Relaxed, home};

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

/// A power of two of stripes, of which each thread writes to one.
pub(super) struct Counters(Box<[CachePadded<Stripe>]>);

#[derive(Default)]
struct Stripe {
    hits: AtomicU64,
    misses: AtomicU64,
    evictions: AtomicU64,
    expirations: AtomicU64,
}

impl Counters {
    pub(super) fn new(stripes: usize) -> Self {
        Self((0..stripes).map(|_| CachePadded::default()).collect())
    }

    fn stripe(&self) -> &Stripe {
        &self.0[home() & (self.0.len() - 1)]
    }

    pub(super) fn count_lookup(&self, is_hit: bool) {
        let stripe = self.stripe();
        if is_hit { &stripe.hits } else { &stripe.misses }.fetch_add(1, Relaxed);
    }

    pub(super) fn count_removal(&self, cause: RemovalCause) {
        match cause {
            RemovalCause::Evicted => _ = self.stripe().evictions.fetch_add(1, Relaxed),
            RemovalCause::Expired => _ = self.stripe().expirations.fetch_add(1, Relaxed),
            RemovalCause::Removed | RemovalCause::Replaced => {}
        }
    }

    pub(super) fn sum(&self) -> CacheStats {
        let sum = |count: fn(&Stripe) -> &AtomicU64| {
            self.0.iter().map(|stripe| count(stripe).load(Relaxed)).sum()
        };
        CacheStats {
            hits: sum(|stripe| &stripe.hits),
            misses: sum(|stripe| &stripe.misses),
            evictions: sum(|stripe| &stripe.evictions),
            expirations: sum(|stripe| &stripe.expirations),
        }
    }
}
