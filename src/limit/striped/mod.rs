//! A token bucket split into stripes, so that threads do not share a cache line.

mod stripe;

use std::fmt;
use std::sync::Arc;

use crossbeam_utils::CachePadded;
use stripe::Stripe;

use super::algorithm::{Attempt, Availability, Charge, Figures, Reading, Refund, Tokens};
use super::engine::{Engine, settle_alone};
use super::options::LimitOptions;
use super::queue::{Positions, RateWaiters};
use super::refund::{ChargeRecord, ChargeRecords};
#[cfg(feature = "serde")]
use super::snapshot::{LimiterSnapshot, SavedState};
#[cfg(feature = "serde")]
use super::state::Balance;
use super::stats::DecisionCounts;
use super::{Algorithm, BuildError, Decision, LimiterStats, Quota};
#[cfg(feature = "serde")]
use crate::RestoreError;
use crate::clock::{Timeline, nanos};
use crate::sync::{MODEL, home, move_home, parallelism};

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
    /// A power of two of them, or none if the count is 0.
    stripes: Arc<[CachePadded<Stripe>]>,
    inner: Arc<StripedInner>,
    has_stats: bool,
}

struct StripedInner {
    time: Timeline,
    quota: Quota,
    waiters: RateWaiters,
    settles_exactly: bool,
    counts: DecisionCounts,
}

impl StripedLimiter {
    pub(super) fn new(
        quota: Quota,
        time: Timeline,
        options: &LimitOptions,
    ) -> Result<Self, BuildError> {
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
        let inner = Arc::new(StripedInner {
            waiters: RateWaiters::new(time.clone(), options.max_waiters),
            time,
            quota,
            settles_exactly: options.settles_exactly,
            counts: DecisionCounts::new(options.has_stats),
        });
        Ok(Self { stripes, inner, has_stats: options.has_stats })
    }

    /// Takes one token, if there is one.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn try_acquire(&self) -> Decision {
        let stripe = self
            .stripes
            .get(self.home())
            .filter(|_| !self.has_stats && self.inner.waiters.is_empty());
        match stripe.and_then(|stripe| stripe.take_batched()) {
            Some(reading) => allowed(reading),
            None => self.attempt(Attempt::take(1), None),
        }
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
        self.inner.quota
    }

    /// Always the token bucket.
    pub fn algorithm(&self) -> Algorithm {
        Algorithm::TokenBucket
    }

    /// What the limiter has decided, if it was built with [`stats`](crate::LimiterBuilder::stats).
    pub fn stats(&self) -> Option<LimiterStats> {
        self.inner.counts.sum()
    }

    /// The debt of all the stripes, in the form of [`Limiter::snapshot`](crate::Limiter::snapshot).
    #[cfg(feature = "serde")]
    pub fn snapshot(&self) -> LimiterSnapshot {
        let StripedInner { time, quota, .. } = &*self.inner;
        let debts = self.stripes.iter().map(|stripe| stripe.level(time).debt());
        let owed = debts.fold(Tokens::ZERO, |sum, debt| sum + debt);
        let balance = Balance::of_bucket(*quota, owed, self.survey(0).figures().reset);
        LimiterSnapshot::without_keys(SavedState::new(balance, time, time.now()))
    }

    /// As [`Limiter::restore`](crate::Limiter::restore).
    ///
    /// # Errors
    /// If the snapshot has another version, is damaged, or holds a lockout or a pause. Nothing is
    /// changed then.
    #[cfg(feature = "serde")]
    pub fn restore(&self, snapshot: LimiterSnapshot) -> Result<(), RestoreError> {
        snapshot.check()?;
        let StripedInner { time, quota, .. } = &*self.inner;
        let unpaid = snapshot.keys().iter().filter_map(|((), saved)| saved.unless_paid(time));
        let balances: Vec<_> = unpaid.map(|balance_at| balance_at(time.now())).collect();
        if balances.iter().any(|balance| balance.locked_for.max(balance.overdrawn_for) > 0) {
            return Err(RestoreError::new("a striped limiter cannot take over a lockout or pause"));
        }
        for balance in balances {
            Engine::overdraw(self, &(), balance.owed_in_bucket(quota.burst()).rounded_up());
        }
        Ok(())
    }

    #[inline(always)]
    fn home(&self) -> usize {
        home() & self.stripes.len().wrapping_sub(1)
    }

    fn stripes_from_home(&self) -> impl Iterator<Item = &Stripe> {
        let (before, from_home) = self.stripes.split_at(self.home().min(self.stripes.len()));
        from_home.iter().chain(before).map(|stripe| &**stripe)
    }

    #[inline(never)]
    fn attempt(&self, attempt: Attempt, records: Option<&mut ChargeRecords>) -> Decision {
        let waiters = Some(&self.inner.waiters).filter(|waiters| !waiters.is_empty());
        let denial =
            waiters.and_then(|it| it.hold_back(0, &(), attempt, &|it| self.peek_alone(it)));
        let decision = denial.unwrap_or_else(|| self.decide(attempt, records));
        self.inner.counts.count(attempt, &decision);
        decision
    }

    #[inline(always)]
    fn decide(&self, attempt: Attempt, mut records: Option<&mut ChargeRecords>) -> Decision {
        if attempt.charge() == 0 {
            return self.survey(attempt.cost);
        }
        let mut rollbacks = 0;
        loop {
            if let Some(reading) = self
                .stripes_from_home()
                .find_map(|stripe| self.take(stripe, attempt.cost, records.as_deref_mut()))
            {
                return allowed(reading);
            }
            let all = self.survey(attempt.cost);
            if !all.is_allowed() {
                return all;
            }
            match self.gather(attempt.cost, records.as_deref_mut()) {
                Ok(()) => return self.survey(0),
                Err(returned) => rollbacks += u32::from(returned > 0),
            }
            if rollbacks > MOST_ROLLBACKS {
                return Decision::new(
                    Algorithm::TokenBucket,
                    Availability::Later,
                    Figures { wait: 1, ..all.figures() }.into(),
                );
            }
        }
    }

    #[inline]
    fn take(
        &self,
        stripe: &Stripe,
        tokens: u64,
        records: Option<&mut ChargeRecords>,
    ) -> Option<Reading> {
        let (step, at, was_contended) = stripe.decide(&self.inner.time, Attempt::take(tokens));
        if was_contended {
            move_home();
        }
        let charge = Charge { at, state: step.next? };
        if let Some(records) = records {
            records.push(ChargeRecord::new(stripe.id, charge, tokens));
        }
        Some(step.reading)
    }

    /// Takes a cost that no one stripe holds from several. If that fails, it gives back what it
    /// took, and says how much that was.
    fn gather(&self, cost: u64, records: Option<&mut ChargeRecords>) -> Result<(), u64> {
        let (mut parts, mut missing) = (ChargeRecords::default(), cost);
        for stripe in self.stripes.iter() {
            let part = stripe.level(&self.inner.time).after(0).remaining().min(missing);
            if part > 0 && self.take(stripe, part, Some(&mut parts)).is_none() {
                break;
            }
            missing -= part;
        }
        if missing > 0 {
            self.give_back(&(), cost, &mut parts);
            return Err(cost - missing);
        }
        if let Some(records) = records {
            parts.redeem(cost, |_| true, |part| records.push(*part));
        }
        Ok(())
    }

    fn peek_alone(&self, attempt: Attempt) -> (Decision, Quota) {
        (self.survey(attempt.cost), self.inner.quota)
    }

    /// What all the stripes together say to `cost`.
    fn survey(&self, cost: u64) -> Decision {
        let levels = || self.stripes.iter().map(|stripe| stripe.level(&self.inner.time));
        let mut figures = Figures::default();
        for reading in levels().map(|level| level.after(0)) {
            let refill = reading.refill();
            if refill > 0 && (figures.refill == 0 || refill < figures.refill) {
                figures.refill = refill;
            }
            figures.remaining += reading.remaining();
            figures.reset = figures.reset.max(reading.reset());
        }
        // With nothing to come, what is there is all that there will ever be.
        let availability = Availability::of(
            cost,
            figures.remaining,
            if figures.reset == 0 { 0 } else { self.inner.quota.burst() },
        );
        if availability == Availability::Later {
            figures.wait = figures.refill;
            if cost > figures.remaining + 1 {
                let levels: Vec<_> = levels().collect();
                let passes = |wait: u64| {
                    levels.iter().map(|level| level.after(wait).remaining()).sum::<u64>() >= cost
                };
                figures.wait = earliest(figures.refill, figures.reset, passes);
            }
        }
        Decision::new(Algorithm::TokenBucket, availability, figures.into())
    }
}

