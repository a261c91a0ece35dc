//! Random request sequences get the same decisions from Redis as from memory.

use std::time::Duration;

use fastrand::Rng;
use millpond::redis::{SharedLimiter, SharedPermit, SharedReceipt, Store, try_acquire_all};
use millpond::{
    Algorithm, Composite, Decision, KeyedConcurrencyLimiter, KeyedLimiter, Limiter, ManualClock,
    Quota,
};

use crate::server::Server;
use crate::{MICROSECOND, take};

const KEYS: [&str; 2] = ["alice", "bob"];

/// Redis rounds times up to the microsecond.
fn figures(decision: Decision) -> impl PartialEq + std::fmt::Debug {
    let micros = |time: Duration| time.as_nanos().div_ceil(1000);
    (
        (decision.is_allowed(), decision.remaining(), decision.is_locked_out()),
        decision.retry_after().map(micros),
        (micros(decision.refill_after()), micros(decision.reset_after())),
        decision.algorithm(),
    )
}

fn random_quota(random: &mut Rng, algorithm: Algorithm) -> Quota {
    // In memory, a first-hit window with a larger count ends on a tick above a microsecond.
    let largest = if algorithm == Algorithm::FirstHitWindow { 1023 } else { 100_000 };
    let count = random.choice([0, 1, 2, 3, 7, 10, 60, 1000, largest]).unwrap();
    let millis = random.choice([4000, 7001, 60_000, 3_600_000, 86_400_000]).unwrap();
    let quota = Quota::new(count, Duration::from_millis(millis));
    let has_burst = algorithm == Algorithm::TokenBucket && random.bool();
    if has_burst { quota.with_burst(random.u64(1..=2 * count + 1)) } else { quota }
}

fn random_cost(random: &mut Rng, quota: Quota) -> u64 {
    match random.u8(..20) {
        0 => 0,
        1 => u64::MAX,
        2..5 => random.u64(..=quota.burst() + 1),
        5..10 => random.u64(..=quota.burst() / 8 + 1),
        _ => 1,
    }
}

/// Nothing, a little, a lot, or up to one of the edges that the last decision named.
fn random_pause(random: &mut Rng, quota: Quota, last: Decision) -> Duration {
    let period = quota.period().as_micros() as u64;
    let edges = [last.retry_after().unwrap_or_default(), last.refill_after(), last.reset_after()];
    let edge = edges[random.usize(..2) + usize::from(random.u8(..4) == 0)];
    match random.u8(..20) {
        0 => Duration::from_micros(random.u64(..3 * period)),
        1..3 => edge,
        3..5 => edge.saturating_sub(MICROSECOND),
        5..13 => Duration::from_micros(random.u64(..period / 40)),
        _ => Duration::ZERO,
    }
}

struct Twins {
    shared: SharedLimiter,
    memory: KeyedLimiter<String>,
}

