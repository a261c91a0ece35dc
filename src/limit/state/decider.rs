//! The one loop that drives a step over a state, and the operations that use it.

use std::cell::Cell;

use super::account::Account;
use super::boxed::BoxedState;
use super::round::{Proof, Round};
use super::settings::{Settings, Version};
use super::slot::Retry;
use super::view::View;
use super::word::{Content, Loaded, StateRef, StateWord};
use crate::limit::Decision;
use crate::limit::algorithm::{Arithmetic, Attempt, Charge, Config, Debt, Refund};
use crate::limit::decision::DecisionParts;
use crate::sync::Backoff;

/// What an unseeded entry starts from.
#[derive(Clone, Copy)]
pub(crate) enum Seed<'a> {
    /// The caller has not looked, and so cannot use such an entry.
    Unknown,
    Nothing,
    Inherited(&'a Debt),
}

/// Which terms an operation puts the state under.
#[derive(Clone, Copy, PartialEq)]
enum Under {
    /// The plan that the call brings, or else the key's own quota or the limiter's.
    Call,
    /// The plan that the key last brought, or else its own quota or the limiter's.
    LastCall,
}

/// A state, and what a call brings to it. Its operations give `None` if the word is dead or frozen,
/// or needs a seed that is unknown.
#[derive(Clone, Copy)]
pub(crate) struct Decider<'a> {
    settings: &'a Settings,
    word: &'a StateWord,
    version: &'a Version,
    plan: Option<&'a Config>,
    seed: Seed<'a>,
}

impl<'a> Decider<'a> {
    #[inline(always)]
    pub(crate) fn new(settings: &'a Settings, StateRef { word, version }: StateRef<'a>) -> Self {
        Self { settings, word, version, plan: None, seed: Seed::Unknown }
    }

    #[inline(always)]
    pub(crate) fn bringing(self, plan: Option<&'a Config>) -> Self {
        Self { plan, ..self }
    }

    #[inline(always)]
    pub(crate) fn seeded_with(self, seed: Seed<'a>) -> Self {
        Self { seed, ..self }
    }

    /// Decides a request. Every admission on a word starts here.
    #[inline(always)]
    pub(crate) fn attempt(self, attempt: Attempt, mut proof: Proof<'_>) -> Option<Decision> {
        if let Some(round) = self.round()
            && let Some(decision) =
                round.attempt(attempt, proof.as_deref_mut(), matches!(self.seed, Seed::Nothing))
        {
            return Some(decision);
        }
        // A copy is made here, so that the round above need not keep the decider in memory.
        let (Self { settings, word, version, plan, seed }, mut decision) =
            (self, DecisionParts::default());
        let copy = &Self { settings, word, version, plan, seed };
        copy.attempt_out_of_line(attempt, proof, &mut decision).map(|()| decision.join())
    }

