//! Copying statistics to the recorder.

use std::fmt;
use std::sync::{Mutex, PoisonError};

use metrics::Label;

use super::samples::Samples;
use super::sources::{self, ReportedLimiter};
use crate::Cache;

type Sampler = Box<dyn Fn(&mut Samples) + Send + Sync>;

/// Copies statistics to the installed recorder, each time that [`report`](Self::report) is called.
///
/// It keeps alive what it is given. Things of one kind that have the same name are added up.
///
/// ```
/// use millpond::metrics::Reporter;
/// use millpond::{Cache, ConcurrencyLimiter};
///
/// let pages = Cache::<u64, String>::builder(1000).stats().build();
/// let exports = ConcurrencyLimiter::new(4);
/// let reporter = Reporter::new().cache("pages", &pages).limiter("exports", &exports);
/// reporter.report(); // before each scrape, or on a timer
/// ```
#[derive(Default)]
#[must_use = "nothing is reported until `report` is called"]
pub struct Reporter {
    samplers: Vec<(Label, Sampler)>,
    /// This was last reported. Only reports lock it, so that they reach the recorder in order.
    last: Mutex<Samples>,
}

impl Reporter {
    /// Nothing to report yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a cache. It has counters only if it was built with
    /// [`stats`](crate::CacheBuilder::stats).
    pub fn cache<K, V, S>(self, name: impl Into<String>, cache: &Cache<K, V, S>) -> Self
    where
        Cache<K, V, S>: Send + Sync + 'static,
    {
        self.with(("cache", "cache"), name.into(), cache.clone(), sources::cache)
    }

    /// Adds a rate or concurrency limiter. A rate limiter has counters only if it was built with
    /// [`stats`](crate::LimiterBuilder::stats).
    pub fn limiter<L: ReportedLimiter>(self, name: impl Into<String>, limiter: &L) -> Self {
        self.with(("limiter", "limiter"), name.into(), limiter.clone(), L::sample)
    }

    /// Adds the rules that a rule limiter has in force at each report.
    #[cfg(feature = "rules")]
    pub fn rules(
        self,
        name: impl Into<String>,
        limiter: &(impl Clone + Into<crate::rules::AnyRuleLimiter>),
    ) -> Self {
        self.with(("rule", "rules"), name.into(), limiter.clone().into(), sources::rules)
    }

    /// Adds a Redis store. A report never waits for Redis.
    #[cfg(feature = "redis")]
    pub fn redis(self, name: impl Into<String>, store: &crate::redis::Store) -> Self {
        self.with(("redis", "store"), name.into(), store.clone(), sources::redis)
    }

    /// Adds to each counter what it has grown by since the last report, and sets each gauge. It
    /// delays no request.
    pub fn report(&self) {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        let mut samples = Samples::default();
        for (label, sample) in &self.samplers {
            samples.labels = vec![label.clone()];
            sample(&mut samples);
        }
        samples.record(&mut last);
    }

    fn with<T: Send + Sync + 'static>(
        mut self,
        (kind, label): (&'static str, &'static str),
        name: String,
        source: T,
        sample: fn(&T, &mut Samples),
    ) -> Self {
        let sampler = Box::new(move |samples: &mut Samples| {
            samples.kind = kind;
            sample(&source, samples);
        });
        self.samplers.push((Label::new(label, name), sampler));
        self
    }
}

impl fmt::Debug for Reporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.samplers.iter().map(|(label, _)| (label.key(), label.value()));
        f.debug_tuple("Reporter").field(&Vec::from_iter(names)).finish()
    }
}
