//! Limiters without keys. A frozen call keeps from the others no more than it asked for.

use std::time::Duration;

use super::harness::at_every_step;
use crate::{Algorithm, Composite, Limiter, LimiterBuilder, ManualClock, Quota};

/// Its clock stands still.
pub(super) fn builder(count: u64, algorithm: Algorithm) -> LimiterBuilder {
    Limiter::builder(Quota::per_second(count)).algorithm(algorithm).clock(ManualClock::new())
}

pub(super) fn drain(take: impl Fn() -> bool) -> u64 {
    (0..).take_while(|_| take()).count() as u64
}

fn drain_limiter(limiter: &Limiter) -> u64 {
    drain(|| limiter.try_acquire().is_allowed())
}

#[test]
fn a_request_under_each_algorithm() {
    for &algorithm in Algorithm::ALL {
        // Enough for the log to be copied twice.
        let build = || builder(20, algorithm).build().unwrap();
        let whole = build().peek().remaining();
        at_every_step(
            build,
            drain_limiter,
            |limiter| (drain_limiter(limiter), limiter.peek().remaining()),
            |_, frozen, (others, left)| assert_eq!((frozen + others, left), (whole, 0)),
        );
    }
}

#[test]
fn a_refund() {
    for algorithm in [Algorithm::TokenBucket, Algorithm::FixedWindow, Algorithm::SlidingLog] {
        at_every_step(
            || builder(5, algorithm).build().unwrap(),
            |limiter| limiter.reserve(2).map(|receipt| limiter.refund(receipt)).is_ok(),
            drain_limiter,
            |limiter, _, others| {
                assert!(others >= 3);
                assert_eq!(others + drain_limiter(limiter), 5);
            },
        );
    }
}

#[test]
fn the_start_of_a_lockout() {
    const LOCKOUT: Duration = Duration::from_secs(60);
    at_every_step(
        || builder(2, Algorithm::TokenBucket).lockout(LOCKOUT).build().unwrap(),
        drain_limiter,
        |limiter| (drain_limiter(limiter), limiter.peek().retry_after()),
        |_, frozen, (others, wait)| assert_eq!((frozen + others, wait), (2, Some(LOCKOUT))),
    );
}

#[test]
fn a_live_change() {
    let algorithms = [Algorithm::TokenBucket, Algorithm::FixedWindow, Algorithm::SlidingLog];
    for (from, to) in algorithms.into_iter().flat_map(|from| algorithms.map(|to| (from, to))) {
        at_every_step(
            || {
                let limiter = builder(4, from).build().unwrap();
                assert!(limiter.try_acquire().is_allowed());
                limiter
            },
            |limiter| limiter.set_algorithm(to, Quota::per_second(6)).unwrap(),
            |limiter| {
                let before = drain_limiter(limiter);
                limiter.set_quota(Quota::per_second(8)).unwrap();
                (before, drain_limiter(limiter))
            },
            |limiter, (), (before, after)| {
                assert!(matches!((before, after), (3, 4) | (5, 2)));
                assert_eq!((limiter.algorithm(), drain_limiter(limiter)), (to, 0));
            },
        );
    }
}

#[test]
fn requests_on_stripes() {
    const COUNT: u64 = 1024;
    // Single tokens go through batches, and the large cost is gathered from several stripes.
    for (cost, times) in [(1, 8), (COUNT - 100, 1)] {
        at_every_step(
            || builder(COUNT, Algorithm::TokenBucket).build_striped().unwrap(),
            |limiter| (0..times).filter(|_| limiter.try_acquire_n(cost).is_allowed()).count(),
            |limiter| drain(|| limiter.try_acquire().is_allowed()),
            |limiter, frozen, others| {
                assert!(others >= COUNT - cost * times);
                let left = drain(|| limiter.try_acquire().is_allowed());
                assert_eq!(frozen as u64 * cost + others + left, COUNT);
            },
        );
    }
}

#[test]
fn a_request_between_the_limits_of_a_composition() {
    for algorithm in [Algorithm::TokenBucket, Algorithm::SlidingLog] {
        at_every_step(
            || {
                let [wide, narrow] = [5, 3].map(|count| builder(count, algorithm).build().unwrap());
                (Composite::new().limit("wide", wide.clone()).limit("narrow", narrow), wide)
            },
            |(both, _)| both.try_acquire(&()).is_allowed(),
            |(both, _)| drain(|| both.try_acquire(&()).is_allowed()),
            |(_, wide), frozen, others| {
                assert_eq!((u64::from(frozen) + others, drain_limiter(wide)), (3, 2));
            },
        );
    }
}

#[test]
fn a_late_charge_and_a_pause() {
    for algorithm in [Algorithm::TokenBucket, Algorithm::FixedWindow, Algorithm::SlidingLog] {
        at_every_step(
            || builder(4, algorithm).build().unwrap(),
            |limiter| {
                limiter.charge(6);
                limiter.pause(Duration::from_secs(9));
            },
            drain_limiter,
            |limiter, (), others| {
                assert!(matches!(others, 0 | 4));
                assert_eq!(limiter.peek().retry_after(), Some(Duration::from_secs(9)));
            },
        );
    }
}
