//! What a request asks of one limit.

use std::sync::Arc;

use super::concurrency::ConcurrencyState;
use super::keyspace::Keyspace;
use super::state::RateState;
use crate::Algorithm;
use crate::debug::debug_fields;
use crate::redis::key::KeyDigest;

/// Tokens or places of one key of one limiter, for [`try_acquire_all`](super::try_acquire_all) and
/// [`reserve_all`](super::reserve_all).
///
/// ```no_run
/// # async fn example(calls: millpond::redis::SharedLimiter, bytes: millpond::redis::SharedLimiter) {
/// let claims = [calls.claim("alice"), bytes.claim("alice").cost(4096)];
/// let answer = millpond::redis::try_acquire_all(&claims).await;
/// # }
/// ```
#[derive(Clone, Copy)]
#[must_use = "a claim takes nothing until it is decided"]
pub struct Claim<'a> {
    pub(super) limit: ClaimedLimit<'a>,
    pub(super) key: KeyDigest,
    pub(super) cost: u64,
    pub(super) wants_receipt: bool,
}

#[derive(Clone, Copy)]
pub(super) enum ClaimedLimit<'a> {
    Rate(&'a Arc<RateState>),
    Concurrency(&'a Arc<ConcurrencyState>),
}

impl<'a> Claim<'a> {
    /// Claims so many tokens or places instead of one.
    #[inline]
    pub fn cost(self, cost: u64) -> Self {
        Self { cost, ..self }
    }

    #[inline]
    pub(super) fn new(limit: ClaimedLimit<'a>, key: KeyDigest) -> Self {
        Self { limit, key, cost: 1, wants_receipt: false }
    }

    /// A claim on a rate then gives a receipt, and never draws on a lease.
    pub(crate) fn with_receipt(self) -> Self {
        Self { wants_receipt: true, ..self }
    }

    #[inline]
    pub(super) fn rate(&self) -> Option<&'a Arc<RateState>> {
        if let ClaimedLimit::Rate(limit) = self.limit { Some(limit) } else { None }
    }

    #[inline]
    pub(super) fn keys(&self) -> &'a Keyspace {
        match self.limit {
            ClaimedLimit::Rate(limit) => &limit.keys,
            ClaimedLimit::Concurrency(limit) => &limit.keys,
        }
    }

    pub(super) fn redis_key(&self) -> String {
        self.keys().redis_key(self.key)
    }

    #[inline]
    pub(super) fn algorithm(&self) -> Algorithm {
        self.rate().map_or(Algorithm::default(), |limit| limit.config.algorithm)
    }
}

debug_fields!(Claim<'_>, |it| { key: it.redis_key(), cost: it.cost });
