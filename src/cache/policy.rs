//! Which entry leaves a full cache, and why an entry left.

/// How a full cache chooses what to evict.
///
/// ```
/// use millpond::{Cache, Policy};
///
/// let cache = Cache::builder(1000).policy(Policy::ScanResistant).build();
/// cache.insert("key", 1);
/// assert_eq!(cache.get("key"), Some(1));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Policy {
    /// Evicts the least recently used entry, with time measured in ticks of 1/32 of the cache's
    /// turnover. A hit writes to its entry at most once a tick, and moves nothing. While the
    /// capacity is 256 or less it is [`ExactLru`](Self::ExactLru).
    #[default]
    Lru,
    /// Evicts the least recently used entry, exactly so when calls do not overlap. Every use moves
    /// its entry on one list, so this does not scale with cores.
    ExactLru,
    /// New entries are on probation until they are used again, so a scan or a loop does not flush
    /// the entries that matter. Hits cost what they do under `Lru`. A history of evicted keys
    /// takes 6 to 12 bytes an entry.
    ScanResistant,
}

impl Policy {
    const LEAST_LAZY_CAPACITY: usize = if crate::sync::MODEL { 1 } else { 257 };

    pub(crate) fn is_exact(self, capacity: usize) -> bool {
        self == Self::ExactLru || (self == Self::Lru && capacity < Self::LEAST_LAZY_CAPACITY)
    }
}

/// Why an entry left the cache.
///
/// ```
/// use millpond::{Cache, RemovalCause};
/// use std::sync::mpsc;
///
/// let (sender, removals) = mpsc::channel();
/// let cache = Cache::builder(1).listener(move |&key: &u32, _: &(), cause| sender.send((key, cause)).unwrap()).build();
/// cache.insert(1, ());
/// cache.insert(2, ());
/// assert_eq!(removals.try_recv(), Ok((1, RemovalCause::Evicted)));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RemovalCause {
    /// A call asked for it: `remove`, `invalidate`, `remove_if`, `compute`, `retain`, `pop_lru` or `clear`.
    Removed,
    /// Its key got another value.
    Replaced,
    /// The cache had no room for it.
    Evicted,
    /// Its time was up.
    Expired,
}
