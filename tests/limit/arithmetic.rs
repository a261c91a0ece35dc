//! Every algorithm, in every shape, against its model under random requests.

use std::time::Duration;

use fastrand::Rng;
use millpond::{Algorithm, Clock, ManualClock, Quota};

use crate::model::{Answer, Model};
use crate::support::*;

/// The step to which a first-hit window's end is rounded up.
pub fn tick(quota: Quota) -> Duration {
    let (limiter, clock) = single(Algorithm::FirstHitWindow, quota);
    let period = quota.period().as_nanos() as u64;
    let coarsest = 10_u64.pow(period.ilog10());
    clock.advance(Duration::from_nanos(coarsest - period % coarsest + 1));
    let tick = (limiter.try_acquire().reset_after() + NANO).saturating_sub(quota.period());
    let nanos = tick.max(NANO).as_nanos();
    assert_eq!(nanos, 10_u128.pow(nanos.ilog10()), "{quota}");
    tick.max(NANO)
}

/// How early a bucket may be: its unit of time, unless that divides a nanosecond evenly.
fn earliness(algorithm: Algorithm, quota: Quota) -> Duration {
    let is_bucket = matches!(algorithm, Algorithm::TokenBucket | Algorithm::LeakyBucket);
    let (period, count) = (quota.period().as_nanos(), u128::from(quota.count().max(1)));
    let is_whole = period.is_multiple_of(count) || count.is_multiple_of(period);
    match quota.period() >= 20 * YEAR {
        _ if !is_bucket => Duration::ZERO,
        false if is_whole => Duration::ZERO,
        _ => 4 * NANO,
    }
}

fn assert_between(answer: Answer, exact: Answer, early: Answer, slack: Duration, story: &str) {
    let is_near = |ours: Duration, model: Duration| ours <= model + NANO && model <= ours + slack;
    let story = format!("{story}: {answer:?}, and the model says {exact:?}");
    assert!((exact.remaining..=early.remaining).contains(&answer.remaining), "{story}");
    assert!(is_near(answer.reset_after, exact.reset_after), "{story}");
    assert_eq!(answer.retry_after.is_some(), exact.retry_after.is_some(), "{story}");
    let retries = answer.retry_after.zip(exact.retry_after);
    assert!(retries.is_none_or(|(ours, model)| is_near(ours, model)), "{story}");
    if answer.remaining == exact.remaining {
        assert!(is_near(answer.refill_after, exact.refill_after), "{story}");
    }
}

/// Builds at the Unix time `origin`, idles for `age`, and then compares random requests.
fn compare(algorithm: Algorithm, quota: Quota, origin: Duration, age: Duration, seed: u64) {
    let (mut rng, clock) = (Rng::with_seed(seed), ManualClock::new());
    clock.advance(origin);
    let limiters = Shape::ALL.map(|shape| shape.build(algorithm, quota, clock.clone()));
    let tick = if algorithm == Algorithm::FirstHitWindow { tick(quota) } else { NANO };
    let mut model = Model::new(algorithm, quota).with_tick(tick, origin);
    let slack = earliness(algorithm, quota);
    clock.advance(age);

    let (mut hint, end) =
        (Duration::ZERO, clock.now() + YEAR * 9 / 10 + (9 * YEAR).saturating_sub(age));
    for step in 0..60 {
        let pause = match rng.u8(..8) {
            0..3 => Duration::ZERO,
            3 => hint,
            4 => hint.saturating_sub(NANO),
            5 => quota.period().mul_f64(rng.f64() * 2.5),
            _ => quota.period().mul_f64(rng.f64() / 8.0),
        };
        clock.advance_to(end.min(clock.now() + pause));
        let cost = match rng.u8(..10) {
            0 => [0, quota.burst(), quota.burst() + 1, u64::MAX][rng.usize(..4)],
            1..5 => rng.u64(..=quota.burst()),
            _ => 1,
        };
        let (now, is_peek) = (clock.now(), rng.u8(..6) == 0);
        let story =
            format!("{algorithm}, {quota}, seed {seed}, step {step}, cost {cost} at {now:?}");
        let answers = limiters.each_ref().map(|limiter| match is_peek {
            true => Answer::from(limiter.peek_n(KEY, cost)),
            false => Answer::from(limiter.try_acquire_n(KEY, cost)),
        });
        let answer = answers[0];
        assert_eq!(answers, [answer; 4], "{story}");
        if slack.is_zero() {
            let exact = if is_peek { model.peek(now, cost) } else { model.take(now, cost) };
            assert_eq!(answer, exact, "{story}");
        } else {
            let judged_at = if answer.is_allowed { now + slack } else { now };
            assert_eq!(answer.is_allowed, model.peek(judged_at, cost).is_allowed, "{story}");
            if answer.is_allowed && !is_peek {
                model.charge(now, cost);
            }
            let asked = if answer.is_allowed { 0 } else { cost };
            let (exact, early) = (model.peek(now, asked), model.peek(now + slack, asked));
            assert_between(answer, exact, early, slack, &story);
        }
        hint =
            [answer.retry_after.unwrap_or(answer.refill_after), answer.reset_after][rng.usize(..2)];
    }
}

