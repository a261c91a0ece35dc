//! The order in which waiters are served on every kind of limiter, and how often they are polled.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use millpond::Algorithm::{FixedWindow, LeakyBucket, SlidingCounter, TokenBucket};
use millpond::{
    Algorithm, Clock, Composite, Limiter, LimiterBuilder, Quota, RateLimit, TokioClock, WaitError,
};
use tokio::task::{JoinHandle, yield_now};
use tokio::time::{Instant, sleep, timeout};

use crate::support::*;

type Shared = Arc<dyn RateLimit<u64>>;

fn paused(algorithm: Algorithm, quota: Quota) -> LimiterBuilder {
    Limiter::builder(quota).algorithm(algorithm).clock(TokioClock::new())
}

/// Limiters that each admit `count` a second, or a little less. Each is built when it is reached.
fn every_kind(count: u64) -> impl Iterator<Item = (String, Shared)> {
    let quota = Quota::per_second(count);
    let plain = move |algorithm| paused(algorithm, quota).build().unwrap();
    let keyed = move |algorithm| paused(algorithm, quota).build_keyed::<u64>(9).unwrap();
    let striped = move || paused(TokenBucket, quota).build_striped().unwrap();
    let loose = || paused(TokenBucket, Quota::per_second(1 << 20)).build().unwrap();
    let slow = move || paused(FixedWindow, Quota::new(2 * count, secs(3))).build().unwrap();
    let composed = (0..5).map(move |kind| -> (String, Shared) {
        let first = Composite::new().limit("first", plain(TokenBucket));
        match kind {
            0 => ("stripes".into(), Arc::new(striped())),
            1 => ("two buckets".into(), Arc::new(first.limit("second", keyed(TokenBucket)))),
            2 => ("a bucket and a loose one".into(), Arc::new(first.limit("second", loose()))),
            3 => ("a bucket and a window".into(), Arc::new(first.limit("second", slow()))),
            _ => {
                let nested = Composite::new().limit("inner", first).limit("outer", striped());
                ("a nested composition".into(), Arc::new(nested))
            }
        }
    });
    algorithms().map(move |it| (it.to_string(), Arc::new(keyed(it)) as Shared)).chain(composed)
}

/// Waiters that count their polls, and note the order in which they leave.
#[derive(Clone, Default)]
struct Crowd {
    polls: Arc<AtomicU64>,
    served: Arc<Mutex<Vec<u64>>>,
}

impl Crowd {
    fn add(
        &self,
        limiter: &Shared,
        (id, key, cost): (u64, u64, u64),
        timeout: Duration,
    ) -> JoinHandle<Result<(), WaitError>> {
        let (crowd, limiter) = (self.clone(), Arc::clone(limiter));
        tokio::spawn(async move {
            let mut future = pin!(limiter.acquire_within_async(&key, cost, timeout));
            let counted = poll_fn(|context| {
                crowd.polls.fetch_add(1, Relaxed);
                future.as_mut().poll(context)
            });
            counted.await.inspect(|()| crowd.served.lock().unwrap().push(id))
        })
    }

    /// The polls since the last call, once every woken task has run.
    async fn polls(&self) -> u64 {
        sleep(ms(1)).await;
        self.polls.swap(0, Relaxed)
    }

