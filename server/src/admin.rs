//! The admin port.

use std::net::IpAddr;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use hyper::header::{ALLOW, AUTHORIZATION, HeaderName, HeaderValue, WWW_AUTHENTICATE};
use hyper::http::request::Parts;
use hyper::{Method, Response, StatusCode};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use millpond::metrics::Reporter;
use millpond::redis::Store;
use millpond::rules::{AnyRuleLimiter, CheckError, Throttled};
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use tokio::sync::watch;
use tokio::task::block_in_place;

use crate::connections::{Handler, plain, respond};
use crate::options::Options;
use crate::rules_file::RulesFile;

const TOKEN_VARIABLE: &str = "MILLPOND_ADMIN_TOKEN";
const NO_TOKEN: &str = "only /health and /metrics answer, as there is no admin token: \
                        give --admin-token-file, or set MILLPOND_ADMIN_TOKEN";
const MOST_LISTED: usize = 1000;

pub struct Admin {
    token: Option<String>,
    limiter: AnyRuleLimiter,
    in_force: watch::Receiver<RulesFile>,
    reporter: Reporter,
    prometheus: PrometheusHandle,
}

impl Admin {
    pub fn new(
        options: &Options,
        limiter: &AnyRuleLimiter,
        store: Option<&Store>,
        in_force: watch::Receiver<RulesFile>,
    ) -> Result<Self> {
        let token = read_token(options)?;
        if token.is_none() {
            tracing::warn!("{NO_TOKEN}");
        }
        let mut reporter = Reporter::new().rules("server", limiter);
        if let Some(store) = store {
            reporter = reporter.redis("server", store);
        }
        let prometheus = PrometheusBuilder::new().install_recorder()?;
        // An alert needs its series to be there before the first failure.
        metrics::counter!("millpond_server_errors_total").increment(0);
        metrics::gauge!("millpond_server_reload_failed").set(0);
        metrics::gauge!("millpond_server_save_failed").set(0);
        Ok(Self { token, limiter: limiter.clone(), in_force, reporter, prometheus })
    }

    fn is_authorised(&self, head: &Parts) -> bool {
        let given =
            head.headers.get(AUTHORIZATION).and_then(|it| it.to_str().ok()?.split_once(' '));
        self.token.as_ref().zip(given).is_some_and(|(token, (scheme, given))| {
            scheme.eq_ignore_ascii_case("bearer")
                && given.trim().as_bytes().ct_eq(token.as_bytes()).into()
        })
    }

    fn metrics(&self) -> Response<String> {
        self.reporter.report();
        respond(StatusCode::OK, "text/plain; version=0.0.4", self.prometheus.render())
    }

    fn throttled(&self) -> Response<String> {
        let all = self.limiter.throttled();
        let row = |it: &Throttled| {
            json!({
                "rule": it.rule(),
                "client": it.client(),
                "retry_after": it.retry_after().map(|wait| wait.as_secs_f64().ceil() as u64),
                "locked_out": it.is_locked_out(),
            })
        };
        let listed: Value = all.iter().take(MOST_LISTED).map(row).collect();
        json(&json!({ "total": all.len(), "throttled": listed }))
    }

    async fn reset(&self, query: &str) -> Response<String> {
        let parameters: Vec<_> = form_urlencoded::parse(query.as_bytes()).collect();
        let client = match &parameters[..] {
            [(name, client)] if name == "client" => client,
            _ => return plain(StatusCode::BAD_REQUEST, "expected /reset?client=CLIENT"),
        };
        match self.limiter.reset_client(client).await {
            Ok(rules) => {
                // The client may be spelled with its secret, so it stays out of the log.
                tracing::info!("reset a client under {rules:?}");
                json(&json!({ "reset": rules }))
            }
            Err(error @ CheckError::UnknownClient) => plain(StatusCode::BAD_REQUEST, error),
            Err(error) => plain(StatusCode::SERVICE_UNAVAILABLE, error),
        }
    }
}

impl Handler for Admin {
    async fn answer(&self, head: &Parts, _: IpAddr) -> Response<String> {
        let path = head.uri.path();
        if !["/health", "/metrics"].contains(&path) && !self.is_authorised(head) {
            let cause = self.token.as_ref().map_or(NO_TOKEN, |_| "expected the admin token");
            return with(plain(StatusCode::UNAUTHORIZED, cause), WWW_AUTHENTICATE, "Bearer");
        }
        let wrong_method = |allowed| {
            let response =
                plain(StatusCode::METHOD_NOT_ALLOWED, format_args!("expected {allowed}"));
            with(response, ALLOW, allowed)
        };
        // Walking many rules or keys takes a while, and questions must not wait for it.
        match path {
            "/reset" if head.method == Method::POST => {
                self.reset(head.uri.query().unwrap_or_default()).await
            }
            "/reset" => wrong_method("POST"),
            _ if ![Method::GET, Method::HEAD].contains(&head.method) => wrong_method("GET, HEAD"),
            "/health" => plain(StatusCode::OK, "ok"),
            "/metrics" => block_in_place(|| self.metrics()),
            "/rules" => block_in_place(|| json(&self.in_force.borrow().listing)),
            "/throttled" => block_in_place(|| self.throttled()),
            _ => plain(
                StatusCode::NOT_FOUND,
                "expected /health, /metrics, /rules, /throttled or /reset",
            ),
        }
    }
}

fn read_token(options: &Options) -> Result<Option<String>> {
    let (source, text) = match (&options.admin_token_file, env::var_os(TOKEN_VARIABLE)) {
        (Some(path), _) => {
            let name = path.display().to_string();
            let text = fs::read_to_string(path).with_context(|| format!("cannot read {name}"))?;
            (name, text)
        }
        (None, Some(text)) => (TOKEN_VARIABLE.to_owned(), text.to_string_lossy().into_owned()),
        (None, None) => return Ok(None),
    };
    let token = text.trim_start_matches('\u{feff}').trim();
    ensure!(
        !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "{source} must hold the admin token: one word of printable ASCII"
    );
    Ok(Some(token.to_owned()))
}

fn json(value: &Value) -> Response<String> {
    respond(StatusCode::OK, "application/json", format!("{value:#}\n"))
}

fn with(mut response: Response<String>, name: HeaderName, value: &'static str) -> Response<String> {
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}
