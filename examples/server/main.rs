//! An axum server behind the rate-limit layer. It answers `ok` on every path that the rules let
//! through. For reloading, a state file, Redis and metrics, see `millpond-server`.
//!
//! ```text
//! cargo run --release --example server --features axum -- --rules examples/server/rules.toml
//! ```

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Context;
use axum::Router;
use clap::Parser;
use millpond::http::RateLimitLayer;
use millpond::rules::{RuleLimiter, RuleSet};
use tokio::net::TcpListener;

/// An HTTP server that is limited by a rules file.
#[derive(Parser)]
struct Options {
    /// The rules file. Without one, there is no layer at all.
    #[arg(long)]
    rules: Option<PathBuf>,
    /// Where to listen. Port 0 picks a free one.
    #[arg(long, default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Options { rules, listen } = Options::parse();
    let mut app = Router::new().fallback("ok\n");
    if let Some(path) = rules {
        let rules = RuleSet::from_file(path)?;
        rules.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
        app = app.layer(RateLimitLayer::new(RuleLimiter::new(rules)?));
    }

    let listener =
        TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
    println!("listening on http://{}", listener.local_addr()?);
    // The layer finds the client's address in the connection's information.
    Ok(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?)
}
