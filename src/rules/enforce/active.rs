//! A rule in force, and its limiters.

use std::sync::Arc;

use super::backend::Backend;
use super::stats::RuleCounters;
use crate::rules::config::Cost;
use crate::rules::{Rule, RulesError};

/// A rule in force, with its state. A reload passes that on to the rule of the same name.
pub(crate) struct ActiveRule<B: Backend> {
    pub(super) rule: Rule,
    pub(super) counters: RuleCounters,
    /// Whether a request takes a place in flight, or a charge that is settled later.
    pub(super) holds: bool,
    // Each limiter stays while the rule has no use for it, in case that comes back.
    rate: Option<B::Rate>,
    counted: Option<B::Rate>,
    cap: Option<B::Cap>,
}

impl<B: Backend> ActiveRule<B> {
    pub(super) fn new(rule: &Rule, backend: &B) -> Result<Self, RulesError> {
        // No rule's name has a `#`, so this one is free on Redis.
        let counted = |quota| {
            backend.rate(&Rule { name: format!("{}#counted", rule.name), ..rule.clone() }, quota)
        };
        Ok(Self {
            rule: rule.clone(),
            counters: RuleCounters::new(),
            holds: rule.in_flight.is_some() || rule.is_settled_later(),
            rate: rule.quota().map(|quota| backend.rate(rule, quota)).transpose()?,
            counted: rule
                .quota()
                .filter(|_| rule.locks_out_by_status())
                .map(counted)
                .transpose()?,
            cap: rule.in_flight.map(|limit| backend.cap(rule, limit)).transpose()?,
        })
    }

    /// Goes on from the state of `old`, which may see the new limits at once.
    pub(super) fn carried_from(self, old: &Self) -> Self {
        fn carry<T: Clone>(
            new: Option<T>,
            old: &Option<T>,
            rule: &Rule,
            both: fn(T, &T, &Rule) -> T,
        ) -> Option<T> {
            match (new, old) {
                (Some(new), Some(old)) => Some(both(new, old, rule)),
                (new, old) => new.or_else(|| old.clone()),
            }
        }
        Self {
            rate: carry(self.rate, &old.rate, &self.rule, B::carry_rate),
            counted: carry(self.counted, &old.counted, &self.rule, B::carry_rate),
            cap: carry(self.cap, &old.cap, &self.rule, B::carry_cap),
            counters: old.counters.clone(),
            ..self
        }
    }

    /// The rate and a request's cost, if the rule is no more than that.
    #[inline]
    pub(super) fn simple(&self) -> Option<(&B::Rate, u64)> {
        match (&self.rate, self.rule.cost) {
            (Some(rate), Cost::Fixed(cost)) if !self.holds && !self.rule.shadow => {
                Some((rate, cost))
            }
            _ => None,
        }
    }

    /// The limiter that requests are charged to as they arrive.
    #[inline]
    pub(super) fn rate(&self) -> Option<&B::Rate> {
        self.rate.as_ref().filter(|_| self.rule.limit.is_some())
    }

    /// For a rule with `count_status` and a lockout, a second limiter with the same quota. It is
    /// charged only once a request is known to count, so requests in flight are not held against
    /// the client there.
    #[inline]
    pub(super) fn counted(&self) -> Option<&B::Rate> {
        self.counted.as_ref().filter(|_| self.rule.locks_out_by_status())
    }

    #[inline]
    pub(super) fn cap(&self) -> Option<&B::Cap> {
        self.cap.as_ref().filter(|_| self.rule.in_flight.is_some())
    }
}

/// The rules' limiters as one request meets them.
pub(crate) struct Limits<'a, B: Backend> {
    pub(super) rules: &'a [Arc<ActiveRule<B>>],
    /// The rules under which the client has its own quota, each with the handle that brings it.
    pub(super) plans: &'a [(usize, B::Rate)],
}

impl<'a, B: Backend> Limits<'a, B> {
    #[inline]
    pub(super) fn rate(&self, rule: usize) -> Option<&'a B::Rate> {
        let plan = self.plans.iter().find(|plan| plan.0 == rule);
        plan.map(|plan| &plan.1).or_else(|| self.rules[rule].rate())
    }
}
