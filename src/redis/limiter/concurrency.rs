//! A cap on each key's requests in flight that every process shares.

use std::hash::RandomState;
use std::sync::Arc;
use std::time::Duration;

use super::claim::{Claim, ClaimedLimit};
use super::decide::decide;
use super::fallback::fixed_decision;
use super::keyspace::Keyspace;
use super::permit::SharedPermit;
use crate::debug::debug_fields;
use crate::redis::error::KeyError;
use crate::redis::key::{KeyDigest, SharedKey};
use crate::redis::outage::Outage;
use crate::redis::script::{KeyArguments, MOST_TOKENS, Operation, micros};
use crate::{Algorithm, Decision, KeyedConcurrencyLimiter, Permit};

/// A cap on each key's requests in flight, across every process that uses the same name on the
/// same [`Store`](crate::redis::Store). Clones share their state.
///
/// ```no_run
/// # async fn example(store: millpond::redis::Store) -> Result<(), Box<dyn std::error::Error>> {
/// let exports = store.concurrency_limiter("export", 2).build()?;
/// if let Some(_permit) = exports.try_acquire("alice").await? {
///     // The place is held until the end of this block.
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct SharedConcurrencyLimiter {
    pub(super) limit: Arc<ConcurrencyState>,
}

impl SharedConcurrencyLimiter {
    /// Takes one of the key's places, if one is free.
    ///
    /// # Errors
    /// If the key holds something else in Redis. An outage is no error.
    pub async fn try_acquire<K>(
        &self,
        key: impl SharedKey<K>,
    ) -> Result<Option<SharedPermit>, KeyError> {
        self.try_acquire_n(key, 1).await
    }

    /// Takes `cost` of the key's places, or none.
    ///
    /// # Errors
    /// As for [`try_acquire`](Self::try_acquire).
    pub async fn try_acquire_n<K>(
        &self,
        key: impl SharedKey<K>,
        cost: u64,
    ) -> Result<Option<SharedPermit>, KeyError> {
        Ok(decide(&[self.claim(key).cost(cost)], Operation::Take).await?.remove(0).permit)
    }

    /// How many of the key's places are taken. During an outage, those that the local fallback counts.
    ///
    /// # Errors
    /// As for [`try_acquire`](Self::try_acquire).
    pub async fn in_flight<K>(&self, key: impl SharedKey<K>) -> Result<u64, KeyError> {
        let (limit, key) = (&self.limit, KeyDigest::of(key));
        // More than the limit can be taken, after it was lowered.
        let keys = vec![KeyArguments { most: MOST_TOKENS, ..limit.arguments(key, 0, 0) }];
        Ok(match limit.keys.store.call(Operation::Peek, keys).await? {
            Ok(answers) => MOST_TOKENS - answers[0].figures.remaining,
            Err(_) => limit.local.in_flight(&key),
        })
    }

    /// One of the key's places, as a part of [`reserve_all`](super::reserve_all).
    pub fn claim<K>(&self, key: impl SharedKey<K>) -> Claim<'_> {
        Claim::new(ClaimedLimit::Concurrency(&self.limit), KeyDigest::of(key))
    }

    /// The name under which Redis holds the key's permits.
    pub fn redis_key<K>(&self, key: impl SharedKey<K>) -> String {
        self.claim(key).redis_key()
    }

    /// The places that each key has.
    pub fn limit(&self) -> u64 {
        self.limit.limit
    }

    /// Takes over the places in the `old` limiter's fallback. This one has just been built.
    #[cfg(feature = "rules")]
    pub(crate) fn carried_from(mut self, old: &Self, max_keys: usize) -> Self {
        let limit = Arc::get_mut(&mut self.limit).expect("it has no clone yet");
        old.limit.local.set_limit(limit.local.limit());
        old.limit.local.set_max_keys(max_keys);
        limit.local = old.limit.local.clone();
        self
    }
}

debug_fields!(SharedConcurrencyLimiter, |it| { name: it.limit.keys.name, limit: it.limit() });

/// A concurrency limiter's clones, claims and permits share this.
pub(super) struct ConcurrencyState {
    pub(super) keys: Keyspace,
    pub(super) limit: u64,
    pub(super) lease_time: Duration,
    pub(super) outage: Outage,
    /// This process's permits, up to its share of the limit.
    pub(super) local: KeyedConcurrencyLimiter<KeyDigest, RandomState>,
}

impl ConcurrencyState {
    /// An `id` matters only to a call that takes, renews or releases.
    pub(super) fn arguments(&self, key: KeyDigest, cost: u64, id: u128) -> KeyArguments {
        let (text, span) = (format!("{cost}:{id:032x}"), micros(self.lease_time));
        KeyArguments { text, span, most: self.limit, ..self.keys.arguments(key, cost) }
    }

    /// There is a permit if the local limiter gave one.
    pub(super) fn fall_back(
        &self,
        key: KeyDigest,
        cost: u64,
        takes: bool,
    ) -> (Decision, Option<Permit>) {
        let decision = |cost, free| fixed_decision(Algorithm::default(), cost, free, self.limit);
        let free = || self.local.available(&key);
        match self.outage {
            Outage::Allow => (decision(cost, self.limit), None),
            Outage::Deny => (decision(cost, 0), None),
            Outage::Local if !takes => (decision(cost, free()), None),
            Outage::Local => match self.local.try_acquire_n(&key, cost) {
                Some(permit) => (decision(0, free()), Some(permit)),
                None => (decision(cost, free().min(cost.saturating_sub(1))), None),
            },
        }
    }
}
