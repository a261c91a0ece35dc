//! Small inputs on which other limiters have gone wrong.

use std::time::Duration;

use millpond::Algorithm::{FixedWindow, SlidingCounter, SlidingLog, TokenBucket};
use millpond::{Limiter, Quota};

use crate::model::Answer;
use crate::support::*;

#[test]
fn a_drained_bucket_refills_at_its_rate_up_to_its_burst() {
    let quota = Quota::per_minute(5).with_burst(10);
    let rows = [(quota, 60, 5), (quota, 900, 10), (Quota::per_second(5), 2, 5)];
    for (quota, idle, tokens) in rows {
        for (limiter, clock) in shapes(TokenBucket, quota) {
            assert!(limiter.try_acquire_n(KEY, quota.burst()).is_allowed());
            clock.advance(secs(idle));
            assert_eq!(passed(20, || limiter.try_acquire(KEY)), tokens);
        }
    }
}

#[test]
fn each_key_has_a_bucket_of_its_own() {
    let (builder, clock) = builder(TokenBucket, Quota::per_second(1).with_burst(3));
    let limiter = builder.build_keyed::<String>(10).unwrap();
    assert_eq!(passed(5, || limiter.try_acquire("alice")), 3);
    assert!(limiter.try_acquire("bob").is_allowed());
    clock.advance(ms(1100));
    assert_eq!(passed(2, || limiter.try_acquire("alice")), 1);
}

#[test]
fn the_log_counts_requests_that_share_an_instant() {
    for (limiter, _) in shapes(SlidingLog, Quota::per_minute(2)) {
        assert_eq!([(); 3].map(|()| limiter.try_acquire(KEY).is_allowed()), [true, true, false]);
    }
}

#[test]
fn bursts_on_both_sides_of_a_window_boundary() {
    let rows = [(FixedWindow, 200), (SlidingLog, 100), (TokenBucket, 103), (SlidingCounter, 101)];
    for (algorithm, expected) in rows {
        for (limiter, clock) in shapes(algorithm, Quota::per_minute(100)) {
            let admitted = [59, 61].map(|second| {
                clock.advance_to(secs(second));
                passed(100, || limiter.try_acquire(KEY))
            });
            assert_eq!(admitted[0] + admitted[1], expected, "{algorithm}");
        }
    }
}

#[test]
fn threads_on_a_stopped_clock_get_exactly_the_limit() {
    for algorithm in algorithms() {
        for (limiter, _) in shapes(algorithm, Quota::per_minute(3000)) {
            let admitted = on_threads(|_| passed(1000, || limiter.try_acquire(KEY)));
            assert_eq!(admitted, at_once(algorithm, 3000), "{limiter:?}");
        }
    }
}

/// The figures are those of redis-cell's test table.
#[test]
fn a_bucket_of_five_step_by_step() {
    // Time, cost, allowed, remaining, reset after and retry after.
    let rows = [
        (0, 6, false, 5, 0, None),
        (0, 1, true, 4, 1000, None),
        (0, 1, true, 3, 2000, None),
        (0, 1, true, 2, 3000, None),
        (0, 1, true, 1, 4000, None),
        (0, 1, true, 0, 5000, None),
        (0, 1, false, 0, 5000, Some(1000)),
        (3000, 1, true, 2, 3000, None),
        (3100, 1, true, 1, 3900, None),
        (4000, 1, true, 1, 4000, None),
        (8000, 1, true, 4, 1000, None),
        (9500, 1, true, 4, 1000, None),
        (9500, 0, true, 4, 1000, None),
        (9500, 2, true, 2, 3000, None),
        (9500, 5, false, 2, 3000, Some(3000)),
    ];
    for (limiter, clock) in shapes(TokenBucket, Quota::per_second(1).with_burst(5)) {
        for (time, cost, is_allowed, remaining, reset, retry) in rows {
            clock.advance_to(ms(time));
            let got = limiter.try_acquire_n(KEY, cost);
            assert_eq!(
                (got.is_allowed(), got.remaining(), got.reset_after(), got.retry_after()),
                (is_allowed, remaining, ms(reset), retry.map(ms)),
            );
        }
    }
}

#[test]
fn a_denial_loses_no_fraction() {
    for (burst, expected) in [(1, 50), (2, 61)] {
        let (limiter, clock) = single(TokenBucket, Quota::per_second(1).with_burst(burst));
        let admitted = passed(200, || {
            let decision = limiter.try_acquire();
            clock.advance(ms(300));
            decision
        });
        assert_eq!(admitted, expected);
    }
}

#[test]
fn fast_rates_are_not_rounded() {
    for count in [600_000_000, 3_000_000_000, 9_999_999_999] {
        for start in [0, 1, 987_654_321, 1 << 58].map(Duration::from_nanos) {
            let (limiter, clock) =
                single(TokenBucket, Quota::per_second(count).with_burst(2 * count));
            clock.advance(start);
            assert!(limiter.try_acquire_n(2 * count).is_allowed());
            clock.advance(secs(1));
            assert_eq!(limiter.peek().remaining(), count, "from {start:?}");
        }
    }
}

#[test]
fn a_denial_passes_at_its_retry_time_and_no_sooner() {
    let mut rng = fastrand::Rng::with_seed(1);
    for algorithm in algorithms() {
        for (limiter, clock) in shapes(algorithm, Quota::per_second(7)) {
            for cost in (0..200).map(|_| rng.u64(1..=7)) {
                if let Some(wait) = limiter.try_acquire_n(KEY, cost).retry_after() {
                    clock.advance(wait - NANO);
                    assert_eq!(limiter.try_acquire_n(KEY, cost).retry_after(), Some(NANO));
                    clock.advance(NANO);
                    assert!(limiter.try_acquire_n(KEY, cost).is_allowed(), "{algorithm}");
                }
            }
        }
    }
}

#[test]
fn the_largest_cost_is_denied_for_good_and_changes_nothing() {
    for algorithm in algorithms() {
        for (limiter, _) in shapes(algorithm, Quota::per_second(5)) {
            assert!(limiter.try_acquire(KEY).is_allowed());
            let before = Answer::from(limiter.peek(KEY));
            let decision = limiter.try_acquire_n(KEY, u64::MAX);
            assert_eq!((decision.is_allowed(), decision.retry_after()), (false, None));
            assert_eq!(decision.algorithm(), algorithm);
            assert_eq!(Answer::from(limiter.peek(KEY)), before);
        }
    }
}

#[test]
fn the_default_clock_limits_too() {
    let limiter = Limiter::builder(Quota::per_day(3)).build().unwrap();
    assert_eq!(passed(5, || limiter.clone().try_acquire()), 3);
}