#[inline(always)]
fn allowed(reading: Reading) -> Decision {
    Decision::new(Algorithm::TokenBucket, Availability::Allowed, reading)
}

/// The first time in `low..=high` that `passes`.
fn earliest(mut low: u64, mut high: u64, passes: impl Fn(u64) -> bool) -> u64 {
    while low < high {
        let middle = low.midpoint(high);
        if passes(middle) { high = middle } else { low = middle + 1 }
    }
    low
}

impl<K: ?Sized> Engine<K> for StripedLimiter {
    fn request(&self, _key: &K, attempt: Attempt, records: Option<&mut ChargeRecords>) -> Decision {
        match records {
            None if attempt.charge() == 1 && !attempt.is_turn() && !self.has_stats => {
                self.try_acquire()
            }
            _ => self.attempt(attempt, records),
        }
    }

    fn give_back(&self, _key: &K, tokens: u64, records: &mut ChargeRecords) {
        let issuer =
            |record: &ChargeRecord| self.stripes.iter().find(|stripe| stripe.id == record.issuer);
        records.redeem(
            tokens,
            |record| issuer(record).is_some(),
            |record| {
                if let Some(stripe) = issuer(record) {
                    let ChargeRecord { charge, tokens, .. } = *record;
                    let refund = Refund { charge, tokens, is_exact: self.inner.settles_exactly };
                    stripe.refund(&self.inner.time, refund);
                }
            },
        );
        self.inner.waiters.wake_next(0, &());
    }

    /// Each part goes to the stripe that owes least, so that none admits while the whole is in debt.
    fn overdraw(&self, _key: &K, mut cost: u64) {
        let (time, share) = (&self.inner.time, cost.div_ceil(self.stripes.len().max(1) as u64));
        while cost > 0
            && let Some(fullest) = self.stripes.iter().min_by_key(|it| it.level(time).debt())
        {
            fullest.overdraw(time, Tokens::whole(share.min(cost)));
            cost -= share.min(cost);
        }
    }

    fn settle_records(&self, key: &K, taken: u64, actual: u64, records: &mut ChargeRecords) -> u64 {
        settle_alone(self, key, taken, actual, records, self.inner.settles_exactly)
    }

    fn line_up(&self, _key: &K, cost: u64, positions: &mut Positions) {
        self.inner.waiters.line_up(0, &(), cost, positions, &|it| self.peek_alone(it));
    }
}

impl fmt::Debug for StripedLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StripedLimiter")
            .field("quota", &self.inner.quota)
            .field("stripes", &self.stripes.len())
            .finish()
    }
}
