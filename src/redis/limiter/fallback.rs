//! Who answers for a rate while Redis cannot.
//!
//! The local limiter is idle while Redis works: each answer is only noted. At a key's first call in
//! an outage, the local limiter takes on the debt that Redis last reported.

use std::hash::RandomState;
use std::sync::Arc;
use std::time::Duration;

use crate::limit::algorithm::{Availability, Figures};
use crate::redis::key::{ByDigest, KeyDigest, by_digest};
use crate::redis::outage::Outage;
use crate::redis::script::{KeyAnswer, Operation, ScriptConfig};
use crate::redis::store::StoreSettings;
use crate::{Algorithm, BuildError, ChangeError, Decision, KeyedLimiter, Limiter, Quota, Receipt};

/// How soon a caller is told to come back when nobody knows, in nanoseconds.
const RETRY: u64 = 1_000_000_000;
/// What Redis last said is kept for at least so many keys, however few `max_keys` allows.
const FEWEST_HEARD: usize = 1024;

#[derive(Clone)]
pub(super) enum RateFallback {
    Local(LocalFallback),
    Allow,
    Deny,
}

#[derive(Clone)]
pub(super) struct LocalFallback {
    pub(super) limiter: KeyedLimiter<KeyDigest, RandomState>,
    heard: ByDigest<Heard>,
    processes: u64,
}

/// What Redis last said of a key. The times are on the store's timeline.
#[derive(Clone, Copy)]
struct Heard {
    /// The capacity of the quota that the call brought.
    capacity: u64,
    remaining: u64,
    refills_at: u64,
    resets_at: u64,
    locked_until: u64,
}

impl Heard {
    /// What is left under a quota with this capacity. Between its next token and its last, a key is
    /// taken to refill evenly.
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

    /// The decision, if the key must still be drained or locked out.
    fn denial(&self, config: &ScriptConfig, cost: u64, now: u64) -> Option<Decision> {
        let [refill, reset, locked_for] =
            [self.refills_at, self.resets_at, self.locked_until].map(|at| at.saturating_sub(now));
        let remaining = self.remaining_at(now, config.capacity).min(config.capacity);
        let wait = if cost == remaining + 1 { refill } else { reset };
        let answer = KeyAnswer {
            availability: Availability::of(cost, remaining, config.capacity),
            taken: 0,
            figures: Figures { remaining, wait, refill, reset },
            locked_for,
            receipt: [0; 2],
        };
        (remaining == 0 || locked_for > 0).then(|| answer.decision(config.algorithm, cost))
    }
}

impl LocalFallback {
    /// This process's part of a quota.
    pub(super) fn share(&self, quota: Quota) -> Quota {
        share(quota, self.processes)
    }

    /// Moves what Redis last said into the local limiter, unless that is a denial which still holds.
    fn catch_up(
        &self,
        config: &ScriptConfig,
        key: KeyDigest,
        cost: u64,
        now: u64,
    ) -> Option<Decision> {
        let heard = self.heard.get(&key)?;
        let denial = heard.denial(config, cost, now);
        if denial.is_none() && self.heard.remove(&key).is_some() {
            let left = heard.remaining_at(now, config.capacity).div_ceil(self.processes);
            let surplus = self.limiter.peek_n(&key, 0).remaining().saturating_sub(left);
            self.limiter.charge(&key, surplus);
        }
        denial
    }
}

impl RateFallback {
    pub(super) fn new(
        outage: Outage,
        config: &ScriptConfig,
        settings: &StoreSettings,
        max_keys: usize,
    ) -> Result<Self, BuildError> {
        Ok(match outage {
            Outage::Allow => Self::Allow,
            Outage::Deny => Self::Deny,
            Outage::Local => {
                let mut builder = Limiter::builder(share(config.quota, settings.processes))
                    .algorithm(config.algorithm)
                    .lockout(Duration::from_micros(config.lockout));
                if let Some(clock) = &settings.clock {
                    builder = builder.clock(Arc::clone(clock));
                }
                Self::Local(LocalFallback {
                    limiter: builder.hasher(RandomState::new()).build_keyed(max_keys)?,
                    heard: by_digest(max_keys.max(FEWEST_HEARD)),
                    processes: settings.processes,
                })
            }
        })
    }

    pub(super) fn local(&self) -> Option<&LocalFallback> {
        if let Self::Local(local) = self { Some(local) } else { None }
    }

