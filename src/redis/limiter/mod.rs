//! The limiters, and what they keep in this process.

mod builder;
mod claim;
mod concurrency;
mod decide;
mod denials;
mod fallback;
mod keyspace;
mod lease;
mod part;
mod permit;
mod rate;
mod receipt;
mod state;
mod waiters;

pub use builder::{SharedConcurrencyLimiterBuilder, SharedLimiterBuilder};
pub use claim::Claim;
pub use concurrency::SharedConcurrencyLimiter;
#[cfg(feature = "rules")]
pub(crate) use decide::decide;
pub use decide::{reserve_all, try_acquire_all};
pub use permit::SharedPermit;
pub use rate::SharedLimiter;
pub use receipt::SharedReceipt;
