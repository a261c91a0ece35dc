//! Saving and restoring a keyed limiter.

use std::hash::{BuildHasher, Hash};

use super::keys::KeyCall;
use super::limiter::KeyedLimiter;
use crate::RestoreError;
use crate::limit::snapshot::{LimiterSnapshot, SavedState};
use crate::limit::state::Decider;

impl<K, S> KeyedLimiter<K, S>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    S: BuildHasher,
{
    /// Every debt, lockout and pause, for [`restore`](Self::restore) after a restart. It walks every
    /// entry, while other calls go on.
    pub fn snapshot(&self) -> LimiterSnapshot<K> {
        let keys = &self.inner.keys;
        let settings = &keys.settings;
        let saved =
            keys.on_each_entry(|state| state.balance()).filter_map(|(key, (balance, now))| {
                Some((key, SavedState::new(balance, &settings.time, now)?))
            });
        let saved = saved.collect();
        let budgets = keys.budgets.iter().map(|budget| Decider::shared(settings, &budget.word));
        let overflow = budgets
            .filter(|budget| !budget.is_plainly_clear())
            .filter_map(|budget| SavedState::of(budget, &settings.time))
            .reduce(SavedState::covering);
        LimiterSnapshot::new(saved, overflow, settings)
    }

    /// Adds a snapshot's debts to those here, as [`Limiter::restore`](crate::Limiter::restore) does.
    ///
    /// A key that finds no room leaves its debt and its lockout with its overflow budget. Which keys
    /// shared a saved budget cannot be known under a new hash seed, so every budget takes on the
    /// largest saved debt of any. Quotas of single keys are not saved: set them first.
    ///
    /// # Errors
    /// If the snapshot has another version or is damaged. Nothing is changed then.
    pub fn restore(&self, snapshot: LimiterSnapshot<K>) -> Result<(), RestoreError> {
        snapshot.check()?;
        let keys = &self.inner.keys;
        let (settings, time) = (&keys.settings, &keys.settings.time);
        snapshot.restore_pause(settings);
        // Those with a lockout are the first to get entries.
        let (locked, others): (Vec<_>, Vec<_>) =
            snapshot.keys().iter().partition(|(_, saved)| saved.is_locked());
        for (key, saved) in locked.into_iter().chain(others) {
            if let Some(balance_at) = saved.unless_paid(time) {
                let call = KeyCall { brought: None, ..self.call(key) };
                keys.on_entry_or_budget(&call, |state| state.add(&balance_at));
            }
        }
        if let Some(balance_at) = snapshot.overflow().and_then(|saved| saved.unless_paid(time)) {
            for budget in keys.budgets.all() {
                Decider::shared(settings, &budget.word).add(&balance_at);
            }
        }
        self.inner.waiters.wake_all(&|key, it| self.peek_alone(key, it));
        Ok(())
    }
}