fn twins(
    (store, clock): &(Store, ManualClock),
    name: &str,
    algorithm: Algorithm,
    random: &mut Rng,
) -> Twins {
    let quota = random_quota(random, algorithm);
    let lockout = random.choice([0, 0, 1, 20]).unwrap() * quota.period() / 8;
    let shared = store.limiter(name, quota).algorithm(algorithm).lockout(lockout);
    let memory = Limiter::builder(quota).algorithm(algorithm).lockout(lockout).clock(clock.clone());
    Twins { shared: shared.build().unwrap(), memory: memory.build_keyed(100).unwrap() }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn every_algorithm_decides_as_it_does_in_memory() {
    let server = Server::start();
    for &algorithm in Algorithm::ALL {
        let (mut allowed, mut denied) = (0, 0);
        for seed in 0..40 {
            let (timed, random) = (server.timed_store().await, &mut Rng::with_seed(seed));
            let name = format!("{algorithm}-{seed}");
            let Twins { shared, memory } = twins(&timed, &name, algorithm, random);
            for step in 0..150 {
                let (key, cost) = (KEYS[random.usize(..2)], random_cost(random, shared.quota()));
                let (got, expected) = match random.u8(..10) {
                    0 => (shared.peek(key).await.unwrap(), memory.peek(key)),
                    _ => (take(&shared, key, cost).await, memory.try_acquire_n(key, cost)),
                };
                assert_eq!(figures(got), figures(expected), "{shared:?}, step {step}, cost {cost}");
                *(if got.is_allowed() { &mut allowed } else { &mut denied }) += 1;
                timed.1.advance(random_pause(random, shared.quota(), got));
            }
        }
        assert!(allowed > 1000 && denied > 1000, "{algorithm}: {allowed} to {denied}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn compositions_decide_as_they_do_in_memory() {
    let server = Server::start();
    for seed in 0..60 {
        let (timed, random) = (server.timed_store().await, &mut Rng::with_seed(seed));
        let (mut composite, mut shared) = (Composite::<str>::new(), Vec::new());
        for name in (0..3).map(|index| format!("{seed}-{index}")) {
            let algorithm = *random.choice(Algorithm::ALL).unwrap();
            let Twins { shared: twin, memory } = twins(&timed, &name, algorithm, random);
            composite = composite.limit(&*name, memory);
            shared.push(twin);
        }
        for step in 0..80 {
            let (key, cost) = (KEYS[random.usize(..2)], random.u64(1..=2));
            let claims: Vec<_> = shared.iter().map(|twin| twin.claim(key).cost(cost)).collect();
            let got = try_acquire_all(&claims).await.unwrap();
            let expected = composite.try_acquire_n(key, cost);
            let context = format!("{shared:?}, step {step}");
            assert_eq!(got.limit(), expected.limit(), "{context}");
            assert_eq!(figures(got.decision()), figures(expected.decision()), "{context}");
            // Past any remembered denial, which answers for one limit alone.
            let pause = random_pause(random, shared[step % 3].quota(), got.decision());
            timed.1.advance(if got.is_allowed() { pause } else { pause + crate::SECOND });
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_debt_under_a_count_of_0_has_no_times_and_comes_back_with_a_raise() {
    let server = Server::start();
    for &algorithm in Algorithm::ALL {
        let (store, clock) = server.timed_store().await;
        let build = |count| {
            let builder = store.limiter(algorithm.to_string(), Quota::per_minute(count));
            builder.algorithm(algorithm).build().unwrap()
        };
        let memory = Limiter::builder(Quota::per_minute(10)).algorithm(algorithm);
        let memory = memory.clock(clock.clone()).build_keyed::<String>(9).unwrap();
        let mut shared = build(10);
        // One key owes from before the change, and the other is charged after it.
        shared.charge("alice", 4).await.unwrap();
        memory.charge("alice", 4);
        for count in [0, 10] {
            shared = build(count);
            memory.set_quota(Quota::per_minute(count)).unwrap();
            shared.charge("bob", 3).await.unwrap();
            memory.charge("bob", 3);
            for (key, cost) in KEYS.into_iter().flat_map(|key| [(key, 0), (key, 1)]) {
                let (got, context) = (take(&shared, key, cost).await, format!("{shared:?} {key}"));
                assert_close(got, memory.try_acquire_n(key, cost), &context);
                let has_times = !(got.reset_after() + got.refill_after()).is_zero();
                assert_eq!(has_times, count > 0, "{context}");
            }
            clock.advance(crate::SECOND);
        }
    }
}

/// Each change of quota can move a time by a microsecond.
#[track_caller]
fn assert_close(got: Decision, expected: Decision, context: &str) {
    let facts = |it: Decision| (it.is_allowed(), it.remaining(), it.is_locked_out());
    let times = |it: Decision| {
        [it.retry_after().unwrap_or(Duration::MAX), it.refill_after(), it.reset_after()]
    };
    let is_close = |(a, b): (Duration, Duration)| a.abs_diff(b) <= 20 * MICROSECOND;
    let agree =
        facts(got) == facts(expected) && times(got).into_iter().zip(times(expected)).all(is_close);
    assert!(agree, "{context}\nRedis:  {got:?}\nmemory: {expected:?}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn receipts_charges_resets_pauses_and_waiters_do_what_they_do_in_memory() {
    let server = Server::start();
    for &algorithm in Algorithm::ALL {
        let mut refunded = 0;
        for seed in 0..24 {
            let ((store, clock), random) = (server.timed_store().await, &mut Rng::with_seed(seed));
            let quota = random_quota(random, algorithm);
            let lockout = random.choice([0, 0, 0, 1]).unwrap() * quota.period() / 8;
            let shared = store.limiter(format!("{algorithm}-{seed}"), quota).algorithm(algorithm);
            let memory = Limiter::builder(quota).algorithm(algorithm).clock(clock.clone());
            let shared = shared.lockout(lockout).build().unwrap();
            let memory = memory.lockout(lockout).build_keyed::<String>(100).unwrap();
            let (key, mut receipts, mut log) =
                ("alice", Vec::new(), format!("{shared:?}, {seed}:"));
            for _ in 0..100 {
                let (action, cost) =
                    (random.u8(..40), random_cost(random, quota).min(quota.burst() + 1));
                log += &format!(" {action}×{cost}");
                match action {
                    0 => {
                        // A reset is remembered only until the debt that it forgave would have gone.
                        shared.charge(key, 1).await.unwrap();
                        memory.charge(key, 1);
                        assert!(shared.reset(key).await.unwrap());
                        memory.reset(key);
                        shared.charge(key, 1).await.unwrap();
                        memory.charge(key, 1);
                        for (got, expected) in receipts.drain(..) {
                            SharedReceipt::refund(got).await.unwrap();
                            memory.refund(key, expected);
                        }
                    }
                    1 => {
                        let pause = Duration::from_millis(random.u64(..2000));
                        shared.pause(key, pause).await.unwrap();
                        memory.pause(key, pause).unwrap();
                    }
                    2..4 => {
                        shared.charge(key, 2 * cost).await.unwrap();
                        memory.charge(key, 2 * cost);
                    }
                    4..8 => {
                        let got = shared.acquire_within(key, cost, Duration::ZERO).await.unwrap();
                        assert_eq!(got, memory.acquire_within(key, cost, Duration::ZERO), "{log}");
                    }
                    8..20 if !receipts.is_empty() => {
                        let (got, expected): (SharedReceipt, _) =
                            receipts.swap_remove(random.usize(..receipts.len()));
                        let actual =
                            random.choice([0, 0, got.cost() / 2, got.cost() + cost]).unwrap();
                        let before = memory.peek(key).reset_after();
                        log += &format!("({} to {actual})", got.cost());
                        let untaken = got.settle(actual).await.unwrap();
                        assert_eq!(untaken, memory.settle(key, expected, actual), "{log}");
                        refunded += u64::from(memory.peek(key).reset_after() < before);
                    }
                    _ => {
                        match (shared.reserve(key, cost).await.unwrap(), memory.reserve(key, cost))
                        {
                            (Ok(got), Ok(expected)) => receipts.push((got, expected)),
                            (Err(got), Err(expected)) => assert_close(got, expected, &log),
                            (got, expected) => panic!("{log}\n{got:?}\n{expected:?}"),
                        }
                    }
                }
                let expected = memory.peek_n(key, cost);
                assert_close(shared.peek_n(key, cost).await.unwrap(), expected, &log);
                let pause = random_pause(random, quota, expected);
                log += &format!(" +{pause:?}");
                // Whole microseconds, and never on an edge that the two round differently.
                clock.advance(Duration::from_micros(pause.as_micros() as u64 / 1000 * 1009));
            }
        }
        assert!(refunded > 10, "{algorithm}: {refunded}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn changed_own_and_brought_quotas_carry_debt_as_they_do_in_memory() {
    let server = Server::start();
    for seed in 0..72 {
        let ((store, clock), random) = (server.timed_store().await, &mut Rng::with_seed(seed));
        let any_quota = |random: &mut Rng| {
            if seed < 36 {
                Quota::per_minute(random.choice([3, 10, 11, 40]).unwrap())
            } else {
                Quota::new(40, Duration::from_secs(random.choice([20, 60, 300]).unwrap()))
            }
        };
        let (mut algorithm, quota) =
            (Algorithm::ALL[seed as usize / 3 % Algorithm::ALL.len()], any_quota(random));
        let build = |algorithm, quota| {
            store.limiter(seed.to_string(), quota).algorithm(algorithm).max_keys(0).build().unwrap()
        };
        let memory = Limiter::builder(quota).algorithm(algorithm).clock(clock.clone());
        let (mut shared, mut memory) =
            (build(algorithm, quota), memory.build_keyed::<String>(9).unwrap());
        let (key, mut log) = ("alice", format!("{seed}: {algorithm} {quota}"));
        for _ in 0..40 {
            let quota = any_quota(random);
            if random.u8(..4) == 0 {
                match seed % 3 {
                    0 => {
                        if random.bool() {
                            algorithm = *random.choice(Algorithm::ALL).unwrap();
                        }
                        shared = build(algorithm, quota);
                        memory.set_algorithm(algorithm, quota).unwrap();
                    }
                    1 => {
                        shared.set_key_quota(key, quota).await.unwrap();
                        memory.set_key_quota(key, quota).unwrap();
                    }
                    _ => {
                        shared = shared.with_quota(quota).unwrap();
                        memory = memory.with_quota(quota).unwrap();
                    }
                }
                log += &format!(", {algorithm} {quota}");
            }
            // On Redis a key changes over at its next request, so one follows each change at once.
            let cost = random.u64(1..6);
            log += &format!(" {cost}");
            assert_close(take(&shared, key, cost).await, memory.try_acquire_n(key, cost), &log);
            let pause = Duration::from_micros(random.u64(..9_000_000));
            log += &format!(" +{pause:?}");
            clock.advance(pause);
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn places_are_given_as_they_are_in_memory() {
    let server = Server::start();
    let ((store, _), mut random) = (server.timed_store().await, Rng::with_seed(1));
    let (memory, mut permits) = (KeyedConcurrencyLimiter::<String>::new(0, 9), Vec::new());
    for _ in 0..12 {
        let limit = random.u64(..9);
        let shared = store.concurrency_limiter("export", limit).build().unwrap();
        memory.set_limit(limit);
        for _ in 0..40 {
            let (key, cost) = (KEYS[random.usize(..2)], random.u64(..4));
            if random.u8(..5) < 2 && !permits.is_empty() {
                let (got, _): (SharedPermit, _) =
                    permits.swap_remove(random.usize(..permits.len()));
                got.release().await;
            } else {
                let got = shared.try_acquire_n(key, cost).await.unwrap();
                let expected = memory.try_acquire_n(key, cost);
                assert_eq!(got.is_some(), expected.is_some(), "{cost} of {limit}");
                permits.extend(got.zip(expected));
            }
            assert_eq!(shared.in_flight(key).await.unwrap(), memory.in_flight(key));
        }
    }
}
