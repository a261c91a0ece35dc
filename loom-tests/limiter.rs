//! Limiters without keys.

use std::time::Duration;

use super::fixtures::{ModelClock, SECOND};
use super::race::{Bounds, DEEP, USUAL, model, race};
use crate::{Algorithm, Composite, Limiter, LimiterBuilder, Quota};

const TICK: Duration = Duration::from_nanos(1);

pub(super) fn builder(count: u64, algorithm: Algorithm) -> (LimiterBuilder, ModelClock) {
    let clock = ModelClock::default();
    (Limiter::builder(Quota::per_second(count)).algorithm(algorithm).clock(clock.clone()), clock)
}

fn limiter(count: u64, algorithm: Algorithm) -> (Limiter, ModelClock) {
    let (builder, clock) = builder(count, algorithm);
    (builder.build().unwrap(), clock)
}

/// A call on a log makes many times as many accesses.
fn depth_for(algorithm: Algorithm) -> Bounds {
    if algorithm == Algorithm::SlidingLog { USUAL } else { DEEP }
}

fn take(limiter: &Limiter) -> u64 {
    limiter.try_acquire().is_allowed().into()
}

/// Takes tokens a nanosecond apart, as a copy of a log would merge the records of one instant.
fn fill(limiter: &Limiter, clock: &ModelClock, tokens: usize) {
    for _ in 0..tokens {
        assert_eq!(take(limiter), 1);
        clock.advance(TICK);
    }
}

fn drain(limiter: &Limiter) -> u64 {
    std::iter::repeat_with(|| take(limiter)).take_while(|&taken| taken > 0).sum()
}

#[test]
fn the_last_token_goes_to_one_thread() {
    for &algorithm in Algorithm::ALL {
        model(depth_for(algorithm), move || {
            let (first, second) = race(&limiter(1, algorithm).0, take, take);
            assert_eq!(first + second, 1);
        });
    }
}

#[test]
fn a_window_rolls_over_once() {
    for algorithm in [Algorithm::FixedWindow, Algorithm::FirstHitWindow, Algorithm::SlidingLog] {
        model(depth_for(algorithm), move || {
            let (limiter, clock) = limiter(2, algorithm);
            assert_eq!(drain(&limiter), 2);
            let (first, second) = race(&limiter, take, |limiter| {
                clock.advance(SECOND);
                take(limiter)
            });
            assert_eq!((second, first + drain(&limiter)), (1, 1));
        });
    }
}

#[test]
fn stale_time_denies_nobody_and_credits_nothing() {
    model(DEEP, || {
        let (limiter, clock) = limiter(2, Algorithm::TokenBucket);
        let taken = race(&limiter, take, |limiter| {
            clock.advance(10 * SECOND);
            take(limiter)
        });
        assert_eq!(taken, (1, 1));
        assert!(drain(&limiter) <= 1);
    });
}

#[test]
fn the_log_counts_every_request_while_it_is_copied() {
    model(USUAL, || {
        let (limiter, clock) = limiter(6, Algorithm::SlidingLog);
        // These leave it room for one more record.
        fill(&limiter, &clock, 3);
        assert_eq!((race(&limiter, take, take), drain(&limiter)), ((1, 1), 1));
    });
}

#[test]
fn a_refund_races_an_append_to_the_log() {
    model(USUAL, || {
        let (limiter, clock) = limiter(4, Algorithm::SlidingLog);
        let receipt = limiter.reserve(2).unwrap();
        clock.advance(TICK);
        fill(&limiter, &clock, 1);
        limiter.refund(limiter.reserve(1).unwrap());
        let (taken, ()) = race(&limiter, take, |limiter| limiter.refund(receipt));
        assert_eq!((taken, drain(&limiter)), (1, 2));
    });
}

