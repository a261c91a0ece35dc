//! The gateway example, alone and in memory.

use std::fs;
use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use serde_json::json;

use crate::process::{ACME, Gateway, denier};

#[tokio::test(flavor = "multi_thread")]
async fn the_gateway_limits_each_customer_settles_reports_and_restarts() {
    let folder = Gateway::folder(&[]);
    let gateway = Gateway::start(folder.path(), &["--state", "state.json"]);
    assert_eq!(gateway.complete("Bearer no", 1, 1).await.status(), 401);
    let left = |calls: u64, tokens, streams| json!({ "calls": 1000 - calls, "requests": 60 - calls, "tokens": tokens, "streams": streams });

    // Two estimates of 6,003 do not fit, so the second passes only if the first was settled at 6.
    for _ in 0..2 {
        let answer = gateway.complete(ACME, 3, 6000).await.collect().await.unwrap();
        assert_eq!(answer.to_bytes(), "word\nword\nword\n");
    }
    assert_eq!(gateway.json("GET /v1/limits", ACME).await, left(2, 9988, 2));
    assert_eq!(denier(&gateway.complete(ACME, 3, 9986).await), "tokens");

    // Each of these takes 40 s to say.
    let streams =
        [gateway.complete(ACME, 2000, 2000).await, gateway.complete(ACME, 2000, 2000).await];
    assert_eq!(denier(&gateway.complete(ACME, 1, 1).await), "streams");
    assert_eq!(gateway.json("GET /v1/limits", ACME).await, left(4, 1988, 0));
    drop(streams);
    let start = Instant::now();
    while gateway.json("GET /v1/limits", ACME).await["streams"] != 2 {
        assert!(start.elapsed() < Duration::from_secs(30), "leaving freed no place");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }

    for _ in 4..60 {
        assert_eq!(gateway.call(ACME).await, "200");
    }
    assert_eq!(gateway.call(ACME).await, "requests");
    let metrics = gateway.client.send("GET /metrics", &[]).await.into_body();
    for rule in ["requests", "tokens", "streams"] {
        let labels = format!("_total{{rules=\"gateway\",rule=\"{rule}\"}}");
        assert!(metrics.contains(&format!("allowed{labels} 60\n")), "{metrics}");
        assert!(metrics.contains(&format!("denied{labels} 1\n")), "{metrics}");
    }
    assert!(!metrics.contains("acme"));

    let acme = gateway.json("GET /v1/limits", ACME).await;
    assert!((2000..=5988).contains(&acme["tokens"].as_u64().unwrap()), "{acme}");
    gateway.stop();
    let gateway = Gateway::start(folder.path(), &["--state", "state.json"]);
    assert_eq!(gateway.json("GET /v1/limits", ACME).await, acme);
    assert_eq!(gateway.call(ACME).await, "requests");
}

#[tokio::test]
async fn the_gateway_starts_with_its_own_rules_and_accounts() {
    let folder = tempfile::tempdir().unwrap();
    let gateway = Gateway::start(folder.path(), &[]);
    assert_eq!(
        gateway.json("GET /v1/limits", "Bearer key-b").await,
        json!({ "calls": 250_000, "pro-requests": 600, "tokens": 10_000, "streams": 2 })
    );
}

#[test]
fn a_damaged_state_file_stops_the_gateway_and_is_left_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let state = folder.path().join("state.json");
    fs::write(&state, "{\"version\": 1, \"rul").unwrap();
    let output = Gateway::command(folder.path(), &["--state", "state.json"]).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && message.contains("cannot restore state.json"), "{message}");
    assert_eq!(fs::read_to_string(state).unwrap(), "{\"version\": 1, \"rul");
}
