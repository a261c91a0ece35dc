//! A concurrent LRU cache and rate limiters that take no locks.
//!
//! Nothing here starts a thread or needs a clean-up call. Every type is `Send` and `Sync`, every
//! method takes `&self`, and clones share their state.
//!
//! # A cache
//! [`Cache`] is a bounded map. [`CacheBuilder`] adds weights, expiry, a listener and statistics.
//!
//! ```
//! use millpond::Cache;
//!
//! let cache: Cache<String, u64> = Cache::new(10_000);
//! cache.insert("a".to_owned(), 1);
//! assert_eq!(cache.get("a"), Some(1));
//! assert_eq!(cache.get_or_insert_with("b".to_owned(), || 2), 2); // one loader runs per key
//! ```
//!
//! # A rate limit
//! [`Limiter::builder`] takes a [`Quota`] and an [`Algorithm`], and builds a [`Limiter`], a
//! [`KeyedLimiter`] or a [`StripedLimiter`]. [`Composite`] stacks them, and [`RateLimit`] adds
//! waiting and refunds.
//!
//! ```
//! use millpond::{Limiter, ManualClock, Quota};
//! use std::time::Duration;
//!
//! let clock = ManualClock::new(); // leave it out for real time
//! let per_user = Limiter::builder(Quota::per_second(1)).clock(clock.clone()).build_keyed::<String>(100_000)?;
//!
//! assert!(per_user.try_acquire("alice").is_allowed());
//! assert_eq!(per_user.try_acquire("alice").retry_after(), Some(Duration::from_secs(1)));
//! clock.advance(Duration::from_secs(1));
//! assert!(per_user.try_acquire("alice").is_allowed());
//! # Ok::<(), millpond::BuildError>(())
//! ```
//!
//! # Features
//! None is on by default.
//!
//! | feature | adds |
//! |--|--|
//! | `tokio` | `acquire_async`, paced streams, readers and writers, spawned cache reloads, and `TokioClock` for tests on paused time |
//! | `serde` | snapshots of caches and limiters, and quotas and algorithms as strings |
//! | `metrics` | the module `metrics`: reports through the `metrics` crate |
//! | `rules` | the module `rules`: limits from a TOML file that can be reloaded |
//! | `tower` | the module `http`: a layer for axum, hyper and tonic |
//! | `axum`, `tonic` | `tower`, and finding those servers' peer address |
//! | `redis` | the module `redis`: one limit across many servers |
//! | `redis-tls` | `rediss://` URLs, with a private CA or a client certificate |
//!
//! The manual is in the package's `docs` folder. `docs/guarantees.md` says exactly what each
//! operation promises.

#![cfg_attr(docsrs, feature(doc_cfg))]

mod cache;
mod clock;
mod cpu;
#[cfg(feature = "tower")]
pub mod http;
mod key;
mod limit;
#[cfg(feature = "metrics")]
pub mod metrics;
mod reclaim;
#[cfg(feature = "redis")]
pub mod redis;
#[cfg(feature = "serde")]
mod restore;
#[cfg(feature = "rules")]
pub mod rules;
mod sync;
mod table;

#[cfg(millpond_freeze)]
#[cfg_attr(not(millpond_schedules), path = "../scripts/freeze-tests/mod.rs")]
#[cfg_attr(millpond_schedules, path = "../scripts/schedule-tests/mod.rs")]
mod freeze;
#[cfg(millpond_loom)]
#[path = "../loom-tests/mod.rs"]
mod models;

#[cfg(feature = "serde")]
pub use cache::CacheSnapshot;
pub use cache::{
    Cache, CacheBuilder, CacheStats, Change, Computed, Iter, Policy, Ref, RemovalCause,
};
#[cfg(feature = "tokio")]
pub use clock::TokioClock;
pub use clock::{Clock, ManualClock};
pub use equivalent::Equivalent;
pub use key::AsKey;
#[cfg(feature = "serde")]
pub use limit::LimiterSnapshot;
#[cfg(feature = "tokio")]
pub use limit::{Acquire, AcquireOwned};
pub use limit::{AcquirePermit, ConcurrencyLimiter, KeyedConcurrencyLimiter, Permit, PermitError};
pub use limit::{
    Algorithm, BuildError, ChangeError, Composite, CompositeDecision, Decision, KeyedLimiter,
    Limiter, LimiterBuilder, LimiterStats, Overflow, ParseAlgorithmError, ParseQuotaError, Quota,
    RateLimit, Receipt, StripedLimiter, WaitError,
};
#[cfg(feature = "tokio")]
pub use limit::{PacedReader, PacedStream, PacedWriter};
#[cfg(feature = "serde")]
pub use restore::RestoreError;
pub use table::{DefaultHashBuilder, DefaultHasher};

/// Runs the manual's examples.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/algorithms.md")]
    struct Algorithms;
    #[cfg(feature = "serde")]
    #[doc = include_str!("../docs/cache.md")]
    struct Cache;
    #[doc = include_str!("../docs/from-moka.md")]
    struct FromMoka;
    #[cfg(feature = "tokio")]
    #[doc = include_str!("../docs/limiters.md")]
    struct Limiters;
    #[cfg(feature = "tokio")]
    #[doc = include_str!("../docs/waiting.md")]
    struct WaitingPage;
    #[doc = include_str!("../docs/concurrency.md")]
    struct ConcurrencyPage;
    #[cfg(feature = "metrics")]
    #[doc = include_str!("../docs/metrics.md")]
    struct MetricsPage;
    #[cfg(feature = "redis")]
    #[doc = include_str!("../docs/redis.md")]
    struct RedisPage;
    #[cfg(feature = "rules")]
    #[doc = include_str!("../docs/rules.md")]
    struct RulesPage;
    #[cfg(feature = "tower")]
    #[doc = include_str!("../docs/http.md")]
    struct HttpPage;
}
