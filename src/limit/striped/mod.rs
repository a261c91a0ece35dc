//! A token bucket split into stripes, so that threads do not share a cache line.

mod stripe;

use std::sync::Arc;

use crossbeam_utils::CachePadded;
use stripe::Stripe;

#[cfg(feature = "serde")]
use super::algorithm::Debt;
use super::algorithm::{Attempt, Availability, Charge, Figures, Reading, Refund, Tokens, largest};
use super::builder::Parts;
use super::engine::Engine;
use super::receipt::{Amount, Charges};
#[cfg(feature = "serde")]
use super::snapshot::LimiterSnapshot;
#[cfg(feature = "serde")]
use super::state::Account;
use super::wait::Positions;
use super::{Algorithm, BuildError, Decision, LimiterStats, Quota};
#[cfg(feature = "serde")]
use crate::RestoreError;
use crate::clock::{Timeline, nanos};
use crate::debug::debug_fields;
use crate::sync::{MODEL, home, parallelism};

/// A stripe's share of the count and of the burst is at least this.
const LEAST_SHARE: u64 = if MODEL { 1 } else { 64 };

/// Two threads that gather could foil each other for ever, so each gives up after a few tries.
const MOST_ROLLBACKS: u32 = if MODEL { 0 } else { 4 };

/// One token bucket for everything, on which threads do not contend.
///
/// The burst and the rate are split exactly among up to two stripes per core, with at least 64
/// tokens each. A thread uses its own stripe and then the others, so one thread alone can use the
/// whole quota. It never admits more than one bucket would, and it can admit less:
///
/// - Each stripe keeps its own fraction of a token.
/// - A stripe that is full wastes its refill, even while another is empty. The sustained rate is
///   whole, but after lopsided use a burst may find only one stripe's share.
/// - Up to 1/128 of the burst, and 30 tokens a stripe, is handed out without reading the clock,
///   and counted as if it was taken at the next reading.
///
/// The figures of an admission describe one stripe; those of a denial or a [`peek`](Self::peek)
/// describe them all. Clones share their state.
///
/// ```
/// use millpond::{Limiter, Quota};
///
/// let limiter = Limiter::builder(Quota::per_day(100_000)).build_striped()?;
/// assert!(limiter.try_acquire_n(100_000).is_allowed());
/// assert!(!limiter.try_acquire_n(100).is_allowed());
/// # Ok::<(), millpond::BuildError>(())
/// ```
#[derive(Clone)]
pub struct StripedLimiter {
    /// There is a power of two of them, or none if the count is 0.
    stripes: Arc<[CachePadded<Stripe>]>,
    inner: Arc<Parts>,
}

impl StripedLimiter {
    pub(super) fn new(parts: Parts) -> Result<Self, BuildError> {
        let quota = parts.config.quota;
        let most = if MODEL { 2 } else { 2 * parallelism() as u64 };
        let len = match quota.count() {
            0 => 0,
            count => 1 << (count.min(quota.burst()) / LEAST_SHARE).clamp(1, most).ilog2(),
        };
        let split = |len: u64| -> Result<_, String> {
            let share = |whole: u64, index: u64| whole / len + u64::from(index < whole % len);
            let stripe = |index| {
                let (count, burst) = (share(quota.count(), index), share(quota.burst(), index));
                Stripe::new(count, nanos(quota.period()), burst).map(CachePadded::new)
            };
            (0..len).map(stripe).collect()
        };
        // Shares of a quota that only just fits may round the wrong way.
        let stripes = split(len)
            .or_else(|_| split(1))
            .map_err(|cause| BuildError::quota(quota, Algorithm::TokenBucket, cause))?;
        Ok(Self { stripes, inner: Arc::new(parts) })
    }

