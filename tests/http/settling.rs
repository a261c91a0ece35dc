//! Charges that change afterwards: `count_status`, and costs that the application supplies.

use std::convert::Infallible;
use std::thread;
use std::time::Duration;

use axum::http::{Request, Response};
use millpond::Algorithm;
use millpond::http::RateLimitLayer;
use millpond::rules::{RuleSet, Verdict};
use tower::{Layer, Service, ServiceExt, service_fn};

use crate::direct::{echo, head, layer, send, summary};
use crate::{limiter, request};

const LOGINS: &str = "limit = '5/15min', count_status = [401, 403]";

#[tokio::test]
async fn only_the_listed_statuses_count() {
    for algorithm in Algorithm::ALL.iter().filter(|it| **it != Algorithm::LeakyBucket) {
        let layer = layer(&format!("{LOGINS}, algorithm = '{algorithm}'"));
        for failure in ["/401", "/403", "/401", "/403", "/401"] {
            for other in ["/200", "/302", "/500"].repeat(5) {
                assert_ne!(send(&layer, head("POST", other)).await.status(), 429, "{algorithm}");
            }
            assert_ne!(send(&layer, head("POST", failure)).await.status(), 429, "{algorithm}");
        }
        assert_eq!(send(&layer, head("POST", "/200")).await.status(), 429, "{algorithm}");
    }
}

#[tokio::test]
async fn guesses_in_parallel_get_no_more_tries() {
    let mut service = layer(LOGINS).layer(echo());
    let guesses: Vec<_> =
        (0..50).map(|_| service.call(head("POST", "/401").body(()).unwrap())).collect();
    let mut tried = 0;
    for guess in guesses {
        tried += u32::from(guess.await.unwrap().status() == 401);
    }
    assert_eq!(tried, 5);
}

#[test]
fn threads_that_mix_good_logins_with_guesses_get_no_more_tries() {
    let (limiter, _) = limiter(&format!("rule = [{{ name = 'a', {LOGINS} }}]"));
    let login = |status| {
        let verdict = limiter.check(&request("POST", "/")).unwrap();
        verdict.finish(status);
        verdict.is_allowed() && status == 401
    };
    let tried: usize = thread::scope(|scope| {
        let client = || (1..=200).filter(|n| login(if n % 50 == 0 { 401 } else { 200 })).count();
        [(); 64].map(|()| scope.spawn(client)).map(|thread| thread.join().unwrap()).iter().sum()
    });
    assert!((1..=5).contains(&tried), "{tried}");
}

#[tokio::test]
async fn a_client_that_leaves_or_a_service_that_fails_stays_charged() {
    let layer = layer("limit = '2/h', count_status = 401");
    drop(layer.layer(echo()).call(head("POST", "/200").body(()).unwrap()));
    let failing = layer.layer(service_fn(async |_| Err::<Response<String>, _>("broken")));
    failing.oneshot(head("POST", "/").body(()).unwrap()).await.unwrap_err();
    assert_eq!(send(&layer, head("POST", "/200")).await.status(), 429);
}

#[test]
fn a_refund_touches_only_the_rule_that_asks_for_it_and_only_once() {
    let (limiter, _) = limiter(
        "rule = [{ name = 'all', limit = '9/h' }, { name = 'failed', limit = '9/h', count_status = 401 },
                 { name = 'tokens', limit = '99/h', cost = 'app' }]",
    );
    let ask = request("POST", "/").cost(10);
    limiter.check(&ask).unwrap().finish(401);
    let verdict = limiter.check(&ask).unwrap();
    for copy in [verdict.clone(), verdict] {
        copy.finish(200);
        copy.settle(3);
    }
    let peeked = limiter.peek(&ask).unwrap();
    assert_eq!(Vec::from_iter(peeked.outcomes().map(|it| it.decision().remaining())), [7, 8, 86]);
}

