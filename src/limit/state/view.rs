//! The steps that change a state in place, whether it is inline, boxed or a private copy.

use std::cell::Cell;

use super::account::{Account, Extras};
use super::boxed::{Body, BoxedState, Status};
use super::log::{Log, LogStep};
use super::settings::Settings;
use super::slot::{Retry, StateSlot};
use crate::clock::Timeline;
use crate::limit::Decision;
use crate::limit::algorithm::{
    Arithmetic, Attempt, Availability, Charge, Config, Figures, Meter, Refund, SlidingLog,
    StepResult, Tokens, Usage,
};

/// A state as one thread has just read it, beside its terms.
#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    config: &'a Config,
    contents: Contents<'a>,
    /// An inline state has neither of these.
    status: Option<&'a Status>,
    extras: Option<&'a Extras>,
}

#[derive(Clone, Copy)]
enum Contents<'a> {
    Packed(&'a Meter, StateSlot<'a>),
    /// A usage that is wide or private. Only a private one can change.
    Unpacked(&'a Meter, &'a Usage, Option<&'a Cell<Usage>>),
    Log(&'a Log, &'a SlidingLog),
}

impl<'a> View<'a> {
    /// Gives `None` for a log, which takes no step in a word.
    #[inline(always)]
    pub(super) fn inline(slot: StateSlot<'a>, config: &'a Config) -> Option<Self> {
        let Arithmetic::Word(meter) = &config.arithmetic else { return None };
        Some(Self { config, contents: Contents::Packed(meter, slot), status: None, extras: None })
    }

    /// Gives `None` if the box is frozen, or under other terms.
    #[inline(always)]
    pub(super) fn boxed(boxed: &'a BoxedState, config: &'a Config, is_plan: bool) -> Option<Self> {
        let (status, extras) = (Some(&boxed.status), boxed.extras.as_deref());
        let contents = match (&boxed.body, &config.arithmetic) {
            _ if !boxed.status.is_open(is_plan) => return None,
            (Body::Log(log, ours), Arithmetic::Log(theirs)) if ours == theirs => {
                Contents::Log(log, ours)
            }
            (Body::Word(word, terms, _), Arithmetic::Word(meter))
                if *terms == config.fingerprint =>
            {
                match extras.and_then(|extras| extras.wide.as_ref()) {
                    Some(wide) => Contents::Unpacked(meter, wide, None),
                    None => Contents::Packed(meter, BoxedState::slot(word)?),
                }
            }
            _ => return None,
        };
        Some(Self { config, contents, status, extras })
    }

