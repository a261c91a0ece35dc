//! The interface that every limiter shares.

use std::sync::Arc;
use std::time::Duration;

#[cfg(feature = "tokio")]
use super::Acquire;
use super::algorithm::Attempt;
use super::engine::Engine;
use super::queue::Positions;
use super::refund::ChargeRecords;
use super::wait::block;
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
    fn reserve(&self, key: &K, cost: u64) -> Result<Receipt, Decision> {
        let mut records = ChargeRecords::for_receipt();
        let decision = self.request(key, Attempt::take(cost), Some(&mut records));
        if decision.is_allowed() { Ok(Receipt { decision, cost, records }) } else { Err(decision) }
    }

    /// Gives back as much of a charge as cannot lead to over-admission.
    ///
    /// A bucket gives back the cost less what has refilled since, or all of it if the limiter
    /// [settles exactly](crate::LimiterBuilder::settle_exactly). A window gives back only within
    /// the same window, and the sliding log while the request still counts. Nothing comes back
    /// after a reset or a change of quota, or from a shared overflow budget.
    fn refund(&self, key: &K, mut receipt: Receipt) {
        self.give_back(key, u64::MAX, &mut receipt.records);
    }

    /// Replaces an estimate with the `actual` cost. A surplus is [refunded](Self::refund). A
    /// shortfall is taken from what is there now; the result is the part that was not there. A
    /// limiter that [settles exactly](crate::LimiterBuilder::settle_exactly)
    /// [charges](Self::charge) all of it.
    fn settle(&self, key: &K, mut receipt: Receipt, actual: u64) -> u64 {
        self.settle_records(key, receipt.cost, actual, &mut receipt.records)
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
        block(self.as_engine(), key, cost, timeout)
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

// Not for every `T`: on an `Arc<Limiter>` the trait's methods would hide the limiter's own.
macro_rules! forward_rate_limit {
    ($($pointer:ident),*) => {$(
        impl<K: ?Sized> RateLimit<K> for $pointer<dyn RateLimit<K> + '_> {}

        impl<K: ?Sized> Engine<K> for $pointer<dyn RateLimit<K> + '_> {
            fn request(&self, key: &K, attempt: Attempt, records: Option<&mut ChargeRecords>) -> Decision {
                (**self).request(key, attempt, records)
            }

            fn give_back(&self, key: &K, tokens: u64, records: &mut ChargeRecords) {
                (**self).give_back(key, tokens, records);
            }

            fn overdraw(&self, key: &K, cost: u64) {
                (**self).overdraw(key, cost);
            }

            fn settle_records(
                &self,
                key: &K,
                taken: u64,
                actual: u64,
                records: &mut ChargeRecords,
            ) -> u64 {
                (**self).settle_records(key, taken, actual, records)
            }

            fn line_up(&self, key: &K, cost: u64, positions: &mut Positions) {
                (**self).line_up(key, cost, positions);
            }
        }
    )*};
}
forward_rate_limit!(Arc, Box);
