//! A private copy of an account, and how its debt is carried over to new terms.

use std::sync::Arc;

use super::log::Spend;
use super::terms::Terms;
use crate::clock::{Timeline, nanos};
use crate::limit::Algorithm;
use crate::limit::algorithm::{Debt, Meter, Plan, Rule, SlidingLog};
use crate::limit::receipt::Stamp;

pub(super) struct Draft {
    pub(super) terms: Arc<Terms>,
    pub(super) extras: Extras,
    pub(super) balance: Balance,
}

pub(super) enum Balance {
    Word(u64, Meter),
    Log(Vec<Spend>, SlidingLog),
}

#[derive(Clone, Copy, Default)]
pub(super) struct Extras {
    pub(super) locked_until: u64,
    /// Debt that a lowered quota has no room for. It comes back if the quota is raised before
    /// `excess_until`, so lowering and raising forgives nothing.
    excess: u64,
    excess_until: u64,
    /// An overflow budget, and not one key's account.
    pub(super) is_shared: bool,
}

impl Extras {
    pub(super) fn are_over(&self, now: u64) -> bool {
        self.locked_until.max(self.excess_until) <= now
    }
}

impl Balance {
    fn owing(debt: Debt, terms: &Terms, is_shared: bool, now: u64) -> Self {
        match if is_shared { Rule::Word(terms.plan.shared) } else { terms.plan.own } {
            Rule::Word(meter) => Self::Word(meter.owing(debt, now), meter),
            Rule::Log(rule) => {
                let spend = Spend { at: now, cost: debt.tokens().min(rule.count) };
                Self::Log(Vec::from_iter((spend.cost > 0).then_some(spend)), rule)
            }
        }
    }

    fn debt(&mut self, now: u64) -> Debt {
        self.forget_expired(now);
        match self {
            Self::Word(state, meter) => meter.debt(*state, now),
            Self::Log(spends, _) => Debt::whole(spends.iter().map(|spend| spend.cost).sum()),
        }
    }

    fn forget_expired(&mut self, now: u64) {
        if let Self::Log(spends, rule) = self {
            spends.retain(|spend| spend.at.saturating_add(rule.period) > now);
        }
    }

    /// A time that has certainly come, as this balance shows.
    fn seen(&self) -> u64 {
        match self {
            Self::Word(state, meter) => meter.seen(*state),
            Self::Log(spends, _) => spends.last().map_or(0, |spend| spend.at),
        }
    }
}

impl Draft {
    pub(super) fn fresh(terms: &Arc<Terms>, is_shared: bool, now: u64) -> Self {
        let balance = Balance::owing(Debt::whole(0), terms, is_shared, now);
        Self {
            terms: Arc::clone(terms),
            extras: Extras { is_shared, ..Extras::default() },
            balance,
        }
    }

    /// A key's own account that starts from this shared budget's debt.
    pub(super) fn inherited(mut self, now: u64) -> Self {
        let balance = Balance::owing(self.balance.debt(now), &self.terms, false, now);
        Self { extras: Extras { is_shared: false, ..self.extras }, balance, ..self }
    }

    pub(super) fn caught_up(mut self, time: &Timeline) -> Self {
        while let Some(next) = self.terms.next().cloned() {
            let since = next.since(time);
            self.change_terms(next, since);
        }
        // A log is sized for its records, so those that have expired meanwhile go.
        self.balance.forget_expired(time.now());
        self
    }

    /// Carries the tokens that are owed at the time `at` over to other terms.
    pub(super) fn change_terms(&mut self, terms: Arc<Terms>, at: u64) {
        let (old, new) = (self.terms.plan, terms.plan);
        // A request that raced the change may have been charged to a later window.
        let at = at.max(self.balance.seen());
        let debt = self.balance.debt(at);
        let owed = debt.tokens();

        let excess = if at < self.extras.excess_until { self.extras.excess } else { 0 };
        let revealed = excess.min(new.capacity().saturating_sub(old.capacity()));
        let hidden = owed.saturating_sub(new.capacity());
        self.extras.excess = (excess - revealed).saturating_add(hidden);
        if hidden > 0 {
            self.extras.excess_until =
                self.extras.excess_until.max(at.saturating_add(drain_time(&old, owed)));
        }

        // A leaky bucket that owes anything admits nothing, so it counts as drained.
        let leaves_leaky =
            old.algorithm == Algorithm::LeakyBucket && new.algorithm != old.algorithm && owed > 0;
        let debt = match revealed {
            _ if leaves_leaky => Debt::whole(new.capacity()),
            0 => debt,
            _ => Debt::whole(owed.saturating_add(revealed)),
        };
        match (&mut self.balance, new.own) {
            (Balance::Log(_, rule), Rule::Log(new_rule)) if hidden == 0 && revealed == 0 => {
                *rule = new_rule
            }
            (balance, _) => *balance = Balance::owing(debt, &terms, self.extras.is_shared, at),
        }
        self.terms = terms;
    }

    pub(super) fn give_back(&mut self, stamp: &Stamp, now: u64) {
        match &mut self.balance {
            Balance::Word(state, meter) => *state = stamp.undo(meter, *state, now),
            Balance::Log(spends, _) => {
                // Records of one instant expire together, so any of them will do.
                let mut tokens = stamp.tokens;
                spends.retain_mut(|spend| {
                    let part = if spend.at == stamp.charge.at { tokens.min(spend.cost) } else { 0 };
                    tokens -= part;
                    spend.cost -= part;
                    spend.cost > 0
                });
            }
        }
    }
}

/// The longest that a plan can take to forget `tokens`.
fn drain_time(plan: &Plan, tokens: u64) -> u64 {
    let periods = match plan.algorithm {
        Algorithm::SlidingCounter => 2,
        _ => tokens.div_ceil(plan.quota.count().max(1)),
    };
    nanos(plan.quota.period()).saturating_mul(periods)
}
