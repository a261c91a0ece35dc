//! Building the limiters of a store.

use std::hash::RandomState;
use std::sync::Arc;
use std::time::Duration;

use super::concurrency::{ConcurrencyState, SharedConcurrencyLimiter};
use super::fallback::LocalFallback;
use super::keyspace::Keyspace;
use super::lease::Leases;
use super::rate::SharedLimiter;
use super::state::RateState;
use crate::clock::nanos;
use crate::limit::algorithm::Terms;
use crate::redis::key::{PERMITS, RATES, by_digest};
use crate::redis::outage::Outage;
use crate::redis::script::{LONGEST_SPAN, MOST_TOKENS, ScriptConfig};
use crate::redis::store::Store;
use crate::{Algorithm, BuildError, KeyedConcurrencyLimiter, Quota};

const MAX_KEYS: usize = 100_000;
const SHORTEST_LEASE_TIME: Duration = Duration::from_millis(100);

impl Store {
    /// Starts on a limiter. Every process that uses this name under this prefix shares its limit.
    pub fn limiter(&self, name: impl Into<String>, quota: Quota) -> SharedLimiterBuilder {
        SharedLimiterBuilder {
            keys: Keyspace { store: self.clone(), kind: RATES, name: name.into().into() },
            quota,
            algorithm: Terms::implied(quota, Algorithm::default()).algorithm,
            lockout: Duration::ZERO,
            lease: None,
            outage: self.settings.outage,
            max_keys: MAX_KEYS,
            max_waiters: usize::MAX,
        }
    }

    /// Starts on a cap of `limit` requests in flight for each key. A rate limiter may have the
    /// same name.
    pub fn concurrency_limiter(
        &self,
        name: impl Into<String>,
        limit: u64,
    ) -> SharedConcurrencyLimiterBuilder {
        SharedConcurrencyLimiterBuilder {
            keys: Keyspace { store: self.clone(), kind: PERMITS, name: name.into().into() },
            limit,
            lease_time: Duration::from_secs(30),
            outage: self.settings.outage,
            max_keys: MAX_KEYS,
        }
    }
}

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
    keys: Keyspace,
    quota: Quota,
    algorithm: Algorithm,
    lockout: Duration,
    lease: Option<(u64, Duration)>,
    outage: Outage,
    max_keys: usize,
    max_waiters: usize,
}

impl SharedLimiterBuilder {
    /// The default is the token bucket, or the fixed window for a month or a quota with a start.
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

    /// For how many keys this process keeps denials, leases and what a fallback needs. The default is
    /// 100,000. It does not bound the keys in Redis.
    pub fn max_keys(self, max_keys: usize) -> Self {
        Self { max_keys, ..self }
    }

    /// How many of this process's callers may wait for one key. The default is no bound.
    pub fn max_waiters(self, max_waiters: usize) -> Self {
        Self { max_waiters, ..self }
    }

    /// Builds the limiter. Redis is not asked.
    ///
    /// # Errors
    /// If the quota cannot work in memory or cannot be computed exactly in Redis, or if a lease is
    /// empty or goes with a lockout or the leaky bucket.
    pub fn build(self) -> Result<SharedLimiter, BuildError> {
        let leases = self.leases()?;
        let Self { keys, quota, algorithm, outage, max_keys, max_waiters, .. } = self;
        let config = ScriptConfig::new(quota, algorithm, self.lockout)?;
        let local = || LocalFallback::new(&config, &keys.store.settings, max_keys);
        let limit = RateState {
            local: (outage == Outage::Local).then(local).transpose()?,
            keys,
            config,
            algorithm,
            plan: None,
            denials: by_digest(max_keys),
            leases,
            queues: by_digest(max_keys),
            max_waiters,
            outage,
        };
        Ok(SharedLimiter { limit: Arc::new(limit) })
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
        let name = &self.keys.name;
        Err(BuildError::new(format!("the limit {name:?} cannot have this lease: {cause}")))
    }
}

/// Builds a [`SharedConcurrencyLimiter`]. It comes from [`Store::concurrency_limiter`].
///
/// ```no_run
/// use std::time::Duration;
///
/// # fn example(store: millpond::redis::Store) -> Result<(), millpond::BuildError> {
/// let exports = store.concurrency_limiter("export", 2).lease_time(Duration::from_secs(10)).build()?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct SharedConcurrencyLimiterBuilder {
    keys: Keyspace,
    limit: u64,
    lease_time: Duration,
    outage: Outage,
    max_keys: usize,
}

impl SharedConcurrencyLimiterBuilder {
    /// How long a dead process's places stay taken. A live one renews each of its own three times
    /// in that time. The default is 30 s.
    pub fn lease_time(self, lease_time: Duration) -> Self {
        Self { lease_time, ..self }
    }

    /// Replaces the store's policy for this limiter.
    pub fn on_outage(self, outage: Outage) -> Self {
        Self { outage, ..self }
    }

    /// For how many keys the local fallback counts places. The default is 100,000.
    pub fn max_keys(self, max_keys: usize) -> Self {
        Self { max_keys, ..self }
    }

    /// Builds the limiter. Redis is not asked.
    ///
    /// # Errors
    /// If the limit is above 10^15, or the lease time is below 100 ms or above 50 years.
    pub fn build(self) -> Result<SharedConcurrencyLimiter, BuildError> {
        let Self { keys, limit, lease_time, outage, max_keys } = self;
        let refuse =
            |cause| Err(BuildError::new(format!("the limit {:?} cannot work: {cause}", keys.name)));
        if limit > MOST_TOKENS {
            return refuse("on Redis, places are exact only up to 10^15");
        }
        if !(SHORTEST_LEASE_TIME..=LONGEST_SPAN).contains(&lease_time) {
            return refuse("its lease time must be from 100 ms to 50 years");
        }
        let share = limit.div_ceil(keys.store.settings.processes);
        let local = KeyedConcurrencyLimiter::with_hasher(share, max_keys, RandomState::new());
        let limit = ConcurrencyState { keys, limit, lease_time, outage, local };
        Ok(SharedConcurrencyLimiter { limit: Arc::new(limit) })
    }
}
