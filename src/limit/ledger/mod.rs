//! The scheme for what does not fit one word: the sliding log, lockouts, and quotas that change.
//!
//! A cell points to an [`Account`]. Most requests change that in place. Any other change freezes
//! it, makes the change on a copy and swaps the copy in. A thread that meets a frozen account does
//! the same with its own request, so every successful swap completes somebody's call.

mod account;
mod draft;
mod log;
mod terms;

use std::sync::Arc;

use account::Account;
use draft::Draft;
use terms::Terms;

use super::algorithm::{Plan, Request, Verdict};
use super::scheme::{Amendment, Outcome, Scheme, TermsId};
use super::{Algorithm, BuildError, ChangeError, Decision, Quota};
use crate::clock::Timeline;
use crate::reclaim::{self, Guard, Swap};
use crate::sync::{AtomicU64, Relaxed};

/// Empty until it is seeded.
#[derive(Default)]
pub(super) struct Cell(Swap<Account>);

impl Cell {
    pub(super) fn is_closed(&self, guard: &Guard) -> bool {
        self.0.load(guard).is_some_and(Account::is_closed)
    }

    fn swap(&self, old: Option<&Account>, new: Account, guard: &Guard) -> bool {
        let swapped = self.0.replace(old, new, guard);
        if swapped && old.is_some_and(Account::is_large) {
            guard.flush();
        }
        swapped
    }
}

pub(super) struct Ledger {
    time: Timeline,
    /// The latest terms, or an earlier link of their chain.
    recent: Swap<Arc<Terms>>,
    /// Nanoseconds; zero for none.
    lockout: AtomicU64,
    is_adjustable: bool,
}

impl Ledger {
    pub(super) fn new(plan: Plan, time: Timeline, lockout: u64, is_adjustable: bool) -> Self {
        reclaim::prepare();
        let recent = Swap::default();
        recent.replace(None, Terms::new(plan, false), &reclaim::pin());
        Self { time, recent, lockout: AtomicU64::new(lockout), is_adjustable }
    }

    #[cfg(feature = "rules")]
    pub(super) fn set_lockout(&self, lockout: u64) {
        self.lockout.store(lockout, Relaxed);
    }

    fn latest<'g>(&'g self, guard: &'g Guard) -> &'g Arc<Terms> {
        self.recent.load(guard).expect("set by `new`").latest()
    }

    /// A plan with this quota, and this algorithm or else the present one.
    pub(super) fn plan_for(
        &self,
        quota: Quota,
        algorithm: Option<Algorithm>,
    ) -> Result<Plan, ChangeError> {
        if !self.is_adjustable {
            return Err(ChangeError::NotAdjustable);
        }
        Ok(self.revised(&self.plan(), quota, algorithm)?)
    }

    fn revised(
        &self,
        plan: &Plan,
        quota: Quota,
        algorithm: Option<Algorithm>,
    ) -> Result<Plan, BuildError> {
        let plan = Plan::new(quota, algorithm.unwrap_or(plan.algorithm), self.time.origin())?;
        let fresh = Outcome::of_fresh(&plan, TermsId::default(), self.time.now(), Request::peek(1));
        if plan.capacity() > 0 && !fresh.decision.is_allowed() {
            let cause = "the limiter has run for longer than this quota can count";
            return Err(BuildError::quota(quota, plan.algorithm, cause));
        }
        Ok(plan)
    }

    /// Publishes new terms. Each account takes them up when it is next used.
    pub(super) fn change(
        &self,
        quota: Quota,
        algorithm: Option<Algorithm>,
    ) -> Result<(), ChangeError> {
        self.plan_for(quota, algorithm)?;
        let guard = &reclaim::pin();
        loop {
            let latest = self.latest(guard);
            let plan = self.revised(&latest.plan, quota, algorithm)?;
            if (plan.quota, plan.algorithm) == (latest.plan.quota, latest.plan.algorithm) {
                return Ok(());
            }
            let terms = Terms::new(plan, false);
            if latest.succeed(Arc::clone(&terms)) {
                terms.since(&self.time);
                let recent = self.recent.load(guard);
                self.recent.replace(recent, Arc::clone(self.latest(guard)), guard);
                guard.flush();
                return Ok(());
            }
        }
    }

