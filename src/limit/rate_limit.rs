//! The interface that every limiter shares.

use std::time::Duration;

#[cfg(feature = "tokio")]
use super::Acquire;
use super::algorithm::Attempt;
use super::engine::Engine;
use super::receipt::{Amount, Charges};
use super::wait::Wait;
use super::{Decision, Receipt, WaitError};

/// Any limiter whose requests are described by a `K`. Limiters without keys ignore it.
///
/// The trait is object-safe, and sealed: only this crate implements it.
///
/// ```
/// use millpond::{Limiter, RateLimit};
///
/// fn from_config(algorithm: &str, quota: &str, per_user: bool) -> Result<Box<dyn RateLimit<str>>, Box<dyn std::error::Error>> {
///     let builder = Limiter::builder(quota.parse()?).algorithm(algorithm.parse()?);
///     Ok(if per_user { Box::new(builder.build_keyed::<String>(10_000)?) } else { Box::new(builder.build()?) })
/// }
///
/// let limiter = from_config("sliding-counter", "100/min", true)?;
/// assert!(limiter.try_acquire("alice").is_allowed());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait RateLimit<K: ?Sized = ()>: Engine<K> {
    /// Takes one token, if there is one.
    fn try_acquire(&self, key: &K) -> Decision {
        self.try_acquire_n(key, 1)
    }

    /// Takes `cost` tokens, or none. A cost of 0 always passes.
    fn try_acquire_n(&self, key: &K, cost: u64) -> Decision {
        self.request(key, Attempt::take(cost), None)
    }

    /// Whether one token would pass. Takes nothing.
    fn peek(&self, key: &K) -> Decision {
        self.peek_n(key, 1)
    }

    /// Whether `cost` would pass. Takes nothing.
    fn peek_n(&self, key: &K, cost: u64) -> Decision {
        self.request(key, Attempt::peek(cost), None)
    }

    /// Takes `cost` tokens, with a receipt for giving them back.
    ///
    /// # Errors
    /// The denial.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn reserve(&self, key: &K, cost: u64) -> Result<Receipt, Decision> {
        let mut charges = Charges::new();
        let decision = self.request(key, Attempt::take(cost), Some(&mut charges));
        if decision.is_allowed() { Ok(Receipt { decision, cost, charges }) } else { Err(decision) }
    }

    /// Gives a charge back.
    ///
    /// A bucket takes back all of it, up to its burst. A window does so only within the same window,
    /// and the sliding log while the request still counts. Nothing comes back after a reset or a
    /// change of quota, or from a shared budget.
    #[inline]
    fn refund(&self, key: &K, mut receipt: Receipt) {
        self.give_back(key, Amount::Exactly(u64::MAX), &mut receipt.charges);
    }

    /// Replaces an estimate with the `actual` cost. A surplus is [refunded](Self::refund), and an
    /// overrun is [charged](Self::charge) in full.
    ///
    /// So a bucket's real use over a long run is its rate, whatever the estimates. Over any span it
    /// is at most the burst and the refill, plus the estimates of the calls that are open at its
    /// start and the overruns of those that are open at its last admission.
    ///
    /// The result is the part of an overrun that could not be recorded. That is 0, unless the key
    /// has no entry and overflow is [allowed](crate::Overflow::Allow).
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn settle(&self, key: &K, mut receipt: Receipt, actual: u64) -> u64 {
        self.settle_charges(key, receipt.cost, actual, &mut receipt.charges)
    }

    /// Records a cost after the fact. It is always taken, and later requests wait until it is paid.
    ///
    /// A bucket goes into debt past its burst. The fixed and first-hit windows carry what does not
    /// fit into the following windows. The log and the sliding counter count all of it from now,
    /// until it slides out.
    fn charge(&self, key: &K, cost: u64) {
        if cost > 0 {
            self.overdraw(key, cost);
        }
    }

    /// Blocks the thread until it has one token.
    ///
    /// # Errors
    /// If the count is 0, or the queue is full.
    fn acquire(&self, key: &K) -> Result<(), WaitError> {
        self.acquire_within(key, 1, Duration::MAX)
    }

    /// Blocks the thread until it has `cost` tokens. `Duration::MAX` sets no deadline.
    ///
    /// Waiters go in order of arrival, and ahead of callers who do not wait. One key never delays
    /// another that has its own entry.
    ///
    /// # Errors
    /// As soon as it is known that the cost can never pass or cannot pass in time, or if the queue
    /// is full.
    fn acquire_within(&self, key: &K, cost: u64, timeout: Duration) -> Result<(), WaitError> {
        Wait::new(cost, timeout).block(self.as_engine(), key)
    }

    /// [`acquire`](Self::acquire) for tokio tasks.
    #[cfg(feature = "tokio")]
    fn acquire_async<'a>(&'a self, key: &'a K) -> Acquire<'a, K> {
        self.acquire_within_async(key, 1, Duration::MAX)
    }

    /// [`acquire_within`](Self::acquire_within) for tokio tasks.
    #[cfg(feature = "tokio")]
    fn acquire_within_async<'a>(
        &'a self,
        key: &'a K,
        cost: u64,
        timeout: Duration,
    ) -> Acquire<'a, K> {
        Acquire::new(self.as_engine(), key, cost, timeout)
    }
}
