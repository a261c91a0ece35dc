//! An axum server behind the rate-limit layer. It reloads its rules when their file changes.
//!
//! ```text
//! cargo run --release --example server --all-features -- --rules examples/server/rules.toml
//! ```
//!
//! `/slow/NAME` is a slow handler behind a cache, `/stats` gives each rule's counts, and every
//! other path answers `ok`. With `--redis URL`, servers share their limits.

mod limits;
mod routes;
#[cfg(feature = "redis")]
mod shared;
mod watch;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use axum::ServiceExt;
use axum::extract::Request;
use axum::response::IntoResponse;
use clap::Parser;
use millpond::http::RateLimitLayer;
use millpond::rules::{RuleLimiter, RuleSet};
use tokio::net::TcpListener;
use tower::ServiceBuilder;

use crate::limits::Limits;

/// An HTTP server that is limited by a rules file.
#[derive(Parser)]
struct Options {
    /// The rules file, which is reloaded when it changes. Without one, there is no layer at all.
    #[arg(long)]
    rules: Option<PathBuf>,
    /// Where to listen. Port 0 picks a free one.
    #[arg(long, default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
    /// Leave `RateLimit` and `RateLimit-Policy` out of the answers.
    #[arg(long)]
    no_headers: bool,
    #[cfg(feature = "redis")]
    #[command(flatten)]
    shared: shared::RedisOptions,
}

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = serve(Options::parse()).await else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

async fn serve(options: Options) -> anyhow::Result<()> {
    let Options { listen, no_headers, .. } = options;
    let limits = load(options).await?;
    let router = routes::router(limits.clone());

    let listener =
        TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
    println!("listening on http://{}", listener.local_addr()?);
    let Some(limits) = limits else {
        let app = router.into_make_service_with_connect_info::<SocketAddr>();
        return Ok(axum::serve(listener, app).await?);
    };
    // `router.layer(..)` works too, but boxes every route and its future once more.
    let app = ServiceBuilder::new()
        .map_response(IntoResponse::into_response)
        .layer(layer(&*limits).rate_limit_headers(!no_headers))
        .service(router);
    let app = ServiceExt::<Request>::into_make_service_with_connect_info::<SocketAddr>(app);
    axum::serve(listener, app).await?;
    Ok(())
}

/// Puts the rules in force, if there are any, and follows their file from then on.
async fn load(options: Options) -> anyhow::Result<Option<Arc<dyn Limits>>> {
    let Some(path) = options.rules.clone() else { return Ok(None) };
    let rules = RuleSet::from_file(&path)?;
    let limits = enforce(rules.clone(), options).await?;
    watch::start(path, Arc::clone(&limits), rules);
    Ok(Some(limits))
}

#[cfg_attr(not(feature = "redis"), expect(unused_variables))]
async fn enforce(rules: RuleSet, options: Options) -> anyhow::Result<Arc<dyn Limits>> {
    #[cfg(feature = "redis")]
    if let Some(store) = options.shared.connect().await? {
        return Ok(Arc::new(millpond::rules::SharedRuleLimiter::new(rules, store)?));
    }
    Ok(Arc::new(RuleLimiter::new(rules)?))
}

/// `X-User` and `X-Tier` stand in for authentication. A real server must not take the client's
/// word for either.
fn layer(limits: &dyn Limits) -> RateLimitLayer {
    limits
        .layer()
        .user(|request| request.headers().get("x-user").cloned())
        .tier(|request| request.headers().get("x-tier")?.to_str().ok())
}
