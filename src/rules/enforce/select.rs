//! Finding the budgets that a request must pass.

use std::iter;
use std::sync::Arc;

use arc_swap::Guard;

use super::answers::{Answer, Answers};
use super::backend::Rate;
use super::decide::Mode;
use super::reload::RulesVersion;
use super::{AnyRuleLimiter, Verdict};
use crate::rules::CheckError;
use crate::rules::config::Cost;
use crate::rules::matching::{Guess, Match, RequestView, RuleIndexes};

impl AnyRuleLimiter {
    /// Gives the request's verdict, with its budgets found but not decided. It does not borrow the
    /// request.
    pub(crate) fn select(
        &self,
        request: &impl RequestView,
        mode: Mode,
    ) -> Result<Verdict, CheckError> {
        let (version, buffer) = (self.versions.current.load(), &mut RuleIndexes::new());
        let rules = version.matcher.find_rules(request, buffer, &version.guessed(mode));
        let answers = version.find_budgets(request, rules, mode)?;
        Ok(Verdict::new(version, answers, true))
    }

    /// Most requests meet one plain rule in memory. If `may_take` is set, such a request is charged
    /// at once and `taken` gets its answer, which saves a fifth of the time. For any other,
    /// `selected` gets what [`select`](Self::select) gives.
    #[inline(always)]
    pub(crate) fn take_or_select<R>(
        &self,
        request: &impl RequestView,
        may_take: bool,
        taken: impl FnOnce(Guard<Arc<RulesVersion>>, &Answer) -> R,
        selected: impl FnOnce(Result<Verdict, CheckError>) -> R,
    ) -> R {
        let (version, buffer) = (self.versions.current.load(), &mut RuleIndexes::new());
        let rules = version.matcher.find_rules(request, buffer, &version.guessed(Mode::Take));
        if let [rule] = *rules
            && let (matcher, active) = (&version.matcher, &*version.rules[rule])
            && (may_take && active.is_plain && matcher.always_applies(rule))
            && let Some(Rate::Memory(rate)) = active.rate().filter(|_| !request.has_quotas())
        {
            let answer = &mut Answer::new(rule, active.rule.cost.or_one());
            let Answer { found: Match { key, cost, .. }, decision, .. } = answer;
            let origin = || matcher.origin(request);
            if matcher.fill_key(rule, request, origin, key, &version.guessed(Mode::Take)) {
                version.backend.store_as(key);
                active.counters.count(decision.insert(rate.try_acquire_n(key, *cost)));
                return taken(version, answer);
            }
        }
        let answers = version.find_budgets(request, rules, Mode::Take);
        selected(answers.map(|answers| Verdict::new(version, answers, true)))
    }
}

impl RulesVersion {
    /// Counts what rules have to assume, unless the request is only looked at.
    #[inline]
    fn guessed(&self, mode: Mode) -> impl Fn(usize, Guess) {
        move |rule, guess| {
            if mode == Mode::Take {
                self.rules[rule].counters.count_guess(guess);
            }
        }
    }

    #[inline(never)]
    fn find_budgets(
        &self,
        request: &impl RequestView,
        rules: &[usize],
        mode: Mode,
    ) -> Result<Answers, CheckError> {
        let mut list = Answers::new();
        let (matcher, guessed) = (&self.matcher, &self.guessed(mode));
        let origin = &if rules.is_empty() { None } else { matcher.origin(request) };
        if rules.is_empty() || matcher.exempts(request, origin) {
            return Ok(list);
        }
        let answers = &mut list.0;
        for &rule in rules {
            if matcher.skips(rule, request, origin) {
                continue;
            }
            let (active, first) = (&*self.rules[rule], answers.len());
            let cost = match active.rule.cost {
                Cost::Fixed(cost) => cost,
                Cost::App => request.cost().unwrap_or_else(|| {
                    guessed(rule, Guess::MissingCost);
                    1
                }),
            };
            // Unlike `push`, this builds the answer in place.
            answers.extend(iter::once_with(|| Answer::new(rule, cost)));
            if !matcher.fill_key(rule, request, || *origin, &mut answers[first].found.key, guessed)
            {
                answers.truncate(first);
                let add = |found| answers.push(Answer { found, ..Answer::new(rule, cost) });
                let no_address = || CheckError::NoPeerAddress { rule: active.rule.name.clone() };
                matcher
                    .each_key(rule, request, origin, cost, guessed, add)
                    .ok_or_else(no_address)?;
            }
        }
        answers.iter_mut().for_each(|answer| self.backend.store_as(&mut answer.found.key));
        if request.has_quotas() {
            for answers in answers.chunk_by_mut(Answer::has_rule_of) {
                let (rule, active) = (answers[0].found.rule, &self.rules[answers[0].found.rule]);
                let Some(quota) = request.quota(&active.rule.name) else { continue };
                answers.iter_mut().for_each(|answer| answer.plan = active.plan(quota));
                if answers[0].plan.is_none() {
                    guessed(rule, Guess::UnusableQuota);
                }
            }
        }
        Ok(list)
    }
}
