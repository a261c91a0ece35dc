//! The six algorithms and the rules of debt as the manual states them, in exact arithmetic.
//!
//! A [`Model`] is one key's debt under one quota, and a [`KeyModel`] adds plans, lockouts and
//! receipts. Times are Unix time. A model knows only what is available at a time, and every wait is
//! found by searching that.

#![allow(dead_code, reason = "the tests of Redis use other parts of this file")]

use std::time::{Duration, UNIX_EPOCH};

use millpond::Algorithm::{
    FirstHitWindow, FixedWindow, LeakyBucket, SlidingCounter, SlidingLog, TokenBucket,
};
use millpond::{Algorithm, Decision, Quota};

const DAY: u128 = 86_400 * 1_000_000_000;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Answer {
    pub is_allowed: bool,
    pub remaining: u64,
    pub retry_after: Option<Duration>,
    pub refill_after: Duration,
    pub reset_after: Duration,
}

impl From<Decision> for Answer {
    fn from(decision: Decision) -> Self {
        Self {
            is_allowed: decision.is_allowed(),
            remaining: decision.remaining(),
            retry_after: decision.retry_after(),
            refill_after: decision.refill_after(),
            reset_after: decision.reset_after(),
        }
    }
}

/// An algorithm and a quota.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Terms {
    pub algorithm: Algorithm,
    pub quota: Quota,
    start: u128,
    /// A first-hit window's end is rounded up to a multiple of `tick` after `origin`.
    tick: u128,
    origin: u128,
}

impl Terms {
    pub fn new(algorithm: Algorithm, quota: Quota) -> Self {
        Self { algorithm, quota, start: 0, tick: 1, origin: 0 }
    }

    /// A fixed window of which one starts at that Unix time.
    pub fn starting_at(quota: Quota, start: Duration) -> Self {
        let terms = Self::new(FixedWindow, quota.starting_at(UNIX_EPOCH + start));
        Self { start: start.as_nanos(), ..terms }
    }

    pub fn with_tick(self, tick: Duration, origin: Duration) -> Self {
        Self { tick: tick.as_nanos(), origin: origin.as_nanos(), ..self }
    }

    fn count(&self) -> u128 {
        self.quota.count().into()
    }

    fn period(&self) -> u128 {
        self.quota.period().as_nanos()
    }

    fn capacity(&self) -> u128 {
        if self.count() == 0 { 0 } else { self.quota.burst().into() }
    }

    /// A bucket with a count of 0 never refills, and is kept as a window that never pays.
    fn kind(&self) -> Algorithm {
        match self.algorithm {
            TokenBucket | LeakyBucket if self.count() == 0 => FixedWindow,
            LeakyBucket => TokenBucket,
            other => other,
        }
    }

    fn is_like(&self, other: &Self) -> bool {
        let parts = |it: &Self| (it.algorithm, it.count(), it.capacity(), it.period());
        let ends = |it: &Self| (it.quota.is_monthly(), it.window(0), it.window(40 * DAY));
        parts(self) == parts(other) && ends(self) == ends(other)
    }

    /// The number of the aligned window that holds this time, and when that ends.
    fn window(&self, time: u128) -> (u128, u128) {
        if !self.quota.is_monthly() {
            let lead = self.period() - self.start % self.period();
            let number = (time + lead) / self.period();
            return (number, (number + 1) * self.period() - lead);
        }
        let month_of = |time| (time / (31 * DAY)..).find(|&month| month_start(month + 1) > time);
        let (first, month) = (month_of(self.start).unwrap(), month_of(time).unwrap());
        let (day, hour) = ((self.start - month_start(first)) / DAY * DAY, self.start % DAY);
        let renewal = |month| (month_start(month) + day).min(month_start(month + 1) - DAY) + hour;
        let number = month + u128::from(renewal(month) <= time);
        (number, renewal(number))
    }

