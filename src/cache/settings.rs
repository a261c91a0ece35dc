//! What a cache was built with.

use std::sync::Arc;
use std::time::Duration;

use super::{Policy, RemovalCause};
use crate::clock::Clock;

type OfEntry<K, V, R> = Box<dyn Fn(&K, &V) -> R + Send + Sync>;
type Listener<K, V> = Box<dyn Fn(&K, &V, RemovalCause) + Send + Sync>;

/// Times are in nanoseconds.
pub(super) struct Settings<K, V> {
    pub(super) policy: Policy,
    pub(super) weigher: Option<OfEntry<K, V, usize>>,
    pub(super) time_to_live: Option<u64>,
    pub(super) time_to_idle: Option<u64>,
    pub(super) time_per_entry: Option<OfEntry<K, V, Option<Duration>>>,
    pub(super) clock: Option<Arc<dyn Clock>>,
    pub(super) listener: Option<Listener<K, V>>,
    pub(super) has_stats: bool,
}

impl<K, V> Settings<K, V> {
    pub(super) fn new() -> Self {
        Self {
            policy: Policy::default(),
            weigher: None,
            time_to_live: None,
            time_to_idle: None,
            time_per_entry: None,
            clock: None,
            listener: None,
            has_stats: false,
        }
    }

    pub(super) fn expires(&self) -> bool {
        self.time_to_live.is_some() || self.time_to_idle.is_some() || self.time_per_entry.is_some()
    }
}
