//! Building a shared limiter.

use std::time::Duration;

use super::denials::Denials;
use super::lease::Leases;
use super::limiter::Limit;
use super::outage::Fallback;
use super::terms::Terms;
use super::{Outage, SharedLimiter, Store};
use crate::clock::nanos;
use crate::{Algorithm, BuildError, Quota};

/// Builds a [`SharedLimiter`]. It comes from [`Store::limiter`].
///
/// ```no_run
/// use millpond::Algorithm;
/// use std::time::Duration;
///
/// # fn example(store: millpond::redis::Store) -> Result<(), Box<dyn std::error::Error>> {
/// let logins = store
///     .limiter("login", "3/10min".parse()?)
///     .algorithm(Algorithm::SlidingLog)
///     .lockout(Duration::from_secs(30 * 60))
///     .build()?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct SharedLimiterBuilder {
    store: Store,
    name: String,
    quota: Quota,
    algorithm: Algorithm,
    lockout: Duration,
    lease: Option<(u64, Duration)>,
    outage: Outage,
    max_keys: usize,
    is_succeedable: bool,
}

impl SharedLimiterBuilder {
    pub(super) fn new(store: Store, name: String, quota: Quota) -> Self {
        Self {
            outage: store.settings.outage,
            store,
            name,
            quota,
            algorithm: Algorithm::default(),
            lockout: Duration::ZERO,
            lease: None,
            max_keys: 100_000,
            is_succeedable: false,
        }
    }

    /// The default is the token bucket.
    pub fn algorithm(self, algorithm: Algorithm) -> Self {
        Self { algorithm, ..self }
    }

    /// Blocks a key in every process once it goes over, as
    /// [`LimiterBuilder::lockout`](crate::LimiterBuilder::lockout) does in one.
    pub fn lockout(self, lockout: Duration) -> Self {
        Self { lockout, ..self }
    }

    /// Lets this process take up to `batch` of a busy key's tokens at once, and spend them without
    /// Redis for up to `lifetime`. What is left after that is lost.
    ///
    /// Every admission is still charged in Redis, but up to `lifetime` earlier. So a span of time
    /// admits at most what the quota allows in a span that is `lifetime` longer, and at most `batch`
    /// per process more than it allows in the span itself.
    pub fn lease(self, batch: u64, lifetime: Duration) -> Self {
        Self { lease: Some((batch, lifetime)), ..self }
    }

    /// Replaces the store's policy for this limiter.
    pub fn on_outage(self, outage: Outage) -> Self {
        Self { outage, ..self }
    }

    /// For how many keys this process keeps denials, leases and a fallback's debts. The default is
    /// 100,000. It does not bound the keys in Redis.
    pub fn max_keys(self, max_keys: usize) -> Self {
        Self { max_keys, ..self }
    }

    /// Lets a limiter with other terms take over the fallback's debts, which costs memory.
    #[cfg(feature = "rules")]
    pub(crate) fn succeedable(self) -> Self {
        Self { is_succeedable: true, ..self }
    }

    /// Builds the limiter. Redis is not asked.
    ///
    /// # Errors
    /// If the quota cannot work in memory or cannot be computed exactly in Redis, or if a lease is
    /// empty or goes with a lockout or the leaky bucket.
    pub fn build(self) -> Result<SharedLimiter, BuildError> {
        let terms = Terms::new(self.quota, self.algorithm, self.lockout)?;
        let fallback = Fallback::new(
            self.outage,
            &terms,
            &self.store.settings,
            self.max_keys,
            self.is_succeedable,
        )?;
        let (denials, leases) = (Denials::new(self.max_keys), self.leases()?);
        let Self { store, name, .. } = self;
        Ok(SharedLimiter::new(Limit { store, name, terms, denials, leases, fallback }))
    }

    fn leases(&self) -> Result<Option<Leases>, BuildError> {
        let Some((batch, lifetime)) = self.lease else { return Ok(None) };
        let cause = if batch == 0 || lifetime.is_zero() {
            "its batch and its lifetime must be above zero"
        } else if self.algorithm == Algorithm::LeakyBucket {
            "a batch is a burst, which a leaky_bucket never allows"
        } else if !self.lockout.is_zero() {
            "tokens that another process holds could start a lockout"
        } else {
            return Ok(Some(Leases::new(batch, nanos(lifetime), self.max_keys)));
        };
        Err(BuildError::new(format!("the limit {:?} cannot have this lease: {cause}", self.name)))
    }
}