#[test]
fn everyday_quotas_match_their_models() {
    for (algorithm, seed) in algorithms().flat_map(|each| (0..60).map(move |seed| (each, seed))) {
        let mut rng = Rng::with_seed(seed);
        let period = [ms(250), secs(1), secs(7), secs(60), secs(86_400)][rng.usize(..5)];
        let mut quota = Quota::new([rng.u64(0..12), rng.u64(..5000)][rng.usize(..2)], period);
        if algorithm == Algorithm::TokenBucket && rng.bool() {
            quota = quota.with_burst(rng.u64(1..40));
        }
        let origin = Duration::from_nanos(rng.u64(..1 << 61));
        compare(algorithm, quota, origin, Duration::ZERO, seed);
    }
}

#[test]
fn extreme_quotas_match_their_models_for_ten_years() {
    let counts = [65_000, 600_000_000, 1_500_000_001, 3_000_000_000, 10_000_000_000];
    let slow = [Quota::new(1, YEAR), Quota::new(7, YEAR), Quota::new(1, 100 * YEAR)];
    let brief = [Quota::new(1, NANO), Quota::new(3, 1000 * NANO), Quota::per_day(1 << 45)];
    for algorithm in algorithms() {
        for quota in counts.map(Quota::per_second).into_iter().chain(slow).chain(brief) {
            let may_refuse =
                matches!(algorithm, Algorithm::FirstHitWindow | Algorithm::SlidingCounter)
                    && quota.count() > 65_000;
            if may_refuse && builder(algorithm, quota).0.build().is_err() {
                continue;
            }
            for (seed, age) in [(1, Duration::ZERO), (2, 9 * YEAR), (3, 9 * YEAR + YEAR / 10)] {
                compare(algorithm, quota, 56 * YEAR + ms(seed), age, seed);
            }
        }
    }
}

#[test]
fn everyday_quotas_match_their_models_a_century_on() {
    for algorithm in algorithms() {
        for quota in [Quota::per_second(7), Quota::per_minute(100), Quota::new(1, YEAR)] {
            compare(algorithm, quota, 56 * YEAR, 99 * YEAR, 4);
        }
    }
}

#[test]
fn a_first_hit_window_is_rounded_by_at_most_a_thousandth() {
    for quota in [Quota::per_second(1000), Quota::per_minute(100), Quota::per_day(1_000_000)] {
        assert!(tick(quota) <= ms(1).min(quota.period() / 1000), "{quota}");
    }
}

#[test]
fn a_huge_burst_keeps_the_rate_within_a_millionth() {
    for quota in [Quota::new(1, YEAR).with_burst(1 << 40), Quota::per_second(3).with_burst(1 << 37)]
    {
        let (limiter, clock) = single(Algorithm::TokenBucket, quota);
        clock.advance(ms(12_345));
        assert!(limiter.try_acquire_n(quota.burst()).is_allowed());
        let wait = limiter.try_acquire_n(quota.count()).retry_after().unwrap();
        assert!(wait.abs_diff(quota.period()) <= quota.period() / 1_000_000, "{quota}: {wait:?}");
    }
}

#[test]
fn an_old_limiter_denies_for_good_and_never_wraps() {
    for algorithm in algorithms() {
        for (limiter, clock) in shapes(algorithm, Quota::per_second(60_000)) {
            let passes: Vec<bool> = (0..120)
                .map(|_| {
                    clock.advance(5 * YEAR);
                    assert!(passed(2, || limiter.try_acquire_n(KEY, 60_000)) <= 1);
                    assert!(limiter.try_acquire_n(KEY, 0).is_allowed());
                    limiter.peek(KEY).retry_after().is_some()
                })
                .collect();
            assert!(passes[1] && !passes[119], "{algorithm}");
            assert!(passes.is_sorted_by(|earlier, later| earlier >= later), "{algorithm}");
        }
    }
}
