//! The methods of [`RateLimit`] for the limiters that have no key.

use std::time::Duration;

#[cfg(feature = "tokio")]
use super::Acquire;
use super::{Decision, Limiter, RateLimit, Receipt, StripedLimiter, WaitError};

macro_rules! keyless {
    ($($limiter:ty),*) => {$(
        /// The key is ignored.
        impl<K: ?Sized> RateLimit<K> for $limiter {}

        impl $limiter {
            /// [`RateLimit::reserve`] without a key.
            ///
            /// # Errors
            /// The denial.
            pub fn reserve(&self, cost: u64) -> Result<Receipt, Decision> {
                RateLimit::reserve(self, &(), cost)
            }

            /// [`RateLimit::refund`] without a key.
            pub fn refund(&self, receipt: Receipt) {
                RateLimit::refund(self, &(), receipt);
            }

            /// [`RateLimit::settle`] without a key.
            pub fn settle(&self, receipt: Receipt, actual: u64) -> u64 {
                RateLimit::settle(self, &(), receipt, actual)
            }

            /// [`RateLimit::acquire`] without a key.
            ///
            /// # Errors
            /// If the count is 0, or the queue is full.
            pub fn acquire(&self) -> Result<(), WaitError> {
                RateLimit::acquire(self, &())
            }

            /// [`RateLimit::acquire_within`] without a key.
            ///
            /// # Errors
            /// If the cost can never pass, cannot pass in time, or the queue is full.
            pub fn acquire_within(&self, cost: u64, timeout: Duration) -> Result<(), WaitError> {
                RateLimit::acquire_within(self, &(), cost, timeout)
            }

            /// [`RateLimit::acquire_async`] without a key.
            #[cfg(feature = "tokio")]
            pub fn acquire_async(&self) -> Acquire<'_> {
                RateLimit::acquire_async(self, &())
            }

            /// [`RateLimit::acquire_within_async`] without a key.
            #[cfg(feature = "tokio")]
            pub fn acquire_within_async(&self, cost: u64, timeout: Duration) -> Acquire<'_> {
                RateLimit::acquire_within_async(self, &(), cost, timeout)
            }
        }
    )*};
}
keyless!(Limiter, StripedLimiter);
