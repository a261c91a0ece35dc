//! Rate limiters.
//!
//! [`algorithm`] is the arithmetic, and [`state`] drives it over one key's word. [`single`],
//! [`keyed`] and [`striped`] are the limiters. Each implements [`engine`], on which [`composite`],
//! [`wait`] and the public trait in [`rate_limit`] are built.
//!
//! One decision goes from `single.rs`, or from `keyed/limiter.rs` through `keyed/call.rs`, to
//! `state/decider.rs`, and from there to its algorithm's file.

pub(crate) mod algorithm;
mod algorithm_name;
mod builder;
pub(crate) mod calendar;
mod composite;
pub(crate) mod composition;
mod concurrency;
mod decision;
mod engine;
mod error;
mod forward;
mod inherent;
mod keyed;
#[cfg(feature = "tokio")]
mod pace;
mod queue;
mod quota;
mod rate_limit;
mod receipt;
#[cfg(feature = "serde")]
pub(crate) mod serde;
mod single;
#[cfg(feature = "serde")]
mod snapshot;
mod start;
mod state;
mod stats;
mod striped;
mod striped_arc;
pub(crate) mod wait;

#[cfg(feature = "rules")]
pub(crate) use quota::excerpt;
#[cfg(feature = "rules")]
pub(crate) use receipt::Charges;
pub(crate) use start::Start;

pub use algorithm_name::{Algorithm, ParseAlgorithmError};
pub use builder::LimiterBuilder;
pub use composite::{Composite, CompositeDecision};
pub use concurrency::{
    AcquirePermit, ConcurrencyLimiter, KeyedConcurrencyLimiter, Permit, PermitError,
};
pub use decision::Decision;
pub use error::{BuildError, ChangeError};
pub use keyed::{KeyedLimiter, Overflow};
#[cfg(feature = "tokio")]
pub use pace::{PacedReader, PacedStream, PacedWriter};
pub use quota::{ParseQuotaError, Quota};
pub use rate_limit::RateLimit;
pub use receipt::Receipt;
pub use single::Limiter;
#[cfg(feature = "serde")]
pub use snapshot::LimiterSnapshot;
pub use stats::LimiterStats;
pub use striped::StripedLimiter;
pub use wait::WaitError;
#[cfg(feature = "redis")]
pub(crate) use wait::wait_within;
#[cfg(feature = "tokio")]
pub use wait::{Acquire, AcquireOwned};
