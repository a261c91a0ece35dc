//! What is stored, and what the server is asked to do.

use millpond::{Algorithm, Quota};

use crate::server::Server;
use crate::{MICROSECOND, MINUTE, SECOND, passes, take};

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_stored_format_is_the_documented_one() {
    let server = Server::start();
    let (store, clock) = server.timed_store().await;
    let bucket = store.limiter("api", Quota::per_minute(100).with_burst(20)).build().unwrap();
    let log = store.limiter("otp", Quota::per_minute(9)).algorithm(Algorithm::SlidingLog);
    let log = log.build().unwrap();
    for cost in [3, 2] {
        assert!(take(&bucket, "", cost).await.is_allowed());
        assert!(take(&log, "", cost).await.is_allowed());
        clock.advance(MICROSECOND);
    }
    // BLAKE3's published hash of no bytes.
    let key = "millpond:v1:{af1349b9f5f9a1a6a0404dea36dcc949}:api";
    assert_eq!(bucket.redis_key(""), key);
    assert_eq!(
        server.run::<String>(&["GET", key]),
        "millpond/1 token_bucket 100 60000000 20 1728000000000001 5 100 0 0 0"
    );
    let members: Vec<(String, f64)> =
        server.run(&["ZRANGE", &log.redis_key(""), "0", "-1", "WITHSCORES"]);
    let header = "millpond/1 sliding_log 9 60000000 9 1728000000000001 5 1728000000000001 0 0 0";
    let expected = [(header, -1.0), ("0", 1728000000000000.0), ("3", 1728000000000001.0)];
    assert_eq!(members, expected.map(|(member, score)| (member.to_owned(), score)));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn every_key_expires_soon_after_it_stops_mattering() {
    let server = Server::start();
    let store = server.store().await;
    let mut written = 0;
    for (&algorithm, earlier) in Algorithm::ALL.iter().zip(Algorithm::ALL.iter().rev()) {
        let build = |algorithm: Algorithm, name: Algorithm| {
            let builder = store.limiter(name.to_string(), Quota::per_hour(2));
            builder.algorithm(algorithm).lockout(300 * MINUTE).build().unwrap()
        };
        let limiter = build(algorithm, algorithm);
        assert_eq!(passes(&build(*earlier, algorithm), "changed", 1).await, 1);
        for (key, requests) in [("once", 0), ("locked", 3), ("changed", 0)] {
            passes(&limiter, key, requests).await;
            let reset = take(&limiter, key, 1).await.reset_after().as_millis() as i64;
            let expiry: i64 = server.run(&["PTTL", &limiter.redis_key(key)]);
            assert!((reset - 30_000..reset + 2000).contains(&expiry), "{algorithm} {key}");
            assert!(expiry > 0);
            written += 1;
        }
    }
    assert_eq!(server.run::<u64>(&["DBSIZE"]), written);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn denials_peeks_and_free_requests_write_nothing() {
    let server = Server::start();
    let (store, _) = server.timed_store().await;
    let writes = || ["set", "zadd", "zrem", "pexpire", "del"].map(|name| server.calls(name));
    for &algorithm in Algorithm::ALL {
        let builder = store.limiter(algorithm.to_string(), Quota::per_minute(2));
        let limiter = builder.algorithm(algorithm).build().unwrap();
        assert!(take(&limiter, "alice", 2).await.is_allowed());
        let before = writes();
        assert!(!take(&limiter, "alice", 1).await.is_allowed());
        assert_eq!(take(&limiter, "bob", u64::MAX).await.retry_after(), None);
        assert!(take(&limiter, "bob", 0).await.is_allowed());
        assert!(limiter.peek("bob").await.unwrap().is_allowed());
        assert_eq!(writes(), before, "{algorithm}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_log_does_the_same_work_for_any_cost() {
    let server = Server::start();
    let (store, clock) = server.timed_store().await;
    let builder = store.limiter("log", Quota::per_minute(1_000_000));
    let limiter = builder.algorithm(Algorithm::SlidingLog).build().unwrap();
    let mut work = Vec::new();
    for (key, cost) in [("light", 1), ("heavy", 100_000)] {
        let before = server.calls("z");
        for _ in 0..5 {
            assert!(take(&limiter, key, cost).await.is_allowed());
            clock.advance(SECOND);
        }
        let members: u64 = server.run(&["ZCARD", &limiter.redis_key(key)]);
        work.push((server.calls("z") - before, members));
    }
    assert_eq!(work[0], work[1]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_log_drops_old_records_and_searches_the_rest() {
    let server = Server::start();
    let (store, clock) = server.timed_store().await;
    let builder = store.limiter("log", Quota::new(500, 500 * SECOND));
    let limiter = builder.algorithm(Algorithm::SlidingLog).build().unwrap();
    for _ in 0..1200 {
        clock.advance(SECOND);
        assert!(take(&limiter, "alice", 1).await.is_allowed());
    }
    assert_eq!(server.run::<u64>(&["ZCARD", &limiter.redis_key("alice")]), 501);
    let before = server.calls("z");
    assert_eq!(take(&limiter, "alice", 333).await.retry_after(), Some(333 * SECOND));
    assert!(server.calls("z") - before < 20);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_logs_running_total_may_wrap() {
    let server = Server::start();
    let (store, clock) = server.timed_store().await;
    let third = 333_333_333_333_333;
    let builder = store.limiter("log", Quota::new(3 * third, 3 * SECOND));
    let limiter = builder.algorithm(Algorithm::SlidingLog).build().unwrap();
    for step in 0..40 {
        clock.advance(SECOND);
        assert!(take(&limiter, "alice", third).await.is_allowed());
        if step >= 2 {
            assert_eq!(take(&limiter, "alice", third + 1).await.retry_after(), Some(2 * SECOND));
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn no_text_reaches_another_key() {
    let server = Server::start();
    let (long, longer) = ("x".repeat(1 << 20), "x".repeat((1 << 20) + 1));
    let keys = ["", "a", "A", "a:b", "b", "{a}", "a}:b", "a\r\nDEL a", "\0", &long, &longer];
    let mut written = 0;
    for prefix in ["millpond", "other"] {
        let store = server.builder().prefix(prefix).connect().await.unwrap();
        for name in ["a", "a:b", "{a} b"] {
            let limiter = store.limiter(name, Quota::per_day(1)).build().unwrap();
            for key in keys {
                assert_eq!(passes(&limiter, key, 2).await, 1);
                assert_eq!(limiter.redis_key(key).len(), limiter.redis_key("").len());
                written += 1;
            }
        }
    }
    assert_eq!(server.run::<u64>(&["DBSIZE"]), written);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn integers_and_addresses_are_the_same_keys_as_their_text() {
    let server = Server::start();
    let limiter = server.store().await.limiter("api", Quota::per_day(1)).build().unwrap();
    let (id, v4) = (42_u64, std::net::Ipv4Addr::new(192, 0, 2, 7));
    let by_id =
        [limiter.redis_key(42), limiter.redis_key(id), limiter.redis_key([id].first().unwrap())];
    assert_eq!(by_id, [(); 3].map(|()| limiter.redis_key(String::from("42"))));
    assert_eq!(limiter.redis_key(-1_i8), limiter.redis_key(b"-1"));
    assert!(limiter.try_acquire(v4).await.unwrap().is_allowed());
    let mapped = std::net::IpAddr::from(v4.to_ipv6_mapped());
    assert!(!limiter.try_acquire(mapped).await.unwrap().is_allowed());
    assert_eq!([limiter.reset("192.0.2.7").await, limiter.reset(v4).await], [Ok(true), Ok(false)]);
}
