//! Which state a call uses: the key's own, a new one, or a shared budget. No debt is lost on the
//! way between them.
//!
//! - **K2** An entry is seeded from the key's budget, so it starts with whatever the key spent there.
//! - **K3** A call that charged a budget while an entry was seeded from it starts again. The entry
//!   may have missed the charge, and may even be gone again, so finding none would prove nothing.

use std::convert::Infallible;
use std::hash::{BuildHasher, Hash};

use super::budgets::{Budgets, Overflow};
use super::entries::{Entries, Lookup, NoRoom};
use crate::AsKey;
use crate::limit::algorithm::{Attempt, Config, Debt, Terms};
use crate::limit::decision::DecisionParts;
use crate::limit::state::{Decider, Proof, Retry, Settings, Version, View};
use crate::limit::{Algorithm, BuildError, Decision};
use crate::sync::{Acquire, AtomicU64, Relaxed, Release};

/// How long a key that brings its quota is told to wait for an entry, in nanoseconds.
const WAIT_FOR_ROOM: u64 = 1_000_000_000;

/// What a decision reads comes first.
#[repr(C)]
pub(super) struct Keys<K, S> {
    pub(super) settings: Settings,
    pub(super) entries: Entries<K, S>,
    pub(super) budgets: Budgets,
    /// The number of the latest version above its algorithm, which every plan has to look up.
    algorithm: AtomicU64,
    /// The latest version's capacity. It only spares new keys a look that would find nothing.
    capacity: AtomicU64,
    /// The number of the latest version that every state has been moved to.
    complete: AtomicU64,
}

/// One call's key, and the plan that it brings.
pub(super) struct KeyCall<'a, Q: ?Sized> {
    pub(super) key: &'a Q,
    pub(super) hash: u64,
    pub(super) plan: Option<&'a Config>,
}

impl<K: Hash + Eq + Clone, S: BuildHasher> Keys<K, S> {
    pub(super) fn new(
        settings: Settings,
        config: Config,
        max_keys: usize,
        overflow: Option<Overflow>,
        hasher: S,
    ) -> Self {
        Self {
            entries: Entries::new(config, max_keys, hasher),
            budgets: Budgets::new(overflow, config.for_budgets(settings.time.origin())),
            settings,
            algorithm: AtomicU64::new(config.algorithm as u64),
            capacity: AtomicU64::new(config.capacity()),
            complete: AtomicU64::new(0),
        }
    }

