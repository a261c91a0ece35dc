//! The one loop that drives a step over a state, and the operations that use it.

use std::cell::Cell;

use super::account::Account;
use super::boxed::BoxedState;
use super::settings::{Settings, Version};
use super::slot::{Retry, StateSlot};
use super::view::View;
use super::word::{Content, Loaded, StateRef, StateWord};
use crate::limit::Decision;
use crate::limit::algorithm::{Arithmetic, Attempt, Charge, Config, Debt, Meter, Refund};
use crate::limit::decision::DecisionParts;
use crate::sync::Backoff;

/// Where a caller that wants a receipt is told of the charge.
pub(crate) type Proof<'a> = Option<&'a mut Option<Charge>>;

/// A reading of a state that is in its word, before the clock has been read.
#[derive(Clone, Copy)]
pub(crate) struct LoadedWord<'a> {
    pub(crate) settings: &'a Settings,
    version: &'a Version,
    slot: StateSlot<'a>,
}

impl<'a> LoadedWord<'a> {
    /// Gives `None` for a log or during a pause, which are left to the loop.
    #[inline(always)]
    pub(crate) fn view_at(self, now: u64) -> Option<View<'a>> {
        let Arithmetic::Word(meter) = &self.version.config.arithmetic else { return None };
        self.view_with(meter, now)
    }

    #[inline(always)]
    fn view_with(self, meter: &'a Meter, now: u64) -> Option<View<'a>> {
        let view = View::inline(self.settings, self.version, (meter, self.slot), now, 0);
        (self.settings.paused_until() <= now).then_some(view)
    }
}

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

    /// The state's word, if the state is in it and under the terms of this call.
    #[inline(always)]
    pub(crate) fn loaded_word(self) -> Option<LoadedWord<'a>> {
        let Self { settings, word, version, plan, seed } = self;
        let slot = if let Seed::Nothing = seed { word.unseeded() } else { word.inline() }?;
        let has_terms = plan.is_none_or(|plan| plan.is_equivalent(&version.config));
        has_terms.then_some(LoadedWord { settings, version, slot })
    }

    /// One round of the loop, in line, for such a state. `None` means that the loop is needed.
    #[inline(always)]
    pub(crate) fn once<R>(self, step: impl FnOnce(View<'_>) -> Result<R, Retry>) -> Option<R> {
        let (word, time) = (self.loaded_word()?, &self.settings.time);
        let result = match self.version.config.arithmetic {
            // The default algorithm gets code of its own, with no dispatch in it.
            Arithmetic::Word(Meter::Bucket(bucket)) => {
                step(word.view_with(&Meter::Bucket(bucket), time.now())?)
            }
            _ => step(word.view_at(time.now())?),
        };
        result.map_err(pause_if_lost).ok()
    }

    /// Decides a request.
    #[inline(always)]
    pub(crate) fn attempt(self, attempt: Attempt, proof: Proof<'_>) -> Option<Decision> {
        proof.iter().for_each(|_| self.settings.expect_receipt());
        let decided = self.once(
            #[inline(always)]
            |view| view.attempt(attempt),
        );
        // A new entry must not stay unseeded.
        if let Some((decision, charge)) =
            decided.filter(|it| it.1.is_some() || !matches!(self.seed, Seed::Nothing))
        {
            proof.into_iter().for_each(|proof| *proof = charge);
            return Some(decision);
        }
        // A copy is made here, so that the round above need not keep the decider in memory.
        let (Self { settings, word, version, plan, seed }, mut decision) =
            (self, DecisionParts::default());
        let copy = &Self { settings, word, version, plan, seed };
        copy.attempt_out_of_line(attempt, proof, &mut decision).map(|()| decision.join())
    }

    /// The loop is compiled twice, so that the commonest attempt is a constant.
    #[inline(never)]
    fn attempt_out_of_line(
        &self,
        attempt: Attempt,
        proof: Proof<'_>,
        out: &mut DecisionParts,
    ) -> Option<()> {
        match proof {
            None if attempt == Attempt::take(1) => {
                self.attempt_in_loop(Attempt::take(1), out).map(drop)
            }
            _ => self
                .attempt_in_loop(attempt, out)
                .map(|charge| proof.into_iter().for_each(|it| *it = charge)),
        }
    }

    /// The decision is written to its place at once, as a copy would have to wait for those stores.
    #[inline(always)]
    fn attempt_in_loop(&self, attempt: Attempt, out: &mut DecisionParts) -> Option<Option<Charge>> {
        let (has_state, out) = (!self.word.is_unseeded(), Cell::from_mut(out));
        let charge = self.drive(
            Under::Call,
            attempt.is_peek(),
            #[inline(always)]
            move |view| {
                let (decision, charge) = view.attempt(attempt)?;
                out.set(decision.into());
                Ok(charge)
            },
        )?;
        if has_state && charge.is_some() {
            self.word.mark_regular();
        }
        Some(charge)
    }

    /// What a cost would be told under the plan that the key last brought.
    pub(crate) fn peek_as_last_called(self, cost: u64) -> Option<Decision> {
        self.drive(Under::LastCall, true, |view| Ok(view.attempt(Attempt::peek(cost))?.0))
    }

    /// Takes the cost, whether it is there or not.
    pub(crate) fn overdraw(self, cost: u64) -> Option<()> {
        self.drive(Under::Call, false, |view| view.overdraw(cost))
    }

    pub(crate) fn refund(self, refund: Refund) -> Option<()> {
        self.drive(Under::LastCall, false, |view| view.refund(refund))
    }

    pub(crate) fn pause(self, duration: u64) -> Option<()> {
        self.drive(Under::LastCall, false, |view| view.pause(duration))
    }

    /// Moves a box that follows the limiter's terms to those of its word's version.
    pub(crate) fn catch_up(self) -> Option<()> {
        self.drive(Under::LastCall, false, |_| Ok(()))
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

    /// Applies `step` in place, or else on a copy. For a peek nothing is stored, not even a move to
    /// other terms.
    #[inline(always)]
    fn drive<R>(
        &self,
        under: Under,
        is_peek: bool,
        step: impl Fn(View<'_>) -> Result<R, Retry> + Copy,
    ) -> Option<R> {
        let (Self { settings, version, .. }, mut backoff) = (*self, Backoff::default());
        loop {
            let (loaded, last_plan) = (self.load(), &mut None);
            let usual = loaded.boxed().and_then(BoxedState::own).unwrap_or(&version.config);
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
                Content::Inline(slot) => match &usual.arithmetic {
                    Arithmetic::Word(meter) if plan.is_none() => {
                        let (now, paused_until) = (settings.time.now(), settings.paused_until());
                        Some(View::inline(settings, version, (meter, slot), now, paused_until))
                    }
                    _ => None,
                },
                // A box that is no longer needed goes back into its word.
                Content::Boxed(boxed) => View::boxed(settings, version, boxed, plan)
                    .filter(|view| is_peek || !boxed.is_plain(view.now())),
                Content::Unseeded => None,
            };
            let result = match view {
                Some(view) => step(view),
                None => Err(Retry::OnCopy),
            };
            match result {
                Ok(result) => return Some(result),
                Err(Retry::OnCopy) => {
                    if let Some(result) = self.step_on_copy(loaded, under, is_peek, step) {
                        return Some(result);
                    }
                }
                Err(Retry::Lost) => {}
            }
            backoff.pause();
        }
    }

    #[cold]
    #[inline(never)]
    fn step_on_copy<R>(
        &self,
        loaded: Loaded<'_>,
        under: Under,
        is_peek: bool,
        step: impl Fn(View<'_>) -> Result<R, Retry>,
    ) -> Option<R> {
        let mut account = if is_peek { self.account(&loaded) } else { self.freeze(&loaded) }?;
        self.judge(&mut account, under);
        let result = View::on_account(self.settings, self.version, &mut account, step).ok()?;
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

#[cold]
#[inline(never)]
fn pause_if_lost(why: Retry) {
    if let Retry::Lost = why {
        Backoff::default().pause();
    }
}