    /// Gives one key terms of its own, or with `None` the limiter's again. False if it is closed.
    pub(super) fn assign<'b>(
        &self,
        cell: &Cell,
        plan: Option<Plan>,
        budget: impl Fn() -> Option<&'b Cell>,
        before_return: impl Fn(),
    ) -> bool {
        let guard = &reclaim::pin();
        let assign = |mut draft: Draft| {
            if let Some(plan) = plan {
                draft.change_terms(Terms::new(plan, true), self.time.now());
            } else if draft.terms.is_personal {
                before_return();
                draft.change_terms(Arc::clone(self.latest(guard)), self.time.now());
            }
            Some((draft.into(), ()))
        };
        self.rewrite(cell, || self.seed(budget(), guard), assign, guard).is_some()
    }

    /// [`Account::take_at_once`], unless that is a denial which starts a lockout.
    #[inline(always)]
    pub(super) fn take_at_once(&self, cell: &Cell, cost: u64, guard: &Guard) -> Option<Decision> {
        let decision = cell.0.load(guard)?.take_at_once(&self.time, cost)?;
        (decision.is_allowed() || self.lockout.load(Relaxed) == 0).then_some(decision)
    }

    fn fresh(&self, is_shared: bool, guard: &Guard) -> Draft {
        Draft::fresh(self.latest(guard), is_shared, self.time.now())
    }

    fn seed(&self, budget: Option<&Cell>, guard: &Guard) -> Draft {
        match budget.and_then(|budget| budget.0.load(guard)?.draft(&self.time)) {
            Some(shared) => shared.inherited(self.time.now()),
            None => self.fresh(false, guard),
        }
    }

    /// Replaces the account with what `edit` makes of it. `edit` may ask for a newer draft by
    /// giving `None`. Returns `None` if the cell is closed.
    fn rewrite<R>(
        &self,
        cell: &Cell,
        seed: impl Fn() -> Draft,
        edit: impl Fn(Draft) -> Option<(Account, R)>,
        guard: &Guard,
    ) -> Option<R> {
        loop {
            let old = cell.0.load(guard);
            let draft = match old {
                Some(account) => {
                    account.freeze(&self.time);
                    account.draft(&self.time)?
                }
                None => seed(),
            };
            if let Some((new, result)) = edit(draft)
                && cell.swap(old, new, guard)
            {
                if old.is_some() {
                    self.after_retiring(guard);
                }
                return Some(result);
            }
        }
    }

    #[inline]
    fn decide_with(
        &self,
        cell: &Cell,
        request: Request,
        seed: impl Fn() -> Draft,
        guard: &Guard,
    ) -> Option<Outcome> {
        if let Some(account) = cell.0.load(guard)
            && let Some(outcome) = account.decide(&self.time, request)
            && !self.starts_lockout(account, request, &outcome.decision)
        {
            return Some(outcome);
        }
        self.rewrite(cell, seed, |draft| self.decide_on(draft, request), guard)
    }

    fn decide_on(&self, draft: Draft, request: Request) -> Option<(Account, Outcome)> {
        let mut account = Account::from(draft);
        let mut outcome = account.decide(&self.time, request)?;
        if self.starts_lockout(&account, request, &outcome.decision) {
            let lockout = self.lockout.load(Relaxed);
            account.extras.locked_until = self.time.now().saturating_add(lockout);
            outcome.decision = outcome.decision.locked_for(lockout, request.cost);
        }
        Some((account, outcome))
    }

    #[inline]
    fn starts_lockout(&self, account: &Account, request: Request, decision: &Decision) -> bool {
        let goes_over = decision.verdict() == Verdict::Later && !decision.is_locked_out();
        goes_over
            && self.lockout.load(Relaxed) > 0
            && request.may_lock_out()
            && !account.extras.is_shared
    }
}

impl Scheme for Ledger {
    type Cell = Cell;

    fn time(&self) -> &Timeline {
        &self.time
    }

    fn plan(&self) -> Plan {
        self.latest(&reclaim::pin()).plan
    }

    fn new_budget() -> Cell {
        Cell::default()
    }

    #[inline]
    fn decide<'b>(
        &self,
        cell: &Cell,
        request: Request,
        budget: impl Fn() -> Option<&'b Cell>,
    ) -> Option<Outcome> {
        let guard = &reclaim::pin();
        self.decide_with(cell, request, || self.seed(budget(), guard), guard)
    }

    fn decide_shared(&self, budget: &Cell, request: Request) -> Decision {
        let guard = &reclaim::pin();
        if request.charge() == 0 && budget.0.load(guard).is_none() {
            return self.decide_fresh(request).decision;
        }
        let outcome = self.decide_with(budget, request, || self.fresh(true, guard), guard);
        outcome.expect("a budget is never closed").decision
    }

    fn decide_fresh(&self, request: Request) -> Outcome {
        let guard = &reclaim::pin();
        let terms = self.latest(guard);
        Outcome::of_fresh(&terms.plan, terms.id, self.time.now(), request)
    }

    fn amend(&self, cell: &Cell, amendment: Amendment<'_>) -> bool {
        let guard = &reclaim::pin();
        let amend = |mut draft: Draft| {
            match amendment {
                Amendment::GiveBack(stamp, holds) if stamp.terms == draft.terms.id && holds() => {
                    draft.give_back(stamp, self.time.now());
                }
                Amendment::GiveBack(..) => {}
                Amendment::Reset { .. } => {
                    draft = Draft::fresh(&draft.terms, false, self.time.now())
                }
            }
            Some((draft.into(), ()))
        };
        // An unseeded cell has nothing to amend, and once seeded it never needs a seed again.
        cell.0.load(guard).is_none()
            || self.rewrite(cell, || self.fresh(false, guard), amend, guard).is_some()
    }

    /// Left with a thread that goes idle, an old account would keep all later terms alive.
    fn after_retiring(&self, guard: &Guard) {
        if self.is_adjustable {
            guard.flush();
        }
    }

    fn reclaim(&self, cell: &Cell, since: u64) -> bool {
        let guard = &reclaim::pin();
        if cell.0.load(guard).is_some_and(|account| account.terms.next().is_some()) {
            // Catching up also lets go of the old terms.
            self.rewrite(
                cell,
                || self.fresh(false, guard),
                |draft| Some((draft.into(), ())),
                guard,
            );
        }
        let Some(account) = cell.0.load(guard).filter(|account| account.is_idle(&self.time, since))
        else {
            return false;
        };
        account.freeze(&self.time);
        account.is_idle(&self.time, since)
            && cell.swap(Some(account), Account::closed(Arc::clone(&account.terms)), guard)
    }
}
