//! One request is the same request over HTTP/1.1 and HTTP/2.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::Request;
use axum::http::header::RETRY_AFTER;
use axum::http::{StatusCode, Version};
use axum::routing::{any, get};
use axum::{Extension, Router};
use futures_util::future::join_all;
use hyper_util::rt::TokioIo;
use millpond::http::RateLimitLayer;
use millpond::rules::Verdict;
use tokio::io::AsyncReadExt;
use tokio::sync::Semaphore;
use tower_http::cors::{Any, CorsLayer};

use crate::direct::layer;
use crate::loopback::{serve, serve_around};
use crate::{admitted, limiter, over_both_versions};

over_both_versions!(
    every_spelling_of_a_host_is_one_key_and_meets_one_condition,
    a_request_that_names_two_hosts_is_charged_for_both_and_exempt_for_neither,
    every_spelling_of_credentials_or_cookies_is_one_budget,
    a_refused_head_has_no_body,
    websockets_stay_in_flight_while_their_handlers_keep_the_verdict,
    overlapping_logins_are_told_to_retry_and_the_fields_count_only_failures,
    a_cors_layer_outside_lets_a_browser_read_a_denial
);

const HOSTS: [&str; 5] = ["a.test", "A.test:80", "a.test.", "A.TEST.:8443", "a.test:"];

async fn every_spelling_of_a_host_is_one_key_and_meets_one_condition(version: Version) {
    let forms =
        ["key = 'header:host'", "when = 'header:Host=A.test:443'", "unless = 'header:host=b.test'"];
    for fields in forms {
        let client = serve(layer(&format!("limit = '1/h', {fields}")), version).await;
        for (n, host) in HOSTS.into_iter().enumerate() {
            let expected = if n == 0 { 200 } else { 429 };
            assert_eq!(
                client.status("GET /", &[("host", host)]).await,
                expected,
                "{fields} {host}"
            );
        }
        assert_eq!(client.status("GET /", &[("host", "B.test:81")]).await, 200, "{fields}");
    }
    let client = serve(layer("limit = '1/h', key = 'header:host'"), version).await;
    for (host, status) in [("[::1]", 200), ("[::1]:80", 429), ("[::2]:80", 200)] {
        assert_eq!(client.status("GET /", &[("host", host)]).await, status, "{host}");
    }
}

async fn a_request_that_names_two_hosts_is_charged_for_both_and_exempt_for_neither(
    version: Version,
) {
    let fields = "limit = '1/h', key = 'header:host', exempt = 'header:host=free.test'";
    let client = serve(layer(fields), version).await;
    let steps = [
        ("GET /", "a.test", 200),
        ("GET http://new.test/", "a.test", 429),
        ("GET http://a.test/", "newer.test", 429),
        ("GET http://free.test/", "a.test", 429),
        ("GET http://a.test/", "free.test", 429),
        ("GET http://b.test/", "B.test:80", 200),
        ("GET /", "free.test:80", 200),
        ("GET /", "free.test", 200),
    ];
    for (line, host, status) in steps {
        assert_eq!(client.status(line, &[("host", host)]).await, status, "{line} {host}");
    }
}

async fn every_spelling_of_credentials_or_cookies_is_one_budget(version: Version) {
    let client = serve(layer("limit = '1/h', key = 'header:authorization'"), version).await;
    let steps = [
        ("Bearer a", 200),
        ("bearer a", 429),
        ("Bearer  a", 429),
        ("BEARER\ta", 429),
        ("Bearer A", 200),
        ("ApiKey a", 200),
        ("apikey a", 429),
    ];
    for (value, status) in steps {
        assert_eq!(client.status("GET /", &[("authorization", value)]).await, status, "{value}");
    }
    let client = serve(layer("limit = '1/h', key = 'header:cookie'"), version).await;
    assert_eq!(client.status("GET /", &[("cookie", "a=1; b=2")]).await, 200);
    assert_eq!(client.status("GET /", &[("cookie", "a=1"), ("cookie", "b=2")]).await, 429);
    assert_eq!(client.status("GET /", &[("cookie", "a=1"), ("cookie", "b=3")]).await, 200);
}

async fn a_refused_head_has_no_body(version: Version) {
    let router = Router::new().fallback("ok");
    let client = serve_around(layer("limit = '1/h', method = 'GET'"), router, version).await;
    assert_eq!(client.send("GET /", &[]).await.body(), "ok");
    let (get, head) = (client.send("GET /", &[]).await, client.send("HEAD /", &[]).await);
    assert_eq!((get.status().as_u16(), get.body().as_str()), (429, "Too many requests\n"));
    assert_eq!((head.status().as_u16(), head.body().as_str()), (429, ""));
    for name in ["content-length", "content-type", "retry-after", "ratelimit"] {
        assert_eq!(head.headers()[name], get.headers()[name], "{name}");
    }
}