    #[inline(always)]
    pub(super) fn call<'a, Q: Hash + ?Sized>(
        &self,
        key: &'a Q,
        plan: Option<&'a Config>,
    ) -> KeyCall<'a, Q> {
        KeyCall { key, hash: self.entries.table.hash(key), plan }
    }

    /// Decides a request.
    #[inline(always)]
    pub(super) fn decide<Q: AsKey<K> + ?Sized>(
        &self,
        KeyCall { key, hash, plan }: KeyCall<'_, Q>,
        attempt: Attempt,
        mut proof: Proof<'_>,
    ) -> Decision {
        let was_there = match self.entries.table.find(hash, key, &mut self.entries.table.hazard()) {
            Some(state) => {
                let decider = Decider::new(&self.settings, state).bringing(plan);
                if let Some(decision) = decider.attempt(attempt, proof.as_deref_mut()) {
                    return decision;
                }
                true
            }
            None => false,
        };
        self.decide_without_state(&KeyCall { key, hash, plan }, was_there, attempt, proof).join()
    }

    /// The rest of [`decide`](Self::decide), for a key that has no entry, or one whose entry `was_there`
    /// but is unseeded, frozen or dead.
    #[cold]
    #[inline(never)]
    fn decide_without_state<Q: AsKey<K> + ?Sized>(
        &self,
        call: &KeyCall<'_, Q>,
        mut was_there: bool,
        attempt: Attempt,
        mut proof: Proof<'_>,
    ) -> DecisionParts {
        let lookup = &self.lookup(call);
        self.entries.room.adding(
            #[inline(always)]
            || loop {
                if was_there
                    && let Some(decision) = self.decide_again(call, attempt, proof.as_deref_mut())
                {
                    return decision;
                }
                if let Some(decision) = self.preview(call, attempt) {
                    return decision;
                }
                let added = self.entries.on_new_entry(
                    lookup,
                    #[inline(always)]
                    |state| state.attempt(attempt, proof.as_deref_mut()).map(DecisionParts::from),
                );
                if let Some(decision) = added
                    .unwrap_or_else(|NoRoom| self.decide_overflow(call, attempt).map(Into::into))
                {
                    return decision;
                }
                was_there = true;
            },
        )
    }

    #[inline(never)]
    fn decide_again<Q: AsKey<K> + ?Sized>(
        &self,
        call: &KeyCall<'_, Q>,
        attempt: Attempt,
        mut proof: Proof<'_>,
    ) -> Option<DecisionParts> {
        self.on_entry(call, |state| state.attempt(attempt, proof.as_deref_mut())).map(Into::into)
    }

    /// What a key without an entry is told, unless it is to be charged. So a denial or a peek makes
    /// no entry.
    #[inline(always)]
    fn preview<Q: Hash + ?Sized>(
        &self,
        call: &KeyCall<'_, Q>,
        attempt: Attempt,
    ) -> Option<DecisionParts> {
        let capacity = call.plan.map_or_else(|| self.capacity.load(Relaxed), Config::capacity);
        let fits = (1..=capacity).contains(&attempt.charge()) && self.settings.paused_until() == 0;
        if fits && self.budgets.sharing.get().is_none() {
            return None;
        }
        self.preview_with_budget(call, attempt, fits).map(Into::into)
    }

    /// If the cost `fits`, a key that owes nothing would be charged.
    #[inline(never)]
    fn preview_with_budget<Q: Hash + ?Sized>(
        &self,
        call: &KeyCall<'_, Q>,
        attempt: Attempt,
        fits: bool,
    ) -> Option<Decision> {
        let peek = |budget: Decider<'_>| budget.attempt(Attempt::peek(attempt.cost), None);
        let budget = call.plan.is_none().then(|| self.budgets.of_key(&self.settings, call.key));
        let shared = budget.flatten().and_then(|budget| budget.read(&peek));
        if fits && shared.is_none_or(|shared| shared.is_allowed()) {
            return None;
        }
        let fresh = self.peek_fresh(call, attempt.cost);
        let shared =
            shared.filter(|it| it.remaining() < fresh.remaining() || it.wait() > fresh.wait());
        let answer = shared.map_or(fresh, Decision::overflowed);
        (attempt.charge() == 0 || !answer.is_allowed()).then_some(answer)
    }

    fn peek_fresh<Q: ?Sized>(&self, call: &KeyCall<'_, Q>, cost: u64) -> Decision {
        let config = call.plan.copied().unwrap_or_else(|| self.entries.table.config());
        self.settings.peek_fresh(&config, cost)
    }

    /// Decides for a key that has no room. `None` means: start again.
    #[inline(never)]
    fn decide_overflow<Q: AsKey<K> + ?Sized>(
        &self,
        call: &KeyCall<'_, Q>,
        attempt: Attempt,
    ) -> Option<Decision> {
        let fresh = || self.peek_fresh(call, attempt.cost);
        let decision = if self.budgets.lets_keys_through() {
            (!self.has_entry(call)).then(fresh)
        } else if call.plan.is_some() {
            // A budget holds the limiter's quota, which may be more than this key's.
            (!self.has_entry(call)).then(|| fresh().delayed(WAIT_FOR_ROOM, attempt.cost))
        } else {
            self.on_budget(call, &|budget| budget.attempt(attempt, None), Decision::is_allowed)
        };
        decision.map(Decision::overflowed)
    }

    /// Tries `operation` as one round on the key's word.
    #[inline(always)]
    pub(super) fn in_one_round<Q: AsKey<K> + ?Sized>(
        &self,
        call: &KeyCall<'_, Q>,
        operation: impl FnOnce(View<'_>) -> Result<(), Retry>,
    ) -> Option<()> {
        let hazard = &mut self.entries.table.hazard();
        let state = self.entries.table.find(call.hash, call.key, hazard)?;
        Decider::new(&self.settings, state).bringing(call.plan).once(operation)
    }

    /// Changes the key's own state, or if there is no room for that, its budget. This gives false
    /// if there is no budget either.
    #[inline(never)]
    pub(super) fn on_entry_or_budget<Q: AsKey<K> + ?Sized>(
        &self,
        call: &KeyCall<'_, Q>,
        operation: impl Fn(Decider<'_>) -> Option<()>,
    ) -> bool {
        while self.on_own_entry(call, &operation).is_err() {
            if self.budgets.lets_keys_through() {
                return false;
            }
            if self.on_budget(call, &operation, |()| true).is_some() {
                break;
            }
        }
        true
    }

    /// Runs `operation` on the key's budget. `None` means that the key may have an entry: start
    /// again (K3).
    fn on_budget<Q: AsKey<K> + ?Sized, R>(
        &self,
        call: &KeyCall<'_, Q>,
        operation: &dyn Fn(Decider<'_>) -> Option<R>,
        has_taken: fn(&R) -> bool,
    ) -> Option<R> {
        self.budgets.share(self.entries.room.count.max_keys(), None);
        let budget = self.budgets.of_key(&self.settings, call.key)?;
        let seed_count = budget.seed_count();
        if self.has_entry(call) {
            return None;
        }
        let result = budget.change(operation);
        (!has_taken(&result) || budget.seed_count() == seed_count).then_some(result)
    }

    /// Runs `operation` on the key's entry, if it has one.
    #[inline]
    pub(super) fn on_entry<Q: AsKey<K> + ?Sized, R>(
        &self,
        call: &KeyCall<'_, Q>,
        operation: impl FnMut(Decider<'_>) -> Option<R>,
    ) -> Option<R> {
        self.entries.on_entry(&self.lookup(call), operation)
    }

    /// Runs `operation` on the key's entry, which is made if need be.
    pub(super) fn on_own_entry<Q: AsKey<K> + ?Sized, R>(
        &self,
        call: &KeyCall<'_, Q>,
        operation: impl Fn(Decider<'_>) -> Option<R>,
    ) -> Result<R, NoRoom> {
        self.entries.on_own_entry(&self.lookup(call), operation)
    }

    /// Runs `operation` on every entry that lasts throughout, and gives what comes of it.
    pub(super) fn on_each_entry<R>(
        &self,
        operation: impl Fn(Decider<'_>) -> Option<R>,
    ) -> impl Iterator<Item = (K, R)> {
        self.entries.table.keys().filter_map(move |key| {
            self.on_entry(&self.call(&key, None), &operation).map(|result| (key, result))
        })
    }

    fn has_entry<Q: AsKey<K> + ?Sized>(&self, call: &KeyCall<'_, Q>) -> bool {
        self.entries.table.find(call.hash, call.key, &mut self.entries.table.hazard()).is_some()
    }

    #[inline(always)]
    fn lookup<'a, Q: Hash + ?Sized>(
        &'a self,
        &KeyCall { key, hash, plan }: &KeyCall<'a, Q>,
    ) -> Lookup<'a, Q, impl Fn() -> Option<Debt> + use<'a, K, S, Q>> {
        let inherited = move || self.budgets.seed_for(&self.settings, key);
        Lookup { settings: &self.settings, key, hash, plan, inherited }
    }

    /// Publishes the terms that `choose` makes of the algorithm in force, and moves every key and
    /// budget to them. It also finishes any earlier change, whose caller may have stalled.
    pub(super) fn change(&self, choose: impl Fn(Algorithm) -> Terms) -> Result<(), BuildError> {
        let (settings, origin) = (&self.settings, self.settings.time.origin());
        let latest = self.entries.table.publish(|old| {
            let Terms { quota, algorithm } = choose(old.config.algorithm);
            let config = Config::new(quota, algorithm, origin)?;
            config.check_age(&settings.time)?;
            Ok((config.terms() != old.config.terms()).then(|| old.next(config)))
        })?;
        // Pairs with the update below, so a change that is skipped has been seen to be done.
        if self.complete.load(Acquire) >= latest.number {
            return Ok(());
        }
        let Version { config, stamp, number } = *latest;
        self.algorithm.fetch_max((number << 8) | config.algorithm as u64, Relaxed);
        self.capacity.store(config.capacity(), Relaxed);
        self.entries.room.set_period(config.terms().period());
        let for_budgets = || Version { config: config.for_budgets(origin), stamp, number };
        let budgets = &self.budgets.entries.table;
        let Ok(_) =
            budgets.publish(|old| Ok::<_, Infallible>((old.number < number).then(for_budgets)));
        budgets.catch_up(settings, number);
        self.entries.table.catch_up(settings, number);
        self.complete.fetch_max(number, Release);
        Ok(())
    }
}

impl<K, S> Keys<K, S> {
    #[inline]
    pub(super) fn algorithm(&self) -> Algorithm {
        Algorithm::ALL[usize::from(self.algorithm.load(Relaxed) as u8)]
    }
}
