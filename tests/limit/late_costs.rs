//! Costs that are known only afterwards: `charge`, exact settling, and limits with their own cost.

use std::collections::VecDeque;

use millpond::Algorithm::{
    FirstHitWindow, FixedWindow, LeakyBucket, SlidingCounter, SlidingLog, TokenBucket,
};
use millpond::{Clock, Composite, ManualClock, Overflow, Quota, RateLimit};

use crate::model::{Answer, Model};
use crate::support::*;

const TEN: Quota = Quota::per_minute(10);

/// The real tokens a minute over hours, with calls of ten seconds that start whenever they can.
fn real_use(limiter: &dyn RateLimit<u64>, clock: &ManualClock, estimate: u64, real: u64) -> u64 {
    let (mut open, mut used) = (VecDeque::new(), 0);
    for tick in 0..36 * 3600 {
        clock.advance(ms(100));
        while open.front().is_some_and(|(end, _)| *end <= tick) {
            assert_eq!(limiter.settle(KEY, open.pop_front().unwrap().1, real), 0);
        }
        // A few callers, so that the first overruns do not take all of that time to pay.
        while open.len() < 40
            && let Ok(receipt) = limiter.reserve(KEY, estimate)
        {
            open.push_back((tick + 100, receipt));
            used += real;
        }
    }
    used / (36 * 6)
}

#[test]
fn a_bucket_serves_its_rate_whatever_the_estimates() {
    for (estimate, real) in [(4000, 500), (100, 8000), (1000, 1000)] {
        let (builder, clock) = builder(TokenBucket, Quota::per_minute(60_000));
        let striped: AnyLimiter = Box::new(builder.clone().build_striped().unwrap());
        let others = [Shape::Single, Shape::Keyed]
            .map(|shape| shape.build(TokenBucket, Quota::per_minute(60_000), clock.clone()));
        for limiter in others.into_iter().chain([striped]) {
            let used = real_use(&limiter, &clock, estimate, real);
            assert!((57_000..=63_000).contains(&used), "{limiter:?}, {estimate}, {real}: {used}");
        }
    }
}

#[test]
fn what_is_unused_comes_back_up_to_the_burst() {
    let (builder, clock) = builder(TokenBucket, Quota::per_second(1).with_burst(10));
    let limiter = builder.build_keyed::<u64>(9).unwrap();
    let [first, second] = [6, 4].map(|cost| limiter.reserve(KEY, cost).unwrap());
    clock.advance(secs(3));
    limiter.settle(KEY, first, 1);
    assert_eq!(limiter.peek(KEY).remaining(), 3 + 5);
    limiter.refund(KEY, second);
    assert_eq!((limiter.peek(KEY).remaining(), passed(20, || limiter.try_acquire(KEY))), (10, 10));
}

#[test]
fn a_charge_is_always_taken_and_delays_later_requests() {
    let waits = [
        (TokenBucket, ms(96_000)),
        (LeakyBucket, ms(150_000)),
        (FixedWindow, ms(113_000)),
        (FirstHitWindow, ms(120_000)),
        (SlidingLog, ms(60_000)),
        (SlidingCounter, ms(53_000 + 38_400)),
    ];
    for (algorithm, wait) in waits {
        for (limiter, clock) in shapes(algorithm, TEN) {
            clock.advance(secs(7));
            limiter.charge(KEY, 20);
            limiter.charge(KEY, 5);
            let denial = limiter.try_acquire(KEY);
            assert_eq!((denial.retry_after(), denial.remaining()), (Some(wait), 0), "{limiter:?}");
            assert!(!denial.is_locked_out() && limiter.try_acquire_n(KEY, 0).is_allowed());
            clock.advance(wait - NANO);
            assert!(!limiter.try_acquire(KEY).is_allowed(), "{limiter:?}");
            clock.advance(NANO);
            let carried = matches!(algorithm, FixedWindow | FirstHitWindow);
            let expected = if carried {
                5
            } else if algorithm == SlidingLog {
                10
            } else {
                1
            };
            assert_eq!(passed(20, || limiter.try_acquire(KEY)), expected, "{limiter:?}");
        }
    }
}

#[test]
fn charges_mix_with_requests_as_the_model_says() {
    let mut rng = fastrand::Rng::with_seed(11);
    for algorithm in [TokenBucket, LeakyBucket, SlidingLog, SlidingCounter].repeat(3) {
        for (limiter, clock) in shapes(algorithm, TEN) {
            let mut model = Model::new(algorithm, TEN);
            for _ in 0..150 {
                clock.advance(ms([0, rng.u64(..50_000)][rng.usize(..2)]));
                let cost = rng.u64(..14) >> rng.u32(..3);
                if rng.u8(..4) == 0 {
                    limiter.charge(KEY, cost);
                    model.charge(clock.now(), cost);
                } else {
                    let answer = Answer::from(limiter.try_acquire_n(KEY, cost));
                    assert_eq!(answer, model.take(clock.now(), cost), "{limiter:?}");
                }
            }
        }
    }
}

#[test]
fn the_largest_charge_overflows_nothing() {
    for algorithm in algorithms() {
        for (limiter, clock) in shapes(algorithm, TEN) {
            for _ in 0..3 {
                limiter.charge(KEY, u64::MAX);
                clock.advance(secs(9));
                assert!(limiter.try_acquire(KEY).retry_after().unwrap() > secs(30), "{limiter:?}");
            }
        }
    }
}

