//! One version of the rules, and the decision over them.

use std::mem;
use std::sync::Arc;

use smallvec::SmallVec;

use super::acquired::Acquired;
use super::active::{ActiveRule, Limits};
use super::answers::{Answer, Answers, Plans};
use super::backend::{Backend, Mode, Rate, while_in_flight};
use super::memory::Memory;
use super::outcome::Outcome;
use super::stats::RuleStats;
use crate::rules::matching::{ClientKey, Guess, Match, Matcher, RequestView, RuleIndexes};
use crate::rules::{CheckError, Rule};

pub(crate) struct Version<B: Backend> {
    pub(super) matcher: Matcher,
    /// One for each rule.
    pub(super) active_rules: Vec<Arc<ActiveRule<B>>>,
    pub(super) backend: B,
}

impl<B: Backend> Version<B> {
    #[inline]
    pub(super) fn rule(&self, index: usize) -> &Rule {
        &self.active_rules[index].rule
    }

    /// Counts what rules have to assume, unless the request is only looked at.
    #[inline]
    fn guessed(&self, mode: Mode) -> impl Fn(usize, Guess) {
        move |rule, guess| {
            if mode == Mode::Take {
                self.active_rules[rule].counters.count_guess(guess);
            }
        }
    }

    #[inline]
    pub(super) fn find_rules<'a>(
        &'a self,
        request: &impl RequestView,
        mode: Mode,
        buffer: &'a mut RuleIndexes,
    ) -> &'a [usize] {
        self.matcher.find_rules(request, buffer, &self.guessed(mode))
    }

    /// Fills `answers` with the request's budgets under `rules`, all undecided.
    #[inline]
    pub(super) fn find_budgets(
        &self,
        request: &impl RequestView,
        rules: &[usize],
        mode: Mode,
        answers: &mut Answers,
    ) -> Result<(), CheckError> {
        let list = &mut answers.list;
        if let Err(rule) = self.matcher.find_keys(request, rules, list, &self.guessed(mode)) {
            return Err(CheckError::NoPeerAddress { rule: self.rule(rule).name.clone() });
        }
        list.iter_mut().for_each(|answer| B::store_as(&mut answer.found.key));
        if request.has_quotas() {
            for rule in list.chunk_by(are_of_one_rule).map(|answers| answers[0].found.rule) {
                answers
                    .plans
                    .0
                    .extend(request.quota(&self.rule(rule).name).map(|quota| (rule, quota)));
            }
        }
        Ok(())
    }

    pub(super) fn select(
        &self,
        request: &impl RequestView,
        mode: Mode,
    ) -> Result<Answers, CheckError> {
        let (buffer, mut answers) = (&mut RuleIndexes::new(), Answers::new());
        self.find_budgets(request, self.find_rules(request, mode, buffer), mode, &mut answers)?;
        Ok(answers)
    }

    /// Decides on the enforced rules together, then on each shadow rule alone, and counts.
    #[inline]
    pub(super) async fn decide(
        &self,
        answers: &mut Answers,
        mode: Mode,
        acquired: &mut Acquired,
    ) -> Result<(), CheckError> {
        let mut plans = SmallVec::new();
        if !answers.plans.0.is_empty() {
            self.bring(&mut answers.plans, mode, &mut plans);
        }
        let limits = &Limits { rules: &self.active_rules, plans: &plans };
        let is_shadow = |answer: &&Answer| self.rule(answer.found.rule).shadow;
        let first_shadow =
            answers.list.len() - answers.list.iter().rev().take_while(is_shadow).count();
        let (enforced, shadows) = answers.list.split_at_mut(first_shadow);
        let passes = B::decide(limits, enforced, mode, acquired).await?;
        // A shadow rule is charged just when it would be if it were enforced.
        let shadow_mode = if mode == Mode::Take && !passes { Mode::Check } else { mode };
        for shadow in shadows.chunk_by_mut(are_of_one_rule) {
            // Its failure, like its denial, is not the request's.
            let _ = B::decide(limits, shadow, shadow_mode, acquired).await;
        }
        if mode != Mode::Take {
            return Ok(());
        }
        let may_be_denied = &mut answers.list[if passes { first_shadow } else { 0 }..];
        for answer in may_be_denied.iter_mut().filter(|it| it.is_denied() && !it.is_in_flight) {
            let rule = answer.found.rule;
            if let Some(counted) = self.counted(&answers.plans, rule) {
                self.lock_out_if_counted(&counted, limits, answer).await;
            }
            if let Some((rate, denial)) = limits.rate(rule).zip(answer.decision.as_ref()) {
                rate.note_denial(&answer.found.key, denial);
            }
        }
        if !acquired.charges.is_empty() {
            self.count_when_settled(&answers.plans, acquired);
        }
        self.count(&answers.list, passes);
        Ok(())
    }

    /// Makes the handles that bring a client's own quotas, and drops the quotas that cannot work.
    #[inline(never)]
    fn bring(&self, plans: &mut Plans, mode: Mode, handles: &mut SmallVec<[(usize, B::Rate); 2]>) {
        plans.0.retain(|&(rule, quota)| {
            let handle = self.active_rules[rule].rate().and_then(|rate| rate.with_plan(quota));
            let works = handle.is_some();
            match handle {
                Some(handle) => handles.push((rule, handle)),
                None => self.guessed(mode)(rule, Guess::UnusableQuota),
            }
            works
        });
    }

    /// The rule's [second limiter](ActiveRule::counted), under the request's own quota.
    #[inline(never)]
    fn counted(&self, plans: &Plans, rule: usize) -> Option<B::Rate> {
        let counted = self.active_rules[rule].counted()?;
        plans.of(rule).map_or_else(|| Some(counted.clone()), |plan| counted.with_plan(*plan))
    }

    /// Locks a denied client out if it is over the limit on counted requests alone. Otherwise its
    /// requests in flight are in the way, and may yet be refunded.
    async fn lock_out_if_counted(
        &self,
        counted: &B::Rate,
        limits: &Limits<'_, B>,
        answer: &mut Answer,
    ) {
        let Answer { found, decision: Some(denial), .. } = answer else { return };
        // A shared budget holds what strangers spent, and a cost that can never pass is no attempt.
        if denial.is_locked_out() || denial.is_overflow() || denial.retry_after().is_none() {
            return;
        }
        let (Some(rate), Some(alone)) = (limits.rate(found.rule), counted.ask(found).await) else {
            return;
        };
        if alone.is_allowed() {
            *denial = while_in_flight(denial.algorithm(), false, denial.remaining());
        } else if !alone.is_overflow() {
            rate.lock_out(&found.key, self.rule(found.rule).lockout).await;
            *denial = rate.ask(found).await.filter(|it| !it.is_allowed()).unwrap_or(*denial);
        }
    }

    /// Makes each charge reach its rule's second limiter, at the cost that it ends with.
    #[inline(never)]
    fn count_when_settled(&self, plans: &Plans, acquired: &mut Acquired) {
        for (found, settle) in &mut acquired.charges {
            let Some(counted) = self.counted(plans, found.rule) else { continue };
            let (key, first) = (found.key, mem::replace(settle, Box::new(drop)));
            *settle = Box::new(move |cost| {
                if cost > 0 {
                    counted.record(&key, cost);
                }
                first(cost);
            });
        }
    }

    /// Counts each rule once: its first denial, or else its last answer if the request passes. Room
    /// that went unused because another rule denied is in neither count.
    #[inline]
    fn count(&self, answers: &[Answer], passes: bool) {
        let mut counted = None;
        for (at, answer) in answers.iter().enumerate() {
            let (rule, Some(decision)) = (answer.found.rule, &answer.decision) else { continue };
            let is_last = || answers.get(at + 1).is_none_or(|next| next.found.rule != rule);
            if counted != Some(rule) && (!decision.is_allowed() || passes && is_last()) {
                counted = Some(rule);
                self.active_rules[rule].counters.count(decision);
            }
        }
    }

    pub(super) fn stats(&self) -> Vec<RuleStats> {
        self.active_rules.iter().map(|active| active.counters.read(&active.rule)).collect()
    }
}

