//! Building a cache.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use super::settings::CacheSettings;
use super::store::CacheStore;
use super::{Cache, Policy, RemovalCause, Shared};
use crate::clock::{Clock, nanos};
use crate::debug::debug_fields;
use crate::table::DefaultHashBuilder;

/// Builds a [`Cache`]. A cache pays only for what it asks for.
///
/// The weigher and the time per entry run before the entry is stored, and the listener after it
/// has left. Each may call the cache. If one panics, the panic reaches the caller and the cache
/// stays whole.
///
/// ```
/// use millpond::Cache;
/// use std::time::Duration;
///
/// let pages = Cache::<String, Vec<u8>>::builder(64 << 20)
///     .weigher(|path, body| path.len() + body.len())
///     .time_to_live(Duration::from_secs(60))
///     .build();
/// pages.insert("/".to_owned(), vec![0; 99]);
/// assert_eq!(pages.weight(), 100);
/// ```
#[must_use]
pub struct CacheBuilder<K, V, S = DefaultHashBuilder> {
    capacity: usize,
    hasher: S,
    settings: CacheSettings<K, V>,
}

impl<K, V, S> CacheBuilder<K, V, S> {
    /// The default is [`Policy::Lru`].
    pub fn policy(mut self, policy: Policy) -> Self {
        self.settings.policy = policy;
        self
    }

    /// Makes the capacity a total weight. A weight of 0 counts as 1.
    ///
    /// An entry as heavy as the whole capacity fits. A heavier one is not stored and evicts no
    /// other, but its key's old value is removed.
    pub fn weigher(mut self, weigher: impl Fn(&K, &V) -> usize + Send + Sync + 'static) -> Self {
        self.settings.weigher = Some(Box::new(weigher));
        self
    }

    /// Expires each entry this long after its value was stored.
    ///
    /// Of the three kinds of expiry, the earliest wins. With a time of zero the entry is not
    /// stored, and `Duration::MAX` means never. An expired value is never returned, and expired
    /// entries are removed by passing calls, ahead of live ones.
    pub fn time_to_live(mut self, time: Duration) -> Self {
        self.settings.times.life = nanos(time);
        self
    }

    /// Expires each entry this long after its last use. Every hit then writes to its entry.
    pub fn time_to_idle(mut self, time: Duration) -> Self {
        self.settings.times.idle = nanos(time);
        self
    }

    /// Gives each entry, inserted or loaded, a time to live of its own, or `None` for none.
    pub fn time_per_entry(
        mut self,
        time: impl Fn(&K, &V) -> Option<Duration> + Send + Sync + 'static,
    ) -> Self {
        self.settings.time_per_entry = Some(Box::new(time));
        self
    }

    /// Makes the first loading call for an entry of this age reload it, while every other call gets
    /// the old value at once. `get` and the like never reload.
    ///
    /// A reload that fails, panics or is cancelled leaves the old value until that expires, and is
    /// tried again after a quarter of this time, and no sooner than 1 ms. If the key is removed or
    /// gets another value meanwhile, or `retain` runs, the reloaded value is not stored. Otherwise
    /// it is stored as by [`insert`](Cache::insert). `Duration::MAX` means never.
    ///
    /// ```
    /// use millpond::{Cache, ManualClock};
    /// use std::time::Duration;
    ///
    /// let (clock, minute) = (ManualClock::new(), Duration::from_secs(60));
    /// let cache = Cache::builder(10).refresh_after(minute).clock(clock.clone()).build();
    /// assert_eq!(cache.get_or_insert_with("rate", || 1), 1);
    /// clock.advance(minute);
    /// let reload = || cache.get_or_insert_with("rate", || unreachable!()) + 1; // others see the old value
    /// assert_eq!(cache.get_or_insert_with("rate", reload), 2);
    /// ```
    pub fn refresh_after(mut self, age: Duration) -> Self {
        self.settings.times.refresh = nanos(age);
        self
    }

    /// Makes each entry come due for a [refresh](Self::refresh_after) up to this much sooner, so
    /// that entries that were loaded together are not all reloaded together.
    pub fn refresh_jitter(mut self, most: Duration) -> Self {
        self.settings.refresh_jitter = nanos(most);
        self
    }

    /// Replaces the default clock, which is read only if entries have times, or to time loads for
    /// the statistics. The first `build` in a process that needs the default calibrates it, which
    /// can take 200 ms.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.settings.clock = Some(Arc::new(clock));
        self
    }

    /// Calls `listener` once for each entry that leaves, on the thread whose call removed it and
    /// before that call returns. An entry that is too heavy or expired to be stored is reported
    /// too. Dropping the cache reports nothing.
    pub fn listener(
        mut self,
        listener: impl Fn(&K, &V, RemovalCause) + Send + Sync + 'static,
    ) -> Self {
        self.settings.listener = Some(Box::new(listener));
        self
    }

    /// Keeps [statistics](Cache::stats). Threads count apart, so hits still do not contend.
    pub fn stats(mut self) -> Self {
        self.settings.has_stats = true;
        self
    }

    /// Replaces the hash function.
    pub fn hasher<H: BuildHasher>(self, hasher: H) -> CacheBuilder<K, V, H> {
        CacheBuilder { capacity: self.capacity, hasher, settings: self.settings }
    }

    /// The cache. Any settings work together, so this cannot fail.
    #[must_use]
    pub fn build(self) -> Cache<K, V, S> {
        let store = CacheStore::new(self.capacity, self.settings);
        Cache { shared: Arc::new(Shared { hasher: self.hasher, store }) }
    }
}

impl<K: Send + Sync + 'static, V: Send + Sync + 'static> Cache<K, V> {
    /// An LRU cache of up to `capacity` entries.
    pub fn new(capacity: usize) -> Self {
        Self::builder(capacity).build()
    }

    /// Starts to build a cache of up to `capacity` entries, or that much weight.
    pub fn builder(capacity: usize) -> CacheBuilder<K, V> {
        CacheBuilder { capacity, hasher: Default::default(), settings: CacheSettings::new() }
    }
}

debug_fields!([K, V, S] CacheBuilder<K, V, S>, |it| {
    capacity: it.capacity,
    policy: it.settings.policy,
});
