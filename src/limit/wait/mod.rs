//! Waiting for tokens. Nobody wakes a waiter: it knows its time, and sleeps until then.

#[cfg(feature = "tokio")]
mod future;
mod queue;

use std::fmt;
use std::time::Duration;

#[cfg(feature = "tokio")]
pub use future::Acquire;
pub(crate) use queue::Queue;
use queue::Seat;

use super::Decision;
use super::algorithm::Request;
use super::rate_limit::Engine;
use super::receipt::Stamps;
use crate::clock::nanos;

/// Why a caller will not get its tokens. Nothing was taken.
///
/// ```
/// use millpond::{Limiter, Quota, WaitError};
/// use std::time::Duration;
///
/// let limiter = Limiter::builder(Quota::per_hour(1)).build()?;
/// assert_eq!(limiter.acquire_within(2, Duration::MAX), Err(WaitError::NeverPasses));
/// assert_eq!(limiter.acquire(), Ok(()));
/// assert_eq!(limiter.acquire_within(1, Duration::from_secs(60)), Err(WaitError::Deadline));
/// # Ok::<(), millpond::BuildError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WaitError {
    /// The cost is above what the quota ever holds.
    NeverPasses,
    /// The tokens would come after the deadline.
    Deadline,
    /// [`max_waiters`](crate::LimiterBuilder::max_waiters) callers are waiting already.
    QueueFull,
}

impl fmt::Display for WaitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NeverPasses => "the cost is above what the quota ever holds",
            Self::Deadline => "the tokens would come after the deadline",
            Self::QueueFull => "the limiter's queue of waiters is full",
        })
    }
}

impl std::error::Error for WaitError {}

/// One caller's wait, apart from how it sleeps. Dropping it gives up its seat and its turn.
pub(super) struct Waiter<'a, K: ?Sized> {
    limiter: &'a dyn Engine<K>,
    key: &'a K,
    cost: u64,
    timeout: u64,
    deadline: Option<u64>,
    wake_at: u64,
    stamps: Stamps,
    seat: Option<Seat<'a>>,
}

impl<'a, K: ?Sized> Waiter<'a, K> {
    pub(super) fn new(
        limiter: &'a dyn Engine<K>,
        key: &'a K,
        cost: u64,
        timeout: Duration,
    ) -> Self {
        let stamps = Stamps::default();
        Self {
            limiter,
            key,
            cost,
            timeout: nanos(timeout),
            deadline: None,
            wake_at: 0,
            stamps,
            seat: None,
        }
    }

    /// Says how long to sleep before the next call, or `None` once the tokens are taken.
    pub(super) fn advance(&mut self) -> Result<Option<Duration>, WaitError> {
        let progress = self.try_advance();
        if !matches!(progress, Ok(Some(_))) {
            (self.stamps, self.seat) = (Stamps::default(), None);
        }
        progress
    }

    fn try_advance(&mut self) -> Result<Option<Duration>, WaitError> {
        let Some(line) = self.limiter.line(self.key) else { return Ok(None) };
        loop {
            let now = line.time.now();
            if now < self.wake_at {
                return Ok(Some(line.time.poll_interval(Duration::from_nanos(self.wake_at - now))));
            }
            if self.stamps.booking().is_some_and(|booking| self.limiter.honours(self.key, booking))
            {
                return Ok(None);
            }
            let patience =
                self.deadline.get_or_insert(now.saturating_add(self.timeout)).saturating_sub(now);
            let unseated = line.queue.filter(|_| self.seat.is_none());
            let decision = self.ask(if unseated.is_some() { 0 } else { patience });
            if decision.is_allowed() {
                return Ok(None);
            }
            let wait = nanos(decision.retry_after().ok_or(WaitError::NeverPasses)?);
            if wait > patience {
                return Err(WaitError::Deadline);
            }
            match unseated {
                Some(queue) => {
                    self.seat = Some(queue.join(line.key_hash).ok_or(WaitError::QueueFull)?)
                }
                None => {
                    self.wake_at = self
                        .stamps
                        .booking()
                        .map_or(now, |booking| booking.charge.at)
                        .saturating_add(wait)
                }
            }
        }
    }

    fn ask(&mut self, patience: u64) -> Decision {
        self.stamps = Stamps::default();
        self.limiter.request(self.key, Request::book(self.cost, patience), Some(&mut self.stamps))
    }
}

impl<K: ?Sized> Drop for Waiter<'_, K> {
    fn drop(&mut self) {
        if self.stamps.booking().is_some() {
            self.limiter.give_back(self.key, self.cost, &mut self.stamps);
        }
    }
}
