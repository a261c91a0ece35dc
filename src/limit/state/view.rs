//! The steps that change a state in place, whether it is inline, boxed or a private copy. Every
//! decision of a `Limiter` or a `KeyedLimiter` is made by [`View::attempt`].

use std::cell::Cell;

use super::account::{Account, Extras};
use super::boxed::{Body, BoxedState, Status};
use super::log::{Log, LogStep};
use super::settings::{Settings, Version};
use super::slot::{Retry, StateSlot};
use crate::limit::Decision;
use crate::limit::algorithm::{
    Arithmetic, Attempt, Availability, Charge, Config, Figures, Meter, Refund, SlidingLog, Tokens,
    Usage,
};

/// A state as one thread has just read it, and a time that it read afterwards (D1).
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    settings: &'a Settings,
    config: &'a Config,
    contents: Contents<'a>,
    now: u64,
    /// The end of the whole limiter's pause.
    paused_until: u64,
    /// An inline state has neither of these.
    status: Option<&'a Status>,
    extras: Option<&'a Extras>,
    /// This is the limiter's version, unless the state has terms of its own.
    follows: Option<&'a Version>,
}

#[derive(Clone, Copy)]
enum Contents<'a> {
    Packed(&'a Meter, StateSlot<'a>),
    /// A usage that is wide or private. Only a private one can change.
    Unpacked(&'a Meter, &'a Usage, Option<&'a Cell<Usage>>),
    Log(&'a Log, &'a SlidingLog),
}

impl<'a> View<'a> {
    /// `meter` is the version's.
    #[inline(always)]
    pub(super) fn inline(
        settings: &'a Settings,
        version: &'a Version,
        (meter, slot): (&'a Meter, StateSlot<'a>),
        now: u64,
        paused_until: u64,
    ) -> Self {
        let (config, contents) = (&version.config, Contents::Packed(meter, slot));
        Self {
            settings,
            config,
            contents,
            now,
            paused_until,
            status: None,
            extras: None,
            follows: Some(version),
        }
    }

    /// Gives `None` if the box is frozen, or is not under the `plan` or else its usual terms.
    #[inline(always)]
    pub(super) fn boxed(
        settings: &'a Settings,
        version: &'a Version,
        boxed: &'a BoxedState,
        plan: Option<&'a Config>,
    ) -> Option<Self> {
        let (status, extras, other) =
            (Some(&boxed.status), boxed.extras.as_deref(), plan.or(boxed.own()));
        let config = other.unwrap_or(&version.config);
        let contents = match (&boxed.body, &config.arithmetic) {
            _ if !boxed.status.is_open(plan.is_some()) => return None,
            (Body::Log(log, rule), Arithmetic::Log(usual)) if rule == usual => {
                Contents::Log(log, rule)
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
        let (now, follows) = (settings.time.now(), other.is_none().then_some(version));
        let paused_until = settings.paused_until();
        Some(Self { settings, config, contents, now, paused_until, status, extras, follows })
    }

    /// Makes a step on a private copy.
    pub(super) fn on_account<R>(
        settings: &Settings,
        version: &Version,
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
        let (status, extras, paused_until) = (Some(&lock), Some(extras), settings.paused_until());
        let result =
            step(View { settings, config, contents, now, paused_until, status, extras, follows });
        (account.usage, account.locked_until) = (next.get(), lock.locked_until());
        result
    }

    #[inline(always)]
    pub(super) fn now(self) -> u64 {
        self.now
    }

    /// The state's stamp (D4).
    #[inline(always)]
    fn stamp(self) -> u64 {
        self.extras.map_or(0, |extras| extras.stamp).max(self.follows.map_or(0, |it| it.stamp))
    }

    /// Decides, and starts a lockout if the request goes over. There is a charge if it took tokens.
    #[inline(always)]
    pub(crate) fn attempt(self, attempt: Attempt) -> Result<(Decision, Option<Charge>), Retry> {
        let (Self { settings, now, .. }, cost) = (self, attempt.cost);
        let locked_until = self.status.map_or(0, Status::locked_until);
        if let left @ 1.. = locked_until.max(self.paused_until).saturating_sub(now) {
            return Ok((self.step(attempt.dry_run())?.0.locked_for(left, cost), None));
        }
        let (decision, charge) = self.step(attempt)?;
        if decision.availability() == Availability::Later
            && let lockout @ 1.. = settings.lockout()
            && attempt.may_lock_out()
            && !self.config.is_budget
            && self.extras.is_none_or(|extras| extras.inherited_until <= now)
        {
            self.status.ok_or(Retry::OnCopy)?.lock(locked_until, now.saturating_add(lockout))?;
            return Ok((decision.locked_for(lockout, cost).starting_lockout(), None));
        }
        Ok((decision, charge))
    }

    #[inline(always)]
    fn step(self, attempt: Attempt) -> Result<(Decision, Option<Charge>), Retry> {
        let (time, now) = (&self.settings.time, self.now);
        let (availability, reading, charge) = match self.contents {
            Contents::Packed(meter, slot) => {
                let (step, word) =
                    meter.step_packed(slot.state(), time, now, attempt).ok_or(Retry::OnCopy)?;
                step.next.map_or(Ok(()), |_| slot.store(word))?;
                (step.availability, step.reading, step.next.map(|next| (now, next.mark)))
            }
            Contents::Unpacked(meter, usage, cell) => {
                let step = meter.step(*usage, time, now, attempt);
                step.next
                    .map_or(Ok(()), |next| cell.map(|it| it.set(next)).ok_or(Retry::OnCopy))?;
                (step.availability, step.reading, step.next.map(|next| (now, next.mark)))
            }
            Contents::Log(log, rule) => match log.deny_one(rule, now) {
                Some(figures) if attempt.cost == 1 => (Availability::Later, figures.into(), None),
                _ => {
                    let LogStep { availability, figures, record } =
                        log.step(rule, time, now, attempt, false)?;
                    (availability, Figures::into(figures), record)
                }
            },
        };
        let (terms, stamp) = (self.config.fingerprint, self.stamp());
        let charge = charge.map(|(at, mark)| Charge { at, mark, terms, stamp });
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

    /// A charge from before the state's stamp, or under other terms, gives nothing back.
    #[inline(always)]
    pub(crate) fn refund(self, refund: Refund) -> Result<(), Retry> {
        if refund.charge.stamp < self.stamp() || refund.charge.terms != self.config.fingerprint {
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
            Contents::Packed(meter, slot) => {
                let word =
                    meter.pack(of_usage(meter, meter.unpack(slot.state()))).ok_or(Retry::OnCopy)?;
                if word == slot.state() { Ok(()) } else { slot.store(word) }
            }
            Contents::Unpacked(meter, usage, cell) => {
                cell.map(|cell| cell.set(of_usage(meter, *usage))).ok_or(Retry::OnCopy)
            }
            Contents::Log(log, rule) => of_log(log, rule),
        }
    }

    /// Locks the state out for that long, unless it is for longer already.
    pub(super) fn pause(self, duration: u64) -> Result<(), Retry> {
        let (found, until) =
            (self.status.map_or(0, Status::locked_until), self.now.saturating_add(duration));
        if found >= until { Ok(()) } else { self.status.ok_or(Retry::OnCopy)?.lock(found, until) }
    }
}
