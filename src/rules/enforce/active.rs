//! A rule in force, and its limiters.

use super::backend::{Backend, Cap, Rate};
use super::stats::RuleCounters;
use crate::Quota;
use crate::rules::{Rule, RulesError};

/// This is a rule in force, with its state. A reload passes that on to the rule of the same name.
pub(super) struct ActiveRule {
    pub(super) rule: Rule,
    pub(super) counters: RuleCounters,
    /// A plain rule is no shadow, and a request under it has nothing to give back afterwards.
    pub(super) is_plain: bool,
    // Each limiter stays while the rule has no use for it, in case that comes back.
    rate: Option<Rate>,
    counted: Option<Rate>,
    cap: Option<Cap>,
}

impl ActiveRule {
    pub(super) fn new(rule: &Rule, backend: &Backend) -> Result<Self, RulesError> {
        // No rule's name has a `#`, so this one is free on Redis.
        let counted = || Rule { name: format!("{}#counted", rule.name), ..rule.clone() };
        let counted_quota = rule.quota().filter(|_| rule.locks_out_by_status());
        Ok(Self {
            rule: rule.clone(),
            counters: RuleCounters::new(),
            is_plain: !rule.shadow && rule.in_flight.is_none() && !rule.is_settled_later(),
            rate: rule.quota().map(|quota| backend.rate(rule, quota)).transpose()?,
            counted: counted_quota.map(|quota| backend.rate(&counted(), quota)).transpose()?,
            cap: rule.in_flight.map(|limit| backend.cap(rule, limit)).transpose()?,
        })
    }

    /// Goes on from the state of `old`, which may see the new limits at once.
    pub(super) fn carried_from(self, old: &Self) -> Self {
        fn carry<T: Clone>(
            new: Option<T>,
            old: &Option<T>,
            both: impl Fn(T, &T) -> T,
        ) -> Option<T> {
            match (new, old) {
                (Some(new), Some(old)) => Some(both(new, old)),
                (new, old) => new.or_else(|| old.clone()),
            }
        }
        let rate = |new: Rate, old: &Rate| new.carried_from(old, &self.rule);
        Self {
            rate: carry(self.rate, &old.rate, rate),
            counted: carry(self.counted, &old.counted, rate),
            cap: carry(self.cap, &old.cap, |new, old| new.carried_from(old, &self.rule)),
            counters: old.counters.clone(),
            ..self
        }
    }

    /// Gives the limiter that requests are charged to as they arrive.
    #[inline]
    pub(super) fn rate(&self) -> Option<&Rate> {
        self.rule.limit.and(self.rate.as_ref())
    }

    /// Gives the rule's limiter under a client's own quota, if the quota can work.
    pub(super) fn plan(&self, quota: Quota) -> Option<Rate> {
        self.rate()?.with_quota(quota)
    }

    /// Gives the second limiter of a rule with `count_status` and a lockout. It is charged only
    /// once a request is known to count, so requests in flight are not held against the client
    /// there.
    pub(super) fn counted(&self, plan: Option<&Rate>) -> Option<Rate> {
        let counted = self.counted.as_ref().filter(|_| self.rule.locks_out_by_status())?;
        plan.map_or_else(|| Some(counted.clone()), |plan| counted.with_quota(plan.quota()))
    }

    #[inline]
    pub(super) fn cap(&self) -> Option<&Cap> {
        self.rule.in_flight.and(self.cap.as_ref())
    }
}
