//! Tasks that wait, on tokio's paused time. Spawning them shows that the futures are `Send`.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use millpond::Algorithm::{LeakyBucket, TokenBucket};
use millpond::{
    AcquireOwned, Algorithm, Composite, Limiter, LimiterBuilder, Quota, RateLimit, TokioClock,
    WaitError,
};
use tokio::task::{JoinHandle, yield_now};
use tokio::time::{Instant, advance, sleep, timeout};

use crate::support::*;

type Waiter = JoinHandle<Result<u64, WaitError>>;

fn one_a_second(algorithm: Algorithm) -> LimiterBuilder {
    Limiter::builder(Quota::per_second(1)).algorithm(algorithm).clock(TokioClock::new())
}

/// Queues a task, which gives the seconds that it waited.
async fn queue(limiter: &(impl RateLimit<u64> + Clone + 'static), key: u64) -> Waiter {
    let (limiter, start) = (limiter.clone(), Instant::now());
    let waiter = tokio::spawn(async move {
        limiter.acquire_async(&key).await.map(|()| start.elapsed().as_secs())
    });
    yield_now().await;
    waiter
}

async fn crowd(limiter: &(impl RateLimit<u64> + Clone + 'static), size: usize) -> Vec<Waiter> {
    let mut waiters = Vec::new();
    while waiters.len() < size {
        waiters.push(queue(limiter, *KEY).await);
    }
    waiters
}

async fn waits(waiters: Vec<Waiter>) -> Vec<u64> {
    let mut waits = Vec::new();
    for waiter in waiters {
        waits.push(waiter.await.unwrap().unwrap());
    }
    waits
}

#[tokio::test(start_paused = true)]
async fn buckets_serve_in_order_and_a_cancelled_turn_is_not_given_twice() {
    for algorithm in [TokenBucket, LeakyBucket] {
        let limiter = one_a_second(algorithm).build().unwrap();
        let mut waiters = crowd(&limiter, 5).await;
        for cancelled in [waiters.remove(4), waiters.remove(2)] {
            cancelled.abort();
            assert!(cancelled.await.is_err());
        }
        waiters.push(queue(&limiter, *KEY).await);
        assert_eq!(waits(waiters).await, [0, 1, 2, 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_limiter_serves_all_its_waiters_at_its_rate() {
    for algorithm in algorithms() {
        let limiter = one_a_second(algorithm).build_keyed::<u64>(9).unwrap();
        let waited = waits(crowd(&limiter, 3).await).await;
        let gap = if algorithm == Algorithm::SlidingCounter { 2 } else { 1 };
        assert_eq!(waited, [0, gap, 2 * gap], "{algorithm}");
    }
    let striped = one_a_second(TokenBucket).build_striped().unwrap();
    let limits =
        Composite::new().limit("a", striped).limit("b", one_a_second(LeakyBucket).build().unwrap());
    assert_eq!(waits(crowd(&limits, 3).await).await, [0, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn the_queue_is_bounded_for_each_key_and_cancelling_frees_a_seat() {
    for algorithm in algorithms() {
        let limiter = one_a_second(algorithm).max_waiters(2).build_keyed::<u64>(9).unwrap();
        let mut waiters = crowd(&limiter, 3).await;
        assert_eq!(limiter.acquire_async(KEY).await, Err(WaitError::QueueFull));
        assert_eq!(waits(vec![queue(&limiter, 8).await, queue(&limiter, 9).await]).await, [0, 0]);
        waiters[2].abort();
        assert!(waiters.remove(2).await.is_err());
        assert_eq!(limiter.acquire_async(KEY).await, Ok(()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_deadline_counts_the_waiters_ahead() {
    let (limiter, start) = (one_a_second(TokenBucket).build().unwrap(), Instant::now());
    let _ahead = crowd(&limiter, 3).await;
    assert_eq!(limiter.acquire_within_async(1, secs(3) - NANO).await, Err(WaitError::Deadline));
    assert_eq!(limiter.acquire_within_async(2, secs(9)).await, Err(WaitError::NeverPasses));
    assert!(start.elapsed().is_zero());
    assert_eq!(limiter.acquire_within_async(1, secs(3)).await, Ok(()));
    assert_eq!(start.elapsed(), secs(3));
}

#[tokio::test(start_paused = true)]
async fn turns_booked_before_a_change_are_not_handed_out_twice() {
    let limiter = one_a_second(TokenBucket).build_keyed::<u64>(9).unwrap();
    let mut waiters = crowd(&limiter, 4).await;
    limiter.set_key_quota(KEY, Quota::per_hour(1)).unwrap();
    limiter.clear_key_quota(KEY);
    waiters.extend(crowd(&limiter, 3).await);
    sleep(secs(60)).await;
    let waited = waits(waiters).await;
    assert_eq!(waited, [0, 1, 2, 3, 4, 5, 6]);
}

#[tokio::test(start_paused = true)]
async fn resets_of_other_keys_cost_a_waiter_nothing() {
    let limiter = one_a_second(TokenBucket).build_keyed::<u64>(10).unwrap();
    limiter.set_key_quota(&0, Quota::per_second(2)).unwrap();
    let waiters = crowd(&limiter, 3).await;
    (100..50_000).for_each(|other| limiter.reset(&other));
    assert_eq!(waits(waiters).await, [0, 1, 2]);
}

/// Queues tasks, each of which gives the time from now at which it left.
async fn timed_crowd(limiter: &Limiter, size: usize) -> Vec<JoinHandle<Duration>> {
    let start = Instant::now();
    let spawn = |limiter: Limiter| {
        tokio::spawn(
            async move { limiter.acquire_async().await.map(|()| start.elapsed()).unwrap() },
        )
    };
    let waiters = (0..size).map(|_| spawn(limiter.clone())).collect();
    sleep(ms(1)).await;
    waiters
}

async fn times(waiters: Vec<JoinHandle<Duration>>) -> Vec<Duration> {
    join_all(waiters).await.into_iter().map(Result::unwrap).collect()
}

fn paused(algorithm: Algorithm, quota: Quota) -> LimiterBuilder {
    Limiter::builder(quota).algorithm(algorithm).clock(TokioClock::new())
}

#[tokio::test(start_paused = true)]
async fn callers_that_time_out_waste_no_quota() {
    for (algorithm, shape) in algorithms().flat_map(|one| Shape::ALL.map(|shape| (one, shape))) {
        let limiter = Arc::new(shape.build(algorithm, Quota::per_second(10), TokioClock::new()));
        let mut callers = Vec::new();
        for _ in 0..60 * 20 {
            let limiter = Arc::clone(&limiter);
            let call = async move { timeout(secs(1), limiter.acquire_async(KEY)).await };
            callers.push(tokio::spawn(call));
            sleep(ms(50)).await;
        }
        let results = join_all(callers).await;
        let served = results.iter().filter(|result| matches!(result, Ok(Ok(Ok(()))))).count();
        // A counter that was full in the last window admits 9 in this one.
        let least = if algorithm == Algorithm::SlidingCounter { 540 } else { 600 };
        assert!((least..=620).contains(&served), "{algorithm}, {shape:?}: {served}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_raised_quota_wakes_the_waiters() {
    for algorithm in algorithms() {
        let slow = || paused(algorithm, Quota::per_hour(1));
        let single = slow().build().unwrap();
        let [all, own] = [(); 2].map(|()| slow().build_keyed::<u64>(9).unwrap());
        let member = slow().build().unwrap();
        let both = Composite::new()
            .limit("wide", paused(algorithm, Quota::per_second(100)).build().unwrap())
            .limit("slow", member.clone());
        let mut waiters = crowd(&single, 6).await;
        waiters.extend(crowd(&all, 6).await);
        waiters.extend(crowd(&own, 6).await);
        waiters.extend(crowd(&both, 6).await);

        let fast = Quota::per_second(100);
        single.set_quota(fast).unwrap();
        all.set_quota(fast).unwrap();
        own.set_key_quota(KEY, fast).unwrap();
        member.set_quota(fast).unwrap();
        assert_eq!(waits(waiters).await, [0; 24], "{algorithm}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refund_or_a_reset_wakes_a_waiter() {
    for algorithm in algorithms() {
        let limiter = paused(algorithm, Quota::per_hour(1)).build_keyed::<u64>(9).unwrap();
        let receipt = limiter.reserve(KEY, 1).unwrap();
        let first = crowd(&limiter, 1).await;
        limiter.refund(KEY, receipt);
        assert_eq!(waits(first).await, [0], "{algorithm}");
        let second = crowd(&limiter, 1).await;
        limiter.reset(KEY);
        assert_eq!(waits(second).await, [0], "{algorithm}");
    }
}

#[tokio::test(start_paused = true)]
async fn waiters_that_wake_late_still_leave_in_order_and_at_the_pace() {
    let limiter = paused(LeakyBucket, Quota::per_second(10)).build().unwrap();
    assert!(limiter.try_acquire().is_allowed());
    let waiters = timed_crowd(&limiter, 50).await;
    advance(ms(2999)).await;
    let expected: Vec<_> = (0..50).map(|turn| secs(3) + ms(100) * turn).collect();
    assert_eq!(times(waiters).await, expected);
}

#[tokio::test(start_paused = true)]
async fn a_rate_above_the_timers_is_kept() {
    let limiter = paused(LeakyBucket, Quota::per_second(10_000)).build().unwrap();
    let times = times(timed_crowd(&limiter, 1001).await).await;
    assert!((0..).zip(&times).all(|(turn, &time)| time >= ms(turn) / 10));
    assert_eq!(times.last(), Some(&ms(100)));
}

#[tokio::test(start_paused = true)]
async fn waiters_go_ahead_of_callers_who_do_not_wait() {
    let limiter = paused(TokenBucket, Quota::per_second(1).with_burst(5)).build().unwrap();
    assert!(limiter.try_acquire_n(5).is_allowed());
    let large = tokio::spawn(AcquireOwned::new(limiter.clone(), &(), 5, secs(5)));
    sleep(secs(3)).await;
    let denial = limiter.try_acquire();
    assert_eq!((denial.remaining(), denial.retry_after()), (0, Some(secs(3))));
    large.abort();
    assert!(large.await.is_err());
    assert!(limiter.try_acquire_n(3).is_allowed());
}

#[tokio::test(start_paused = true)]
async fn a_future_that_is_no_longer_polled_is_passed_over_and_keeps_its_place() {
    let limiter = one_a_second(LeakyBucket).build().unwrap();
    assert!(limiter.try_acquire().is_allowed());
    let (start, mut idle) = (Instant::now(), limiter.acquire_async());
    assert!(timeout(ms(0), &mut idle).await.is_err());
    let waiters = timed_crowd(&limiter, 3).await;
    sleep(ms(2499)).await;
    assert_eq!((idle.await, start.elapsed()), (Ok(()), ms(3200)));
    assert_eq!(times(waiters).await, [ms(2200), ms(4200), ms(5200)]);

    // With nobody behind it, it holds up callers who do not wait for a tenth of a second.
    let mut idle = limiter.acquire_async();
    assert!(timeout(ms(0), &mut idle).await.is_err());
    sleep(ms(1099)).await;
    assert!(!limiter.try_acquire().is_allowed());
    sleep(ms(1)).await;
    assert!(limiter.try_acquire().is_allowed());
}

#[tokio::test(start_paused = true)]
async fn keys_with_one_hash_have_their_own_queues() {
    let limiter = one_a_second(LeakyBucket).max_waiters(2).build_keyed::<Colliding>(9).unwrap();
    let start = Instant::now();
    let keys = [1, 1, 1, 2, 2, 2].map(Colliding);
    let left = join_all(keys.iter().map(async |key| {
        limiter.acquire_async(key).await.map(|()| start.elapsed().as_secs()).unwrap()
    }));
    assert_eq!(left.await, [0, 1, 2, 0, 1, 2]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 8)]
async fn no_wake_up_is_lost_between_threads() {
    // Only a refund brings the token back, so a waiter that misses one sleeps for a year.
    struct Stopped;

    impl millpond::Clock for Stopped {
        fn now(&self) -> Duration {
            Duration::ZERO
        }
    }

    for algorithm in [TokenBucket, Algorithm::FixedWindow] {
        let builder = Limiter::builder(Quota::new(200, YEAR)).algorithm(algorithm).clock(Stopped);
        let limiter = builder.build().unwrap();
        let receipts: Vec<_> = (0..200).map(|_| limiter.reserve(1).unwrap()).collect();
        let mut waiters = Vec::new();
        for receipt in receipts {
            let turn = || tokio::spawn(AcquireOwned::new(limiter.clone(), &(), 1, Duration::MAX));
            waiters.push(turn());
            limiter.refund(receipt);
        }
        let results = timeout(secs(300), join_all(waiters)).await.unwrap();
        assert!(results.iter().all(|result| matches!(result, Ok(Ok(())))));
        assert!(!limiter.peek().is_allowed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_delays_the_waiters_and_a_reset_ends_it() {
    for algorithm in algorithms() {
        let limiter = one_a_second(algorithm).build_keyed::<u64>(9).unwrap();
        let waiters = crowd(&limiter, 3).await;
        let hasty = tokio::spawn(AcquireOwned::new(limiter.clone(), KEY, 1, secs(20)));
        yield_now().await;
        let start = Instant::now();
        limiter.pause(KEY, secs(30)).unwrap();
        assert_eq!((hasty.await.unwrap(), start.elapsed()), (Err(WaitError::Deadline), secs(0)));
        let waited = waits(waiters).await;
        let gap = if algorithm == Algorithm::SlidingCounter { 2 } else { 1 };
        assert_eq!(waited, [0, 30, 30 + gap], "{algorithm}");

        limiter.pause(KEY, secs(30)).unwrap();
        let waiter = crowd(&limiter, 1).await;
        sleep(secs(5)).await;
        limiter.reset(KEY);
        assert_eq!(waits(waiter).await, [5], "{algorithm}");
    }
}
