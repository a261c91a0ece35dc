//! A limit per key that every process shares.

use std::sync::Arc;
use std::time::Duration;

use super::claim::{Claim, ClaimedLimit};
use super::decide::decide;
use super::receipt::SharedReceipt;
use super::state::RateState;
use crate::debug::debug_fields;
use crate::limit::algorithm::Terms;
use crate::redis::error::{KeyError, StoreError};
use crate::redis::key::{KeyDigest, SharedKey};
use crate::redis::script::{KeyAnswer, KeyArguments, Operation, micros};
use crate::{Algorithm, BuildError, Decision, Quota};

/// One limit for each key, across every process that uses the same name on the same
/// [`Store`](crate::redis::Store).
///
/// A [key](SharedKey) is text, bytes, an integer or an address; a limit on everything uses one fixed
/// key. Clones share their state. A call that is dropped halfway may have taken its tokens.
///
/// ```no_run
/// use millpond::Quota;
///
/// # async fn example(store: millpond::redis::Store) -> Result<(), Box<dyn std::error::Error>> {
/// let per_user = store.limiter("api", Quota::per_minute(100)).build()?;
/// let decision = per_user.try_acquire_n("alice", 3).await?;
/// println!("{} left", decision.remaining());
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct SharedLimiter {
    pub(super) limit: Arc<RateState>,
}

impl SharedLimiter {
    /// Takes one token from the key, if it has one.
    ///
    /// # Errors
    /// If the key holds something else in Redis. An outage is no error.
    pub async fn try_acquire<K>(&self, key: impl SharedKey<K>) -> Result<Decision, KeyError> {
        self.decide(self.claim(key), Operation::Take).await
    }

    /// Takes `cost` tokens from the key, or none. A cost of 0 always passes.
    ///
    /// # Errors
    /// As for [`try_acquire`](Self::try_acquire).
    pub async fn try_acquire_n<K>(
        &self,
        key: impl SharedKey<K>,
        cost: u64,
    ) -> Result<Decision, KeyError> {
        self.decide(self.claim(key).cost(cost), Operation::Take).await
    }

    /// Whether one token would pass. Takes nothing, and writes nothing.
    ///
    /// # Errors
    /// As for [`try_acquire`](Self::try_acquire).
    pub async fn peek<K>(&self, key: impl SharedKey<K>) -> Result<Decision, KeyError> {
        self.decide(self.claim(key), Operation::Peek).await
    }

    /// Whether `cost` tokens would pass.
    ///
    /// # Errors
    /// As for [`try_acquire`](Self::try_acquire).
    pub async fn peek_n<K>(&self, key: impl SharedKey<K>, cost: u64) -> Result<Decision, KeyError> {
        self.decide(self.claim(key).cost(cost), Operation::Peek).await
    }

    /// Takes `cost` tokens and gives a receipt for them, or else the denial.
    ///
    /// # Errors
    /// As for [`try_acquire`](Self::try_acquire).
    pub async fn reserve<K>(
        &self,
        key: impl SharedKey<K>,
        cost: u64,
    ) -> Result<Result<SharedReceipt, Decision>, KeyError> {
        let claim = self.claim(key).cost(cost).with_receipt();
        let part = decide(&[claim], Operation::Take).await?.remove(0);
        Ok(part.receipt.ok_or(part.decision.expect("a lone claim is decided")))
    }

    /// Takes `cost` tokens whether they are there or not, as
    /// [`KeyedLimiter::charge`](crate::KeyedLimiter::charge) does. During an outage only the local
    /// fallback is charged.
    ///
    /// # Errors
    /// As for [`try_acquire`](Self::try_acquire).
    pub async fn charge<K>(&self, key: impl SharedKey<K>, cost: u64) -> Result<(), KeyError> {
        SharedReceipt::for_nothing(&self.limit, KeyDigest::of(key)).settle(cost).await.map(drop)
    }

    /// Charges for a caller that cannot wait, ahead of this process's next call on the key.
    #[cfg(feature = "rules")]
    pub(crate) fn charge_in_background<K>(&self, key: impl SharedKey<K>, cost: u64) {
        SharedReceipt::for_nothing(&self.limit, KeyDigest::of(key)).settle_in_background(cost);
    }

    /// Forgives the key's debt, and ends its lockout or pause. Its receipts become worthless.
    /// Other processes notice within a second. It returns whether there was anything to forgive.
    ///
    /// # Errors
    /// If the key holds something else in Redis, or Redis gives no answer. The local fallback has
    /// been changed all the same.
    pub async fn reset<K>(&self, key: impl SharedKey<K>) -> Result<bool, StoreError> {
        let key = KeyDigest::of(key);
        self.limit.local.as_ref().inspect(|local| local.reset(key));
        Ok(self.change(Operation::Reset, self.limit.arguments(key, 0)).await?.taken > 0)
    }

    /// Denies the key in every process for so long, as a lockout does. It never shortens one.
    ///
    /// # Errors
    /// As for [`reset`](Self::reset).
    pub async fn pause<K>(
        &self,
        key: impl SharedKey<K>,
        duration: Duration,
    ) -> Result<(), StoreError> {
        let key = KeyDigest::of(key);
        let arguments = KeyArguments { span: micros(duration), ..self.limit.arguments(key, 0) };
        let answer = self.change(Operation::Pause, arguments).await;
        if let (Err(_), Some(local)) = (&answer, &self.limit.local) {
            let _ = local.limiter.pause(&key, duration);
        }
        answer.map(drop)
    }

