//! An axum server behind the rate-limit layer. It reloads its rules when their file changes.
//!
//! ```text
//! cargo run --release --example server --all-features -- --rules examples/server/rules.toml
//! ```
//!
//! `/slow/NAME` is a slow handler behind a cache, `/stats` gives each rule's counts, `/metrics`
//! Prometheus text, and every other path answers `ok`. With `--state FILE`, debts outlast a restart.
//! With `--redis URL`, servers share their limits.

mod routes;
#[cfg(feature = "redis")]
mod shared;
mod state;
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
use millpond::rules::{AnyRuleLimiter, RuleLimiter, RuleSet};
use tokio::net::TcpListener;
use tower::ServiceBuilder;

use crate::routes::App;
use crate::state::{StateFile, stop_signal};

/// An HTTP server that is limited by a rules file.
#[derive(Parser)]
struct Options {
    /// The rules file, which is reloaded when it changes. Without one, there is no layer at all.
    #[arg(long)]
    rules: Option<PathBuf>,
    /// Where to listen. Port 0 picks a free one.
    #[arg(long, default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
    /// Keep debts and lockouts in this file, and start from what it holds.
    #[arg(long, value_name = "FILE", requires = "rules")]
    state: Option<PathBuf>,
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
    let (mut app, mut memory) = (App::default(), None);
    if let Some(path) = &options.rules {
        let rules = RuleSet::from_file(path)?;
        watch::warn(&rules);
        let limiter = enforce(rules.clone(), &options, &mut app, &mut memory).await?;
        watch::start(path.clone(), limiter.clone(), rules);
        app.limiter = Some(limiter);
    }
    let state =
        options.state.zip(memory).map(|(path, it)| StateFile::open(path, it)).transpose()?;
    let (router, stop) = (routes::router(&app)?, stop_signal()?);

    let listen = options.listen;
    let listener =
        TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
    println!("listening on http://{}", listener.local_addr()?);
    let Some(limiter) = app.limiter else {
        let app = router.into_make_service_with_connect_info::<SocketAddr>();
        return state::run(axum::serve(listener, app).with_graceful_shutdown(stop), state).await;
    };
    // `router.layer(..)` works too, but boxes every route and its future once more.
    let app = ServiceBuilder::new()
        .map_response(IntoResponse::into_response)
        .layer(layer(limiter).rate_limit_headers(!options.no_headers))
        .service(router);
    let app = ServiceExt::<Request>::into_make_service_with_connect_info::<SocketAddr>(app);
    state::run(axum::serve(listener, app).with_graceful_shutdown(stop), state).await
}

#[cfg_attr(not(feature = "redis"), expect(unused_variables))]
async fn enforce(
    rules: RuleSet,
    options: &Options,
    app: &mut App,
    memory: &mut Option<RuleLimiter>,
) -> anyhow::Result<AnyRuleLimiter> {
    #[cfg(feature = "redis")]
    if let Some(store) = options.shared.connect().await? {
        app.store = Some(store.clone());
        return Ok(millpond::rules::SharedRuleLimiter::new(rules, store)?);
    }
    Ok(memory.insert(RuleLimiter::new(rules)?).clone().into())
}

/// `X-User` and `X-Tier` stand in for authentication. A real server must not take the client's
/// word for either.
fn layer(limiter: AnyRuleLimiter) -> RateLimitLayer {
    RateLimitLayer::new(limiter)
        .user(|request| request.headers().get("x-user").cloned())
        .tier(|request| request.headers().get("x-tier")?.to_str().ok())
}
