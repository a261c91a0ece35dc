//! What a cache was built with.

use std::sync::Arc;
use std::time::Duration;

use super::expiry::Deadlines;
use super::policy::{Policy, RemovalCause};
use crate::clock::Clock;

type OfEntry<K, V, R> = Box<dyn Fn(&K, &V) -> R + Send + Sync>;
type Listener<K, V> = Box<dyn Fn(&K, &V, RemovalCause) + Send + Sync>;

pub(crate) struct CacheSettings<K, V> {
    pub(crate) policy: Policy,
    pub(crate) weigher: Option<OfEntry<K, V, usize>>,
    /// An entry reaches each of its times this long after it is stored.
    pub(crate) times: Deadlines,
    pub(crate) refresh_jitter: u64,
    pub(crate) clock: Option<Arc<dyn Clock>>,
    pub(crate) time_per_entry: Option<OfEntry<K, V, Option<Duration>>>,
    pub(crate) listener: Option<Listener<K, V>>,
    pub(crate) has_stats: bool,
}

impl<K, V> CacheSettings<K, V> {
    pub(crate) fn new() -> Self {
        let (policy, weigher, refresh_jitter, clock, time_per_entry, listener, has_stats) =
            Default::default();
        let times = Deadlines::NONE;
        Self { policy, weigher, times, refresh_jitter, clock, time_per_entry, listener, has_stats }
    }

    /// Says whether entries get any times.
    pub(crate) fn is_timed(&self) -> bool {
        self.times != Deadlines::NONE || self.time_per_entry.is_some()
    }
}
