//! Which state a call uses: the key's own, a new one, or a shared budget. No debt is lost on the
//! way between them.
//!
//! - **K1** A new entry is published unseeded. Only then is the clock read and the entry charged, as
//!   reclaiming erases the evidence that a sleeper's time is stale.
//! - **K2** An entry is seeded from the key's overflow budget, so it starts with whatever the key
//!   spent there.
//! - **K3** A call that charged a budget while an entry was seeded from it starts again. The entry
//!   may have missed the charge, and may even be gone again, so finding none would prove nothing.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use super::overflow::{Overflow, OverflowBudgets};
use super::room::Room;
use super::table::KeyTable;
use crate::AsKey;
use crate::limit::Decision;
use crate::limit::algorithm::Attempt;
use crate::limit::decision::DecisionParts;
use crate::limit::state::{
    AttemptResult, ConfigVersion, Decider, LimitSettings, StateRef, UniqueId,
};
use crate::sync::{AtomicUsize, Relaxed, one_call_in};
use crate::table::top_half;

/// How long a key that brings its quota is told to wait for an entry, in nanoseconds.
const WAIT_FOR_ROOM: u64 = 1_000_000_000;
/// Old versions are let go after this many changes, and one more for so many states.
const LEAST_CHANGES_KEPT: usize = if crate::sync::MODEL { 1 } else { 16 };
const STATES_PER_CHANGE_KEPT: usize = 64;
/// In an array that is outdated, one call in this many goes the general way.
const CALLS_PER_GENERAL_CALL: u32 = 64;

pub(super) struct Keys<K, S> {
    pub(super) settings: LimitSettings,
    pub(super) table: KeyTable<K, S>,
    pub(super) room: Room,
    pub(super) budgets: OverflowBudgets,
    changes_kept: AtomicUsize,
}

/// One call's key, and the quota that it brings.
pub(super) struct KeyCall<'a, Q: ?Sized> {
    pub(super) key: &'a Q,
    pub(super) hash: u64,
    pub(super) brought: Option<&'a Arc<ConfigVersion>>,
}

/// All `max_keys` entries are in use.
pub(super) struct NoRoom;

impl<K: Hash + Eq + Clone, S: BuildHasher> Keys<K, S> {
    pub(super) fn new(
        settings: LimitSettings,
        max_keys: usize,
        overflow: Overflow,
        hasher: S,
    ) -> Self {
        let (table, room) = (KeyTable::new(hasher), Room::new(max_keys));
        let (budgets, changes_kept) = (OverflowBudgets::new(overflow), AtomicUsize::new(0));
        Self { settings, table, room, budgets, changes_kept }
    }

    /// The short ways for a key that has an entry. `None` means: go the general way.
    #[inline(always)]
    pub(super) fn take_known(&self, state: StateRef<'_>, cost: u64) -> Option<Decision> {
        let settings = &self.settings;
        // Apart, so that the first quota's figures need not wait for the group to load.
        if state.inline.is_none()
            && let Some(decision) = Decider::own(settings, state.word).take_fast(cost)
        {
            return Some(decision);
        }
        let parts = match state.inline {
            Some(_) if state.word.is_inline() => Decider::take_fast_outlined(settings, state, cost),
            // Only the general way brings an array up to date.
            _ if settings.is_outdated(state.inline) && one_call_in(CALLS_PER_GENERAL_CALL) => None,
            _ => Decider::take_boxed(settings, state, cost),
        };
        parts.map(DecisionParts::join)
    }

    /// [`decide`](Self::decide), with a short way for a new key that has no debt in its budget and
    /// passes.
    #[inline(always)]
    pub(super) fn take_new<Q: AsKey<K> + ?Sized>(
        &self,
        call: &KeyCall<'_, Q>,
        cost: u64,
    ) -> Decision {
        self.room.adding(
            #[inline(always)]
            || {
                self.try_take_new(call, cost)
                    .unwrap_or_else(|| self.decide(call, Attempt::take(cost)).decision)
            },
        )
    }