#[test]
fn a_refund_never_crosses_a_rollover() {
    for algorithm in [Algorithm::FixedWindow, Algorithm::FirstHitWindow, Algorithm::SlidingLog] {
        model(depth_for(algorithm), move || {
            let (limiter, clock) = limiter(1, algorithm);
            let receipt = limiter.reserve(1).unwrap();
            let ((), taken) = race(
                &limiter,
                |limiter| limiter.refund(receipt),
                |limiter| {
                    clock.advance(SECOND);
                    take(limiter)
                },
            );
            assert_eq!((taken, drain(&limiter)), (1, 0));
        });
    }
}

#[test]
fn a_refund_never_crosses_a_reset() {
    // Taking one token puts the word back to what the refund saw.
    for cost in [1, 2] {
        model(DEEP, move || {
            let (limiter, _) = limiter(3, Algorithm::FixedWindow);
            let receipt = limiter.reserve(1).unwrap();
            race(
                &limiter,
                |limiter| limiter.refund(receipt),
                |limiter| {
                    limiter.reset();
                    assert!(limiter.try_acquire_n(cost).is_allowed());
                },
            );
            assert_eq!(cost + drain(&limiter), 3);
        });
    }
}

#[test]
fn a_composition_that_loses_a_race_keeps_nothing() {
    model(DEEP, || {
        let (wide, narrow) =
            (limiter(5, Algorithm::TokenBucket).0, limiter(1, Algorithm::FixedWindow).0);
        let both = Composite::new().limit("narrow", narrow).limit("wide", wide.clone());
        let pass = |both: &Composite| both.try_acquire(&()).is_allowed();
        let (first, second) = race(&both, pass, pass);
        assert_ne!(first, second);
        assert_eq!(drain(&wide), 4);
    });
}

#[test]
fn a_live_change_loses_no_request() {
    for (from, to) in [
        (Algorithm::TokenBucket, Algorithm::SlidingLog),
        (Algorithm::SlidingLog, Algorithm::FixedWindow),
    ] {
        model(USUAL, move || {
            let (builder, clock) = builder(5, from);
            let limiter = builder.build().unwrap();
            // These leave a log with room to append.
            fill(&limiter, &clock, 3);
            let (taken, ()) = race(&limiter, take, |limiter| {
                limiter.set_algorithm(to, Quota::per_second(6)).unwrap()
            });
            assert_eq!((taken, drain(&limiter)), (1, 2));
        });
    }
}

#[test]
fn a_stalled_change_does_not_backdate_debts() {
    model(DEEP, || {
        let (builder, clock) = builder(1, Algorithm::FixedWindow);
        let limiter = builder.build().unwrap();
        take(&limiter);
        let change = |limiter: &Limiter| limiter.set_quota(Quota::per_second(2)).unwrap();
        let ((), taken) = race(&limiter, change, |limiter| {
            clock.advance(SECOND);
            take(limiter)
        });
        assert_eq!((taken, drain(&limiter)), (1, 1));
    });
}

#[test]
fn a_lockout_holds_whoever_starts_it() {
    model(USUAL, || {
        let (builder, clock) = builder(1, Algorithm::TokenBucket);
        let limiter = builder.lockout(Duration::from_secs(60)).build().unwrap();
        take(&limiter);
        let (first, second) = race(&limiter, Limiter::try_acquire, Limiter::try_acquire);
        assert!(first.is_locked_out() && second.is_locked_out());
        assert_ne!(first.starts_lockout(), second.starts_lockout());
        clock.advance(2 * SECOND);
        assert_eq!(take(&limiter), 0);
    });
}

#[test]
fn one_denial_starts_the_lockout_of_a_box() {
    model(USUAL, || {
        let limiter = builder(2, Algorithm::TokenBucket).0.lockout(SECOND).build().unwrap();
        limiter.set_quota(Quota::per_second(1)).unwrap();
        take(&limiter);
        let (first, second) = race(&limiter, Limiter::try_acquire, Limiter::try_acquire);
        assert_ne!(first.starts_lockout(), second.starts_lockout());
    });
}

