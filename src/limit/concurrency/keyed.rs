//! A cap for each key.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use super::future::AcquirePermit;
use super::keys::{ActiveKeys, AnyKeys};
use super::permit::{Permit, PermitError, PermitSource, permit_and_tokens};
use crate::AsKey;
use crate::debug::debug_fields;
use crate::limit::striped_arc::StripedArc;
use crate::limit::{Decision, RateLimit, WaitError};
use crate::table::{DefaultHashBuilder, hash_of, top_half};

/// A cap on each key's work in flight. It is lock-free. Clones share their state.
///
/// A key takes memory only while it has a permit or a waiter. When `max_keys` keys do, a new one
/// is refused.
///
/// ```
/// use millpond::KeyedConcurrencyLimiter;
///
/// let exports = KeyedConcurrencyLimiter::<String>::new(1, 100_000);
/// let permit = exports.try_acquire("alice").expect("she has none running");
/// assert!(exports.try_acquire("alice").is_none());
/// assert!(exports.try_acquire("bob").is_some());
/// drop(permit);
/// assert!(exports.is_empty());
/// ```
pub struct KeyedConcurrencyLimiter<K, S = DefaultHashBuilder> {
    keys: Arc<ActiveKeys<K>>,
    /// These refer to `keys`.
    stripes: StripedArc<dyn AnyKeys>,
    hasher: Arc<S>,
}

impl<K: Hash + Eq + Send + Sync + 'static> KeyedConcurrencyLimiter<K> {
    /// A limiter with `limit` places for each of at most `max_keys` keys. Memory follows the keys
    /// that are stored, so `usize::MAX` is valid.
    pub fn new(limit: u64, max_keys: usize) -> Self {
        Self::with_hasher(limit, max_keys, DefaultHashBuilder::default())
    }
}

impl<K: Hash + Eq + Send + Sync + 'static, S: BuildHasher> KeyedConcurrencyLimiter<K, S> {
    /// [`new`](KeyedConcurrencyLimiter::new) with another hash function.
    pub fn with_hasher(limit: u64, max_keys: usize, hasher: S) -> Self {
        let keys = Arc::new(ActiveKeys::new(limit, max_keys));
        Self { stripes: StripedArc::new(Arc::clone(&keys) as _), keys, hasher: Arc::new(hasher) }
    }

    /// Takes one of the key's places, if there is one that no waiter needs.
    #[inline]
    pub fn try_acquire<Q: AsKey<K> + ?Sized>(&self, key: &Q) -> Option<Permit> {
        self.try_acquire_n(key, 1)
    }

    /// Takes `cost` of the key's places, or none. A cost of 0 always passes.
    #[inline]
    pub fn try_acquire_n<Q: AsKey<K> + ?Sized>(&self, key: &Q, cost: u64) -> Option<Permit> {
        if cost == 0 {
            return Some(Permit::FREE);
        }
        self.take(key, cost)
    }

    /// Takes one of the key's places and `cost` tokens from a rate limit, or neither.
    ///
    /// # Errors
    /// Which of the two refused. If both would, it is the rate limit.
    pub fn try_acquire_with<Q: AsKey<K> + ?Sized, R: ?Sized>(
        &self,
        key: &Q,
        rate: &(impl RateLimit<R> + ?Sized),
        request: &R,
        cost: u64,
    ) -> Result<(Permit, Decision), PermitError> {
        permit_and_tokens(|| self.try_acquire(key), rate, request, cost)
    }

    /// Waits for one place, as [`acquire_n_async`](Self::acquire_n_async) does.
    pub fn acquire_async<Q: AsKey<K> + ?Sized>(&self, key: &Q) -> AcquirePermit {
        self.acquire_n_async(key, 1)
    }

    /// Waits for `cost` of the key's places, as
    /// [`ConcurrencyLimiter`](super::ConcurrencyLimiter::acquire_n_async) does. The key counts
    /// against `max_keys` from this call on, and the wait fails if it does not fit.
    pub fn acquire_n_async<Q: AsKey<K> + ?Sized>(&self, key: &Q, cost: u64) -> AcquirePermit {
        let permit = (cost > 0).then(|| self.take(key, 0));
        AcquirePermit::new(permit.flatten().unwrap_or(Permit::FREE), cost)
    }

    /// Blocks the thread until it has `cost` of the key's places. `Duration::MAX` sets no deadline.
    ///
    /// # Errors
    /// As for [`acquire_n_async`](Self::acquire_n_async), or when the time is up.
    pub fn acquire_within<Q: AsKey<K> + ?Sized>(
        &self,
        key: &Q,
        cost: u64,
        timeout: Duration,
    ) -> Result<Permit, WaitError> {
        self.acquire_n_async(key, cost).block(timeout)
    }

    /// The places that the key's permits hold.
    pub fn in_flight<Q: AsKey<K> + ?Sized>(&self, key: &Q) -> u64 {
        self.keys.read(self.hash(key), key, |count| count.usage.in_flight()).unwrap_or(0)
    }

    /// The largest cost that would pass now for the key.
    pub fn available<Q: AsKey<K> + ?Sized>(&self, key: &Q) -> u64 {
        match self.keys.read(self.hash(key), key, |count| count.available()) {
            Some(available) => available,
            None if self.len() < self.keys.count.max_keys() => self.limit(),
            None => 0,
        }
    }

    /// The places that the permits of all keys hold. It walks the keys.
    pub fn total_in_flight(&self) -> u64 {
        let mut total = 0u64;
        self.keys.for_each(|count| total = total.saturating_add(count.usage.in_flight()));
        total
    }

    #[inline]
    fn take<Q: AsKey<K> + ?Sized>(&self, key: &Q, cost: u64) -> Option<Permit> {
        let handle = self.keys.take(self.hash(key), key, cost, &self.stripes)?;
        Some(Permit { source: Some(PermitSource::Keyed(handle)), cost })
    }

    fn hash<Q: Hash + ?Sized>(&self, key: &Q) -> u32 {
        top_half(hash_of(&*self.hasher, key))
    }
}

impl<K, S> KeyedConcurrencyLimiter<K, S> {
    /// The limit in force.
    pub fn limit(&self) -> u64 {
        self.keys.cap.limit()
    }

    /// Changes every key's limit, as [`ConcurrencyLimiter`](super::ConcurrencyLimiter::set_limit)
    /// does.
    pub fn set_limit(&self, limit: u64) {
        if self.keys.cap.set_limit(limit) {
            self.keys.for_each(|count| count.call_any_waiters());
        }
    }

    /// Lets callers join a key's queue only while fewer than this many wait in it. The default is
    /// no bound.
    pub fn set_max_waiters(&self, max_waiters: usize) {
        self.keys.cap.set_max_waiters(max_waiters);
    }

    /// Changes the bound on keys. Those above a lowered one go as their permits are dropped.
    pub fn set_max_keys(&self, max_keys: usize) {
        self.keys.count.set_max_keys(max_keys);
    }

    /// How many keys have a permit or a waiter.
    pub fn len(&self) -> usize {
        self.keys.count.len()
    }

    /// Whether no key has a permit or a waiter.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<K, S> Clone for KeyedConcurrencyLimiter<K, S> {
    fn clone(&self) -> Self {
        let Self { keys, stripes, hasher } = self;
        Self { keys: Arc::clone(keys), stripes: stripes.clone(), hasher: Arc::clone(hasher) }
    }
}

debug_fields!([K, S] KeyedConcurrencyLimiter<K, S>, |it| { limit: it.limit(), len: it.len() });