    /// Gives one key a quota of its own in every process, and carries its debt over. The key keeps
    /// it until [`clear_key_quota`](Self::clear_key_quota), or until a year after its last charge.
    ///
    /// # Errors
    /// If the quota cannot work, or as for [`reset`](Self::reset).
    pub async fn set_key_quota<K>(
        &self,
        key: impl SharedKey<K>,
        quota: Quota,
    ) -> Result<(), StoreError> {
        let (limit, key) = (&self.limit, KeyDigest::of(key));
        let plan = limit.config.plan(Terms::implied(quota, limit.algorithm));
        let text = plan.map_err(StoreError::Quota)?.text;
        limit.local.as_ref().inspect(|local| local.set_key_quota(key, quota));
        let arguments = KeyArguments { text, ..limit.arguments(key, 0) };
        self.change(Operation::SetQuota, arguments).await.map(drop)
    }

    /// Puts the key back on the limiter's quota, and carries its debt over.
    ///
    /// # Errors
    /// As for [`reset`](Self::reset).
    pub async fn clear_key_quota<K>(&self, key: impl SharedKey<K>) -> Result<(), StoreError> {
        let key = KeyDigest::of(key);
        self.limit.local.as_ref().inspect(|local| local.limiter.clear_key_quota(&key));
        self.change(Operation::ClearQuota, self.limit.arguments(key, 0)).await.map(drop)
    }

    /// A handle on the same keys whose calls bring this quota, such as a plan from a database. It goes
    /// before a key's own quota. The handle is cheap to make, stores nothing and takes no leases.
    ///
    /// # Errors
    /// If the quota cannot work.
    pub fn with_quota(&self, quota: Quota) -> Result<Self, BuildError> {
        let limit = RateState {
            keys: self.limit.keys.clone(),
            config: self.limit.config.plan(Terms::implied(quota, self.limit.algorithm))?,
            plan: Some(quota),
            denials: self.limit.denials.clone(),
            // Leased tokens would outlive the quota.
            leases: None,
            queues: self.limit.queues.clone(),
            local: self.limit.local.as_ref().map(|local| local.with_quota(quota)).transpose()?,
            ..*self.limit
        };
        Ok(Self { limit: Arc::new(limit) })
    }

    /// One token of the key, as a part of [`try_acquire_all`](super::try_acquire_all).
    #[inline]
    pub fn claim<K>(&self, key: impl SharedKey<K>) -> Claim<'_> {
        Claim::new(ClaimedLimit::Rate(&self.limit), KeyDigest::of(key))
    }

    /// The name under which Redis holds the key. Deleting it forgives the key's debt and lockout,
    /// which every process notices within a second.
    pub fn redis_key<K>(&self, key: impl SharedKey<K>) -> String {
        self.claim(key).redis_key()
    }

    /// The quota.
    pub fn quota(&self) -> Quota {
        self.limit.config.quota
    }

    /// The algorithm.
    pub fn algorithm(&self) -> Algorithm {
        self.limit.config.algorithm
    }

    /// Takes over the debts in the `old` limiter's fallback. This one has just been built.
    #[cfg(feature = "rules")]
    pub(crate) fn carried_from(mut self, old: &Self, max_keys: usize) -> Self {
        let limit = Arc::get_mut(&mut self.limit).expect("it has no clone yet");
        if let (Some(new), Some(old)) = (&mut limit.local, &old.limit.local) {
            let (algorithm, quota) = (new.limiter.algorithm(), new.limiter.quota());
            old.limiter.set_algorithm(algorithm, quota).expect("a limiter was built with these");
            old.limiter.set_lockout(Duration::from_micros(limit.config.lockout));
            old.limiter.set_max_keys(max_keys);
            *new = old.clone();
        }
        self
    }

    /// A lease or a remembered denial answers if it can.
    #[inline]
    pub(super) async fn decide(
        &self,
        claim: Claim<'_>,
        operation: Operation,
    ) -> Result<Decision, KeyError> {
        let (limit, Claim { key, cost, .. }) = (&self.limit, claim);
        let (now, charge) = (limit.now(), if operation.takes() { cost } else { 0 });
        let leased = limit.leases.as_ref().and_then(|leases| leases.spend(key, cost, charge, now));
        let leased = leased.map(|answer| limit.decision(answer, cost));
        if let Some(decision) = leased.or_else(|| limit.recall_denial(key, cost, now)) {
            return Ok(decision);
        }
        // This is boxed, so that callers who are answered above do not move its state about.
        let parts = Box::pin(decide(&[claim], operation)).await?;
        Ok(parts[0].decision.expect("a lone claim is decided"))
    }

    async fn change(
        &self,
        operation: Operation,
        arguments: KeyArguments,
    ) -> Result<KeyAnswer, StoreError> {
        let key = arguments.key;
        self.limit.keys.store.pending.wait(key).await;
        let answer = self.limit.update(operation, arguments).await;
        self.limit.leases.as_ref().inspect(|leases| leases.discard(key));
        answer
    }
}

debug_fields!(SharedLimiter, |it| {
    name: it.limit.keys.name,
    quota: it.quota(),
    algorithm: it.algorithm(),
});
