//! One limit for everything that passes.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::algorithm::Attempt;
use super::decision::DecisionParts;
use super::engine::{Engine, settle_alone};
use super::options::LimitOptions;
use super::queue::{Positions, RateWaiters};
use super::refund::{ChargeRecords, RefundTracker};
#[cfg(feature = "serde")]
use super::snapshot::{LimiterSnapshot, SavedState};
use super::state::{Decider, LimitSettings, StateWord};
use super::stats::DecisionCounts;
use super::{Algorithm, ChangeError, Decision, LimiterStats, Quota};
#[cfg(feature = "serde")]
use crate::RestoreError;
use crate::clock::nanos;

const NEVER_DEAD: &str = "only a key's entry is ever reclaimed or moved";

/// One limit for everything that passes. Clones share their state.
///
/// ```
/// use millpond::{Algorithm, Limiter, Quota};
///
/// let limiter = Limiter::builder(Quota::per_minute(2)).algorithm(Algorithm::SlidingLog).build()?;
/// assert!(limiter.try_acquire_n(2).is_allowed());
/// assert!(!limiter.try_acquire().is_allowed());
/// # Ok::<(), millpond::BuildError>(())
/// ```
#[derive(Clone)]
pub struct Limiter {
    inner: Arc<LimiterInner>,
}

struct LimiterInner {
    word: CachePadded<StateWord>,
    settings: LimitSettings,
    refunds: RefundTracker,
    waiters: RateWaiters,
    counts: DecisionCounts,
}

impl Limiter {
    pub(super) fn new(settings: LimitSettings, options: &LimitOptions) -> Self {
        let inner = LimiterInner {
            word: CachePadded::default(),
            waiters: RateWaiters::new(settings.time.clone(), options.max_waiters),
            settings,
            refunds: RefundTracker::new(1, options.settles_exactly),
            counts: DecisionCounts::new(options.has_stats),
        };
        Self { inner: Arc::new(inner) }
    }