#[tokio::test]
async fn the_handler_finds_the_verdict_and_settles_the_cost() {
    let handler = service_fn(async |request: Request<()>| {
        let verdict = request.extensions().get::<Verdict>().unwrap();
        assert_eq!(verdict.binding().unwrap().rule(), "a");
        verdict.settle(request.uri().path()[1..].parse().unwrap());
        Ok::<_, Infallible>(Response::new(String::new()))
    });
    let service = layer("limit = '600/min', cost = 'app', key = 'app:tenant'")
        .value("Tenant", |request| request.headers().get("tenant").cloned())
        .cost(|request| request.uri().query()?.parse().ok())
        .layer(handler);
    let steps = [
        ("a", "/50?500", "200 \"a\";r=550;t=1"),
        ("a", "/50?500", "200 \"a\";r=500;t=1"),
        ("a", "/50?501", "429 \"a\";r=500;t=1 1"),
        ("a", "/1100", "200 \"a\";r=0;t=1"),
        ("a", "/1?1", "429 \"a\";r=0;t=61 61"),
        ("b", "/1?1", "200 \"a\";r=599;t=1"),
    ];
    for (tenant, target, expected) in steps {
        let request = head("POST", target).header("tenant", tenant).body(()).unwrap();
        let response = service.clone().oneshot(request).await.unwrap();
        assert_eq!(summary(&response, &["ratelimit", "retry-after"]), expected, "{target}");
    }
}

#[tokio::test]
async fn a_setting_attaches_the_verdict_under_any_rules() {
    let handler = service_fn(async |request: Request<()>| {
        let rules = request.extensions().get::<Verdict>().map(|it| it.outcomes().count());
        Ok::<_, Infallible>(Response::builder().extension(rules).body(String::new()).unwrap())
    });
    for (attach, path, rules) in [(false, "/a", None), (true, "/a", Some(1)), (true, "/", Some(0))]
    {
        let layer: RateLimitLayer = layer("limit = '9/s', path = '/a'").attach_verdict(attach);
        let response = layer.layer(handler).oneshot(head("GET", path).body(()).unwrap()).await;
        assert_eq!(response.unwrap().extensions().get::<Option<usize>>(), Some(&rules));
    }
}

#[test]
fn real_use_follows_the_quota_whatever_the_estimates() {
    for (estimate, actual) in [(4000, 500), (100, 4000)] {
        let (limiter, clock) = limiter("rule = [{ name = 'a', limit = '9/min' }]");
        let rules =
            RuleSet::from_toml("rule = [{ name = 'a', limit = '60000/min', cost = 'app' }]");
        limiter.reload(rules.unwrap()).unwrap();
        let mut served = 0;
        for _ in 0..3600 {
            let ask = |_| limiter.check(&request("POST", "/").cost(estimate)).unwrap();
            let calls: Vec<_> = (0..5).map(ask).filter(Verdict::is_allowed).collect();
            clock.advance(Duration::from_millis(500));
            calls.iter().for_each(|call| call.settle(actual));
            served += actual * calls.len() as u64;
        }
        assert!((57_000..=63_000).contains(&(served / 30)), "{estimate}: {}", served / 30);
    }
}

#[test]
fn no_race_of_good_logins_starts_a_lockout() {
    let (limiter, _) = limiter(&format!("rule = [{{ name = 'a', {LOGINS}, lockout = '1h' }}]"));
    let login = |_| {
        let verdict = limiter.check(&request("POST", "/")).unwrap();
        thread::yield_now();
        verdict.finish(200);
    };
    thread::scope(|scope| (0..64).for_each(|_| drop(scope.spawn(|| (0..200).for_each(login)))));
    let left =
        limiter.peek(&request("POST", "/")).unwrap().binding().unwrap().decision().remaining();
    assert_eq!((limiter.stats()[0].locked_out(), left), (0, 5));
}

#[test]
fn a_request_that_names_several_keys_is_refunded_under_each() {
    let (limiter, _) =
        limiter("rule = [{ name = 'a', key = 'query:to', limit = '9/h', count_status = 401 }]");
    let ask = request("POST", "/?to=a&to=b&to=c&to=d&to=e");
    [401, 200, 200].into_iter().for_each(|status| limiter.check(&ask).unwrap().finish(status));
    let peeked = limiter.peek(&ask).unwrap();
    assert_eq!(Vec::from_iter(peeked.outcomes().map(|it| it.decision().remaining())), [8; 5]);
}
