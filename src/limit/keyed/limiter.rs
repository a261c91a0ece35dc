//! The keyed limiter, and its calls that decide.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use super::budgets::{Budgets, Overflow};
use super::call::KeyCall;
use super::table::KeyTable;
use crate::AsKey;
use crate::debug::debug_fields;
use crate::limit::algorithm::{Attempt, Charge, Config};
use crate::limit::builder::Parts;
use crate::limit::engine::{Engine, Protection};
use crate::limit::receipt::{Amount, Charges};
use crate::limit::state::{Decider, FoundWord};
use crate::limit::striped_arc::StripedArc;
use crate::limit::wait::{Positions, RateWaiters};
use crate::limit::{Algorithm, Decision, LimiterStats, Quota, RateLimit, Receipt};
use crate::sync::AtomicU64;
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
    pub(super) keys: StripedArc<Keys<K, S>>,
    /// This handle's calls bring this quota.
    pub(super) plan: Option<Config>,
}

/// All handles share this. What a decision reads comes first.
#[repr(C)]
pub(super) struct Keys<K, S> {
    pub(super) waiters: RateWaiters<K>,
    pub(super) table: KeyTable<K, S>,
    pub(super) budgets: Budgets,
    /// Every plan needs the latest version's algorithm, which is here below that version's number.
    pub(super) algorithm: AtomicU64,
    /// This is the latest version's capacity. It only spares new keys a look that finds nothing.
    pub(super) capacity: AtomicU64,
    /// Every state has been moved to the version with this number.
    pub(super) complete: AtomicU64,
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
        let keys = StripedArc::new(Arc::new(Keys {
            waiters,
            budgets: Budgets::new(overflow, config, &settings.time),
            table: KeyTable::new(settings, config, max_keys, hasher),
            algorithm: AtomicU64::new(config.algorithm as u64),
            capacity: AtomicU64::new(config.capacity()),
            complete: AtomicU64::new(0),
        }));
        Self { keys, plan: None }
    }

    /// Takes one token from the key, if it has one.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn try_acquire<Q: AsKey<K> + ?Sized>(&self, key: &Q) -> Decision {
        self.try_acquire_n(key, 1)
    }

    /// Takes `cost` tokens from the key, or none. A cost of 0 always passes.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn try_acquire_n<Q: AsKey<K> + ?Sized>(&self, key: &Q, cost: u64) -> Decision {
        self.call(key).request(Attempt::take(cost), None)
    }

    /// Whether one token would pass. Takes nothing, and makes no entry.
    pub fn peek<Q: AsKey<K> + ?Sized>(&self, key: &Q) -> Decision {
        self.peek_n(key, 1)
    }

    /// Whether `cost` would pass. Takes nothing, and makes no entry.
    pub fn peek_n<Q: AsKey<K> + ?Sized>(&self, key: &Q, cost: u64) -> Decision {
        self.call(key).request(Attempt::peek(cost), None)
    }

    /// The keys that are in debt or locked out, in no order, each with what one more token would be
    /// told under the plan that it last brought. It walks every entry, while other calls go on. Keys
    /// that share a budget are not known.
    pub fn debtors(&self) -> Vec<(K, Decision)> {
        self.debtors_at(1)
    }

    /// Lists the debtors, each with what this cost would be told.
    pub(crate) fn debtors_at(&self, cost: u64) -> Vec<(K, Decision)> {
        let peeked = self.on_each_entry(|state| state.peek_as_last_called(cost));
        peeked.filter(|(_, decision)| !decision.reset_after().is_zero()).collect()
    }

    /// How many keys have an entry. Some of them may owe nothing.
    pub fn len(&self) -> usize {
        self.keys.table.room.count.len()
    }

    /// Whether no key has an entry.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Takes this key's part out of the charges of a composition.
    #[cfg(feature = "rules")]
    pub(crate) fn receipt_from(
        &self,
        key: &K,
        charges: &mut Charges,
        cost: u64,
        decision: Decision,
    ) -> Receipt {
        let payer = self.call(key).payer();
        let charge =
            charges.redeem(payer, |kept| key == kept, Amount::Rollback).map(|it| it.charge);
        Receipt { decision, cost, charges: Charges::of_one(payer, || key.clone(), charge, cost) }
    }

    #[inline]
    pub(super) fn call<'a, Q: AsKey<K> + ?Sized>(&'a self, key: &'a Q) -> KeyCall<'a, K, S, Q> {
        KeyCall::new(&self.keys, key, self.plan.as_ref())
    }

    /// Runs `operation` on every entry that lasts throughout, and gives what comes of it.
    pub(super) fn on_each_entry<R>(
        &self,
        operation: impl Fn(Decider<'_>) -> Option<R>,
    ) -> impl Iterator<Item = (K, R)> {
        self.keys.table.keys().filter_map(move |key| {
            KeyCall::new(&self.keys, &key, None).on_entry(&operation).map(|result| (key, result))
        })
    }

    pub(super) fn wake_all(&self) {
        self.keys.waiters.wake_all(&|key, attempt| self.call(key).peek_alone(attempt));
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
        self.keys.table.settings.counts.sum()
    }

    fn config(&self) -> Config {
        self.plan.unwrap_or_else(|| self.keys.table.config())
    }
}

