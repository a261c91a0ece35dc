//! The metrics of each thing that can be reported.

use std::hash::{BuildHasher, Hash};

use super::samples::Samples;
use crate::{
    Cache, ConcurrencyLimiter, KeyedConcurrencyLimiter, KeyedLimiter, Limiter, LimiterStats,
    StripedLimiter,
};

pub(super) fn cache<K, V, S>(cache: &Cache<K, V, S>, samples: &mut Samples) {
    samples.gauge("millpond_cache_entries", cache.len() as u64, "Entries in the cache");
    samples.gauge("millpond_cache_weight", cache.weight() as u64, "Capacity in use");
    samples.gauge("millpond_cache_capacity", cache.capacity() as u64, "The most entries or weight");
    let Some(stats) = cache.stats() else { return };
    samples.counter("millpond_cache_hits_total", stats.hits(), "Lookups that found a value");
    samples.counter("millpond_cache_misses_total", stats.misses(), "Lookups that found none");
    samples.counter("millpond_cache_evictions_total", stats.evictions(), "Removals to make room");
    samples.counter("millpond_cache_expirations_total", stats.expirations(), "Removals by age");
}

/// A rate or concurrency limiter that [`Reporter::limiter`](super::Reporter::limiter) accepts.
/// Only this crate implements it.
pub trait ReportedLimiter: Clone + Send + Sync + 'static {
    #[doc(hidden)]
    fn sample(&self, samples: &mut Samples);
}

impl ReportedLimiter for Limiter {
    fn sample(&self, samples: &mut Samples) {
        decisions(self.stats(), samples);
    }
}

impl ReportedLimiter for StripedLimiter {
    fn sample(&self, samples: &mut Samples) {
        decisions(self.stats(), samples);
    }
}

impl<K, S> ReportedLimiter for KeyedLimiter<K, S>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    S: BuildHasher + Send + Sync + 'static,
{
    fn sample(&self, samples: &mut Samples) {
        decisions(self.stats(), samples);
        keys(self.len(), samples);
    }
}

impl ReportedLimiter for ConcurrencyLimiter {
    fn sample(&self, samples: &mut Samples) {
        places(self.in_flight(), self.limit(), samples);
    }
}

impl<K, S> ReportedLimiter for KeyedConcurrencyLimiter<K, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    S: BuildHasher + Send + Sync + 'static,
{
    fn sample(&self, samples: &mut Samples) {
        places(self.total_in_flight(), self.limit(), samples);
        keys(self.len(), samples);
    }
}

fn decisions(stats: Option<LimiterStats>, samples: &mut Samples) {
    let Some(stats) = stats else { return };
    samples.counter("millpond_limiter_allowed_total", stats.allowed(), "Requests allowed");
    samples.counter("millpond_limiter_denied_total", stats.denied(), "Requests denied");
    samples.counter("millpond_limiter_overflowed_total", stats.overflowed(), OVERFLOWED);
    samples.counter("millpond_limiter_lockouts_total", stats.lockouts(), "Lockouts started");
}

fn keys(len: usize, samples: &mut Samples) {
    samples.gauge("millpond_limiter_keys", len as u64, "Keys that have an entry");
}

fn places(in_flight: u64, limit: u64, samples: &mut Samples) {
    samples.gauge("millpond_limiter_in_flight", in_flight, "Places that permits hold");
    samples.gauge("millpond_limiter_max_in_flight", limit, "The limit, for each key");
}

const OVERFLOWED: &str = "Requests whose key did not fit";

#[cfg(feature = "rules")]
pub(super) fn rules(limiter: &crate::rules::AnyRuleLimiter, samples: &mut Samples) {
    for rule in limiter.stats() {
        samples.labels.push(metrics::Label::new("rule", rule.name().to_owned()));
        samples.gauge("millpond_rule_shadow", rule.is_shadow().into(), "1 if denials only count");
        samples.counter("millpond_rule_allowed_total", rule.allowed(), "Requests charged");
        samples.counter("millpond_rule_denied_total", rule.denied(), "Requests over the limit");
        samples.counter("millpond_rule_overflowed_total", rule.overflowed(), OVERFLOWED);
        samples.counter(
            "millpond_rule_locked_out_total",
            rule.locked_out(),
            "Denials in a lockout",
        );
        samples.counter("millpond_rule_fallbacks_total", rule.fallbacks(), FALLBACKS);
        for (name, count, help) in [
            (
                "millpond_rule_missing_keys_total",
                rule.missing_keys(),
                "Requests that lacked the key",
            ),
            (
                "millpond_rule_missing_costs_total",
                rule.missing_costs(),
                "Requests that lacked a cost",
            ),
            (
                "millpond_rule_proxy_keys_total",
                rule.proxy_keys(),
                "Requests under a proxy's address",
            ),
            (
                "millpond_rule_unknown_tiers_total",
                rule.unknown_tiers(),
                "Requests of no known tier",
            ),
            (
                "millpond_rule_unusable_quotas_total",
                rule.unusable_quotas(),
                "Quotas that cannot work",
            ),
        ] {
            samples.counter(name, count, help);
        }
        samples.labels.pop();
    }
}

#[cfg(any(feature = "redis", feature = "rules"))]
const FALLBACKS: &str = "Decisions that the outage policy made";

#[cfg(feature = "redis")]
pub(super) fn redis(store: &crate::redis::Store, samples: &mut Samples) {
    let stats = store.stats();
    samples.counter("millpond_redis_calls_total", stats.calls, "Calls that Redis answered");
    samples.counter("millpond_redis_failures_total", stats.failures, "Calls that got no answer");
    samples.counter("millpond_redis_fallbacks_total", stats.fallbacks, FALLBACKS);
    samples.counter(
        "millpond_redis_overloads_total",
        stats.overloads,
        "Calls denied for a backlog",
    );
    samples.counter("millpond_redis_outages_total", stats.outages, "Outages of a server or slot");
    samples.gauge("millpond_redis_ongoing_outages", stats.ongoing_outages, "Servers or slots down");
}
