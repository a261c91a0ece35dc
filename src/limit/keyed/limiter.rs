//! The keyed limiter, and its calls that decide.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use super::keys::{KeyCall, Keys};
use super::overflow::Overflow;
use crate::AsKey;
use crate::limit::algorithm::Attempt;
use crate::limit::decision::DecisionParts;
use crate::limit::engine::{Engine, settle_alone};
use crate::limit::options::LimitOptions;
use crate::limit::queue::{Positions, RateWaiters};
use crate::limit::refund::{ChargeRecords, RefundTracker};
use crate::limit::state::{ConfigVersion, Decider, LimitSettings};
use crate::limit::stats::DecisionCounts;
use crate::limit::{Algorithm, Decision, LimiterStats, Quota, RateLimit};
use crate::table::DefaultHashBuilder;

const RESET_COUNTERS: usize = if crate::sync::MODEL { 1 } else { 1024 };

/// One limit for each key, with at most `max_keys` entries.
///
/// It makes room as new keys come, and reclaims only entries that owe nothing, so a flood of new
/// keys never frees a throttled one. Keys that do not fit are handled as [`Overflow`] says. Clones
/// share their state.
///
/// ```
/// use millpond::{KeyedLimiter, Limiter, Quota};
///
/// let per_user: KeyedLimiter<String> = Limiter::builder(Quota::per_minute(1)).build_keyed(100_000)?;
/// assert!(per_user.try_acquire("alice").is_allowed());
/// assert!(!per_user.try_acquire("alice").is_allowed());
/// assert!(per_user.try_acquire("bob").is_allowed());
/// # Ok::<(), millpond::BuildError>(())
/// ```
pub struct KeyedLimiter<K, S = DefaultHashBuilder> {
    pub(super) inner: Arc<KeyedInner<K, S>>,
    /// The quota that this handle's calls bring.
    pub(super) brought: Option<Arc<ConfigVersion>>,
    /// It brings no quota and counts nothing, so calls may take the fast path.
    pub(super) is_plain: bool,
}

pub(super) struct KeyedInner<K, S> {
    pub(super) keys: Keys<K, S>,
    pub(super) refunds: RefundTracker,
    pub(super) waiters: RateWaiters<K>,
    counts: DecisionCounts,
}

impl<K, S> KeyedLimiter<K, S>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    S: BuildHasher,
{
    pub(in crate::limit) fn new(
        settings: LimitSettings,
        options: &LimitOptions,
        max_keys: usize,
        overflow: Overflow,
        hasher: S,
    ) -> Self {
        let inner = KeyedInner {
            waiters: RateWaiters::new(settings.time.clone(), options.max_waiters),
            keys: Keys::new(settings, max_keys, overflow, hasher),
            refunds: RefundTracker::new(RESET_COUNTERS, options.settles_exactly),
            counts: DecisionCounts::new(options.has_stats),
        };
        Self { inner: Arc::new(inner), brought: None, is_plain: !options.has_stats }
    }

