//! A place among the requests in flight. In Redis it is a lease, which a task renews.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::sync::oneshot::error::TryRecvError;
use tokio::time::{Instant, sleep, timeout};

use super::concurrency::ConcurrencyState;
use crate::Permit;
use crate::debug::debug_fields;
use crate::redis::key::KeyDigest;
use crate::redis::script::{KeyAnswer, KeyArguments, Operation};

/// During an outage, attempts to renew or release are this far apart.
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// An entry stands for a permit in Redis.
#[derive(Clone)]
struct PermitEntry {
    limit: Arc<ConcurrencyState>,
    key: KeyDigest,
    cost: u64,
    id: u128,
    /// This is set if Redis gave the place. An outage policy can give permits without bound, so
    /// only these are worth releasing again after an outage.
    is_from_redis: bool,
}

impl PermitEntry {
    /// Sends the operation, and gives false during an outage.
    async fn send(&self, operation: Operation) -> bool {
        let keys = vec![self.limit.arguments(self.key, self.cost, self.id)];
        !matches!(self.limit.keys.store.call(operation, keys).await, Ok(Err(_)))
    }

    /// Renews the lease until `dropped` ends.
    async fn renew(self, mut dropped: oneshot::Receiver<()>) {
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
                return self.release_in_background();
            }
        }
    }

    fn release_in_background(&self) {
        let entry = self.clone();
        self.limit.keys.store.pending.start(self.key, async move {
            if !entry.send(Operation::Release).await && entry.is_from_redis {
                tokio::spawn(entry.release_after_outage());
            }
        });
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
    entry: PermitEntry,
    may_be_stored: bool,
    /// The local fallback counts the place too, if it has room.
    pub(super) local: Option<Permit>,
    /// The task that renews the lease sees this dropped.
    held: Option<oneshot::Sender<()>>,
}

impl SharedPermit {
    /// Makes a permit that Redis is about to be asked for.
    pub(super) fn new(limit: &Arc<ConcurrencyState>, key: KeyDigest, cost: u64) -> Self {
        limit.keys.store.pending.note_runtime();
        let random = RandomState::new();
        let id = u128::from(random.hash_one(0)) << 64 | u128::from(random.hash_one(1));
        let entry = PermitEntry { limit: Arc::clone(limit), key, cost, id, is_from_redis: false };
        Self { entry, may_be_stored: false, local: None, held: None }
    }

    /// Gives the arguments of a call, which may store the entry from then on.
    pub(super) fn arguments(&mut self) -> KeyArguments {
        self.may_be_stored = true;
        self.entry.limit.arguments(self.entry.key, self.entry.cost, self.entry.id)
    }

    pub(super) fn hear(&mut self, answer: KeyAnswer) {
        self.may_be_stored = answer.taken > 0;
        if self.may_be_stored {
            self.entry.is_from_redis = true;
            self.local = self.entry.limit.local.try_acquire_n(&self.entry.key, self.entry.cost);
        }
    }

    /// Starts to renew the lease, now that the whole request is admitted.
    pub(super) fn grant(&mut self, is_fallback: bool) {
        self.entry.is_from_redis = !is_fallback;
        if self.entry.cost > 0 {
            let (held, dropped) = oneshot::channel();
            self.held = Some(held);
            tokio::spawn(self.entry.clone().renew(dropped));
        }
    }

    /// How many places it holds.
    pub fn cost(&self) -> u64 {
        self.entry.cost
    }

    /// Whether Redis could not be asked, and the outage policy gave the place instead.
    pub fn is_fallback(&self) -> bool {
        !self.entry.is_from_redis
    }

    /// Frees the place, and waits until Redis has heard or the store's timeout is over.
    pub async fn release(mut self) {
        self.held = None;
        self.may_be_stored = !self.entry.send(Operation::Release).await;
    }
}

impl Drop for SharedPermit {
    fn drop(&mut self) {
        self.held = None;
        if self.may_be_stored && self.entry.cost > 0 {
            self.entry.release_in_background();
        }
    }
}

debug_fields!(SharedPermit, |it| { cost: it.cost() });
