//! A concurrent LRU cache and rate limiters that take no locks.
//!
//! Nothing here starts a thread or needs a clean-up call. Every type is `Send` and `Sync`, every
//! method takes `&self`, and clones share their state.
//!
//! Most programs need the eight names in the next two sections. The [manual] covers the rest.
//!
//! # A cache
//! - [`Cache`] is a bounded map.
//! - [`CacheBuilder`] adds weights, expiry, a listener and statistics.
//! - [`Policy`] chooses what is evicted.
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
//! - [`Quota`] says how much may pass in what time.
//! - [`Algorithm`] says how that is counted. The default is a token bucket.
//! - [`Limiter`] holds one budget, and [`Limiter::builder`] starts every rate limiter.
//! - [`KeyedLimiter`] holds a budget for each key, in bounded memory.
//! - [`Decision`] says whether a request may pass and, if not, when to try again.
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
//! # The other names, by job
//! | to | use | read |
//! |--|--|--|
//! | borrow, change or list cached values | [`Ref`], [`Change`], [`Computed`], [`Iter`] | [the cache](manual::cache) |
//! | set up a limiter | [`LimiterBuilder`], [`Overflow`] | [limiters](manual::limiters), [algorithms](manual::algorithms) |
//! | apply several limits at once | [`Composite`], [`CompositeDecision`] | [limiters](manual::limiters) |
//! | share one very busy limit among cores | [`StripedLimiter`] | [limiters](manual::limiters) |
//! | refund a cost, or settle it afterwards | [`RateLimit`], [`Receipt`] | [limiters](manual::limiters) |
//! | wait for a turn, or pace a stream | [`RateLimit`]; with `tokio`, `Acquire`, `AcquireOwned`, `PacedStream`, `PacedReader`, `PacedWriter` | [waiting](manual::waiting) |
//! | cap the work in flight | [`ConcurrencyLimiter`], [`KeyedConcurrencyLimiter`], [`Permit`], [`AcquirePermit`] | [work in flight](manual::concurrency) |
//! | limit a server from a file | the modules `rules` and `http` | [rules](manual::rules), [the layer](manual::http), [behind a proxy](manual::server) |
//! | share a limit among servers | the module `redis` | [Redis](manual::redis) |
//! | survive a restart | with `serde`, `CacheSnapshot`, `LimiterSnapshot`, `RestoreError` | [the cache](manual::cache), [limiters](manual::limiters) |
//! | see what happens | [`CacheStats`], [`RemovalCause`], [`LimiterStats`], the module `metrics` | [metrics](manual::metrics) |
//! | control time in tests | [`Clock`], [`ManualClock`]; with `tokio`, `TokioClock` | |
//! | borrow and hash keys | [`AsKey`], [`Equivalent`], [`DefaultHashBuilder`], [`DefaultHasher`] | |
//! | handle errors | [`BuildError`], [`ChangeError`], [`WaitError`], [`PermitError`], [`ParseQuotaError`], [`ParseAlgorithmError`] | |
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
//! [Guarantees](manual::guarantees) says exactly what each operation promises.

#![cfg_attr(docsrs, feature(doc_cfg))]

mod cache;
mod clock;
mod cpu;
mod debug;
#[cfg(feature = "tower")]
pub mod http;
mod key;
mod limit;
#[cfg(any(doc, doctest))]
pub mod manual;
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
