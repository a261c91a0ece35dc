//! Remembered denials and leases: what never makes the trip.

use std::time::Duration;

use millpond::redis::try_acquire_all;
use millpond::{Algorithm, Clock, Quota};

use crate::server::Server;
use crate::{MILLISECOND, SECOND, passes, sum_of_tasks, take};

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_flood_on_a_throttled_key_reaches_redis_once_a_second_for_each_cost() {
    let server = Server::start();
    let (store, clock) = server.timed_store().await;
    let limiter = store.limiter("api", Quota::per_hour(5)).build().unwrap();
    let other = store.limiter("other", Quota::per_hour(5)).build().unwrap();
    assert_eq!(passes(&limiter, "alice", 5).await, 5);
    let before = server.calls("eval");
    for _ in 0..3000 {
        for cost in [1, 2, 99] {
            assert!(!take(&limiter, "alice", cost).await.is_allowed());
        }
        let claims = [other.claim("alice"), limiter.claim("alice")];
        assert_eq!(try_acquire_all(&claims).await.unwrap().limit(), Some("api"));
        clock.advance(MILLISECOND);
    }
    assert_eq!(server.calls("eval") - before, 3 * 3);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_deleted_key_is_noticed_within_a_second() {
    let server = Server::start();
    let (store, clock) = server.timed_store().await;
    let limiter = store.limiter("api", Quota::per_day(1)).build().unwrap();
    assert_eq!(passes(&limiter, "alice", 2).await, 1);
    server.run::<()>(&["DEL", &limiter.redis_key("alice")]);
    clock.advance(SECOND);
    assert_eq!(passes(&limiter, "alice", 2).await, 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn denials_are_remembered_for_at_most_max_keys() {
    let server = Server::start();
    let (store, _) = server.timed_store().await;
    let limiter = store.limiter("api", Quota::per_day(0)).max_keys(10).build().unwrap();
    let before = server.calls("eval");
    for key in (0..100).chain((0..100).rev()) {
        assert_eq!(passes(&limiter, &key.to_string(), 1).await, 0);
    }
    assert_eq!(server.calls("eval") - before, 190);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn leases_spare_calls_and_never_over_admit() {
    let server = Server::start();
    let (store, _) = server.timed_store().await;
    let limiters = [(); 2].map(|()| {
        store.limiter("hot", Quota::per_minute(20_000)).lease(500, SECOND).build().unwrap()
    });
    let before = server.calls("eval");
    let passed = sum_of_tasks(20, |task| {
        let limiter = limiters[task % 2].clone();
        async move { passes(&limiter, "alice", 2500).await }
    });
    assert_eq!(passed.await, 20_000);
    let calls = server.calls("eval") - before;
    assert!(calls < 1000, "{calls}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_quiet_key_is_charged_only_what_it_uses() {
    let server = Server::start();
    let (store, clock) = server.timed_store().await;
    let builder = store.limiter("api", Quota::per_day(50)).algorithm(Algorithm::FixedWindow);
    let limiter = builder.lease(20, SECOND).build().unwrap();
    for used in 1..=50 {
        let decision = take(&limiter, "alice", 1).await;
        assert_eq!((decision.is_allowed(), decision.remaining()), (true, 50 - used));
        clock.advance(SECOND);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_denied_composition_leaves_its_tokens_in_the_lease() {
    let server = Server::start();
    let (store, _) = server.timed_store().await;
    let user = store.limiter("user", Quota::per_minute(1)).max_keys(0).build().unwrap();
    let global = store.limiter("global", Quota::per_minute(10)).lease(4, SECOND).build().unwrap();
    for request in 0..20 {
        let answer = try_acquire_all(&[global.claim(""), user.claim("alice")]).await.unwrap();
        assert_eq!(answer.is_allowed(), request == 0);
    }
    assert_eq!(global.peek("").await.unwrap().remaining(), 9);
    assert_eq!(passes(&global, "", 20).await, 9);
}

/// The most that 40 a second admits in a closed span.
fn allowance(algorithm: Algorithm, span: Duration) -> usize {
    let millis = span.as_millis() as usize;
    match algorithm {
        Algorithm::TokenBucket => 40 + millis * 40 / 1000,
        Algorithm::SlidingLog => 40 * (millis / 1000 + 1),
        _ => 40 * (millis.div_ceil(1000) + 1),
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn leases_shift_admissions_no_further_than_stated() {
    const BATCH: usize = 8;
    let (server, lifetime) = (Server::start(), 300 * MILLISECOND);
    let mut has_shifted = false;
    for &algorithm in Algorithm::ALL.iter().filter(|&&each| each != Algorithm::LeakyBucket) {
        let (store, clock) = server.timed_store().await;
        let processes = [(); 3].map(|()| {
            let builder = store.limiter(algorithm.to_string(), Quota::per_second(40));
            builder.algorithm(algorithm).lease(BATCH as u64, lifetime).build().unwrap()
        });
        let (mut random, mut admitted) = (fastrand::Rng::with_seed(7), Vec::new());
        for _ in 0..400 {
            let requests = random.choice([1, 2, 4, 8, 8, 60]).unwrap();
            let passed = passes(&processes[random.usize(..3)], "alice", requests).await;
            admitted.extend((0..passed).map(|_| clock.now()));
            clock.advance(random.choice([0, 0, 0, 10, 100, 290, 900]).unwrap() * MILLISECOND);
        }
        for (first, &from) in admitted.iter().enumerate() {
            for (count, &to) in (1..).zip(&admitted[first..]).take(300) {
                let unleased = allowance(algorithm, to - from);
                assert!(count <= allowance(algorithm, to - from + lifetime), "{algorithm}");
                assert!(count <= unleased + processes.len() * BATCH, "{algorithm}");
                has_shifted |= count > unleased;
            }
        }
    }
    assert!(has_shifted, "the sequence never tests the bound");
}
