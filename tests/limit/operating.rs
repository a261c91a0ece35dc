//! What operators and clients do to a running limiter: pauses, quotas that calls bring, the list
//! of debtors, and statistics.

use std::time::Duration;

use millpond::Algorithm::TokenBucket;
use millpond::{ChangeError, Composite, Overflow, Quota, WaitError};

use crate::support::*;

const TEN: Quota = Quota::per_minute(10);

#[test]
fn a_pause_holds_until_its_end_or_a_reset() {
    for (algorithm, builder, clock) in builders(TEN) {
        let (one, keyed) = (builder.clone().build().unwrap(), builder.build_keyed(1).unwrap());
        for pause in [secs(30), secs(5)] {
            one.pause(pause);
            keyed.pause(KEY, pause).unwrap();
        }
        assert_eq!(keyed.pause(&8, secs(1)), Err(ChangeError::Full));
        clock.advance(secs(29));
        for denial in [one.try_acquire(), keyed.try_acquire(KEY)] {
            assert_eq!((denial.retry_after(), denial.is_locked_out()), (Some(secs(1)), true));
        }
        assert_eq!(keyed.acquire_within(KEY, 1, ms(999)), Err(WaitError::Deadline));
        clock.advance(secs(1));
        assert_eq!(passed(20, || one.try_acquire()), at_once(algorithm, 10));
        assert_eq!(passed(20, || keyed.try_acquire(KEY)), at_once(algorithm, 10));

        one.pause(Duration::MAX);
        keyed.pause(KEY, Duration::MAX).unwrap();
        one.reset();
        keyed.reset(KEY);
        assert!(one.try_acquire().is_allowed() && keyed.try_acquire(KEY).is_allowed());
    }
}

#[test]
fn a_pause_of_all_keys_takes_nothing_and_starts_no_lockout() {
    for (algorithm, builder, clock) in builders(TEN) {
        let limiter = builder.lockout(secs(600)).build_keyed::<u64>(9).unwrap();
        limiter.refund(KEY, limiter.reserve(KEY, 1).unwrap());
        limiter.pause_all(secs(30));
        for key in [KEY, &8] {
            assert_eq!(limiter.try_acquire(key).retry_after(), Some(secs(30)), "{algorithm}");
        }
        assert_eq!(limiter.len(), 1);
        clock.advance(secs(30));
        assert!(limiter.try_acquire_n(KEY, 10).is_allowed());
        limiter.pause_all(Duration::MAX);
        limiter.resume_all();
        assert!(limiter.try_acquire_n(&8, 10).is_allowed());
    }
}

#[test]
fn a_call_brings_its_keys_quota_and_pins_no_entry() {
    for algorithm in algorithms() {
        let (builder, clock) = builder(algorithm, TEN);
        let limiter = builder.build_keyed::<u64>(2).unwrap();
        let on = |count| limiter.with_quota(Quota::per_minute(count)).unwrap();
        for tenant in 0..20 {
            let receipt = on(50).reserve(&tenant, 50).unwrap();
            assert!(
                !on(50).try_acquire(&tenant).is_allowed() && !limiter.peek(&tenant).is_allowed()
            );
            limiter.refund(&tenant, receipt);
            let again = on(50).try_acquire_n(&tenant, 50);
            assert!(again.is_allowed() && !again.is_overflow(), "{algorithm}, {tenant}");
            clock.advance(secs(120));
            assert!(!limiter.peek_n(&tenant, 11).is_allowed(), "{algorithm}, {tenant}");
        }
    }
}

#[test]
fn switching_between_plans_earns_nothing() {
    for algorithm in algorithms() {
        let limiter = builder(algorithm, TEN).0.build_keyed::<u64>(9).unwrap();
        let plans = [3, 20, 0].map(|count| limiter.with_quota(Quota::per_minute(count)).unwrap());
        let receipt = limiter.reserve(KEY, 1).unwrap();
        let mut calls = plans.iter().chain([&limiter]).cycle();
        let admitted = passed(200, || calls.next().unwrap().try_acquire(KEY));
        limiter.clear_key_quota(KEY);
        limiter.refund(KEY, receipt);
        let late = passed(9, || plans[1].try_acquire(KEY));
        assert_eq!(1 + admitted + late, at_once(algorithm, 20), "{algorithm}");
    }
}

#[test]
fn a_plan_goes_before_a_keys_own_quota_and_never_uses_a_shared_budget() {
    for (overflow, passes) in [(Overflow::Share(1), 0), (Overflow::Allow, 9)] {
        let builder = builder(TokenBucket, TEN).0.overflow(overflow);
        let limiter = builder.build_keyed::<u64>(1).unwrap();
        let small = limiter.with_quota(Quota::per_minute(2)).unwrap();
        limiter.set_key_quota(KEY, Quota::per_minute(5)).unwrap();
        assert_eq!(passed(9, || small.try_acquire(KEY)), 2);
        assert_eq!(passed(9, || limiter.try_acquire(KEY)), 3);
        assert_eq!(passed(9, || small.try_acquire(&8)), passes);
        assert!(small.try_acquire(&8).is_overflow());
    }
}

