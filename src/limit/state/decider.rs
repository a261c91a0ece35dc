//! The operations on a state, and the one loop that drives their steps.

use super::Retry;
use super::account::Account;
use super::boxed::BoxedState;
use super::found::FoundWord;
use super::settings::{Settings, Version};
use super::view::View;
use super::word::{Loaded, Packed, StateWord};
use crate::limit::Decision;
use crate::limit::algorithm::{Arithmetic, Attempt, Charge, Config, Debt, Meter, Refund};
use crate::limit::decision::DecisionParts;
use crate::sync::Backoff;

/// A caller that wants a receipt is told of the charge here.
pub(crate) type Proof<'a> = Option<&'a mut Option<Charge>>;

/// Gives a slow path a proof of its own, so that the quick one can keep its charge in registers.
#[inline(always)]
pub(crate) fn apart<R>(proof: Proof<'_>, slow: impl FnOnce(Proof<'_>) -> R) -> R {
    let mut own = None;
    let result = slow(proof.is_some().then_some(&mut own));
    proof.into_iter().for_each(|proof| *proof = own);
    result
}

/// An operation puts the state under one of these terms.
#[derive(Clone, Copy, PartialEq)]
enum Under {
    /// This is the plan that the call brings, or else the key's own quota or the limiter's.
    Call,
    /// This is the plan that the key last brought, or else its own quota or the limiter's.
    LastCall,
}

/// A decider pairs a state with what a call brings to it. Its operations give `None` if the word is
/// dead or frozen, or needs a seed that is unknown.
#[derive(Clone, Copy)]
pub(crate) struct Decider<'a> {
    settings: &'a Settings,
    pub(crate) word: &'a StateWord,
    version: &'a Version,
    plan: Option<&'a Config>,
    /// An unseeded word starts from this debt, if any. It is `None` until the caller has looked.
    seed: Option<&'a Option<Debt>>,
}

impl<'a> Decider<'a> {
    /// The word is under this version (D5).
    #[inline]
    pub(crate) fn new(settings: &'a Settings, word: &'a StateWord, version: &'a Version) -> Self {
        Self { settings, word, version, plan: None, seed: None }
    }

    #[inline]
    pub(crate) fn bringing(self, plan: Option<&'a Config>) -> Self {
        Self { plan, ..self }
    }

    /// Runs `operation`, and first asks for the `seed` if the word needs one.
    #[inline]
    pub(crate) fn with_seed<R>(
        self,
        seed: impl FnOnce() -> Option<Debt>,
        operation: impl FnOnce(Decider<'_>) -> R,
    ) -> R {
        let mut debt = None;
        let seed = self.word.is_unseeded().then(|| &*debt.insert(seed()));
        operation(Decider { seed, ..self })
    }

    /// Reads the state, if it is in its word and under the terms of this call.
    #[inline]
    fn inline_state(self) -> Option<(&'a Meter, Packed<'a>)> {
        let Self { word, version, plan, seed, .. } = self;
        let packed = if let Some(None) = seed { word.unseeded() } else { word.packed() }?;
        let has_terms = plan.is_none_or(|plan| plan.is_equivalent(&version.config));
        let Arithmetic::Word(meter) = &version.config.arithmetic else { return None };
        has_terms.then_some((meter, packed))
    }

    /// Reads such a state for a composition.
    #[inline]
    pub(crate) fn found_word(self, cost: u64) -> Option<FoundWord<'a>> {
        let Self { settings, version, .. } = self;
        settings.expect_receipt();
        let found = |contents| FoundWord { settings, version, contents, cost, now: 0, next: None };
        self.inline_state().map(found)
    }

