//! What is admitted, on one server.

use std::time::Duration;

use millpond::redis::try_acquire_all;
use millpond::{Algorithm, Quota};

use crate::server::Server;
use crate::{MICROSECOND, MILLISECOND, MINUTE, SECOND, passes, sum_of_tasks, take};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn requests_of_one_instant_from_two_connections_all_count() {
    let server = Server::start();
    let stores = [server.timed_store().await.0, server.timed_store().await.0];
    for &algorithm in Algorithm::ALL {
        let limiters = stores.each_ref().map(|store| {
            let builder = store.limiter(algorithm.to_string(), Quota::per_minute(150));
            builder.algorithm(algorithm).build().unwrap()
        });
        let passed = sum_of_tasks(20, |task| {
            let limiter = limiters[task % 2].clone();
            async move { passes(&limiter, "alice", 15).await }
        });
        let expected = if algorithm == Algorithm::LeakyBucket { 1 } else { 150 };
        assert_eq!(passed.await, expected, "{algorithm}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_log_on_the_servers_clock_counts_every_request_of_a_millisecond() {
    let server = Server::start();
    let stores = [server.store().await, server.store().await];
    let passed = sum_of_tasks(50, |task| {
        let builder = stores[task % 2].limiter("log", Quota::per_day(1000));
        let limiter = builder.algorithm(Algorithm::SlidingLog).build().unwrap();
        async move { passes(&limiter, "alice", 30).await }
    });
    assert_eq!(passed.await, 1000);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn windows_are_aligned_to_the_servers_clock() {
    let server = Server::start();
    let (store, period) = (server.store().await, 10_000 * 86_400);
    let builder = store.limiter("window", Quota::new(1, period * SECOND));
    let limiter = builder.algorithm(Algorithm::FixedWindow).build().unwrap();
    let left = || {
        let (seconds, micros): (u32, u32) = server.run(&["TIME"]);
        (period - seconds % period) * SECOND - micros * MICROSECOND
    };
    let (most, decision, least) = (left(), take(&limiter, "alice", 1).await, left());
    assert!((least..=most).contains(&decision.reset_after()), "{decision:?}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn times_of_16_digits_are_exact() {
    let server = Server::start();
    let (store, clock) = server.timed_store().await;
    for &algorithm in Algorithm::ALL {
        clock.advance(Duration::from_micros(123_457));
        let builder = store.limiter(algorithm.to_string(), Quota::new(3, 7 * SECOND));
        // With no local memory, every answer is the script's.
        let limiter = builder.algorithm(algorithm).max_keys(0).build().unwrap();
        assert!(take(&limiter, "alice", 3).await.is_allowed());
        clock.advance(take(&limiter, "alice", 1).await.retry_after().unwrap() - MICROSECOND);
        assert_eq!(take(&limiter, "alice", 1).await.retry_after(), Some(MICROSECOND));
        clock.advance(MICROSECOND);
        assert!(take(&limiter, "alice", 1).await.is_allowed(), "{algorithm}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn products_beyond_a_double_are_exact() {
    let server = Server::start();
    let (store, clock) = server.timed_store().await;
    let (count, period) = (99_999_999_999_973_u64, 86_400_000_000_u128);
    let limiter = store.limiter("huge", Quota::per_day(count)).build().unwrap();
    assert!(take(&limiter, "alice", count).await.is_allowed());
    let (mut random, mut elapsed) = (fastrand::Rng::with_seed(1), 0);
    for spent in 1..=200 {
        let pause = random.u64(1..400_000_000);
        clock.advance(Duration::from_micros(pause));
        elapsed += u128::from(pause);
        let refilled = elapsed * u128::from(count) / period;
        let decision = take(&limiter, "alice", 1).await;
        assert_eq!(u128::from(decision.remaining()), refilled - spent);
        let full_at = ((u128::from(count) + spent) * period).div_ceil(count.into());
        assert_eq!(decision.reset_after().as_micros(), full_at - elapsed);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_clock_that_goes_back_gives_nothing() {
    let server = Server::start();
    let ((ahead, clock), (behind, _)) = (server.timed_store().await, server.timed_store().await);
    clock.advance(90 * SECOND);
    for &algorithm in Algorithm::ALL {
        let [ahead, behind] = [&ahead, &behind].map(|store| {
            let builder = store.limiter(algorithm.to_string(), Quota::per_minute(4));
            builder.algorithm(algorithm).build().unwrap()
        });
        let passed = passes(&ahead, "alice", 2).await
            + passes(&behind, "alice", 5).await
            + passes(&ahead, "alice", 5).await;
        assert_eq!(passed, if algorithm == Algorithm::LeakyBucket { 1 } else { 4 }, "{algorithm}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_lockout_holds_in_every_process_and_is_not_lengthened() {
    let server = Server::start();
    let (store, clock) = server.timed_store().await;
    let [here, there] = [(); 2].map(|()| {
        let builder = store.limiter("otp", Quota::new(3, 10 * MINUTE)).lockout(30 * MINUTE);
        builder.algorithm(Algorithm::SlidingLog).build().unwrap()
    });
    assert_eq!(passes(&here, "alice", 4).await, 3);
    clock.advance(20 * MINUTE);
    let decision = take(&there, "alice", 1).await;
    assert!(decision.is_locked_out());
    assert_eq!(decision.retry_after(), Some(10 * MINUTE));
    assert!(take(&there, "alice", 0).await.is_allowed());
    clock.advance(10 * MINUTE - MILLISECOND);
    assert_eq!(passes(&here, "alice", 1).await, 0);
    clock.advance(MILLISECOND);
    assert_eq!(passes(&here, "alice", 4).await, 3);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_denied_composition_takes_nothing_and_each_is_one_call() {
    let server = Server::start();
    let (store, _) = server.timed_store().await;
    let user = store.limiter("user", Quota::per_minute(1)).max_keys(0).build().unwrap();
    let global = store.limiter("global", Quota::per_minute(10)).build().unwrap();
    let before = server.calls("eval");
    for request in 0..20 {
        let mut claims = [user.claim("alice"), global.claim("")];
        claims.rotate_left(request % 2);
        let answer = try_acquire_all(&claims).await.unwrap();
        assert_eq!((answer.is_allowed(), answer.limit()), (request == 0, Some("user")));
    }
    assert_eq!(server.calls("eval") - before, 20);
    assert_eq!(global.peek("").await.unwrap().remaining(), 9);
    assert!(try_acquire_all(&[]).await.unwrap().is_allowed());
}
