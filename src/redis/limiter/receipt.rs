//! Proof of a charge in Redis, for giving it back.

use std::fmt;
use std::sync::Arc;

use super::state::RateState;
use crate::redis::error::{KeyError, StoreError};
use crate::redis::key::KeyDigest;
use crate::redis::script::Operation;
use crate::{Decision, Receipt};

/// Proof that a cost was taken from a key of a [`SharedLimiter`](super::SharedLimiter). It gives
/// back what a [`Receipt`] would. Dropping it keeps the charge.
///
/// ```no_run
/// # async fn example(tokens: millpond::redis::SharedLimiter) -> Result<(), millpond::redis::KeyError> {
/// if let Ok(receipt) = tokens.reserve("alice", 4000).await? {
///     receipt.settle(512).await?;
/// }
/// # Ok(())
/// # }
/// ```
pub struct SharedReceipt {
    pub(super) limit: Arc<RateState>,
    pub(super) key: KeyDigest,
    pub(super) cost: u64,
    pub(super) decision: Decision,
    pub(super) charge: Charge,
}

/// Where a cost was counted.
pub(super) enum Charge {
    /// These numbers let the script know the charge again.
    InRedis([u64; 2]),
    /// The outage policy admitted it. There is a receipt if that was the local limiter.
    Local(Option<Box<Receipt>>),
}

impl Charge {
    /// Settling this charges Redis with the whole of the actual cost.
    pub(super) const NONE: Self = Self::InRedis([0; 2]);
}

impl SharedReceipt {
    /// The decision that admitted the request.
    pub fn decision(&self) -> Decision {
        self.decision
    }

    /// What was taken.
    pub fn cost(&self) -> u64 {
        self.cost
    }

    /// Gives the cost back, while it still counts.
    ///
    /// # Errors
    /// As for [`settle`](Self::settle).
    pub async fn refund(self) -> Result<(), KeyError> {
        self.settle(0).await.map(drop)
    }

    /// Replaces the cost with the actual one: a surplus is refunded, and an overrun is charged in
    /// full. During an outage only the local fallback settles, and this returns the overrun that
    /// could not be recorded where the cost was. Otherwise it returns 0.
    ///
    /// # Errors
    /// If the key holds something else in Redis.
    pub async fn settle(self, actual: u64) -> Result<u64, KeyError> {
        let Self { limit, key, cost, charge, .. } = self;
        limit.keys.store.pending.wait(key).await;
        limit.settle(key, charge, cost, actual).await
    }

    /// Settles for a caller that cannot wait, ahead of this process's next call on the key.
    #[cfg(feature = "rules")]
    pub(crate) fn settle_in_background(self, actual: u64) {
        self.limit.settle_in_background(self.key, self.charge, self.cost, actual);
    }
}

impl RateState {
    /// Replaces a cost that was `counted`, and gives the overrun that could not be recorded with it.
    pub(super) fn settle(
        self: &Arc<Self>,
        key: KeyDigest,
        charge: Charge,
        counted: u64,
        actual: u64,
    ) -> impl Future<Output = Result<u64, KeyError>> + use<> {
        let (limit, overrun) = (Arc::clone(self), actual.saturating_sub(counted));
        let update =
            |operation| self.update(key, operation, self.arguments(key, actual.abs_diff(counted)));
        let (update, unrecorded) = match charge {
            Charge::InRedis(_) if actual == counted => (None, 0),
            Charge::InRedis(_) if actual > counted => (Some(update(Operation::Charge)), overrun),
            Charge::InRedis(receipt) => (Some(update(Operation::Refund { receipt })), 0),
            Charge::Local(receipt) => match self.local.as_ref().zip(receipt) {
                Some((local, receipt)) => (None, local.limiter.settle(&key, *receipt, actual)),
                None => (None, overrun),
            },
        };
        async move {
            let Some(update) = update else { return Ok(unrecorded) };
            match update.await {
                Ok(_) => return Ok(0),
                Err(StoreError::Key(error)) => return Err(error),
                Err(_) => limit.settle_locally(key, counted, actual),
            }
            Ok(unrecorded)
        }
    }

    #[cfg(feature = "rules")]
    pub(super) fn settle_in_background(
        self: &Arc<Self>,
        key: KeyDigest,
        charge: Charge,
        counted: u64,
        actual: u64,
    ) {
        let needs_redis = counted != actual && matches!(charge, Charge::InRedis(_));
        // A local charge is settled by the time that this returns.
        let settlement = self.settle(key, charge, counted, actual);
        if needs_redis {
            self.keys.store.pending.start(key, settlement);
        }
    }
}

impl fmt::Debug for SharedReceipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedReceipt")
            .field("key", &self.limit.keys.redis_key(self.key))
            .field("cost", &self.cost)
            .finish_non_exhaustive()
    }
}
