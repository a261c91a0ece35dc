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

mod config;
pub(crate) mod enforce;
mod error;
mod file;
mod matching;
mod warnings;

pub use config::{Key, OneOrMany, Rule, RuleSet};
#[cfg(feature = "redis")]
pub use enforce::SharedRuleLimiter;
pub use enforce::{
    AnyRuleLimiter, Outcome, RuleLimiter, RuleStats, RulesSnapshot, Throttled, Verdict,
};
pub use error::{CheckError, RulesError};
pub use matching::Request;
pub use warnings::RulesWarning;
#[cfg(feature = "tower")]
pub(crate) use {
    enforce::{Holds, LateVerdict, Mode},
    matching::{Address, ClientKey, Peer, RequestView, Tier, tier},
};
