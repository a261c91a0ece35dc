//! Every path of the script finishes in a slot that is held in migration, and its work is bounded.

use millpond::redis::SharedLimiter;
use millpond::{Algorithm, Quota};

use crate::cluster::{begin_migration, cluster, finish_migration};
use crate::server::{START, Server};
use crate::{MICROSECOND, MILLISECOND, MINUTE, SECOND, eventually, passes, take};

/// Its slot is on the first node.
const PREFIX: &str = "{b}";

async fn remaining(limiter: &SharedLimiter, key: &str) -> u64 {
    take(limiter, key, 0).await.remaining()
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn every_operation_finishes_in_a_migrating_slot() {
    let (nodes, clock) = (cluster().await, millpond::ManualClock::new());
    clock.advance(START);
    let store = nodes[0].builder().prefix(PREFIX).clock(clock.clone()).connect().await.unwrap();
    let build = |algorithm| {
        let builder = store.limiter("api", Quota::per_day(50)).algorithm(algorithm);
        builder.lockout(MINUTE).max_keys(0).build().unwrap()
    };
    let algorithms = || Algorithm::ALL.iter().copied();
    let pairs = || algorithms().flat_map(|old| algorithms().map(move |new| (old, new)));
    let places = store.concurrency_limiter("api", 1).lease_time(MINUTE).build().unwrap();
    let permit = places.try_acquire("released").await.unwrap().unwrap();
    std::mem::forget(places.try_acquire("lapsed").await.unwrap().unwrap());
    let mut receipts = Vec::new();
    for (old, new) in pairs() {
        assert!(take(&build(old), &format!("{old} {new}"), 5).await.is_allowed());
        if old == new {
            receipts.push(build(old).reserve(old.to_string(), 5).await.unwrap().unwrap());
        }
    }

    let long = store.limiter("long", Quota::per_day(400)).algorithm(Algorithm::SlidingLog);
    let long = long.build().unwrap();
    for _ in 0..300 {
        clock.advance(MICROSECOND);
        assert_eq!(passes(&long, "alice", 1).await, 1);
    }

    let slot = nodes[0].run(&["CLUSTER", "KEYSLOT", PREFIX]);
    begin_migration(slot, &nodes[0], &nodes[1]);
    assert!(long.reset("alice").await.unwrap());
    permit.release().await;
    for (algorithm, receipt) in algorithms().zip(receipts) {
        receipt.refund().await.unwrap();
        assert!(take(&build(algorithm), &algorithm.to_string(), 50).await.is_allowed());
    }
    for (old, new) in pairs().filter(|&(_, new)| new != Algorithm::LeakyBucket) {
        let (limiter, key) = (build(new), &format!("{old} {new}"));
        assert_eq!(remaining(&limiter, key).await, 45, "{key}");
        limiter.reserve(key, 9).await.unwrap().unwrap().settle(4).await.unwrap();
        limiter.charge(key, 1).await.unwrap();
        limiter.set_key_quota(key, Quota::per_day(3)).await.unwrap();
        limiter.clear_key_quota(key).await.unwrap();
        assert_eq!(remaining(&limiter, key).await, 40, "{key}");
        assert!(take(&limiter, key, 41).await.is_locked_out());
        limiter.pause(key, SECOND).await.unwrap();
        assert!(limiter.reset(key).await.unwrap());
        assert_eq!(passes(&limiter, key, 2).await, 2, "{key}");
    }
    // This log is still a string, and takes more records than it can list.
    let (log, key) = (build(Algorithm::SlidingLog), "token_bucket sliding_log");
    for _ in 0..40 {
        clock.advance(2 * SECOND);
        assert_eq!(passes(&log, key, 1).await, 1);
    }
    for key in ["released", "lapsed"] {
        places.try_acquire(key).await.unwrap().expect(key).release().await;
    }
    assert_eq!((remaining(&log, key).await, store.stats().failures), (8, 0));

    finish_migration(slot, &nodes[0], &nodes[1]);
    assert_eq!(passes(&log, key, 9).await, 8);
    assert_eq!(nodes[1].run::<String>(&["TYPE", &log.redis_key(key)]), "zset");
    assert_eq!((store.stats().outages, store.stats().fallbacks), (0, 0));
}

/// Makes so many members at once, where `member` is Lua for the score and name of the one numbered `i`.
fn fill(server: &Server, key: &str, count: u64, member: &str) {
    let script = format!("for i = 1, {count} do redis.call('ZADD', KEYS[1], {member}) end");
    server.run::<()>(&["EVAL", &script, "1", key]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_refund_or_an_expiry_in_a_very_long_log_takes_few_commands() {
    const HALF: u64 = 75_000;
    let server = Server::start();
    let (store, clock) = server.timed_store().await;
    let builder = store.limiter("log", Quota::per_minute(2 * HALF + 4));
    let limiter = builder.algorithm(Algorithm::SlidingLog).build().unwrap();
    let key = limiter.redis_key("alice");
    // Adds a record of one token for each 100 µs, as so many requests would have.
    let add_half = |first: u64| {
        let start = millpond::Clock::now(&clock).as_micros() as u64;
        fill(
            &server,
            &key,
            HALF,
            &format!("string.format('%d', {start} + 100 * i), {first} + i - 1"),
        );
        let (total, end) = (first + HALF, start + 100 * HALF);
        let header =
            format!("millpond/1 sliding_log 150004 60000000 150004 {end} {total} {end} 0 0 0");
        server.run::<()>(&["ZREMRANGEBYSCORE", &key, "-1", "-1"]);
        server.run::<()>(&["ZADD", &key, "-1", &header]);
        clock.advance((100 * HALF as u32 + 7) * MICROSECOND);
    };
    add_half(0);
    let receipt = limiter.reserve("alice", 4).await.unwrap().unwrap();
    add_half(HALF + 4);

    let size = || server.run::<u64>(&["ZCARD", &key]);
    let before = server.calls("z");
    receipt.settle(1).await.unwrap();
    assert_eq!(remaining(&limiter, "alice").await, 3);
    assert!(server.calls("z") - before < 150, "{}", server.calls("z") - before);
    // The first half and the refunded record must go, and the first of the second half.
    let wait = take(&limiter, "alice", 3 + HALF + 2).await.retry_after();
    assert_eq!(wait, Some(MINUTE - (100 * HALF as u32 + 7 - 100) * MICROSECOND));

    clock.advance(MINUTE - MILLISECOND);
    let before = size();
    assert_eq!(take(&limiter, "alice", 1).await.remaining(), 2 * HALF + 4 - 11);
    assert!((2..1000).contains(&(before - size())));
    let hourly = limiter.with_quota(Quota::per_hour(100)).unwrap();
    assert_eq!([remaining(&hourly, "alice").await, remaining(&hourly, "alice").await], [89; 2]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_long_log_that_is_reset_or_converted_is_freed_in_the_background() {
    let server = Server::start();
    let (store, clock) = server.timed_store().await;
    let build = |algorithm| store.limiter("api", Quota::per_day(400)).algorithm(algorithm).build();
    let [log, bucket] =
        [Algorithm::SlidingLog, Algorithm::TokenBucket].map(|it| build(it).unwrap());
    for _ in 0..300 {
        clock.advance(MICROSECOND);
        for key in ["reset", "converted", "forbidden"] {
            assert_eq!(passes(&log, key, 1).await, 1);
        }
    }
    assert!(log.reset("reset").await.unwrap());
    assert_eq!([remaining(&log, "reset").await, remaining(&bucket, "converted").await], [400, 100]);
    assert_eq!(server.calls("unlink"), 2);
    let is_freed = async || server.run::<String>(&["INFO"]).contains("lazyfreed_objects:2\r");
    eventually("both are freed", is_freed).await;

    // Version 0.1 did not ask for this permission.
    server.run::<()>(&["ACL", "SETUSER", "default", "-unlink"]);
    assert!(log.reset("forbidden").await.unwrap());
    assert_eq!(remaining(&log, "forbidden").await, 400);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn very_many_lapsed_permits_go_a_batch_at_a_time() {
    let server = Server::start();
    let limiter = server.store().await.concurrency_limiter("export", 2000).build().unwrap();
    let key = limiter.redis_key("alice");
    fill(&server, &key, 2000, "i, '1:' .. i");
    server.run::<()>(&["ZADD", &key, "-1", "millpond/1 permits 2000"]);
    let mut denials = 0;
    while limiter.try_acquire_n("alice", 2000).await.unwrap().is_none() {
        denials += 1;
        assert!(denials < 8);
    }
    assert_eq!(denials, 7);
}
