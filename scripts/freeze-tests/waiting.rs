//! Waiters and permits. A frozen call keeps from the others no more than it asked for.

use std::pin::Pin;
use std::sync::Mutex;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::harness::{FixedHashes, at_every_step};
use crate::limit::wait::Wait;
use crate::{
    AcquirePermit, Algorithm, Composite, ConcurrencyLimiter, KeyedConcurrencyLimiter, Limiter,
    ManualClock, Permit, Quota,
};

fn poll(future: &mut AcquirePermit) -> Option<Permit> {
    match Pin::new(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(end) => Some(end.unwrap()),
        Poll::Pending => None,
    }
}

/// Checks the tenths of a second that a waiter takes behind one that is frozen at each step.
fn behind_a_frozen_waiter(quota: Quota, check: impl Fn(usize) -> bool) {
    let advance =
        |wait: &mut Wait, limiter: &Limiter| wait.advance(limiter, &(), Waker::noop()).unwrap();
    at_every_step(
        || {
            let clock = ManualClock::new();
            let builder = Limiter::builder(quota).algorithm(Algorithm::LeakyBucket);
            let limiter = builder.clock(clock.clone()).build().unwrap();
            assert!(limiter.try_acquire().is_allowed());
            (limiter, clock)
        },
        |(limiter, _)| advance(&mut Wait::new(1, Duration::MAX), limiter).is_none(),
        |(limiter, clock)| {
            limiter.set_quota(Quota::per_second(1)).unwrap();
            let mut wait = Wait::new(1, Duration::MAX);
            let tenths = (0..100).take_while(|_| advance(&mut wait, limiter).is_some());
            tenths.inspect(|_| clock.advance(Duration::from_millis(100))).count()
        },
        |_, has_passed, tenths| assert!(!has_passed && check(tenths), "{tenths}"),
    );
}

#[test]
fn a_waiter_for_tokens_that_joins_and_leaves() {
    for quota in [Quota::per_second(1), Quota::per_hour(1)] {
        // The second waiter's own turn is at 2 s at the latest.
        behind_a_frozen_waiter(quota, |tenths| (10..=22).contains(&tenths));
    }
}

#[test]
fn a_permit_that_is_taken_and_dropped() {
    at_every_step(
        || ConcurrencyLimiter::new(3),
        |limiter| limiter.try_acquire().is_some(),
        |limiter| Vec::from_iter(std::iter::from_fn(|| limiter.try_acquire())).len(),
        |limiter, _, others| assert!(others >= 2 && limiter.available() == 3),
    );
}

#[test]
fn a_key_that_comes_and_goes() {
    at_every_step(
        || KeyedConcurrencyLimiter::<u8, _>::with_hasher(3, 3, FixedHashes::default()),
        |limiter| limiter.try_acquire(&1).is_some(),
        |limiter| {
            let drain = |key| Vec::from_iter(std::iter::from_fn(|| limiter.try_acquire(&key)));
            [1, 2].map(drain).map(|permits| permits.len())
        },
        |limiter, _, [same, other]| assert!(same >= 2 && other == 3 && limiter.is_empty()),
    );
}

#[test]
fn a_frozen_permit_holds_back_the_room_of_one_key() {
    const MAX_KEYS: usize = 2000;
    at_every_step(
        || KeyedConcurrencyLimiter::<usize, _>::with_hasher(1, MAX_KEYS, FixedHashes::default()),
        |limiter| limiter.try_acquire(&0).is_some(),
        |limiter| Vec::from_iter((1..).map_while(|key| limiter.try_acquire(&key))).len(),
        |limiter, _, others| assert!(others >= MAX_KEYS - 1 && limiter.is_empty(), "{others}"),
    );
}

#[test]
fn a_release_and_a_waiter_for_a_permit() {
    at_every_step(
        || {
            let limiter = ConcurrencyLimiter::new(4);
            let [one, three] = [1, 3].map(|cost| Mutex::new(limiter.try_acquire_n(cost)));
            (limiter, one, three)
        },
        |(limiter, one, _)| {
            let (mut future, one) = (limiter.acquire_async(), one.lock().unwrap().take());
            let early = poll(&mut future);
            drop(one);
            early.or_else(|| poll(&mut future)).is_some()
        },
        |(limiter, _, three)| {
            let mut future = limiter.acquire_n_async(2);
            assert!(poll(&mut future).is_none());
            drop(three.lock().unwrap().take());
            poll(&mut future).is_some()
        },
        |(limiter, ..), frozen, others| assert!(frozen && others && limiter.available() == 4),
    );
}

#[test]
fn a_waiter_on_a_composition_that_joins_and_leaves() {
    let advance =
        |wait: &mut Wait, both: &Composite| wait.advance(both, &(), Waker::noop()).unwrap();
    at_every_step(
        || {
            let clock = ManualClock::new();
            let limit = |algorithm| {
                let builder = Limiter::builder(Quota::per_second(1)).algorithm(algorithm);
                builder.clock(clock.clone()).build().unwrap()
            };
            let both = Composite::new().limit("bucket", limit(Algorithm::TokenBucket));
            let both = both.limit("window", limit(Algorithm::FixedWindow));
            assert!(both.try_acquire(&()).is_allowed());
            (both, clock)
        },
        |(both, _)| advance(&mut Wait::new(1, Duration::MAX), both).is_none(),
        |(both, clock)| {
            let mut wait = Wait::new(1, Duration::MAX);
            let tenths = (0..100).take_while(|_| advance(&mut wait, both).is_some());
            tenths.inspect(|_| clock.advance(Duration::from_millis(100))).count()
        },
        |_, has_passed, tenths| assert!(!has_passed && (10..=22).contains(&tenths), "{tenths}"),
    );
}
