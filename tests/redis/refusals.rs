//! Servers that are full or read-only, and users who lack a permission.

use millpond::redis::{Outage, Store, StoreError};
use millpond::{Algorithm, Quota};

use crate::outage::{fallback_passes, recovery};
use crate::server::Server;
use crate::{MILLISECOND, MINUTE, SECOND, passes};

#[tokio::test]
#[ignore = "needs redis-server"]
async fn nothing_is_written_past_maxmemory() {
    let server = Server::start();
    let writes = || {
        let info: String = server.run(&["INFO", "persistence"]);
        info.lines().find(|line| line.starts_with("rdb_changes")).unwrap().to_owned()
    };
    // Each has a store of its own, which has not yet seen the server full.
    let mut limiters = Vec::new();
    for &algorithm in Algorithm::ALL {
        let build = async |algorithm_now| {
            let builder =
                server.timed_store().await.0.limiter(algorithm.to_string(), Quota::per_day(5));
            builder.algorithm(algorithm_now).lockout(MINUTE).build().unwrap()
        };
        assert!(build(algorithm).await.try_acquire_n("drained", 5).await.unwrap().is_allowed());
        assert_eq!(passes(&build(algorithm).await, "known", 1).await, 1);
        for key in ["new", "known", "drained"] {
            limiters.push((build(algorithm).await, key));
        }
        limiters.push((build(Algorithm::SlidingLog).await, "known"));
    }
    let places = server.store().await.concurrency_limiter("places", 5).build().unwrap();
    let log = server.store().await.limiter("log", Quota::per_day(5));
    let log = log.algorithm(Algorithm::SlidingLog).build().unwrap();

    server.set("maxmemory", "1");
    let before = writes();
    for (limiter, key) in limiters {
        assert!(limiter.try_acquire(key).await.unwrap().is_fallback(), "{limiter:?}, {key}");
    }
    assert!(places.try_acquire("new").await.unwrap().unwrap().is_fallback());
    assert!(matches!(log.pause("new", MINUTE).await, Err(StoreError::Outage(_))));
    assert_eq!(writes(), before);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_server_that_is_full_or_read_only_is_one_outage_for_as_long_as_that_lasts() {
    let (server, other) = (Server::start(), Server::start());
    let port = other.port.to_string();
    let faults: [(&[&str], &[&str], &str); 2] = [
        (&["CONFIG", "SET", "maxmemory", "1"], &["CONFIG", "SET", "maxmemory", "0"], "maxmemory"),
        (&["REPLICAOF", "127.0.0.1", &port], &["REPLICAOF", "NO", "ONE"], "read-only replica"),
    ];
    for (fault, repair, cause) in faults {
        let store = server.builder().on_outage(Outage::Deny).connect().await.unwrap();
        let limiter = store.limiter("api", Quota::per_day(10)).build().unwrap();
        server.run::<()>(fault);
        for _ in 0..50 {
            assert_eq!(fallback_passes(&limiter, "alice", 1).await, 0);
            assert!(store.outage_cause().unwrap().to_string().contains(cause));
            tokio::time::sleep(10 * MILLISECOND).await;
        }
        server.run::<()>(repair);
        recovery(&limiter, "alice").await;
        assert_eq!(store.stats().outages, 1);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_process_can_start_on_a_full_server_but_not_on_a_replica() {
    let primary = Server::with_options(&["--maxmemory", "1"]);
    assert!(primary.store().await.outage_cause().unwrap().to_string().contains("maxmemory"));
    let replica = Server::with_file(&format!("replicaof 127.0.0.1 {}", primary.port), &[]);
    let error = replica.builder().connect().await.unwrap_err();
    assert!(error.to_string().contains("it is a read-only replica"), "{error}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_documented_acl_is_enough_and_connect_names_what_is_missing() {
    let docs = include_str!("../../docs/redis.md");
    let line = docs.lines().find(|line| line.trim().starts_with("ACL SETUSER")).unwrap();
    let words: Vec<_> = line.split_whitespace().collect();
    let server = Server::start();
    let url = format!("redis://{}:PASSWORD@127.0.0.1:{}", words[2], server.port);
    let connect = async |changes: &[&str]| {
        server.run::<()>(&[&words[..], changes].concat());
        Store::builder(&url).timeout(MINUTE).connect().await
    };
    // UNLINK only frees a long log sooner.
    for command in words.iter().filter_map(|it| it.strip_prefix('+')).filter(|&it| it != "unlink") {
        let error = connect(&[&format!("-{command}")]).await.expect_err(command);
        assert!(command == "time" || error.to_string().to_lowercase().contains(command), "{error}");
    }
    let error = connect(&["resetkeys", "~other:*"]).await.unwrap_err();
    assert!(error.to_string().contains("permission"), "{error}");

    let store = connect(&[]).await.unwrap();
    for &algorithm in Algorithm::ALL {
        let limiter =
            store.limiter("api", Quota::per_day(50)).algorithm(algorithm).build().unwrap();
        limiter.reset("alice").await.unwrap();
        let receipt = limiter.reserve("alice", 9).await.unwrap().unwrap();
        for _ in 0..3 {
            limiter.charge("alice", 3).await.unwrap();
        }
        receipt.settle(5).await.unwrap();
        assert!(!limiter.peek_n("alice", 45).await.unwrap().is_allowed());
        limiter.pause("alice", SECOND).await.unwrap();
    }
    let places = store.concurrency_limiter("api", 1).build().unwrap();
    places.try_acquire("alice").await.unwrap().unwrap().release().await;
    assert_eq!(store.stats().failures, 0, "{:?}", store.outage_cause());
}
