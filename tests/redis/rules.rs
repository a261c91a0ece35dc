//! Rules and the layer on Redis.

use std::convert::Infallible;
use std::net::SocketAddr;

use axum::http::{self, Response};
use millpond::http::RateLimitLayer;
use millpond::rules::{CheckError, Request, RuleLimiter, RuleSet, SharedRuleLimiter, Verdict};
use tower::{Layer, ServiceExt, service_fn};

use crate::server::Server;
use crate::{MINUTE, SECOND};

fn rules(list: &str) -> RuleSet {
    RuleSet::from_toml(&format!("rule = [{list}]")).unwrap()
}

async fn check(limiter: &SharedRuleLimiter) -> Verdict {
    limiter.check(&Request::new("GET", "/").peer([192, 0, 2, 7].into())).await.unwrap()
}

async fn passes(limiter: &SharedRuleLimiter, requests: u64) -> u64 {
    let mut passed = 0;
    for _ in 0..requests {
        passed += u64::from(check(limiter).await.is_allowed());
    }
    passed
}

fn counts(limiter: &SharedRuleLimiter) -> Vec<(u64, u64)> {
    limiter.stats().iter().map(|rule| (rule.allowed(), rule.denied())).collect()
}

/// The status, `RateLimit` and `Retry-After` of the layer's answer to a `POST`.
async fn post(layer: &RateLimitLayer, path: &str, client: Option<u8>) -> String {
    let mut request = http::Request::post(path).body(()).unwrap();
    if let Some(client) = client {
        request.extensions_mut().insert(SocketAddr::from(([192, 0, 2, client], 4711)));
    }
    let service = service_fn(|_| async { Ok::<_, Infallible>(Response::new(String::new())) });
    let response = layer.layer(service).oneshot(request).await.unwrap();
    let fields =
        ["ratelimit", "retry-after"].into_iter().flat_map(|name| response.headers().get(name));
    let status = response.status();
    [status.as_str()]
        .into_iter()
        .chain(fields.flat_map(|it| it.to_str()))
        .collect::<Vec<_>>()
        .join(" ")
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn two_layers_on_redis_answer_as_one_does_in_memory() {
    let server = Server::start();
    let (store, clock) = server.timed_store().await;
    let rules = rules(
        "{ name = 'otp', path = '/otp', algorithm = 'sliding_log', limit = '3/10min', lockout = '30min' },
         { name = 'api', path = '/api/*', limit = '5/10min', cost = 2 },
         { name = 'all', path = '/api/*', key = 'global', algorithm = 'fixed_window', limit = '4/10min' },
         { name = 'trial', limit = '1/h', shadow = true }",
    );
    let memory =
        RateLimitLayer::new(RuleLimiter::with_clock(rules.clone(), clock.clone()).unwrap());
    let shared = [(); 2].map(|()| {
        RateLimitLayer::shared(SharedRuleLimiter::new(rules.clone(), store.clone()).unwrap())
    });
    let (mut random, mut denied) = (fastrand::Rng::with_seed(3), 0);
    for step in 0..500 {
        let (path, client) = (random.choice(["/otp", "/api/a", "/"]).unwrap(), random.u8(..3));
        let answer = post(&shared[random.usize(..2)], path, Some(client)).await;
        assert_eq!(answer, post(&memory, path, Some(client)).await, "step {step}");
        denied += u32::from(answer.starts_with("429"));
        clock.advance(random.u32(1..40) * SECOND);
    }
    assert!(denied > 100, "{denied}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn shadow_rules_count_and_a_flood_stays_local() {
    let server = Server::start();
    let rules = rules(
        "{ name = 'trial', limit = '2/h', shadow = true }, { name = 'day', limit = '99/day' },
         { name = 'hour', limit = '5/h' }",
    );
    let limiter = SharedRuleLimiter::new(rules, server.timed_store().await.0).unwrap();
    assert_eq!(passes(&limiter, 6).await, 5);
    let before = server.calls("eval");
    assert_eq!(passes(&limiter, 100).await, 0);
    assert_eq!(check(&limiter).await.binding().unwrap().rule(), "hour");
    assert_eq!(server.calls("eval"), before);
    assert_eq!(counts(&limiter), [(2, 3), (5, 0), (5, 102)]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_reload_keeps_debts_and_counts_even_during_an_outage() {
    let mut server = Server::start();
    let (store, clock) = server.timed_store().await;
    let limiter = SharedRuleLimiter::new(rules("{ name = 'a', limit = '3/day' }"), store).unwrap();
    assert_eq!(passes(&limiter, 10).await, 3);
    limiter.reload(rules("{ name = 'a', limit = '5/day', algorithm = 'sliding_log' }")).unwrap();
    assert_eq!(passes(&limiter, 10).await, 2);

    server.kill();
    clock.advance(MINUTE);
    let inexact = rules("{ name = 'a', limit = '99/day' }, { name = 'b', limit = '1/1500ns' }");
    let error = limiter.reload(inexact).unwrap_err().to_string();
    assert!(error.starts_with("rule 2: ") && error.contains("microseconds"), "{error}");
    assert_eq!(passes(&limiter, 10).await, 0);
    limiter.reload(rules("{ name = 'a', limit = '9/day', lockout = '1h' }")).unwrap();
    assert_eq!(passes(&limiter, 9).await, 4);
    let decision = check(&limiter).await.binding().unwrap().decision();
    assert!(decision.is_fallback() && decision.is_locked_out());
    assert_eq!(counts(&limiter), [(9, 31)]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_rule_can_have_a_lease() {
    let server = Server::start();
    let rules = rules("{ name = 'a', limit = '900/h', lease = { batch = 100, lifetime = '1s' } }");
    let limiter = SharedRuleLimiter::new(rules, server.timed_store().await.0).unwrap();
    let before = server.calls("eval");
    assert_eq!(passes(&limiter, 1000).await, 900);
    assert!(server.calls("eval") - before < 20);
}

#[test]
fn a_wrong_lease_is_refused_with_its_line() {
    for (fields, cause) in [
        ("lease = { batch = 0, lifetime = '1s' }", "above zero"),
        ("lease = { batch = 5, lifetime = '1s' }\nlockout = '1h'", "lockout"),
        ("lease = { batch = 5 }", "lifetime"),
        ("lease = 5", "batch"),
    ] {
        let error = RuleSet::from_toml(&format!("[[rule]]\nname = 'a'\nlimit = '9/s'\n{fields}"));
        let error = error.unwrap_err();
        assert!(error.line() == Some(4) && error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_foreign_key_or_a_missing_address_fails_only_its_request() {
    let server = Server::start();
    let store = server.store().await;
    let rules = rules(
        "{ name = 'a', path = '/a', limit = '9/day' },
         { name = 'b', path = '/b', limit = '9/day', shadow = true }",
    );
    let limiter = SharedRuleLimiter::new(rules, store.clone()).unwrap();
    for name in ["a", "b"] {
        let twin = store.limiter(name, "9/day".parse().unwrap()).build().unwrap();
        server.run::<()>(&["RPUSH", &twin.redis_key([b'4', 192, 0, 2, 7]), "x"]);
    }
    let layer = RateLimitLayer::shared(limiter.clone());
    assert_eq!(post(&layer, "/a", Some(7)).await, "500");
    assert_eq!(post(&layer, "/b", Some(7)).await, "200");
    assert!(post(&layer, "/a", Some(8)).await.starts_with("200"));
    assert_eq!(post(&layer, "/a", None).await, "500");
    assert_eq!(post(&layer, "/c", None).await, "200");
    let checked = limiter.check(&Request::new("GET", "/a")).await;
    assert!(matches!(checked, Err(CheckError::NoPeerAddress { .. })));
}
