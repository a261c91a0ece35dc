//! The arithmetic of an overflow budget that stands in for a log or a first-hit window.

use millpond::Algorithm::{FirstHitWindow, SlidingLog};
use millpond::{Algorithm, Clock, KeyedLimiter, ManualClock, Overflow, Quota};

use crate::model::{Answer, Model};
use crate::support::*;

fn one_budget(
    algorithm: Algorithm,
    quota: Quota,
    max_keys: usize,
) -> (KeyedLimiter<u64>, ManualClock) {
    let (builder, clock) = builder(algorithm, quota);
    clock.advance(ms(12_345));
    (builder.overflow(Overflow::Share(1)).build_keyed(max_keys).unwrap(), clock)
}

#[test]
fn a_budget_counts_this_window_and_the_last_in_full() {
    let mut rng = fastrand::Rng::with_seed(8);
    for algorithm in [SlidingLog, FirstHitWindow].repeat(5) {
        let quota = Quota::per_second(rng.u64(1..20));
        let (limiter, clock) = one_budget(algorithm, quota, 0);
        let mut model = Model::of_two_windows(quota);
        for _ in 0..100 {
            clock.advance(ms([0, rng.u64(..1200)][rng.usize(..2)]));
            let cost = rng.u64(..=quota.count() + 1) >> rng.u32(..3);
            let answer = Answer::from(limiter.try_acquire_n(KEY, cost));
            assert_eq!(answer, model.take(clock.now(), cost), "{algorithm}, {quota}, cost {cost}");
        }
    }
}

/// Two counts of 20 bits do not fit beside ten years of seconds.
#[test]
fn a_count_that_outgrows_its_word_is_still_exact() {
    let (limiter, clock) = one_budget(SlidingLog, Quota::per_second(1_000_003), 0);
    clock.advance(10 * YEAR);
    for (cost, remaining) in [(0, 1_000_003), (1, 1_000_002), (17, 999_985), (999_985, 0)] {
        let decision = limiter.try_acquire_n(KEY, cost);
        assert_eq!((decision.is_allowed(), decision.remaining()), (true, remaining));
    }
    clock.advance(limiter.peek(KEY).retry_after().unwrap());
    assert!(limiter.try_acquire_n(KEY, 1_000_003).is_allowed() && !limiter.peek(KEY).is_allowed());
}

#[test]
fn a_new_entry_inherits_both_of_its_budgets_windows() {
    for algorithm in [SlidingLog, FirstHitWindow] {
        let (limiter, clock) = one_budget(algorithm, Quota::per_minute(10), 1);
        assert!(!limiter.try_acquire(&0).is_overflow());
        assert!(limiter.try_acquire_n(KEY, 3).is_overflow());
        clock.advance_to(secs(61));
        assert!(limiter.try_acquire_n(KEY, 4).is_overflow());

        clock.advance_to(secs(80));
        let decision = limiter.try_acquire(KEY);
        assert_eq!((decision.is_overflow(), decision.remaining()), (false, 2), "{algorithm}");
    }
}
