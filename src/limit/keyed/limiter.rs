//! The keyed limiter, and its calls that decide.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use super::budgets::Overflow;
use super::handle::Handle;
use super::keys::{KeyCall, Keys};
use crate::AsKey;
use crate::limit::algorithm::{Attempt, Charge, Config, Refund};
use crate::limit::decision::DecisionParts;
use crate::limit::engine::{Engine, Found, Protection};
use crate::limit::parts::Parts;
use crate::limit::receipt::{Amount, Charges};
use crate::limit::wait::{Positions, RateWaiters};
use crate::limit::{Algorithm, Decision, LimiterStats, Quota, RateLimit};
use crate::table::DefaultHashBuilder;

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
    pub(super) inner: Handle<KeyedInner<K, S>>,
    /// The quota that this handle's calls bring.
    pub(super) plan: Option<Arc<Config>>,
}

/// What a decision reads comes first.
#[repr(C)]
pub(super) struct KeyedInner<K, S> {
    pub(super) waiters: RateWaiters<K>,
    pub(super) keys: Keys<K, S>,
}

impl<K, S> KeyedLimiter<K, S>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    S: BuildHasher,
{
    pub(in crate::limit) fn new(
        Parts { settings, config, waiters }: Parts<K>,
        max_keys: usize,
        overflow: Option<Overflow>,
        hasher: S,
    ) -> Self {
        let keys = Keys::new(settings, config, max_keys, overflow, hasher);
        Self { inner: Handle::new(KeyedInner { waiters, keys }), plan: None }
    }

