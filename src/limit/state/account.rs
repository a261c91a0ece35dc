//! A private copy of a state, and the one rule by which a debt moves to other terms.

use super::log::{Log, LogEntry, expiry_at};
use super::settings::unique_number;
use crate::clock::Timeline;
use crate::limit::Algorithm;
use crate::limit::algorithm::{Arithmetic, Config, Debt, Meter, Spent, Tokens, Usage};

/// Few states need any of these.
#[derive(Clone, Copy, Default)]
pub(super) struct Extras {
    /// A key's own quota keeps its entry from being reclaimed.
    pub(super) own: Option<Config>,
    /// This usage does not fit a word, so it can change only on a copy.
    pub(super) wide: Option<Usage>,
    /// A change had no room for these tokens, which age out at `aside_until`.
    aside: u64,
    aside_until: u64,
    /// This era voids earlier receipts, and is needed until `era_until` (D4).
    pub(super) era: u64,
    era_until: u64,
    /// Until then some of the debt may be a stranger's, so a denial starts no lockout.
    pub(super) inherited_until: u64,
}

impl Extras {
    /// Says whether nothing but a wide usage still mattered at that time.
    #[inline]
    pub(super) fn have_lapsed(&self, now: u64) -> bool {
        self.own.is_none() && self.aside_until.max(self.era_until).max(self.inherited_until) <= now
    }

    #[inline]
    pub(super) fn are_needed(&self, now: u64) -> bool {
        self.wide.is_some() || !self.have_lapsed(now)
    }
}

/// An account is a state as it is at the time `now`.
pub(crate) struct Account<'a> {
    pub(super) time: &'a Timeline,
    pub(super) now: u64,
    pub(super) config: Config,
    /// If this is set, a call brought these terms, so they do not follow the limiter's.
    pub(super) is_plan: bool,
    pub(super) locked_until: u64,
    pub(super) extras: Extras,
    /// The arithmetic uses either this or `entries`.
    pub(super) usage: Usage,
    pub(super) entries: Vec<LogEntry>,
    /// A step makes this of the entries, as the last thing that is done to the account.
    pub(super) log: Option<Log>,
}

impl<'a> Account<'a> {
    /// Makes an account that owes nothing.
    pub(crate) fn new(config: Config, time: &'a Timeline, now: u64) -> Self {
        let (is_plan, locked_until, extras, usage, entries, log) = Default::default();
        Self { time, now, config, is_plan, locked_until, extras, usage, entries, log }
    }

    /// Says what the account holds against its key, `later` nanoseconds from now.
    pub(crate) fn debt(&self, later: u64) -> Debt {
        let (time, now) = (self.time, self.now.saturating_add(later));
        let ((tokens, spent), drains_in) = match &self.config.arithmetic {
            Arithmetic::Word(meter) => {
                (meter.debt(self.usage, time, now), meter.drains_in(self.usage, time, now))
            }
            Arithmetic::Log(log) => {
                let live = &self.entries[self.entries.partition_point(|it| it.expiry <= now)..];
                let tokens = live.iter().fold(Tokens::ZERO, |sum, it| sum + Tokens::whole(it.cost));
                let spent = live.iter().map(|&LogEntry { expiry, cost }| Spent {
                    age: log.period.saturating_sub(expiry - now),
                    cost,
                });
                ((tokens, spent.collect()), live.last().map_or(0, |last| last.expiry - now))
            }
        };
        let aside_for = self.extras.aside_until.saturating_sub(now);
        Debt {
            terms: self.config.terms(),
            tokens,
            spent,
            drains_in,
            aside: if aside_for > 0 { self.extras.aside } else { 0 },
            aside_for,
            locked_for: self.locked_until.saturating_sub(now),
            inherited_for: self.extras.inherited_until.saturating_sub(now),
        }
    }