    /// Makes one round of the loop, in line, for such a state. `None` means that the loop is needed.
    #[inline(always)]
    pub(crate) fn once<R>(self, step: impl FnOnce(View<'_>) -> Result<R, Retry>) -> Option<R> {
        let Self { settings, version, .. } = self;
        let contents = self.inline_state()?;
        let now = Some(settings.time.now()).filter(|&now| settings.paused_until() <= now)?;
        step(View::inline(settings, version, contents, now, 0)).map_err(pause_if_lost).ok()
    }

    /// Decides a request.
    #[inline(always)]
    pub(crate) fn attempt(self, attempt: Attempt, proof: Proof<'_>) -> Option<Decision> {
        proof.iter().for_each(|_| self.settings.expect_receipt());
        match self.once(
            #[inline(always)]
            |view| view.attempt(attempt),
        ) {
            // A new entry must not stay unseeded.
            Some((decision, charge)) if charge.is_some() || self.seed.is_none() => {
                proof.into_iter().for_each(|proof| *proof = charge);
                Some(decision)
            }
            // The closure has a copy, so that the round above need not keep the decider in memory.
            _ => apart(proof, move |proof| self.attempt_out_of_line(attempt, proof))
                .map(DecisionParts::join),
        }
    }

    /// A round on a box comes first, as that is much quicker outside a loop.
    #[inline(never)]
    fn attempt_out_of_line(&self, attempt: Attempt, proof: Proof<'_>) -> Option<DecisionParts> {
        let mut proof = proof;
        let mut finish = |(decision, charge): (Decision, Option<Charge>)| {
            if charge.is_some() {
                proof.iter_mut().for_each(|proof| **proof = charge);
                self.seed.is_none().then(|| self.word.mark_regular());
            }
            DecisionParts::from(decision)
        };
        if let Some(boxed) = self.load().boxed()
            && let Ok(decision) = View::on_box(
                (self.settings, self.version),
                boxed,
                self.plan,
                attempt.is_peek(),
                #[inline(always)]
                |view| view.attempt(attempt).map(&mut finish),
            )
        {
            return Some(decision);
        }
        self.drive(Under::Call, attempt.is_peek(), &move |view| view.attempt(attempt)).map(finish)
    }

    /// Says what a cost would be told under the plan that the key last brought.
    pub(crate) fn peek_as_last_called(self, cost: u64) -> Option<Decision> {
        self.drive(Under::LastCall, true, &|view| view.attempt(Attempt::peek(cost))).map(|it| it.0)
    }

    /// Takes the cost, whether it is there or not.
    pub(crate) fn overdraw(self, cost: u64) -> Option<()> {
        self.drive(Under::Call, false, &|view| view.overdraw(cost))
    }

    pub(crate) fn refund(self, refund: Refund) -> Option<()> {
        self.drive(Under::LastCall, false, &|view| view.refund(refund))
    }

    pub(crate) fn pause(self, duration: u64) -> Option<()> {
        self.drive(Under::LastCall, false, &|view| view.pause(duration))
    }

    /// Moves a box that follows the limiter's terms to those of its word's version.
    pub(crate) fn catch_up(self) -> Option<()> {
        self.drive(Under::LastCall, false, &|_| Ok(()))
    }

    /// Forgives everything, and says whether there was anything to forgive.
    pub(crate) fn reset(self) -> Option<bool> {
        self.edit(Under::LastCall, |it| !it.clear(self.settings.has_receipts()).is_clear())
    }

    /// Gives the key the quota of its own that `choose` makes of its usual one, or takes that away.
    pub(crate) fn assign<E>(
        self,
        choose: impl Fn(&Config) -> Result<Option<Config>, E>,
    ) -> Option<Result<(), E>> {
        self.edit(Under::LastCall, |account| {
            let own = choose(account.extras.own.as_ref().unwrap_or(&self.version.config))?;
            account.switch(&own.unwrap_or(self.version.config), self.settings.has_receipts());
            (account.extras.own, account.is_plan) = (own, false);
            Ok(())
        })
    }

    /// Adds the debt that `debt_at` gives for the present time, under any plan of the call.
    #[cfg(feature = "serde")]
    pub(crate) fn add(self, debt_at: impl Fn(u64) -> Debt) -> Option<()> {
        let under = if self.plan.is_some() { Under::Call } else { Under::LastCall };
        self.edit(under, |account| account.add(&debt_at(account.now)))
    }

    /// Says what the state holds against its key, at what time, and whether that is under a plan.
    pub(crate) fn debt(self) -> Option<(Debt, u64, bool)> {
        let account = self.account(&self.load()).ok()?;
        Some((account.debt(0), account.now, account.is_plan))
    }

    /// Gives the terms that the call is judged under.
    pub(crate) fn config(self) -> Config {
        let loaded = self.load();
        *self.plan.or(loaded.boxed().and_then(BoxedState::own)).unwrap_or(&self.version.config)
    }

    /// Kills the state if it has equalled a new one since that time (D3).
    #[inline(always)]
    pub(crate) fn reclaim(self, since: u64) -> bool {
        let Some(packed) = self.word.packed() else { return self.reclaim_boxed(since) };
        self.is_idle(packed.usage, since) && packed.kill()
    }

    #[inline(never)]
    fn reclaim_boxed(self, since: u64) -> bool {
        let (loaded, time) = (self.load(), &self.settings.time);
        let is_idle = |boxed: &&BoxedState| boxed.is_idle(|| self.config_of(boxed), time, since);
        let frozen = loaded.boxed().filter(is_idle).inspect(|boxed| boxed.freeze(time));
        frozen.filter(is_idle).is_some() && loaded.kill()
    }

    /// Makes a word that holds this frozen one's debt under another version, if it is inline.
    pub(crate) fn moved_to(self, version: &Version) -> Option<StateWord> {
        let (usage, now) = (self.word.usage()?, self.settings.time.now());
        let mut moved = StateWord::default();
        if !self.is_idle(usage, now) {
            let mut account = self.inline_account(usage, now);
            account.switch(&version.config, false);
            moved = BoxedState::word_for(account);
        }
        self.word.is_regular().then(|| moved.mark_regular());
        Some(moved)
    }

    #[inline]
    fn is_idle(self, usage: u64, since: u64) -> bool {
        let Arithmetic::Word(meter) = &self.version.config.arithmetic else { return true };
        meter.is_idle(meter.unpack(usage), &self.settings.time, since)
    }

    #[inline(always)]
    fn load(self) -> Loaded<'a> {
        self.word.load(&self.settings.reclaimer)
    }

