//! Receipts, late charges, resets, pauses and own quotas, across processes and outages. The parity
//! test has their arithmetic.

use std::time::Duration;

use millpond::redis::{SharedLimiter, StoreError};
use millpond::{Algorithm, ManualClock, Quota};

use crate::outage::fallback_passes;
use crate::server::Server;
use crate::{MINUTE, SECOND, passes, take};

/// Two processes' limiters for 10 an hour.
async fn pair(server: &Server, algorithm: Algorithm) -> ([SharedLimiter; 2], ManualClock) {
    let (store, clock) = server.timed_store().await;
    let builder = store.limiter(algorithm.to_string(), Quota::per_hour(10)).algorithm(algorithm);
    ([(); 2].map(|()| builder.clone().build().unwrap()), clock)
}

fn with_bursts() -> impl Iterator<Item = Algorithm> {
    Algorithm::ALL.iter().copied().filter(|&each| each != Algorithm::LeakyBucket)
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_refund_is_seen_here_at_once_and_elsewhere_within_a_second() {
    let server = Server::start();
    for algorithm in with_bursts() {
        let ([here, there], clock) = pair(&server, algorithm).await;
        let receipt = here.reserve("alice", 10).await.unwrap().unwrap();
        assert_eq!(passes(&here, "alice", 1).await + passes(&there, "alice", 1).await, 0);
        assert_eq!(receipt.settle(4).await.unwrap(), 0);
        assert_eq!(passes(&here, "alice", 2).await, 2);
        clock.advance(SECOND);
        assert_eq!(passes(&there, "alice", 9).await, 4, "{algorithm}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn another_processs_reset_or_change_makes_a_receipt_worthless() {
    let server = Server::start();
    for algorithm in with_bursts() {
        let ([here, there], _) = pair(&server, algorithm).await;
        let receipt = here.reserve("reset", 5).await.unwrap().unwrap();
        there.reset("reset").await.unwrap();
        assert_eq!(passes(&there, "reset", 11).await, 10);
        receipt.refund().await.unwrap();
        assert_eq!(passes(&here, "reset", 1).await, 0, "{algorithm}");

        let receipt = here.reserve("changed", 5).await.unwrap().unwrap();
        assert_eq!(passes(&there.with_quota(Quota::per_hour(20)).unwrap(), "changed", 1).await, 1);
        assert_eq!(passes(&there, "changed", 1).await, 1);
        receipt.refund().await.unwrap();
        assert_eq!(passes(&here, "changed", 9).await, 3, "{algorithm}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_pause_and_an_own_quota_hold_in_every_process_and_expire() {
    let server = Server::start();
    for algorithm in with_bursts() {
        let ([here, there], clock) = pair(&server, algorithm).await;
        here.pause("paused", MINUTE).await.unwrap();
        here.pause("paused", SECOND).await.unwrap();
        assert_eq!(take(&there, "paused", 1).await.retry_after(), Some(MINUTE));

        here.set_key_quota("own", Quota::per_hour(25)).await.unwrap();
        clock.advance(600 * MINUTE);
        assert_eq!(passes(&there, "own", 30).await, 25, "{algorithm}");
        let days = |key| server.run::<i64>(&["TTL", &here.redis_key(key)]) / 86_400;
        assert_eq!((days("paused"), days("own")), (0, 365));
        there.clear_key_quota("own").await.unwrap();
        assert_eq!((passes(&here, "own", 1).await, days("own")), (0, 0));

        here.reset("unknown").await.unwrap();
        here.clear_key_quota("unknown").await.unwrap();
        assert_eq!(server.run::<u64>(&["EXISTS", &here.redis_key("unknown")]), 0);
        let error = here.set_key_quota("own", Quota::new(1, Duration::ZERO)).await.unwrap_err();
        assert!(matches!(error, StoreError::Quota(_)), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_huge_charge_denies_for_long_and_leaves_the_key_readable() {
    let server = Server::start();
    for &algorithm in Algorithm::ALL {
        let ([here, _], clock) = pair(&server, algorithm).await;
        for _ in 0..3 {
            here.charge("alice", u64::MAX).await.unwrap();
            clock.advance(SECOND);
        }
        let changed = here.with_quota(Quota::per_day(1)).unwrap();
        for limiter in [here, changed] {
            assert!(take(&limiter, "alice", 1).await.retry_after().unwrap() > 59 * MINUTE);
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_local_fallback_follows_refunds_pauses_and_quotas_and_settles_its_own_receipts() {
    let mut server = Server::start();
    let ([limiter, _], _) = pair(&server, Algorithm::TokenBucket).await;
    limiter.reserve("refunded", 8).await.unwrap().unwrap().settle(3).await.unwrap();
    limiter.pause("paused", MINUTE).await.unwrap();
    limiter.set_key_quota("own", Quota::per_hour(15)).await.unwrap();
    server.kill();

    let receipt = limiter.reserve("local", 9).await.unwrap().unwrap();
    assert!(receipt.decision().is_fallback());
    assert_eq!(receipt.settle(2).await.unwrap(), 0);
    limiter.charge("charged", 4).await.unwrap();
    for (key, left) in [("refunded", 7), ("paused", 0), ("own", 15), ("local", 8), ("charged", 6)] {
        assert_eq!(fallback_passes(&limiter, key, 20).await, left, "{key}");
    }
    let plan = limiter.with_quota(Quota::per_hour(3)).unwrap();
    assert_eq!(fallback_passes(&plan, "plan", 20).await, 3);
    assert!(matches!(limiter.reset("paused").await, Err(StoreError::Outage(_))));
    assert_eq!(fallback_passes(&limiter, "paused", 20).await, 10);
}
