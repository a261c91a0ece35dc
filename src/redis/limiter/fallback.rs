//! Who answers for a rate while Redis cannot.
//!
//! The local limiter is idle while Redis works: each answer is only noted. At a key's first call in
//! an outage, the local limiter takes on the debt that Redis last reported.

use std::hash::RandomState;
use std::sync::Arc;
use std::time::Duration;

use super::state::RateState;
use crate::limit::algorithm::{Availability, Figures};
use crate::redis::key::{ByDigest, KeyDigest, by_digest};
use crate::redis::outage::Outage;
use crate::redis::script::{KeyAnswer, Operation, ScriptConfig};
use crate::redis::store::StoreSettings;
use crate::{Algorithm, BuildError, ChangeError, Decision, KeyedLimiter, Limiter, Quota, Receipt};

/// A caller is told to come back after this many nanoseconds when nobody knows better.
const RETRY: u64 = 1_000_000_000;
/// What Redis last said is kept for at least so many keys, however few `max_keys` allows.
const FEWEST_HEARD: usize = 1024;

#[derive(Clone)]
pub(super) struct LocalFallback {
    pub(super) limiter: KeyedLimiter<KeyDigest, RandomState>,
    heard: ByDigest<Heard>,
    processes: u64,
}

/// Redis last said this of a key. The times are on the store's timeline.
#[derive(Clone, Copy)]
struct Heard {
    /// The quota that the call brought has this capacity.
    capacity: u64,
    remaining: u64,
    refills_at: u64,
    resets_at: u64,
    locked_until: u64,
}

impl Heard {
    /// Says what is left under a quota with this capacity. Between its next token and its last, a
    /// key is taken to refill evenly.
    fn remaining_at(&self, now: u64, capacity: u64) -> u64 {
        if now >= self.resets_at {
            return u64::MAX;
        }
        let missing = u128::from(self.capacity.saturating_sub(self.remaining + 1));
        let refilled = now.checked_sub(self.refills_at).map_or(0, |elapsed| {
            1 + missing * u128::from(elapsed) / u128::from(self.resets_at - self.refills_at)
        });
        (self.remaining + refilled as u64 + capacity).saturating_sub(self.capacity)
    }

    /// Gives the decision, if the key must still be drained or locked out.
    fn denial(&self, config: &ScriptConfig, cost: u64, now: u64) -> Option<Decision> {
        let [refill, reset, locked_for] =
            [self.refills_at, self.resets_at, self.locked_until].map(|at| at.saturating_sub(now));
        let remaining = self.remaining_at(now, config.capacity).min(config.capacity);
        let wait = if cost == remaining + 1 { refill } else { reset };
        let figures = Figures { remaining, wait, refill, reset };
        let availability = Availability::of(cost, remaining, config.capacity);
        let decision = Decision::new(config.algorithm, availability, figures.into());
        match locked_for {
            0 => (remaining == 0).then_some(decision),
            _ => Some(decision.locked_for(locked_for, cost)),
        }
    }
}

impl LocalFallback {
    pub(super) fn new(
        config: &ScriptConfig,
        &StoreSettings { processes, ref clock, .. }: &StoreSettings,
        max_keys: usize,
    ) -> Result<Self, BuildError> {
        let mut builder = Limiter::builder(share(config.quota, processes))
            .algorithm(config.algorithm)
            .lockout(Duration::from_micros(config.lockout));
        if let Some(clock) = clock {
            builder = builder.clock(Arc::clone(clock));
        }
        let limiter = builder.hasher(RandomState::new()).build_keyed(max_keys)?;
        Ok(Self { limiter, heard: by_digest(max_keys.max(FEWEST_HEARD)), processes })
    }

    pub(super) fn with_quota(&self, quota: Quota) -> Result<Self, BuildError> {
        match self.limiter.with_quota(share(quota, self.processes)) {
            Ok(limiter) => Ok(Self { limiter, heard: self.heard.clone(), ..*self }),
            Err(ChangeError::Quota(error)) => Err(error),
            Err(other) => Err(BuildError::new(other.to_string())),
        }
    }

