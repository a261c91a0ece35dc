//! The layer, in real servers.

use std::sync::mpsc;
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderValue, Version};
use millpond::http::RateLimitLayer;
use millpond::rules::RuleSet;
use millpond::{ManualClock, Quota};

use crate::loopback::{Client, listen, serve};
use crate::{counts, limiter, over_both_versions};

over_both_versions!(
    three_otp_tries_and_then_thirty_minutes_out,
    each_api_key_gets_its_tier_s_quota,
    the_second_answer_s_fields_are_right_at_the_edges,
    the_fields_name_the_rule_that_binds,
    x_forwarded_for_from_a_peer_that_is_not_trusted_is_ignored,
    no_forgery_or_respelling_gets_round_a_rule,
    a_shadow_rule_reports_until_a_reload_enforces_it,
    a_one_line_layer_takes_a_key_and_a_body_of_its_own,
    a_server_that_gives_no_peer_address_gets_a_clear_error
);

const XFF: &str = "x-forwarded-for";

async fn serve_rules(version: Version, toml: &str) -> (Client, ManualClock) {
    let (limiter, clock) = limiter(toml);
    let layer = RateLimitLayer::new(limiter)
        .user(|request| request.headers().get("user").cloned())
        .tier(|request| request.headers().get("tier")?.to_str().ok());
    (serve(layer, version).await, clock)
}

