//! One call's way to a state: its key's own, a new one, or a shared budget. No debt is lost on the
//! way between them.
//!
//! - **K1** A new entry is published unseeded. Only then is the clock read and the entry charged,
//!   as reclaiming erases the evidence that a sleeper's time is stale.
//! - **K2** An entry is seeded from the key's budget, so it starts with what the key spent there.
//! - **K3** A call that charged a budget while an entry was seeded from it starts again. The entry
//!   may have missed the charge, and may even be gone again, so finding none would prove nothing.

use std::hash::{BuildHasher, Hash};

use super::limiter::Keys;
use crate::AsKey;
use crate::limit::algorithm::{Attempt, Charge, Config};
use crate::limit::decision::DecisionParts;
use crate::limit::receipt::Charges;
use crate::limit::state::{Decider, Proof, Retry, View, apart};
use crate::limit::{Decision, Quota};
use crate::reclaim::HazardPointer;
use crate::sync::Relaxed;

/// A key that brings its quota is told to wait this many nanoseconds for an entry.
const WAIT_FOR_ROOM: u64 = 1_000_000_000;

/// This is one call's key, and the plan that it brings.
pub(super) struct KeyCall<'a, K, S, Q: ?Sized> {
    keys: &'a Keys<K, S>,
    key: &'a Q,
    pub(super) hash: u64,
    plan: Option<&'a Config>,
}