    fn first_hit_end(&self, opened: u128) -> u128 {
        self.origin + (opened + self.period() - self.origin).next_multiple_of(self.tick)
    }
}

/// When the month begins that is this many after January 1970.
fn month_start(month: u128) -> u128 {
    let (year, month) = (1970 + month / 12, month as usize % 12);
    let leap_days = |year: u128| year / 4 - year / 100 + year / 400;
    let before = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334][month];
    DAY * (365 * (year - 1970) + leap_days(year - u128::from(month < 2)) - leap_days(1969) + before)
}

/// One key's debt.
#[derive(Clone, Debug)]
pub struct Model {
    terms: Terms,
    /// What a bucket lacked at the time `at`, in tokens × period, or what a window had used.
    owed: u128,
    at: u128,
    /// When the first-hit window that was open at the time `at` ends.
    window_end: u128,
    /// What a log or a counter admitted, as time and cost.
    admitted: Vec<(u128, u128)>,
    /// Whether a sliding counter's previous window counts for less as time passes.
    fades: bool,
    /// The tokens that a change has set aside, and when they age out.
    aside: u128,
    aside_until: u128,
}

impl Model {
    pub fn new(algorithm: Algorithm, quota: Quota) -> Self {
        Self::under(Terms::new(algorithm, quota))
    }

    pub fn under(terms: Terms) -> Self {
        let admitted = Vec::new();
        Self {
            terms,
            owed: 0,
            at: 0,
            window_end: 0,
            admitted,
            fades: true,
            aside: 0,
            aside_until: 0,
        }
    }

    /// The overflow budget of a sliding log or a first-hit window.
    pub fn of_two_windows(quota: Quota) -> Self {
        Self { fades: false, ..Self::new(SlidingCounter, quota) }
    }

    pub fn with_tick(self, tick: Duration, origin: Duration) -> Self {
        Self { terms: self.terms.with_tick(tick, origin), ..self }
    }

    /// Whether `cost` may pass. If so, it is taken.
    pub fn admits(&mut self, now: Duration, cost: u64) -> bool {
        let passes = u128::from(cost) <= self.available(now.as_nanos());
        if passes {
            self.charge(now, cost);
        }
        passes
    }

    pub fn take(&mut self, now: Duration, cost: u64) -> Answer {
        let asked = if self.admits(now, cost) { 0 } else { cost };
        self.peek(now, asked)
    }

    pub fn peek(&self, now: Duration, cost: u64) -> Answer {
        let (now, cost, capacity) = (now.as_nanos(), u128::from(cost), self.terms.capacity());
        let (is_allowed, remaining) = (cost <= self.available(now), self.remaining(now));
        let most = if self.terms.algorithm == LeakyBucket { capacity.min(1) } else { capacity };
        Answer {
            is_allowed,
            remaining: remaining as u64,
            retry_after: (!is_allowed && cost <= capacity)
                .then(|| wait(|after| self.available(now + after) >= cost)),
            refill_after: wait(|after| self.remaining(now + after) >= most.min(remaining + 1)),
            reset_after: wait(|after| self.available(now + after) == capacity),
        }
    }

    /// Takes `cost`, whether it is there or not.
    pub fn charge(&mut self, now: Duration, cost: u64) {
        self.add(now.as_nanos(), u128::from(cost) * self.terms.period(), None);
    }

    /// Gives back a part of what was admitted at the time `at`, if that still counts. A first-hit
    /// window is known by the end that it had then.
    pub fn refund_at(&mut self, now: Duration, at: Duration, window_end: u128, cost: u64) {
        let (now, at, mut left) = (now.as_nanos(), at.as_nanos(), u128::from(cost));
        self.age(now);
        let is_same_window = self.terms.window(at).0 == self.terms.window(now).0;
        match self.terms.kind() {
            TokenBucket => self.owed = self.owed.saturating_sub(left * self.terms.period()),
            FixedWindow if is_same_window => self.owed = self.owed.saturating_sub(left),
            FirstHitWindow if window_end == self.window_end => {
                self.owed = self.owed.saturating_sub(left);
            }
            SlidingCounter if !is_same_window => {}
            _ => {
                for (_, cost) in self.admitted.iter_mut().filter(|(time, _)| *time == at) {
                    let part = left.min(*cost);
                    (*cost, left) = (*cost - part, left - part);
                }
            }
        }
    }

