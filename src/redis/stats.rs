//! What a store has counted.

use std::sync::atomic::AtomicU64;

/// A [`Store`](super::Store)'s counts in this process, since it connected.
///
/// ```no_run
/// # fn example(store: millpond::redis::Store) {
/// let stats = store.stats();
/// println!("{} outages, and {} decisions without Redis", stats.outages, stats.fallbacks);
/// # }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoreStats {
    /// Calls that Redis answered.
    pub calls: u64,
    /// Calls that got no answer, or were not sent because of an outage.
    pub failures: u64,
    /// Decisions that an outage policy made, one for each limit.
    pub fallbacks: u64,
    /// Decisions that were denied because too many calls were waiting.
    pub overloads: u64,
    /// How often a server went down, or keys turned out to have none.
    pub outages: u64,
    /// How many of those outages are not over.
    pub ongoing_outages: u64,
}

#[derive(Default)]
pub(super) struct StoreCounts {
    pub(super) calls: AtomicU64,
    pub(super) failures: AtomicU64,
    pub(super) fallbacks: AtomicU64,
    pub(super) overloads: AtomicU64,
    pub(super) outages: AtomicU64,
}
