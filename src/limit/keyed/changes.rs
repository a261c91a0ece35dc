//! What an operator changes in a running keyed limiter: resets, pauses and quotas.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use super::keys::{KeyCall, NoRoom};
use super::limiter::KeyedLimiter;
use crate::AsKey;
use crate::clock::nanos;
use crate::limit::state::{Decider, LimitSettings, Scope};
use crate::limit::{Algorithm, ChangeError, Quota};

impl<K, S> KeyedLimiter<K, S>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    S: BuildHasher,
{
    /// Forgives the key's debt and ends its lockout or pause. Its earlier receipts become
    /// worthless. A shared overflow budget is never reset.
    pub fn reset<Q: AsKey<K> + ?Sized>(&self, key: &Q) {
        self.inner.refunds.reset(self.call(key).hash, |is_refund_running| {
            self.change_if_known(key, |state| state.reset(is_refund_running));
        });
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
        self.change_key(key, |state| state.pause(nanos(duration)))
    }

    /// Denies every key for this long, unless all are paused for longer already.
    pub fn pause_all(&self, duration: Duration) {
        let until = self.settings().time.now().saturating_add(nanos(duration));
        self.settings().update_pause(|end| end.max(until));
        self.inner.waiters.wake_all(&|key, it| self.peek_alone(key, it));
    }

    /// Ends [`pause_all`](Self::pause_all). The pauses and lockouts of single keys go on.
    pub fn resume_all(&self) {
        self.settings().update_pause(|_| 0);
        self.inner.waiters.wake_all(&|key, it| self.peek_alone(key, it));
    }

    /// Changes every key's quota, as [`Limiter::set_quota`](crate::Limiter::set_quota) does.
    /// It takes constant time on average: each key's debt is carried over by its next use.
    ///
    /// # Errors
    /// If the limiter is not adjustable or the quota cannot work.
    pub fn set_quota(&self, quota: Quota) -> Result<(), ChangeError> {
        self.change(quota, None)
    }

    /// Changes the algorithm and the quota together.
    ///
    /// # Errors
    /// If the limiter is not adjustable or the quota cannot work.
    pub fn set_algorithm(&self, algorithm: Algorithm, quota: Quota) -> Result<(), ChangeError> {
        self.change(quota, Some(algorithm))
    }

    /// Gives one key a quota of its own, under the present algorithm, and carries its debt over.
    /// The key keeps both, and one of the `max_keys` entries, until
    /// [`clear_key_quota`](Self::clear_key_quota).
    ///
    /// # Errors
    /// If the limiter is not adjustable, the quota cannot work, or there is no room for the key.
    pub fn set_key_quota<Q: AsKey<K> + ?Sized>(
        &self,
        key: &Q,
        quota: Quota,
    ) -> Result<(), ChangeError> {
        let version = self.settings().key_version(quota, Scope::Pinned)?;
        self.change_key(key, |state| state.assign(Some(&version)))
    }

    /// Puts the key back on the limiter's quota, and carries its debt over.
    pub fn clear_key_quota<Q: AsKey<K> + ?Sized>(&self, key: &Q) {
        self.change_if_known(key, |state| state.assign(None));
    }

    /// A handle on the same state, whose calls bring this quota for their key, under the present
    /// algorithm. Make one for each plan, or one for each call.
    ///
    /// A key takes up the quota that a call brings, and its debt is carried over as by
    /// [`set_quota`](Self::set_quota). It keeps that quota until it owes nothing, and then its entry
    /// can be reclaimed like any other. A quota from [`set_key_quota`](Self::set_key_quota) goes
    /// first. With no room for the key, the call is denied for a second, unless overflow is
    /// [allowed](crate::Overflow::Allow).
    ///
    /// ```
    /// use millpond::{Limiter, ManualClock, Quota};
    ///
    /// let builder = Limiter::builder(Quota::per_minute(10)).clock(ManualClock::new());
    /// let tenants = builder.adjustable().build_keyed::<String>(1000)?;
    /// let plan = Quota::per_minute(500); // from a database
    /// assert_eq!(tenants.with_quota(plan)?.try_acquire("acme").remaining(), 499);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If the limiter is not adjustable or the quota cannot work.
    pub fn with_quota(&self, quota: Quota) -> Result<Self, ChangeError> {
        let brought = Some(self.settings().key_version(quota, Scope::Brought)?);
        Ok(Self { inner: Arc::clone(&self.inner), brought, is_plain: false })
    }

    /// Sets how long later lockouts last.
    #[cfg(feature = "rules")]
    pub(crate) fn set_lockout(&self, lockout: Duration) {
        self.settings().set_lockout(nanos(lockout));
    }

    /// Entries above a lowered bound go as their debts drain.
    #[cfg(feature = "rules")]
    pub(crate) fn set_max_keys(&self, max_keys: usize) {
        self.inner.keys.room.count.set_max_keys(max_keys);
    }

    #[cfg(feature = "rules")]
    pub(crate) fn set_settle_exactly(&self, is_exact: bool) {
        self.inner.refunds.set_exact(is_exact);
    }

    fn settings(&self) -> &LimitSettings {
        &self.inner.keys.settings
    }

    fn change(&self, quota: Quota, algorithm: Option<Algorithm>) -> Result<(), ChangeError> {
        if self.settings().change(quota, algorithm)? {
            self.inner.waiters.wake_all(&|key, it| self.peek_alone(key, it));
            self.inner.keys.after_change();
        }
        Ok(())
    }

    fn change_key<Q: AsKey<K> + ?Sized>(
        &self,
        key: &Q,
        change: impl Fn(Decider<'_>) -> Option<()> + Copy,
    ) -> Result<(), ChangeError> {
        let call = KeyCall { brought: None, ..self.call(key) };
        self.inner.keys.on_own_entry(&call, change).map_err(|NoRoom| ChangeError::Full)?;
        self.inner.waiters.wake_key(call.hash, key, &|it| self.peek_alone(key, it));
        Ok(())
    }

    fn change_if_known<Q: AsKey<K> + ?Sized>(
        &self,
        key: &Q,
        change: impl Fn(Decider<'_>) -> Option<()>,
    ) {
        let (keys, call) = (&self.inner.keys, KeyCall { brought: None, ..self.call(key) });
        keys.on_entry(&call, change);
        self.inner.waiters.wake_key(call.hash, key, &|it| self.peek_alone(key, it));
    }
}
