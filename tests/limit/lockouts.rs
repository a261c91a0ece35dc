//! Lockouts, and resetting a key.

use std::time::Duration;

use millpond::{Algorithm, Quota, WaitError};

use crate::support::*;

#[test]
fn three_tries_and_then_half_an_hour() {
    for (algorithm, builder, clock) in builders(Quota::per_minute(3)) {
        let limiter = builder.lockout(secs(1800)).build_keyed::<u64>(2).unwrap();
        assert!(limiter.try_acquire_n(KEY, 3).is_allowed());
        let over = limiter.try_acquire(KEY);
        assert!(over.is_locked_out());
        assert_eq!((over.retry_after(), over.reset_after()), (Some(secs(1800)), secs(1800)));

        // Neither its own requests nor a flood of other keys changes the end.
        for minute in 1..30 {
            clock.advance(secs(60));
            passed(20, || limiter.try_acquire(&fastrand::u64(100..)));
            let decision = limiter.try_acquire(KEY);
            assert_eq!(decision.retry_after(), Some(secs(1800 - 60 * minute)), "{algorithm}");
            assert_eq!(decision.remaining(), 0);
        }
        assert!(limiter.try_acquire_n(KEY, 0).is_allowed());
        clock.advance(secs(60));
        let decision = limiter.try_acquire_n(KEY, 3);
        assert!(decision.is_allowed() && !decision.is_locked_out(), "{algorithm}");
    }
}

#[test]
fn the_wait_is_the_longer_of_the_lockout_and_the_quota() {
    for (algorithm, builder, clock) in builders(Quota::per_hour(10)) {
        let limiter = builder.lockout(secs(60)).build().unwrap();
        assert!(limiter.try_acquire_n(5).is_allowed());
        assert!(limiter.try_acquire_n(8).retry_after().unwrap() >= secs(1080));
        let wait = if algorithm == Algorithm::LeakyBucket { secs(1800) } else { secs(60) };
        assert_eq!(limiter.try_acquire().retry_after(), Some(wait), "{algorithm}");
        clock.advance(wait);
        assert!(limiter.try_acquire().is_allowed());
    }
}

#[test]
fn only_a_request_that_goes_over_starts_one() {
    for (_, builder, _) in builders(Quota::per_minute(1)) {
        let limiter = builder.lockout(Duration::MAX).build_keyed::<u64>(1).unwrap();
        assert!(limiter.try_acquire(KEY).is_allowed());
        assert!(!limiter.peek(KEY).is_allowed());
        assert!(!limiter.try_acquire_n(KEY, 2).is_allowed());
        let waited = millpond::RateLimit::acquire_within(&limiter, KEY, 1, secs(1));
        assert_eq!(waited, Err(WaitError::Deadline));
        assert!(!limiter.peek(KEY).is_locked_out());

        assert_eq!(passed(3, || limiter.try_acquire(&8)), 1);
        assert!(limiter.peek(&8).is_overflow() && !limiter.peek(&8).is_locked_out());
        assert!(limiter.try_acquire(KEY).retry_after().unwrap() > 500 * YEAR);
    }
}

#[test]
fn a_reset_forgives_one_key() {
    for lockout in [Duration::ZERO, secs(1800)] {
        for (algorithm, builder, clock) in builders(Quota::per_minute(3)) {
            let builder = builder.lockout(lockout);
            let (one, keyed) =
                (builder.clone().build().unwrap(), builder.build_keyed::<u64>(9).unwrap());
            clock.advance(secs(100));
            for _ in 0..2 {
                assert_eq!(passed(5, || one.try_acquire()), at_once(algorithm, 3));
                assert_eq!(passed(5, || keyed.try_acquire(KEY)), at_once(algorithm, 3));
                passed(5, || keyed.try_acquire(&8));
                one.reset();
                keyed.reset(KEY);
                keyed.reset(&9);
                assert!(!keyed.peek(&8).is_allowed());
                assert_eq!(keyed.len(), 2);
            }
        }
    }
}
