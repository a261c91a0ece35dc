//! What a request asks of one limit, and what it gets.

use std::fmt;
use std::sync::Arc;

use super::denials::RoundTrip;
use super::fallback::fixed_decision;
use super::permit::{ConcurrencyState, PermitEntry, SharedPermit};
use super::receipt::{Charge, SharedReceipt};
use super::state::RateState;
use crate::redis::key::KeyDigest;
use crate::redis::script::{KeyAnswer, KeyArguments, Operation};
use crate::redis::store::Store;
use crate::{Algorithm, Decision};

/// Tokens or places of one key of one limiter, for [`try_acquire_all`](super::try_acquire_all) and
/// [`reserve_all`](super::reserve_all).
///
/// ```no_run
/// # async fn example(calls: millpond::redis::SharedLimiter, bytes: millpond::redis::SharedLimiter) {
/// let claims = [calls.claim("alice"), bytes.claim("alice").cost(4096)];
/// let answer = millpond::redis::try_acquire_all(&claims).await;
/// # }
/// ```
#[derive(Clone, Copy)]
#[must_use = "a claim takes nothing until it is decided"]
pub struct Claim<'a> {
    pub(super) limit: ClaimedLimit<'a>,
    pub(super) key: KeyDigest,
    pub(super) cost: u64,
    pub(super) wants_receipt: bool,
}

