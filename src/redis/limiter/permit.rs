//! A place among the requests in flight. In Redis it is a lease, which a task renews.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::sync::oneshot::error::TryRecvError;
use tokio::time::{Instant, sleep, timeout};

use super::fallback::fixed_decision;
use crate::redis::error::StoreError;
use crate::redis::key::KeyDigest;
use crate::redis::outage::Outage;
use crate::redis::script::{KeyArguments, Operation, micros};
use crate::redis::store::Store;
use crate::{Algorithm, Decision, KeyedConcurrencyLimiter, Permit};

/// The time between attempts to renew or release during an outage.
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// What a concurrency limiter's clones, claims and permits share.
pub(super) struct ConcurrencyState {
    pub(super) store: Store,
    pub(super) name: Arc<str>,
    pub(super) limit: u64,
    pub(super) lease_time: Duration,
    pub(super) outage: Outage,
    /// This process's permits, up to its share of the limit.
    pub(super) local: KeyedConcurrencyLimiter<KeyDigest, RandomState>,
}

impl ConcurrencyState {
    pub(super) fn redis_key(&self, key: KeyDigest) -> String {
        key.permits_key(&self.store.settings.prefix, &self.name)
    }

    /// An `id` matters only to a call that takes, renews or releases.
    pub(super) fn arguments(&self, key: KeyDigest, cost: u64, id: u128) -> KeyArguments {
        let (text, span) = (format!("{cost}:{id:032x}"), micros(self.lease_time));
        KeyArguments { redis_key: self.redis_key(key), text, span, cost, most: self.limit }
    }

    /// There is a permit if the local limiter gave one.
    pub(super) fn fall_back(
        &self,
        key: KeyDigest,
        cost: u64,
        takes: bool,
    ) -> (Decision, Option<Permit>) {
        let decision =
            |cost, free| fixed_decision(Algorithm::default(), cost, free, self.limit).as_fallback();
        match self.outage {
            Outage::Allow => (decision(cost, self.limit), None),
            Outage::Deny => (decision(cost, 0), None),
            Outage::Local if !takes => (decision(cost, self.local.available(&key)), None),
            Outage::Local => match self.local.try_acquire_n(&key, cost) {
                Some(permit) => (decision(0, self.local.available(&key)), Some(permit)),
                None => {
                    (decision(cost, self.local.available(&key).min(cost.saturating_sub(1))), None)
                }
            },
        }
    }
}

/// A permit's entry in Redis, from before it is asked for. If it may be there, dropping this
/// removes it, so a call that is cancelled holds no place.
pub(super) struct PermitEntry {
    limit: Arc<ConcurrencyState>,
    key: KeyDigest,
    cost: u64,
    pub(super) id: u128,
    pub(super) may_be_stored: bool,
    /// Whether Redis gave the place. An outage policy can give permits without bound, so only
    /// these are worth releasing again after an outage.
    is_from_redis: bool,
}

impl PermitEntry {
    pub(super) fn new(limit: &Arc<ConcurrencyState>, key: KeyDigest, cost: u64) -> Self {
        let random = RandomState::new();
        let id = u128::from(random.hash_one(0)) << 64 | u128::from(random.hash_one(1));
        Self { limit: Arc::clone(limit), key, cost, id, may_be_stored: false, is_from_redis: false }
    }

    /// One that does nothing when it is dropped.
    fn copy(&self) -> Self {
        Self { limit: Arc::clone(&self.limit), may_be_stored: false, ..*self }
    }

    /// False during an outage.
    async fn send(&self, operation: Operation) -> bool {
        let arguments = self.limit.arguments(self.key, self.cost, self.id);
        !matches!(self.limit.store.update(operation, arguments).await, Err(StoreError::Outage(_)))
    }

    /// Tries again until the lease would have ended anyway.
    async fn release_after_outage(self) {
        let lapses = Instant::now() + self.limit.lease_time;
        while Instant::now() < lapses {
            sleep(RETRY_INTERVAL).await;
            if self.send(Operation::Release).await {
                return;
            }
        }
    }

    /// Renews the lease until `dropped` ends.
    async fn renew(mut self, mut dropped: oneshot::Receiver<()>) {
        let (interval, mut is_current) = (self.limit.lease_time / 3, self.is_from_redis);
        loop {
            let pause = if is_current { interval } else { RETRY_INTERVAL.min(interval) };
            if timeout(pause, &mut dropped).await.is_ok() {
                return;
            }
            // A lease that has lapsed, or that the outage policy gave, is put in whatever the limit.
            is_current = self.send(Operation::Renew).await;
            // The release may have overtaken that renewal.
            if dropped.try_recv() == Err(TryRecvError::Closed) {
                self.may_be_stored = true;
                return;
            }
        }
    }
}

impl Drop for PermitEntry {
    fn drop(&mut self) {
        if !self.may_be_stored || self.cost == 0 {
            return;
        }
        let entry = self.copy();
        self.limit.store.pending.start(self.key, async move {
            if !entry.send(Operation::Release).await && entry.is_from_redis {
                tokio::spawn(entry.release_after_outage());
            }
        });
    }
}

/// A place under a [`SharedConcurrencyLimiter`](super::SharedConcurrencyLimiter). Dropping it frees
/// the place, in the background but before this process's next call on the key.
///
/// A task on the runtime that acquired it renews its lease. If that runtime or the process stops,
/// the place comes free when the lease ends.
///
/// ```no_run
/// # async fn example(exports: millpond::redis::SharedConcurrencyLimiter) -> Result<(), millpond::redis::KeyError> {
/// if let Some(permit) = exports.try_acquire("alice").await? {
///     // Do the work.
///     permit.release().await;
/// }
/// # Ok(())
/// # }
/// ```
#[must_use = "dropping a permit frees its place"]
pub struct SharedPermit {
    decision: Decision,
    _local: Option<Permit>,
    /// The task that renews the lease sees this dropped.
    held: oneshot::Sender<()>,
    entry: PermitEntry,
}

impl SharedPermit {
    pub(super) fn new(mut entry: PermitEntry, decision: Decision, local: Option<Permit>) -> Self {
        let (held, dropped) = oneshot::channel();
        (entry.may_be_stored, entry.is_from_redis) = (true, !decision.is_fallback());
        if entry.cost > 0 {
            tokio::spawn(entry.copy().renew(dropped));
        }
        Self { decision, _local: local, held, entry }
    }

    /// How many places it holds.
    pub fn cost(&self) -> u64 {
        self.entry.cost
    }

    /// Whether Redis could not be asked, and the outage policy gave the place instead.
    pub fn is_fallback(&self) -> bool {
        self.decision.is_fallback()
    }

    /// Frees the place, and waits until Redis has heard or the store's timeout is over.
    pub async fn release(mut self) {
        drop(self.held);
        self.entry.may_be_stored = !self.entry.send(Operation::Release).await;
    }
}

impl fmt::Debug for SharedPermit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedPermit").field("cost", &self.cost()).finish_non_exhaustive()
    }
}