    /// Moves the debt to other terms, token for token. Gives false if they are no different.
    pub fn change(&mut self, now: Duration, new: Terms) -> bool {
        if new.is_like(&self.terms) {
            self.terms = new;
            return false;
        }
        let now = now.as_nanos();
        self.age(now);
        let old = std::mem::replace(self, Self::under(new));
        let (old_period, period, capacity) = (old.terms.period(), new.period(), new.capacity());
        let is_same = old.terms.algorithm == new.algorithm;

        // These amounts are in tokens × the old period.
        let owed = old.debt(now);
        let overdraft = match old.terms.kind() {
            SlidingLog | SlidingCounter => 0,
            _ => owed.saturating_sub(old.terms.capacity() * old_period),
        };
        let within = owed - overdraft;
        let fitting = within.saturating_sub(capacity * old_period).next_multiple_of(old_period);
        let fitting = within.saturating_sub(fitting);
        let rescale = |amount: u128| (amount * period).div_ceil(old_period);
        let opened = old.window_end.saturating_sub(old_period).min(now);
        let stays = match new.algorithm {
            SlidingLog if is_same => {
                let counts = |(time, _): &&(u128, u128)| time + period.min(old_period) > now;
                self.admitted = old.admitted.iter().filter(counts).copied().collect();
                self.cost(|_| true) * old_period
            }
            SlidingCounter if is_same && period == old_period => {
                self.admitted = old.admitted.clone();
                within
            }
            FirstHitWindow if is_same && opened + period <= now => 0,
            FirstHitWindow if is_same => {
                self.add(now, rescale(fitting), Some(opened));
                fitting
            }
            _ => {
                self.add(now, rescale(fitting), None);
                fitting
            }
        };

        let aside = if now < old.aside_until { old.aside } else { 0 };
        let raise = capacity.saturating_sub(old.terms.capacity());
        let room = capacity.saturating_sub(stays.div_ceil(old_period));
        let back = aside.min(room).min(if period > old_period { u128::MAX } else { raise });
        self.add(now, back * period, Some(now.min(old.aside_until.saturating_sub(period))));
        self.add(now, rescale(overdraft), None);

        let left_out = (within - stays).div_ceil(old_period);
        let drained = now + wait(|after| old.debt(now + after) == 0).as_nanos();
        self.aside = aside - back + left_out;
        self.aside_until = if aside > back { old.aside_until } else { 0 };
        if left_out > 0 {
            self.aside_until = self.aside_until.max(drained);
        }
        true
    }

    /// Adds an amount in tokens × period. A log or a first-hit window ages it from `spent_at`.
    fn add(&mut self, now: u128, amount: u128, spent_at: Option<u128>) {
        let (terms, tokens) = (self.terms, amount.div_ceil(self.terms.period()));
        self.age(now);
        match terms.kind() {
            _ if amount == 0 => {}
            // A bucket whose tokens take whole nanoseconds keeps no finer fraction.
            TokenBucket if terms.period().is_multiple_of(terms.count()) => {
                self.owed += amount.next_multiple_of(terms.count());
            }
            TokenBucket => self.owed += amount,
            FixedWindow => self.owed += tokens,
            FirstHitWindow => {
                let open = (self.owed > 0).then_some(self.window_end);
                let end = open.max(spent_at.map(|time| terms.first_hit_end(time)));
                self.window_end = end.unwrap_or_else(|| terms.first_hit_end(now));
                self.owed += tokens;
            }
            SlidingLog => self.admitted.push((spent_at.unwrap_or(now), tokens)),
            _ => self.admitted.push((now, tokens)),
        }
    }

