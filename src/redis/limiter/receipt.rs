//! Proof of a charge in Redis, for giving it back.

use std::fmt;
use std::sync::Arc;

use super::state::RateState;
use crate::redis::error::KeyError;
use crate::redis::key::KeyDigest;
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
        let is_recorded = match charge {
            Charge::InRedis(receipt) => {
                limit.store.pending.wait(key).await;
                limit.settle(key, receipt, cost, actual).await?
            }
            Charge::Local(receipt) => limit.fallback.settle_own(key, receipt, actual),
        };
        Ok(if is_recorded { 0 } else { actual.saturating_sub(cost) })
    }

    /// Settles for a caller that cannot wait, ahead of this process's next call on the key.
    #[cfg(feature = "rules")]
    pub(crate) fn settle_in_background(self, actual: u64) {
        let Self { limit, key, cost, charge, .. } = self;
        match charge {
            Charge::InRedis(receipt) => limit.settle_in_background(key, receipt, cost, actual),
            Charge::Local(receipt) => drop(limit.fallback.settle_own(key, receipt, actual)),
        }
    }
}

impl fmt::Debug for SharedReceipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedReceipt")
            .field("key", &self.limit.redis_key(self.key))
            .field("cost", &self.cost)
            .finish_non_exhaustive()
    }
}
