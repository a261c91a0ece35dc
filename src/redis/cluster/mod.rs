//! Gets a script call to the server that holds its keys: one server, a cluster's node, or the
//! primary that sentinels name.

mod attempts;
mod connection;
mod discovery;
mod endpoint;
mod health;
mod router;
mod server;
#[cfg(feature = "redis-tls")]
mod tls;
mod topology;
mod url;

pub(super) use endpoint::PasswordSource;
pub(super) use health::within;
pub(super) use router::{Router, SendError};
#[cfg(feature = "redis-tls")]
pub(super) use tls::Certificates;
pub(super) use url::ServerUrl;