#[test]
fn the_debtors_are_the_keys_in_debt_or_locked_out() {
    for (algorithm, builder, clock) in builders(TEN) {
        let limiter = builder.lockout(secs(600)).build_keyed::<u64>(9999).unwrap();
        (0..300).for_each(|key| assert!(limiter.try_acquire_n(&key, 10).is_allowed()));
        assert!(limiter.try_acquire(KEY).is_locked_out());
        clock.advance(secs(120));
        (200..400).for_each(|key| assert!(limiter.try_acquire_n(&key, 4).is_allowed()));
        let mut debtors = limiter.debtors();
        debtors.sort_by_key(|(key, _)| *key);
        assert!(
            debtors.iter().map(|it| it.0).eq([*KEY].into_iter().chain(200..400)),
            "{algorithm}"
        );
        assert_eq!(debtors[0].1.retry_after(), Some(secs(480)));
        assert_eq!(debtors[1].1.remaining(), limiter.peek(&200).remaining());
    }
}

#[test]
fn statistics_count_each_request_once() {
    let (builder, _) = builder(TokenBucket, Quota::per_minute(3));
    assert_eq!(builder.clone().build().unwrap().stats(), None);
    let builder = builder.stats();
    let (one, striped) =
        (builder.clone().build().unwrap(), builder.clone().build_striped().unwrap());
    let both = Composite::<()>::new().limit("one", one.clone()).limit("striped", striped.clone());
    assert_eq!(one.settle(one.reserve(1).unwrap(), 2), 0);
    assert_eq!((one.peek().remaining(), passed(3, || both.try_acquire(&()).decision())), (1, 1));
    assert_eq!(passed(5, || striped.try_acquire()), 2);
    let counts = [one.stats(), striped.stats()].map(Option::unwrap);
    assert_eq!(counts.map(|stats| (stats.allowed(), stats.denied())), [(2, 2), (3, 3)]);

    let keyed = builder.lockout(secs(60)).build_keyed::<u64>(1).unwrap();
    assert_eq!([1, 2].map(|key| passed(5, || keyed.try_acquire(&key))), [3, 3]);
    let stats = keyed.stats().unwrap();
    assert_eq!(
        [stats.allowed(), stats.denied(), stats.overflowed(), stats.lockouts()],
        [6, 4, 5, 1]
    );
}

/// This module does not import `RateLimit`.
#[test]
fn every_limiter_has_the_same_methods_without_the_trait() {
    let builder = builder(TokenBucket, TEN).0;
    macro_rules! exercise {
        ($limiter:expr $(, $key:expr)?) => {{
            let limiter = $limiter;
            limiter.refund($($key,)? limiter.reserve($($key,)? 4).unwrap());
            limiter.settle($($key,)? limiter.reserve($($key,)? 4).unwrap(), 2);
            limiter.charge($($key,)? 3);
            limiter.acquire($($key)?).unwrap();
            assert_eq!(limiter.peek_n($($key,)? 5).retry_after(), Some(secs(6)));
            limiter
        }};
    }
    let one = exercise!(builder.clone().build().unwrap());
    let striped = exercise!(builder.clone().build_striped().unwrap());
    let hashed = builder.clone().hasher(std::hash::RandomState::new());
    let keyed = exercise!(hashed.build_keyed::<String>(9).unwrap(), "alice");
    exercise!(Composite::new().limit("only", builder.build().unwrap()), &());
    assert_eq!([one.algorithm(), striped.algorithm(), keyed.algorithm()], [TokenBucket; 3]);
}

#[test]
fn a_plan_lasts_only_for_the_calls_that_bring_it() {
    for (algorithm, builder, clock) in builders(TEN) {
        let limiter = builder.build_keyed::<u64>(9).unwrap();
        assert!(limiter.with_quota(Quota::per_minute(1000)).unwrap().try_acquire(KEY).is_allowed());
        let admitted = passed(3600 * 4, || {
            let decision = limiter.try_acquire(KEY);
            clock.advance(ms(250));
            decision
        });
        // A counter admits 9 a minute at a steady 10.
        assert!((540..=610).contains(&admitted), "{algorithm}: {admitted}");
    }
}

#[test]
fn a_monthly_quota_implies_the_fixed_window_and_an_upgrade_keeps_what_was_used() {
    const JANUARY: Duration = secs(31 * 86_400);
    for (algorithm, builder, clock) in builders(TEN) {
        let limiter = builder.clone().build_keyed::<u64>(9).unwrap();
        let on = |count| limiter.with_quota(Quota::per_month(count)).unwrap();
        assert!(on(100).try_acquire_n(KEY, 100).is_allowed());
        clock.advance(secs(86_400));
        assert_eq!(on(100).try_acquire(KEY).retry_after(), Some(JANUARY - secs(86_400)));
        assert_eq!(limiter.debtors()[0].1.reset_after(), JANUARY - secs(86_400));
        assert_eq!(on(150).try_acquire(KEY).remaining(), 49, "{algorithm}");

        let one = builder.build().unwrap();
        one.set_quota(Quota::per_month(5)).unwrap();
        let both = Composite::<u64>::new().limit("all", one.clone()).limit("key", on(150));
        both.charge(KEY, 10);
        let answer = both.try_acquire(KEY);
        let february = secs(28 * 86_400);
        assert_eq!(answer.decision().retry_after(), Some(JANUARY + february - secs(86_400)));
        let is_refused = one.set_algorithm(algorithm, Quota::per_month(5)).is_err();
        assert_eq!(is_refused, algorithm != millpond::Algorithm::FixedWindow);
    }
    assert!(builder(TokenBucket, Quota::per_month(5)).0.build().is_err());
    assert!(millpond::Limiter::builder(Quota::per_month(5)).build().is_ok());
}
