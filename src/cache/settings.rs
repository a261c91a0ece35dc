//! What a cache was built with.

use std::sync::Arc;
use std::time::Duration;

use super::expiry::Deadlines;
use super::policy::{Policy, RemovalCause};
use crate::clock::Clock;

type OfEntry<K, V, R> = Box<dyn Fn(&K, &V) -> R + Send + Sync>;
type Listener<K, V> = Box<dyn Fn(&K, &V, RemovalCause) + Send + Sync>;

pub(super) struct Settings<K, V> {
    pub(super) policy: Policy,
    pub(super) weigher: Option<OfEntry<K, V, usize>>,
    /// How long after it is stored an entry reaches each of its times.
    pub(super) times: Deadlines,
    pub(super) refresh_jitter: u64,
    pub(super) clock: Option<Arc<dyn Clock>>,
    pub(super) time_per_entry: Option<OfEntry<K, V, Option<Duration>>>,
    pub(super) listener: Option<Listener<K, V>>,
    pub(super) has_stats: bool,
}

impl<K, V> Settings<K, V> {
    pub(super) fn new() -> Self {
        Self {
            policy: Policy::default(),
            weigher: None,
            times: Deadlines::NONE,
            refresh_jitter: 0,
            clock: None,
            time_per_entry: None,
            listener: None,
            has_stats: false,
        }
    }

    /// Whether entries get any times.
    pub(super) fn is_timed(&self) -> bool {
        self.times != Deadlines::NONE || self.time_per_entry.is_some()
    }
}