    /// A round on the state, if that is in its word and under the terms of this call.
    #[inline(always)]
    pub(crate) fn round(self) -> Option<Round<'a>> {
        let Self { settings, word, version, plan, seed } = self;
        let slot = if let Seed::Nothing = seed { word.unseeded() } else { word.inline() }?;
        let has_terms = plan.is_none_or(|plan| plan.is_equivalent(&version.config));
        has_terms.then_some(Round { settings, version, slot })
    }

    /// The first try is compiled apart from the loop, so that a state that stays in its box needs few
    /// instructions. The decision is written to its place at once, as a copy would wait for that.
    #[inline(never)]
    fn attempt_out_of_line(
        &self,
        attempt: Attempt,
        proof: Proof<'_>,
        out: &mut DecisionParts,
    ) -> Option<()> {
        let (out, proof) = (Cell::from_mut(out), proof.map(Cell::from_mut));
        proof.inspect(|_| self.settings.expect_receipt());
        let first_try = match proof {
            None if attempt == Attempt::take(1) => self.try_in_place(
                &self.load(),
                Under::Call,
                false,
                self.step_of(Attempt::take(1), None, out),
            ),
            _ => self.try_in_place(
                &self.load(),
                Under::Call,
                attempt.is_peek(),
                self.step_of(attempt, proof, out),
            ),
        };
        if first_try?.or_else(|_| self.attempt_in_loop(attempt, proof, out).ok_or(())).ok()? {
            self.word.mark_regular();
        }
        Some(())
    }

    /// Says whether a key that had a state already has been admitted again.
    #[cold]
    #[inline(never)]
    fn attempt_in_loop(
        &self,
        attempt: Attempt,
        proof: Option<&Cell<Option<Charge>>>,
        out: &Cell<DecisionParts>,
    ) -> Option<bool> {
        let has_state = !self.word.is_unseeded();
        let has_taken =
            self.drive(Under::Call, attempt.is_peek(), self.step_of(attempt, proof, out));
        if has_taken.is_none() {
            // A step on a copy may have been made, and lost.
            proof.inspect(|proof| proof.set(None));
        }
        Some(has_taken? && has_state)
    }

    /// The step that decides the attempt, and says whether it took anything.
    #[inline(always)]
    fn step_of(
        &self,
        attempt: Attempt,
        proof: Option<&Cell<Option<Charge>>>,
        out: &Cell<DecisionParts>,
    ) -> impl Fn(View<'_>, u64, u64) -> Result<bool, Retry> + Copy {
        let settings = self.settings;
        std::convert::identity(
            #[inline(always)]
            move |view: View<'_>, now, stamp| {
                let (decision, charge) = view.attempt(settings, now, attempt)?;
                out.set(decision.into());
                proof.inspect(|proof| proof.set(charge.map(|charge| Charge { stamp, ..charge })));
                Ok(charge.is_some())
            },
        )
    }

    /// What a cost would be told under the plan that the key last brought.
    pub(crate) fn peek_as_last_called(self, cost: u64) -> Option<Decision> {
        let peek = |view: View<'_>, now, _| view.attempt(self.settings, now, Attempt::peek(cost));
        self.drive(Under::LastCall, true, peek).map(|(decision, _)| decision)
    }

    /// Takes the cost, whether it is there or not.
    pub(crate) fn overdraw(self, cost: u64) -> Option<()> {
        self.drive(Under::Call, false, |view, now, _| view.overdraw(&self.settings.time, now, cost))
    }

    pub(crate) fn refund(self, refund: Refund) -> Option<()> {
        let time = &self.settings.time;
        self.drive(Under::LastCall, false, |view, now, stamp| view.refund(time, now, stamp, refund))
    }

    pub(crate) fn pause(self, duration: u64) -> Option<()> {
        self.drive(Under::LastCall, false, |view, now, _| view.pause(now.saturating_add(duration)))
    }

    /// Moves a box that follows the limiter's terms to those of its word's version.
    pub(crate) fn catch_up(self) -> Option<()> {
        self.drive(Under::LastCall, false, |_, _, _| Ok(()))
    }

    /// Forgives everything, and says whether there was anything to forgive.
    pub(crate) fn reset(self) -> Option<bool> {
        self.edit(|account| !account.clear(self.settings.has_receipts()).is_clear())
    }

    /// Gives the key the quota of its own that `choose` makes of its usual one, or takes that away.
    pub(crate) fn assign<E>(
        self,
        choose: impl Fn(&Config) -> Result<Option<Config>, E>,
    ) -> Option<Result<(), E>> {
        self.edit(|account| {
            let own = choose(account.extras.own.as_ref().unwrap_or(&self.version.config))?;
            account.switch(&own.unwrap_or(self.version.config), self.settings.has_receipts());
            (account.extras.own, account.is_plan) = (own, false);
            Ok(())
        })
    }

    /// Adds the debt that `debt_at` gives for the present time, under any plan that the call brings.
    #[cfg(feature = "serde")]
    pub(crate) fn add(self, debt_at: impl Fn(u64) -> Debt) -> Option<()> {
        self.edit(|account| {
            if self.plan.is_some() {
                self.judge(account, Under::Call);
            }
            account.add(&debt_at(account.now));
        })
    }

    /// What the state holds against its key, at what time, and whether that is under a plan.
    pub(crate) fn debt(self) -> Option<(Debt, u64, bool)> {
        self.account(&self.load()).map(|account| (account.debt(0), account.now, account.is_plan))
    }

    /// The terms that the call is judged under.
    pub(crate) fn config(self) -> Config {
        let loaded = self.load();
        *self.plan.or(loaded.boxed().and_then(BoxedState::own)).unwrap_or(&self.version.config)
    }

    /// Kills the state if it has equalled a new one since that time (D3).
    #[inline]
    pub(crate) fn reclaim(self, since: u64) -> bool {
        let Some(slot) = self.word.inline() else { return self.reclaim_boxed(since) };
        self.is_idle(slot.state(), since) && self.word.kill_inline(slot)
    }

    #[inline(never)]
    fn reclaim_boxed(self, since: u64) -> bool {
        let (loaded, time) = (self.load(), &self.settings.time);
        let is_idle = |boxed: &&BoxedState| boxed.is_idle(|| self.config_of(boxed), time, since);
        let frozen = loaded.boxed().filter(is_idle).inspect(|boxed| boxed.freeze(time));
        frozen.filter(is_idle).is_some() && loaded.kill()
    }

    /// A new word that holds this frozen one's debt under another version, if it is inline.
    pub(crate) fn moved_to(self, version: &Version) -> Option<StateWord> {
        let (state, now) = (self.word.frozen_inline()?, self.settings.time.now());
        if self.is_idle(state, now) {
            return Some(StateWord::default());
        }
        let mut account = self.inline_account(state, now);
        account.switch(&version.config, false);
        Some(StateWord::holding(account))
    }

    #[inline]
    fn is_idle(self, state: u64, since: u64) -> bool {
        match &self.version.config.arithmetic {
            Arithmetic::Word(meter) => {
                meter.is_idle(meter.unpack(state), &self.settings.time, since)
            }
            Arithmetic::Log(_) => true,
        }
    }

    #[inline(always)]
    fn load(self) -> Loaded<'a> {
        self.word.load(&self.settings.reclaimer)
    }

    /// Applies `step` in place, or else on a copy. It is given the time and the state's stamp. For
    /// a peek nothing is stored, not even a move to other terms.
    fn drive<R>(
        &self,
        under: Under,
        is_peek: bool,
        step: impl Fn(View<'_>, u64, u64) -> Result<R, Retry> + Copy,
    ) -> Option<R> {
        let mut backoff = Backoff::default();
        loop {
            let loaded = self.load();
            let result = match self.try_in_place(&loaded, under, is_peek, step)? {
                Ok(result) => Some(result),
                Err(Retry::OnCopy) => self.step_on_copy(loaded, under, is_peek, step),
                Err(Retry::Lost) => None,
            };
            if result.is_some() {
                return result;
            }
            backoff.pause();
        }
    }

    #[inline(always)]
    fn try_in_place<R>(
        &self,
        loaded: &Loaded<'_>,
        under: Under,
        is_peek: bool,
        step: impl Fn(View<'_>, u64, u64) -> Result<R, Retry>,
    ) -> Option<Result<R, Retry>> {
        let last_plan = &mut None;
        let usual = loaded.boxed().and_then(BoxedState::own).unwrap_or(&self.version.config);
        let plan = match (under, loaded.boxed()) {
            (Under::Call, _) => self.plan.filter(|plan| !plan.is_equivalent(usual)),
            (_, Some(boxed)) if boxed.status.is_plan() => {
                Some(&*last_plan.insert(self.config_of(boxed)))
            }
            _ => None,
        };
        let view = match loaded.content() {
            Content::Gone => return None,
            Content::Unseeded if matches!(self.seed, Seed::Unknown) => return None,
            Content::Inline(slot) if plan.is_none() => View::inline(slot, usual),
            Content::Boxed(boxed) => View::boxed(boxed, plan.unwrap_or(usual), plan.is_some()),
            _ => None,
        };
        let Some(view) = view else { return Some(Err(Retry::OnCopy)) };
        let now = self.settings.time.now();
        // A box that is no longer needed goes back into its word.
        if !is_peek && loaded.boxed().is_some_and(|boxed| boxed.is_plain(now)) {
            return Some(Err(Retry::OnCopy));
        }
        Some(step(view, now, view.stamp(self.version.stamp, plan.is_some())))
    }

    fn step_on_copy<R>(
        &self,
        loaded: Loaded<'_>,
        under: Under,
        is_peek: bool,
        step: impl Fn(View<'_>, u64, u64) -> Result<R, Retry>,
    ) -> Option<R> {
        let mut account = if is_peek { self.account(&loaded) } else { self.freeze(&loaded) }?;
        self.judge(&mut account, under);
        let (now, is_plan) = (account.now, account.is_plan);
        let step = |view: View<'_>| step(view, now, view.stamp(self.version.stamp, is_plan));
        let result = View::on_account(&mut account, step).ok()?;
        (is_peek || loaded.replace(StateWord::holding(account))).then_some(result)
    }

    /// Changes a copy of the state, and puts that in its place (D2).
    fn edit<R>(self, edit: impl Fn(&mut Account<'_>) -> R) -> Option<R> {
        let mut backoff = Backoff::default();
        loop {
            let loaded = self.load();
            let mut account = self.freeze(&loaded)?;
            self.judge(&mut account, Under::LastCall);
            let (result, edited) = (edit(&mut account), StateWord::holding(account));
            if loaded.replace(edited) {
                return Some(result);
            }
            backoff.pause();
        }
    }

    /// Puts the account under the terms that the operation is for.
    fn judge(self, account: &mut Account<'_>, under: Under) {
        if under == Under::LastCall && account.is_plan {
            return;
        }
        let usual = account.extras.own.unwrap_or(self.version.config);
        let plan = self.plan.filter(|plan| under == Under::Call && !plan.is_equivalent(&usual));
        // A change of the limiter's own terms needs no stamp but its version's.
        let voids = (account.is_plan || plan.is_some()) && self.settings.has_receipts();
        account.switch(plan.unwrap_or(&usual), voids);
        account.is_plan = plan.is_some();
    }

    fn freeze(self, loaded: &Loaded<'_>) -> Option<Account<'a>> {
        loaded.boxed().inspect(|boxed| boxed.freeze(&self.settings.time));
        self.account(loaded)
    }

    /// A copy of the state, under the terms that it is stored with.
    fn account(self, loaded: &Loaded<'_>) -> Option<Account<'a>> {
        let time = &self.settings.time;
        match (loaded.content(), self.seed) {
            (Content::Gone, _) | (Content::Unseeded, Seed::Unknown) => None,
            (Content::Boxed(boxed), _) => Some(boxed.account(self.config_of(boxed), time)),
            (Content::Inline(slot), _) => Some(self.inline_account(slot.state(), time.now())),
            (Content::Unseeded, Seed::Nothing) => Some(self.inline_account(0, time.now())),
            (Content::Unseeded, Seed::Inherited(debt)) => {
                let mut account = self.inline_account(0, time.now());
                // A plan goes first, so that the debt is marked for as long as it lasts under that.
                self.judge(&mut account, Under::Call);
                account.add(debt);
                if self.settings.lockout() > 0 && !account.config.is_budget {
                    account.mark_inherited();
                }
                Some(account)
            }
        }
    }

    fn inline_account(self, state: u64, now: u64) -> Account<'a> {
        let mut account = Account::new(self.version.config, &self.settings.time, now);
        if let Arithmetic::Word(meter) = &account.config.arithmetic {
            account.usage = meter.unpack(state);
        }
        account
    }

    #[inline(never)]
    fn config_of(self, boxed: &BoxedState) -> Config {
        let (usual, terms) = (&self.version.config, boxed.terms());
        if terms == usual.terms() {
            return *usual;
        }
        let config = *self.settings.plan(terms).expect("the box was made under these terms");
        if usual.is_budget { config.for_budgets(self.settings.time.origin()) } else { config }
    }
}