    /// Takes one token, if there is one.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn try_acquire(&self) -> Decision {
        self.try_acquire_n(1)
    }

    /// Takes `cost` tokens, or none. A cost of 0 always passes.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn try_acquire_n(&self, cost: u64) -> Decision {
        let LimiterInner { word, settings, waiters, counts, .. } = &*self.inner;
        if waiters.is_empty()
            && !counts.is_on()
            && let Some(decision) = Decider::own(settings, &**word).take_fast(cost)
        {
            return decision;
        }
        self.take_general(cost).join()
    }

    /// Whether one token would pass. Takes nothing.
    pub fn peek(&self) -> Decision {
        self.peek_n(1)
    }

    /// Forgives the debt and ends a lockout or pause. Earlier receipts become worthless.
    pub fn reset(&self) {
        self.inner.refunds.reset(0, |is_refund_running| _ = self.state().reset(is_refund_running));
        self.wake_waiters();
    }

    /// Denies everything for this long, as an upstream's `Retry-After` asks. Waiters wait for its
    /// end, and decisions say that they are [locked out](Decision::is_locked_out). A pause never
    /// shortens an earlier one, and [`reset`](Self::reset) ends it.
    ///
    /// # Errors
    /// None today. A keyed limiter's [`pause`](crate::KeyedLimiter::pause) can fail.
    pub fn pause(&self, duration: Duration) -> Result<(), ChangeError> {
        self.state().pause(nanos(duration));
        self.wake_waiters();
        Ok(())
    }

    /// Changes the quota while traffic flows.
    ///
    /// The tokens that are owed carry over, up to the whole of the new quota. What does not fit is
    /// remembered, so lowering a quota and raising it again forgives nothing. Receipts from before
    /// the change become worthless, and waiters go at the new pace. Setting the quota that is in
    /// force changes nothing.
    ///
    /// # Errors
    /// If the limiter is not [adjustable](crate::LimiterBuilder::adjustable) or the quota cannot
    /// work.
    pub fn set_quota(&self, quota: Quota) -> Result<(), ChangeError> {
        self.change(quota, None)
    }

    /// Changes the algorithm and the quota together, as [`set_quota`](Self::set_quota) does.
    ///
    /// # Errors
    /// If the limiter is not [adjustable](crate::LimiterBuilder::adjustable) or the quota cannot
    /// work.
    pub fn set_algorithm(&self, algorithm: Algorithm, quota: Quota) -> Result<(), ChangeError> {
        self.change(quota, Some(algorithm))
    }

    /// The quota in force.
    pub fn quota(&self) -> Quota {
        self.inner.settings.config().quota
    }

    /// The algorithm in force.
    pub fn algorithm(&self) -> Algorithm {
        self.inner.settings.config().algorithm
    }

    /// What the limiter has decided, if it was built with [`stats`](crate::LimiterBuilder::stats).
    pub fn stats(&self) -> Option<LimiterStats> {
        self.inner.counts.sum()
    }

    /// The debt and any lockout or pause, for [`restore`](Self::restore) after a restart.
    #[cfg(feature = "serde")]
    pub fn snapshot(&self) -> LimiterSnapshot {
        let saved = SavedState::of(self.state(), &self.inner.settings.time);
        LimiterSnapshot::without_keys(saved)
    }

    /// Adds a snapshot's debt to what is here, and never forgives any.
    ///
    /// The debt has drained since the snapshot as it would have under its own quota. The rest is
    /// carried over as by [`set_quota`](Self::set_quota), so the quota and the algorithm may differ.
    ///
    /// # Errors
    /// If the snapshot has another version or is damaged. Nothing is changed then.
    #[cfg(feature = "serde")]
    pub fn restore(&self, snapshot: LimiterSnapshot) -> Result<(), RestoreError> {
        snapshot.check()?;
        let time = &self.inner.settings.time;
        let unpaid = snapshot.keys().iter().filter_map(|((), saved)| saved.unless_paid(time));
        unpaid.for_each(|balance_at| _ = self.state().add(balance_at));
        self.wake_waiters();
        Ok(())
    }

    #[inline(always)]
    fn state(&self) -> Decider<'_> {
        Decider::own(&self.inner.settings, &*self.inner.word)
    }

    #[cold]
    #[inline(never)]
    fn take_general(&self, cost: u64) -> DecisionParts {
        let LimiterInner { word, settings, waiters, counts, .. } = &*self.inner;
        if waiters.is_empty()
            && !counts.is_on()
            && let Some(decision) = Decider::take_boxed(settings, (&**word).into(), cost)
        {
            return decision;
        }
        self.attempt(Attempt::take(cost), None).into()
    }

    fn attempt(&self, attempt: Attempt, records: Option<&mut ChargeRecords>) -> Decision {
        let LimiterInner { refunds, waiters, counts, .. } = &*self.inner;
        if !waiters.is_empty()
            && let Some(denial) = waiters.hold_back(0, &(), attempt, &|it| self.peek_alone(it))
        {
            counts.count(attempt, &denial);
            return denial;
        }
        let decide = || self.state().attempt(attempt).expect(NEVER_DEAD);
        let decision = refunds.record(0, attempt.cost, records, decide);
        counts.count(attempt, &decision);
        decision
    }

    fn peek_alone(&self, attempt: Attempt) -> (Decision, Quota) {
        (self.state().attempt(attempt).expect(NEVER_DEAD).decision, self.quota())
    }

    fn wake_waiters(&self) {
        self.inner.waiters.wake_key(0, &(), &|it| self.peek_alone(it));
    }

    fn change(&self, quota: Quota, algorithm: Option<Algorithm>) -> Result<(), ChangeError> {
        if self.inner.settings.change(quota, algorithm)? {
            self.inner.settings.forget_old_versions(|| _ = self.state().catch_up());
            self.wake_waiters();
        }
        Ok(())
    }
}

impl<K: ?Sized> Engine<K> for Limiter {
    fn request(&self, _key: &K, attempt: Attempt, records: Option<&mut ChargeRecords>) -> Decision {
        self.attempt(attempt, records)
    }

    fn give_back(&self, _key: &K, tokens: u64, records: &mut ChargeRecords) {
        self.inner.refunds.refund(0, tokens, records, |refund| _ = refund(self.state()));
        self.inner.waiters.wake_next(0, &());
    }

    fn overdraw(&self, _key: &K, cost: u64) {
        self.state().overdraw(cost);
    }

    fn settle_records(&self, key: &K, taken: u64, actual: u64, records: &mut ChargeRecords) -> u64 {
        settle_alone(self, key, taken, actual, records, self.inner.refunds.is_exact())
    }

    fn line_up(&self, _key: &K, cost: u64, positions: &mut Positions) {
        self.inner.waiters.line_up(0, &(), cost, positions, &|it| self.peek_alone(it));
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limiter")
            .field("quota", &self.quota())
            .field("algorithm", &self.algorithm())
            .finish_non_exhaustive()
    }
}
