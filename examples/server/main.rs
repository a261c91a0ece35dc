//! An axum server behind the rate-limit layer. It reloads its rules when their file changes.
//!
//! ```text
//! cargo run --release --example server --all-features -- --rules examples/server/rules.toml
//! ```
//!
//! `/slow/NAME` is a slow handler behind a cache, `/stats` gives each rule's counts, and every
//! other path answers `ok`.

mod routes;
mod watch;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use axum::ServiceExt;
use axum::extract::Request;
use axum::response::IntoResponse;
use clap::Parser;
use millpond::http::RateLimitLayer;
use millpond::rules::RuleLimiter;
use tokio::net::TcpListener;
use tower::ServiceBuilder;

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
}

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = serve(Options::parse()).await else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

async fn serve(Options { rules, listen, no_headers }: Options) -> anyhow::Result<()> {
    let limiter = rules.map(watch::start).transpose()?;
    let router = routes::router(limiter.clone());

    let listener =
        TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
    println!("listening on http://{}", listener.local_addr()?);
    let Some(limiter) = limiter else {
        let app = router.into_make_service_with_connect_info::<SocketAddr>();
        return Ok(axum::serve(listener, app).await?);
    };
    // `router.layer(..)` works too, but boxes every route and its future once more.
    let app = ServiceBuilder::new()
        .map_response(IntoResponse::into_response)
        .layer(layer(limiter).rate_limit_headers(!no_headers))
        .service(router);
    let app = ServiceExt::<Request>::into_make_service_with_connect_info::<SocketAddr>(app);
    axum::serve(listener, app).await?;
    Ok(())
}

/// `X-User` and `X-Tier` stand in for authentication. A real server must not take the client's
/// word for either.
fn layer(limiter: RuleLimiter) -> RateLimitLayer {
    RateLimitLayer::new(limiter)
        .user(|request| request.headers().get("x-user").cloned())
        .tier(|request| request.headers().get("x-tier")?.to_str().ok())
}
