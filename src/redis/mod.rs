//! One limit across many servers, on Redis or Valkey.
//!
//! A [`Store`] is the connection, and a [`SharedLimiter`] a named limit on it, with the quotas,
//! algorithms and [`Decision`](crate::Decision)s of the in-memory limiters. Each decision is one
//! atomic script call on the server's clock, unless a remembered denial or a lease answers first.
//! A [`SharedConcurrencyLimiter`] caps requests in flight. While Redis cannot answer, an [`Outage`]
//! policy does.
//!
//! ```no_run
//! use millpond::Quota;
//! use millpond::redis::Store;
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let store = Store::connect("redis://127.0.0.1:6379").await?;
//! let per_user = store.limiter("api", Quota::per_minute(100)).build()?;
//! if per_user.try_acquire("alice").await?.is_allowed() {
//!     // Serve the request.
//! }
//! # Ok(())
//! # }
//! ```

mod cluster;
mod error;
mod key;
mod limiter;
mod outage;
mod pending;
mod script;
mod stats;
mod store;

pub use error::{ConnectError, KeyError, StoreError};
pub use key::SharedKey;
pub use limiter::{
    Claim, SharedConcurrencyLimiter, SharedConcurrencyLimiterBuilder, SharedLimiter,
    SharedLimiterBuilder, SharedPermit, SharedReceipt, reserve_all, try_acquire_all,
};
pub use outage::Outage;
pub use stats::StoreStats;
pub use store::{Store, StoreBuilder};
#[cfg(feature = "rules")]
pub(crate) use {limiter::decide, script::Operation};
