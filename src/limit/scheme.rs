//! How one key's state is kept and changed. [`Limiter`](super::Limiter) holds one cell of a
//! scheme, and [`KeyedLimiter`](super::KeyedLimiter) a table of them.

use super::algorithm::{Charge, NoRecords, Plan, Request, Rule, Step};
use super::receipt::Stamp;
use super::{Algorithm, Decision};
use crate::clock::Timeline;
use crate::reclaim::Guard;
use crate::sync::{AtomicU64, Relaxed, per_process};

pub(super) trait Scheme: Send + Sync + 'static {
    type Cell: Send + Sync + 'static;

    fn time(&self) -> &Timeline;

    /// The quota and algorithm in force.
    fn plan(&self) -> Plan;

    /// A cell that owes nothing, to serve as a shared budget.
    fn new_budget() -> Self::Cell;

    /// Decides on a key's own cell. One that is unseeded starts from the debt of the `budget`.
    /// `None` means that the entry has been reclaimed or moved.
    fn decide<'b>(
        &self,
        cell: &Self::Cell,
        request: Request,
        budget: impl Fn() -> Option<&'b Self::Cell>,
    ) -> Option<Outcome>;

    fn decide_shared(&self, budget: &Self::Cell, request: Request) -> Decision;

    /// What a key that owes nothing would be told.
    fn decide_fresh(&self, request: Request) -> Outcome;

    /// Returns false if the entry has been reclaimed or moved.
    fn amend(&self, cell: &Self::Cell, amendment: Amendment<'_>) -> bool;

    /// Reclaims the cell if it has equalled a new one since the time `since`.
    fn reclaim(&self, cell: &Self::Cell, since: u64) -> bool;

    /// Follows one or more calls of `reclaim` that succeeded.
    fn after_retiring(&self, _guard: &Guard) {}
}

#[derive(Clone, Copy)]
pub(super) struct Outcome {
    pub(super) decision: Decision,
    pub(super) terms: TermsId,
    /// Present if the cost was taken, or a turn booked.
    pub(super) charge: Option<Charge>,
}

impl Outcome {
    #[inline(always)]
    pub(super) fn of_step(
        step: Step,
        now: u64,
        algorithm: Algorithm,
        terms: TermsId,
    ) -> (Self, Option<u64>) {
        let decision = Decision::new(algorithm, step.verdict, step.reading);
        (
            Self { decision, terms, charge: step.next.map(|state| Charge { at: now, state }) },
            step.next,
        )
    }

    /// What a key that owes nothing is told. Nothing is stored, so there is no charge.
    pub(super) fn of_fresh(plan: &Plan, terms: TermsId, now: u64, request: Request) -> Self {
        let (verdict, reading) = match &plan.own {
            Rule::Word(meter) => {
                let step = meter.step(0, now, request);
                (step.verdict, step.reading)
            }
            Rule::Log(rule) => {
                let (verdict, figures, _) = rule.step(&NoRecords, 0, now, request);
                (verdict, figures.into())
            }
        };
        Self { decision: Decision::new(plan.algorithm, verdict, reading), terms, charge: None }
    }
}

/// A change that takes nothing.
#[derive(Clone, Copy)]
pub(super) enum Amendment<'a> {
    /// Gives back the stamp's tokens, or gives up its turn, if the check still holds. It is made
    /// after the state is read.
    GiveBack(&'a Stamp, &'a dyn Fn() -> bool),
    /// One word can return to the value that a stalled refund expects, and that refund then goes
    /// through. So the tokens of the refunds that are running are not forgiven there.
    Reset { refunding: u64 },
}

/// Names one quota of one limiter, so that a receipt is good nowhere else.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub(super) struct TermsId(u64);

impl TermsId {
    pub(super) fn unique() -> Self {
        per_process!(static ISSUED: AtomicU64 = AtomicU64::new(0));
        Self(ISSUED.fetch_add(1, Relaxed) + 1)
    }
}
