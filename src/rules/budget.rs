//! The rules in force with their state in memory, and the all-or-nothing decision over them.

use std::collections::HashMap;
use std::hash::RandomState;
use std::sync::Arc;

use smallvec::SmallVec;

use super::client_key::ClientKey;
use super::selector::{Match, Selector};
use super::stats::Counters;
use super::verdict::Ruling;
use super::{Rule, RuleSet, RuleStats, RulesError};
use crate::limit::algorithm::Request;
use crate::limit::compose::{LostRace, all_or_nothing};
use crate::limit::{Engine, Stamps};
use crate::{Clock, Decision, KeyedLimiter, Limiter};

/// One rule's debts and counts. A reload passes it on to the rule of the same name.
struct Budget {
    /// Clients choose these keys, so they are hashed with SipHash.
    limiter: KeyedLimiter<ClientKey, RandomState>,
    counters: Counters,
}

impl Budget {
    fn new(rule: &Rule, clock: Option<&Arc<dyn Clock>>) -> Result<Arc<Self>, RulesError> {
        let mut builder = Limiter::builder(rule.quota()).algorithm(rule.algorithm);
        if let Some(clock) = clock {
            builder = builder.clock(Arc::clone(clock));
        }
        let limiter = builder
            .lockout(rule.lockout)
            .adjustable()
            .build_keyed_with_hasher(rule.max_keys, RandomState::new())
            .map_err(RulesError::new)?;
        Ok(Arc::new(Self { limiter, counters: Counters::new() }))
    }

    fn adjust(&self, rule: &Rule) {
        self.limiter
            .set_algorithm(rule.algorithm, rule.quota())
            .expect("the limiter is adjustable, and the selector has checked the quota");
        self.limiter.set_lockout(rule.lockout);
        self.limiter.set_max_keys(rule.max_keys);
    }
}

/// One for each of a request's matches.
pub(super) type Decisions = SmallVec<[Decision; 2]>;

/// One version of the rules.
pub(super) struct Budgets {
    pub(super) selector: Selector,
    /// One for each rule.
    budgets: Vec<Arc<Budget>>,
}

impl Budgets {
    /// Takes over the budgets of `previous` by name. On an error they are untouched.
    pub(super) fn new(
        rules: &RuleSet,
        previous: Option<&Self>,
        clock: Option<&Arc<dyn Clock>>,
    ) -> Result<Self, RulesError> {
        let selector = Selector::new(rules)?;
        let kept: HashMap<_, _> =
            previous.into_iter().flat_map(Self::each).map(|(rule, it)| (&rule.name, it)).collect();
        let budget_for = |rule: &Rule| match kept.get(&rule.name) {
            Some(&budget) => Ok(Arc::clone(budget)),
            None => Budget::new(rule, clock),
        };
        let budgets = selector.rules().map(budget_for).collect::<Result<_, _>>()?;
        let next = Self { selector, budgets };
        next.each().for_each(|(rule, budget)| budget.adjust(rule));
        Ok(next)
    }

    fn each(&self) -> impl Iterator<Item = (&Rule, &Arc<Budget>)> {
        self.selector.rules().zip(&self.budgets)
    }

    pub(super) fn stats(&self) -> Vec<RuleStats> {
        self.each().map(|(rule, budget)| budget.counters.read(rule)).collect()
    }

    /// Decides and counts. What comes of it is large, so it is lent to `answer`.
    #[inline]
    pub(super) fn decide<R>(&self, matches: &[Match], answer: impl FnOnce(Ruling<'_>) -> R) -> R {
        let (alone, mut together);
        let (decisions, binding) = if let [only] = matches {
            let (rule, budget) = (self.selector.rule(only.rule), &self.budgets[only.rule]);
            alone = [budget.limiter.try_acquire_n(&only.key, rule.cost)];
            budget.counters.count(alone[0].is_allowed());
            (&alone[..], (!rule.shadow).then_some(0))
        } else {
            together = Decisions::new();
            let binding = self.decide_together(matches, &mut together);
            (&together[..], binding)
        };
        answer(Ruling { selector: &self.selector, matches, decisions, binding })
    }

    /// Fills `decisions`, and returns the position of the one that binds.
    fn decide_together(&self, matches: &[Match], decisions: &mut Decisions) -> Option<usize> {
        let enforced = matches.partition_point(|found| !self.selector.rule(found.rule).shadow);
        let binding = self.enforce(&matches[..enforced], decisions);
        let passes = binding.is_none_or(|position| decisions[position].is_allowed());
        // A shadow rule is charged just when it would be if it were enforced.
        decisions.extend(matches[enforced..].iter().map(|found| self.ask(found, !passes, None)));
        for (found, decision) in matches.iter().zip(decisions) {
            self.budgets[found.rule].counters.note(decision, passes);
        }
        binding
    }

    fn enforce(&self, matches: &[Match], decisions: &mut Decisions) -> Option<usize> {
        let mut stamps = Stamps::default();
        let ask = |position: usize, is_dry_run| {
            let decision = self.ask(&matches[position], is_dry_run, Some(&mut stamps));
            match decisions.get_mut(position) {
                Some(checked) => *checked = decision,
                None => decisions.push(decision),
            }
            decision
        };
        match all_or_nothing(matches.len(), ask, true) {
            Ok(binding) => binding.map(|(position, _)| position),
            Err(LostRace { index, .. }) => {
                for Match { rule, key } in &matches[..index] {
                    let cost = self.selector.rule(*rule).cost;
                    self.budgets[*rule].limiter.give_back(key, cost, &mut stamps);
                }
                Some(index)
            }
        }
    }

    fn ask(&self, found: &Match, is_dry_run: bool, stamps: Option<&mut Stamps>) -> Decision {
        let take = Request::take(self.selector.rule(found.rule).cost);
        let request = if is_dry_run { take.dry_run() } else { take };
        self.budgets[found.rule].limiter.request(&found.key, request, stamps)
    }
}