    /// Applies `step` in place, or else on a copy. For a peek nothing is stored, not even a move to
    /// other terms.
    #[inline(never)]
    fn drive<R>(
        &self,
        under: Under,
        is_peek: bool,
        step: &dyn Fn(View<'_>) -> Result<R, Retry>,
    ) -> Option<R> {
        let Self { settings, version, .. } = *self;
        retry(|| {
            let loaded = self.load();
            let on_plan =
                loaded.boxed().filter(|it| under == Under::LastCall && it.status.is_plan());
            let last_plan = on_plan.map(|boxed| self.config_of(boxed));
            let plan = if under == Under::Call { self.plan } else { last_plan.as_ref() };
            let result = match (loaded.boxed(), loaded.packed(), &version.config.arithmetic) {
                (Some(boxed), ..) => View::on_box((settings, version), boxed, plan, is_peek, step),
                (_, Some(packed), Arithmetic::Word(meter))
                    if plan.is_none_or(|plan| plan.is_equivalent(&version.config)) =>
                {
                    let (now, paused_until) = (settings.time.now(), settings.paused_until());
                    step(View::inline(settings, version, (meter, packed), now, paused_until))
                }
                _ => Err(Retry::OnCopy),
            };
            let Err(Retry::OnCopy) = result else { return result };
            self.on_copy(loaded, under, is_peek, |it| {
                View::on_account((settings, version), it, step)
            })
        })
    }

    fn edit<R>(self, under: Under, edit: impl Fn(&mut Account<'_>) -> R) -> Option<R> {
        retry(|| self.on_copy(self.load(), under, false, |account| Ok(edit(account))))
    }

    /// Changes a copy of the state, and puts that in its place unless this is a peek (D2).
    #[cold]
    fn on_copy<R>(
        &self,
        loaded: Loaded<'_>,
        under: Under,
        is_peek: bool,
        edit: impl FnOnce(&mut Account<'_>) -> Result<R, Retry>,
    ) -> Result<R, Retry> {
        loaded.boxed().filter(|_| !is_peek).inspect(|boxed| boxed.freeze(&self.settings.time));
        let mut account = self.account(&loaded)?;
        self.judge(&mut account, under);
        let result = edit(&mut account)?;
        if !is_peek {
            loaded.replace(BoxedState::word_for(account))?;
        }
        Ok(result)
    }

    /// Puts the account under the terms that the operation is for.
    fn judge(self, account: &mut Account<'_>, under: Under) {
        if under == Under::LastCall && account.is_plan {
            return;
        }
        let usual = account.extras.own.unwrap_or(self.version.config);
        let plan = self.plan.filter(|plan| under == Under::Call && !plan.is_equivalent(&usual));
        // A change of the limiter's own terms needs no era but its version's.
        let voids = (account.is_plan || plan.is_some()) && self.settings.has_receipts();
        account.switch(plan.unwrap_or(&usual), voids);
        account.is_plan = plan.is_some();
    }

    /// Copies the state, under the terms that it is stored with.
    fn account(self, loaded: &Loaded<'_>) -> Result<Account<'a>, Retry> {
        let time = &self.settings.time;
        if let Some(boxed) = loaded.boxed() {
            return Ok(boxed.account(self.config_of(boxed), time));
        } else if let Some(packed) = loaded.packed() {
            return Ok(self.inline_account(packed.usage, time.now()));
        }
        let seed = self.seed.filter(|_| loaded.is_unseeded()).ok_or(Retry::Elsewhere)?;
        let mut account = self.inline_account(0, time.now());
        if let Some(debt) = seed {
            // A plan goes first, so that the debt is marked for as long as it lasts under that.
            self.judge(&mut account, Under::Call);
            account.inherit(debt, self.settings.lockout() > 0);
        }
        Ok(account)
    }

    fn inline_account(self, usage: u64, now: u64) -> Account<'a> {
        let mut account = Account::new(self.version.config, &self.settings.time, now);
        if let Arithmetic::Word(meter) = &account.config.arithmetic {
            account.usage = meter.unpack(usage);
        }
        account
    }

    fn config_of(self, boxed: &BoxedState) -> Config {
        let (usual, terms) = (&self.version.config, boxed.terms());
        if terms == usual.terms() {
            return *usual;
        }
        let config = self.settings.plan(terms).expect("the box was made under these terms");
        if usual.is_budget { config.for_budgets(self.settings.time.origin()) } else { config }
    }
}

fn retry<R>(mut round: impl FnMut() -> Result<R, Retry>) -> Option<R> {
    let mut backoff = Backoff::default();
    loop {
        match round() {
            Ok(result) => return Some(result),
            Err(Retry::Elsewhere) => return None,
            Err(Retry::Lost | Retry::OnCopy) => backoff.pause(),
        }
    }
}

#[cold]
#[inline(never)]
fn pause_if_lost(why: Retry) {
    if let Retry::Lost = why {
        Backoff::default().pause();
    }
}
