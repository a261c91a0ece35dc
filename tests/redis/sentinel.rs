//! A primary that sentinels name.

use millpond::Quota;
use millpond::redis::{ConnectError, Store};

use crate::outage::{fallback_passes, recovery};
use crate::server::Server;
use crate::{MILLISECOND, MINUTE, eventually, passes};

fn sentinel(primary: &Server, more: &str) -> Server {
    let file = format!(
        "sentinel monitor main 127.0.0.1 {} 1\nsentinel down-after-milliseconds main 1000\n\
         sentinel failover-timeout main 3000\n{more}",
        primary.port
    );
    Server::with_file(&file, &["--sentinel"])
}

async fn connect(sentinels: &[&Server], path: &str) -> Result<Store, ConnectError> {
    let hosts: Vec<_> = sentinels.iter().map(|each| format!("127.0.0.1:{}", each.port)).collect();
    let url = format!("redis+sentinel://{}/{path}", hosts.join(","));
    Store::builder(url).timeout(MINUTE).connect().await
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn debts_survive_a_failover_and_decisions_follow_it() {
    let mut primary = Server::with_options(&["--repl-diskless-sync-delay", "0"]);
    let replica = Server::with_file(&format!("replicaof 127.0.0.1 {}", primary.port), &[]);
    let is_linked = async || replica.run::<String>(&["INFO"]).contains("master_link_status:up");
    eventually("the replica is linked", is_linked).await;
    let (mut dead, live) = (sentinel(&replica, ""), sentinel(&primary, ""));
    dead.kill();
    // A busy machine would otherwise make it stand still for 30 s.
    live.run::<()>(&["SENTINEL", "DEBUG", "TILT-PERIOD", "1000", "INFO-PERIOD", "500"]);

    let store = connect(&[&dead, &live], "main").await.unwrap();
    let limiter = store.limiter("api", Quota::per_day(10)).build().unwrap();
    assert_eq!(passes(&limiter, "alice", 4).await, 4);
    let is_ready = async || {
        let replicas: Vec<Vec<String>> = live.run(&["SENTINEL", "REPLICAS", "main"]);
        let is_known = replicas.concat().join(" ").contains("master-link-status ok");
        let stored =
            |server: &Server| server.run::<Option<String>>(&["GET", &limiter.redis_key("alice")]);
        is_known && stored(&replica) == stored(&primary)
    };
    eventually("the replica has the key and is known", is_ready).await;

    primary.kill();
    assert_eq!(fallback_passes(&limiter, "alice", 1).await, 1);
    recovery(&limiter, "alice").await;
    assert_eq!(passes(&limiter, "alice", 10).await, 6);
    assert_eq!(store.outage_cause(), None);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_newest_word_counts_even_while_the_old_primary_takes_writes() {
    let (old, new) = (Server::start(), Server::start());
    let (stale, current) = (sentinel(&old, ""), sentinel(&new, "sentinel config-epoch main 7"));
    current.freeze();
    let store = connect(&[&current, &stale], "main").await.unwrap();
    let limiter = store.limiter("api", Quota::per_day(1_000_000)).build().unwrap();
    assert_eq!(passes(&limiter, "alice", 1).await, 1);
    assert_eq!(old.calls("set"), 1);

    current.thaw();
    let has_moved = async || passes(&limiter, "alice", 1).await == 1 && new.calls("set") > 0;
    eventually("calls go to the new primary", has_moved).await;
    // Long enough for the stale sentinel to be asked again.
    let before = old.calls("set");
    for _ in 0..30 {
        assert_eq!(passes(&limiter, "alice", 1).await, 1);
        tokio::time::sleep(50 * MILLISECOND).await;
    }
    assert_eq!((old.calls("set"), store.stats().outages), (before, 0));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn logins_and_the_database_reach_the_right_servers_and_mistakes_are_named() {
    let primary = Server::with_options(&["--requirepass", "hunter2"]);
    let sentinel = sentinel(&primary, "sentinel auth-pass main hunter2\nrequirepass hunter2/x");
    let at = format!("127.0.0.1:{}", sentinel.port);
    let (login, option) = (":hunter2@", "?sentinel_password=hunter2%2Fx");
    for (url, cause) in [
        (format!("redis+sentinel://{login}{at}/main"), "password is wrong or missing"),
        (format!("redis+sentinel://{at}/main{option}"), "password is wrong or missing"),
        (format!("redis+sentinel://{login}{at}/other{option}"), "No such master"),
        (format!("redis+sentinel://{login}{at}"), "expected redis+sentinel://"),
        (format!("redis+sentinel://{login}{at},/main"), "expected redis+sentinel://"),
        (format!("redis+sentinel://:hunter2/x@{at}/main"), "expected redis+sentinel://"),
        (format!("redis+sentinel://{at}/main?password=hunter2"), "expected redis+sentinel://"),
        (format!("redis://:hunter2%2Fx@{at}"), "it is a sentinel"),
    ] {
        let error = Store::connect(&url).await.unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{url}: {error}");
    }
    let store = Store::builder(format!("redis+sentinel://{login}{at}/main/3{option}"));
    let store = store.timeout(MINUTE).connect().await.unwrap();
    let direct = Store::builder(format!("redis://{login}127.0.0.1:{}/3", primary.port));
    for (store, expected) in [(store, 2), (direct.timeout(MINUTE).connect().await.unwrap(), 0)] {
        let limiter = store.limiter("api", Quota::per_day(2)).build().unwrap();
        assert_eq!(passes(&limiter, "alice", 3).await, expected);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_sentinel_that_hangs_delays_nothing() {
    let primary = Server::start();
    let [hung, second, third] = [(); 3].map(|()| sentinel(&primary, ""));
    hung.freeze();
    for sentinels in [&[&hung, &second, &third][..], &[&hung, &second]] {
        let start = std::time::Instant::now();
        let store = connect(sentinels, "main").await.unwrap();
        let limiter = store.limiter("api", Quota::per_day(10)).build().unwrap();
        assert_eq!(passes(&limiter, "alice", 1).await, 1);
        assert!(start.elapsed() < 1900 * MILLISECOND, "it waited for the timeout");
    }
}
