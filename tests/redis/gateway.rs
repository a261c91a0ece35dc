//! The gateway example, as two processes on one Redis.

#[path = "../http/loopback.rs"]
#[expect(dead_code, reason = "only its client is needed here")]
mod loopback;
#[path = "../http/process.rs"]
mod process;

use std::fs;
use std::time::Instant;

use serde_json::json;

use self::process::{ACME, Gateway};
use crate::server::Server;
use crate::{MILLISECOND, MINUTE};

const OPERATOR: &str = "Bearer letmein";
const BOLT: &str = "Bearer key-b";

/// Makes calls to each gateway in turn, and gives how many pass before the month's are used up.
async fn calls_left(gateways: &[Gateway; 2], who: &str) -> usize {
    for (passed, gateway) in gateways.iter().cycle().take(50).enumerate() {
        match &*gateway.call(who).await {
            "200" => {}
            "calls" => return passed,
            rule => panic!("{rule} denies"),
        }
    }
    panic!("there is no limit");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn two_gateways_share_plans_an_upgrade_and_an_unblocked_customer() {
    let redis = Server::start();
    let small = [
        ("1000/month", "5/month"),
        ("250000/month starting at 2026-01-15T00:00:00Z", "8/month"),
        ("in_flight = 2", "in_flight = 50"),
    ];
    let folder = Gateway::folder(&small);
    let start =
        || Gateway::start(folder.path(), &["--redis", &redis.url(), "--redis-timeout", "1min"]);
    let gateways = [start(), start()];

    // Each customer has the month of its plan, whichever gateway it asks.
    assert_eq!([calls_left(&gateways, ACME).await, calls_left(&gateways, BOLT).await], [5, 8]);
    let denial = gateways[0].complete(ACME, 0, 1).await;
    let wait: u64 = denial.headers()["retry-after"].to_str().unwrap().parse().unwrap();
    assert!((10 * 86_400..=14 * 86_400).contains(&wait), "{wait}");
    assert!(denial.headers()["ratelimit-policy"].to_str().unwrap().starts_with("\"calls\";q=5;"));

    // An upgrade in mid-month applies at once, and keeps what was used.
    let accounts = folder.path().join("accounts.toml");
    let text = fs::read_to_string(&accounts).unwrap();
    let calls =
        text.lines().find(|line| line.starts_with("calls")).unwrap().replace("\"8/", "\"12/");
    fs::write(&accounts, text.replace("plan = \"free\"", &format!("plan = \"pro\"\n{calls}")))
        .unwrap();
    let left = gateways[1].json("GET /v1/limits", ACME).await;
    assert_eq!((&left["calls"], &left["pro-requests"]), (&json!(7), &json!(600)));
    assert_eq!(calls_left(&gateways, ACME).await, 7);

    // An operator finds the customer on one gateway, and unblocks it for both.
    assert_eq!(gateways[0].call(ACME).await, "calls");
    let listed = async || {
        let rows = gateways[0].json("GET /admin/throttled", OPERATOR).await;
        let rows = rows.as_array().unwrap().iter();
        let mut rows: Vec<_> =
            rows.map(|row| format!("{} {}", row["rule"], row["client"])).collect();
        rows.sort();
        rows.join(", ").replace('"', "")
    };
    assert_eq!(listed().await, "calls user:acme, calls user:bolt");
    let reset = "POST /admin/reset/user:acme";
    assert_eq!(gateways[0].client.status(reset, &[("authorization", ACME)]).await, 401);
    let rules = gateways[0].json(reset, OPERATOR).await;
    assert_eq!(rules, json!(["calls", "requests", "pro-requests"]));
    assert_eq!(listed().await, "calls user:bolt");

    // The other gateway remembers its last denial for up to a second.
    let since = Instant::now();
    while gateways[1].call(ACME).await != "200" {
        assert!(since.elapsed() < MINUTE, "the customer is still blocked");
        tokio::time::sleep(50 * MILLISECOND).await;
    }
    assert_eq!([calls_left(&gateways, ACME).await, calls_left(&gateways, BOLT).await], [11, 0]);
    gateways.into_iter().for_each(Gateway::stop);
}
