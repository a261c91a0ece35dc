//! Replacing the rules while requests flow.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use arc_swap::ArcSwap;

use super::active::ActiveRule;
use super::backend::Backend;
use crate::rules::matching::Matcher;
use crate::rules::{RuleSet, RulesError};

/// A half-saved file drops rules for a moment. Their state is kept for so long, and for so many of
/// the reloads that dropped any.
const KEPT_FOR: Duration = Duration::from_secs(3600);
const KEPT_RELOADS: usize = 16;

type ActiveRules = Vec<Arc<ActiveRule>>;

/// A version is one set of rules, as it is enforced until the next reload.
pub(crate) struct RulesVersion {
    pub(super) matcher: Matcher,
    pub(super) rules: ActiveRules,
    pub(super) backend: Backend,
}

impl RulesVersion {
    /// Takes over the state of the `known` rules. All that can fail comes first, so an error leaves
    /// them untouched.
    fn new(set: &RuleSet, backend: Backend, known: &[Arc<ActiveRule>]) -> Result<Self, RulesError> {
        let (matcher, known) = (Matcher::new(set)?, by_name(known));
        let new = |(index, rule)| ActiveRule::new(rule, &backend).map_err(|it| it.in_rule(index));
        let fresh = set.rules.iter().enumerate().map(new).collect::<Result<Vec<_>, _>>()?;
        let carry = |fresh: ActiveRule| match known.get(&*fresh.rule.name) {
            Some(&old) if old.rule == fresh.rule => Arc::clone(old),
            Some(old) => Arc::new(fresh.carried_from(old)),
            None => Arc::new(fresh),
        };
        Ok(Self { matcher, rules: fresh.into_iter().map(carry).collect(), backend })
    }
}

/// This holds the version in force, and the rules that may come back.
pub(super) struct Versions {
    pub(super) current: ArcSwap<RulesVersion>,
    /// This says when each reload dropped which rules, oldest first. No request takes the lock. Two
    /// reloads at once could leave one's paths with the other's quotas.
    dropped: Mutex<VecDeque<(Duration, ActiveRules)>>,
}

impl Versions {
    pub(super) fn new(set: &RuleSet, backend: Backend) -> Result<Arc<Self>, RulesError> {
        let current = ArcSwap::from_pointee(RulesVersion::new(set, backend, &[])?);
        Ok(Arc::new(Self { current, dropped: Mutex::default() }))
    }

    /// Gives the rules in force, and those that may come back.
    pub(super) fn known(&self) -> ActiveRules {
        self.known_with(&self.dropped.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn known_with(&self, dropped: &VecDeque<(Duration, ActiveRules)>) -> ActiveRules {
        let dropped = dropped.iter().flat_map(|(_, rules)| rules);
        dropped.chain(&self.current.load().rules).cloned().collect()
    }

    pub(super) fn reload(&self, set: &RuleSet) -> Result<(), RulesError> {
        let mut dropped = self.dropped.lock().unwrap_or_else(PoisonError::into_inner);
        let previous = self.current.load_full();
        let now = previous.backend.now();
        dropped.retain(|(at, _)| now.saturating_sub(*at) <= KEPT_FOR);
        let next = RulesVersion::new(set, previous.backend.clone(), &self.known_with(&dropped))?;

        dropped.push_back((now, previous.rules.clone()));
        let in_force = by_name(&next.rules);
        dropped.retain_mut(|(_, rules)| {
            rules.retain(|active| !in_force.contains_key(&*active.rule.name));
            !rules.is_empty()
        });
        if dropped.len() > KEPT_RELOADS {
            dropped.pop_front();
        }
        self.current.store(Arc::new(next));
        Ok(())
    }
}

fn by_name(rules: &[Arc<ActiveRule>]) -> HashMap<&str, &Arc<ActiveRule>> {
    rules.iter().map(|active| (&*active.rule.name, active)).collect()
}