async fn three_otp_tries_and_then_thirty_minutes_out(version: Version) {
    let (client, clock) =
        serve_rules(version, include_str!("../../examples/server/rules.toml")).await;
    let otp = async || client.limits("POST /otp", &[]).await.replace(r#""otp";"#, "");
    for left in [2, 1, 0] {
        assert_eq!(otp().await, format!("200 q=3;w=600 r={left};t=600"));
    }
    assert_eq!(otp().await, "429 q=3;w=600 r=0;t=1800 1800");
    assert_eq!(client.limits("GET /otp", &[]).await, "200");
    assert_eq!(client.status("POST /otp", &[(XFF, "192.0.2.8")]).await, 200);

    clock.advance(Duration::from_secs(11 * 60));
    assert_eq!(otp().await, "429 q=3;w=600 r=0;t=1140 1140");
    clock.advance(Duration::from_millis(1_139_999));
    assert_eq!(otp().await, "429 q=3;w=600 r=0;t=1 1");
    clock.advance(Duration::from_millis(1));
    assert_eq!(otp().await, "200 q=3;w=600 r=2;t=600");
}

async fn each_api_key_gets_its_tier_s_quota(version: Version) {
    let (client, _) = serve_rules(version, include_str!("../../examples/server/rules.toml")).await;
    for left in (0..100).rev() {
        let answer = client.limits("GET /api/orders", &[("x-api-key", "a")]).await;
        assert_eq!(answer, format!(r#"200 "api";q=100;w=60 "api";r={left};t=1"#));
    }
    assert_eq!(client.status("GET /api/users", &[("x-api-key", "a")]).await, 429);
    assert_eq!(client.status("GET /api/users", &[("x-api-key", "b")]).await, 200);
    assert_eq!(
        client.limits("GET /api/users", &[("x-api-key", "c"), ("tier", "premium")]).await,
        r#"200 "api-premium";q=1000;w=60 "api-premium";r=999;t=1"#
    );
}

async fn the_second_answer_s_fields_are_right_at_the_edges(version: Version) {
    let cases = [
        ("limit = '5/s', burst = 1", "429 q=5;w=1 r=0;t=1 1"),
        ("limit = '1/200ms'", "429 q=5;w=1 r=0;t=1 1"),
        ("limit = '6/min', cost = 5", "429 q=6;w=60 r=1;t=10 40"),
        ("limit = '0/min'", "429 q=0;w=60 r=0;t=0 60"),
        (
            "limit = '2000000000000000/50years', algorithm = 'fixed_window'",
            "200 q=999999999999999;w=1576800000 r=999999999999999;t=1576800000",
        ),
    ];
    for (rule, expected) in cases {
        let (client, _) = serve_rules(version, &format!("rule = [{{ name = 'a', {rule} }}]")).await;
        client.status("GET /", &[]).await;
        assert_eq!(client.limits("GET /", &[]).await.replace(r#""a";"#, ""), expected);
    }
}

async fn the_fields_name_the_rule_that_binds(version: Version) {
    let (client, _) = serve_rules(
        version,
        "rule = [{ name = 'all', key = 'global', limit = '2/min' },
                 { name = 'user', key = 'user', limit = '1/h' },
                 { name = 'trial', limit = '0/day', shadow = true }]",
    )
    .await;
    let from = async |user| client.limits("GET /", &[("user", user)]).await;
    assert_eq!(from("a").await, r#"200 "user";q=1;w=3600 "user";r=0;t=3600"#);
    assert_eq!(from("b").await, r#"200 "all";q=2;w=60 "all";r=0;t=30"#);
    assert_eq!(from("c").await, r#"429 "all";q=2;w=60 "all";r=0;t=30 30"#);
    assert_eq!(from("a").await, r#"429 "user";q=1;w=3600 "user";r=0;t=3600 3600"#);
}

async fn x_forwarded_for_from_a_peer_that_is_not_trusted_is_ignored(version: Version) {
    for proxies in ["", "trusted_proxies = ['10.0.0.0/8']"] {
        let rules = format!("{proxies}\nrule = [{{ name = 'a', limit = '1/h' }}]");
        let (client, _) = serve_rules(version, &rules).await;
        assert_eq!(client.status("GET /", &[(XFF, "192.0.2.7")]).await, 200);
        assert_eq!(client.status("GET /", &[(XFF, "192.0.2.8")]).await, 429);
    }
}

async fn no_forgery_or_respelling_gets_round_a_rule(version: Version) {
    let (client, _) = serve_rules(
        version,
        "trusted_proxies = ['127.0.0.1']\nrule = [{ name = 'a', path = '/otp', limit = '1/h' }]",
    )
    .await;
    let steps: [(_, &[_], _); 13] = [
        ("GET /otp", &["192.0.2.7:4711"], 200),
        ("GET /otp", &["192.0.2.7:4712"], 429),
        ("GET /otp", &["198.51.100.1, 192.0.2.7"], 429),
        ("GET /otp", &["198.51.100.2", "192.0.2.7"], 429),
        ("GET /otp", &["192.0.2.7, 127.0.0.1"], 429),
        ("GET /otp", &["::ffff:c000:207"], 429),
        ("GET //OTP/?a=1", &["192.0.2.7"], 429),
        ("GET /x/../%6ftp", &["192.0.2.7"], 429),
        ("GET http://localhost/otp", &["192.0.2.7"], 429),
        ("GET /otp", &["192.0.2.7, 198.51.100.1"], 200),
        ("GET /otp", &["2001:db8:0:1::1"], 200),
        ("GET /otp", &["2001:DB8:0:ff::2"], 429),
        ("GET /otp", &["2001:db8:0:100::1"], 200),
    ];
    for (line, forwarded, status) in steps {
        let headers: Vec<_> = forwarded.iter().map(|&value| (XFF, value)).collect();
        assert_eq!(client.status(line, &headers).await, status, "{line} {forwarded:?}");
    }
}

async fn a_shadow_rule_reports_until_a_reload_enforces_it(version: Version) {
    let (limiter, _) = limiter("rule = [{ name = 'a', limit = '1/h', shadow = true }]");
    let (report, reports) = mpsc::channel();
    let layer = RateLimitLayer::new(limiter.clone()).on_denial(move |request, denial| {
        report
            .send(format!("{} {} {}", request.uri().path(), denial.client(), denial.is_shadow()))
            .unwrap();
    });
    let client = serve(layer, version).await;
    assert_eq!(client.limits("GET /1", &[]).await, "200");
    assert_eq!(client.limits("GET /2", &[]).await, "200");
    limiter.reload(RuleSet::from_toml("rule = [{ name = 'a', limit = '1/h' }]").unwrap()).unwrap();
    assert_eq!(client.status("GET /3", &[]).await, 429);
    assert_eq!(Vec::from_iter(reports.try_iter()), ["/2 127.0.0.1 true", "/3 127.0.0.1 false"]);
    assert_eq!(counts(&limiter), [(1, 2)]);
}

async fn a_one_line_layer_takes_a_key_and_a_body_of_its_own(version: Version) {
    let layer =
        RateLimitLayer::keyed(Quota::per_day(1), |request| request.headers().get("k").cloned())
            .unwrap()
            .rate_limit_headers(false)
            .denial_body(HeaderValue::from_static("text/html"), |denial| {
                format!("<p>{}", denial.rule())
            });
    let client = serve(layer, version).await;
    assert_eq!(client.send("GET /", &[("k", "a")]).await.body(), "ok");
    assert_eq!(client.limits("GET /", &[("k", "b")]).await, "200");
    let denial = client.send("GET /", &[("k", "a")]).await;
    assert_eq!((denial.status().as_u16(), denial.body().as_str()), (429, "<p>default"));
    assert_eq!(denial.headers()["content-type"], "text/html");
    assert!(denial.headers().contains_key("retry-after"));
}

async fn a_server_that_gives_no_peer_address_gets_a_clear_error(version: Version) {
    let (listener, client) = listen(version).await;
    let layer = RateLimitLayer::per_address(Quota::per_day(9)).unwrap();
    tokio::spawn(axum::serve(listener, Router::new().fallback("ok").layer(layer)).into_future());
    let response = client.send("GET /", &[]).await;
    assert_eq!(response.status(), 500);
    assert!(response.body().contains("no peer address"), "{}", response.body());
    assert!(response.body().contains("into_make_service_with_connect_info"));
}
