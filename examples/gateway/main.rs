//! A gateway in front of a language model. Each customer has calls a month by plan, requests a
//! minute, tokens a minute that are settled afterwards, and a number of answers in flight. Gateways
//! on one Redis share all of that. A lone one can keep its debts in a file.
//!
//! ```text
//! ADMIN_TOKEN=letmein cargo run --release --example gateway --all-features -- --state gateway.json
//! curl -i localhost:3000/v1/complete -H 'Authorization: Bearer key-a' \
//!      --json '{"prompt": "still waters run deep", "max_tokens": 4000}'
//! curl localhost:3000/v1/limits -H 'Authorization: Bearer key-a'
//! curl localhost:3000/admin/throttled -H 'Authorization: Bearer letmein'
//! curl -X POST localhost:3000/admin/reset/user:acme -H 'Authorization: Bearer letmein'
//! ```

mod accounts;
mod admin;
mod model;
mod state;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::body::Body;
use axum::extract::rejection::JsonRejection;
use axum::extract::{FromRequest, Request, State};
use axum::http::{HeaderMap, StatusCode, header::AUTHORIZATION};
use axum::middleware::{map_request, map_request_with_state};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use clap::Parser;
use metrics_exporter_prometheus::PrometheusBuilder;
use millpond::http::{RateLimitLayer, RequestHead};
use millpond::metrics::Reporter;
use millpond::redis::Store;
use millpond::rules::{self, AnyRuleLimiter, RuleLimiter, RuleSet, SharedRuleLimiter, Verdict};
use tokio::net::TcpListener;

use crate::accounts::Account;
use crate::model::Call;
use crate::state::{StateFile, stop_signal};

type Failure = (StatusCode, String);

/// A gateway that limits each customer's calls, tokens and answers in flight.
#[derive(Parser)]
struct Options {
    /// Rules in place of the built-in ones.
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
    /// Accounts in place of the built-in ones. A change applies at once.
    #[arg(long, value_name = "FILE")]
    accounts: Option<PathBuf>,
    /// Share the limits with every gateway that uses this Redis.
    #[arg(long, value_name = "URL", conflicts_with = "state")]
    redis: Option<String>,
    /// How long a request waits for Redis, before this gateway decides alone.
    #[arg(long, default_value = "250ms", value_parser = humantime::parse_duration)]
    redis_timeout: Duration,
    /// Keep debts in this file, and start from what it holds.
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    /// Where to listen. Port 0 picks a free one.
    #[arg(long, default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Options { rules, accounts, redis, redis_timeout, state, listen } = Options::parse();
    let built_in = || RuleSet::from_toml(include_str!("rules.toml"));
    let rules = rules.map_or_else(built_in, RuleSet::from_file)?;
    rules.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
    let (limiter, state) = if let Some(url) = redis {
        let store = Store::builder(url).timeout(redis_timeout).connect().await?;
        (SharedRuleLimiter::new(rules, store)?, None)
    } else {
        let limiter = RuleLimiter::new(rules)?;
        (limiter.clone().into(), state.map(|path| StateFile::open(path, limiter)).transpose()?)
    };
    let (app, stop) = (router(limiter, accounts)?, stop_signal()?);

    let listener =
        TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
    println!("listening on http://{}", listener.local_addr()?);
    let app = app.into_make_service_with_connect_info::<SocketAddr>();
    state::run(axum::serve(listener, app).with_graceful_shutdown(stop), state).await
}

fn router(limiter: AnyRuleLimiter, accounts: Option<PathBuf>) -> Result<Router> {
    let prometheus = PrometheusBuilder::new().install_recorder()?;
    let reporter = Arc::new(Reporter::new().rules("gateway", &limiter));
    let metrics = async move || {
        reporter.report();
        prometheus.render()
    };
    let limits = RateLimitLayer::new(limiter.clone())
        .user(|request| Some(&account(request)?.name))
        .tier(|request| Some(&account(request)?.plan))
        .quota("calls", |request| account(request)?.calls())
        .cost(|request| request.extensions().get().map(Call::estimate));
    // A later layer runs earlier: authentication, then reading the call, then the limits.
    Ok(Router::new()
        .route("/v1/complete", post(complete))
        .route_layer(limits)
        .route_layer(map_request(read_call))
        .route("/v1/limits", get(what_is_left))
        .route_layer(map_request_with_state(accounts, authenticate))
        .route("/metrics", get(metrics))
        .with_state(limiter.clone())
        .nest("/admin", admin::router(limiter, std::env::var("ADMIN_TOKEN").ok())))
}

fn account<'a>(request: &RequestHead<'a>) -> Option<&'a Account> {
    request.extensions().get()
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ")
}

/// Digests compare in constant time.
fn is_same_secret(known: &str, sent: &str) -> bool {
    blake3::hash(known.as_bytes()) == blake3::hash(sent.as_bytes())
}

async fn authenticate(
    State(accounts): State<Option<PathBuf>>,
    mut request: Request,
) -> Result<Request, (StatusCode, &'static str)> {
    const UNKNOWN: (StatusCode, &str) = (StatusCode::UNAUTHORIZED, "unknown API key\n");
    let found =
        accounts::find(accounts.as_deref(), bearer_token(request.headers()).ok_or(UNKNOWN)?);
    // The cause may quote the file, and with it a key.
    let found =
        found.map_err(|_| (StatusCode::INTERNAL_SERVER_ERROR, "cannot read the accounts\n"))?;
    request.extensions_mut().insert(found.ok_or(UNKNOWN)?);
    Ok(request)
}

/// The estimate comes from the body, so that is read before the limits are asked.
async fn read_call(request: Request) -> Result<Request, JsonRejection> {
    let (mut head, body) = request.into_parts();
    let Json::<Call>(call) =
        Json::from_request(Request::from_parts(head.clone(), body), &()).await?;
    head.extensions.insert(call);
    Ok(Request::from_parts(head, Body::empty()))
}

async fn complete(
    Extension(call): Extension<Call>,
    Extension(verdict): Extension<Verdict>,
) -> Body {
    model::complete(&call, verdict)
}

async fn what_is_left(
    State(limiter): State<AnyRuleLimiter>,
    Extension(account): Extension<Account>,
) -> Result<Json<BTreeMap<String, u64>>, Failure> {
    let mut call =
        rules::Request::new("POST", "/v1/complete").user(&account.name).tier(&account.plan);
    if let Some(quota) = account.calls() {
        call = call.quota("calls", quota);
    }
    let verdict = limiter.peek(&call).await;
    let verdict =
        verdict.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(Json(verdict.outcomes().map(|it| (it.rule().into(), it.decision().remaining())).collect()))
}