async fn websockets_stay_in_flight_while_their_handlers_keep_the_verdict(version: Version) {
    let socket = async |Extension(verdict): Extension<Verdict>, request: Request| {
        let is_connect = request.method() == "CONNECT";
        let upgrade = hyper::upgrade::on(request);
        tokio::spawn(async move {
            let _ = TokioIo::new(upgrade.await.unwrap()).read_u8().await;
            drop(verdict);
        });
        if is_connect { StatusCode::OK } else { StatusCode::SWITCHING_PROTOCOLS }
    };
    let limits = layer("in_flight = 2, path = 'GET /ws', when = 'header:upgrade=websocket'");
    let client = serve_around(limits, Router::new().route("/ws", any(socket)), version).await;
    let connect = async || {
        let response = client.open("GET /ws", &[("upgrade", "websocket")], String::new()).await;
        if response.status() == 429 {
            None
        } else {
            Some(hyper::upgrade::on(response).await.unwrap())
        }
    };
    let mut open = Vec::new();
    for _ in 0..5 {
        open.extend(connect().await);
    }
    assert_eq!(open.len(), 2);
    open.pop();
    let start = Instant::now();
    while connect().await.is_none() {
        assert!(start.elapsed() < Duration::from_secs(60), "closing one freed no place");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

async fn overlapping_logins_are_told_to_retry_and_the_fields_count_only_failures(version: Version) {
    let gate = Arc::new(Semaphore::new(0));
    let slow = {
        let gate = Arc::clone(&gate);
        async move || drop(gate.acquire().await)
    };
    let router = Router::new().route("/good", get(slow)).fallback(StatusCode::UNAUTHORIZED);
    let fields =
        "limit = '3/15min', algorithm = 'sliding_log', count_status = 401, lockout = '30min'";
    let client = serve_around(layer(fields), router, version).await;
    let answer = async |line| client.limits(line, &[]).await.replace(r#" "a";q=3;w=900 "a";"#, " ");

    // The good logins are answered only once one of them has been denied.
    let login = async |_| {
        let answer = answer("GET /good").await;
        gate.add_permits(1);
        answer
    };
    let answers = join_all((0..4).map(login)).await;
    let denials: Vec<_> = answers.iter().filter(|it| !it.starts_with("200")).collect();
    assert_eq!(denials, ["429 r=0;t=1 1"]);

    let steps = [
        ("GET /bad", "401 r=2;t=900"),
        ("GET /bad", "401 r=1;t=900"),
        ("GET /good", "200 r=1;t=900"),
        ("GET /bad", "401 r=0;t=900"),
        ("GET /good", "429 r=0;t=1800 1800"),
    ];
    for (line, expected) in steps {
        assert_eq!(answer(line).await, expected);
    }
}

/// This is the order that the manual gives.
async fn a_cors_layer_outside_lets_a_browser_read_a_denial(version: Version) {
    let cors = CorsLayer::new().allow_origin(Any).expose_headers([RETRY_AFTER]);
    let router =
        Router::new().fallback("ok").layer(layer("limit = '0/s', key = 'global'")).layer(cors);
    let client = serve_around(RateLimitLayer::new(limiter("rule = []").0), router, version).await;
    let denial = client.send("GET /", &[("origin", "https://a.test")]).await;
    assert_eq!(denial.status(), 429);
    assert_eq!(denial.headers()["access-control-allow-origin"], "*");
    assert_eq!(denial.headers()["access-control-expose-headers"], "retry-after");
    let preflight = [("origin", "https://a.test"), ("access-control-request-method", "PUT")];
    assert_eq!(client.status("OPTIONS /", &preflight).await, 200);
}

#[test]
fn a_request_from_any_head_is_read_as_the_layer_reads_it() {
    use millpond::rules::Request;

    let (limiter, _) = limiter(
        "rule = [{ name = 'a', path = 'PUT /a', when = 'query:q', key = ['header:host', 'header:k'], limit = '9/h' }]",
    );
    let head = |uri| axum::http::Request::put(uri).header("k", "1");
    let first = head("/a?q").header("host", "a.test").body(()).unwrap();
    let (second, ()) = head("https://A.test:443/a?q").body(()).unwrap().into_parts();
    let requests = [
        Request::from(&first),
        Request::from(&second),
        Request::new("PUT", "http://user@a.test/a?q").header("K", "1"),
        Request::new("PUT", "/a?q").headers(first.headers()),
        Request::new("PUT", "http://b.test/a?q")
            .header("k", "1")
            .header("host", "c.test")
            .host("a.test"),
    ];
    for (left, request) in (4..9).rev().zip(requests) {
        assert_eq!(admitted(&limiter, &request, 1), 1);
        let verdict = limiter.peek(&request).unwrap();
        assert_eq!(Vec::from_iter(verdict.outcomes().map(|it| it.decision().remaining())), [left]);
    }
}
