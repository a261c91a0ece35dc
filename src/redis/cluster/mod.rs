//! Gets a script call to the server that holds its keys: one server, a cluster's node, or the
//! primary that sentinels name.
//!
//! The `redis` crate packs commands and parses replies and URLs, but its clients are not used. Its
//! cluster client repeats calls that were cut off, which may charge twice. Its connection times each
//! call from when it was queued, and so takes a backlog for silence.

mod breaker;
mod connection;
mod discovery;
mod endpoint;
mod router;
mod server;
#[cfg(feature = "redis-tls")]
mod tls;
mod topology;
mod url;

pub(super) use connection::within;
pub(super) use endpoint::PasswordSource;
pub(super) use router::{Router, SendError};
#[cfg(feature = "redis-tls")]
pub(super) use tls::Certificates;
pub(super) use url::ServerUrl;