    /// Makes a step on a private copy.
    pub(super) fn on_account<R>(account: &mut Account<'_>, step: impl FnOnce(View<'_>) -> R) -> R {
        let (usage, status) = (Cell::new(account.usage), Status::new(account.locked_until, false));
        let Account { config, now, extras, usage: old, entries, log, .. } = &mut *account;
        let contents = match &config.arithmetic {
            Arithmetic::Word(meter) => Contents::Unpacked(meter, old, Some(&usage)),
            Arithmetic::Log(rule) => Contents::Log(log.insert(Log::new(entries, rule, *now)), rule),
        };
        let result = step(View { config, contents, status: Some(&status), extras: Some(extras) });
        (account.usage, account.locked_until) = (usage.get(), status.locked_until());
        result
    }

    /// The state's stamp (D4). `limiters` is that of the limiter's terms, which count only for a
    /// state that follows them.
    #[inline(always)]
    pub(super) fn stamp(self, limiters: u64, is_plan: bool) -> u64 {
        let follows = !is_plan && self.extras.is_none_or(|extras| extras.own.is_none());
        self.extras.map_or(0, |extras| extras.stamp).max(if follows { limiters } else { 0 })
    }

    /// Decides, and starts a lockout if the request goes over. There is a charge if it took tokens.
    #[inline(always)]
    pub(super) fn attempt(
        self,
        settings: &Settings,
        now: u64,
        attempt: Attempt,
    ) -> Result<(Decision, Option<Charge>), Retry> {
        let locked_until = self.status.map_or(0, Status::locked_until);
        let locked_for = locked_until.max(settings.paused_until()).saturating_sub(now);
        let asked = if locked_for > 0 { attempt.dry_run() } else { attempt };
        let (mut decision, charge) = self.step(&settings.time, now, asked)?;
        if locked_for > 0 {
            decision = decision.locked_for(locked_for, attempt.cost);
        } else if decision.availability() == Availability::Later
            && let lockout @ 1.. = settings.lockout()
            && attempt.may_lock_out()
            && !self.config.is_budget
            && self.extras.is_none_or(|extras| extras.inherited_until <= now)
        {
            self.status.ok_or(Retry::OnCopy)?.lock(locked_until, now.saturating_add(lockout))?;
            decision = decision.locked_for(lockout, attempt.cost).starting_lockout();
        }
        Ok((decision, charge))
    }

    #[inline(always)]
    fn step(
        self,
        time: &Timeline,
        now: u64,
        attempt: Attempt,
    ) -> Result<(Decision, Option<Charge>), Retry> {
        let (availability, reading, charge) = match self.contents {
            Contents::Packed(meter, slot) => {
                let step =
                    meter.step_packed(slot.state(), time, now, attempt).ok_or(Retry::OnCopy)?;
                step.next.map_or(Ok(()), |next| slot.store(next.word))?;
                (step.availability, step.reading, step.next.map(|next| (now, next.mark)))
            }
            Contents::Unpacked(meter, usage, cell) => {
                let StepResult { availability, reading, next } =
                    meter.step(*usage, time, now, attempt);
                next.map_or(Ok(()), |next| cell.map(|cell| cell.set(next)).ok_or(Retry::OnCopy))?;
                // The figures are worked out here, so that the other cases stay in registers.
                let figures = Figures {
                    remaining: reading.remaining(),
                    wait: reading.wait(),
                    refill: reading.refill(),
                    reset: reading.reset(),
                };
                (availability, figures.into(), next.map(|next| (now, next.mark)))
            }
            Contents::Log(log, rule) => match log.deny_one(rule, now) {
                Some(figures) if attempt.cost == 1 => (Availability::Later, figures.into(), None),
                _ => {
                    // This is taken apart at once, so that the other cases stay in registers.
                    let LogStep { availability, figures, record } =
                        log.step(rule, time, now, attempt, false)?;
                    let Figures { remaining, wait, refill, reset } = figures;
                    (availability, Figures { remaining, wait, refill, reset }.into(), record)
                }
            },
        };
        let charge =
            charge.map(|(at, mark)| Charge { at, mark, terms: self.config.fingerprint, stamp: 0 });
        Ok((Decision::new(self.config.algorithm, availability, reading), charge))
    }

    /// Takes the cost, whether it is there or not.
    #[inline(always)]
    pub(super) fn overdraw(self, time: &Timeline, now: u64, cost: u64) -> Result<(), Retry> {
        self.change(
            #[inline(always)]
            |meter, usage| meter.add(usage, time, now, Tokens::whole(cost), None),
            |log, rule| log.step(rule, time, now, Attempt::peek(cost), true).map(drop),
        )
    }

    /// A charge from before the state's `stamp`, or under other terms, gives nothing back.
    #[inline(always)]
    pub(super) fn refund(
        self,
        time: &Timeline,
        now: u64,
        stamp: u64,
        refund: Refund,
    ) -> Result<(), Retry> {
        if refund.charge.stamp < stamp || refund.charge.terms != self.config.fingerprint {
            return Ok(());
        }
        self.change(
            #[inline(always)]
            |meter, usage| meter.refund(usage, time, now, refund),
            |log, rule| log.refund(rule, time, refund),
        )
    }

    #[inline(always)]
    fn change(
        self,
        of_usage: impl Fn(&Meter, Usage) -> Usage,
        of_log: impl FnOnce(&Log, &SlidingLog) -> Result<(), Retry>,
    ) -> Result<(), Retry> {
        match self.contents {
            Contents::Packed(meter, slot) => {
                match meter.pack(of_usage(meter, meter.unpack(slot.state()))) {
                    Some(word) if word == slot.state() => Ok(()),
                    Some(word) => slot.store(word),
                    None => Err(Retry::OnCopy),
                }
            }
            Contents::Unpacked(meter, usage, cell) => {
                cell.map(|cell| cell.set(of_usage(meter, *usage))).ok_or(Retry::OnCopy)
            }
            Contents::Log(log, rule) => of_log(log, rule),
        }
    }

    /// Locks the state out until that time, unless it is for longer already.
    pub(super) fn pause(self, until: u64) -> Result<(), Retry> {
        match self.status.map_or(0, Status::locked_until) {
            found if found >= until => Ok(()),
            found => self.status.ok_or(Retry::OnCopy)?.lock(found, until),
        }
    }
}
