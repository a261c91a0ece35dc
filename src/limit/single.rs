//! One limit for everything that passes.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::algorithm::{Attempt, Charge, Config, Terms};
use super::builder::Parts;
use super::engine::{Engine, Protection};
use super::receipt::{Amount, Charges};
#[cfg(feature = "serde")]
use super::snapshot::LimiterSnapshot;
use super::state::{Decider, FoundWord, Settings, StateWord, Version};
use super::wait::{Positions, RateWaiters};
use super::{Algorithm, BuildError, ChangeError, Decision, LimiterStats, Quota};
#[cfg(feature = "serde")]
use crate::RestoreError;
use crate::clock::nanos;
use crate::debug::debug_fields;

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
    /// This is what the limiter was built with. A later quota is in the state, as a key's own is.
    first: Version,
    settings: Settings,
    waiters: RateWaiters,
}

impl Limiter {
    pub(super) fn new(Parts { settings, config, waiters }: Parts) -> Self {
        let (word, first) = (CachePadded::default(), Version::first(config));
        Self { inner: Arc::new(LimiterInner { word, first, settings, waiters }) }
    }

    /// Takes one token, if there is one.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn try_acquire(&self) -> Decision {
        self.try_acquire_n(1)
    }

    /// Takes `cost` tokens, or none. A cost of 0 always passes.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn try_acquire_n(&self, cost: u64) -> Decision {
        self.attempt(Attempt::take(cost), None)
    }

    /// Whether one token would pass. Takes nothing.
    pub fn peek(&self) -> Decision {
        self.peek_n(1)
    }

    /// Forgives the debt and ends a lockout or pause. Earlier receipts become worthless.
    pub fn reset(&self) {
        self.state().reset();
        self.wake_waiters();
    }

    /// Denies everything for this long, as an upstream's `Retry-After` asks. Waiters wait for its
    /// end, and decisions say that they are [locked out](Decision::is_locked_out). A pause never
    /// shortens an earlier one, and [`reset`](Self::reset) ends it.
    pub fn pause(&self, duration: Duration) {
        self.state().pause(nanos(duration));
        self.wake_waiters();
    }

    /// Changes the quota while traffic flows.
    ///
    /// The tokens that are owed carry over, up to the whole of the new quota. What does not fit is
    /// set aside, so lowering a quota and raising it again forgives nothing. Receipts from before
    /// the change become worthless, and waiters go at the new pace. Setting the quota that is in
    /// force changes nothing.
    ///
    /// # Errors
    /// If the quota cannot work.
    pub fn set_quota(&self, quota: Quota) -> Result<(), ChangeError> {
        self.change(|algorithm| Terms::implied(quota, algorithm))
    }

    /// Changes the algorithm and the quota together, as [`set_quota`](Self::set_quota) does.
    ///
    /// # Errors
    /// If the quota cannot work.
    pub fn set_algorithm(&self, algorithm: Algorithm, quota: Quota) -> Result<(), ChangeError> {
        self.change(|_| Terms { quota, algorithm })
    }

    /// The quota in force.
    pub fn quota(&self) -> Quota {
        self.state().config().quota
    }

    /// The algorithm in force.
    pub fn algorithm(&self) -> Algorithm {
        self.state().config().algorithm
    }

    /// What the limiter has decided, if it was built with [`stats`](crate::LimiterBuilder::stats).
    pub fn stats(&self) -> Option<LimiterStats> {
        self.inner.settings.counts.sum()
    }

    /// The debt and any lockout or pause, for [`restore`](Self::restore) after a restart.
    #[cfg(feature = "serde")]
    pub fn snapshot(&self) -> LimiterSnapshot {
        let (debt, now, _) = self.state().debt().expect(NEVER_DEAD);
        LimiterSnapshot::without_keys(&debt, nanos(self.inner.settings.time.unix(now)))
    }

    /// Adds a snapshot's debt to what is here, and never forgives any.
    ///
    /// The debt has drained since the snapshot as it would have under its own quota. The rest is
    /// carried over as by [`set_quota`](Self::set_quota), so the quota and the algorithm may differ.
    ///
    /// # Errors
    /// If the snapshot is damaged or of a later version. Nothing is changed then.
    #[cfg(feature = "serde")]
    pub fn restore(&self, snapshot: LimiterSnapshot) -> Result<(), RestoreError> {
        snapshot.check()?;
        snapshot
            .unpaid(&self.inner.settings.time)
            .for_each(|debt_at| _ = self.state().add(debt_at));
        self.wake_waiters();
        Ok(())
    }

    #[inline]
    fn state(&self) -> Decider<'_> {
        let LimiterInner { word, first, settings, .. } = &*self.inner;
        Decider::new(settings, word, first)
    }

    /// Every request comes through here: past the waiters, to the state, and into the counts.
    #[inline(always)]
    fn attempt(&self, attempt: Attempt, charges: Option<&mut Charges>) -> Decision {
        let LimiterInner { settings, waiters, .. } = &*self.inner;
        if !waiters.is_empty()
            && let Some(denial) =
                waiters.hold_back(0, &(), attempt, &|it| self.peek_alone(it), &settings.counts)
        {
            return denial.join();
        }
        let mut charge = None;
        let decided = self.state().attempt(attempt, charges.is_some().then_some(&mut charge));
        let decision = decided.expect(NEVER_DEAD);
        if let Some((charges, charge)) = charges.zip(charge) {
            self.record(&(), charge, attempt.cost, charges);
        }
        settings.counts.count(attempt, &decision);
        decision
    }

    /// Says what a request would be told if nobody waited, and under which quota.
    fn peek_alone(&self, attempt: Attempt) -> (Decision, Quota) {
        (self.state().attempt(attempt, None).expect(NEVER_DEAD), self.quota())
    }

    fn wake_waiters(&self) {
        self.inner.waiters.wake_key(0, &(), &|attempt| self.peek_alone(attempt));
    }

    /// One CAS changes the terms and moves the debt.
    fn change(&self, choose: impl Fn(Algorithm) -> Terms) -> Result<(), ChangeError> {
        let LimiterInner { first, settings, .. } = &*self.inner;
        let changed = self.state().assign(|old| {
            let config = Config::for_change(choose(old.algorithm), &settings.time)?;
            Ok::<_, BuildError>((config.terms() != first.config.terms()).then_some(config))
        });
        changed.expect(NEVER_DEAD)?;
        self.wake_waiters();
        Ok(())
    }
}

