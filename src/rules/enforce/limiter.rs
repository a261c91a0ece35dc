//! Enforcing rules in memory.

use std::sync::Arc;

use super::backend::Backend;
use super::decide::{Mode, at_once};
use super::{AnyRuleLimiter, RuleStats, RulesSnapshot, Throttled, Verdict};
use crate::debug::debug_fields;
use crate::rules::{CheckError, Request, RuleSet, RulesError};
use crate::{Clock, RestoreError};

/// Enforces a [`RuleSet`] in this process's memory. Clones share their rules and their state.
///
/// ```
/// use millpond::rules::{Request, Rule, RuleLimiter, RuleSet};
/// use millpond::{ManualClock, Quota};
///
/// let rules = |count| RuleSet::new().rule(Rule::new("api", Quota::per_minute(count)));
/// let limiter = RuleLimiter::with_clock(rules(1), ManualClock::new())?;
/// let request = Request::new("GET", "/").peer("192.0.2.7".parse()?);
/// assert!(limiter.check(&request)?.is_allowed());
///
/// limiter.reload(rules(2))?; // the client has still spent one
/// assert!(limiter.check(&request)?.is_allowed());
/// assert!(!limiter.check(&request)?.is_allowed());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct RuleLimiter(pub(super) AnyRuleLimiter);

impl RuleLimiter {
    /// Enforces `rules` on the default clock.
    ///
    /// # Errors
    /// If a name is repeated or a value cannot work.
    pub fn new(rules: RuleSet) -> Result<Self, RulesError> {
        AnyRuleLimiter::on(Backend::Memory(None), &rules).map(Self)
    }

    /// Enforces `rules` on another clock.
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    pub fn with_clock(rules: RuleSet, clock: impl Clock) -> Result<Self, RulesError> {
        AnyRuleLimiter::on(Backend::Memory(Some(Arc::new(clock))), &rules).map(Self)
    }

    /// Charges the request to every rule that matches it or, if one denies it, to none. It takes
    /// no lock.
    ///
    /// # Errors
    /// If a matching rule needs the request's address, and it has none.
    pub fn check(&self, request: &Request<'_>) -> Result<Verdict, CheckError> {
        self.0.check_now(request)
    }

    /// What [`check`](Self::check) would say. It takes nothing, counts nothing and starts no lockout.
    ///
    /// # Errors
    /// As for `check`.
    pub fn peek(&self, request: &Request<'_>) -> Result<Verdict, CheckError> {
        Ok(self.0.select(request, Mode::Peek)?.decide_now(Mode::Peek))
    }

    /// The clients whose next request a rule's `limit` or `lockout` would deny, longest wait first.
    /// It walks every key, and requests do not wait for it.
    pub fn throttled(&self) -> Vec<Throttled> {
        self.0.throttled()
    }

    /// Forgives one client's debts and ends its lockouts under every rule, whatever the path or
    /// tier. Gives the names of the rules under which it owed.
    ///
    /// The client is written as in `exempt`, or as [`throttled`](Self::throttled) lists it. `global`
    /// is everybody's shared budget. A user is not found by name in a key of several parts that has
    /// become one digest, and a key that did not fit in `max_keys` has no budget of its own to reset.
    ///
    /// # Errors
    /// If the text names no client.
    pub fn reset_client(&self, client: &str) -> Result<Vec<String>, CheckError> {
        at_once(self.0.reset_client(client))
    }

    /// Forgives this request's client under the rules that match the request, but for `global`
    /// ones. Gives the names of those under which it owed.
    ///
    /// # Errors
    /// As for [`check`](Self::check).
    pub fn reset(&self, request: &Request<'_>) -> Result<Vec<String>, CheckError> {
        at_once(self.0.reset(request))
    }

    /// Every rule's debts and lockouts. Requests do not wait for it.
    pub fn snapshot(&self) -> RulesSnapshot {
        RulesSnapshot::of(&self.0.versions)
    }

    /// Adds a snapshot's debts and lockouts to the rules of the same names, whatever their limits
    /// are now. It never forgives, and skips rules that it does not know.
    ///
    /// # Errors
    /// If the snapshot is damaged. Nothing has changed then.
    pub fn restore(&self, snapshot: RulesSnapshot) -> Result<(), RestoreError> {
        snapshot.add_to(&self.0.versions)
    }

    /// Replaces the rules. A rule that keeps its name keeps its keys' debts, their lockouts and
    /// its counts, whatever else about it changes. So does one that comes back within an hour.
    ///
    /// Requests never wait for a reload. One that overlaps it matches the old rules or the new,
    /// and meets each rule's old quota or its new one. Reloads wait for each other. A changed
    /// limit takes time in proportion to its keys, so on an async runtime use `spawn_blocking`.
    ///
    /// # Errors
    /// As for [`new`](Self::new). Nothing has changed then.
    pub fn reload(&self, rules: RuleSet) -> Result<(), RulesError> {
        self.0.reload(rules)
    }

    /// The counts of every rule in force, in the order of the set.
    pub fn stats(&self) -> Vec<RuleStats> {
        self.0.stats()
    }
}

debug_fields!(RuleLimiter, |it| { rules: it.stats() });
