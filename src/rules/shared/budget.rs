//! The rules in force with their limiters on Redis, and the decision over them.

use std::collections::HashMap;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::limit::compose::tighter;
use crate::redis::{Claim, KeyError, SharedLimiter, Store, take_each};
use crate::rules::budget::Decisions;
use crate::rules::selector::{Match, Matches, Selector};
use crate::rules::stats::Counters;
use crate::rules::verdict::Version;
use crate::rules::{Rule, RuleSet, RuleStats, RulesError, Verdict};

#[derive(Clone)]
struct Budget {
    limiter: SharedLimiter,
    counters: Arc<Counters>,
}

/// One version of the rules.
pub(crate) struct SharedBudgets {
    pub(crate) selector: Selector,
    /// One for each rule.
    budgets: Vec<Budget>,
}

impl SharedBudgets {
    /// Takes over what `previous` holds in this process, by name. On an error that is untouched.
    pub(super) fn new(
        rules: &RuleSet,
        previous: Option<&Self>,
        store: &Store,
    ) -> Result<Self, RulesError> {
        let selector = Selector::new(rules)?;
        let build = |(index, rule)| limiter_for(rule, store).map_err(|error| error.in_rule(index));
        let limiters = selector.rules().enumerate().map(build).collect::<Result<Vec<_>, _>>()?;
        let kept: HashMap<_, _> =
            previous.into_iter().flat_map(Self::each).map(|old| (&old.0.name, old)).collect();
        let budget_for = |(rule, limiter): (&Rule, SharedLimiter)| match kept.get(&rule.name) {
            Some(&(old_rule, old)) if old_rule == rule => old.clone(),
            Some((_, old)) => Budget {
                limiter: limiter.succeeding(&old.limiter, rule.max_keys),
                counters: Arc::clone(&old.counters),
            },
            None => Budget { limiter, counters: Arc::new(Counters::new()) },
        };
        let budgets = selector.rules().zip(limiters).map(budget_for).collect();
        Ok(Self { selector, budgets })
    }

    fn each(&self) -> impl Iterator<Item = (&Rule, &Budget)> {
        self.selector.rules().zip(&self.budgets)
    }

    pub(super) fn stats(&self) -> Vec<RuleStats> {
        self.each().map(|(rule, budget)| budget.counters.read(rule)).collect()
    }

    pub(super) async fn decide(self: Arc<Self>, matches: &[Match]) -> Result<Verdict, KeyError> {
        let enforced = matches.partition_point(|found| !self.selector.rule(found.rule).shadow);
        let claims: Vec<_> = matches.iter().map(|found| self.claim(found)).collect();
        let mut answers = take_each(&claims[..enforced]).await?;
        let binding = answers.iter().flatten().copied().enumerate().reduce(tighter);
        let passes = binding.is_none_or(|(_, decision)| decision.is_allowed());
        // Asking shadow rules about denied requests would let a flood through to Redis.
        if passes {
            for claim in &claims[enforced..] {
                answers.push(take_each(&[*claim]).await.ok().and_then(|alone| alone[0]));
            }
        }
        let (matches, decisions): (Matches, Decisions) =
            matches.iter().zip(answers).filter_map(|(found, it)| Some((*found, it?))).unzip();
        for (found, decision) in matches.iter().zip(&decisions) {
            self.budgets[found.rule].counters.note(decision, passes);
        }
        let binding = binding.map(|(position, _)| position);
        Ok(Verdict { rules: Version::Shared(self), matches, decisions, binding })
    }

    fn claim(&self, found: &Match) -> Claim<'_> {
        let (tag, name) = found.key.parts();
        let mut key = SmallVec::<[u8; 64]>::from_slice(&[tag]);
        key.extend_from_slice(name);
        self.budgets[found.rule].limiter.claim(key).cost(self.selector.rule(found.rule).cost)
    }
}

fn limiter_for(rule: &Rule, store: &Store) -> Result<SharedLimiter, RulesError> {
    let mut builder = store.limiter(&rule.name, rule.quota()).algorithm(rule.algorithm);
    if let Some(lease) = rule.lease {
        builder = builder.lease(lease.batch, lease.lifetime);
    }
    let builder = builder.max_keys(rule.max_keys).succeedable();
    builder.clone().lockout(rule.lockout).build().map_err(|error| {
        RulesError::new(error).in_field(if builder.build().is_ok() { "lockout" } else { "limit" })
    })
}
