//! The metrics of each thing that can be reported, named without their prefix and `_total`.

use std::hash::{BuildHasher, Hash};

use super::samples::Samples;
use crate::{
    Cache, ConcurrencyLimiter, KeyedConcurrencyLimiter, KeyedLimiter, Limiter, LimiterStats,
    StripedLimiter,
};

pub(super) fn cache<K, V, S>(cache: &Cache<K, V, S>, samples: &mut Samples) {
    samples.gauge("entries", cache.len() as u64, "Entries in the cache");
    samples.gauge("weight", cache.weight() as u64, "Capacity in use");
    samples.gauge("capacity", cache.capacity() as u64, "The most entries or weight");
    let Some(stats) = cache.stats() else { return };
    samples.counter("hits", stats.hits(), "Lookups that found a value");
    samples.counter("misses", stats.misses(), "Lookups that found none");
    samples.counter("evictions", stats.evictions(), "Removals to make room");
    samples.counter("expirations", stats.expirations(), "Removals by age");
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
    samples.counter("allowed", stats.allowed(), "Requests allowed");
    samples.counter("denied", stats.denied(), "Requests denied");
    samples.counter("overflowed", stats.overflowed(), OVERFLOWED);
    samples.counter("lockouts", stats.lockouts(), "Lockouts started");
}

fn keys(len: usize, samples: &mut Samples) {
    samples.gauge("keys", len as u64, "Keys that have an entry");
}

fn places(in_flight: u64, limit: u64, samples: &mut Samples) {
    samples.gauge("in_flight", in_flight, "Places that permits hold");
    samples.gauge("max_in_flight", limit, "The limit, for each key");
}

const OVERFLOWED: &str = "Requests whose key did not fit";

#[cfg(feature = "rules")]
pub(super) fn rules(limiter: &crate::rules::AnyRuleLimiter, samples: &mut Samples) {
    for rule in limiter.stats() {
        samples.labels.push(metrics::Label::new("rule", rule.name().to_owned()));
        samples.gauge("shadow", rule.is_shadow().into(), "1 if denials only count");
        samples.counter("allowed", rule.allowed(), "Requests charged");
        samples.counter("denied", rule.denied(), "Requests over the limit");
        samples.counter("overflowed", rule.overflowed(), OVERFLOWED);
        samples.counter("locked_out", rule.locked_out(), "Denials in a lockout");
        samples.counter("fallbacks", rule.fallbacks(), FALLBACKS);
        samples.counter("missing_keys", rule.missing_keys(), "Requests that lacked the key");
        samples.counter("missing_costs", rule.missing_costs(), "Requests that lacked a cost");
        samples.counter("proxy_keys", rule.proxy_keys(), "Requests under a proxy's address");
        samples.counter("unknown_tiers", rule.unknown_tiers(), "Requests of no known tier");
        samples.counter("unusable_quotas", rule.unusable_quotas(), "Quotas that cannot work");
        samples.labels.pop();
    }
}

#[cfg(any(feature = "redis", feature = "rules"))]
const FALLBACKS: &str = "Decisions that the outage policy made";

#[cfg(feature = "redis")]
pub(super) fn redis(store: &crate::redis::Store, samples: &mut Samples) {
    let stats = store.stats();
    samples.counter("calls", stats.calls, "Calls that Redis answered");
    samples.counter("failures", stats.failures, "Calls that got no answer");
    samples.counter("fallbacks", stats.fallbacks, FALLBACKS);
    samples.counter("overloads", stats.overloads, "Calls denied for a backlog");
    samples.counter("outages", stats.outages, "Outages of a server or slot");
    samples.gauge("ongoing_outages", stats.ongoing_outages, "Servers or slots down");
}
