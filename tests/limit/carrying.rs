//! Exactly what a key still owes after a change.

use millpond::Algorithm::{FirstHitWindow, FixedWindow, SlidingCounter, SlidingLog, TokenBucket};
use millpond::{Algorithm, Limiter, ManualClock, Quota};

use crate::model::Answer;
use crate::support::*;

const TEN: Quota = Quota::per_minute(10);

/// Built off a window's boundary.
fn adjustable(algorithm: Algorithm) -> (Limiter, ManualClock) {
    let (builder, clock) = builder(algorithm, TEN);
    clock.advance(secs(7));
    (builder.adjustable().build().unwrap(), clock)
}

#[test]
fn a_change_to_the_same_terms_changes_no_answer() {
    let mut rng = fastrand::Rng::with_seed(9);
    for algorithm in algorithms() {
        let [(changed, clock), (steady, steady_clock)] = [algorithm; 2].map(adjustable);
        for _ in 0..200 {
            let (pause, cost) = (ms(rng.u64(..40_000)), rng.u64(..=10));
            clock.advance(pause);
            steady_clock.advance(pause);
            changed.set_quota(TEN).unwrap();
            let expected = Answer::from(steady.try_acquire_n(cost));
            assert_eq!(Answer::from(changed.try_acquire_n(cost)), expected, "{algorithm}");
        }
    }
}

#[test]
fn a_fraction_of_a_token_is_kept_by_a_bucket_and_rounded_up_by_a_window() {
    // Each owes 4.5 tokens at the change.
    for (old, pause) in [(TokenBucket, 9), (SlidingCounter, 68)] {
        for new in [TokenBucket, FixedWindow, FirstHitWindow, SlidingLog, SlidingCounter] {
            let (limiter, clock) = adjustable(old);
            assert!(limiter.try_acquire_n(6).is_allowed());
            clock.advance(secs(pause));
            limiter.set_algorithm(new, Quota::per_hour(20)).unwrap();
            let peek = limiter.peek();
            assert_eq!(peek.remaining(), 15, "{old} to {new}");
            assert!(new != TokenBucket || peek.reset_after() == secs(810), "{old}: {peek:?}");
        }
    }
}

#[test]
fn a_lowered_counter_owes_at_most_its_new_count() {
    let (limiter, clock) = adjustable(SlidingCounter);
    assert!(limiter.try_acquire_n(10).is_allowed());
    clock.advance_to(secs(108));
    limiter.set_quota(Quota::per_minute(3)).unwrap();
    assert_eq!((limiter.peek().remaining(), limiter.peek().reset_after()), (1, secs(72)));
}

#[test]
fn a_windows_debt_moves_into_the_window_of_the_new_period() {
    for (algorithm, wait) in [(FixedWindow, 3590), (FirstHitWindow, 3597), (SlidingLog, 3597)] {
        let (limiter, clock) = adjustable(algorithm);
        assert!(limiter.try_acquire_n(10).is_allowed());
        clock.advance_to(secs(10));
        limiter.set_quota(Quota::per_hour(10)).unwrap();
        assert_eq!(limiter.peek().retry_after(), Some(secs(wait)), "{algorithm}");
    }
}
