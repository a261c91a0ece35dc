//! The steps that change a state in place, whether it is inline, boxed or a private copy. Every
//! decision of a `Limiter` or a `KeyedLimiter` is made by [`View::attempt`].

use std::cell::Cell;

use super::Retry;
use super::account::{Account, Extras};
use super::boxed::{Body, BoxedState, Status};
use super::log::Log;
use super::settings::{Settings, Version};
use super::word::Packed;
use crate::limit::Decision;
use crate::limit::algorithm::{
    Arithmetic, Attempt, Availability, Charge, Config, Meter, Refund, SlidingLog, Tokens, Usage,
};

/// A view is a state as one thread has just read it, and a time that it read afterwards (D1).
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    settings: &'a Settings,
    config: &'a Config,
    contents: Contents<'a>,
    now: u64,
    /// Until then the key is locked out, or the whole limiter is paused.
    locked_until: u64,
    /// An inline state has neither a status nor extras.
    status: Option<&'a Status>,
    extras: Option<&'a Extras>,
    /// This is the limiter's version, unless the state has terms of its own.
    follows: Option<&'a Version>,
}

#[derive(Clone, Copy)]
enum Contents<'a> {
    Packed(&'a Meter, Packed<'a>),
    /// This usage is wide or private. Only a private one has a cell, and so can change.
    Unpacked(&'a Meter, &'a Usage, Option<&'a Cell<Usage>>),
    Log(&'a Log, &'a SlidingLog),
}

impl<'a> View<'a> {
    /// `meter` is the version's.
    #[inline]
    pub(super) fn inline(
        settings: &'a Settings,
        version: &'a Version,
        (meter, packed): (&'a Meter, Packed<'a>),
        now: u64,
        locked_until: u64,
    ) -> Self {
        let (config, contents) = (&version.config, Contents::Packed(meter, packed));
        let (status, extras, follows) = (None, None, Some(version));
        Self { settings, config, contents, now, locked_until, status, extras, follows }
    }

