//! A concurrent LRU cache and rate limiters that take no locks.

mod cache;
mod clock;
mod cpu;
#[cfg(feature = "tower")]
pub mod http;
mod limit;
mod reclaim;
#[cfg(feature = "redis")]
pub mod redis;
#[cfg(feature = "rules")]
pub mod rules;
mod sync;
mod table;

#[cfg(millpond_freeze)]
#[path = "../freeze-tests/mod.rs"]
mod freeze;
#[cfg(millpond_loom)]
#[path = "../loom-tests/mod.rs"]
mod models;

pub use cache::{Cache, CacheBuilder, CacheStats, Iter, Policy, RemovalCause};
#[cfg(feature = "tokio")]
pub use clock::TokioClock;
pub use clock::{Clock, ManualClock};
pub use equivalent::Equivalent;
#[cfg(feature = "tokio")]
pub use limit::Acquire;
pub use limit::{
    Algorithm, AsKey, BuildError, ChangeError, Composite, CompositeDecision, Decision,
    KeyedLimiter, Limiter, LimiterBuilder, Overflow, ParseAlgorithmError, ParseQuotaError, Quota,
    RateLimit, Receipt, StripedLimiter, WaitError,
};
pub use table::{DefaultHashBuilder, DefaultHasher};
