//! The scripts keep to the plain model of debt, which the limiters in memory are held to as well.

use std::time::Duration;

use fastrand::Rng;
use millpond::redis::{SharedLimiter, SharedReceipt};
use millpond::{Algorithm, Clock, Quota};

use crate::model::{Answer, KeyModel, ModelReceipt, Terms};
use crate::server::{START, Server};
use crate::{MICROSECOND, MINUTE, SECOND, passes, take};

const DAY: Duration = Duration::from_secs(86_400);

/// Redis rounds times to the microsecond, and a change to a slower rate magnifies that.
#[track_caller]
fn assert_close(got: Answer, expected: Answer, slack: Duration, log: &str) {
    let facts = |it: Answer| (it.is_allowed, it.remaining, it.retry_after.is_some());
    let times = |it: Answer| [it.retry_after.unwrap_or_default(), it.refill_after, it.reset_after];
    let is_close = |(a, b): (Duration, Duration)| a.abs_diff(b) <= slack;
    let agree =
        facts(got) == facts(expected) && times(got).into_iter().zip(times(expected)).all(is_close);
    assert!(agree, "{log}\nRedis: {got:?}\nmodel: {expected:?}");
}

/// How one run draws its quotas.
#[derive(Clone, Copy)]
struct Mix {
    periods: &'static [Duration],
    has_calendars: bool,
    /// A change comes once in so many steps.
    steps_per_change: u32,
}

impl Mix {
    fn terms(self, random: &mut Rng, algorithm: Algorithm) -> Terms {
        let count = random.choice([0, 1, 3, 10, 10, 11, 30, 100, 100]).unwrap();
        let quota = Quota::new(count, *random.choice(self.periods).unwrap());
        if self.has_calendars && random.u8(..3) > 0 {
            let quota = if random.u8(..4) > 0 { Quota::per_month(count) } else { quota };
            // Many of these are the 29th to the 31st of August 2024.
            let days = if random.bool() { random.u32(34..37) } else { random.u32(..400) };
            let start = START - days * DAY + Duration::from_micros(random.u64(..86_400_000_000));
            return Terms::starting_at(quota, start);
        }
        let has_burst = algorithm == Algorithm::TokenBucket && random.u8(..3) == 0;
        Terms::new(algorithm, if has_burst { quota.with_burst(random.u64(1..60)) } else { quota })
    }
}

async fn run(server: &Server, mix: Mix, seed: u64) {
    let ((store, clock), random) = (server.timed_store().await, &mut Rng::with_seed(seed));
    let lockout = random.choice([0, 0, 0, 1]).unwrap() * mix.periods[0] / 3;
    // With no remembered denials, each request reaches Redis and changes the key over.
    let build = |terms: Terms| {
        let builder = store.limiter(seed.to_string(), terms.quota).algorithm(terms.algorithm);
        builder.lockout(lockout).max_keys(0).build().unwrap()
    };
    let first = mix.terms(random, Algorithm::ALL[seed as usize % Algorithm::ALL.len()]);
    let (mut limiter, mut model) = (build(first), KeyModel::new(first, lockout));
    let (mut plan, mut limiters, mut slack) = (None::<Terms>, 1, MICROSECOND);
    let mut receipts = Vec::<(SharedReceipt, ModelReceipt, Option<Terms>, u32)>::new();
    let (key, mut log) = ("alice", format!("seed {seed}: {} {}", first.algorithm, first.quota));

    for _ in 0..80 {
        let now = clock.now();
        if random.u32(..mix.steps_per_change) == 0 {
            let (kind, mut algorithm) = (random.u8(..10), limiter.algorithm());
            if kind < 2 {
                algorithm = *random.choice(Algorithm::ALL).unwrap();
            }
            let terms = mix.terms(random, algorithm);
            log += &format!("\nchange {kind} to {} {}:", terms.algorithm, terms.quota);
            (plan, slack) = (None, mix.periods[0] / 100_000);
            match kind {
                0..5 => {
                    limiters += 1;
                    limiter = build(terms);
                    model.set_limiters_terms(now, terms);
                    model.take(now, None, 0);
                    assert!(take(&limiter, key, 0).await.is_allowed());
                }
                5..8 => plan = Some(terms),
                8 => {
                    limiter.set_key_quota(key, terms.quota).await.unwrap();
                    model.set_own_terms(now, Some(terms));
                }
                _ => {
                    limiter.clear_key_quota(key).await.unwrap();
                    model.set_own_terms(now, None);
                }
            }
        }
        let handle: SharedLimiter =
            plan.map_or(limiter.clone(), |plan| limiter.with_quota(plan.quota).unwrap());
        let quota = plan.unwrap_or(model.terms()).quota;
        let most = random.choice([1, quota.burst() / 5, quota.burst() / 5, quota.burst()]).unwrap();
        let (action, cost) = (random.u8(..50), random.u64(1..=most + 1));
        log += &format!(" {action}×{cost}");
        match action {
            0 => {
                handle.reset(key).await.unwrap();
                model.reset();
            }
            1 => {
                handle.pause(key, mix.periods[0] / 10).await.unwrap();
                model.pause(now, mix.periods[0] / 10);
            }
            2..5 => {
                handle.charge(key, 2 * cost).await.unwrap();
                model.charge(now, plan, 2 * cost);
            }
            5..22 if !receipts.is_empty() => {
                let (got, expected, plan, from) =
                    receipts.swap_remove(random.usize(..receipts.len()));
                // An earlier limiter's overrun would bring that limiter's quota back.
                let overrun = if from < limiters { 0 } else { got.cost() + cost };
                let actual = random.choice([0, 0, got.cost() / 2, overrun]).unwrap();
                log += &format!("({} to {actual})", got.cost());
                assert_eq!(got.settle(actual).await.unwrap(), 0);
                model.settle(now, plan, expected, actual);
            }
            _ => match (handle.reserve(key, cost).await.unwrap(), model.take(now, plan, cost)) {
                (Ok(got), (expected, Some(receipt))) => {
                    assert_close(got.decision().into(), expected, slack, &log);
                    receipts.push((got, receipt, plan, limiters));
                }
                (got, (expected, _)) => {
                    let got = got.map_or_else(|denial| denial, |receipt| receipt.decision());
                    assert_close(got.into(), expected, slack, &log);
                }
            },
        }
        let expected = model.peek(now, plan, cost);
        assert_close(handle.peek_n(key, cost).await.unwrap().into(), expected, slack, &log);

        let period = quota.period().as_micros() as u64;
        let pause = match random.u8(..30) {
            0 => random.u64(..2 * period),
            // Exactly to a window's end, or to just before it.
            1..3 if slack == MICROSECOND => (expected.refill_after.as_micros() as u64)
                .min(3 * period)
                .saturating_sub(random.u64(..2)),
            3..22 => random.u64(..period / 25),
            _ => 0,
        };
        log += &format!(" +{pause}µs");
        clock.advance(Duration::from_micros(pause));
    }
}