impl Version<Memory> {
    /// [`decide`](Self::decide) for the commonest request, which meets one rate and no more.
    /// `None` for any other, and nothing has been taken then. An outcome is large, so it is lent.
    #[inline(always)]
    pub(super) fn take_simple<R>(
        &self,
        request: &impl RequestView,
        rules: &[usize],
        answer: impl FnOnce(Outcome<'_>) -> R,
    ) -> Option<R> {
        let &[index] = rules else { return None };
        let active = &*self.active_rules[index];
        let (rate, cost) = active.simple().filter(|_| !request.has_quotas())?;
        let found = &mut Match { rule: index, key: ClientKey::Ipv4([0; 4]), cost };
        if !self.matcher.fill_simple(request, found, &self.guessed(Mode::Take)) {
            return None;
        }
        Memory::store_as(&mut found.key);
        let decision = &rate.try_acquire_n(&found.key, cost);
        active.counters.count(decision);
        let (rule, clock) = (&active.rule, &self.backend);
        Some(answer(Outcome {
            rule,
            found,
            decision,
            is_in_flight: false,
            plan: None,
            cost,
            clock,
        }))
    }
}

#[inline]
fn are_of_one_rule(first: &Answer, second: &Answer) -> bool {
    first.found.rule == second.found.rule
}
