//! The keyed limiter, with inline and boxed states.

use std::ops::Range;
use std::time::Duration;

use super::harness::{FixedHashes, at_every_step};
use super::limiter::{builder, drain};
use crate::{Algorithm, KeyedLimiter, LimiterBuilder, ManualClock, Overflow, Quota};

type Keyed = KeyedLimiter<u64, FixedHashes>;

const COUNT: u64 = 2;

fn keyed(builder: LimiterBuilder, max_keys: usize) -> Keyed {
    let builder = builder.overflow(Overflow::Share(1024));
    builder.hasher(FixedHashes::default()).build_keyed(max_keys).unwrap()
}

fn take_each(limiter: &Keyed, keys: Range<u64>) -> Vec<u64> {
    keys.map(|key| limiter.try_acquire(&key).is_allowed().into()).collect()
}

fn drain_each(limiter: &Keyed, keys: Range<u64>) -> Vec<u64> {
    keys.map(|key| drain(|| limiter.try_acquire(&key).is_allowed())).collect()
}

/// The frozen thread asks for one token of each of the first keys, and the others for all of theirs.
fn assert_shared_exactly(frozen: &[u64], others: &[u64]) {
    for (key, others) in others.iter().enumerate() {
        assert_eq!(frozen.get(key).unwrap_or(&0) + others, COUNT, "key {key}");
    }
}

#[test]
fn keys_are_created_while_the_table_grows() {
    for (algorithm, keys) in [(Algorithm::TokenBucket, 10), (Algorithm::SlidingLog, 5)] {
        at_every_step(
            || keyed(builder(COUNT, algorithm), usize::MAX),
            |limiter| take_each(limiter, 0..keys),
            |limiter| drain_each(limiter, 0..4 * keys),
            |limiter, frozen, others| {
                assert_shared_exactly(&frozen, &others);
                assert!(!take_each(limiter, 0..4 * keys).contains(&1));
                assert_eq!(limiter.len(), others.len());
            },
        );
    }
}

#[test]
fn keys_are_reclaimed_and_overflow() {
    const MAX_KEYS: u64 = 3;
    for algorithm in [Algorithm::TokenBucket, Algorithm::SlidingLog] {
        at_every_step(
            || {
                let clock = ManualClock::new();
                let limiter = keyed(builder(COUNT, algorithm).clock(clock.clone()), MAX_KEYS as _);
                take_each(&limiter, 2 * MAX_KEYS..3 * MAX_KEYS);
                clock.advance(Duration::from_secs(10));
                limiter
            },
            |limiter| take_each(limiter, 0..2 * MAX_KEYS),
            |limiter| (drain_each(limiter, 0..3 * MAX_KEYS), limiter.len()),
            |limiter, frozen, (others, len)| {
                assert_shared_exactly(&frozen, &others);
                assert!(!take_each(limiter, 0..3 * MAX_KEYS).contains(&1));
                assert!(len.max(limiter.len()) <= MAX_KEYS as _);
            },
        );
    }
}

#[test]
fn a_live_change_of_every_key_and_of_one() {
    at_every_step(
        || {
            let limiter = keyed(builder(COUNT, Algorithm::TokenBucket), 8);
            take_each(&limiter, 0..3);
            limiter
        },
        |limiter| {
            limiter.set_algorithm(Algorithm::SlidingLog, Quota::per_second(4)).unwrap();
            limiter.set_key_quota(&0, Quota::per_second(6)).unwrap();
        },
        |limiter| drain_each(limiter, 0..4),
        |limiter, (), others| {
            assert!(!others.contains(&0));
            let left = drain_each(limiter, 0..4);
            assert!(others.iter().zip(left).map(|(others, left)| others + left).eq([5, 3, 3, 4]));
        },
    );
}

/// The others finish the frozen change by making one of their own. It then undoes nothing.
#[test]
fn a_change_that_stalls_delays_no_other() {
    let quota = Quota::per_second;
    for algorithm in [Algorithm::FixedWindow, Algorithm::SlidingLog] {
        at_every_step(
            || {
                // The last key is on a shared budget.
                let limiter = keyed(builder(9, algorithm), 2);
                take_each(&limiter, 0..3);
                limiter
            },
            |limiter| limiter.set_quota(quota(5)).unwrap(),
            |limiter| {
                limiter.set_quota(quota(4)).unwrap();
                drain_each(limiter, 0..3)
            },
            |limiter, (), others| {
                assert_eq!(others, [3; 3]);
                assert_eq!(drain_each(limiter, 0..3), [limiter.quota().count() - 4; 3]);
            },
        );
    }
}

#[test]
fn a_key_moves_between_plans() {
    let on_plan = |limiter: &Keyed, count| limiter.with_quota(Quota::per_second(count)).unwrap();
    at_every_step(
        || keyed(builder(9, Algorithm::TokenBucket), 8),
        |limiter| [5, 4].map(|count| take_each(&on_plan(limiter, count), 0..1)[0]),
        |limiter| drain_each(&on_plan(limiter, 3), 0..1)[0],
        |limiter, frozen, others| {
            assert_eq!(limiter.peek(&0).remaining(), 9 - frozen[0] - frozen[1] - others)
        },
    );
}
