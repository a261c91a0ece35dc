//! Where the rules' state is kept, and a rule's limiters there. All the limiters of a rule limiter
//! come from its one backend, so a method that takes two never gets one of each kind.

use std::hash::RandomState;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

#[cfg(feature = "redis")]
use super::redis::{self, Denials};
#[cfg(feature = "redis")]
use crate::redis::{SharedConcurrencyLimiter, SharedLimiter, Store};
use crate::rules::matching::{ClientKey, Match};
use crate::rules::{CheckError, Rule, RulesError};
use crate::{Clock, Decision, KeyedConcurrencyLimiter, KeyedLimiter, Limiter, Quota};

/// Clients choose the keys, so they are hashed with SipHash.
pub(super) type KeyedRate = KeyedLimiter<ClientKey, RandomState>;
pub(super) type KeyedCap = KeyedConcurrencyLimiter<ClientKey, RandomState>;

#[derive(Clone)]
pub(super) enum Backend {
    /// The limiters go by this clock, or else by the default one.
    Memory(Option<Arc<dyn Clock>>),
    #[cfg(feature = "redis")]
    Redis(Store),
}

impl Backend {
    /// Gives the Unix time by which the limiters go.
    pub(super) fn now(&self) -> Duration {
        match self {
            Self::Memory(Some(clock)) => clock.now(),
            Self::Memory(None) => UNIX_EPOCH.elapsed().unwrap_or_default(),
            #[cfg(feature = "redis")]
            Self::Redis(store) => store.now(),
        }
    }

    /// Turns a request's key into the one that its state is kept under. Redis gets a digest of
    /// every key, so a secret needs none there.
    #[inline]
    pub(super) fn store_as(&self, key: &mut ClientKey) {
        if key.may_be_secret() && matches!(self, Self::Memory(_)) {
            *key = key.concealed();
        }
    }

    pub(super) fn rate(&self, rule: &Rule, quota: Quota) -> Result<Rate, RulesError> {
        match self {
            Self::Memory(clock) => {
                let mut builder = Limiter::builder(quota).algorithm(rule.algorithm);
                if let Some(clock) = clock {
                    builder = builder.clock(Arc::clone(clock));
                }
                let builder = builder.lockout(rule.lockout_on_denial()).hasher(RandomState::new());
                builder.build_keyed(rule.max_keys).map(Rate::Memory).map_err(RulesError::new)
            }
            #[cfg(feature = "redis")]
            Self::Redis(store) => redis::rate(store, rule, quota),
        }
    }

    pub(super) fn cap(&self, rule: &Rule, limit: u64) -> Result<Cap, RulesError> {
        match self {
            Self::Memory(_) => {
                Ok(Cap::Memory(KeyedCap::with_hasher(limit, rule.max_keys, RandomState::new())))
            }
            #[cfg(feature = "redis")]
            Self::Redis(store) => {
                let built =
                    store.concurrency_limiter(&rule.name, limit).max_keys(rule.max_keys).build();
                built.map(Cap::Redis).map_err(|error| RulesError::new(error).in_field("in_flight"))
            }
        }
    }
}

/// A rate enforces a rule's `limit`. Clones share their state.
#[derive(Clone)]
pub(super) enum Rate {
    Memory(KeyedRate),
    #[cfg(feature = "redis")]
    Redis(SharedLimiter, Denials),
}

impl Rate {
    #[inline]
    pub(super) fn in_memory(&self) -> Option<&KeyedRate> {
        match self {
            Self::Memory(rate) => Some(rate),
            #[cfg(feature = "redis")]
            Self::Redis(..) => None,
        }
    }