    /// Takes one token, if there is one.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn try_acquire(&self) -> Decision {
        let stripe = self.stripes.get(self.home()).filter(|_| self.inner.waiters.is_empty());
        let Some(reading) = stripe.and_then(|stripe| stripe.take_batched()) else {
            return self.attempt(Attempt::take(1), None);
        };
        let decision = allowed(reading);
        self.inner.settings.counts.count(Attempt::take(1), &decision);
        decision
    }

    /// Takes `cost` tokens, or none. A cost of 0 always passes.
    #[inline]
    pub fn try_acquire_n(&self, cost: u64) -> Decision {
        if cost == 1 { self.try_acquire() } else { self.attempt(Attempt::take(cost), None) }
    }

    /// Whether one token would pass. Takes nothing.
    pub fn peek(&self) -> Decision {
        self.attempt(Attempt::peek(1), None)
    }

    /// The quota.
    pub fn quota(&self) -> Quota {
        self.inner.config.quota
    }

    /// Always the token bucket.
    pub fn algorithm(&self) -> Algorithm {
        Algorithm::TokenBucket
    }

    /// What the limiter has decided, if it was built with [`stats`](crate::LimiterBuilder::stats).
    pub fn stats(&self) -> Option<LimiterStats> {
        self.inner.settings.counts.sum()
    }

    /// The debt of all the stripes, in the form of [`Limiter::snapshot`](crate::Limiter::snapshot).
    #[cfg(feature = "serde")]
    pub fn snapshot(&self) -> LimiterSnapshot {
        let (time, config) = (self.time(), &self.inner.config);
        let debts = self.stripes.iter().map(|stripe| stripe.debt(time));
        let tokens = debts.fold(Tokens::ZERO, |sum, debt| sum + debt);
        let (drains_in, now) = (self.survey(0).figures().reset, time.now());
        let debt = Debt { tokens, drains_in, ..Account::new(*config, time, now).debt(0) };
        LimiterSnapshot::without_keys(&debt, nanos(time.unix(now)))
    }

    /// As [`Limiter::restore`](crate::Limiter::restore).
    ///
    /// # Errors
    /// If the snapshot is of a later version, is damaged, or holds a lockout or a pause. Nothing is
    /// changed then.
    #[cfg(feature = "serde")]
    pub fn restore(&self, snapshot: LimiterSnapshot) -> Result<(), RestoreError> {
        snapshot.check()?;
        let (time, config) = (self.time(), &self.inner.config);
        let now = time.now();
        let mut account = Account::new(*config, time, now);
        snapshot.unpaid(time).for_each(|debt_at| account.add(&debt_at(now)));
        let debt = account.debt(0);
        if debt.locked_for > 0 {
            return Err(RestoreError::new("a striped limiter cannot take over a lockout or pause"));
        }
        self.spread(debt.tokens);
        Ok(())
    }

    #[inline]
    fn time(&self) -> &Timeline {
        &self.inner.settings.time
    }

    #[inline]
    fn home(&self) -> usize {
        home() & self.stripes.len().wrapping_sub(1)
    }

    fn stripes_from_home(&self) -> impl Iterator<Item = &Stripe> {
        let (before, from_home) = self.stripes.split_at(self.home().min(self.stripes.len()));
        from_home.iter().chain(before).map(|stripe| &**stripe)
    }

    #[inline(never)]
    fn attempt(&self, attempt: Attempt, charges: Option<&mut Charges>) -> Decision {
        let Parts { settings, waiters, .. } = &*self.inner;
        if !waiters.is_empty()
            && let Some(denial) =
                waiters.hold_back(0, &(), attempt, &|it| self.peek_alone(it), &settings.counts)
        {
            return denial.join();
        }
        let (decision, at) = self.decide(attempt);
        if let Some((charges, at)) = charges.zip(at) {
            charges.push((settings.id, 0), (), Charge { at, ..Charge::default() }, attempt.cost);
        }
        settings.counts.count(attempt, &decision);
        decision
    }

    /// This also gives the time at which the cost was taken, if it was.
    #[inline(always)]
    fn decide(&self, attempt: Attempt) -> (Decision, Option<u64>) {
        if attempt.charge() == 0 {
            return (self.survey(attempt.cost), None);
        }
        let mut rollbacks = 0;
        loop {
            if let Some((reading, at)) =
                self.stripes_from_home().find_map(|it| it.take(self.time(), attempt.cost))
            {
                return (allowed(reading), Some(at));
            }
            let all = self.survey(attempt.cost);
            if !all.is_allowed() {
                return (all, None);
            }
            match self.gather(attempt.cost) {
                Ok(at) => return (self.survey(0), Some(at)),
                Err(returned) => rollbacks += u32::from(returned > 0),
            }
            if rollbacks > MOST_ROLLBACKS {
                let reading = Figures { wait: 1, ..all.figures() }.into();
                return (Decision::new(Algorithm::TokenBucket, Availability::Later, reading), None);
            }
        }
    }

    /// Takes a cost that no one stripe holds from several, and says when it began. If that fails,
    /// it rolls back what it took, and says how much that was.
    fn gather(&self, cost: u64) -> Result<u64, u64> {
        let (at, mut missing) = (self.time().now(), cost);
        for stripe in self.stripes.iter() {
            let part = stripe.level(self.time())(0).remaining().min(missing);
            if part > 0 && stripe.take(self.time(), part).is_none() {
                break;
            }
            missing -= part;
        }
        if missing == 0 {
            return Ok(at);
        }
        let charge = Charge { at, ..Charge::default() };
        self.put_back(Refund { charge, tokens: cost - missing, is_rollback: true });
        Err(cost - missing)
    }

    /// Takes tokens whether they are there or not. Every stripe is emptied before any is overdrawn,
    /// and then all are overdrawn for equally long, so none admits while the whole is in debt.
    fn spread(&self, mut tokens: Tokens) {
        let (time, count) = (self.time(), self.quota().count());
        for stripe in self.stripes_from_home() {
            let empty = |debt| debt + tokens.min(Tokens::whole(stripe.burst) - debt);
            tokens = tokens - stripe.change_debt(time, empty);
        }
        for stripe in self.stripes.iter() {
            stripe.change_debt(time, |debt| debt + tokens.share(stripe.count, count));
        }
    }

    /// Undoes [`spread`](Self::spread): overdrafts are paid evenly, and then stripes filled.
    fn put_back(&self, Refund { charge, tokens, is_rollback }: Refund) {
        let (time, quota) = (self.time(), self.quota());
        let elapsed = if is_rollback { time.now().saturating_sub(charge.at) } else { 0 };
        let refilled = Tokens::whole(quota.count()).share(elapsed, nanos(quota.period()));
        let all = Tokens::whole(tokens) - refilled;
        let mut left = all;
        for stripe in self.stripes.iter() {
            let share = left.min(all.share(stripe.count, quota.count()));
            let pay = |debt| debt - share.min(debt - Tokens::whole(stripe.burst));
            left = left - stripe.change_debt(time, pay);
        }
        for stripe in self.stripes_from_home() {
            left = left - stripe.change_debt(time, |debt| debt - left);
        }
        self.inner.waiters.wake_next(0, &());
    }

    fn peek_alone(&self, attempt: Attempt) -> (Decision, Quota) {
        (self.survey(attempt.cost), self.quota())
    }

    /// Gives the answer of all the stripes together to `cost`.
    fn survey(&self, cost: u64) -> Decision {
        let levels = || self.stripes.iter().map(|stripe| stripe.level(self.time()));
        let mut figures = Figures::default();
        for reading in levels().map(|level| level(0)) {
            let refill = reading.refill();
            if refill > 0 && (figures.refill == 0 || refill < figures.refill) {
                figures.refill = refill;
            }
            figures.remaining += reading.remaining();
            figures.reset = figures.reset.max(reading.reset());
        }
        // With nothing to come, what is there is all that there will ever be.
        let most = if figures.reset == 0 { 0 } else { self.quota().burst() };
        let availability = Availability::of(cost, figures.remaining, most);
        if availability == Availability::Later {
            figures.wait = figures.refill;
            if cost > figures.remaining + 1 {
                let levels: Vec<_> = levels().collect();
                let passes = |wait: u64| {
                    levels.iter().map(|level| level(wait).remaining()).sum::<u64>() >= cost
                };
                figures.wait = largest(|wait| wait < figures.reset && !passes(wait)) + 1;
            }
        }
        Decision::new(Algorithm::TokenBucket, availability, figures.into())
    }
}

#[inline]
fn allowed(reading: Reading) -> Decision {
    Decision::new(Algorithm::TokenBucket, Availability::Allowed, reading)
}

impl<K: ?Sized> Engine<K> for StripedLimiter {
    fn request(&self, _key: &K, attempt: Attempt, charges: Option<&mut Charges>) -> Decision {
        match charges {
            None if attempt.charge() == 1 && attempt.may_lock_out() => self.try_acquire(),
            _ => self.attempt(attempt, charges),
        }
    }

    fn give_back(&self, _key: &K, amount: Amount, charges: &mut Charges) {
        if let Some(refund) = charges.redeem((self.inner.settings.id, 0), |()| true, amount) {
            self.put_back(refund);
        }
    }

    fn overdraw(&self, _key: &K, cost: u64) -> bool {
        self.spread(Tokens::whole(cost));
        true
    }

    fn line_up(&self, _key: &K, cost: u64, positions: &mut Positions) {
        self.inner.waiters.line_up(0, &(), cost, positions, &|it| self.peek_alone(it));
    }
}

debug_fields!(StripedLimiter, |it| { quota: it.inner.config.quota, stripes: it.stripes.len() });