    pub(super) fn with_quota(&self, quota: Quota) -> Result<Self, BuildError> {
        let Some(local) = self.local() else { return Ok(self.clone()) };
        let limiter =
            local.limiter.with_quota(local.share(quota)).map_err(|error| match error {
                ChangeError::Quota(error) => error,
                other => BuildError::new(other.to_string()),
            })?;
        Ok(Self::Local(LocalFallback { limiter, heard: local.heard.clone(), ..*local }))
    }

    /// Goes on from what `old` knows, under this one's settings.
    #[cfg(feature = "rules")]
    pub(super) fn carry_from(&mut self, old: &Self, config: &ScriptConfig, max_keys: usize) {
        if let (Self::Local(new), Some(old)) = (self, old.local()) {
            let (algorithm, quota) = (new.limiter.algorithm(), new.limiter.quota());
            old.limiter.set_algorithm(algorithm, quota).expect("a limiter was built with these");
            old.limiter.set_lockout(Duration::from_micros(config.lockout));
            old.limiter.set_max_keys(max_keys);
            *new = old.clone();
        }
    }

    /// Notes an answer from Redis.
    pub(super) fn hear(&self, config: &ScriptConfig, key: KeyDigest, answer: KeyAnswer, now: u64) {
        let Some(local) = self.local() else { return };
        let Figures { remaining, refill, reset, .. } = answer.figures;
        let times = [refill, reset, answer.locked_for];
        let [refills_at, resets_at, locked_until] = times.map(|time| now.saturating_add(time));
        if times == [0; 3] {
            local.heard.invalidate(&key);
        } else {
            let capacity = config.capacity;
            local
                .heard
                .insert(key, Heard { capacity, remaining, refills_at, resets_at, locked_until });
        }
    }

    pub(super) fn reset(&self, key: KeyDigest) {
        if let Some(local) = self.local() {
            local.heard.invalidate(&key);
            local.limiter.reset(&key);
        }
    }

    /// Replaces a cost that Redis has counted, now that Redis cannot be told.
    pub(super) fn settle(
        &self,
        config: &ScriptConfig,
        key: KeyDigest,
        counted: u64,
        actual: u64,
        now: u64,
    ) {
        let Some(local) = self.local() else { return };
        if actual > counted {
            local.catch_up(config, key, 0, now);
            local.limiter.charge(&key, actual - counted);
        } else if let Some(mut heard) = local.heard.get(&key) {
            heard.remaining += counted - actual;
            local.heard.insert(key, heard);
        }
    }

    /// Settles what the policy admitted, and gives false if it keeps no count.
    pub(super) fn settle_own(
        &self,
        key: KeyDigest,
        receipt: Option<Box<Receipt>>,
        actual: u64,
    ) -> bool {
        let settle =
            |(local, receipt): (&LocalFallback, _)| local.limiter.settle(&key, receipt, actual);
        self.local().zip(receipt.map(|receipt| *receipt)).map(settle) == Some(0)
    }

    /// There is a receipt if the local limiter was charged.
    pub(super) fn decide(
        &self,
        config: &ScriptConfig,
        key: KeyDigest,
        cost: u64,
        operation: Operation,
        now: u64,
    ) -> (Decision, Option<Receipt>) {
        let fixed = |remaining| {
            (fixed_decision(config.algorithm, cost, remaining, config.capacity).as_fallback(), None)
        };
        let local = match self {
            Self::Local(local) => local,
            Self::Allow => return fixed(config.capacity),
            Self::Deny => return fixed(0),
        };
        if let Some(denial) = local.catch_up(config, key, cost, now) {
            return (denial.as_fallback(), None);
        }
        let local = &local.limiter;
        let peeked = local.peek_n(&key, cost);
        let asks = match operation {
            Operation::Take => true,
            Operation::Wait => peeked.is_allowed(),
            // The denial may start a lockout.
            Operation::Check => !peeked.is_allowed(),
            _ => false,
        };
        let (decision, receipt) = match asks.then(|| local.reserve(&key, cost)) {
            Some(Ok(receipt)) => (receipt.decision(), Some(receipt)),
            Some(Err(denial)) => (denial, None),
            None => (peeked, None),
        };
        (decision.as_fallback(), receipt)
    }
}

/// A decision that rests on no record of time.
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

fn share(quota: Quota, processes: u64) -> Quota {
    let part = quota.with_count(quota.count().div_ceil(processes));
    if quota.has_burst() { part.with_burst(quota.burst().div_ceil(processes)) } else { part }
}