/// `MILLPOND_SEEDS` asks for more runs.
async fn runs(mix: Mix) {
    let server = Server::start();
    for seed in 0..std::env::var("MILLPOND_SEEDS").map_or(48, |seeds| seeds.parse().unwrap()) {
        run(&server, mix, seed).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn requests_charges_refunds_and_lockouts_keep_to_the_model() {
    runs(Mix { periods: &[MINUTE], has_calendars: false, steps_per_change: u32::MAX }).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn plans_and_changes_of_quota_and_algorithm_keep_to_the_model() {
    const PERIODS: [Duration; 4] =
        [MINUTE, MINUTE, Duration::from_secs(20), Duration::from_secs(150)];
    runs(Mix { periods: &PERIODS, has_calendars: false, steps_per_change: 4 }).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn months_and_windows_with_a_start_keep_to_the_model() {
    const PERIODS: [Duration; 2] = [Duration::from_secs(7 * 86_400), DAY];
    runs(Mix { periods: &PERIODS, has_calendars: true, steps_per_change: 25 }).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn every_month_of_a_century_has_its_length() {
    let server = Server::start();
    let clock = millpond::ManualClock::new();
    let store = server.builder().clock(clock.clone()).connect().await.unwrap();
    let terms = Terms::new(Algorithm::FixedWindow, Quota::per_month(1));
    let limiter = store.limiter("api", terms.quota).build().unwrap();
    let mut model = KeyModel::new(terms, Duration::ZERO);
    for month in 0..12 * 132 {
        let (got, expected) =
            (take(&limiter, "alice", 1).await, model.take(clock.now(), None, 1).0);
        assert_eq!((got.into(), got.is_allowed()), (expected, true), "month {month}");
        clock.advance(got.reset_after());
    }
    assert!(store.limiter("api", terms.quota).algorithm(Algorithm::SlidingLog).build().is_err());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_leaky_bucket_that_becomes_a_log_owes_only_what_it_took() {
    let server = Server::start();
    let (store, clock) = server.timed_store().await;
    let builder = |algorithm| store.limiter("api", Quota::per_day(1000)).algorithm(algorithm);
    assert_eq!(passes(&builder(Algorithm::LeakyBucket).build().unwrap(), "alice", 1).await, 1);
    clock.advance(SECOND);
    let log = builder(Algorithm::SlidingLog).build().unwrap();
    assert_eq!(take(&log, "alice", 0).await.remaining(), 999);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_busy_log_with_refunds_at_every_depth_keeps_to_the_model_and_stays_small() {
    let server = Server::start();
    let ((store, clock), mut random) = (server.timed_store().await, Rng::with_seed(1));
    let terms = Terms::new(Algorithm::SlidingLog, Quota::per_second(200));
    let limiter = store.limiter("log", terms.quota).algorithm(terms.algorithm).build().unwrap();
    let (mut model, mut receipts) = (KeyModel::new(terms, Duration::ZERO), Vec::new());
    for step in 0..1200 {
        let (now, cost, asked) = (clock.now(), random.u64(1..4), random.u64(1..=200));
        let got = limiter.reserve("alice", cost).await.unwrap().ok();
        receipts.extend(got.zip(model.take(now, None, cost).1));
        if receipts.len() > 40 {
            let ((got, expected), actual) = (receipts.remove(random.usize(..=40)), random.u64(..2));
            got.settle(actual).await.unwrap();
            model.settle(now, None, expected, actual);
        }
        let got = limiter.peek_n("alice", asked).await.unwrap();
        assert_eq!(Answer::from(got), model.peek(now, None, asked), "step {step}");
        clock.advance(Duration::from_micros(random.u64(..20_000).saturating_sub(2000)));
    }
    let size = || server.run::<u64>(&["ZCARD", &limiter.redis_key("alice")]);
    assert!(size() < 1500, "{}", size());
    clock.advance(2 * SECOND);
    assert_eq!((passes(&limiter, "alice", 6).await, size()), (6, 2));
}