    /// Makes a step on a box that is under the `plan`, or else under its usual terms. Each kind of
    /// contents has its own call of the step, which is then compiled for that kind alone.
    #[inline(always)]
    pub(super) fn on_box<R>(
        (settings, version): (&Settings, &Version),
        boxed: &BoxedState,
        plan: Option<&Config>,
        is_peek: bool,
        step: impl FnOnce(View<'_>) -> Result<R, Retry>,
    ) -> Result<R, Retry> {
        let (extras, usual) = (boxed.extras.as_deref(), boxed.own().unwrap_or(&version.config));
        let plan = plan.filter(|plan| !plan.is_equivalent(usual));
        let (config, status) = (plan.unwrap_or(usual), Some(&boxed.status));
        let follows = plan.or(boxed.own()).is_none().then_some(version);
        let lockout_end = boxed.status.open_to(plan.is_some()).ok_or(Retry::OnCopy)?;
        let view = |contents, now| {
            let locked_until = lockout_end.max(settings.paused_until());
            View { settings, config, contents, now, locked_until, status, extras, follows }
        };
        match (&boxed.body, &config.arithmetic) {
            (Body::Log(log, rule), Arithmetic::Log(wanted)) if rule == wanted => {
                step(view(Contents::Log(log, rule), settings.time.now()))
            }
            (Body::Word(word, terms, _), Arithmetic::Word(meter))
                if *terms == config.fingerprint =>
            {
                let (packed, now) = (word.packed().ok_or(Retry::OnCopy)?, settings.time.now());
                let is_needed = plan.is_some()
                    || lockout_end > now
                    || extras.is_some_and(|extras| extras.are_needed(now));
                match boxed.wide() {
                    // A box that is no longer needed goes back into its word.
                    _ if !is_needed && !is_peek => Err(Retry::OnCopy),
                    Some(wide) => step(view(Contents::Unpacked(meter, wide, None), now)),
                    None => step(view(Contents::Packed(meter, packed), now)),
                }
            }
            _ => Err(Retry::OnCopy),
        }
    }

    /// Makes a step on a private copy.
    pub(super) fn on_account<R>(
        (settings, version): (&Settings, &Version),
        account: &mut Account<'_>,
        step: impl FnOnce(View<'_>) -> R,
    ) -> R {
        let (next, lock) = (Cell::new(account.usage), Status::new(account.locked_until, false));
        let Account { ref config, now, ref extras, ref usage, ref entries, ref mut log, .. } =
            *account;
        let contents = match &config.arithmetic {
            Arithmetic::Word(meter) => Contents::Unpacked(meter, usage, Some(&next)),
            Arithmetic::Log(rule) => Contents::Log(log.insert(Log::new(entries, rule, now)), rule),
        };
        let follows = (!account.is_plan && extras.own.is_none()).then_some(version);
        let locked_until = account.locked_until.max(settings.paused_until());
        let (status, extras) = (Some(&lock), Some(extras));
        let result =
            step(View { settings, config, contents, now, locked_until, status, extras, follows });
        (account.usage, account.locked_until) = (next.get(), lock.locked_until());
        result
    }

    /// Gives the state's era (D4).
    #[inline]
    fn era(self) -> u64 {
        self.extras.map_or(0, |extras| extras.era).max(self.follows.map_or(0, |it| it.era))
    }

    /// Decides, and starts a lockout if the request goes over. It gives a charge if it took tokens.
    #[inline(always)]
    pub(crate) fn attempt(self, attempt: Attempt) -> Result<(Decision, Option<Charge>), Retry> {
        let (now, cost) = (self.now, attempt.cost);
        if self.locked_until > now {
            let (decision, _) = self.step(attempt.dry_run())?;
            return Ok((decision.locked_for(self.locked_until - now, cost), None));
        }
        let (decision, charge) = self.step(attempt)?;
        // A charge implies an admission. Testing it first keeps the rest off the admitted path.
        if charge.is_none()
            && decision.availability() == Availability::Later
            && let lockout @ 1.. = self.settings.lockout()
            && attempt.may_lock_out()
            && self.extras.is_none_or(|extras| extras.inherited_until <= now)
        {
            self.status.ok_or(Retry::OnCopy)?.lock(now, now.saturating_add(lockout))?;
            return Ok((decision.locked_for(lockout, cost).starting_lockout(), None));
        }
        Ok((decision, charge))
    }

    #[inline(always)]
    fn step(self, attempt: Attempt) -> Result<(Decision, Option<Charge>), Retry> {
        let (time, now) = (&self.settings.time, self.now);
        let (availability, reading, charged) = match self.contents {
            Contents::Packed(meter, packed) => {
                let (step, usage) =
                    meter.step_packed(packed.usage, time, now, attempt).ok_or(Retry::OnCopy)?;
                if step.next.is_some() {
                    packed.store(usage)?;
                }
                (step.availability, step.reading, step.next.map(|next| (now, next.mark)))
            }
            Contents::Unpacked(meter, usage, cell) => {
                let step = meter.step(*usage, time, now, attempt);
                if let Some(next) = step.next {
                    cell.ok_or(Retry::OnCopy)?.set(next);
                }
                (step.availability, step.reading, step.next.map(|next| (now, next.mark)))
            }
            Contents::Log(log, rule) => match log.deny_one(rule, now) {
                Some(figures) if attempt.cost == 1 => (Availability::Later, figures.into(), None),
                _ => {
                    let step = log.step(rule, time, now, attempt, false)?;
                    (step.availability, step.figures.into(), step.record)
                }
            },
        };
        let (terms, era) = (self.config.fingerprint, self.era());
        let charge = charged.map(|(at, mark)| Charge { at, mark, terms, era });
        Ok((Decision::new(self.config.algorithm, availability, reading), charge))
    }

    /// Takes the cost, whether it is there or not.
    #[inline(always)]
    pub(crate) fn overdraw(self, cost: u64) -> Result<(), Retry> {
        let (time, now) = (&self.settings.time, self.now);
        self.change(
            #[inline(always)]
            |meter, usage| meter.add(usage, time, now, Tokens::whole(cost), None),
            |log, rule| log.step(rule, time, now, Attempt::peek(cost), true).map(drop),
        )
    }

    /// A charge from before the state's era, or under other terms, gives nothing back.
    #[inline(always)]
    pub(crate) fn refund(self, refund: Refund) -> Result<(), Retry> {
        if refund.charge.era < self.era() || refund.charge.terms != self.config.fingerprint {
            return Ok(());
        }
        self.change(
            #[inline(always)]
            |meter, usage| meter.refund(usage, &self.settings.time, self.now, refund),
            |log, rule| log.refund(rule, &self.settings.time, refund),
        )
    }

    #[inline(always)]
    fn change(
        self,
        of_usage: impl Fn(&Meter, Usage) -> Usage,
        of_log: impl FnOnce(&Log, &SlidingLog) -> Result<(), Retry>,
    ) -> Result<(), Retry> {
        match self.contents {
            Contents::Packed(meter, packed) => {
                let usage = meter.pack(of_usage(meter, meter.unpack(packed.usage)));
                let usage = usage.ok_or(Retry::OnCopy)?;
                if usage == packed.usage { Ok(()) } else { packed.store(usage) }
            }
            Contents::Unpacked(meter, usage, cell) => {
                cell.map(|cell| cell.set(of_usage(meter, *usage))).ok_or(Retry::OnCopy)
            }
            Contents::Log(log, rule) => of_log(log, rule),
        }
    }

    /// Locks the state out for that long, unless it is for longer already.
    pub(super) fn pause(self, duration: u64) -> Result<(), Retry> {
        let (status, until) =
            (self.status.ok_or(Retry::OnCopy)?, self.now.saturating_add(duration));
        if status.locked_until() >= until { Ok(()) } else { status.lock(until, until) }
    }
}