    /// Takes on a debt, token for token, on top of what is owed here.
    ///
    /// The quota counts as much as it has room for, and the rest is set aside until it would have
    /// aged out. Room that the change has made goes first to what was set aside before. An
    /// overdraft is always counted.
    pub(crate) fn add(&mut self, debt: &Debt) {
        let (old, new, now) = (debt.terms, self.config.terms(), self.now);
        let within = debt.tokens - debt.overdraft();
        let left_out = self.count(debt, within);

        let counted = (within - Tokens::whole(left_out)).rounded_up();
        // A longer period can count tokens again that a shorter one could not.
        let raise = if new.period() > old.period() {
            u64::MAX
        } else {
            new.capacity().saturating_sub(old.capacity())
        };
        let back = debt.aside.min(raise).min(new.capacity().saturating_sub(counted));
        let age = new.period().saturating_sub(debt.aside_for);
        self.take(
            Tokens::whole(back),
            Some(age).filter(|_| new.algorithm != Algorithm::SlidingCounter),
        );
        self.take(debt.overdraft(), None);

        let until = |wait: u64| if wait == 0 { 0 } else { now.saturating_add(wait) };
        let extras = &mut self.extras;
        for (tokens, wait) in [(debt.aside - back, debt.aside_for), (left_out, debt.drains_in)] {
            if tokens > 0 {
                let earlier = if now < extras.aside_until { extras.aside } else { 0 };
                extras.aside = earlier.saturating_add(tokens);
                extras.aside_until = extras.aside_until.max(until(wait));
            }
        }
        extras.inherited_until = extras.inherited_until.max(until(debt.inherited_for));
        self.locked_until = self.locked_until.max(until(debt.locked_for));
    }

    /// Counts those tokens of a debt that were `within` its quota, and says how many were left out.
    fn count(&mut self, debt: &Debt, within: Tokens) -> u64 {
        let (period, algorithm) = (self.config.terms().period(), self.config.algorithm);
        let fades = algorithm == Algorithm::SlidingCounter;
        let keeps_times =
            debt.terms.algorithm == algorithm && (!fades || debt.terms.period() == period);
        let spent = if keeps_times { &debt.spent[..] } else { &[] };
        let holds_any_count = matches!(
            self.config.arithmetic,
            Arithmetic::Log(_) | Arithmetic::Word(Meter::Counter(_))
        );
        if holds_any_count && !spent.is_empty() {
            let (old, young) =
                spent.split_at(spent.partition_point(|it| !fades && it.age >= period));
            young.iter().for_each(|it| self.take(Tokens::whole(it.cost), Some(it.age)));
            return old.iter().fold(0, |sum, it| it.cost.saturating_add(sum));
        }
        let age = spent.last().map(|youngest| youngest.age);
        let room = match Tokens::whole(self.config.capacity()) {
            _ if age.is_some_and(|age| age >= period) => Tokens::ZERO,
            // A full budget covers each of its keys, so their debts need not pile up past that.
            all if self.config.is_budget && !holds_any_count => all - self.debt(0).tokens,
            all => all,
        };
        let left_out = (within - room).rounded_up();
        self.take(within - Tokens::whole(left_out), age);
        left_out
    }

    /// Takes tokens that were spent `age` ago, or else now, whether they are there or not.
    fn take(&mut self, tokens: Tokens, age: Option<u64>) {
        match &self.config.arithmetic {
            _ if tokens == Tokens::ZERO => {}
            Arithmetic::Word(meter) => {
                self.usage = meter.add(self.usage, self.time, self.now, tokens, age);
            }
            Arithmetic::Log(log) => {
                let expiry = expiry_at(log, self.now).saturating_sub(age.unwrap_or(0));
                let index = self.entries.partition_point(|it| it.expiry <= expiry);
                self.entries.insert(index, LogEntry { expiry, cost: tokens.rounded_up() });
            }
        }
    }

    /// Starts from a budget's debt. With lockouts, it notes how long that may be a stranger's.
    pub(super) fn inherit(&mut self, debt: &Debt, has_lockouts: bool) {
        self.add(debt);
        if has_lockouts {
            self.extras.inherited_until = self.now.saturating_add(self.debt(0).drains_in);
        }
    }

    /// Moves the debt to other terms. If they are equivalent, nothing else changes.
    pub(super) fn switch(&mut self, config: &Config, voids_receipts: bool) {
        if config.is_equivalent(&self.config) {
            self.config = *config;
        } else {
            let debt = self.clear(voids_receipts);
            self.config = *config;
            self.add(&debt);
        }
    }

    /// Forgives everything, and says what that was.
    pub(super) fn clear(&mut self, voids_receipts: bool) -> Debt {
        let (debt, Extras { own, mut era, mut era_until, .. }) = (self.debt(0), self.extras);
        // No window takes a refund after two periods, however far it is overdrawn.
        let needed_for = debt.drains_in.max(debt.aside_for).min(2 * debt.terms.period());
        if voids_receipts && needed_for > 0 {
            era = unique_number();
            era_until = era_until.max(self.now.saturating_add(needed_for));
        }
        self.extras = Extras { own, era, era_until, ..Extras::default() };
        (self.usage, self.entries, self.locked_until) = Default::default();
        debt
    }
}