    #[inline(always)]
    fn try_take_new<Q: AsKey<K> + ?Sized>(
        &self,
        call: &KeyCall<'_, Q>,
        cost: u64,
    ) -> Option<Decision> {
        let (Self { settings, table, room, budgets, .. }, hash) = (self, call.hash);
        let is_clear = |budget| Decider::shared(settings, budget).is_plainly_clear();
        let is_in_debt = budgets.get(top_half(hash)).is_some_and(|budget| !is_clear(&budget.word));
        if cost == 0 || !settings.plainly_admits(cost) || is_in_debt {
            return None;
        }
        let Some(place) = room.take(table, hash, settings) else {
            return self.decide_overflow(call, Attempt::take(cost)).map(Decision::overflowed);
        };
        let charge = |state: StateRef<'_>| {
            let has_no_debt = budgets.seed_from(top_half(hash)).is_none_or(is_clear);
            has_no_debt.then(|| Decider::own(settings, state).take_first(cost))?
        };
        table.insert(hash, call.key, || std::mem::forget(place), charge)
    }

    #[inline(never)]
    pub(super) fn decide<Q: AsKey<K> + ?Sized>(
        &self,
        call: &KeyCall<'_, Q>,
        attempt: Attempt,
    ) -> AttemptResult {
        let uncharged =
            |decision| AttemptResult { decision, charge: None, id: UniqueId::default() };
        let on_own = |state: Decider<'_>| state.attempt(attempt);
        self.room.adding(|| {
            loop {
                if let Some(outcome) = self.on_entry(call, on_own) {
                    return outcome;
                }
                // A denial or a peek makes no entry.
                if let Some(answer) = self.preview(call, attempt) {
                    return uncharged(answer);
                }
                let decided = self.on_new_entry(call, on_own).unwrap_or_else(|NoRoom| {
                    self.decide_overflow(call, attempt).map(|it| uncharged(it.overflowed()))
                });
                if let Some(outcome) = decided {
                    return outcome;
                }
            }
        })
    }

    /// What a key without an entry is told, unless it is to be charged.
    #[inline]
    fn preview<Q: ?Sized>(&self, call: &KeyCall<'_, Q>, attempt: Attempt) -> Option<Decision> {
        let budget = self.budgets.get(top_half(call.hash)).filter(|_| call.brought.is_none());
        let budget = budget.map(|budget| Decider::shared(&self.settings, &budget.word));
        let budget = budget.filter(|budget| !budget.is_plainly_clear());
        if attempt.charge() > 0
            && budget.is_none()
            && call.brought.is_none()
            && self.settings.plainly_admits(attempt.cost)
        {
            return None;
        }
        let fresh = self.settings.peek_fresh(call.brought.map(Arc::as_ref), attempt.cost);
        let answer = match budget.and_then(|budget| budget.attempt(Attempt::peek(attempt.cost))) {
            Some(AttemptResult { decision, .. }) if decision.remaining() < fresh.remaining() => {
                decision.overflowed()
            }
            _ => fresh,
        };
        (attempt.charge() == 0 || !answer.is_allowed()).then_some(answer)
    }

    /// For a key that has no room. `None` means: start again.
    fn decide_overflow<Q: AsKey<K> + ?Sized>(
        &self,
        call: &KeyCall<'_, Q>,
        attempt: Attempt,
    ) -> Option<Decision> {
        let fresh = || self.settings.peek_fresh(call.brought.map(Arc::as_ref), attempt.cost);
        if self.budgets.lets_keys_through() {
            return Some(fresh());
        }
        if call.brought.is_some() {
            // A budget holds the limiter's quota, which may be more than this key's.
            return (!self.has_entry(call)).then(|| fresh().delayed(WAIT_FOR_ROOM, attempt.cost));
        }
        let on_budget = |budget: Decider<'_>| {
            let decision = budget.attempt(attempt)?.decision;
            Some((decision, decision.is_allowed()))
        };
        self.on_budget(call, on_budget)
    }

    /// Changes the key's own state, or if there is no room for that, its budget. With
    /// [`Overflow::Allow`] such a change is dropped.
    pub(super) fn on_entry_or_budget<Q: AsKey<K> + ?Sized>(
        &self,
        call: &KeyCall<'_, Q>,
        operation: impl Fn(Decider<'_>) -> Option<()> + Copy,
    ) {
        while self.on_own_entry(call, operation).is_err()
            && !self.budgets.lets_keys_through()
            && self.on_budget(call, |budget| Some((operation(budget)?, true))).is_none()
        {}
    }

    /// Runs `operation` on the key's budget. It also says whether it took anything. `None` means
    /// that the key may have an entry: start again (K3).
    fn on_budget<Q: AsKey<K> + ?Sized, R>(
        &self,
        call: &KeyCall<'_, Q>,
        operation: impl Fn(Decider<'_>) -> Option<(R, bool)>,
    ) -> Option<R> {
        let budget = self.budgets.get_or_create(top_half(call.hash))?;
        let seed_count = budget.seed_count();
        if self.has_entry(call) {
            return None;
        }
        let (result, has_taken) = operation(Decider::shared(&self.settings, &budget.word))?;
        (!has_taken || budget.seed_count() == seed_count).then_some(result)
    }

    /// Runs `operation` on the key's entry, which is made if need be.
    pub(super) fn on_own_entry<Q: AsKey<K> + ?Sized, R>(
        &self,
        call: &KeyCall<'_, Q>,
        operation: impl Fn(Decider<'_>) -> Option<R> + Copy,
    ) -> Result<R, NoRoom> {
        self.room.adding(|| {
            loop {
                if let Some(result) = self.on_entry(call, operation) {
                    return Ok(result);
                }
                if let Some(result) = self.on_new_entry(call, operation)? {
                    return Ok(result);
                }
            }
        })
    }

    /// Runs `operation` on the key's entry, if it has one.
    #[inline]
    pub(super) fn on_entry<Q: AsKey<K> + ?Sized, R>(
        &self,
        call: &KeyCall<'_, Q>,
        mut operation: impl FnMut(Decider<'_>) -> Option<R>,
    ) -> Option<R> {
        let on_state = |state: StateRef<'_>| operation(self.decider(call, state));
        self.table.update(call.hash, call.key, &self.settings, on_state)
    }

    /// Runs `operation` on every entry that lasts throughout, and gives what comes of it.
    pub(super) fn on_each_entry<R>(
        &self,
        operation: impl Fn(Decider<'_>) -> Option<R> + Copy,
    ) -> impl Iterator<Item = (K, R)> {
        self.table.keys().filter_map(move |key| {
            let call = KeyCall { key: &key, hash: self.table.hash(&key), brought: None };
            self.on_entry(&call, operation).map(|result| (key, result))
        })
    }

    fn has_entry<Q: AsKey<K> + ?Sized>(&self, call: &KeyCall<'_, Q>) -> bool {
        self.table.update(call.hash, call.key, &self.settings, |_| Some(())).is_some()
    }

    /// Publishes an entry and runs `operation` on it (K1). `None` means: look the key up again.
    #[inline]
    fn on_new_entry<Q: AsKey<K> + ?Sized, R>(
        &self,
        call: &KeyCall<'_, Q>,
        operation: impl Fn(Decider<'_>) -> Option<R>,
    ) -> Result<Option<R>, NoRoom> {
        let place = self.room.take(&self.table, call.hash, &self.settings).ok_or(NoRoom)?;
        let on_state = |state: StateRef<'_>| operation(self.decider(call, state));
        Ok(self.table.insert(call.hash, call.key, || std::mem::forget(place), on_state))
    }

    /// For an entry's state (K2).
    #[inline(always)]
    fn decider<'a, Q: ?Sized>(&'a self, call: &KeyCall<'a, Q>, state: StateRef<'a>) -> Decider<'a> {
        let decider = Decider::own(&self.settings, state).bringing(call.brought);
        if !state.word.is_unseeded() {
            return decider;
        }
        decider.seeded_from(self.budgets.seed_from(top_half(call.hash)))
    }

    /// An idle state needs every version since its own. So once there are many of them beside the
    /// states, a change brings all states up to date.
    pub(super) fn after_change(&self) {
        let states = self.room.count.len() + self.budgets.len_in_use();
        let most = LEAST_CHANGES_KEPT + states / STATES_PER_CHANGE_KEPT;
        let count = |kept: usize| Some(if kept < most { kept + 1 } else { 0 });
        if self.changes_kept.fetch_update(Relaxed, Relaxed, count).is_ok_and(|kept| kept >= most) {
            self.settings.forget_old_versions(|| {
                self.on_each_entry(|state| state.catch_up()).for_each(drop);
                self.budgets
                    .iter()
                    .for_each(|it| _ = Decider::shared(&self.settings, &it.word).catch_up());
            });
        }
    }
}