    fn served(&self) -> Vec<u64> {
        self.served.lock().unwrap().clone()
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_cost_is_served_in_its_turn_among_small_ones() {
    for small_ones_wait in [true, false] {
        for (name, limiter) in every_kind(2000) {
            let small = [(); 2].map(|()| {
                let limiter = Arc::clone(&limiter);
                tokio::spawn(async move {
                    loop {
                        if small_ones_wait {
                            limiter.acquire_within_async(KEY, 500, YEAR).await.unwrap();
                        } else if !limiter.try_acquire_n(KEY, 500).is_allowed() {
                            sleep(ms(7)).await;
                        }
                    }
                })
            });
            sleep(ms(4321)).await;
            let large = limiter.acquire_within_async(KEY, 2000, Duration::MAX);
            assert_eq!(timeout(secs(5), large).await, Ok(Ok(())), "{name}");
            small.iter().for_each(JoinHandle::abort);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn thousands_of_waiters_leave_in_order_after_a_few_polls_each() {
    for (name, limiter) in every_kind(256) {
        let (crowd, start) = (Crowd::default(), Instant::now());
        let add = |id| crowd.add(&limiter, (id, *KEY, 1 + id % 3), Duration::MAX);
        for waiter in Vec::from_iter((0..2000).map(add)) {
            waiter.await.unwrap().unwrap();
        }
        assert!(crowd.served().is_sorted(), "{name}");
        assert!(start.elapsed() < secs(if name.ends_with("a window") { 24 } else { 17 }), "{name}");
        let polls = crowd.polls().await;
        assert!(polls <= 5 * 2000, "{name}: {polls} polls");
    }
}

#[tokio::test(start_paused = true)]
async fn a_deadline_counts_those_ahead_and_refuses_nobody_who_can_make_it() {
    let run = async |limiter: Shared, timeouts: Vec<Duration>| {
        let (crowd, start) = (Crowd::default(), Instant::now());
        let add = |(id, timeout)| crowd.add(&limiter, (id, *KEY, 1 + id % 2), timeout);
        let mut ends = Vec::new();
        for waiter in Vec::from_iter((0..).zip(timeouts).map(add)) {
            ends.push(waiter.await.unwrap().map(|()| start.elapsed()));
        }
        (ends, start.elapsed())
    };
    for kind in 0..every_kind(4).count() {
        let (name, fresh) =
            (every_kind(4).nth(kind).unwrap().0, || every_kind(4).nth(kind).unwrap().1);
        let turns = Vec::from_iter(run(fresh(), vec![YEAR; 30]).await.0.into_iter().flatten());
        let ends = run(fresh(), turns.iter().map(|turn| *turn + ms(1)).collect()).await.0;
        assert_eq!(Vec::from_iter(ends.into_iter().flatten()), turns, "{name}");

        let (limiter, crowd) = (fresh(), Crowd::default());
        let _ahead = Vec::from_iter((0..40).map(|id| crowd.add(&limiter, (id, *KEY, 1), YEAR)));
        yield_now().await;
        let start = Instant::now();
        let late = limiter.acquire_within_async(KEY, 1, secs(8)).await;
        assert_eq!((late, start.elapsed()), (Err(WaitError::Deadline), secs(0)), "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_over_its_own_limit_holds_back_nobody_at_a_shared_one() {
    for algorithm in [TokenBucket, LeakyBucket, FixedWindow, SlidingCounter] {
        let all = paused(algorithm, Quota::per_second(10)).build().unwrap();
        let each = paused(TokenBucket, Quota::per_hour(1)).build_keyed::<u64>(999).unwrap();
        let limiter: Shared = Arc::new(Composite::new().limit("all", all).limit("each", each));
        let crowd = Crowd::default();
        // These fill the shared limit, so that the greedy client's waiters queue there too.
        (100..130).for_each(|key| _ = crowd.add(&limiter, (key, key, 1), YEAR));
        (0..200).for_each(|_| _ = crowd.add(&limiter, (0, 0, 1), YEAR));
        sleep(secs(6)).await;
        assert_eq!(crowd.served().len(), 31, "{algorithm}");
        for key in 200..220 {
            assert!(limiter.try_acquire(&key).is_allowed(), "{algorithm}");
            sleep(ms(200)).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn each_limit_of_a_composition_queues_its_own_cost() {
    let requests = paused(TokenBucket, Quota::per_second(5)).build().unwrap();
    let tokens = paused(TokenBucket, Quota::per_second(1000)).build().unwrap();
    let limits = Composite::new().limit("requests", requests).cost(|_| 1).limit("tokens", tokens);
    let (limiter, crowd, start) = (Arc::new(limits) as Shared, Crowd::default(), Instant::now());
    for waiter in Vec::from_iter((0..20).map(|id| crowd.add(&limiter, (id, 0, 100), secs(3)))) {
        assert_eq!(waiter.await.unwrap(), Ok(()));
    }
    assert_eq!(start.elapsed(), secs(3));
}

#[tokio::test(start_paused = true)]
async fn an_event_wakes_the_first_waiter_and_those_whose_wait_it_ends() {
    for algorithm in [TokenBucket, FixedWindow] {
        let keyed = paused(algorithm, Quota::per_day(10)).build_keyed::<u64>(9).unwrap();
        let receipt = keyed.reserve(KEY, 3).unwrap();
        assert!(keyed.try_acquire_n(KEY, 7).is_allowed());
        let (limiter, crowd) = (Arc::new(keyed.clone()) as Shared, Crowd::default());
        (0..5000).for_each(|id| _ = crowd.add(&limiter, (id, *KEY, 1), Duration::MAX));
        let large = crowd.add(&limiter, (0, *KEY, 10), Duration::MAX);
        let hasty = crowd.add(&limiter, (0, *KEY, 1), 2 * YEAR);
        assert_eq!(crowd.polls().await, 5002);

        keyed.refund(KEY, receipt);
        assert!(crowd.polls().await <= 4, "{algorithm}");
        keyed.reset(KEY);
        assert!(crowd.polls().await <= 11, "{algorithm}");
        assert_eq!(crowd.served(), Vec::from_iter(0..crowd.served().len() as u64));
        assert!((12..=13).contains(&crowd.served().len()));
        keyed.set_quota(Quota::per_day(9)).unwrap();
        assert_eq!((crowd.polls().await, large.is_finished()), (2, true), "{algorithm}");
        keyed.pause(KEY, 3 * YEAR).unwrap();
        assert_eq!(crowd.polls().await, 2, "{algorithm}");
        assert_eq!(large.await.unwrap(), Err(WaitError::NeverPasses));
        assert_eq!(hasty.await.unwrap(), Err(WaitError::Deadline));
    }
}

#[tokio::test(start_paused = true)]
async fn the_work_of_an_event_does_not_grow_with_a_hundred_thousand_waiters() {
    const WAITERS: u64 = 100_000;

    /// A limiter reads its clock for each question that it answers.
    struct Counting(TokioClock, Arc<AtomicU64>);

    impl Clock for Counting {
        fn now(&self) -> Duration {
            self.1.fetch_add(1, Relaxed);
            self.0.now()
        }
    }

    let readings = Arc::new(AtomicU64::new(0));
    let clock = Counting(TokioClock::new(), Arc::clone(&readings));
    let keyed = Limiter::builder(Quota::per_hour(10)).clock(clock).build_keyed::<u64>(9).unwrap();
    let receipt = keyed.reserve(KEY, 3).unwrap();
    assert!(keyed.try_acquire_n(KEY, 7).is_allowed());
    let (limiter, crowd) = (Arc::new(keyed.clone()) as Shared, Crowd::default());
    let add = |id| crowd.add(&limiter, (id, *KEY, 1), 9 * YEAR);
    let _waiters = Vec::from_iter((0..WAITERS).map(add));
    assert_eq!(crowd.polls().await, WAITERS);

    let check = async |event: &str, most_polls| {
        let work = readings.load(Relaxed);
        assert!(work < 500, "{event}: {work} readings");
        assert!(crowd.polls().await <= most_polls, "{event}");
        readings.store(0, Relaxed);
    };
    readings.store(0, Relaxed);
    keyed.refund(KEY, receipt);
    check("a refund", 4).await;
    keyed.reset(KEY);
    check("a reset", 11).await;
    keyed.pause(KEY, secs(60)).unwrap();
    check("a pause", 1).await;
    keyed.set_quota(Quota::per_hour(9)).unwrap();
    check("a new quota", 1).await;
    assert_eq!(crowd.served(), Vec::from_iter(0..13));
}

#[tokio::test(start_paused = true)]
async fn a_pause_fails_at_once_every_waiter_that_it_puts_past_its_deadline() {
    for algorithm in algorithms() {
        let keyed = paused(algorithm, Quota::per_second(4)).build_keyed::<u64>(9).unwrap();
        assert!(keyed.try_acquire_n(KEY, 4).is_allowed());
        let (limiter, crowd) = (Arc::new(keyed.clone()) as Shared, Crowd::default());
        let is_hasty = |id: u64| id % 7 == 3;
        let timeout = |id| if is_hasty(id) { secs(500) } else { YEAR };
        let add = |id| crowd.add(&limiter, (id, *KEY, 1 + id % 3), timeout(id));
        let waiters = Vec::from_iter((0..200).map(add));
        crowd.polls().await;
        keyed.pause(KEY, secs(600)).unwrap();
        assert_eq!(crowd.polls().await, 1 + 29, "{algorithm}");
        assert!((0..).zip(&waiters).all(|(id, waiter)| waiter.is_finished() == is_hasty(id)));
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_callers_own_excess_starts_a_lockout() {
    let builder = paused(TokenBucket, Quota::per_second(5)).lockout(secs(60));
    let limiter: Shared = Arc::new(builder.build_keyed::<u64>(9).unwrap());
    assert!(limiter.try_acquire_n(KEY, 3).is_allowed());
    let _waiter = Crowd::default().add(&limiter, (0, *KEY, 5), YEAR);
    yield_now().await;
    let denial = limiter.try_acquire(KEY);
    assert_eq!((denial.retry_after(), denial.is_locked_out()), (Some(ms(800)), false));
    assert!(limiter.try_acquire_n(KEY, 3).is_locked_out());
}

#[tokio::test(start_paused = true)]
async fn no_waiter_on_a_composition_is_starved_by_traffic_at_either_limit() {
    let pairs = algorithms().flat_map(|all| algorithms().map(move |each| (all, each)));
    for (seed, (all, each)) in (0..).zip(pairs) {
        let mut random = fastrand::Rng::with_seed(seed);
        let shared = paused(all, Quota::new(20, ms(700))).build().unwrap();
        let own = paused(each, Quota::per_second(10)).build_keyed::<u64>(9).unwrap();
        let both = Composite::new().limit("all", shared.clone()).limit("each", own.clone());
        let (limiter, crowd) = (Arc::new(both) as Shared, Crowd::default());
        let mut waiters = Vec::new();
        for id in 0..1500 {
            // Callers who do not wait take whatever either limit has.
            while shared.try_acquire().is_allowed() {}
            (0..2).for_each(|key| while own.try_acquire(&key).is_allowed() {});
            if id < 500 && random.u32(..60) == 0 {
                let request = (id, random.u64(..2), random.u64(1..=10));
                waiters.push(crowd.add(&limiter, request, Duration::MAX));
            }
            sleep(ms(20)).await;
        }
        assert_eq!(crowd.served().len(), waiters.len(), "{all} and {each}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_future_that_is_no_longer_polled_is_passed_over_on_every_limiter() {
    for (name, limiter) in every_kind(256) {
        assert!(limiter.try_acquire_n(KEY, 256).is_allowed());
        let mut idle = limiter.acquire_within_async(KEY, 256, YEAR);
        assert!(timeout(ms(0), &mut idle).await.is_err());
        let next = limiter.acquire_within_async(KEY, 256, YEAR);
        assert_eq!(timeout(ms(4200), next).await, Ok(Ok(())), "{name}");
        assert_eq!(timeout(secs(4), idle).await, Ok(Ok(())), "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn waiters_follow_a_plan_in_calendar_months_and_a_shared_budget() {
    let keyed = paused(FixedWindow, Quota::per_day(1)).build_keyed::<u64>(1).unwrap();
    let planned: Shared = Arc::new(keyed.with_quota(Quota::per_month(2)).unwrap());
    let (start, day) = (Instant::now(), secs(86_400));
    let days_of = async |limiter: &Shared, key, waiters| {
        let crowd = Crowd::default();
        let mut days = Vec::new();
        for it in Vec::from_iter((0..waiters).map(|id| crowd.add(limiter, (id, key, 1), 90 * day)))
        {
            it.await.unwrap().unwrap();
            days.push(start.elapsed().as_secs() / day.as_secs());
        }
        assert!(crowd.served().is_sorted());
        days
    };
    assert_eq!(days_of(&planned, 1, 7).await, [0, 0, 31, 31, 59, 59, 90]);
    // The planned key fills the table until the end of April.
    assert!(keyed.try_acquire(&2).is_overflow());
    assert_eq!(days_of(&(Arc::new(keyed) as Shared), 2, 3).await, [91, 92, 93]);
}