    fn age(&mut self, now: u128) {
        (self.owed, self.window_end) = self.aged(now);
        self.at = self.at.max(now);
        self.admitted.retain(|(time, _)| time + 2 * self.terms.period() > now);
    }

    /// `owed` and `window_end` as they are by that time.
    fn aged(&self, now: u128) -> (u128, u128) {
        let (terms, end) = (&self.terms, self.window_end);
        let paid = |times: u128| self.owed.saturating_sub(times.saturating_mul(terms.count()));
        match terms.kind() {
            TokenBucket => (paid(now.saturating_sub(self.at)), 0),
            FixedWindow => (paid(terms.window(now).0.saturating_sub(terms.window(self.at).0)), 0),
            FirstHitWindow if now >= end && self.owed > 0 => {
                let ended = (now - end) / terms.period() + 1;
                (paid(ended), terms.first_hit_end(end + (ended - 1) * terms.period()))
            }
            _ => (self.owed, end),
        }
    }

    /// What counts against the quota, in tokens × period.
    fn debt(&self, now: u128) -> u128 {
        let (period, window) = (self.terms.period(), now / self.terms.period());
        match self.terms.kind() {
            TokenBucket => self.aged(now).0,
            FixedWindow | FirstHitWindow => self.aged(now).0 * period,
            SlidingLog => self.cost(|time| time + period > now) * period,
            _ => {
                let weight = if self.fades { period - now % period } else { period };
                self.cost(|time| time / period + 1 == window) * weight
                    + self.cost(|time| time / period == window) * period
            }
        }
    }

    fn cost(&self, counts: impl Fn(u128) -> bool) -> u128 {
        self.admitted.iter().filter(|(time, _)| counts(*time)).map(|(_, cost)| cost).sum()
    }

    /// The largest cost that passes.
    fn available(&self, now: u128) -> u128 {
        match self.debt(now).div_ceil(self.terms.period()) {
            1.. if self.terms.algorithm == LeakyBucket => 0,
            owed => self.terms.capacity().saturating_sub(owed),
        }
    }

    fn remaining(&self, now: u128) -> u128 {
        self.available(now).min(if self.terms.algorithm == LeakyBucket { 1 } else { u128::MAX })
    }
}

/// The shortest wait after which something has `come` for good.
fn wait(come: impl Fn(u128) -> bool) -> Duration {
    if come(0) {
        return Duration::ZERO;
    }
    let bits = (0..63).rev().map(|bit| 1 << bit);
    let too_soon = bits.fold(0, |known, bit| if come(known | bit) { known } else { known | bit });
    Duration::from_nanos(too_soon as u64 + 1)
}

/// One key of a limiter.
#[derive(Clone, Debug)]
pub struct KeyModel {
    debt: Model,
    limiters: Terms,
    own: Option<Terms>,
    /// Whether the debt is under a quota that a call brought.
    is_on_plan: bool,
    lockout: Duration,
    locked_until: Duration,
    /// How many resets and changes there have been. Each voids the earlier receipts.
    era: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct ModelReceipt {
    pub at: Duration,
    pub cost: u64,
    window_end: u128,
    era: u64,
}

impl KeyModel {
    pub fn new(terms: Terms, lockout: Duration) -> Self {
        let (debt, locked_until) = (Model::under(terms), Duration::ZERO);
        Self { debt, limiters: terms, own: None, is_on_plan: false, lockout, locked_until, era: 0 }
    }

    /// The terms that the debt is under.
    pub fn terms(&self) -> Terms {
        self.debt.terms
    }

    pub fn is_current(&self, receipt: &ModelReceipt) -> bool {
        receipt.era == self.era
    }

