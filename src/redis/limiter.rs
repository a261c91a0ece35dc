//! A limit per key that every process shares.

use std::fmt;
use std::sync::Arc;

use super::denials::Denials;
use super::key::Digest;
use super::lease::Leases;
use super::outage::Fallback;
use super::script::Mode;
use super::terms::Terms;
use super::{Claim, KeyError, Store};
use crate::{Algorithm, Decision, Quota};

/// One limit for each key, across every process that uses the same name on the same [`Store`].
///
/// A key is any text or bytes; a limit on everything uses one fixed key. Clones share their state.
/// A call that is dropped halfway may have taken its tokens.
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
    limit: Arc<Limit>,
}

pub(super) struct Limit {
    pub(super) store: Store,
    pub(super) name: String,
    pub(super) terms: Terms,
    pub(super) denials: Denials,
    pub(super) leases: Option<Leases>,
    pub(super) fallback: Fallback,
}

impl SharedLimiter {
    pub(super) fn new(limit: Limit) -> Self {
        Self { limit: Arc::new(limit) }
    }

    /// Takes over the debts in the `old` limiter's fallback. This one has just been built.
    #[cfg(feature = "rules")]
    pub(crate) fn succeeding(mut self, old: &Self, max_keys: usize) -> Self {
        let limit = Arc::get_mut(&mut self.limit).expect("it has no clone yet");
        limit.fallback.succeed(&old.limit.fallback, &limit.terms, max_keys);
        self
    }

    /// Takes one token from the key, if it has one.
    ///
    /// # Errors
    /// If the key holds something else in Redis. An outage is no error.
    pub async fn try_acquire(&self, key: impl AsRef<[u8]>) -> Result<Decision, KeyError> {
        self.claim(key).decide_alone(Mode::Take).await
    }

    /// Takes `cost` tokens from the key, or none. A cost of 0 always passes.
    ///
    /// # Errors
    /// As for [`try_acquire`](Self::try_acquire).
    pub async fn try_acquire_n(
        &self,
        key: impl AsRef<[u8]>,
        cost: u64,
    ) -> Result<Decision, KeyError> {
        self.claim(key).cost(cost).decide_alone(Mode::Take).await
    }

    /// Whether one token would pass. Takes nothing, and writes nothing.
    ///
    /// # Errors
    /// As for [`try_acquire`](Self::try_acquire).
    pub async fn peek(&self, key: impl AsRef<[u8]>) -> Result<Decision, KeyError> {
        self.claim(key).decide_alone(Mode::Peek).await
    }

    /// One token of the key, as a part of [`try_acquire_all`](super::try_acquire_all).
    #[inline]
    pub fn claim(&self, key: impl AsRef<[u8]>) -> Claim<'_> {
        Claim { limit: &self.limit, key: Digest::of(key.as_ref()), cost: 1 }
    }

    /// The name under which Redis holds the key. Deleting it forgives the key's debt and lockout,
    /// which every process notices within a second.
    pub fn redis_key(&self, key: impl AsRef<[u8]>) -> String {
        self.claim(key).redis_key()
    }

    /// The quota.
    pub fn quota(&self) -> Quota {
        self.limit.terms.quota
    }

    /// The algorithm.
    pub fn algorithm(&self) -> Algorithm {
        self.limit.terms.algorithm
    }
}

impl fmt::Debug for SharedLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedLimiter")
            .field("name", &self.limit.name)
            .field("quota", &self.quota())
            .field("algorithm", &self.algorithm())
            .finish_non_exhaustive()
    }
}
