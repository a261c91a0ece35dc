//! Proof of a charge in Redis, for giving it back.

use std::sync::Arc;

use super::fallback::fixed_decision;
use super::state::RateState;
use crate::debug::debug_fields;
use crate::redis::error::{KeyError, StoreError};
use crate::redis::key::KeyDigest;
use crate::redis::script::{KeyArguments, Operation};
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
    pub(super) counted_on: CountedOn,
}

/// This says where a cost was counted.
pub(super) enum CountedOn {
    /// These numbers let the script know the charge again.
    Redis([u64; 2]),
    /// The outage policy admitted the request. There is a receipt if that was the local limiter.
    Local(Option<Box<Receipt>>),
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
        self.limit.keys.store.pending.wait(self.key).await;
        self.start_settling(actual).await
    }

    /// Settles for a caller that cannot wait, ahead of this process's next call on the key.
    #[cfg(feature = "rules")]
    pub(crate) fn settle_in_background(self, actual: u64) {
        let needs_redis = actual != self.cost && matches!(self.counted_on, CountedOn::Redis(_));
        let (pending, key) = (Arc::clone(&self.limit.keys.store.pending), self.key);
        let settling = self.start_settling(actual);
        if needs_redis {
            pending.start(key, settling);
        }
    }

    /// Settling this receipt charges the whole of the actual cost.
    pub(super) fn for_nothing(limit: &Arc<RateState>, key: KeyDigest) -> Self {
        let decision = fixed_decision(limit.config.algorithm, 0, 0, 0);
        Self {
            limit: Arc::clone(limit),
            key,
            cost: 0,
            decision,
            counted_on: CountedOn::Redis([0; 2]),
        }
    }

    /// A local charge is settled at once, and the future does what needs Redis.
    fn start_settling(self, actual: u64) -> impl Future<Output = Result<u64, KeyError>> + use<> {
        let Self { limit, key, cost, counted_on, .. } = self;
        let (overrun, difference) = (actual.saturating_sub(cost), actual.abs_diff(cost));
        let update = |operation, receipt| {
            limit.update(operation, KeyArguments { receipt, ..limit.arguments(key, difference) })
        };
        let (update, unrecorded) = match (counted_on, &limit.local) {
            (CountedOn::Redis(_), _) if overrun > 0 => {
                (Some(update(Operation::Charge, None)), overrun)
            }
            (CountedOn::Redis(receipt), _) if difference > 0 => {
                (Some(update(Operation::Refund, Some(receipt))), 0)
            }
            (CountedOn::Local(Some(receipt)), Some(local)) => {
                (None, local.limiter.settle(&key, *receipt, actual))
            }
            _ => (None, overrun),
        };
        async move {
            let Some(update) = update else { return Ok(unrecorded) };
            match update.await {
                Ok(_) => return Ok(0),
                Err(StoreError::Key(error)) => return Err(error),
                Err(_) => limit.settle_locally(key, cost, actual),
            }
            Ok(unrecorded)
        }
    }
}

debug_fields!(SharedReceipt, |it| { key: it.limit.keys.redis_key(it.key), cost: it.cost });
