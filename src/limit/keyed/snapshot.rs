//! Saving and restoring a keyed limiter.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, Hash};

use super::budgets::{COMMON, Sharing};
use super::call::KeyCall;
use super::limiter::KeyedLimiter;
use crate::RestoreError;
use crate::limit::snapshot::{
    LimiterSnapshot, More, SavedBudgets, SavedState, SnapshotFields, UnixTime, fit,
};
use crate::limit::state::Decider;
use crate::sync::Relaxed;

impl<K, S> KeyedLimiter<K, S>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    S: BuildHasher,
{
    /// Every debt, plan, lockout and pause, for [`restore`](Self::restore) after a restart. It walks
    /// every entry, while other calls go on.
    pub fn snapshot(&self) -> LimiterSnapshot<K> {
        let (keys, settings) = (&*self.keys, &self.keys.table.settings);
        let time = UnixTime::of(&settings.time);
        let (mut saved, mut more) = (Vec::new(), More::default());
        for (key, (debt, now, is_plan)) in self.on_each_entry(|state| state.debt()) {
            let Some(state) = SavedState::new(&debt, time.at(now)) else { continue };
            let (index, inherited_for) = (saved.len(), fit(debt.inherited_for));
            more.plans.extend(is_plan.then_some(index));
            more.inherited.extend((inherited_for > 0).then_some((index, inherited_for)));
            saved.push((key, state));
        }
        let budgets = keys.budgets.sharing.get().map(|sharing| {
            let states = keys.budgets.table.keys().filter_map(|number| {
                let budget = keys.budgets.numbered(sharing, number);
                let (debt, now, _) = budget.read(&|state| state.debt())?;
                Some((number, SavedState::new(&debt, time.at(now))?))
            });
            let (seed, len, check) = (sharing.seed, sharing.len, hash_check(sharing, &saved));
            SavedBudgets { seed, len, check, states: states.collect() }
        });
        more.budgets = budgets.filter(|budgets| !budgets.states.is_empty());
        let pause = Some(settings.paused_until()).filter(|&until| until > settings.time.now());
        LimiterSnapshot::new(pause.map_or(0, |until| fit(time.at(until))), saved, more)
    }

    /// Adds a snapshot's debts to those here, as [`Limiter::restore`](crate::Limiter::restore) does.
    ///
    /// A key that finds no room leaves its debt and its lockout with its shared budget. Quotas of
    /// single keys are not saved, so set them first.
    ///
    /// Restore before any key overflows. After that it cannot be told which keys shared a saved
    /// budget, and every budget takes on the largest saved debt.
    ///
    /// # Errors
    /// If the snapshot is damaged or of a later version. Nothing is changed then.
    pub fn restore(&self, snapshot: LimiterSnapshot<K>) -> Result<(), RestoreError> {
        snapshot.check()?;
        let (keys, settings) = (&*self.keys, &self.keys.table.settings);
        let (saved, time, now) = (snapshot.0, UnixTime::of(&settings.time), settings.time.now());
        if let left @ 1.. = saved.paused_until.saturating_sub(time.at(now)) {
            settings.update_pause(|end| end.max(now.saturating_add(left)));
        }
        // The seed is needed before a key overflows. The debts come last, as a key would inherit them.
        let max_keys = keys.table.room.count.max_keys();
        saved.more.budgets.as_ref().inspect(|it| _ = keys.budgets.share(max_keys, Some(it.seed)));

        let plans: HashSet<_> = saved.more.plans.iter().collect();
        let inherited: HashMap<_, _> = saved.more.inherited.iter().copied().collect();
        let usual = keys.table.config().terms().algorithm;
        let mut entries = Vec::from_iter(saved.keys.iter().enumerate());
        // Those with a lockout are the first to get entries.
        entries.sort_by_key(|(_, (_, state))| state.locked_for == 0);
        for (index, (key, state)) in entries {
            let (terms, inherited_for) = (state.terms(), *inherited.get(&index).unwrap_or(&0));
            let Some(debt_at) = state.unless_paid(time, false, inherited_for) else { continue };
            // Version 1 did not mark plans. Taking an old quota for one lasts only until the next call.
            let is_plan =
                plans.contains(&index) || (saved.version == 1 && terms.algorithm == usual);
            let plan = is_plan.then(|| settings.plan(terms).ok()).flatten();
            KeyCall::new(keys, key, plan.as_ref()).on_entry_or_budget(|it| it.add(&debt_at));
        }
        if !keys.budgets.lets_keys_through() {
            self.restore_budgets(&saved, time, max_keys);
        }
        self.wake_all();
        Ok(())
    }

    fn restore_budgets(&self, snapshot: &SnapshotFields<K>, time: UnixTime<'_>, max_keys: usize) {
        let budgets = &self.keys.budgets;
        let add = |numbers: &mut dyn Iterator<Item = u32>, state: &SavedState, is_budget| {
            let Some(debt_at) = state.unless_paid(time, is_budget, 0) else { return };
            let sharing = budgets.share(max_keys, None);
            for number in numbers {
                budgets.numbered(sharing, number).change(&|it: Decider<'_>| it.add(&debt_at));
                if number == COMMON {
                    sharing.has_common_debt.store(true, Relaxed);
                }
            }
        };
        // The budgets that are made later start from the common one.
        let all = || budgets.table.keys().filter(|&number| number != COMMON).chain([COMMON]);

        // Version 1 kept one figure for all budgets, with no times but its own.
        snapshot.overflow.as_ref().inspect(|state| add(&mut all(), state, false));
        let (Some(saved), Some(sharing)) = (&snapshot.more.budgets, budgets.sharing.get()) else {
            return;
        };
        if (sharing.seed, hash_check(sharing, &snapshot.keys)) != (saved.seed, saved.check) {
            let states = saved.states.iter().map(|(_, state)| state.clone());
            states.reduce(SavedState::covering).inspect(|state| add(&mut all(), state, false));
            return;
        }
        // The budgets may be more or fewer now, so each takes the debt of those that had its hashes.
        let first_hash = |number: u64| (number << u32::BITS).div_ceil(saved.len.into());
        let number_of = |hash: u64| sharing.number(hash as u32);
        let (common, numbered): (Vec<_>, Vec<_>) =
            saved.states.iter().partition(|it| it.0 == COMMON);
        for (number, state) in numbered {
            let (first, next) =
                (first_hash(u64::from(*number)), first_hash(u64::from(*number) + 1));
            add(&mut (number_of(first)..=number_of(next - 1)), state, true);
        }
        // The saved budgets hold what they started from already.
        common.into_iter().for_each(|(_, state)| add(&mut [COMMON].into_iter(), state, true));
    }
}

/// Returns a figure that changes if another build of the program hashes the keys differently.
fn hash_check<K: Hash>(sharing: &Sharing, keys: &[(K, SavedState)]) -> u32 {
    sharing.hash(&(keys.first().map(|(key, _)| key), 1_usize))
}
