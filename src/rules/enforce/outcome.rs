//! What one rule made of one request.

use std::fmt;
use std::hash::Hash;
use std::time::Duration;

use super::answers::Answer;
use super::backend::{Backend, Rate};
use super::reload::RulesVersion;
use crate::debug::debug_fields;
use crate::rules::Rule;
use crate::{Decision, Quota};

/// What one rule made of one request.
///
/// ```
/// use millpond::Quota;
/// use millpond::rules::{Request, Rule, RuleLimiter, RuleSet};
///
/// let trial = Rule::new("trial", Quota::per_day(0)).shadow(true);
/// let limiter = RuleLimiter::new(RuleSet::new().rule(trial))?;
/// let verdict = limiter.check(&Request::new("GET", "/").peer("2001:db8::7".parse()?))?;
/// let outcome = verdict.outcomes().next().unwrap();
/// assert!(verdict.is_allowed() && !outcome.decision().is_allowed());
/// assert_eq!(outcome.client().to_string(), "2001:db8::/56");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy)]
pub struct Outcome<'a> {
    pub(super) rule: &'a Rule,
    pub(crate) answer: &'a Answer,
    pub(crate) decision: &'a Decision,
    /// The request costs this by now, as it may have been settled or refunded.
    pub(super) cost: u64,
    pub(super) backend: &'a Backend,
}

impl RulesVersion {
    /// Gives the outcome of an answer that has been decided, at the cost that was charged.
    #[inline]
    pub(crate) fn outcome<'a>(&'a self, answer: &'a Answer) -> Option<Outcome<'a>> {
        let (rule, decision) = (&self.rules[answer.found.rule].rule, answer.decision.as_ref()?);
        Some(Outcome { rule, answer, decision, cost: answer.found.cost, backend: &self.backend })
    }
}

impl<'a> Outcome<'a> {
    /// The rule's name.
    #[inline]
    pub fn rule(&self) -> &'a str {
        &self.rule.name
    }

    /// The client's own quota, or else the rule's. For [`in_flight`](Self::is_in_flight), it is
    /// that count over a period of zero.
    #[inline]
    pub fn quota(&self) -> Quota {
        let in_flight = || Quota::new(self.rule.in_flight.unwrap_or(0), Duration::ZERO);
        let rate = self.answer.plan.as_ref().map(Rate::quota).or_else(|| self.rule.quota());
        rate.filter(|_| !self.answer.is_in_flight).unwrap_or_else(in_flight)
    }

    /// Whether the rule only counts and reports.
    pub fn is_shadow(&self) -> bool {
        self.rule.shadow
    }

    /// Whether this is about the rule's `in_flight`, because that denies or the rule has no `limit`.
    /// The decision's `remaining` is then the free places, and a denial says to retry in a second.
    pub fn is_in_flight(&self) -> bool {
        self.answer.is_in_flight
    }

    /// This rule's own decision. It took nothing if another rule denied the request.
    #[inline]
    pub fn decision(&self) -> Decision {
        *self.decision
    }

    /// Says what is left, now that the request costs what it does.
    #[inline]
    pub(super) fn remaining(&self) -> u64 {
        let (remaining, charged) = (self.decision.remaining(), self.answer.found.cost);
        match charged.checked_sub(self.cost) {
            Some(refund) => remaining.saturating_add(refund),
            None => remaining.saturating_sub(self.cost - charged),
        }
    }

    /// Whose budget it was, as one line of printable ASCII: an address, an IPv6 network, a user,
    /// a value, several of these, or `everybody`. A value from a header, a query or a cookie, and
    /// any long one, is shown as its digest.
    pub fn client(&self) -> impl fmt::Display + Copy + Eq + Hash + use<> {
        self.answer.found.key.concealed()
    }
}

debug_fields!(Outcome<'_>, |it| { rule: it.rule(), shadow: it.is_shadow(), decision: it.decision });
