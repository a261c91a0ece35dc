//! Enforcing rules in memory.

use std::fmt;
use std::sync::Arc;

use super::acquired::Acquired;
use super::answers::{Answer, Answers};
use super::backend::Mode;
use super::enforcer::Enforcer;
use super::memory::{Memory, at_once};
use super::operating::Throttled;
use super::outcome::Outcome;
use super::snapshot::RulesSnapshot;
use super::stats::RuleStats;
use super::verdict::Verdict;
use super::version::Version;
use crate::rules::matching::{RequestView, RuleIndexes};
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
pub struct RuleLimiter {
    pub(super) enforcer: Arc<Enforcer<Memory>>,
}

impl RuleLimiter {
    /// Enforces `rules` on the default clock.
    ///
    /// # Errors
    /// If a name is repeated or a value cannot work.
    pub fn new(rules: RuleSet) -> Result<Self, RulesError> {
        Ok(Self { enforcer: Enforcer::new(&rules, Memory { clock: None })? })
    }

    /// Enforces `rules` on another clock.
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    pub fn with_clock(rules: RuleSet, clock: impl Clock) -> Result<Self, RulesError> {
        Ok(Self { enforcer: Enforcer::new(&rules, Memory { clock: Some(Arc::new(clock)) })? })
    }

    /// Charges the request to every rule that matches it or, if one denies it, to none. It takes
    /// no lock.
    ///
    /// # Errors
    /// If a matching rule needs the request's address, and it has none.
    pub fn check(&self, request: &Request<'_>) -> Result<Verdict, CheckError> {
        self.judge(request, Mode::Take)
    }

    /// [`check`](Self::check) for any type of request. Making a verdict takes time, so if one rule
    /// applies, and it holds nothing, `simple` gets its outcome instead. If none does, neither is
    /// called.
    #[cfg(feature = "tower")]
    #[inline(always)]
    pub(crate) fn check_with<R>(
        &self,
        request: &impl RequestView,
        simple: impl FnOnce(Outcome<'_>) -> R,
        general: impl FnOnce(Result<Verdict, CheckError>) -> R,
    ) -> Option<R> {
        let (version, buffer) = (self.enforcer.current(), &mut RuleIndexes::new());
        let rules = version.find_rules(request, Mode::Take, buffer);
        match version.take_simple(request, rules, simple) {
            Some(answer) => Some(answer),
            None if rules.is_empty() => None,
            None => {
                let (mut answers, mut acquired) = (Answers::new(), Acquired::default());
                let decided =
                    decide(&version, request, rules, Mode::Take, &mut answers, &mut acquired);
                Some(general(
                    decided.map(|()| Verdict::new(version.into(), answers).holding(acquired)),
                ))
            }
        }
    }

    /// What [`check`](Self::check) would say. It takes nothing, counts nothing and starts no lockout.
    ///
    /// # Errors
    /// As for `check`.
    pub fn peek(&self, request: &Request<'_>) -> Result<Verdict, CheckError> {
        self.judge(request, Mode::Peek)
    }

    /// The verdict on any type of request.
    pub(crate) fn judge(
        &self,
        request: &impl RequestView,
        mode: Mode,
    ) -> Result<Verdict, CheckError> {
        let (version, buffer) = (self.enforcer.current(), &mut RuleIndexes::new());
        let (rules, mut answers) = (version.find_rules(request, mode, buffer), Answers::new());
        let keep = |Outcome { found, decision, .. }: Outcome<'_>| {
            answers.list.push(Answer {
                found: *found,
                decision: Some(*decision),
                is_in_flight: false,
            });
        };
        if mode == Mode::Take && version.take_simple(request, rules, keep).is_some() {
            return Ok(Verdict::new(version.into(), answers));
        }
        let mut acquired = Acquired::default();
        decide(&version, request, rules, mode, &mut answers, &mut acquired)?;
        Ok(Verdict::new(version.into(), answers).holding(acquired))
    }

    /// The clients whose next request a rule's `limit` or `lockout` would deny, longest wait first.
    /// It walks every key, and requests do not wait for it.
    pub fn throttled(&self) -> Vec<Throttled> {
        self.enforcer.held().throttled()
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
        at_once(self.enforcer.held().reset_client(client))
    }

    /// Forgives this request's client under the rules that match the request, but for `global`
    /// ones. Gives the names of those under which it owed.
    ///
    /// # Errors
    /// As for [`check`](Self::check).
    pub fn reset(&self, request: &Request<'_>) -> Result<Vec<String>, CheckError> {
        at_once(self.enforcer.current().reset(request))
    }

    /// Every rule's debts and lockouts. Requests do not wait for it.
    pub fn snapshot(&self) -> RulesSnapshot {
        RulesSnapshot::of(&self.enforcer)
    }

    /// Adds a snapshot's debts and lockouts to the rules of the same names, whatever their limits
    /// are now. It never forgives, and skips rules that it does not know.
    ///
    /// # Errors
    /// If the snapshot is damaged. Nothing has changed then.
    pub fn restore(&self, snapshot: RulesSnapshot) -> Result<(), RestoreError> {
        snapshot.add_to(&self.enforcer)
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
        self.enforcer.reload(&rules)
    }

    /// The counts of every rule in force, in the order of the set.
    pub fn stats(&self) -> Vec<RuleStats> {
        self.enforcer.current().stats()
    }

    /// Changes the rule of a limiter that has one rule and no other setting.
    #[cfg(feature = "tower")]
    pub(crate) fn change_only_rule(
        &self,
        change: impl FnOnce(crate::rules::Rule) -> crate::rules::Rule,
    ) {
        let rule = change(self.enforcer.current().rule(0).clone());
        self.reload(RuleSet::new().rule(rule)).expect("its quota is the same");
    }
}

#[inline(never)]
fn decide(
    version: &Version<Memory>,
    request: &impl RequestView,
    rules: &[usize],
    mode: Mode,
    answers: &mut Answers,
    acquired: &mut Acquired,
) -> Result<(), CheckError> {
    version.find_budgets(request, rules, mode, answers)?;
    at_once(version.decide(answers, mode, acquired))
}

impl fmt::Debug for RuleLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RuleLimiter").field("rules", &self.stats()).finish_non_exhaustive()
    }
}
