//! Rules in memory or on Redis, behind one async interface.

use std::net::IpAddr;
use std::sync::Arc;

use super::backend::Backend;
use super::decide::Mode;
use super::reload::Versions;
use super::{RuleLimiter, RuleStats, Throttled, Verdict};
use crate::debug::debug_fields;
use crate::rules::matching::ClientKey;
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
pub struct AnyRuleLimiter {
    pub(super) versions: Arc<Versions>,
    pub(crate) is_in_memory: bool,
}

/// An [`AnyRuleLimiter`] that is made with [`new`](AnyRuleLimiter::new), and so is on Redis.
#[cfg(feature = "redis")]
pub type SharedRuleLimiter = AnyRuleLimiter;

impl AnyRuleLimiter {
    /// Enforces the rules across every process that uses the same store. Each rule is a
    /// [`SharedLimiter`](crate::redis::SharedLimiter) under the rule's name. Redis is not asked.
    ///
    /// # Errors
    /// If a name is repeated, or a value cannot work on Redis.
    #[cfg(feature = "redis")]
    pub fn new(rules: RuleSet, store: crate::redis::Store) -> Result<Self, RulesError> {
        Self::on(Backend::Redis(store), &rules)
    }

    pub(super) fn on(backend: Backend, rules: &RuleSet) -> Result<Self, RulesError> {
        let is_in_memory = matches!(backend, Backend::Memory(_));
        Ok(Self { versions: Versions::new(rules, backend)?, is_in_memory })
    }

    /// Charges the request to every rule that matches it, or to none. On Redis, the verdict on a
    /// denied request leaves out the rules that did not have to be asked.
    ///
    /// # Errors
    /// If a matching rule needs the request's address and it has none, or if the key of a rule
    /// that is no shadow holds something else in Redis. An outage is no error.
    pub async fn check(&self, request: &Request<'_>) -> Result<Verdict, CheckError> {
        if self.is_in_memory {
            return self.check_now(request);
        }
        self.select(request, Mode::Take)?.decide_later(Mode::Take).await
    }

    /// What [`check`](Self::check) would say.
    ///
    /// # Errors
    /// As for `check`.
    pub async fn peek(&self, request: &Request<'_>) -> Result<Verdict, CheckError> {
        self.select(request, Mode::Peek)?.decide_later(Mode::Peek).await
    }

    /// [`RuleLimiter::throttled`]. On Redis, it lists the clients whose last request to this
    /// process was denied, until their wait is over.
    pub fn throttled(&self) -> Vec<Throttled> {
        self.versions.current.load_full().throttled()
    }

    /// [`RuleLimiter::reset_client`], for every process. On Redis, it finds a whole network's
    /// addresses, a digest or a key of several parts only among those that this process has denied.
    ///
    /// # Errors
    /// If the text names no client, or Redis cannot be reached.
    pub async fn reset_client(&self, client: &str) -> Result<Vec<String>, CheckError> {
        self.versions.current.load_full().reset_client(client).await
    }

    /// [`RuleLimiter::reset`], for every process.
    ///
    /// # Errors
    /// As for [`check`](Self::check), or if Redis cannot be reached.
    pub async fn reset(&self, request: &Request<'_>) -> Result<Vec<String>, CheckError> {
        let Verdict { version, answers, .. } = self.select(request, Mode::Peek)?;
        let budgets = answers.0.iter().map(|answer| (answer.found.rule, answer.found.key));
        version.reset(budgets.filter(|(_, key)| *key != ClientKey::EVERYBODY).collect()).await
    }

    /// Replaces this process's rules, as [`RuleLimiter::reload`] does.
    ///
    /// # Errors
    /// If they cannot work. Nothing has changed then.
    pub fn reload(&self, rules: RuleSet) -> Result<(), RulesError> {
        self.versions.reload(&rules)
    }

    /// This process's counts of every rule in force, in the order of the set.
    pub fn stats(&self) -> Vec<RuleStats> {
        let version = self.versions.current.load();
        version.rules.iter().map(|active| active.counters.read(&active.rule)).collect()
    }

    /// Whether the rules in force have this address among their `trusted_proxies`.
    pub fn is_trusted_proxy(&self, address: IpAddr) -> bool {
        self.versions.current.load().matcher.proxies.is_trusted(address.into())
    }

    /// Changes the rule of a limiter that has one rule and no other setting.
    #[cfg(feature = "tower")]
    pub(crate) fn change_only_rule(&self, change: fn(crate::rules::Rule) -> crate::rules::Rule) {
        let rule = change(self.versions.current.load().rules[0].rule.clone());
        self.reload(RuleSet::new().rule(rule)).expect("its quota is the same");
    }

    pub(super) fn check_now(&self, request: &Request<'_>) -> Result<Verdict, CheckError> {
        let taken = |version, answer: &_| Ok(Verdict::of_one(version, answer));
        self.take_or_select(request, true, taken, |verdict| Ok(verdict?.decide_now(Mode::Take)))
    }
}

impl From<RuleLimiter> for AnyRuleLimiter {
    fn from(limiter: RuleLimiter) -> Self {
        limiter.0
    }
}

debug_fields!(AnyRuleLimiter, |it| { rules: it.stats() });
