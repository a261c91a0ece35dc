//! The methods of [`RateLimit`] on each limiter itself, so that they need no import.

use std::hash::{BuildHasher, Hash};
use std::time::Duration;

#[cfg(feature = "tokio")]
use super::Acquire;
use super::{
    Composite, Decision, KeyedLimiter, Limiter, RateLimit, Receipt, StripedLimiter, WaitError,
};
use crate::AsKey;

/// The first brackets hold the methods' type parameter, and the second their key, if they take
/// one. Then come the key that is passed on, and its type.
macro_rules! forward_to_trait {
    ([$($generics:tt)*], [$($name:ident: $type:ty)?], $key:expr, $Key:ty) => {
        /// As [`RateLimit::refund`].
        #[inline]
        pub fn refund<$($generics)*>(&self, $($name: &$type,)? receipt: Receipt) {
            RateLimit::refund(self, $key, receipt);
        }

        /// As [`RateLimit::settle`].
        #[cfg_attr(not(debug_assertions), inline(always))]
        pub fn settle<$($generics)*>(&self, $($name: &$type,)? receipt: Receipt, actual: u64) -> u64 {
            RateLimit::settle(self, $key, receipt, actual)
        }

        /// As [`RateLimit::charge`].
        pub fn charge<$($generics)*>(&self, $($name: &$type,)? cost: u64) {
            RateLimit::charge(self, $key, cost);
        }

        /// As [`RateLimit::acquire`].
        ///
        /// # Errors
        /// If the count is 0, or the queue is full.
        pub fn acquire<$($generics)*>(&self, $($name: &$type)?) -> Result<(), WaitError> {
            RateLimit::acquire(self, $key)
        }

        /// As [`RateLimit::acquire_within`].
        ///
        /// # Errors
        /// If the cost can never pass, cannot pass in time, or the queue is full.
        pub fn acquire_within<$($generics)*>(
            &self,
            $($name: &$type,)?
            cost: u64,
            timeout: Duration,
        ) -> Result<(), WaitError> {
            RateLimit::acquire_within(self, $key, cost, timeout)
        }

        /// As [`RateLimit::acquire_async`].
        #[cfg(feature = "tokio")]
        pub fn acquire_async<'a, $($generics)*>(&'a self, $($name: &'a $type)?) -> Acquire<'a, $Key> {
            RateLimit::acquire_async(self, $key)
        }

        /// As [`RateLimit::acquire_within_async`].
        #[cfg(feature = "tokio")]
        pub fn acquire_within_async<'a, $($generics)*>(
            &'a self,
            $($name: &'a $type,)?
            cost: u64,
            timeout: Duration,
        ) -> Acquire<'a, $Key> {
            RateLimit::acquire_within_async(self, $key, cost, timeout)
        }
    };
}

macro_rules! without_keys {
    ($($limiter:ty),*) => {$(
        /// The key is ignored.
        impl<K: ?Sized> RateLimit<K> for $limiter {}

        impl $limiter {
            /// Whether `cost` would pass. Takes nothing.
            pub fn peek_n(&self, cost: u64) -> Decision {
                RateLimit::peek_n(self, &(), cost)
            }

            /// As [`RateLimit::reserve`].
            ///
            /// # Errors
            /// The denial.
            pub fn reserve(&self, cost: u64) -> Result<Receipt, Decision> {
                RateLimit::reserve(self, &(), cost)
            }

            forward_to_trait!([], [], &(), ());
        }
    )*};
}
without_keys!(Limiter, StripedLimiter);

impl<K, S> KeyedLimiter<K, S>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    S: BuildHasher + Send + Sync,
{
    /// As [`RateLimit::reserve`].
    ///
    /// # Errors
    /// The denial.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn reserve<Q: AsKey<K> + ?Sized>(&self, key: &Q, cost: u64) -> Result<Receipt, Decision> {
        RateLimit::reserve(self, key, cost)
    }

    forward_to_trait!([Q: AsKey<K> + ?Sized], [key: Q], key, Q);
}

impl<R: ?Sized> Composite<R> {
    /// Whether `cost` would pass every limit. Takes nothing.
    pub fn peek_n(&self, request: &R, cost: u64) -> Decision {
        RateLimit::peek_n(self, request, cost)
    }

    forward_to_trait!([], [request: R], request, R);
}
