//! One cap for all the work.

use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::future::AcquirePermit;
use super::permit::{Permit, PermitError, PermitSource, permit_and_tokens};
use super::semaphore::{PermitCount, Semaphore, SharedLimit};
use crate::debug::debug_fields;
use crate::limit::striped_arc::StripedArc;
use crate::limit::{Decision, RateLimit, WaitError};

/// A cap on the work in flight. It is lock-free. Clones share their state.
///
/// ```
/// use millpond::ConcurrencyLimiter;
///
/// let queries = ConcurrencyLimiter::new(2);
/// let permit = queries.try_acquire_n(2).expect("both places are free");
/// assert!(queries.try_acquire().is_none());
/// drop(permit);
/// assert!(queries.try_acquire().is_some());
/// ```
#[derive(Clone)]
pub struct ConcurrencyLimiter {
    state: StripedArc<SingleCount>,
}

pub(super) struct SingleCount {
    usage: CachePadded<PermitCount>,
    cap: SharedLimit,
}

impl SingleCount {
    #[inline]
    pub(super) fn semaphore(&self) -> Semaphore<'_> {
        Semaphore { cap: &self.cap, usage: &self.usage }
    }
}

impl ConcurrencyLimiter {
    /// A limiter with `limit` places. A limit of 0 refuses everything.
    pub fn new(limit: u64) -> Self {
        let (usage, cap) = (PermitCount::new(0).into(), SharedLimit::new(limit));
        Self { state: StripedArc::new(SingleCount { usage, cap }.into()) }
    }

    /// Takes one place, if there is one that no waiter needs.
    #[inline]
    pub fn try_acquire(&self) -> Option<Permit> {
        self.try_acquire_n(1)
    }

    /// Takes `cost` places, or none. A cost of 0 always passes.
    #[inline]
    pub fn try_acquire_n(&self, cost: u64) -> Option<Permit> {
        if cost == 0 {
            return Some(Permit::FREE);
        }
        self.state.semaphore().try_take(cost).then(|| self.permit(cost))
    }

    /// Takes one place and `cost` tokens from a rate limit, or neither. A limiter without keys
    /// takes `&()` as its `request`, and a [`Composite`](crate::Composite) brings several limits.
    ///
    /// # Errors
    /// Which of the two refused. If both would, it is the rate limit.
    pub fn try_acquire_with<R: ?Sized>(
        &self,
        rate: &(impl RateLimit<R> + ?Sized),
        request: &R,
        cost: u64,
    ) -> Result<(Permit, Decision), PermitError> {
        permit_and_tokens(|| self.try_acquire(), rate, request, cost)
    }

    /// Waits for one place, as [`acquire_n_async`](Self::acquire_n_async) does.
    pub fn acquire_async(&self) -> AcquirePermit {
        self.acquire_n_async(1)
    }

    /// Waits for `cost` places. Waiters go in order of arrival, and ahead of callers who do not
    /// wait. The wait fails if the cost is, or comes to be, above the limit, or if the queue is
    /// full.
    pub fn acquire_n_async(&self, cost: u64) -> AcquirePermit {
        AcquirePermit::new(self.permit(0), cost)
    }

    /// Blocks the thread until it has `cost` places. `Duration::MAX` sets no deadline.
    ///
    /// # Errors
    /// As for [`acquire_n_async`](Self::acquire_n_async), or when the time is up.
    pub fn acquire_within(&self, cost: u64, timeout: Duration) -> Result<Permit, WaitError> {
        self.acquire_n_async(cost).block(timeout)
    }

    /// The places that permits hold.
    pub fn in_flight(&self) -> u64 {
        self.state.usage.in_flight()
    }

    /// The largest cost that would pass now.
    pub fn available(&self) -> u64 {
        self.state.semaphore().available()
    }

    /// The limit in force.
    pub fn limit(&self) -> u64 {
        self.state.cap.limit()
    }

    /// Changes the limit, also for waiters. Permits stay valid, so after it is lowered nobody
    /// passes until enough of them have been dropped.
    pub fn set_limit(&self, limit: u64) {
        if self.state.cap.set_limit(limit) {
            self.state.semaphore().call_any_waiters();
        }
    }

    /// Lets callers join the queue only while fewer than this many wait. The default is no bound.
    pub fn set_max_waiters(&self, max_waiters: usize) {
        self.state.cap.set_max_waiters(max_waiters);
    }

    #[inline]
    fn permit(&self, cost: u64) -> Permit {
        Permit { source: Some(PermitSource::Single(self.state.stripe())), cost }
    }
}

debug_fields!(ConcurrencyLimiter, |it| { limit: it.limit(), in_flight: it.in_flight() });
