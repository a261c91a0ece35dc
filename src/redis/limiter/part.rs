//! One claim's part in a decision, from the question to the receipt or the permit.

use std::sync::Arc;

use super::claim::{Claim, ClaimedLimit};
use super::fallback::fixed_decision;
use super::lease::TokenLease;
use super::permit::SharedPermit;
use super::receipt::{CountedOn, SharedReceipt};
use crate::Decision;
use crate::redis::error::KeyError;
use crate::redis::script::{KeyAnswer, KeyArguments, Operation};

/// If one claim of a request is denied, others may end with no decision, and none keeps a receipt or
/// a permit.
pub(crate) struct Part<'a> {
    pub(super) claim: Claim<'a>,
    pub(crate) decision: Option<Decision>,
    pub(crate) receipt: Option<SharedReceipt>,
    /// The permit exists before Redis is asked for it, so that a cancelled call holds no place.
    pub(crate) permit: Option<SharedPermit>,
    /// This lease has paid for the claim.
    lease: Option<Arc<TokenLease>>,
}

impl<'a> Part<'a> {
    pub(super) fn new(claim: Claim<'a>) -> Self {
        Self { claim, decision: None, receipt: None, permit: None, lease: None }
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

    /// Leaves the claim undecided if no lease can be had for it, to be asked for like any other.
    pub(super) async fn draw_on_lease(&mut self) -> Result<(), KeyError> {
        let Claim { key, cost, wants_receipt, .. } = self.claim;
        let Some(limit) = self.claim.rate() else { return Ok(()) };
        let Some(leases) = limit.leases.as_ref().filter(|_| cost > 0 && !wants_receipt) else {
            return Ok(());
        };
        match Box::pin(leases.draw(limit, key, cost)).await? {
            Some((answer, lease)) => {
                self.decision = Some(limit.decision(answer, cost));
                self.lease = (answer.taken > 0).then_some(lease);
            }
            None => self.recall_denial(),
        }
        Ok(())
    }

    /// Gives the claim's share of a call that is about to be made.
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
        self.record(
            answer.decision(self.claim.algorithm(), cost),
            CountedOn::Redis(answer.receipt),
        );
        if let Some(limit) = self.claim.rate() {
            limit.hear(key, cost, answer, operation);
        } else if let Some(permit) = &mut self.permit {
            permit.hear(answer);
        }
    }

    pub(super) fn fall_back(&mut self, operation: Operation) {
        let Claim { limit, key, cost, .. } = self.claim;
        let (decision, receipt) = match limit {
            ClaimedLimit::Rate(limit) => limit.fall_back(key, cost, operation),
            ClaimedLimit::Concurrency(limit) => {
                let (decision, local) = limit.fall_back(key, cost, operation.takes());
                if let Some(permit) = &mut self.permit {
                    permit.local = local;
                }
                (decision, None)
            }
        };
        self.record(decision.as_fallback(), CountedOn::Local(receipt.map(Box::new)));
    }

    fn record(&mut self, decision: Decision, counted_on: CountedOn) {
        let Claim { key, cost, wants_receipt, .. } = self.claim;
        self.decision = Some(decision);
        if let Some(limit) = self.claim.rate().filter(|_| wants_receipt).cloned() {
            limit.keys.store.pending.note_runtime();
            self.receipt = Some(SharedReceipt { limit, key, cost, decision, counted_on });
        }
    }

    /// Answers when too many calls are waiting. Only a cost of 0 passes.
    pub(super) fn shed(&mut self) {
        self.decision = Some(fixed_decision(self.claim.algorithm(), self.claim.cost, 0, u64::MAX));
    }

    /// `is_taken` says that the whole request was admitted and charged.
    pub(super) fn finish(&mut self, is_taken: bool) {
        let is_fallback = self.decision.is_some_and(|decision| decision.is_fallback());
        if is_fallback {
            self.claim.keys().store.count_fallback();
        }
        if !is_taken {
            (self.receipt, self.permit) = (None, None);
            if let Some(lease) = self.lease.take() {
                lease.put_back(self.claim.cost);
                self.decision = None;
            }
        } else if let Some(permit) = &mut self.permit {
            permit.grant(is_fallback);
        }
    }
}