#[test]
fn debt_past_the_burst_outlives_a_change() {
    for new in algorithms() {
        let (builder, clock) = builder(TokenBucket, TEN);
        let limiter = builder.build().unwrap();
        limiter.charge(50);
        limiter.set_algorithm(new, Quota::per_minute(20)).unwrap();
        clock.advance(secs(59));
        assert!(!limiter.peek().is_allowed(), "{new}");
        assert!(new != TokenBucket || limiter.peek().reset_after() == secs(150 - 59));
    }
}

#[test]
fn a_charge_with_no_room_for_its_key_goes_to_the_shared_budget() {
    for (algorithm, builder, _) in builders(TEN) {
        let limiter = builder.overflow(Overflow::Share(1)).build_keyed::<u64>(0).unwrap();
        limiter.charge(KEY, 10);
        assert!(!limiter.try_acquire(KEY).is_allowed(), "{algorithm}");
    }
}

#[test]
fn racing_charges_all_count() {
    for (limiter, _) in
        [TokenBucket, SlidingLog, FixedWindow].into_iter().flat_map(|it| shapes(it, TEN))
    {
        on_threads(|_| (0..250).map(|_| limiter.charge(KEY, 1)).count() as u64);
        let peek = limiter.peek(KEY);
        let periods = if peek.algorithm() == SlidingLog { 1 } else { 100 };
        assert_eq!(peek.reset_after(), secs(60 * periods), "{limiter:?}");
    }
}

#[test]
fn each_limit_of_a_composition_can_have_its_own_cost() {
    let (requests, _) = single(FixedWindow, Quota::per_minute(2));
    let (bytes, _) = single(SlidingLog, Quota::per_minute(100));
    let tokens = builder(TokenBucket, Quota::per_minute(1000)).0.build().unwrap();
    let limits = Composite::<u64>::new()
        .limit("requests", requests.clone())
        .cost(|_| 1)
        .limit("bytes", bytes.clone())
        .cost(|&size| size)
        .limit("tokens", tokens.clone());
    let left = || [&requests, &bytes, &tokens].map(|limit| limit.peek().remaining());

    limits.refund(&30, limits.reserve(&30, 500).unwrap());
    assert_eq!(left(), [2, 100, 1000]);
    assert_eq!(limits.settle(&30, limits.reserve(&30, 500).unwrap(), 0), 0);
    assert_eq!(left(), [1, 70, 1000]);
    assert_eq!(limits.try_acquire_n(&71, 5).limit(), Some("bytes"));
    limits.charge(&30, 400);
    assert_eq!(left(), [1, 70, 600]);
    assert_eq!(limits.settle(&30, limits.reserve(&30, 500).unwrap(), 700), 0);
    assert_eq!((left(), tokens.peek().reset_after()), ([0, 40, 0], secs(66)));
}

#[test]
fn no_stripe_admits_while_the_whole_is_overdrawn() {
    for (taken, charged) in [(250, 760), (0, 1000), (999, 1), (500, 5000)] {
        let (builder, clock) = builder(TokenBucket, Quota::per_hour(1000));
        let (striped, one) = (builder.clone().build_striped().unwrap(), builder.build().unwrap());
        assert!(striped.try_acquire_n(taken).is_allowed() && one.try_acquire_n(taken).is_allowed());
        striped.charge(charged);
        one.charge(charged);
        clock.advance(one.peek().retry_after().unwrap() - NANO);
        assert_eq!(passed(200, || striped.try_acquire()), 0, "{taken}, {charged}");
    }
}

#[test]
fn a_shared_budget_pays_for_a_late_cost_as_long_as_a_key_would() {
    for algorithm in algorithms() {
        let (builder, clock) = builder(algorithm, Quota::per_minute(5));
        clock.advance(secs(7));
        let [own, shared] = [1, 0].map(|keys| builder.clone().build_keyed::<u64>(keys).unwrap());
        [&own, &shared].into_iter().for_each(|limiter| limiter.charge(KEY, 500));
        let [least, wait] = [&own, &shared].map(|it| it.try_acquire(KEY).retry_after().unwrap());
        assert!(algorithm != FirstHitWindow || least == secs(6000));
        assert!((least..least + secs(60)).contains(&wait), "{algorithm}: {wait:?}");
        clock.advance(wait - NANO);
        assert!(!shared.try_acquire(KEY).is_allowed(), "{algorithm}");
        clock.advance(NANO);
        assert!(shared.try_acquire(KEY).is_allowed(), "{algorithm}");
    }
}

#[test]
fn a_counter_counts_all_of_a_cost_that_outgrows_its_word() {
    let quota = Quota::per_minute(250_000);
    for (limiter, clock) in shapes(SlidingCounter, quota) {
        let mut model = Model::new(SlidingCounter, quota);
        limiter.charge(KEY, 1_000_000);
        model.charge(clock.now(), 1_000_000);
        for _ in 0..50 {
            let answer = Answer::from(limiter.try_acquire_n(KEY, 30_000));
            assert_eq!(answer, model.take(clock.now(), 30_000), "{limiter:?}");
            clock.advance(secs(5));
        }
    }
}

#[test]
fn an_overrun_that_has_nowhere_to_go_is_reported() {
    let builder = builder(TokenBucket, TEN).0.overflow(Overflow::Allow);
    let limiter = builder.build_keyed::<u64>(0).unwrap();
    assert_eq!(limiter.settle(KEY, limiter.reserve(KEY, 2).unwrap(), 9), 7);
}