impl<K, S, Q> RateLimit<Q> for KeyedLimiter<K, S>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    S: BuildHasher + Send + Sync,
    Q: AsKey<K> + ?Sized,
{
    /// The receipt is made only after the decision, so that it is written once, in its place.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn reserve(&self, key: &Q, cost: u64) -> Result<Receipt, Decision> {
        let (call, mut charge) = (self.call(key), None);
        let decision = call.request(Attempt::take(cost), Some(&mut charge));
        if !decision.is_allowed() {
            return Err(decision);
        }
        Ok(Receipt {
            decision,
            cost,
            charges: Charges::of_one(call.payer(), || key.to_key(), charge, cost),
        })
    }
}

impl<K, S, Q> Engine<Q> for KeyedLimiter<K, S>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    S: BuildHasher + Send + Sync,
    Q: AsKey<K> + ?Sized,
{
    #[inline]
    fn request(&self, key: &Q, attempt: Attempt, charges: Option<&mut Charges>) -> Decision {
        let (call, mut charge) = (self.call(key), None);
        let decision = call.request(attempt, charges.is_some().then_some(&mut charge));
        if let Some((charges, charge)) = charges.zip(charge) {
            call.record(charge, attempt.cost, charges);
        }
        decision
    }

    #[inline]
    fn find<'a: 'b, 'b>(
        &'a self,
        key: &'b Q,
        cost: u64,
        hazard: &'b mut Protection<'a>,
        found: &mut Option<FoundWord<'b>>,
    ) {
        let keys = &*self.keys;
        if keys.waiters.is_empty()
            && let Some(state) = self.call(key).find(hazard.0.insert(keys.table.hazard()))
            && let Some(word) = state.found_word(cost)
        {
            *found = Some(word);
        }
    }

    fn record(&self, key: &Q, charge: Charge, tokens: u64, charges: &mut Charges) {
        self.call(key).record(charge, tokens, charges);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn give_back(&self, key: &Q, amount: Amount, charges: &mut Charges) {
        let call = self.call(key);
        if let Some(refund) = charges.redeem(call.payer(), |kept| key.equivalent(kept), amount) {
            call.once(
                #[inline(always)]
                |view| view.refund(refund),
            )
            .or_else(move || self.call(key).on_entry(move |state| state.refund(refund)));
            self.keys.waiters.wake_next(call.hash, key);
        }
    }

    #[inline]
    fn overdraw(&self, key: &Q, cost: u64) -> bool {
        let overdrawn = self.call(key).once(
            #[inline(always)]
            |view| view.overdraw(cost),
        );
        overdrawn.is_some() || self.call(key).on_entry_or_budget(move |state| state.overdraw(cost))
    }

    fn line_up(&self, key: &Q, cost: u64, positions: &mut Positions) {
        let call = self.call(key);
        self.keys.waiters.line_up(call.hash, key, cost, positions, &|it| call.peek_alone(it));
    }
}

impl<K, S> Clone for KeyedLimiter<K, S> {
    fn clone(&self) -> Self {
        Self { keys: self.keys.clone(), plan: self.plan }
    }
}

debug_fields!([K, S] KeyedLimiter<K, S>, |it| { quota: it.quota(), algorithm: it.algorithm() });
