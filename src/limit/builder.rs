//! Building limiters of every kind.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use super::algorithm::{Config, Terms};
use super::state::Settings;
use super::wait::RateWaiters;
use super::{Algorithm, BuildError, KeyedLimiter, Limiter, Overflow, Quota, StripedLimiter};
use crate::clock::{Clock, Timeline, nanos};
use crate::debug::debug_fields;
use crate::table::DefaultHashBuilder;

/// Builds a [`Limiter`], a [`StripedLimiter`] or a [`KeyedLimiter`].
///
/// The first build in a process with the default clock calibrates it, which can take 200 ms.
///
/// ```
/// use millpond::{Algorithm, Limiter};
/// use std::time::Duration;
///
/// let logins = Limiter::builder("3/10min".parse()?)
///     .algorithm(Algorithm::SlidingLog)
///     .lockout(Duration::from_secs(30 * 60))
///     .build_keyed::<String>(100_000)?;
/// assert!(logins.try_acquire("alice").is_allowed());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct LimiterBuilder<S = DefaultHashBuilder> {
    options: Options,
    hasher: S,
}

#[derive(Clone)]
struct Options {
    quota: Quota,
    algorithm: Option<Algorithm>,
    clock: Option<Arc<dyn Clock>>,
    lockout: Duration,
    overflow: Option<Overflow>,
    max_waiters: Option<usize>,
    has_stats: bool,
}

/// A builder passes these on to every kind of limiter.
pub(super) struct Parts<K = ()> {
    pub(super) settings: Settings,
    pub(super) config: Config,
    pub(super) waiters: RateWaiters<K>,
}

impl Limiter {
    /// Starts to build a limiter of any kind.
    pub fn builder(quota: Quota) -> LimiterBuilder {
        let (algorithm, clock, lockout, overflow, max_waiters, has_stats) = Default::default();
        let options =
            Options { quota, algorithm, clock, lockout, overflow, max_waiters, has_stats };
        LimiterBuilder { options, hasher: DefaultHashBuilder::default() }
    }
}

impl<S> LimiterBuilder<S> {
    /// The default is the token bucket, or the fixed window for a quota with months or a start.
    pub fn algorithm(mut self, algorithm: Algorithm) -> Self {
        self.options.algorithm = Some(algorithm);
        self
    }

    /// Replaces the default clock.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.options.clock = Some(Arc::new(clock));
        self
    }

    /// Blocks a key for this long once it goes over. Zero, the default, means no lockout.
    ///
    /// Requests during a lockout do not lengthen it. A peek, a waiter, a cost that can never pass
    /// and a denial for what others spent in a shared budget start none.
    pub fn lockout(mut self, lockout: Duration) -> Self {
        self.options.lockout = lockout;
        self
    }

    /// Lets at most this many callers wait at once, for each key. The default is no bound.
    pub fn max_waiters(mut self, max_waiters: usize) -> Self {
        self.options.max_waiters = Some(max_waiters);
        self
    }

    /// Counts decisions, for [`Limiter::stats`] and its kin. A denial then writes to a counter.
    pub fn stats(mut self) -> Self {
        self.options.has_stats = true;
        self
    }

    /// Replaces a keyed limiter's hash function.
    pub fn hasher<H: BuildHasher>(self, hasher: H) -> LimiterBuilder<H> {
        LimiterBuilder { options: self.options, hasher }
    }

    /// What a keyed limiter does with keys that do not fit.
    pub fn overflow(mut self, overflow: Overflow) -> Self {
        self.options.overflow = Some(overflow);
        self
    }

    /// One limit for everything.
    ///
    /// # Errors
    /// If the quota cannot work with the algorithm.
    pub fn build(self) -> Result<Limiter, BuildError> {
        self.parts().map(Limiter::new)
    }

    /// One token bucket for everything, on which threads do not contend.
    ///
    /// # Errors
    /// If the quota cannot work, or another algorithm or a lockout was asked for.
    pub fn build_striped(self) -> Result<StripedLimiter, BuildError> {
        match self.terms().algorithm {
            _ if !self.options.lockout.is_zero() => {
                Err(BuildError::new("a striped limiter cannot have a lockout"))
            }
            Algorithm::TokenBucket => StripedLimiter::new(self.parts()?),
            other => Err(BuildError::new(format!(
                "a striped limiter is a token_bucket, and cannot be a {other}"
            ))),
        }
    }

    /// One limit for each key, with at most `max_keys` entries. Memory follows the keys that are
    /// stored, so `usize::MAX` is valid.
    ///
    /// # Errors
    /// If the quota cannot work with the algorithm, or the number of overflow budgets is out of range.
    pub fn build_keyed<K>(self, max_keys: usize) -> Result<KeyedLimiter<K, S>, BuildError>
    where
        K: Hash + Eq + Clone + Send + Sync + 'static,
        S: BuildHasher,
    {
        if let Some(Overflow::Share(budgets)) = self.options.overflow
            && !(1..=Overflow::MOST_BUDGETS).contains(&budgets)
        {
            let most = Overflow::MOST_BUDGETS;
            return Err(BuildError::new(format!(
                "{budgets} overflow budgets cannot work: the range is 1 to {most}"
            )));
        }
        Ok(KeyedLimiter::new(self.parts()?, max_keys, self.options.overflow, self.hasher))
    }

    fn terms(&self) -> Terms {
        let implied = Terms::implied(self.options.quota, Algorithm::default());
        Terms { algorithm: self.options.algorithm.unwrap_or(implied.algorithm), ..implied }
    }

    fn parts<K>(&self) -> Result<Parts<K>, BuildError> {
        let (options, Terms { quota, algorithm }) = (&self.options, self.terms());
        let time = Timeline::start(options.clock.clone());
        Ok(Parts {
            config: Config::new(quota, algorithm, time.origin())?,
            waiters: RateWaiters::new(time.clone(), options.max_waiters),
            settings: Settings::new(time, nanos(options.lockout), options.has_stats),
        })
    }
}

debug_fields!([S] LimiterBuilder<S>, |it| {
    quota: it.options.quota,
    algorithm: it.terms().algorithm,
});
