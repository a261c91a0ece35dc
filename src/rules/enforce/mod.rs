//! One enforcer, over memory or Redis.
//!
//! [`version`] decides on a request, and [`enforcer`] replaces one version with the next. Both are
//! written once, over a [`backend`]: [`memory`] or `redis`. The deciding is async for Redis's sake,
//! and in memory it is over in one poll. [`operating`] lists and resets clients. The rest are the
//! public types.

mod acquired;
mod active;
mod answers;
mod any;
mod backend;
mod enforcer;
mod fields;
mod limiter;
mod memory;
mod operating;
mod outcome;
#[cfg(feature = "redis")]
mod redis;
mod snapshot;
mod stats;
mod verdict;
mod version;

pub use any::AnyRuleLimiter;
#[cfg(feature = "redis")]
pub use any::SharedRuleLimiter;
#[cfg(feature = "tower")]
pub use fields::HeaderDraft;
pub use limiter::RuleLimiter;
pub use operating::Throttled;
pub use outcome::Outcome;
pub use snapshot::RulesSnapshot;
pub use stats::RuleStats;
pub use verdict::Verdict;
#[cfg(feature = "tower")]
pub(crate) use {acquired::Permits, backend::Mode};
