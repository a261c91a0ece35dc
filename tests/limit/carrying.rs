//! Exactly what a key still owes after a change.

use millpond::Algorithm::{FirstHitWindow, FixedWindow, SlidingCounter, SlidingLog, TokenBucket};
use millpond::{Algorithm, Clock, Limiter, ManualClock, Quota};

use crate::model::{Answer, Model, Terms};
use crate::support::*;

const TEN: Quota = Quota::per_minute(10);

/// Built off a window's boundary.
fn limiter_of(algorithm: Algorithm) -> (Limiter, ManualClock) {
    let (builder, clock) = builder(algorithm, TEN);
    clock.advance(secs(7));
    (builder.build().unwrap(), clock)
}

#[test]
fn a_change_to_the_same_terms_changes_no_answer() {
    let mut rng = fastrand::Rng::with_seed(9);
    for algorithm in algorithms() {
        let [(changed, clock), (steady, steady_clock)] = [algorithm; 2].map(limiter_of);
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
            let (limiter, clock) = limiter_of(old);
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
fn a_lowered_counter_keeps_fading() {
    let (limiter, clock) = limiter_of(SlidingCounter);
    assert!(limiter.try_acquire_n(10).is_allowed());
    clock.advance_to(secs(108));
    limiter.set_quota(Quota::per_minute(3)).unwrap();
    assert_eq!((limiter.peek().remaining(), limiter.peek().reset_after()), (1, secs(12)));
}

#[test]
fn a_windows_debt_moves_into_the_window_of_the_new_period() {
    for (algorithm, wait) in [(FixedWindow, 3590), (FirstHitWindow, 3597), (SlidingLog, 3597)] {
        let (limiter, clock) = limiter_of(algorithm);
        assert!(limiter.try_acquire_n(10).is_allowed());
        clock.advance_to(secs(10));
        limiter.set_quota(Quota::per_hour(10)).unwrap();
        assert_eq!(limiter.peek().retry_after(), Some(secs(wait)), "{algorithm}");
    }
}

#[test]
fn a_quota_that_flips_often_starves_nobody() {
    for (algorithm, every) in algorithms().flat_map(|each| [2, 3, 7].map(|every| (each, every))) {
        let (one, clock) = limiter_of(algorithm);
        let builder = Limiter::builder(TEN).algorithm(algorithm).clock(clock.clone());
        let keyed = builder.build_keyed::<u64>(9).unwrap();
        assert_eq!(passed(10, || one.try_acquire()), passed(10, || keyed.try_acquire(KEY)));
        let mut admitted = [0; 2];
        for second in 0..600 {
            clock.advance(secs(1));
            let quota = Quota::per_minute(10 + second / every % 2);
            one.set_quota(quota).unwrap();
            keyed.set_quota(quota).unwrap();
            admitted[0] += passed(1, || one.try_acquire());
            admitted[1] += passed(1, || keyed.try_acquire(KEY));
        }
        // A leaky bucket loses the rest of each second in which its token comes, and the counter
        // admits 9 a minute at a steady 10.
        let expected = match algorithm {
            TokenBucket => 104..=106,
            _ => 90..=110,
        };
        assert!(admitted.iter().all(|it| expected.contains(it)), "{algorithm}: {admitted:?}");
    }
}

/// A model that knows only what was admitted, and when, decides under the count in force.
#[test]
fn what_was_admitted_ages_from_its_own_time_whatever_the_count_does() {
    let mut rng = fastrand::Rng::with_seed(10);
    for algorithm in [FixedWindow, FirstHitWindow, SlidingLog, SlidingCounter].repeat(10) {
        let (limiter, clock) = limiter_of(algorithm);
        let mut model = Model::new(algorithm, TEN);
        for step in 0..300 {
            clock.advance(ms([0, rng.u64(..25_000)][rng.usize(..2)]));
            if rng.u8(..3) == 0 {
                let quota = Quota::per_minute(rng.u64(..20));
                limiter.set_quota(quota).unwrap();
                model.change(clock.now(), Terms::new(algorithm, quota));
            }
            let cost = rng.u64(1..5);
            let (answer, expected) = (limiter.try_acquire_n(cost), model.take(clock.now(), cost));
            assert_eq!(
                (answer.is_allowed(), answer.remaining(), answer.retry_after()),
                (expected.is_allowed, expected.remaining, expected.retry_after),
                "{algorithm}, {step}"
            );
        }
    }
}

#[test]
fn setting_the_quota_that_is_in_force_voids_no_receipt() {
    for algorithm in algorithms() {
        let limiter = builder(algorithm, TEN).0.build_keyed::<u64>(9).unwrap();
        limiter.set_key_quota(&8, Quota::per_hour(20)).unwrap();
        let receipts = [7, 8, 9].map(|key| (key, limiter.reserve(&key, 10).unwrap()));
        limiter.set_quota(if algorithm == TokenBucket { TEN.with_burst(10) } else { TEN }).unwrap();
        limiter.set_key_quota(&8, Quota::per_hour(20)).unwrap();
        limiter.set_key_quota(&9, TEN).unwrap();
        limiter.clear_key_quota(&7);
        for (key, receipt) in receipts {
            limiter.refund(&key, receipt);
            assert!(limiter.peek(&key).reset_after().is_zero(), "{algorithm}, {key}");
        }
    }
}

#[test]
fn a_series_of_changes_neither_forgives_tokens_nor_invents_them() {
    let series: [(u64, &[_]); 2] = [
        (100, &[(SlidingLog, 50), (SlidingLog, 10), (FixedWindow, 50), (FixedWindow, 100)]),
        (
            40,
            &[
                (SlidingLog, 30),
                (SlidingLog, 20),
                (TokenBucket, 30),
                (FixedWindow, 30),
                (FixedWindow, 100),
            ],
        ),
    ];
    for (taken, changes) in series {
        let (limiter, _) = single(TokenBucket, Quota::per_hour(100));
        assert!(limiter.try_acquire_n(taken).is_allowed());
        changes
            .iter()
            .for_each(|&(to, count)| limiter.set_algorithm(to, Quota::per_hour(count)).unwrap());
        assert_eq!(passed(200, || limiter.try_acquire()), 100 - taken);
    }
}

#[test]
fn any_series_of_changes_at_one_instant_leaves_what_was_left() {
    let mut rng = fastrand::Rng::with_seed(14);
    for first in algorithms().cycle().take(600) {
        let (builder, clock) = builder(first, Quota::per_hour(100));
        let (limiter, taken) = (builder.build_keyed::<u64>(1).unwrap(), rng.u64(1..=100));
        clock.advance(secs(rng.u64(..7200)));
        // The second key is on a shared budget.
        assert!([1, 2].iter().all(|key| limiter.try_acquire_n(key, taken).is_allowed()));
        for _ in 0..rng.u8(1..7) {
            let quota = Quota::new(rng.u64(..150), secs([60, 3600, 3600][rng.usize(..3)]));
            limiter.set_algorithm(*rng.choice(Algorithm::ALL).unwrap(), quota).unwrap();
        }
        limiter.set_algorithm(FixedWindow, Quota::per_hour(100)).unwrap();
        assert_eq!([1, 2].map(|key| limiter.peek(&key).remaining()), [100 - taken; 2]);
    }
}

#[test]
fn a_leaky_bucket_owes_only_what_it_took() {
    for algorithm in algorithms().filter(|&each| each != Algorithm::LeakyBucket) {
        let (limiter, _) = single(Algorithm::LeakyBucket, Quota::per_day(1000));
        assert!(limiter.try_acquire().is_allowed());
        limiter.set_algorithm(algorithm, Quota::per_day(1000)).unwrap();
        assert_eq!(limiter.peek().remaining(), 999, "{algorithm}");
    }
}
