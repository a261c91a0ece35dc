//! One limit across many servers, on Redis or Valkey.
//!
//! A [`Store`] is the connection, and a [`SharedLimiter`] a named limit on it, with the quotas,
//! algorithms and [`Decision`](crate::Decision)s of the in-memory limiters. Each decision is one
//! atomic script call on the server's clock, unless a remembered denial or a lease answers first.
//! While Redis cannot answer, an [`Outage`] policy does.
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

mod builder;
mod claim;
mod denials;
mod error;
mod key;
mod lease;
mod limiter;
mod node;
mod outage;
mod round;
mod script;
mod servers;
mod store;
mod terms;

pub use builder::SharedLimiterBuilder;
#[cfg(feature = "rules")]
pub(crate) use claim::take_each;
pub use claim::{Claim, try_acquire_all};
pub use error::{ConnectError, KeyError};
pub use limiter::SharedLimiter;
pub use outage::Outage;
pub use store::{Store, StoreBuilder};
