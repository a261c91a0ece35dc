//! One claim's part in a decision, from the question to the receipt or the permit.

use std::sync::Arc;

use super::claim::{Claim, ClaimedLimit};
use super::fallback::fixed_decision;
use super::lease::TokenLease;
use super::permit::SharedPermit;
use super::receipt::{Charge, SharedReceipt};
use crate::Decision;
use crate::redis::error::KeyError;
use crate::redis::script::{KeyAnswer, KeyArguments, Operation};

/// If one claim of a request is denied, others may have no decision, and none has a receipt or a
/// permit.
pub(crate) struct ClaimResult {
    pub(crate) decision: Option<Decision>,
    pub(crate) receipt: Option<SharedReceipt>,
    pub(crate) permit: Option<SharedPermit>,
}

pub(super) struct Part<'a> {
    pub(super) claim: Claim<'a>,
    pub(super) decision: Option<Decision>,
    /// The key's [changes](crate::redis::pending::PendingUpdates::changes) before Redis was asked.
    changes: u64,
    charge: Charge,
    /// This lease has paid for the claim.
    lease: Option<Arc<TokenLease>>,
    /// It exists before Redis is asked for it, so that a call which is cancelled holds no place.
    permit: Option<SharedPermit>,
}

impl<'a> Part<'a> {
    pub(super) fn new(claim: Claim<'a>) -> Self {
        let charge = Charge::InRedis([0; 2]);
        Self { claim, decision: None, changes: 0, charge, lease: None, permit: None }
    }

    pub(super) fn is_denied(&self) -> bool {
        self.decision.is_some_and(|decision| !decision.is_allowed())
    }

    pub(super) fn requests_left(&self) -> u64 {
        let remaining = self.decision.map_or(0, |decision| decision.remaining());
        remaining.checked_div(self.claim.cost).unwrap_or(u64::MAX)
    }

    pub(super) fn recall_denial(&mut self) {
        let Claim { key, cost, .. } = self.claim;
        self.decision = self.claim.rate().and_then(|it| it.recall_denial(key, cost, it.now()));
    }

    pub(super) async fn wait_for_updates(&mut self) {
        let pending = &self.claim.keys().store.pending;
        pending.wait(self.claim.key).await;
        self.changes = pending.changes(self.claim.key);
        if self.claim.wants_receipt || self.claim.rate().is_none() {
            pending.note_runtime();
        }
    }

    /// Leaves the claim undecided if no lease can be had for it, to be asked for like any other.
    pub(super) async fn draw_on_lease(&mut self) -> Result<(), KeyError> {
        let Claim { key, cost, wants_receipt, .. } = self.claim;
        let Some(limit) = self.claim.rate() else { return Ok(()) };
        let Some(leases) = limit.leases.as_ref().filter(|_| cost > 0 && !wants_receipt) else {
            return Ok(());
        };
        match Box::pin(leases.draw(limit, key, cost, self.changes)).await? {
            Some((answer, lease)) => {
                self.decision = Some(limit.decision(answer, cost));
                self.lease = (answer.taken > 0).then_some(lease);
            }
            None => self.recall_denial(),
        }
        Ok(())
    }

    /// The claim's share of a call that is about to be made.
    pub(super) fn arguments(&mut self, operation: Operation) -> KeyArguments {
        let Claim { limit, key, cost, .. } = self.claim;
        match limit {
            ClaimedLimit::Rate(limit) => limit.arguments(key, cost),
            ClaimedLimit::Concurrency(limit) if operation.takes() => {
                self.permit.get_or_insert_with(|| SharedPermit::new(limit, key, cost)).arguments()
            }
            ClaimedLimit::Concurrency(limit) => limit.arguments(key, cost, 0),
        }
    }

    pub(super) fn hear(&mut self, answer: KeyAnswer, operation: Operation) {
        let Claim { key, cost, .. } = self.claim;
        self.decision = Some(answer.decision(self.claim.algorithm(), cost));
        self.charge = Charge::InRedis(answer.receipt);
        if let Some(limit) = self.claim.rate() {
            limit.hear(key, cost, answer, operation, self.changes);
        } else if let Some(permit) = &mut self.permit {
            permit.hear(answer);
        }
    }

    pub(super) fn fall_back(&mut self, operation: Operation) {
        let Claim { limit, key, cost, .. } = self.claim;
        let decision = match limit {
            ClaimedLimit::Rate(limit) => {
                let (decision, receipt) = limit.fall_back(key, cost, operation);
                self.charge = Charge::Local(receipt.map(Box::new));
                decision
            }
            ClaimedLimit::Concurrency(limit) => {
                let (decision, local) = limit.fall_back(key, cost, operation.takes());
                if let Some(permit) = &mut self.permit {
                    permit.local = local;
                }
                decision
            }
        };
        self.decision = Some(decision.as_fallback());
    }

    /// Answers when too many calls are waiting. Only a cost of 0 passes.
    pub(super) fn shed(&mut self) {
        self.decision = Some(fixed_decision(self.claim.algorithm(), self.claim.cost, 0, u64::MAX));
    }

    /// `is_taken` says that the whole request was admitted and charged.
    pub(super) fn finish(self, is_taken: bool) -> ClaimResult {
        let Self { claim, mut decision, charge, lease, permit, .. } = self;
        let Claim { limit, key, cost, wants_receipt } = claim;
        if decision.is_some_and(|decision| decision.is_fallback()) {
            claim.keys().store.count_fallback();
        }
        if let Some(lease) = lease.filter(|_| !is_taken) {
            lease.put_back(cost);
            decision = None;
        }
        let admission = decision.filter(|_| is_taken);
        let receipt = match (limit, admission) {
            (ClaimedLimit::Rate(limit), Some(decision)) if wants_receipt => {
                Some(SharedReceipt { limit: Arc::clone(limit), key, cost, decision, charge })
            }
            _ => None,
        };
        let permit = permit.zip(admission).map(|(permit, decision)| permit.granted(decision));
        ClaimResult { decision, receipt, permit }
    }
}
