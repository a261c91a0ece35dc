//! What the application supplies to the layer.

use std::sync::Arc;

use axum::http::request::Builder;
use millpond::Quota;
use millpond::http::{RateLimitLayer, RequestHead};

use crate::direct::{head, layer, send, summary};
use crate::limiter;

#[derive(Clone)]
struct Account {
    id: u64,
    name: String,
    quota: Option<Quota>,
}

fn account<'a>(request: &RequestHead<'a>) -> Option<&'a Account> {
    request.extensions().get()
}

fn from(id: u64, quota: Option<Quota>) -> Builder {
    head("GET", "/").header("id", id).extension(Account { id, name: id.to_string(), quota })
}

fn owned_name(request: &RequestHead<'_>) -> Option<String> {
    Some(account(request)?.name.clone())
}

fn borrowed_name<'a>(request: &RequestHead<'a>) -> Option<&'a str> {
    Some(&account(request)?.name)
}

#[tokio::test]
async fn every_closure_takes_text_and_integers_whether_owned_or_borrowed() {
    let rules = "default_tier = 'other'
        rule = [{ name = 'a', tier = '7', when = ['user=7', 'app:team=7'], limit = '0/s' },
                { name = 'b', tier = 'other', limit = '9/s' }]";
    macro_rules! check {
        ($($id:expr),*) => {$(
            let ruled = RateLimitLayer::new(limiter(rules).0).user($id).tier($id).value("team", $id);
            let keyed = RateLimitLayer::keyed(Quota::per_day(1), $id).unwrap();
            let steps = [(&ruled, 7, 429), (&ruled, 8, 200), (&keyed, 7, 200), (&keyed, 7, 429), (&keyed, 8, 200)];
            for (layer, id, status) in steps {
                assert_eq!(send(layer, from(id, None)).await.status(), status, stringify!($id));
            }
        )*};
    }
    check!(
        |request| Some(account(request)?.name.clone()),
        |request| Some(&account(request)?.name),
        |request| Some(account(request)?.name.as_str()),
        |request| Some(Arc::<str>::from(account(request)?.name.as_str())),
        |request| Some(account(request)?.id),
        |request| account(request).map(|account| &account.id),
        |request| i32::try_from(account(request)?.id).ok(),
        |request| request.headers().get("id"),
        |request| request.headers().get("id").cloned(),
        |request| Some(request.headers().get("id")?.as_bytes()),
        |request| Some(String::from_utf8_lossy(request.headers().get("id")?.as_bytes())),
        owned_name,
        borrowed_name
    );
}

#[tokio::test]
async fn a_customer_s_own_quota_shows_in_the_fields() {
    let layer = layer("limit = '2/min', key = 'user'")
        .user(|request| Some(account(request)?.id))
        .quota("a", |request| account(request)?.quota);
    let steps = [
        (1, None, r#"200 "a";q=2;w=60 "a";r=1;t=30"#),
        (2, Some(Quota::per_hour(60)), r#"200 "a";q=60;w=3600 "a";r=59;t=60"#),
        (2, Some(Quota::per_hour(120)), r#"200 "a";q=120;w=3600 "a";r=118;t=30"#),
        (3, Some(Quota::per_hour(0)), r#"429 "a";q=0;w=3600 "a";r=0;t=0"#),
        (4, Some(Quota::per_hour(9).with_burst(0)), r#"200 "a";q=2;w=60 "a";r=1;t=30"#),
    ];
    for (id, quota, expected) in steps {
        let response = send(&layer, from(id, quota)).await;
        assert_eq!(summary(&response, &["ratelimit-policy", "ratelimit"]), expected);
    }
}

#[tokio::test]
async fn a_layer_from_a_quota_takes_a_user_a_cost_and_a_quota() {
    let by_key = RateLimitLayer::keyed(Quota::per_day(1), |request| request.headers().get("key"));
    for layer in [by_key, RateLimitLayer::per_address(Quota::per_day(1))] {
        let layer = layer.unwrap().user(|request| Some(account(request)?.id));
        let steps = [
            (from(1, None).header("key", "a"), 200),
            (from(1, None).header("key", "b"), 429),
            (from(2, None).header("key", "a"), 200),
            (head("GET", "/").header("key", "1"), 200),
            (head("GET", "/").header("key", "1"), 429),
        ];
        for (step, (request, status)) in steps.into_iter().enumerate() {
            assert_eq!(send(&layer, request).await.status(), status, "step {step}");
        }
    }
    let layer = RateLimitLayer::per_address(Quota::per_day(1)).unwrap();
    let layer = layer.cost(|_| Some(4)).quota("default", |_| Some(Quota::per_day(9)));
    for status in [200, 200, 429] {
        assert_eq!(send(&layer, head("GET", "/")).await.status(), status);
    }
}

#[test]
#[should_panic = "a layer from a quota has no tiers"]
fn a_layer_from_a_quota_refuses_a_tier() {
    let _ = RateLimitLayer::per_address(Quota::per_day(1)).unwrap().tier(|_| Some("pro"));
}

#[test]
#[should_panic = "a layer from a quota reads no values"]
fn a_layer_from_a_quota_refuses_a_value() {
    let _ = RateLimitLayer::per_address(Quota::per_day(1)).unwrap().value("a", |_| Some(1));
}

#[tokio::test]
async fn what_a_listener_prints_holds_no_secret() {
    let (report, reports) = std::sync::mpsc::channel();
    let layer = layer("limit = '0/s', key = ['query:k', 'header:k', 'cookie:k']").on_denial(
        move |request, denial| {
            report.send(format!("{request:?} {denial:?} {}", denial.client())).unwrap();
        },
    );
    send(&layer, head("GET", "/a?k=s3cret").header("k", "s3cret").header("cookie", "k=s3cret"))
        .await;
    let shown = reports.try_recv().unwrap();
    assert!(shown.contains("/a") && !shown.contains("s3cret"), "{shown}");
}