    /// Gives a limiter with the state of `old`, and the settings of this one, just built for
    /// `rule`.
    pub(super) fn carried_from(self, old: &Self, rule: &Rule) -> Self {
        match (self, old.clone()) {
            (Self::Memory(new), Self::Memory(old)) => {
                old.set_algorithm(new.algorithm(), new.quota()).expect("they work in the new one");
                old.set_lockout(rule.lockout_on_denial());
                old.set_max_keys(rule.max_keys);
                Self::Memory(old)
            }
            #[cfg(feature = "redis")]
            (Self::Redis(new, _), Self::Redis(old, denials)) => {
                Self::Redis(new.carried_from(&old, rule.max_keys), denials)
            }
            #[cfg(feature = "redis")]
            _ => unreachable!("a reload keeps the backend"),
        }
    }

    pub(super) fn quota(&self) -> Quota {
        match self {
            Self::Memory(rate) => rate.quota(),
            #[cfg(feature = "redis")]
            Self::Redis(rate, _) => rate.quota(),
        }
    }

    /// Gives a handle on the same state whose calls bring this quota, if that can work.
    pub(super) fn with_quota(&self, quota: Quota) -> Option<Self> {
        Some(match self {
            Self::Memory(rate) => Self::Memory(rate.with_quota(quota).ok()?),
            #[cfg(feature = "redis")]
            Self::Redis(rate, denials) => {
                Self::Redis(rate.with_quota(quota).ok()?, denials.clone())
            }
        })
    }

    /// Says what the request would be told, if that can be found out.
    pub(super) async fn peek(&self, Match { key, cost, .. }: &Match) -> Option<Decision> {
        match self {
            Self::Memory(rate) => Some(rate.peek_n(key, *cost)),
            #[cfg(feature = "redis")]
            Self::Redis(rate, _) => rate.peek_n(key.to_bytes(), *cost).await.ok(),
        }
    }

    /// Takes a cost, whether it is there or not, before this process's next decision.
    pub(super) fn charge(&self, key: &ClientKey, cost: u64) {
        match self {
            Self::Memory(rate) => rate.charge(key, cost),
            #[cfg(feature = "redis")]
            Self::Redis(rate, _) => rate.charge_in_background(key.to_bytes(), cost),
        }
    }

    pub(super) async fn lock_out(&self, key: &ClientKey, time: Duration) {
        match self {
            // It fails only for a key with no entry, which has no debt of its own.
            Self::Memory(rate) => _ = rate.pause(key, time),
            // During an outage the fallback takes the lockout, and the request is denied either way.
            #[cfg(feature = "redis")]
            Self::Redis(rate, _) => _ = rate.pause(key.to_bytes(), time).await,
        }
    }

    /// Says whether the key owed anything or was locked out.
    pub(super) async fn reset(&self, key: &ClientKey) -> Result<bool, CheckError> {
        match self {
            Self::Memory(rate) => Ok(rate.reset_owing(key)),
            #[cfg(feature = "redis")]
            Self::Redis(rate, denials) => redis::reset(rate, denials, key).await,
        }
    }

    /// Gives the keys that are known to owe, each with what a request of this cost would be told.
    pub(super) fn debtors(&self, cost: u64) -> Vec<(ClientKey, Decision)> {
        match self {
            Self::Memory(rate) => rate.debtors_at(cost),
            #[cfg(feature = "redis")]
            Self::Redis(_, denials) => denials.by_now(),
        }
    }
}

/// A cap enforces a rule's `in_flight`. Clones share their state.
#[derive(Clone)]
pub(super) enum Cap {
    Memory(KeyedCap),
    #[cfg(feature = "redis")]
    Redis(SharedConcurrencyLimiter),
}

impl Cap {
    /// Gives a limiter with the state of `old`, and the settings of this one, just built for
    /// `rule`.
    pub(super) fn carried_from(self, old: &Self, rule: &Rule) -> Self {
        match (self, old) {
            (Self::Memory(new), Self::Memory(old)) => {
                old.set_limit(new.limit());
                old.set_max_keys(rule.max_keys);
                Self::Memory(old.clone())
            }
            #[cfg(feature = "redis")]
            (Self::Redis(new), Self::Redis(old)) => {
                Self::Redis(new.carried_from(old, rule.max_keys))
            }
            #[cfg(feature = "redis")]
            _ => unreachable!("a reload keeps the backend"),
        }
    }
}
