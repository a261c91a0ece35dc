//! Rules' state in this process's memory.

use std::hash::RandomState;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, UNIX_EPOCH};

use smallvec::SmallVec;

use super::acquired::Acquired;
use super::active::Limits;
use super::backend::{Backend, Mode, Rate, while_in_flight};
use super::outcome::Answer;
use crate::limit::Charges;
use crate::limit::algorithm::Attempt;
use crate::limit::composite::all_or_nothing;
use crate::rules::matching::{ClientKey, Match};
use crate::rules::{CheckError, Rule, RulesError};
use crate::{
    Algorithm, Clock, Decision, KeyedConcurrencyLimiter, KeyedLimiter, Limiter, Permit, Quota,
};

#[derive(Clone)]
pub(crate) struct Memory {
    pub(super) clock: Option<Arc<dyn Clock>>,
}

/// Clients choose the keys, so they are hashed with SipHash.
type KeyedRate = KeyedLimiter<ClientKey, RandomState>;
type KeyedCap = KeyedConcurrencyLimiter<ClientKey, RandomState>;

impl Clock for Memory {
    fn now(&self) -> Duration {
        self.clock.as_ref().map_or_else(|| UNIX_EPOCH.elapsed().unwrap_or_default(), Clock::now)
    }
}

impl Backend for Memory {
    type Rate = KeyedRate;
    type Cap = KeyedCap;

    #[inline]
    fn store_as(key: &mut ClientKey) {
        if key.may_be_secret() {
            *key = key.concealed();
        }
    }

    fn rate(&self, rule: &Rule, quota: Quota) -> Result<KeyedRate, RulesError> {
        let mut builder = Limiter::builder(quota).algorithm(rule.algorithm);
        if let Some(clock) = &self.clock {
            builder = builder.clock(Arc::clone(clock));
        }
        builder
            .lockout(rule.lockout_on_denial())
            .hasher(RandomState::new())
            .build_keyed(rule.max_keys)
            .map_err(RulesError::new)
    }

    fn cap(&self, rule: &Rule, limit: u64) -> Result<KeyedCap, RulesError> {
        Ok(KeyedCap::with_hasher(limit, rule.max_keys, RandomState::new()))
    }

    fn carry_rate(new: KeyedRate, old: &KeyedRate, rule: &Rule) -> KeyedRate {
        old.set_algorithm(new.algorithm(), new.quota())
            .expect("another limiter was just built with this quota");
        old.set_lockout(rule.lockout_on_denial());
        old.set_max_keys(rule.max_keys);
        old.clone()
    }

    fn carry_cap(new: KeyedCap, old: &KeyedCap, rule: &Rule) -> KeyedCap {
        old.set_limit(new.limit());
        old.set_max_keys(rule.max_keys);
        old.clone()
    }

    #[inline]
    async fn decide(
        limits: &Limits<'_, Self>,
        answers: &mut [Answer],
        mode: Mode,
        acquired: &mut Acquired,
    ) -> Result<(), CheckError> {
        decide(limits, answers, mode, acquired);
        Ok(())
    }
}

impl Rate for KeyedRate {
    fn with_plan(&self, quota: Quota) -> Option<Self> {
        self.with_quota(quota).ok()
    }

    async fn ask(&self, found: &Match) -> Option<Decision> {
        Some(self.peek_n(&found.key, found.cost))
    }

    fn record(&self, key: &ClientKey, cost: u64) {
        self.charge(key, cost);
    }

    async fn lock_out(&self, key: &ClientKey, time: Duration) {
        // It fails only for a key with no entry, which has no debt of its own.
        let _ = self.pause(key, time);
    }

    async fn forgive(&self, key: &ClientKey) -> Result<bool, CheckError> {
        Ok(self.reset_owing(key))
    }

    fn owing(&self, cost: u64) -> Vec<(ClientKey, Decision)> {
        self.debtors_at(cost)
    }
}

/// The result of a future that only touches memory.
#[inline]
pub(super) fn at_once<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result,
        Poll::Pending => unreachable!("nothing in memory waits"),
    }
}

fn decide(all: &Limits<'_, Memory>, answers: &mut [Answer], mode: Mode, acquired: &mut Acquired) {
    let each = || answers.iter().map(|answer| answer.found).enumerate();
    let caps: SmallVec<[_; 2]> =
        each().filter_map(|(at, found)| Some((at, found, all.rules[found.rule].cap()?))).collect();
    let rates: SmallVec<[_; 4]> =
        each().filter_map(|(at, found)| Some((at, found, all.rate(found.rule)?))).collect();
    let ask_rates = |attempt: fn(u64) -> Attempt, answers: &mut [Answer], charges: &mut Charges| {
        let member =
            |index: usize| (rates[index].2, &rates[index].1.key, attempt(rates[index].1.cost));
        let mut answer = |index: usize, it: &Decision| answers[rates[index].0].record(*it, false);
        all_or_nothing(rates.len(), &member, &mut answer, charges)
    };
    let in_flight = |is_allowed, free| while_in_flight(Algorithm::default(), is_allowed, free);
    let charges = &mut Charges::for_rollback();

    if mode != Mode::Take || !caps.is_empty() {
        let mut passes = true;
        for (at, found, cap) in &caps {
            let free = cap.available(&found.key);
            answers[*at].record(in_flight(free >= found.places(), free), true);
            passes &= free >= found.places();
        }
        let check =
            if mode == Mode::Peek { Attempt::peek } else { |cost| Attempt::take(cost).dry_run() };
        if !(ask_rates(check, answers, charges) && passes && mode == Mode::Take) {
            return;
        }
    }
    // Places go first, as dropping a permit undoes it exactly, and a rollback may not.
    let mut permits = SmallVec::<[Permit; 2]>::new();
    for (at, found, cap) in &caps {
        let permit = cap.try_acquire_n(&found.key, found.places());
        answers[*at].record(in_flight(permit.is_some(), cap.available(&found.key)), true);
        let Some(permit) = permit else { return };
        permits.push(permit);
    }
    if !ask_rates(Attempt::take, answers, charges) {
        return;
    }
    acquired.permits.extend(permits.into_iter().map(|permit| Box::new(permit) as _));
    for &(at, found, rate) in rates.iter().filter(|it| all.rules[it.1.rule].rule.is_settled_later())
    {
        let receipt =
            rate.receipt_from(charges, found.cost, answers[at].decision.expect("it has passed"));
        let rate = rate.clone();
        acquired
            .charges
            .push((found, Box::new(move |cost| _ = rate.settle(&found.key, receipt, cost))));
    }
}
