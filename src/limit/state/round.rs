//! One round of a decision on a state that is in its word: a step, and then a CAS.
//!
//! A limiter makes both at once. A composition makes the steps of all its limits first.

use super::settings::{Settings, Version};
use super::slot::{Retry, StateSlot};
use super::view::View;
use crate::limit::Decision;
use crate::limit::algorithm::{
    Arithmetic, Attempt, Availability, Charge, Meter, PackedUsage, Refund, StepResult,
};
use crate::sync::Backoff;

/// Where a caller that wants a receipt is told of the charge.
pub(crate) type Proof<'a> = Option<&'a mut Option<Charge>>;

/// A word that has been loaded.
#[derive(Clone, Copy)]
pub(crate) struct Round<'a> {
    pub(crate) settings: &'a Settings,
    pub(super) version: &'a Version,
    pub(super) slot: StateSlot<'a>,
}

impl<'a> Round<'a> {
    /// Decides, and takes the cost if it is there. This gives `None`, and takes nothing, if the
    /// request needs more than that. A new entry must not stay unseeded, so it is told `must_take`.
    #[inline(always)]
    pub(super) fn attempt(
        self,
        attempt: Attempt,
        proof: Proof<'_>,
        must_take: bool,
    ) -> Option<Decision> {
        let (state, time) = (self.slot.state(), &self.settings.time);
        // The default algorithm gets code of its own, in which the time stays in a register.
        match &self.version.config.arithmetic {
            Arithmetic::Word(Meter::Bucket(bucket)) => {
                let now = time.now();
                self.finish(bucket.step_packed(state, now, attempt)?, now, proof, must_take)
            }
            Arithmetic::Word(meter) => {
                let now = time.now();
                self.finish(meter.step_packed(state, time, now, attempt)?, now, proof, must_take)
            }
            Arithmetic::Log(_) => None,
        }
    }

    #[inline(always)]
    fn finish(
        self,
        step: StepResult<PackedUsage>,
        now: u64,
        proof: Proof<'_>,
        must_take: bool,
    ) -> Option<Decision> {
        let (decision, next) = self.judge(step, now)?;
        let Some(next) = next else { return (!must_take).then_some(decision) };
        let charge = self.commit(next, now, proof.is_some())?;
        if let Some(proof) = proof {
            *proof = Some(charge);
        }
        Some(decision)
    }

    /// The decision, and the usage to store if it takes anything. `now` was read after the word (D1).
    #[inline(always)]
    pub(crate) fn step(
        self,
        now: u64,
        attempt: Attempt,
    ) -> Option<(Decision, Option<PackedUsage>)> {
        let Arithmetic::Word(meter) = &self.version.config.arithmetic else { return None };
        self.judge(meter.step_packed(self.slot.state(), &self.settings.time, now, attempt)?, now)
    }

    /// Gives `None` during a pause, or if the request may start a lockout.
    #[inline(always)]
    fn judge(
        self,
        step: StepResult<PackedUsage>,
        now: u64,
    ) -> Option<(Decision, Option<PackedUsage>)> {
        let may_lock_out = step.availability == Availability::Later && self.settings.lockout() > 0;
        let decision =
            Decision::new(self.version.config.algorithm, step.availability, step.reading);
        (self.settings.paused_until() <= now && !may_lock_out).then_some((decision, step.next))
    }

    /// The figures for a cost that would pass, when another limit has denied the request.
    #[inline(never)]
    pub(crate) fn without_taking(&self, now: u64, cost: u64) -> Decision {
        let (config, time) = (&self.version.config, &self.settings.time);
        let Arithmetic::Word(meter) = &config.arithmetic else {
            unreachable!("a log takes no step")
        };
        let step = meter.step(meter.unpack(self.slot.state()), time, now, Attempt::peek(cost));
        Decision::new(config.algorithm, step.availability, step.reading)
    }

    /// Stores what a step at that time came to, unless another thread has changed the word.
    #[inline(always)]
    pub(crate) fn commit(self, next: PackedUsage, now: u64, is_recorded: bool) -> Option<Charge> {
        if is_recorded {
            self.settings.expect_receipt();
        }
        self.slot.store(next.word).map_err(pause_once).ok()?;
        Some(self.charge(next, now))
    }

    /// Takes the cost, whether it is there or not.
    #[inline(always)]
    pub(crate) fn overdraw(self, cost: u64) -> Option<()> {
        let time = &self.settings.time;
        self.view()?.overdraw(time, time.now(), cost).ok()
    }

    #[inline(always)]
    pub(crate) fn refund(self, refund: Refund) -> Option<()> {
        let time = &self.settings.time;
        self.view()?.refund(time, time.now(), self.version.stamp, refund).ok()
    }

    #[inline(always)]
    fn view(self) -> Option<View<'a>> {
        View::inline(self.slot, &self.version.config)
    }

    #[inline(always)]
    pub(crate) fn charge(self, next: PackedUsage, now: u64) -> Charge {
        let (terms, stamp) = (self.version.config.fingerprint, self.version.stamp);
        Charge { at: now, mark: next.mark, terms, stamp }
    }
}

#[cold]
#[inline(never)]
fn pause_once(_: Retry) {
    Backoff::default().pause();
}