    /// Takes one token from the key, if it has one.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn try_acquire<Q: AsKey<K> + ?Sized>(&self, key: &Q) -> Decision {
        self.try_acquire_n(key, 1)
    }

    /// Takes `cost` tokens from the key, or none. A cost of 0 always passes.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn try_acquire_n<Q: AsKey<K> + ?Sized>(&self, key: &Q, cost: u64) -> Decision {
        let KeyedInner { keys, waiters, .. } = &*self.inner;
        let hash = keys.table.hash(key);
        if self.is_plain && waiters.is_empty() {
            let found = keys.table.find(
                hash,
                key,
                #[inline(always)]
                |state| keys.take_known(state, cost),
            );
            match found {
                Some(Some(decision)) => return decision,
                None => return self.take_new(key, hash, cost).join(),
                Some(None) => {}
            }
        }
        self.take_general(key, cost).join()
    }

    /// Whether one token would pass. Takes nothing, and makes no entry.
    pub fn peek<Q: AsKey<K> + ?Sized>(&self, key: &Q) -> Decision {
        self.peek_n(key, 1)
    }

    /// Whether `cost` would pass. Takes nothing, and makes no entry.
    pub fn peek_n<Q: AsKey<K> + ?Sized>(&self, key: &Q, cost: u64) -> Decision {
        self.attempt(key, Attempt::peek(cost), None)
    }

    /// The keys that are in debt or locked out, in no order, each with what [`peek`](Self::peek)
    /// says. It walks every entry, while other calls go on. Keys that share an overflow budget
    /// are not known.
    pub fn debtors(&self) -> Vec<(K, Decision)> {
        let peek = |state: Decider<'_>| Some(state.attempt(Attempt::peek(1))?.decision);
        let peeked = self.inner.keys.on_each_entry(peek);
        peeked.filter(|(_, decision)| !decision.reset_after().is_zero()).collect()
    }

    /// How many keys have an entry. Some of them may owe nothing.
    pub fn len(&self) -> usize {
        self.inner.keys.room.count.len()
    }

    /// Whether no key has an entry.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(super) fn call<'a, Q: Hash + ?Sized>(&'a self, key: &'a Q) -> KeyCall<'a, Q> {
        KeyCall { key, hash: self.inner.keys.table.hash(key), brought: self.brought.as_ref() }
    }

    #[cold]
    #[inline(never)]
    fn take_new<Q: AsKey<K> + ?Sized>(&self, key: &Q, hash: u64, cost: u64) -> DecisionParts {
        self.inner.keys.take_new(&KeyCall { key, hash, brought: None }, cost).into()
    }

    #[cold]
    #[inline(never)]
    fn take_general<Q: AsKey<K> + ?Sized>(&self, key: &Q, cost: u64) -> DecisionParts {
        self.attempt(key, Attempt::take(cost), None).into()
    }

    pub(super) fn peek_alone<Q: AsKey<K> + ?Sized>(
        &self,
        key: &Q,
        attempt: Attempt,
    ) -> (Decision, Quota) {
        (self.inner.keys.decide(&self.call(key), attempt).decision, self.quota())
    }

    fn attempt<Q: AsKey<K> + ?Sized>(
        &self,
        key: &Q,
        attempt: Attempt,
        mut records: Option<&mut ChargeRecords>,
    ) -> Decision {
        let (KeyedInner { keys, refunds, waiters, .. }, call) = (&*self.inner, self.call(key));
        let peek = |attempt| self.peek_alone(key, attempt);
        if !waiters.is_empty()
            && let Some(denial) = waiters.hold_back(call.hash, key, attempt, &peek)
        {
            self.inner.counts.count(attempt, &denial);
            return denial;
        }
        let decide = || keys.decide(&call, attempt);
        let decision = refunds.record(call.hash, attempt.cost, records.as_deref_mut(), decide);
        if let Some(records) = records.filter(|_| decision.is_allowed()) {
            records.keep_key(|| key.to_key());
        }
        self.inner.counts.count(attempt, &decision);
        decision
    }
}

impl<K, S> KeyedLimiter<K, S> {
    /// The quota in force, or the one that this handle [brings](Self::with_quota).
    pub fn quota(&self) -> Quota {
        self.config().quota
    }

    /// The algorithm in force.
    pub fn algorithm(&self) -> Algorithm {
        self.config().algorithm
    }

    /// What the limiter has decided, if it was built with [`stats`](crate::LimiterBuilder::stats).
    pub fn stats(&self) -> Option<LimiterStats> {
        self.inner.counts.sum()
    }

    fn config(&self) -> crate::limit::algorithm::Config {
        self.brought.as_ref().map_or_else(|| self.inner.keys.settings.config(), |it| it.config)
    }
}

impl<K, S, Q> RateLimit<Q> for KeyedLimiter<K, S>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    S: BuildHasher + Send + Sync,
    Q: AsKey<K> + ?Sized,
{
}

impl<K, S, Q> Engine<Q> for KeyedLimiter<K, S>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    S: BuildHasher + Send + Sync,
    Q: AsKey<K> + ?Sized,
{
    fn request(&self, key: &Q, attempt: Attempt, records: Option<&mut ChargeRecords>) -> Decision {
        self.attempt(key, attempt, records)
    }

    fn give_back(&self, key: &Q, tokens: u64, records: &mut ChargeRecords) {
        let KeyedInner { keys, refunds, waiters, .. } = &*self.inner;
        let call = KeyCall { brought: None, ..self.call(key) };
        if records.may_be_for(|kept: &K| key.equivalent(kept)) {
            refunds.refund(call.hash, tokens, records, |refund| _ = keys.on_entry(&call, refund));
        }
        waiters.wake_next(call.hash, key);
    }

    fn overdraw(&self, key: &Q, cost: u64) {
        self.inner.keys.on_entry_or_budget(&self.call(key), |state| state.overdraw(cost));
    }

    fn settle_records(&self, key: &Q, taken: u64, actual: u64, records: &mut ChargeRecords) -> u64 {
        settle_alone(self, key, taken, actual, records, self.inner.refunds.is_exact())
    }

    fn line_up(&self, key: &Q, cost: u64, positions: &mut Positions) {
        self.inner
            .waiters
            .line_up(self.call(key).hash, key, cost, positions, &|it| self.peek_alone(key, it));
    }
}

impl<K, S> Clone for KeyedLimiter<K, S> {
    fn clone(&self) -> Self {
        Self { inner: Arc::clone(&self.inner), brought: self.brought.clone(), ..*self }
    }
}

impl<K, S> fmt::Debug for KeyedLimiter<K, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyedLimiter")
            .field("quota", &self.quota())
            .field("algorithm", &self.algorithm())
            .finish_non_exhaustive()
    }
}