    /// Puts the debt under the quota that a call brings, or else the key's own or the limiter's.
    fn judge_under(&mut self, now: Duration, plan: Option<Terms>) {
        let usual = self.own.unwrap_or(self.limiters);
        self.is_on_plan = plan.is_some_and(|plan| !plan.is_like(&usual));
        self.era += u64::from(self.debt.change(now, plan.unwrap_or(usual)));
    }

    pub fn set_limiters_terms(&mut self, now: Duration, terms: Terms) {
        self.limiters = terms;
        if !self.is_on_plan {
            self.judge_under(now, None);
        }
    }

    pub fn set_own_terms(&mut self, now: Duration, terms: Option<Terms>) {
        self.own = terms;
        self.judge_under(now, None);
    }

    pub fn peek(&self, now: Duration, plan: Option<Terms>, cost: u64) -> Answer {
        let mut key = self.clone();
        key.judge_under(now, plan);
        key.answer(now, cost)
    }

    /// There is a receipt if the cost was taken.
    pub fn take(
        &mut self,
        now: Duration,
        plan: Option<Terms>,
        cost: u64,
    ) -> (Answer, Option<ModelReceipt>) {
        self.judge_under(now, plan);
        if self.locked_until <= now {
            if self.debt.admits(now, cost) {
                let (window_end, era) = (self.debt.window_end, self.era);
                return (
                    self.answer(now, 0),
                    Some(ModelReceipt { at: now, cost, window_end, era }),
                );
            }
            if u128::from(cost) <= self.debt.terms.capacity() {
                self.locked_until = now + self.lockout;
            }
        }
        (self.answer(now, cost), None)
    }

    pub fn charge(&mut self, now: Duration, plan: Option<Terms>, cost: u64) {
        if cost > 0 {
            self.judge_under(now, plan);
            self.debt.charge(now, cost);
        }
    }

    /// A refund is a settlement at a cost of 0.
    pub fn settle(&mut self, now: Duration, plan: Option<Terms>, receipt: ModelReceipt, cost: u64) {
        if cost < receipt.cost && self.is_current(&receipt) {
            self.debt.refund_at(now, receipt.at, receipt.window_end, receipt.cost - cost);
        }
        self.charge(now, plan, cost.saturating_sub(receipt.cost));
    }

    pub fn pause(&mut self, now: Duration, duration: Duration) {
        self.locked_until = self.locked_until.max(now + duration);
    }

    pub fn reset(&mut self) {
        (self.debt, self.locked_until) = (Model::under(self.debt.terms), Duration::ZERO);
        self.era += 1;
    }

    fn answer(&self, now: Duration, cost: u64) -> Answer {
        let (free, left) = (self.debt.peek(now, cost), self.locked_until.saturating_sub(now));
        if left.is_zero() {
            return free;
        }
        let may_pass = free.is_allowed || free.retry_after.is_some();
        Answer {
            is_allowed: cost == 0,
            remaining: 0,
            retry_after: (cost > 0 && may_pass).then(|| left.max(free.retry_after.unwrap_or(left))),
            refill_after: if free.remaining > 0 { left } else { left.max(free.refill_after) },
            reset_after: left.max(free.reset_after),
        }
    }
}

/// Whether the algorithm's definition admits all of these, as time and cost in order of time.
pub fn conforms(algorithm: Algorithm, quota: Quota, admitted: &[(Duration, u64)]) -> bool {
    let mut model = Model::new(algorithm, quota);
    admitted.iter().all(|&(time, cost)| model.admits(time, cost))
}

/// The same, but a first-hit key whose windows have shifted is held to twice its count.
pub fn is_within_bound(algorithm: Algorithm, quota: Quota, admitted: &[(Duration, u64)]) -> bool {
    match algorithm {
        FirstHitWindow => {
            conforms(SlidingLog, Quota::new(2 * quota.count(), quota.period()), admitted)
        }
        _ => conforms(algorithm, quota, admitted),
    }
}
