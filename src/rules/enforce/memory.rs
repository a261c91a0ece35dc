//! Rules' state in this process's memory.

use std::cell::Cell;
use std::hash::RandomState;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, UNIX_EPOCH};

use smallvec::SmallVec;

use super::acquired::Acquired;
use super::active::Limits;
use super::answers::Answer;
use super::backend::{Backend, Mode, Rate, while_in_flight};
use crate::limit::Charges;
use crate::limit::algorithm::Attempt;
use crate::limit::composition::all_or_nothing;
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
    ) -> Result<bool, CheckError> {
        let holds = |answer: &Answer| limits.rules[answer.found.rule].holds;
        Ok(match mode {
            Mode::Take if answers.iter().any(holds) => take_and_hold(limits, answers, acquired),
            Mode::Take => ask_rates(limits, answers, Attempt::take(0), None),
            Mode::Check => look(limits, answers, Attempt::take(0).dry_run()),
            Mode::Peek => look(limits, answers, Attempt::peek(0)),
        })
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

/// Says whether every limit has room, and takes nothing.
fn look(limits: &Limits<'_, Memory>, answers: &mut [Answer], kind: Attempt) -> bool {
    let rates_pass = ask_rates(limits, answers, kind, None);
    ask_caps(limits, answers, |cap, found| cap.available(&found.key) >= found.places())
        && rates_pass
}

/// Takes from every limit or from none, and keeps the places and the receipts.
fn take_and_hold(
    limits: &Limits<'_, Memory>,
    answers: &mut [Answer],
    acquired: &mut Acquired,
) -> bool {
    let (charges, mut permits) = (&mut Charges::for_rollback(), SmallVec::<[Permit; 2]>::new());
    let rule = |answer: &Answer| &*limits.rules[answer.found.rule];
    // Places are no part of the rates' composition, so both are checked before either is taken.
    // Places go first, as dropping a permit undoes it exactly, and a rollback may not.
    if answers.iter().any(|answer| rule(answer).cap().is_some()) {
        let take = |cap: &KeyedCap, found: &Match| {
            cap.try_acquire_n(&found.key, found.places()).map(|it| permits.push(it)).is_some()
        };
        if !look(limits, answers, Attempt::take(0).dry_run()) || !ask_caps(limits, answers, take) {
            return false;
        }
    }
    if !ask_rates(limits, answers, Attempt::take(0), Some(charges)) {
        return false;
    }
    while let Some(permit) = permits.pop() {
        acquired.permits.push(Box::new(permit));
    }
    // The last was charged first, and a rule's charges come out in that order.
    for answer in answers.iter().rev().filter(|answer| rule(answer).rule.is_settled_later()) {
        let found = answer.found;
        let Some((rate, decision)) = limits.rate(found.rule).zip(answer.decision) else { continue };
        let (receipt, rate) = (rate.receipt_from(charges, found.cost, decision), rate.clone());
        let settle = move |cost| _ = rate.settle(&found.key, receipt, cost);
        acquired.charges.push((found, Box::new(settle)));
    }
    true
}

/// Makes this kind of attempt on every rate or on none, and says whether all allowed it.
fn ask_rates(
    limits: &Limits<'_, Memory>,
    answers: &mut [Answer],
    kind: Attempt,
    charges: Option<&mut Charges>,
) -> bool {
    let mut members = SmallVec::<[_; 4]>::new();
    for Answer { found, decision, is_in_flight } in answers {
        if let Some(rate) = limits.rate(found.rule) {
            *is_in_flight = false;
            members.push((rate, &*found, Cell::from_mut(decision)));
        }
    }
    let members = &members[..];
    let member = |index: usize| {
        let (rate, found, _) = members[index];
        (rate, &found.key, found.cost)
    };
    let answer = |index: usize, decision: &Decision| members[index].2.set(Some(*decision));
    all_or_nothing(members.len(), kind, &member, answer, charges)
}

/// Asks each limit on requests in flight, and says whether all allowed it.
fn ask_caps(
    limits: &Limits<'_, Memory>,
    answers: &mut [Answer],
    mut allows: impl FnMut(&KeyedCap, &Match) -> bool,
) -> bool {
    let mut all_allow = true;
    for answer in answers {
        let Some(cap) = limits.rules[answer.found.rule].cap() else { continue };
        let (is_allowed, free) = (allows(cap, &answer.found), cap.available(&answer.found.key));
        answer.record(while_in_flight(Algorithm::default(), is_allowed, free), true);
        all_allow &= is_allowed;
    }
    all_allow
}
