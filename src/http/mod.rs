//! A [tower](https://docs.rs/tower) layer that limits requests, for axum, hyper and tonic.
//!
//! A denial is a 429, or `RESOURCE_EXHAUSTED` for gRPC, with `Retry-After`. Answers carry the
//! `RateLimit` and `RateLimit-Policy` fields of draft-ietf-httpapi-ratelimit-headers-11.
//!
//! ```no_run
//! use axum::{Router, routing::get};
//! use millpond::http::RateLimitLayer;
//! use millpond::rules::{RuleLimiter, RuleSet};
//! use std::net::SocketAddr;
//!
//! # async fn serve() -> Result<(), Box<dyn std::error::Error>> {
//! let limiter = RuleLimiter::new(RuleSet::from_file("rules.toml")?)?;
//! let app = Router::new().route("/", get("hello")).layer(RateLimitLayer::new(limiter));
//!
//! let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
//! axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?;
//! # Ok(())
//! # }
//! ```
//!
//! # The peer's address
//! The layer reads it from the request's extensions: axum's `ConnectInfo<SocketAddr>` (feature
//! `axum`), tonic's `TcpConnectInfo` (feature `tonic`), or a `SocketAddr` that you insert. If a
//! rule needs the address and there is none, the answer is a 500 that says so.

mod body;
mod decide;
mod fields;
mod head;
mod id;
mod layer;
mod response;
mod service;
mod settings;
#[cfg(feature = "tokio")]
mod waiting;

pub use body::ResponseBody;
pub use head::RequestHead;
pub use id::Id;
pub use layer::RateLimitLayer;
pub use service::{RateLimitService, ResponseFuture};

pub use crate::rules::enforce::HeaderDraft;
