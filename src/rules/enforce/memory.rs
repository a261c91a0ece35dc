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
use crate::limit::Engine;
use crate::limit::algorithm::Attempt;
use crate::limit::composite::all_or_nothing;
use crate::rules::matching::{ClientKey, Match};
use crate::rules::{CheckError, Rule, RulesError};
use crate::{
    Algorithm, Clock, Decision, KeyedConcurrencyLimiter, KeyedLimiter, Limiter, Permit, Quota,
    Receipt,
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
            .settle_exactly()
            .adjustable()
            .build_keyed_with_hasher(rule.max_keys, RandomState::new())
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
        let owed = !self.peek(key).reset_after().is_zero();
        self.reset(key);
        Ok(owed)
    }

    fn owing(&self, _cost: u64) -> Vec<(ClientKey, Decision)> {
        self.debtors()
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

#[derive(Clone, Copy)]
enum RuleLimit<'a> {
    Cap(&'a KeyedCap),
    Rate(&'a KeyedRate),
}

fn decide(all: &Limits<'_, Memory>, answers: &mut [Answer], mode: Mode, acquired: &mut Acquired) {
    let each = || answers.iter().map(|answer| answer.found.rule).enumerate();
    // Places go first, as dropping a permit undoes it exactly, and a refund may not.
    let caps = each().filter_map(|(at, rule)| Some((at, RuleLimit::Cap(all.rules[rule].cap()?))));
    let rates = each().filter_map(|(at, rule)| Some((at, RuleLimit::Rate(all.rate(rule)?))));
    let limits: SmallVec<[_; 4]> = caps.chain(rates).collect();

    let in_flight = |is_allowed, free| while_in_flight(Algorithm::default(), is_allowed, free);
    let mut permits = SmallVec::<[Permit; 2]>::new();
    let mut receipts = SmallVec::<[(usize, &KeyedRate, Receipt); 2]>::new();
    let ask = |index: usize, is_dry_run| {
        let (at, limit) = limits[index];
        let found @ Match { key, cost, .. } = &answers[at].found;
        let decision = match limit {
            RuleLimit::Cap(cap) if is_dry_run => {
                let free = cap.available(key);
                in_flight(free >= found.places(), free)
            }
            RuleLimit::Cap(cap) => {
                let permit = cap.try_acquire_n(key, found.places());
                let decision = in_flight(permit.is_some(), cap.available(key));
                permits.extend(permit);
                decision
            }
            RuleLimit::Rate(rate) if mode == Mode::Peek => rate.peek_n(key, *cost),
            RuleLimit::Rate(rate) if is_dry_run => {
                rate.request(key, Attempt::take(*cost).dry_run(), None)
            }
            RuleLimit::Rate(rate) => match rate.reserve(key, *cost) {
                Ok(receipt) => {
                    let decision = receipt.decision();
                    receipts.push((at, rate, receipt));
                    decision
                }
                Err(denial) => denial,
            },
        };
        answers[at].record(decision, matches!(limit, RuleLimit::Cap(_)));
        decision
    };
    let lost_a_race = all_or_nothing(limits.len(), ask, mode == Mode::Take).is_err();

    for (at, rate, receipt) in receipts {
        let found @ Match { rule, key, .. } = answers[at].found;
        if lost_a_race {
            rate.refund(&key, receipt);
        } else if all.rules[rule].rule.is_settled_later() {
            let rate = rate.clone();
            acquired
                .charges
                .push((found, Box::new(move |cost| _ = rate.settle(&key, receipt, cost))));
        }
    }
    if !lost_a_race {
        acquired.permits.extend(permits.into_iter().map(|permit| Box::new(permit) as _));
    }
}
