//! One key's state under one set of terms.
//!
//! Requests change an account in place. Everything else freezes it, edits a private [`Draft`],
//! and swaps a new account in.

use std::sync::Arc;

use super::draft::{Balance, Draft, Extras};
use super::log::Log;
use super::terms::Terms;
use crate::clock::Timeline;
use crate::limit::Decision;
use crate::limit::algorithm::{Meter, Request, Rule, SlidingLog, Verdict};
use crate::limit::plain::{drive, take_at_once};
use crate::limit::scheme::Outcome;
use crate::table::{AtomicWord, Word};

pub(crate) struct Account {
    pub(super) terms: Arc<Terms>,
    pub(super) extras: Extras,
    state: State,
}

enum State {
    Word(AtomicWord),
    Log(Log),
    /// Reclaimed. Its entry is on its way out of the table.
    Closed,
}

/// An account's state, beside the arithmetic that goes with it.
enum View<'a> {
    Word(&'a AtomicWord, &'a Meter),
    Log(&'a Log, &'a SlidingLog),
}

impl From<Draft> for Account {
    fn from(draft: Draft) -> Self {
        let state = match &draft.balance {
            Balance::Word(state, _) => State::Word(AtomicWord::new(Word::live(*state))),
            Balance::Log(spends, rule) => State::Log(Log::new(spends, rule)),
        };
        Self { terms: draft.terms, extras: draft.extras, state }
    }
}

impl Account {
    pub(super) fn closed(terms: Arc<Terms>) -> Self {
        Self { terms, extras: Extras::default(), state: State::Closed }
    }

    pub(super) fn is_closed(&self) -> bool {
        matches!(self.state, State::Closed)
    }

    #[inline(always)]
    fn view(&self) -> Option<View<'_>> {
        let plan = &self.terms.plan;
        match (&self.state, &plan.own) {
            (State::Word(word), _) if self.extras.is_shared => Some(View::Word(word, &plan.shared)),
            (State::Word(word), Rule::Word(meter)) => Some(View::Word(word, meter)),
            (State::Log(log), Rule::Log(rule)) => Some(View::Log(log, rule)),
            _ => None,
        }
    }

    /// The commonest requests, with nothing that the decision does not need. `None` means: go the
    /// general way.
    #[inline(always)]
    pub(super) fn take_at_once(&self, time: &Timeline, cost: u64) -> Option<Decision> {
        if self.extras.locked_until != 0 {
            return None;
        }
        let (algorithm, is_current) = (self.terms.plan.algorithm, || self.terms.next().is_none());
        match self.view()? {
            View::Word(word, meter) => take_at_once(word, meter, time, cost, algorithm, is_current),
            View::Log(log, rule) => {
                let denial = if cost == 1 { log.deny_one(rule, time) } else { None };
                let (verdict, figures, _) = match denial {
                    Some(figures) if is_current() => (Verdict::Later, figures, None),
                    _ => log.decide(rule, time, Request::take(cost), is_current)?,
                };
                Some(Decision::new(algorithm, verdict, figures.into()))
            }
        }
    }

    /// Decides in place. `None` means that the account must be replaced first: it is frozen, full
    /// or under old terms.
    #[inline]
    pub(super) fn decide(&self, time: &Timeline, request: Request) -> Option<Outcome> {
        let locked_until = self.extras.locked_until;
        let locked_for =
            if locked_until == 0 { 0 } else { locked_until.saturating_sub(time.now()) };
        let asked = if locked_for > 0 { request.dry_run() } else { request };
        let (algorithm, terms) = (self.terms.plan.algorithm, self.terms.id);
        // Asked after the clock is read, so that new terms take over after this request.
        let is_current = || self.terms.next().is_none();
        let mut outcome = match self.view()? {
            View::Word(word, meter) => drive(word, time, |state, now| {
                let (outcome, next) =
                    Outcome::of_step(meter.step(state, now, asked), now, algorithm, terms);
                if is_current() { (Some(outcome), next) } else { (None, None) }
            })
            .ok()??,
            View::Log(log, rule) => {
                let (verdict, figures, charge) = log.decide(rule, time, asked, is_current)?;
                Outcome {
                    decision: Decision::new(algorithm, verdict, figures.into()),
                    terms,
                    charge,
                }
            }
        };
        if locked_for > 0 {
            outcome.decision = outcome.decision.locked_for(locked_for, request.cost);
        }
        Some(outcome)
    }

    /// Closes the account to requests. Whoever meets it then replaces it.
    pub(super) fn freeze(&self, time: &Timeline) {
        match &self.state {
            State::Word(word) => {
                let mut current = word.load();
                while let Err(newer) = word.replace(current, current.frozen()) {
                    current = newer;
                }
            }
            State::Log(log) => log.seal(time),
            State::Closed => {}
        }
    }

    /// A copy under the latest terms, or `None` if the account is closed.
    pub(super) fn draft(&self, time: &Timeline) -> Option<Draft> {
        // Records that have expired now still counted when newer terms took over.
        let now = time.now();
        let cutoff = self.terms.next().map_or(now, |next| next.since(time));
        let balance = match self.view()? {
            View::Word(word, meter) => Balance::Word(word.load().thawed().state()?, *meter),
            View::Log(log, rule) => Balance::Log(log.spends(rule, time, cutoff), *rule),
        };
        Some(Draft { terms: Arc::clone(&self.terms), extras: self.extras, balance }.caught_up(time))
    }

    /// Whether the account has equalled a new one since the time `since`.
    pub(super) fn is_idle(&self, time: &Timeline, since: u64) -> bool {
        let owes_nothing = || match self.view() {
            Some(View::Word(word, meter)) => {
                word.load().thawed().state().is_some_and(|state| meter.is_idle(state, since))
            }
            Some(View::Log(log, rule)) => log.is_idle(rule, time, since),
            None => false,
        };
        !self.terms.is_personal
            && self.extras.are_over(since)
            && self.terms.next().is_none()
            && owes_nothing()
    }

    pub(super) fn is_large(&self) -> bool {
        matches!(&self.state, State::Log(log) if log.bytes() > 4096)
    }
}