impl<'a, K, S, Q> KeyCall<'a, K, S, Q>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    S: BuildHasher,
    Q: AsKey<K> + ?Sized,
{
    #[inline]
    pub(super) fn new(keys: &'a Keys<K, S>, key: &'a Q, plan: Option<&'a Config>) -> Self {
        Self { keys, key, hash: keys.table.hash(key), plan }
    }

    /// Every request comes through here: past the waiters, to its state, and into the counts. The
    /// slow paths get a copy of the call, so that the quick one need not keep it in memory.
    #[inline(always)]
    pub(super) fn request(&self, attempt: Attempt, proof: Proof<'_>) -> Decision {
        let (waiters, counts) = (&self.keys.waiters, &self.keys.table.settings.counts);
        if !waiters.is_empty()
            && let call = (Self { ..*self })
            && let Some(denial) =
                waiters.hold_back(call.hash, call.key, attempt, &|it| call.peek_alone(it), counts)
        {
            return denial.join();
        }
        let decision = self.decide(attempt, proof);
        counts.count(attempt, &decision);
        decision
    }

    #[inline]
    pub(super) fn record(&self, charge: Charge, tokens: u64, charges: &mut Charges) {
        charges.push(self.payer(), self.key.to_key(), charge, tokens);
    }

    /// A receipt names the limiter and the key by this.
    #[inline]
    pub(super) fn payer(&self) -> (u64, u64) {
        (self.keys.table.settings.id, self.hash)
    }

    /// Says what the key would be told if nobody waited, and under which quota.
    pub(super) fn peek_alone(&self, attempt: Attempt) -> (Decision, Quota) {
        let config = self.on_entry(|state| Some(state.config())).unwrap_or_else(|| self.config());
        (self.decide_slowly(true, attempt, None).join(), config.quota)
    }

    /// Finds the key's state, which may be dead or frozen by now.
    #[inline(always)]
    pub(super) fn find<'b>(&self, hazard: &'b mut HazardPointer<'_>) -> Option<Decider<'b>>
    where
        'a: 'b,
    {
        Some(self.keys.table.find(self.hash, self.key, hazard)?.bringing(self.plan))
    }

    /// Tries `step` as one round on the key's word.
    #[inline(always)]
    pub(super) fn once(&self, step: impl FnOnce(View<'_>) -> Result<(), Retry>) -> Option<()> {
        self.find(&mut self.keys.table.hazard())?.once(step)
    }

    #[inline(always)]
    fn decide(&self, attempt: Attempt, mut proof: Proof<'_>) -> Decision {
        let has_entry = match self.find(&mut self.keys.table.hazard()) {
            Some(state) => match state.attempt(attempt, proof.as_deref_mut()) {
                Some(decision) => return decision,
                None => true,
            },
            None => false,
        };
        let call = Self { ..*self };
        apart(proof, move |proof| call.decide_slowly(has_entry, attempt, proof)).join()
    }

    /// Decides for a key that has no entry, or whose entry may be unseeded, frozen or dead.
    #[cold]
    #[inline(never)]
    fn decide_slowly(
        &self,
        mut may_have_entry: bool,
        attempt: Attempt,
        mut proof: Proof<'_>,
    ) -> DecisionParts {
        let mut decide = |state: Decider<'_>| state.attempt(attempt, proof.as_deref_mut());
        loop {
            let decided = (may_have_entry.then(|| self.on_entry(&mut decide)).flatten())
                .or_else(|| self.preview(attempt))
                .or_else(|| self.keys.table.add(self.hash, self.key, self.seeding(&mut decide)))
                .or_else(|| self.decide_overflow(attempt).map(Decision::overflowed));
            match decided {
                Some(decision) => return decision.into(),
                None => may_have_entry = true,
            }
        }
    }

    /// Answers for a key without an entry, unless it is to be charged. So a denial or a peek makes
    /// no entry.
    #[inline]
    fn preview(&self, attempt: Attempt) -> Option<Decision> {
        let (Keys { table, budgets, capacity, .. }, cost) = (self.keys, attempt.cost);
        let capacity = self.plan.map_or_else(|| capacity.load(Relaxed), Config::capacity);
        let budget = self.plan.is_none().then(|| budgets.of_key(self.key)).flatten();
        let shared = budget.and_then(|it| it.read(&|it| it.attempt(Attempt::peek(cost), None)));
        if (1..=capacity).contains(&attempt.charge())
            && table.settings.paused_until() == 0
            && shared.is_none_or(|shared| shared.is_allowed())
        {
            return None;
        }
        let now = table.settings.time.now();
        let paused = |decision| table.settings.with_pause(decision, now, cost);
        let fresh = paused(self.config().peek_fresh(now, cost));
        let binds = |it: &Decision| it.remaining() < fresh.remaining() || it.wait() > fresh.wait();
        let answer = shared.map(paused).filter(binds).map_or(fresh, Decision::overflowed);
        (attempt.charge() == 0 || !answer.is_allowed()).then_some(answer)
    }

    /// Decides for a key that has no room. `None` means that it may have an entry by now.
    #[inline(never)]
    fn decide_overflow(&self, attempt: Attempt) -> Option<Decision> {
        let Keys { table, budgets, .. } = self.keys;
        if !budgets.lets_keys_through() && self.plan.is_none() {
            return self.on_budget(&|budget| budget.attempt(attempt, None), Decision::is_allowed);
        }
        let mut decision = self.config().peek_fresh(table.settings.time.now(), attempt.cost);
        if !budgets.lets_keys_through() {
            // A budget holds the limiter's quota, which may be more than this key's.
            decision = decision.delayed(WAIT_FOR_ROOM, attempt.cost);
        }
        (!self.has_entry()).then_some(decision)
    }

    /// Runs `operation` on the key's entry, if it has one.
    pub(super) fn on_entry<R>(&self, operation: impl FnMut(Decider<'_>) -> Option<R>) -> Option<R> {
        self.keys.table.update(self.hash, self.key, &mut self.seeding(operation))
    }

    /// Runs `operation` on the key's entry, which is made if there is room.
    pub(super) fn on_own_entry(&self, operation: impl Fn(Decider<'_>) -> Option<()>) -> Option<()> {
        let add = || self.keys.table.add(self.hash, self.key, self.seeding(&operation));
        self.on_entry(&operation).or_else(add)
    }

    /// Changes the key's own state, or if there is no room for that, its budget. This gives false
    /// if there is no budget either.
    #[inline(never)]
    pub(super) fn on_entry_or_budget(&self, operation: impl Fn(Decider<'_>) -> Option<()>) -> bool {
        while self.on_own_entry(&operation).is_none() {
            if self.keys.budgets.lets_keys_through() {
                return false;
            } else if self.on_budget(&operation, |()| true).is_some() {
                break;
            }
        }
        true
    }

    /// Runs `operation` on the key's budget. `None` means that the key may have an entry (K3).
    fn on_budget<R>(
        &self,
        operation: &dyn Fn(Decider<'_>) -> Option<R>,
        has_taken: fn(&R) -> bool,
    ) -> Option<R> {
        self.keys.budgets.share(self.keys.table.room.count.max_keys(), None);
        let budget = self.keys.budgets.of_key(self.key)?;
        let seed_count = budget.seed_count();
        if self.has_entry() {
            return None;
        }
        let result = budget.change(operation);
        (!has_taken(&result) || budget.seed_count() == seed_count).then_some(result)
    }

    /// Gives the state that `operation` is run on its plan and, if need be, its seed (K2).
    fn seeding<R>(
        &self,
        mut operation: impl FnMut(Decider<'_>) -> Option<R>,
    ) -> impl FnMut(Decider<'_>) -> Option<R> {
        let seed = || self.keys.budgets.seed_for(self.key);
        move |state| state.bringing(self.plan).with_seed(seed, &mut operation)
    }

    fn has_entry(&self) -> bool {
        self.find(&mut self.keys.table.hazard()).is_some()
    }

    /// A key without an entry is judged under these terms.
    fn config(&self) -> Config {
        self.plan.copied().unwrap_or_else(|| self.keys.table.config())
    }
}
