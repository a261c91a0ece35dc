//! Random request sequences get the same decisions from Redis as from memory.

use std::time::Duration;

use fastrand::Rng;
use millpond::redis::{SharedLimiter, Store, try_acquire_all};
use millpond::{Algorithm, Composite, Decision, KeyedLimiter, Limiter, ManualClock, Quota};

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
