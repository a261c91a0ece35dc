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
    Arithmetic, Attempt, Availability, Charge, Config, Figures, Meter, Refund, SlidingLog, Tokens,
    Usage,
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
    Word(&'a Meter, Usage, Store<'a>),
    Log(&'a Log, &'a SlidingLog),
}

/// Where the next usage goes.
#[derive(Clone, Copy)]
enum Store<'a> {
    /// With no slot, the usage is frozen or wide.
    Shared(Option<StateSlot<'a>>),
    Private(&'a Cell<Usage>),
}

impl Store<'_> {
    #[inline(always)]
    fn put(self, meter: &Meter, usage: Usage) -> Result<(), Retry> {
        match self {
            Self::Shared(slot) => slot
                .zip(meter.pack(usage))
                .map_or(Err(Retry::OnCopy), |(slot, word)| slot.store(word)),
            Self::Private(cell) => {
                cell.set(usage);
                Ok(())
            }
        }
    }
}

impl<'a> View<'a> {
    /// Gives `None` for a log, which takes no step in a word.
    #[inline(always)]
    pub(super) fn inline(slot: StateSlot<'a>, config: &'a Config) -> Option<Self> {
        let Arithmetic::Word(meter) = &config.arithmetic else { return None };
        let contents = Contents::Word(meter, meter.unpack(slot.state()), Store::Shared(Some(slot)));
        Some(Self { config, contents, status: None, extras: None })
    }

    /// Gives `None` if the box is frozen, or under other terms.
    #[inline(always)]
    pub(super) fn boxed(boxed: &'a BoxedState, config: &'a Config, is_plan: bool) -> Option<Self> {
        let contents = match (&boxed.body, &config.arithmetic) {
            _ if !boxed.is_open_to(config, is_plan) => return None,
            (Body::Log(log, rule), _) => Contents::Log(log, rule),
            (Body::Word(word, _), Arithmetic::Word(meter)) => {
                let (usage, slot) = boxed.usage(word, meter);
                Contents::Word(meter, usage, Store::Shared(slot))
            }
            (Body::Word(..), Arithmetic::Log(_)) => return None,
        };
        Some(Self {
            config,
            contents,
            status: Some(&boxed.status),
            extras: boxed.extras.as_deref(),
        })
    }

    /// Makes a step on a private copy.
    pub(super) fn on_account<R>(account: &mut Account<'_>, step: impl FnOnce(View<'_>) -> R) -> R {
        let (usage, status) = (Cell::new(account.usage), Status::new(account.locked_until, false));
        let Account { config, now, extras, entries, log, .. } = &mut *account;
        let contents = match &config.arithmetic {
            Arithmetic::Word(meter) => Contents::Word(meter, usage.get(), Store::Private(&usage)),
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

    #[inline(always)]
    pub(super) fn fingerprint(self) -> u64 {
        self.config.fingerprint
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
            Contents::Word(meter, usage, store) => {
                let step = meter.step(usage, time, now, attempt);
                step.next.map_or(Ok(()), |next| store.put(meter, next))?;
                (step.availability, step.reading, step.next.map(|next| (now, next.mark)))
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
            charge.map(|(at, mark)| Charge { at, mark, terms: self.fingerprint(), stamp: 0 });
        Ok((Decision::new(self.config.algorithm, availability, reading), charge))
    }

    /// Takes the cost, whether it is there or not.
    #[inline]
    pub(super) fn overdraw(self, time: &Timeline, now: u64, cost: u64) -> Result<(), Retry> {
        match self.contents {
            Contents::Word(meter, usage, store) => {
                store.put(meter, meter.add(usage, time, now, Tokens::whole(cost), None))
            }
            Contents::Log(log, rule) => {
                log.step(rule, time, now, Attempt::peek(cost), true).map(drop)
            }
        }
    }

    #[inline]
    pub(super) fn refund(self, time: &Timeline, now: u64, refund: Refund) -> Result<(), Retry> {
        match self.contents {
            Contents::Word(meter, usage, store) => match meter.refund(usage, time, now, refund) {
                same if same == usage => Ok(()),
                less => store.put(meter, less),
            },
            Contents::Log(log, rule) => log.refund(rule, time, refund),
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
