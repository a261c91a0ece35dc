//! What an operator changes in a running keyed limiter: resets, pauses and quotas.

use std::convert::Infallible;
use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use super::call::KeyCall;
use super::limiter::{KeyedLimiter, Keys};
use crate::AsKey;
use crate::clock::nanos;
use crate::limit::algorithm::{Config, Terms};
use crate::limit::state::{Decider, Settings, Version};
use crate::limit::striped_arc::StripedArc;
use crate::limit::{Algorithm, BuildError, ChangeError, Quota};
use crate::sync::{Acquire, Relaxed, Release};

impl<K, S> KeyedLimiter<K, S>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    S: BuildHasher,
{
    /// Forgives the key's debt and ends its lockout or pause. Its earlier receipts become
    /// worthless. A shared budget is never reset.
    pub fn reset<Q: AsKey<K> + ?Sized>(&self, key: &Q) {
        self.reset_owing(key);
    }

    /// Does a [`reset`](Self::reset), and says whether there was anything to forgive.
    pub(crate) fn reset_owing<Q: AsKey<K> + ?Sized>(&self, key: &Q) -> bool {
        self.change_key(key, |call| call.on_entry(|state| state.reset())).unwrap_or(false)
    }

    /// Denies the key for this long, as [`Limiter::pause`](crate::Limiter::pause) does.
    ///
    /// # Errors
    /// If there is no room for the key.
    pub fn pause<Q: AsKey<K> + ?Sized>(
        &self,
        key: &Q,
        duration: Duration,
    ) -> Result<(), ChangeError> {
        let paused = self.change_key(key, |call| call.on_own_entry(|it| it.pause(nanos(duration))));
        paused.ok_or(ChangeError::Full)
    }

    /// Denies every key for this long, unless all are paused for longer already.
    pub fn pause_all(&self, duration: Duration) {
        let until = self.settings().time.now().saturating_add(nanos(duration));
        self.settings().update_pause(|end| end.max(until));
        self.wake_all();
    }

    /// Ends [`pause_all`](Self::pause_all). The pauses and lockouts of single keys go on.
    pub fn resume_all(&self) {
        self.settings().update_pause(|_| 0);
        self.wake_all();
    }

    /// Changes the limiter's quota, as [`Limiter::set_quota`](crate::Limiter::set_quota) does.
    ///
    /// This call moves the debt of every key, so it takes time linear in their number. Requests do
    /// not wait for it. A key with its own quota keeps that, and one on a plan keeps that until its
    /// next call.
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

    /// Gives one key a quota of its own, under the present algorithm, and carries its debt over.
    /// The key keeps both, and one of the `max_keys` entries, until
    /// [`clear_key_quota`](Self::clear_key_quota).
    ///
    /// # Errors
    /// If the quota cannot work, or there is no room for the key.
    pub fn set_key_quota<Q: AsKey<K> + ?Sized>(
        &self,
        key: &Q,
        quota: Quota,
    ) -> Result<(), ChangeError> {
        let own = Some(self.config_for(quota)?);
        let assigned = self.change_key(key, |call| call.on_own_entry(|state| assign(state, own)));
        assigned.ok_or(ChangeError::Full)
    }

    /// Puts the key back on the limiter's quota, and carries its debt over.
    pub fn clear_key_quota<Q: AsKey<K> + ?Sized>(&self, key: &Q) {
        self.change_key(key, |call| call.on_entry(|state| assign(state, None)));
    }

    /// A handle on the same state, whose calls are judged under this quota and the present
    /// algorithm. Make one for each plan, or one for each call: it does not allocate.
    ///
    /// A key's debt is carried over to the quota that each call is judged under, as by
    /// [`set_quota`](Self::set_quota). A plan holds no entry once its key owes nothing. With no room
    /// for the key, the call is denied for a second, unless overflow is
    /// [allowed](crate::Overflow::Allow).
    ///
    /// ```
    /// use millpond::{Limiter, ManualClock, Quota};
    ///
    /// let builder = Limiter::builder(Quota::per_minute(10)).clock(ManualClock::new());
    /// let tenants = builder.build_keyed::<String>(1000)?;
    /// let plan = Quota::per_minute(500); // from a database
    /// assert_eq!(tenants.with_quota(plan)?.try_acquire("acme").remaining(), 499);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If the quota cannot work.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn with_quota(&self, quota: Quota) -> Result<Self, ChangeError>
    where
        S: Send + Sync,
    {
        Ok(Self {
            plan: Some(self.config_for(quota)?),
            keys: StripedArc::OnStripe(self.keys.stripe()),
        })
    }

    /// Sets how long later lockouts last.
    #[cfg(feature = "rules")]
    pub(crate) fn set_lockout(&self, lockout: Duration) {
        self.settings().set_lockout(nanos(lockout));
    }

    /// Entries above a lowered bound go as their debts drain.
    #[cfg(feature = "rules")]
    pub(crate) fn set_max_keys(&self, max_keys: usize) {
        self.keys.table.room.count.set_max_keys(max_keys);
    }

    fn settings(&self) -> &Settings {
        &self.keys.table.settings
    }

    #[inline(always)]
    fn config_for(&self, quota: Quota) -> Result<Config, BuildError> {
        let algorithm = Algorithm::ALL[usize::from(self.keys.algorithm.load(Relaxed) as u8)];
        let config = self.settings().plan(Terms::implied(quota, algorithm))?;
        config.check_age(&self.settings().time)?;
        Ok(config)
    }

    /// Publishes the terms that `choose` makes of the algorithm in force, and moves every key and
    /// budget to them. It also finishes any earlier change, whose caller may have stalled.
    fn change(&self, choose: impl Fn(Algorithm) -> Terms) -> Result<(), ChangeError> {
        let Keys { table, budgets, algorithm, capacity, complete, .. } = &*self.keys;
        let time = &table.settings.time;
        let latest = table.publish(|old| {
            let config = Config::for_change(choose(old.config.algorithm), time)?;
            Ok::<_, BuildError>((config.terms() != old.config.terms()).then(|| old.next(config)))
        })?;
        let Version { config, era, number } = *latest;
        // Unmodelled (acquire): a change that is skipped has been seen to be done. In a model the
        // next call's hazard fences too.
        if complete.load(Acquire) < number {
            algorithm.fetch_max((number << 8) | config.algorithm as u64, Relaxed);
            capacity.store(config.capacity(), Relaxed);
            let next = || Version { config: config.for_budgets(time.origin()), era, number };
            let Ok(_) =
                budgets.table.publish(|old| Ok::<_, Infallible>((old.number < number).then(next)));
            budgets.table.catch_up(number);
            table.catch_up(number);
            // Unmodelled (release): pairs with the load above, but freeing an array fences too.
            complete.fetch_max(number, Release);
        }
        self.wake_all();
        Ok(())
    }

    /// Makes a change, under no plan, and then wakes the key's waiters.
    fn change_key<Q: AsKey<K> + ?Sized, R>(
        &self,
        key: &Q,
        change: impl FnOnce(KeyCall<'_, K, S, Q>) -> R,
    ) -> R {
        let (result, call) = (change(KeyCall::new(&self.keys, key, None)), self.call(key));
        self.keys.waiters.wake_key(call.hash, key, &|attempt| call.peek_alone(attempt));
        result
    }
}

fn assign(state: Decider<'_>, own: Option<Config>) -> Option<()> {
    state.assign(|_| Ok::<_, Infallible>(own)).map(drop)
}