impl<K: ?Sized> Engine<K> for Limiter {
    #[inline]
    fn request(&self, _key: &K, attempt: Attempt, charges: Option<&mut Charges>) -> Decision {
        self.attempt(attempt, charges)
    }

    #[inline]
    fn find<'a: 'b, 'b>(
        &'a self,
        _key: &K,
        cost: u64,
        _: &'b mut Protection<'a>,
        found: &mut Option<FoundWord<'b>>,
    ) {
        *found = self.state().found_word(cost).filter(|_| self.inner.waiters.is_empty());
    }

    #[inline]
    fn record(&self, _key: &K, charge: Charge, tokens: u64, charges: &mut Charges) {
        charges.push((self.inner.settings.id, 0), (), charge, tokens);
    }

    fn give_back(&self, _key: &K, amount: Amount, charges: &mut Charges) {
        if let Some(refund) = charges.redeem((self.inner.settings.id, 0), |()| true, amount) {
            self.state().refund(refund);
            self.inner.waiters.wake_next(0, &());
        }
    }

    fn overdraw(&self, _key: &K, cost: u64) -> bool {
        self.state().overdraw(cost).is_some()
    }

    fn line_up(&self, _key: &K, cost: u64, positions: &mut Positions) {
        self.inner.waiters.line_up(0, &(), cost, positions, &|it| self.peek_alone(it));
    }
}

debug_fields!(Limiter, |it| { quota: it.quota(), algorithm: it.algorithm() });
