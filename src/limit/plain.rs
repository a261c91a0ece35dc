//! The scheme with one word per key, and the CAS loop that drives every one-word algorithm.

use super::algorithm::{Debt, Meter, Plan, Request};
use super::scheme::{Amendment, Outcome, Scheme, TermsId};
use super::{Algorithm, Decision};
use crate::clock::Timeline;
use crate::sync::Backoff;
use crate::table::{AtomicWord, Word};

/// Applies `step` to a live word, and gives the word if it is not live.
///
/// The clock is read after the word, on every try. So `now` is no earlier than any time that went
/// into the state, and a thread that sleeps in between loses its CAS or changes nothing.
#[inline(always)]
pub(super) fn drive<R>(
    word: &AtomicWord,
    time: &Timeline,
    step: impl Fn(u64, u64) -> (R, Option<u64>),
) -> Result<R, Word> {
    let mut backoff = Backoff::default();
    loop {
        let current = word.load();
        let state = current.state().ok_or(current)?;
        let (result, next) = step(state, time.now());
        if next.is_none_or(|next| word.replace(current, Word::live(next)).is_ok()) {
            return Ok(result);
        }
        backoff.pause();
    }
}

/// One round of [`drive`] for the commonest request, with nothing in it that the decision does not
/// need. `None` means: go the general way. `holds` is asked after the clock is read.
#[inline(always)]
pub(super) fn take_at_once(
    word: &AtomicWord,
    meter: &Meter,
    time: &Timeline,
    cost: u64,
    algorithm: Algorithm,
    holds: impl Fn() -> bool,
) -> Option<Decision> {
    let current = word.load();
    let step = meter.step_in_time(current.state()?, time.now(), Request::take(cost))?;
    if !holds() {
        return None;
    }
    if step.next.is_some_and(|next| word.replace(current, Word::live(next)).is_err()) {
        Backoff::default().pause();
        return None;
    }
    Some(Decision::new(algorithm, step.verdict, step.reading))
}

pub(super) struct Plain {
    time: Timeline,
    meter: Meter,
    id: TermsId,
    plan: Plan,
}

impl Plain {
    pub(super) fn new(plan: Plan, meter: Meter, time: Timeline) -> Self {
        Self { time, meter, id: TermsId::unique(), plan }
    }

    #[inline(always)]
    fn step(
        &self,
        meter: &Meter,
        state: u64,
        now: u64,
        request: Request,
    ) -> (Outcome, Option<u64>) {
        Outcome::of_step(meter.step(state, now, request), now, self.plan.algorithm, self.id)
    }

    #[inline(always)]
    pub(super) fn take_at_once(&self, word: &AtomicWord, cost: u64) -> Option<Decision> {
        take_at_once(word, &self.meter, &self.time, cost, self.plan.algorithm, || true)
    }

    #[inline(always)]
    fn decide_live(&self, word: &AtomicWord, request: Request) -> Result<Outcome, Word> {
        drive(
            word,
            &self.time,
            #[inline(always)]
            |state, now| self.step(&self.meter, state, now, request),
        )
    }
}

impl Scheme for Plain {
    type Cell = AtomicWord;

    fn time(&self) -> &Timeline {
        &self.time
    }

    fn plan(&self) -> Plan {
        self.plan
    }

    fn new_budget() -> AtomicWord {
        AtomicWord::new(Word::live(0))
    }

    fn decide<'b>(
        &self,
        word: &AtomicWord,
        request: Request,
        budget: impl Fn() -> Option<&'b AtomicWord>,
    ) -> Option<Outcome> {
        loop {
            let unseeded = match self.decide_live(word, request) {
                Ok(outcome) => return Some(outcome),
                Err(other) => other.is_entry().then_some(other)?,
            };
            let shared = budget().and_then(|budget| budget.load().state()).unwrap_or(0);
            let now = self.time.now();
            let seed = self.meter.owing(self.plan.shared.debt(shared, now), now);
            // Seeding and charging are one CAS, so the entry cannot be reclaimed in between.
            let (outcome, next) = self.step(&self.meter, seed, now, request);
            if word.replace(unseeded, Word::live(next.unwrap_or(seed))).is_ok() {
                return Some(outcome);
            }
        }
    }

    fn decide_shared(&self, budget: &AtomicWord, request: Request) -> Decision {
        let outcome = drive(budget, &self.time, |state, now| {
            self.step(&self.plan.shared, state, now, request)
        });
        outcome.expect("a budget is always live").decision
    }

    fn decide_fresh(&self, request: Request) -> Outcome {
        Outcome::of_fresh(&self.plan, self.id, self.time.now(), request)
    }

    fn amend(&self, word: &AtomicWord, amendment: Amendment<'_>) -> bool {
        let amended = drive(word, &self.time, |state, now| {
            let next = match amendment {
                Amendment::GiveBack(stamp, holds) if stamp.terms == self.id && holds() => {
                    stamp.undo(&self.meter, state, now)
                }
                Amendment::GiveBack(..) => state,
                Amendment::Reset { refunding } => {
                    let kept = refunding.min(self.meter.debt(state, now).tokens());
                    self.meter.owing(Debt::whole(kept), now)
                }
            };
            ((), (next != state).then_some(next))
        });
        amended.err().is_none_or(Word::is_entry)
    }

    #[inline]
    fn reclaim(&self, word: &AtomicWord, since: u64) -> bool {
        let current = word.load();
        current.state().is_some_and(|state| self.meter.is_idle(state, since))
            && word.replace(current, Word::VACANT).is_ok()
    }
}
