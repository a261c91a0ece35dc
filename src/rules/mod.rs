//! Limits on a server's requests, from a file that can change while the server runs.
//!
//! A [`RuleSet`] is plain data: read it from TOML, deserialize it, or build it from [`Rule`]s. A
//! [`RuleLimiter`] enforces it. The file's reference is `docs/rules.md`, in the crate's package.
//!
//! ```
//! use millpond::rules::{Request, RuleLimiter, RuleSet};
//!
//! let limiter = RuleLimiter::new(RuleSet::from_toml(r#"
//!     [[rule]]
//!     name = "otp"
//!     path = "/otp"
//!     limit = "1/10min"
//! "#)?)?;
//!
//! let request = Request::new("POST", "/otp").peer("192.0.2.7".parse()?);
//! assert!(limiter.check(&request)?.is_allowed());
//! assert!(!limiter.check(&request)?.is_allowed());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// `selector` says which rules a request must pass, and under which keys. It holds no state, and
// gives the same keys in every process. `limiter` and `budget` decide in memory, and `shared` on Redis.
mod address;
mod budget;
mod client_key;
mod error;
mod exempt;
mod file;
mod forwarding;
mod key;
mod limiter;
mod path;
mod request;
mod routes;
mod rule;
mod rule_set;
mod selector;
#[cfg(feature = "redis")]
mod shared;
mod stats;
mod verdict;

pub use error::{CheckError, RulesError};
pub use key::Key;
pub use limiter::RuleLimiter;
pub use request::Request;
pub use rule::Rule;
pub use rule_set::RuleSet;
#[cfg(all(feature = "redis", feature = "tower"))]
pub(crate) use shared::Selection;
#[cfg(feature = "redis")]
pub use shared::SharedRuleLimiter;
pub use stats::RuleStats;
pub use verdict::{Outcome, Verdict};
#[cfg(feature = "tower")]
pub(crate) use {
    address::Address,
    client_key::ClientKey,
    request::{Facts, Peer},
    selector::Loaded,
    verdict::Ruling,
};
