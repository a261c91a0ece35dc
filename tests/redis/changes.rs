//! A limit that keeps its name keeps its debts, whatever becomes of its quota and algorithm.

use millpond::redis::{SharedLimiter, Store};
use millpond::{Algorithm, Quota};

use crate::server::Server;
use crate::{MILLISECOND, MINUTE, SECOND, passes, take};

fn version(store: &Store, algorithm: Algorithm, quota: Quota) -> SharedLimiter {
    store.limiter("api", quota).algorithm(algorithm).max_keys(0).build().unwrap()
}

fn pairs() -> impl Iterator<Item = (Algorithm, Algorithm, String)> {
    let from = |old| Algorithm::ALL.iter().map(move |&new| (old, new, format!("{old} to {new}")));
    Algorithm::ALL.iter().copied().flat_map(from)
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_drained_key_gets_no_new_burst_and_recovers_when_it_is_told() {
    let server = Server::start();
    for (old, new, key) in pairs() {
        let (store, clock) = server.timed_store().await;
        assert!(take(&version(&store, old, Quota::per_minute(10)), &key, 10).await.is_allowed());
        let after = version(&store, new, Quota::per_hour(10));
        let wait = take(&after, &key, 1).await.retry_after().expect(&key);
        clock.advance(wait - MILLISECOND);
        assert_eq!(passes(&after, &key, 1).await, 0, "{key}");
        clock.advance(MILLISECOND);
        assert_eq!(passes(&after, &key, 1).await, 1, "{key}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_raised_quota_gives_the_difference() {
    let server = Server::start();
    let (store, _) = server.timed_store().await;
    for (old, new, key) in pairs().filter(|pair| pair.1 != Algorithm::LeakyBucket) {
        assert!(take(&version(&store, old, Quota::per_minute(10)), &key, 7).await.is_allowed());
        assert_eq!(
            passes(&version(&store, new, Quota::per_minute(15)), &key, 15).await,
            8,
            "{key}"
        );
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn lowering_and_raising_forgives_nothing() {
    let server = Server::start();
    let (store, _) = server.timed_store().await;
    for (old, new, key) in pairs() {
        let large = version(&store, old, Quota::per_minute(100));
        assert!(take(&large, &key, 100).await.is_allowed());
        for count in [10, 0, 50, 1] {
            let small = version(&store, new, Quota::per_minute(count));
            assert_eq!(passes(&small, &key, 1).await + passes(&large, &key, 1).await, 0, "{key}");
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn during_a_rollout_a_key_gets_between_the_two_quotas() {
    let server = Server::start();
    for &algorithm in Algorithm::ALL {
        let (store, clock) = server.timed_store().await;
        let key = algorithm.to_string();
        let versions = [6, 12].map(|count| version(&store, algorithm, Quota::per_minute(count)));
        let mut passed = 0;
        for second in 0..600 {
            passed += passes(&versions[second % 2], &key, 1).await;
            clock.advance(SECOND);
        }
        assert!((60..=12 + 120).contains(&passed), "{algorithm}: {passed}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_lockout_outlasts_a_change() {
    let server = Server::start();
    for (old, new, key) in pairs() {
        let (store, clock) = server.timed_store().await;
        let before = store.limiter("api", Quota::per_minute(1)).algorithm(old).lockout(9 * MINUTE);
        assert_eq!(passes(&before.build().unwrap(), &key, 2).await, 1);
        clock.advance(4 * MINUTE);
        let after = version(&store, new, Quota::per_minute(5));
        for _ in 0..2 {
            assert_eq!(take(&after, &key, 1).await.retry_after(), Some(5 * MINUTE), "{key}");
        }
    }
}
