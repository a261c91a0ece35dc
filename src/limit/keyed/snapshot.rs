//! Saving and restoring a keyed limiter.

use std::hash::{BuildHasher, Hash};

use super::budgets::{COMMON, Sharing};
use super::limiter::KeyedLimiter;
use crate::RestoreError;
use crate::limit::snapshot::{LimiterSnapshot, SavedBudgets, SavedState, UnixTime};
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
        let (keys, settings) = (&self.inner.keys, &self.inner.keys.settings);
        let time = UnixTime::of(&settings.time);
        let mut snapshot = LimiterSnapshot::new(settings, time);
        for (key, (debt, now, is_plan)) in keys.on_each_entry(|state| state.debt()) {
            snapshot.push(key, &debt, time.at(now), is_plan);
        }
        let budgets = keys.budgets.sharing.get().map(|sharing| {
            let states = keys.budgets.entries.table.keys().filter_map(|number| {
                let budget = keys.budgets.numbered(settings, sharing, number);
                let (debt, now, _) = budget.read(&|state| state.debt())?;
                Some((number, SavedState::new(&debt, time.at(now))?))
            });
            let (seed, len, check) = (sharing.seed, sharing.len, hash_check(sharing, &snapshot));
            SavedBudgets { seed, len, check, states: states.collect() }
        });
        snapshot.with_budgets(budgets.filter(|budgets| !budgets.states.is_empty()))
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
        let (keys, settings) = (&self.inner.keys, &self.inner.keys.settings);
        let time = UnixTime::of(&settings.time);
        snapshot.restore_pause(settings, time);
        // The seed is needed before a key overflows. The debts come last, as a key would inherit them.
        let max_keys = keys.entries.room.count.max_keys();
        snapshot.budgets().inspect(|saved| _ = keys.budgets.share(max_keys, Some(saved.seed)));

        let mut saved = snapshot.entries(keys.entries.table.config().terms());
        // Those with a lockout are the first to get entries.
        saved.sort_by_key(|entry| !entry.state.is_locked());
        for entry in saved {
            let Some(debt_at) = entry.state.unless_paid(time, false, entry.inherited_for) else {
                continue;
            };
            let plan = entry.plan.and_then(|terms| settings.plan(terms).ok());
            keys.on_entry_or_budget(&keys.call(entry.key, plan.as_deref()), |it| it.add(&debt_at));
        }
        if !keys.budgets.lets_keys_through() {
            self.restore_budgets(&snapshot, time, max_keys);
        }
        self.wake_all();
        Ok(())
    }

    fn restore_budgets(&self, snapshot: &LimiterSnapshot<K>, time: UnixTime<'_>, max_keys: usize) {
        let (budgets, settings) = (&self.inner.keys.budgets, &self.inner.keys.settings);
        let add = |numbers: &mut dyn Iterator<Item = u32>, state: &SavedState, is_budget| {
            let Some(debt_at) = state.unless_paid(time, is_budget, 0) else { return };
            let sharing = budgets.share(max_keys, None);
            for number in numbers {
                budgets
                    .numbered(settings, sharing, number)
                    .change(&|it: Decider<'_>| it.add(&debt_at));
                if number == COMMON {
                    sharing.has_common_debt.store(true, Relaxed);
                }
            }
        };
        // The budgets that are made later start from the common one.
        let all =
            || budgets.entries.table.keys().filter(|&number| number != COMMON).chain([COMMON]);

        // Version 1 kept one figure for all budgets, with no times but its own.
        snapshot.largest_budget().inspect(|state| add(&mut all(), state, false));
        let Some((saved, sharing)) = snapshot.budgets().zip(budgets.sharing.get()) else { return };
        if (sharing.seed, hash_check(sharing, snapshot)) != (saved.seed, saved.check) {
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

/// A figure that changes if another build of the program hashes the keys differently.
fn hash_check<K: Hash>(sharing: &Sharing, snapshot: &LimiterSnapshot<K>) -> u32 {
    sharing.hash(&(snapshot.first_key(), 1_usize))
}
