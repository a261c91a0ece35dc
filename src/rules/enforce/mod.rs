//! Enforcing rules, in memory or on Redis.
//!
//! An [`AnyRuleLimiter`] holds the [`RulesVersion`](reload::RulesVersion) that is in force, and a
//! [`RuleLimiter`] is one that is known to be in memory, so its calls are not async. A request
//! gets a [`Verdict`] with an [answer](answers) for each budget that [`select`] finds. [`decide`]
//! has the [`backend`] fill those in, and the verdict then [holds](held) what must be given back.

mod active;
mod answers;
mod any;
mod backend;
mod decide;
mod fields;
mod held;
mod limiter;
mod memory;
mod operating;
mod outcome;
#[cfg(feature = "redis")]
mod redis;
mod reload;
mod select;
mod snapshot;
mod stats;
mod verdict;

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
pub(crate) use {
    decide::{LateVerdict, Mode},
    held::Holds,
};