    /// Takes one token from the key, if it has one.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn try_acquire<Q: AsKey<K> + ?Sized>(&self, key: &Q) -> Decision {
        self.try_acquire_n(key, 1)
    }

    /// Takes `cost` tokens from the key, or none. A cost of 0 always passes.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn try_acquire_n<Q: AsKey<K> + ?Sized>(&self, key: &Q, cost: u64) -> Decision {
        self.attempt(key, Attempt::take(cost), None)
    }

    /// Whether one token would pass. Takes nothing, and makes no entry.
    pub fn peek<Q: AsKey<K> + ?Sized>(&self, key: &Q) -> Decision {
        self.peek_n(key, 1)
    }

    /// Whether `cost` would pass. Takes nothing, and makes no entry.
    pub fn peek_n<Q: AsKey<K> + ?Sized>(&self, key: &Q, cost: u64) -> Decision {
        self.attempt(key, Attempt::peek(cost), None)
    }

    /// The keys that are in debt or locked out, in no order, each with what one more token would be
    /// told under the plan that it last brought. It walks every entry, while other calls go on. Keys
    /// that share a budget are not known.
    pub fn debtors(&self) -> Vec<(K, Decision)> {
        self.debtors_at(1)
    }

    /// The debtors, each with what this cost would be told.
    pub(crate) fn debtors_at(&self, cost: u64) -> Vec<(K, Decision)> {
        let peeked = self.inner.keys.on_each_entry(|state| state.peek_as_last_called(cost));
        peeked.filter(|(_, decision)| !decision.reset_after().is_zero()).collect()
    }

    /// How many keys have an entry. Some of them may owe nothing.
    pub fn len(&self) -> usize {
        self.inner.keys.entries.room.count.len()
    }

    /// Whether no key has an entry.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// This limiter's part of the charges of a composition.
    #[cfg(feature = "rules")]
    pub(crate) fn receipt_from(
        &self,
        charges: &mut Charges,
        cost: u64,
        decision: Decision,
    ) -> crate::Receipt {
        charges.split_off(self.inner.keys.settings.id, cost, decision)
    }

    #[inline(always)]
    pub(super) fn call<'a, Q: Hash + ?Sized>(&'a self, key: &'a Q) -> KeyCall<'a, Q> {
        self.inner.keys.call(key, self.plan.as_deref())
    }

    /// Every request comes through here: past the waiters, to its state, and into the counts.
    #[inline(always)]
    fn attempt<Q: AsKey<K> + ?Sized>(
        &self,
        key: &Q,
        attempt: Attempt,
        charges: Option<&mut Charges>,
    ) -> Decision {
        let (KeyedInner { keys, waiters }, call) = (&*self.inner, self.call(key));
        if !waiters.is_empty()
            && let Some(denial) = self.hold_back(key, attempt)
        {
            return denial.join();
        }
        let (hash, mut charge) = (call.hash, None);
        let decision = keys.decide(call, attempt, charges.is_some().then_some(&mut charge));
        if let Some((charges, charge)) = charges.zip(charge) {
            charges.push((keys.settings.id, hash), || key.to_key(), charge, attempt.cost);
        }
        keys.settings.counts.count(attempt, &decision);
        decision
    }

    #[inline(never)]
    fn refund_in_loop<Q: AsKey<K> + ?Sized>(&self, key: &Q, refund: Refund) {
        self.inner.keys.on_entry(&self.call(key), |state| state.refund(refund));
    }

    #[cold]
    #[inline(never)]
    fn hold_back<Q: AsKey<K> + ?Sized>(&self, key: &Q, attempt: Attempt) -> Option<DecisionParts> {
        let peek = |attempt| self.peek_alone(key, attempt);
        let denial = self.inner.waiters.hold_back(self.call(key).hash, key, attempt, &peek)?;
        self.inner.keys.settings.counts.count(attempt, &denial);
        Some(denial.into())
    }

    /// What the key would be told if nobody waited, and under which quota.
    pub(super) fn peek_alone<Q: AsKey<K> + ?Sized>(
        &self,
        key: &Q,
        attempt: Attempt,
    ) -> (Decision, Quota) {
        let (keys, call) = (&self.inner.keys, self.call(key));
        let quota = keys.on_entry(&call, |state| Some(state.config().quota));
        (keys.decide(call, attempt, None), quota.unwrap_or_else(|| self.quota()))
    }

    pub(super) fn wake_all(&self) {
        self.inner.waiters.wake_all(&|key, attempt| self.peek_alone(key, attempt));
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
        self.inner.keys.settings.counts.sum()
    }

    fn config(&self) -> Config {
        self.plan.as_deref().copied().unwrap_or_else(|| self.inner.keys.entries.table.config())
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
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn request(&self, key: &Q, attempt: Attempt, charges: Option<&mut Charges>) -> Decision {
        self.attempt(key, attempt, charges)
    }

    #[inline]
    fn find<'a: 'b, 'b>(
        &'a self,
        key: &Q,
        protection: &'b mut Protection<'a>,
    ) -> Option<Found<'b>> {
        let (KeyedInner { keys, waiters }, call) = (&*self.inner, self.call(key));
        let hazard = protection.0.get_or_insert_with(|| keys.entries.table.hazard());
        let state =
            keys.entries.table.find(call.hash, key, hazard).filter(|_| waiters.is_empty())?;
        let has_terms = call.plan.is_none_or(|plan| plan.is_equivalent(&state.version.config));
        has_terms.then_some(Found { settings: &keys.settings, state })
    }

    fn record(&self, key: &Q, charge: Charge, tokens: u64, charges: &mut Charges) {
        let payer = (self.inner.keys.settings.id, self.call(key).hash);
        charges.push(payer, || key.to_key(), charge, tokens);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn give_back(&self, key: &Q, amount: Amount, charges: &mut Charges) {
        let call = self.call(key);
        let payer = (self.inner.keys.settings.id, call.hash);
        if let Some(refund) = charges.redeem(payer, |kept: &K| key.equivalent(kept), amount) {
            let refunded = self.inner.keys.in_one_round(
                &call,
                #[inline(always)]
                |view| view.refund(refund),
            );
            refunded.unwrap_or_else(|| self.refund_in_loop(key, refund));
            self.inner.waiters.wake_next(call.hash, key);
        }
    }

    fn overdraw(&self, key: &Q, cost: u64) -> bool {
        let (keys, call) = (&self.inner.keys, &self.call(key));
        keys.in_one_round(
            call,
            #[inline(always)]
            |view| view.overdraw(cost),
        )
        .is_some()
            || keys.on_entry_or_budget(call, |state| state.overdraw(cost))
    }

    fn line_up(&self, key: &Q, cost: u64, positions: &mut Positions) {
        let peek = |attempt| self.peek_alone(key, attempt);
        self.inner.waiters.line_up(self.call(key).hash, key, cost, positions, &peek);
    }
}

impl<K, S> Clone for KeyedLimiter<K, S> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), plan: self.plan.clone() }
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