    pub(super) fn set_key_quota(&self, key: KeyDigest, quota: Quota) {
        let _ = self.limiter.set_key_quota(&key, share(quota, self.processes));
    }

    pub(super) fn reset(&self, key: KeyDigest) {
        self.heard.invalidate(&key);
        self.limiter.reset(&key);
    }
}

impl RateState {
    pub(super) fn note_for_outage(&self, key: KeyDigest, answer: KeyAnswer) {
        let Some(LocalFallback { heard, .. }) = &self.local else { return };
        let Figures { remaining, refill, reset, .. } = answer.figures;
        let (times, capacity) = ([refill, reset, answer.locked_for], self.config.capacity);
        let [refills_at, resets_at, locked_until] =
            times.map(|it| answer.received.saturating_add(it));
        if times == [0; 3] {
            heard.invalidate(&key);
        } else {
            heard.insert(key, Heard { capacity, remaining, refills_at, resets_at, locked_until });
        }
    }

    /// Moves what Redis last said into the local limiter, unless that is a denial which still holds.
    fn catch_up(&self, local: &LocalFallback, key: KeyDigest, cost: u64) -> Option<Decision> {
        let (heard, now) = (local.heard.get(&key)?, self.now());
        let denial = heard.denial(&self.config, cost, now);
        if denial.is_none() && local.heard.remove(&key).is_some() {
            let left = heard.remaining_at(now, self.config.capacity).div_ceil(local.processes);
            let surplus = local.limiter.peek_n(&key, 0).remaining().saturating_sub(left);
            local.limiter.charge(&key, surplus);
        }
        denial
    }

    /// Replaces a cost that Redis has counted, now that Redis cannot be told.
    pub(super) fn settle_locally(&self, key: KeyDigest, counted: u64, actual: u64) {
        let Some(local) = &self.local else { return };
        if actual > counted {
            self.catch_up(local, key, 0);
            local.limiter.charge(&key, actual - counted);
        } else if let Some(mut heard) = local.heard.get(&key) {
            heard.remaining += counted - actual;
            local.heard.insert(key, heard);
        }
    }

    /// There is a receipt if the local limiter was charged.
    pub(super) fn fall_back(
        &self,
        key: KeyDigest,
        cost: u64,
        operation: Operation,
    ) -> (Decision, Option<Receipt>) {
        let Some(local) = &self.local else {
            let ScriptConfig { algorithm, capacity, .. } = self.config;
            let remaining = if self.outage == Outage::Allow { capacity } else { 0 };
            return (fixed_decision(algorithm, cost, remaining, capacity), None);
        };
        if let Some(denial) = self.catch_up(local, key, cost) {
            return (denial, None);
        }
        let peeked = local.limiter.peek_n(&key, cost);
        let asks = match operation {
            Operation::Take => true,
            Operation::Wait => peeked.is_allowed(),
            // The denial may start a lockout.
            Operation::Check => !peeked.is_allowed(),
            _ => false,
        };
        match asks.then(|| local.limiter.reserve(&key, cost)) {
            Some(Ok(receipt)) => (receipt.decision(), Some(receipt)),
            Some(Err(denial)) => (denial, None),
            None => (peeked, None),
        }
    }
}

/// Makes a decision that rests on no record of time.
pub(super) fn fixed_decision(
    algorithm: Algorithm,
    cost: u64,
    remaining: u64,
    capacity: u64,
) -> Decision {
    let wait = if remaining < capacity { RETRY } else { 0 };
    let figures = Figures { remaining, wait, refill: wait, reset: wait };
    Decision::new(algorithm, Availability::of(cost, remaining, capacity), figures.into())
}

/// This process's part of a quota.
fn share(quota: Quota, processes: u64) -> Quota {
    let part = quota.with_count(quota.count().div_ceil(processes));
    if quota.has_burst() { part.with_burst(quota.burst().div_ceil(processes)) } else { part }
}
