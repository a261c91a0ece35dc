//! Replacing the rules while requests flow.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};

use super::active::ActiveRule;
use super::backend::Backend;
use super::version::Version;
use crate::rules::matching::Matcher;
use crate::rules::{RuleSet, RulesError};

/// A half-saved file drops rules for a moment. Their state is kept for so long, and for so many of
/// the reloads that dropped any.
const KEPT_FOR: Duration = Duration::from_secs(3600);
const KEPT_RELOADS: usize = 16;

pub(super) type Current<B> = Guard<Arc<Version<B>>>;

pub(super) struct Enforcer<B: Backend> {
    current: ArcSwap<Version<B>>,
    /// Oldest first. No request takes the lock. Two reloads at once could leave one's paths with the
    /// other's quotas.
    dropped: Mutex<VecDeque<Dropped<B>>>,
}

/// The rules that one reload dropped.
struct Dropped<B: Backend> {
    at: Duration,
    active_rules: Vec<Arc<ActiveRule<B>>>,
}

impl<B: Backend> Enforcer<B> {
    pub(super) fn new(rules: &RuleSet, backend: B) -> Result<Arc<Self>, RulesError> {
        let current = ArcSwap::from_pointee(build(rules, &backend, &HashMap::new())?);
        Ok(Arc::new(Self { current, dropped: Mutex::default() }))
    }

    #[inline]
    pub(super) fn current(&self) -> Current<B> {
        self.current.load()
    }

    /// The rules in force, for a caller that keeps them for long.
    pub(super) fn held(&self) -> Arc<Version<B>> {
        self.current.load_full()
    }

    /// The rules in force, and those that may come back.
    pub(super) fn known(&self) -> Vec<Arc<ActiveRule<B>>> {
        let dropped = self.dropped.lock().unwrap_or_else(PoisonError::into_inner);
        let dropped = dropped.iter().flat_map(|reload| &reload.active_rules);
        dropped.chain(&self.current().active_rules).cloned().collect()
    }

    pub(super) fn reload(&self, rules: &RuleSet) -> Result<(), RulesError> {
        let mut dropped = self.dropped.lock().unwrap_or_else(PoisonError::into_inner);
        let previous = self.held();
        let now = previous.backend.now();
        dropped.retain(|reload| now.saturating_sub(reload.at) <= KEPT_FOR);
        let known =
            dropped.iter().flat_map(|reload| &reload.active_rules).chain(&previous.active_rules);
        let next = build(rules, &previous.backend, &by_name(known))?;

        dropped.push_back(Dropped { at: now, active_rules: previous.active_rules.clone() });
        let in_force = by_name(next.active_rules.iter());
        dropped.retain_mut(|reload| {
            reload.active_rules.retain(|active| !in_force.contains_key(&*active.rule.name));
            !reload.active_rules.is_empty()
        });
        if dropped.len() > KEPT_RELOADS {
            dropped.pop_front();
        }
        self.current.store(Arc::new(next));
        Ok(())
    }
}

type ByName<'a, B> = HashMap<&'a str, &'a Arc<ActiveRule<B>>>;

fn by_name<'a, B: Backend>(
    active_rules: impl Iterator<Item = &'a Arc<ActiveRule<B>>>,
) -> ByName<'a, B> {
    active_rules.map(|active| (&*active.rule.name, active)).collect()
}

/// Takes over the `known` budgets. All that can fail comes first, so an error leaves them untouched.
fn build<B: Backend>(
    rules: &RuleSet,
    backend: &B,
    known: &ByName<'_, B>,
) -> Result<Version<B>, RulesError> {
    let matcher = Matcher::new(rules)?;
    let new = |(index, rule)| ActiveRule::new(rule, backend).map_err(|error| error.in_rule(index));
    let fresh = rules.rules.iter().enumerate().map(new).collect::<Result<Vec<_>, _>>()?;
    let carry = |fresh: ActiveRule<B>| match known.get(&*fresh.rule.name) {
        Some(&old) if old.rule == fresh.rule => Arc::clone(old),
        Some(old) => Arc::new(fresh.carried_from(old)),
        None => Arc::new(fresh),
    };
    let active_rules = fresh.into_iter().map(carry).collect();
    Ok(Version { matcher, active_rules, backend: backend.clone() })
}
