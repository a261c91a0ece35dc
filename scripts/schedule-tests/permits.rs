//! Permits that are taken, awaited, cancelled and dropped, while the limit changes.

use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};

use fastrand::Rng;

use super::scheduler::{FixedHashes, explore, race, step};
use super::thread::block_on;
use crate::{AcquirePermit, ConcurrencyLimiter, KeyedConcurrencyLimiter, Permit, WaitError};

const LIMIT: u64 = 3;

/// Takes places in one of three ways, and holds them for a while. `held` counts them, and is a std
/// atomic so that it adds no steps.
fn use_places(
    random: &mut Rng,
    held: &AtomicU64,
    try_acquire: impl Fn(u64) -> Option<Permit>,
    acquire: impl Fn(u64) -> AcquirePermit,
) {
    let cost = random.u64(1..=LIMIT);
    let permit = match random.u32(..4) {
        0 | 1 => try_acquire(cost),
        2 => match block_on(acquire(cost)) {
            Err(WaitError::NeverPasses | WaitError::TooManyKeys) => None,
            result => Some(result.unwrap()),
        },
        _ => match Pin::new(&mut acquire(cost)).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => result.ok(),
            Poll::Pending => None,
        },
    };
    if let Some(_permit) = permit {
        assert!(held.fetch_add(cost, Relaxed) + cost <= LIMIT, "too much is in flight");
        (0..random.u32(..40)).for_each(|_| step());
        held.fetch_sub(cost, Relaxed);
    }
}

#[test]
fn one_limit_holds_and_every_waiter_is_served() {
    explore(600, |random| {
        // Later calls make up for a lost wake-up, so most programs are short.
        let calls = random.choice([1, 1, 2, 4]).unwrap();
        let (limiter, held) = (ConcurrencyLimiter::new(LIMIT), AtomicU64::new(0));
        race(random, |_, random| {
            for _ in 0..calls {
                if random.u32(..6) == 0 {
                    limiter.set_limit(random.u64(1..=LIMIT));
                }
                let acquire = |cost| limiter.acquire_n_async(cost);
                use_places(random, &held, |cost| limiter.try_acquire_n(cost), acquire);
            }
        });
        assert_eq!((limiter.in_flight(), limiter.available()), (0, limiter.limit()));
    });
}

#[test]
fn keys_that_come_and_go_keep_their_limits_and_leave_nothing() {
    explore(300, |random| {
        let (keys, max_keys) = (random.usize(1..=6), random.usize(1..=6));
        let limiter = KeyedConcurrencyLimiter::<usize, _>::with_hasher(
            LIMIT,
            max_keys,
            FixedHashes::default(),
        );
        let held = [const { AtomicU64::new(0) }; 6];
        race(random, |_, random| {
            for _ in 0..5 {
                if random.u32(..10) == 0 {
                    limiter.set_limit(random.u64(1..=LIMIT));
                }
                let key = random.usize(..keys);
                let acquire = |cost| limiter.acquire_n_async(&key, cost);
                use_places(random, &held[key], |cost| limiter.try_acquire_n(&key, cost), acquire);
                assert!(limiter.len() <= max_keys);
            }
        });
        assert_eq!((limiter.len(), limiter.total_in_flight()), (0, 0));
        let permits = Vec::from_iter((0..9_usize).filter_map(|key| limiter.try_acquire(&key)));
        assert_eq!(permits.len(), max_keys);
    });
}