#[test]
fn a_new_quota_does_not_undo_a_new_algorithm() {
    model(USUAL, || {
        let limiter = builder(3, Algorithm::TokenBucket).0.build().unwrap();
        take(&limiter);
        race(
            &limiter,
            |limiter| limiter.set_quota(Quota::per_second(4)).unwrap(),
            |limiter| limiter.set_algorithm(Algorithm::FixedWindow, Quota::per_second(4)).unwrap(),
        );
        assert_eq!((limiter.algorithm(), drain(&limiter)), (Algorithm::FixedWindow, 3));
    });
}

#[test]
fn a_log_is_read_while_its_records_expire() {
    model(USUAL, || {
        let (limiter, clock) = limiter(8, Algorithm::SlidingLog);
        // These leave it room for two more records.
        fill(&limiter, &clock, 5);
        let (left, _) = race(
            &limiter,
            |limiter| limiter.peek().remaining(),
            |limiter| {
                take(limiter);
                clock.advance(SECOND);
                take(limiter)
            },
        );
        assert!(matches!(left, 2 | 3 | 7 | 8));
    });
}

#[test]
fn a_charge_that_a_reset_forgives_is_not_refunded_too() {
    model(DEEP, || {
        let (limiter, _) = limiter(3, Algorithm::FixedWindow);
        let (receipt, ()) = race(&limiter, |limiter| limiter.reserve(1).unwrap(), Limiter::reset);
        let before = drain(&limiter);
        limiter.refund(receipt);
        assert!(before + drain(&limiter) <= 3);
    });
}

#[test]
fn a_full_log_tells_the_right_times() {
    model(USUAL, || {
        let (limiter, clock) = limiter(4, Algorithm::SlidingLog);
        // These leave it room for one more record.
        fill(&limiter, &clock, 3);
        clock.advance(SECOND / 4 - 3 * TICK);
        let (first, second) = race(&limiter, Limiter::try_acquire, Limiter::try_acquire);
        let denial = if first.is_allowed() { second } else { first };
        assert_eq!((denial.retry_after(), denial.reset_after()), (Some(3 * SECOND / 4), SECOND));
    });
}

#[test]
fn a_refund_races_a_copy_of_the_log() {
    // With an earlier refund, the log has its table of refunds already.
    for earlier in [0, 1] {
        model(USUAL, move || {
            let (limiter, _) = limiter(4, Algorithm::SlidingLog);
            // With the next two, the array is full.
            let receipt = limiter.reserve(2).unwrap();
            limiter.settle(limiter.reserve(1).unwrap(), 1 - earlier);
            let (taken, ()) = race(&limiter, take, |limiter| limiter.refund(receipt));
            assert_eq!((taken, drain(&limiter)), (1, 2 + earlier));
        });
    }
}

#[test]
fn a_peek_counts_no_refund_of_a_record_that_it_has_not_seen() {
    model(USUAL, || {
        let (limiter, clock) = limiter(8, Algorithm::SlidingLog);
        // These leave it room, and a table of refunds.
        fill(&limiter, &clock, 3);
        limiter.refund(limiter.reserve(1).unwrap());
        take(&limiter);
        limiter.settle(limiter.reserve(2).unwrap(), 1);
        let (left, ()) = race(
            &limiter,
            |limiter| limiter.peek().remaining(),
            |limiter| limiter.refund(limiter.reserve(1).unwrap()),
        );
        assert!(matches!(left, 2 | 3), "{left}");
    });
}

#[test]
fn a_pause_survives_a_live_change() {
    model(USUAL, || {
        let limiter = builder(1, Algorithm::TokenBucket).0.build().unwrap();
        limiter.pause(SECOND);
        race(
            &limiter,
            |limiter| limiter.pause(9 * SECOND),
            |limiter| limiter.set_quota(Quota::per_second(2)).unwrap(),
        );
        assert_eq!(limiter.peek().retry_after(), Some(9 * SECOND));
    });
}

#[test]
fn a_charge_that_overdraws_a_window_loses_no_request() {
    model(USUAL, || {
        let (limiter, clock) = limiter(3, Algorithm::FixedWindow);
        let (taken, ()) = race(&limiter, take, |limiter| limiter.charge(4));
        clock.advance(SECOND);
        assert_eq!(drain(&limiter), 2 - taken);
    });
}
