//! Rules in memory or on Redis, behind one async interface.

use std::fmt;
use std::net::IpAddr;

use super::backend::Mode;
use super::limiter::RuleLimiter;
use super::operating::Throttled;
use super::stats::RuleStats;
use super::verdict::{AnyVersion, Verdict};
#[cfg(feature = "redis")]
use super::{enforcer::Enforcer, redis::Redis};
use crate::rules::matching::RequestView;
use crate::rules::{CheckError, Request, RuleSet, RulesError};

/// Enforces a [`RuleSet`] on Redis or in memory, for a program that chooses when it starts. Each
/// method is that of [`RuleLimiter`], and `into()` makes this from one. Clones share their rules.
///
/// ```
/// use millpond::rules::{AnyRuleLimiter, Request, RuleLimiter, RuleSet};
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let limiter: AnyRuleLimiter = RuleLimiter::new(RuleSet::new())?.into();
/// assert!(limiter.check(&Request::new("GET", "/")).await?.is_allowed());
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct AnyRuleLimiter(Kind);

/// An [`AnyRuleLimiter`] that is made with [`new`](AnyRuleLimiter::new), and so is on Redis.
///
/// ```no_run
/// use millpond::redis::Store;
/// use millpond::rules::{Request, RuleSet, SharedRuleLimiter};
///
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let store = Store::connect("redis://127.0.0.1:6379").await?;
/// let limiter = SharedRuleLimiter::new(RuleSet::from_file("rules.toml")?, store)?;
/// let verdict = limiter.check(&Request::new("GET", "/").peer("192.0.2.7".parse()?)).await?;
/// # Ok(())
/// # }
/// ```
#[cfg(feature = "redis")]
pub type SharedRuleLimiter = AnyRuleLimiter;

#[derive(Clone)]
enum Kind {
    Memory(RuleLimiter),
    #[cfg(feature = "redis")]
    Redis(std::sync::Arc<Enforcer<Redis>>),
}

/// Evaluates the expression with whichever enforcer the limiter has.
macro_rules! with_enforcer {
    ($limiter:expr, $enforcer:ident => $call:expr) => {
        match &$limiter.0 {
            Kind::Memory(RuleLimiter { enforcer: $enforcer }) => $call,
            #[cfg(feature = "redis")]
            Kind::Redis($enforcer) => $call,
        }
    };
}

impl AnyRuleLimiter {
    /// Enforces the rules across every process that uses the same store. Each rule is a
    /// [`SharedLimiter`](crate::redis::SharedLimiter) under the rule's name. Redis is not asked.
    ///
    /// # Errors
    /// If a name is repeated, or a value cannot work on Redis.
    #[cfg(feature = "redis")]
    pub fn new(rules: RuleSet, store: crate::redis::Store) -> Result<Self, RulesError> {
        Ok(Self(Kind::Redis(Enforcer::new(&rules, Redis(store))?)))
    }

    /// Charges the request to every rule that matches it, or to none. On Redis, the verdict on a
    /// denied request leaves out the rules that did not have to be asked.
    ///
    /// # Errors
    /// If a matching rule needs the request's address and it has none, or if the key of a rule
    /// that is no shadow holds something else in Redis. An outage is no error.
    pub async fn check(&self, request: &Request<'_>) -> Result<Verdict, CheckError> {
        match self.in_memory() {
            Some(limiter) => limiter.check(request),
            None => self.select(request, Mode::Take)?.decide(Mode::Take).await,
        }
    }

    /// What [`check`](Self::check) would say.
    ///
    /// # Errors
    /// As for `check`.
    pub async fn peek(&self, request: &Request<'_>) -> Result<Verdict, CheckError> {
        self.select(request, Mode::Peek)?.decide(Mode::Peek).await
    }

    /// [`RuleLimiter::throttled`]. On Redis, it lists the clients whose last request to this
    /// process was denied, until their wait is over.
    pub fn throttled(&self) -> Vec<Throttled> {
        with_enforcer!(self, it => it.held().throttled())
    }

    /// [`RuleLimiter::reset_client`], for every process. On Redis, it finds a whole network's
    /// addresses, a digest or a key of several parts only among those that this process has denied.
    ///
    /// # Errors
    /// If the text names no client, or Redis cannot be reached.
    pub async fn reset_client(&self, client: &str) -> Result<Vec<String>, CheckError> {
        with_enforcer!(self, it => it.held().reset_client(client).await)
    }

    /// [`RuleLimiter::reset`], for every process.
    ///
    /// # Errors
    /// As for [`check`](Self::check), or if Redis cannot be reached.
    pub async fn reset(&self, request: &Request<'_>) -> Result<Vec<String>, CheckError> {
        with_enforcer!(self, it => it.held().reset(request).await)
    }

    /// Replaces this process's rules, as [`RuleLimiter::reload`] does.
    ///
    /// # Errors
    /// If they cannot work. Nothing has changed then.
    pub fn reload(&self, rules: RuleSet) -> Result<(), RulesError> {
        with_enforcer!(self, it => it.reload(&rules))
    }

    /// This process's counts of every rule in force, in the order of the set.
    pub fn stats(&self) -> Vec<RuleStats> {
        with_enforcer!(self, it => it.current().stats())
    }

    /// Whether the rules in force have this address among their `trusted_proxies`.
    pub fn is_trusted_proxy(&self, address: IpAddr) -> bool {
        with_enforcer!(self, it => it.current().matcher.is_trusted_proxy(address))
    }

    #[inline]
    pub(crate) fn in_memory(&self) -> Option<&RuleLimiter> {
        match &self.0 {
            Kind::Memory(limiter) => Some(limiter),
            #[cfg(feature = "redis")]
            Kind::Redis(_) => None,
        }
    }

    /// The request's verdict, still to be [decided](Verdict::decide). It does not borrow the request.
    pub(crate) fn select(
        &self,
        request: &impl RequestView,
        mode: Mode,
    ) -> Result<Verdict, CheckError> {
        with_enforcer!(self, it => {
            let version = it.current();
            let answers = version.select(request, mode)?;
            Ok(Verdict::new(AnyVersion::from(version), answers))
        })
    }
}

impl From<RuleLimiter> for AnyRuleLimiter {
    fn from(limiter: RuleLimiter) -> Self {
        Self(Kind::Memory(limiter))
    }
}

impl fmt::Debug for AnyRuleLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AnyRuleLimiter").field("rules", &self.stats()).finish_non_exhaustive()
    }
}