#[derive(Clone, Copy)]
pub(super) enum ClaimedLimit<'a> {
    Rate(&'a Arc<RateState>),
    Concurrency(&'a Arc<ConcurrencyState>),
}

/// If one claim of a request is denied, others may have no decision, and none has a receipt or a
/// permit.
#[derive(Default)]
pub(crate) struct ClaimResult {
    pub(crate) decision: Option<Decision>,
    pub(crate) receipt: Option<SharedReceipt>,
    pub(crate) permit: Option<SharedPermit>,
}

impl From<Decision> for ClaimResult {
    fn from(decision: Decision) -> Self {
        Self { decision: Some(decision), ..Self::default() }
    }
}

impl<'a> Claim<'a> {
    /// Claims so many tokens or places instead of one.
    #[inline]
    pub fn cost(self, cost: u64) -> Self {
        Self { cost, ..self }
    }

    #[inline]
    pub(super) fn new(limit: ClaimedLimit<'a>, key: KeyDigest) -> Self {
        Self { limit, key, cost: 1, wants_receipt: false }
    }

    /// A claim on a rate then gives a receipt, and never draws on a lease.
    pub(crate) fn with_receipt(self) -> Self {
        Self { wants_receipt: true, ..self }
    }

    #[inline]
    pub(super) fn rate(&self) -> Option<&'a RateState> {
        if let ClaimedLimit::Rate(limit) = self.limit { Some(limit) } else { None }
    }

    #[inline]
    pub(super) fn store(&self) -> &'a Store {
        match self.limit {
            ClaimedLimit::Rate(limit) => &limit.store,
            ClaimedLimit::Concurrency(limit) => &limit.store,
        }
    }

    pub(super) fn name(&self) -> &'a str {
        match self.limit {
            ClaimedLimit::Rate(limit) => &limit.name,
            ClaimedLimit::Concurrency(limit) => &limit.name,
        }
    }

    pub(super) fn redis_key(&self) -> String {
        match self.limit {
            ClaimedLimit::Rate(limit) => limit.redis_key(self.key),
            ClaimedLimit::Concurrency(limit) => limit.redis_key(self.key),
        }
    }

    #[inline]
    pub(super) fn now(&self) -> u64 {
        self.store().time.now()
    }

    #[inline]
    pub(super) fn changes(&self) -> u64 {
        self.store().pending.changes(self.key)
    }

    #[inline]
    fn algorithm(&self) -> Algorithm {
        self.rate().map_or(Algorithm::default(), |limit| limit.config.algorithm)
    }

    #[inline]
    pub(super) fn decision(&self, answer: KeyAnswer) -> Decision {
        answer.decision(self.algorithm(), self.cost)
    }

    #[inline]
    pub(super) fn remembered_denial(&self, now: u64) -> Option<Decision> {
        let answer = self.rate()?.denials.recall(self.key, self.cost, now, self.changes())?;
        Some(self.decision(answer))
    }

    /// What a call that takes needs for a claim on places.
    pub(super) fn permit_entry(&self, operation: Operation) -> Option<PermitEntry> {
        let ClaimedLimit::Concurrency(limit) = self.limit else { return None };
        operation.takes().then(|| PermitEntry::new(limit, self.key, self.cost))
    }

    pub(super) fn arguments(&self, entry: Option<&PermitEntry>) -> KeyArguments {
        match self.limit {
            ClaimedLimit::Rate(limit) => limit.arguments(self.key, self.cost, self.cost),
            ClaimedLimit::Concurrency(limit) => {
                limit.arguments(self.key, self.cost, entry.map_or(0, |entry| entry.id))
            }
        }
    }

    /// Brings what this process knows up to date with an answer from Redis.
    pub(super) fn answered(
        &self,
        answer: KeyAnswer,
        trip: RoundTrip,
        operation: Operation,
        entry: Option<PermitEntry>,
    ) -> ClaimResult {
        let decision = self.decision(answer);
        let is_taken = operation.takes() && answer.taken >= self.cost;
        let mut result = ClaimResult::from(decision);
        match self.limit {
            ClaimedLimit::Rate(limit) => {
                limit.fallback.hear(&limit.config, self.key, answer, trip.received);
                // Only a denial that could start a lockout can stand in for one that does.
                let is_final = match operation {
                    Operation::Wait => limit.config.lockout == 0,
                    other => other != Operation::Peek,
                };
                if answer.taken > 0 {
                    limit.denials.forget(self.key);
                } else if is_final && !decision.is_allowed() {
                    limit.denials.remember(self.key, self.cost, answer, trip);
                }
                if is_taken {
                    result.receipt = self.receipt(limit, decision, Charge::InRedis(answer.receipt));
                }
            }
            ClaimedLimit::Concurrency(limit) => {
                result.permit = entry.and_then(|mut entry| {
                    entry.may_be_stored = answer.taken > 0;
                    let local = || limit.local.try_acquire_n(&self.key, self.cost);
                    is_taken.then(|| SharedPermit::new(entry, decision, local()))
                });
            }
        }
        result
    }

    pub(super) fn fall_back(
        &self,
        operation: Operation,
        entry: Option<PermitEntry>,
    ) -> ClaimResult {
        let is_taken = |decision: Decision| operation.takes() && decision.is_allowed();
        match self.limit {
            ClaimedLimit::Rate(limit) => {
                let (decision, local) = limit.fallback.decide(
                    &limit.config,
                    self.key,
                    self.cost,
                    operation,
                    self.now(),
                );
                let receipt = self.receipt(limit, decision, Charge::Local(local.map(Box::new)));
                ClaimResult { receipt: receipt.filter(|_| is_taken(decision)), ..decision.into() }
            }
            ClaimedLimit::Concurrency(limit) => {
                let (decision, local) = limit.fall_back(self.key, self.cost, operation.takes());
                let entry = entry.filter(|_| is_taken(decision));
                let permit = entry.map(|entry| SharedPermit::new(entry, decision, local));
                ClaimResult { permit, ..decision.into() }
            }
        }
    }

    /// The answer when too many calls are waiting. Only a cost of 0 passes.
    pub(super) fn shed(&self, operation: Operation, entry: Option<PermitEntry>) -> ClaimResult {
        let decision = fixed_decision(self.algorithm(), self.cost, 0, u64::MAX);
        let mut result = ClaimResult::from(decision);
        if operation.takes() && decision.is_allowed() {
            result.permit = entry.map(|entry| SharedPermit::new(entry, decision, None));
            if let ClaimedLimit::Rate(limit) = self.limit {
                result.receipt = self.receipt(limit, decision, Charge::InRedis([0; 2]));
            }
        }
        result
    }

    fn receipt(
        &self,
        limit: &Arc<RateState>,
        decision: Decision,
        charge: Charge,
    ) -> Option<SharedReceipt> {
        let Self { key, cost, wants_receipt, .. } = *self;
        wants_receipt.then(|| SharedReceipt {
            limit: Arc::clone(limit),
            key,
            cost,
            decision,
            charge,
        })
    }
}

impl fmt::Debug for Claim<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Claim").field("key", &self.redis_key()).field("cost", &self.cost).finish()
    }
}
