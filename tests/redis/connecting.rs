//! Starting while Redis is down, seeds, logins, and what a URL may say.

use std::sync::{Arc, Mutex};

use millpond::Quota;
use millpond::redis::{SharedLimiter, Store};

use crate::cluster::{cluster, spread_keys};
use crate::outage::{fallback_passes, recovery};
use crate::server::Server;
use crate::{MINUTE, SECOND, eventually, passes, sum_of_tasks};

fn limiter(store: &Store) -> SharedLimiter {
    store.limiter("api", Quota::per_day(3)).build().unwrap()
}

#[test]
#[ignore = "needs redis-server"]
fn a_lazy_store_starts_under_the_outage_policy_and_finds_redis_later() {
    let mut server = Server::start();
    server.kill();
    let store = server.builder().connect_lazy().unwrap();
    let limiter = limiter(&store);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        assert_eq!(fallback_passes(&limiter, "alice", 5).await, 3);
        assert!(store.outage_cause().unwrap().to_string().contains("refused"));
        server.restart();
        eventually("the outage is over", async || store.outage_cause().is_none()).await;
        assert_eq!(passes(&limiter, "alice", 5).await, 3);
    });
    assert_eq!(store.stats().outages, 1);
    assert!(Store::builder("http://127.0.0.1").connect_lazy().is_err());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_lazy_stores_first_calls_go_to_a_redis_that_works() {
    let server = Server::start();
    let limiter = limiter(&server.builder().connect_lazy().unwrap());
    let passed = sum_of_tasks(50, |_| {
        let limiter = limiter.clone();
        async move { passes(&limiter, "alice", 1).await }
    });
    assert_eq!(passed.await, 3);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn any_one_of_a_clusters_seeds_is_enough() {
    let (nodes, mut dead, hung) = (cluster().await, Server::start(), Server::start());
    let url = |last: &Server| {
        format!("redis://127.0.0.1:{},127.0.0.1:{},127.0.0.1:{}", hung.port, dead.port, last.port)
    };
    let (builder, lone) = (Store::builder(url(&nodes[2])).timeout(MINUTE), url(&hung));
    let error = Store::connect(lone).await.unwrap_err().to_string();
    assert!(error.contains("no part of a cluster"), "{error}");
    dead.kill();
    hung.freeze();
    let stores = [builder.clone().connect().await.unwrap(), builder.connect_lazy().unwrap()];
    let [eager, lazy] = stores.each_ref().map(limiter);
    for key in spread_keys(&nodes[0], &eager) {
        assert_eq!((passes(&lazy, &key, 2).await, passes(&eager, &key, 2).await), (2, 1));
    }
    assert_eq!(stores.map(|store| store.stats().outages), [0, 0]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_callback_gives_the_password_of_the_day() {
    let server = Server::start();
    let set = |password: &str| {
        server.run::<()>(&["ACL", "SETUSER", "limits", "reset", "on", password, "~*", "+@all"]);
        server.run::<()>(&["CLIENT", "KILL", "USER", "limits"]);
    };
    set(">first");
    let current = Arc::new(Mutex::new(Ok("first".to_owned())));
    let (source, url) = (Arc::clone(&current), format!("redis://limits@127.0.0.1:{}", server.port));
    let source = move || std::future::ready(source.lock().unwrap().clone());
    let store = Store::builder(url).timeout(MINUTE).password_from(source).connect().await.unwrap();
    let limiter = limiter(&store);
    assert_eq!(passes(&limiter, "alice", 1).await, 1);

    set(">second");
    for (answer, cause) in
        [(Ok("first".to_owned()), "password is wrong"), (Err("sealed"), "sealed")]
    {
        *current.lock().unwrap() = answer;
        eventually(cause, async || {
            let _ = limiter.peek("alice").await;
            store.outage_cause().is_some_and(|it| it.to_string().contains(cause))
        })
        .await;
    }
    *current.lock().unwrap() = Ok("second".to_owned());
    recovery(&limiter, "alice").await;
    assert_eq!(passes(&limiter, "alice", 5).await, 2);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn every_part_of_a_url_is_honoured_or_refused_by_name() {
    let server = Server::start();
    let connect = |tail: &str| Store::builder(server.url() + tail).timeout(MINUTE).connect();
    for (tail, expected) in [("?db=3", 3), ("/3", 0), ("/?db=3", 0), ("/", 3)] {
        assert_eq!(passes(&limiter(&connect(tail).await.unwrap()), "alice", 5).await, expected);
    }
    for (tail, cause) in [
        ("?ssl=true", "`?ssl` is not supported; for TLS"),
        ("#insecure", "`#insecure`"),
        ("/0?db=1", "database twice"),
        ("?db=1&read_timeout=5", "`?read_timeout`"),
        ("?password=hunter2", "`?password`"),
        ("?sentinel_password=hunter2", "`?sentinel_password`"),
        ("?hunter2", "`?...`"),
        ("/1/2", "URL is wrong"),
    ] {
        let error = connect(tail).await.unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{tail}: {error}");
    }
    let stranger = Store::connect(format!("redis://nobody@127.0.0.1:{}", server.port)).await;
    assert!(stranger.unwrap_err().to_string().contains("user name"));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_replica_that_takes_writes_is_refused_at_start_and_on_reconnecting() {
    let (primary, server) = (Server::start(), Server::start());
    let store = server.store().await;
    let limiter = limiter(&store);
    server.set("replica-read-only", "no");
    server.run::<()>(&["REPLICAOF", "127.0.0.1", &primary.port.to_string()]);
    assert!(server.builder().connect().await.unwrap_err().to_string().contains("replica"));

    server.run::<()>(&["CLIENT", "KILL", "TYPE", "normal"]);
    eventually("the replica is refused", async || {
        assert!(limiter.peek("alice").await.unwrap().is_fallback());
        store.outage_cause().unwrap().to_string().contains("replica")
    })
    .await;
    server.run::<()>(&["REPLICAOF", "NO", "ONE"]);
    recovery(&limiter, "alice").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_server_that_becomes_a_writable_replica_is_noticed_within_a_second() {
    let (primary, server) = (Server::start(), Server::start());
    let store = server.store().await;
    let limiter = limiter(&store);
    assert_eq!(passes(&limiter, "alice", 1).await, 1);
    server.set("replica-read-only", "no");
    server.run::<()>(&["REPLICAOF", "127.0.0.1", &primary.port.to_string()]);
    tokio::time::sleep(SECOND).await;
    assert_eq!(fallback_passes(&limiter, "alice", 5).await, 2);
    assert!(store.outage_cause().unwrap().to_string().contains("replica"));

    server.run::<()>(&["REPLICAOF", "NO", "ONE"]);
    recovery(&limiter, "alice").await;
    assert_eq!(store.stats().outages, 1);
}

#[tokio::test]
#[cfg(target_os = "linux")]
#[ignore = "needs redis-server"]
async fn an_idle_connection_is_kept_alive() {
    let server = Server::start();
    let (_store, port) = (server.store().await, format!(":{:04X}", server.port));
    eventually("the socket has a keepalive timer", async || {
        let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
        let mut rows = sockets.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
        rows.any(|row| row[2].ends_with(&port) && row[3] == "01" && row[5].starts_with("02:"))
    })
    .await;
}
