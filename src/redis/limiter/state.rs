//! What a rate limiter's clones, claims and receipts share.

use std::sync::Arc;

use super::denials::Denials;
use super::fallback::RateFallback;
use super::lease::Leases;
use super::waiters::SharedWaiters;
use crate::redis::error::{KeyError, StoreError};
use crate::redis::key::KeyDigest;
use crate::redis::script::{KeyAnswer, KeyArguments, Operation, ScriptConfig};
use crate::redis::store::Store;
use crate::{Algorithm, BuildError, Quota};

pub(super) struct RateState {
    pub(super) store: Store,
    pub(super) name: Arc<str>,
    pub(super) config: ScriptConfig,
    /// The algorithm that the limiter was built with, which a monthly plan does not have.
    pub(super) algorithm: Algorithm,
    pub(super) denials: Denials,
    pub(super) leases: Option<Leases>,
    pub(super) waiters: SharedWaiters,
    pub(super) fallback: RateFallback,
}

impl RateState {
    /// It takes no leases, as their tokens would outlive the quota.
    pub(super) fn with_quota(&self, quota: Quota) -> Result<Self, BuildError> {
        Ok(Self {
            store: self.store.clone(),
            name: Arc::clone(&self.name),
            config: self.config.plan(quota, self.algorithm)?,
            algorithm: self.algorithm,
            denials: self.denials.with_quota(quota),
            leases: None,
            waiters: self.waiters.clone(),
            fallback: self.fallback.with_quota(quota)?,
        })
    }

    pub(super) fn redis_key(&self, key: KeyDigest) -> String {
        key.rate_key(&self.store.settings.prefix, &self.name)
    }

    pub(super) fn arguments(&self, key: KeyDigest, cost: u64, most: u64) -> KeyArguments {
        let (text, span) = (self.config.text.clone(), self.config.lockout);
        KeyArguments { redis_key: self.redis_key(key), text, span, cost, most }
    }

    /// Changes the key in Redis, and brings what this process knows of it up to date.
    pub(super) fn update(
        self: &Arc<Self>,
        key: KeyDigest,
        operation: Operation,
        arguments: KeyArguments,
    ) -> impl Future<Output = Result<KeyAnswer, StoreError>> + use<> {
        let (limit, update) = (Arc::clone(self), self.store.update(operation, arguments));
        async move {
            let answer = update.await;
            limit.store.pending.note_change(key);
            answer.inspect(|&answer| {
                limit.fallback.hear(&limit.config, key, answer, limit.store.time.now())
            })
        }
    }

    /// Replaces a cost that Redis has counted, which may be 0, with the actual one. It gives false if
    /// only the fallback could be told.
    pub(super) fn settle(
        self: &Arc<Self>,
        key: KeyDigest,
        receipt: [u64; 2],
        counted: u64,
        actual: u64,
    ) -> impl Future<Output = Result<bool, KeyError>> + use<> {
        let (operation, tokens) = match actual.checked_sub(counted) {
            Some(overrun) => (Operation::Charge, overrun),
            None => (Operation::Refund { receipt }, counted - actual),
        };
        let update = self.update(key, operation, self.arguments(key, tokens, tokens));
        let limit = Arc::clone(self);
        async move {
            if tokens == 0 {
                return Ok(true);
            }
            match update.await {
                Ok(_) => return Ok(true),
                Err(StoreError::Key(error)) => return Err(error),
                Err(_) => {}
            }
            limit.fallback.settle(&limit.config, key, counted, actual, limit.store.time.now());
            Ok(false)
        }
    }

    /// Settles for a caller that cannot wait, ahead of this process's next call on the key.
    #[cfg(feature = "rules")]
    pub(super) fn settle_in_background(
        self: &Arc<Self>,
        key: KeyDigest,
        receipt: [u64; 2],
        counted: u64,
        actual: u64,
    ) {
        if counted != actual {
            let settlement = self.settle(key, receipt, counted, actual);
            self.store.pending.start(key, settlement);
        }
    }
}
