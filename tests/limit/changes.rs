//! Changing the quota or the algorithm of a running limiter.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use millpond::Algorithm::{LeakyBucket, SlidingCounter, TokenBucket};
use millpond::{Algorithm, ChangeError, Clock, KeyedLimiter, Limiter, ManualClock, Quota};

use crate::support::*;

const TEN: Quota = Quota::per_minute(10);

fn limiters(algorithm: Algorithm) -> (Limiter, KeyedLimiter<u64>, ManualClock) {
    let (builder, clock) = builder(algorithm, TEN);
    (builder.clone().build().unwrap(), builder.build_keyed(2).unwrap(), clock)
}

#[test]
fn a_raised_rate_leaves_a_key_in_debt_no_worse_off() {
    for (algorithm, idle) in algorithms().flat_map(|each| [0, 1, 59, 61].map(|idle| (each, idle))) {
        for raised in [Quota::per_minute(11), Quota::per_minute(1000)] {
            let (_, limiter, clock) = limiters(algorithm);
            assert!(limiter.try_acquire_n(KEY, 10).is_allowed());
            clock.advance(secs(idle));
            let before = limiter.peek_n(KEY, 10);
            limiter.set_quota(raised).unwrap();
            let after = limiter.peek_n(KEY, 10);
            assert!(after.remaining() >= before.remaining(), "{before:?}, {after:?}");
            assert!(after.retry_after() <= before.retry_after(), "{before:?}, {after:?}");
        }
    }
}

#[test]
fn a_drained_key_gets_no_new_burst_from_any_swap() {
    for (old, new) in algorithms().flat_map(|old| algorithms().map(move |new| (old, new))) {
        let (one, keyed, clock) = limiters(old);
        clock.advance(secs(70));
        assert!(one.try_acquire_n(10).is_allowed());
        for key in [0, 1, 2] {
            assert!(keyed.try_acquire_n(&key, 10).is_allowed());
        }
        one.set_algorithm(new, TEN).unwrap();
        keyed.set_algorithm(new, TEN).unwrap();
        // The last key is on an overflow budget.
        let peeks = || [one.peek(), keyed.peek(&0), keyed.peek(&1), keyed.peek(&2)];
        assert!(peeks().iter().all(|peek| !peek.is_allowed()), "{old} to {new}");
        clock.advance(secs(120));
        assert!(peeks().iter().all(|peek| peek.is_allowed() && peek.algorithm() == new));
    }
}

#[test]
fn lowering_and_raising_a_quota_forgives_nothing() {
    for (algorithm, low) in algorithms().flat_map(|each| [0, 1, 9, 50].map(|low| (each, low))) {
        let (one, keyed, _) = limiters(algorithm);
        assert!(one.try_acquire_n(10).is_allowed() && keyed.try_acquire_n(KEY, 10).is_allowed());
        for _ in 0..5 {
            one.set_quota(Quota::per_minute(low)).unwrap();
            one.set_quota(TEN).unwrap();
            keyed.set_key_quota(KEY, Quota::per_minute(low)).unwrap();
            keyed.clear_key_quota(KEY);
            assert!(
                !one.peek().is_allowed() && !keyed.peek(KEY).is_allowed(),
                "{algorithm}, {low}"
            );
        }
    }
}

#[test]
fn changes_under_traffic_never_over_admit() {
    for algorithm in algorithms().filter(|&each| each != LeakyBucket) {
        let (_, limiter, _) = limiters(algorithm);
        let admitted = on_threads(|thread| {
            passed(300, || {
                let next = [algorithm, TokenBucket][thread as usize % 2];
                limiter.set_algorithm(next, Quota::per_minute(100 + 100 * thread)).unwrap();
                limiter.try_acquire(KEY)
            })
        });
        assert!((100..=400).contains(&admitted), "{algorithm}: {admitted}");
    }
}

#[test]
fn a_key_keeps_its_own_quota_until_it_is_cleared() {
    for algorithm in algorithms() {
        let (_, limiter, clock) = limiters(algorithm);
        limiter.set_key_quota(KEY, Quota::per_minute(50)).unwrap();
        limiter.set_key_quota(&8, Quota::per_minute(0)).unwrap();
        limiter.set_quota(Quota::per_minute(20)).unwrap();
        clock.advance(secs(600));
        assert_eq!(limiter.set_key_quota(&9, TEN), Err(ChangeError::Full));
        assert!(limiter.try_acquire_n(KEY, 50).is_allowed() && !limiter.peek(&8).is_allowed());
        limiter.clear_key_quota(&8);
        assert!(limiter.peek_n(&8, 20).is_allowed() && !limiter.peek_n(&8, 21).is_allowed());
    }
}

#[test]
fn a_receipt_does_not_outlive_a_change() {
    for algorithm in algorithms() {
        let (one, keyed, _) = limiters(algorithm);
        let receipts = (one.reserve(10).unwrap(), keyed.reserve(KEY, 10).unwrap());
        one.set_quota(Quota::per_hour(10)).unwrap();
        one.set_quota(TEN).unwrap();
        keyed.set_key_quota(KEY, Quota::per_hour(10)).unwrap();
        keyed.clear_key_quota(KEY);
        one.refund(receipts.0);
        keyed.refund(KEY, receipts.1);
        assert!(!one.peek().is_allowed() && !keyed.peek(KEY).is_allowed(), "{algorithm}");
    }
}

#[test]
fn a_change_that_cannot_work_leaves_the_limiter_as_it_was() {
    let (one, keyed, clock) = limiters(TokenBucket);
    clock.advance(50 * YEAR);
    assert!(one.try_acquire_n(3).is_allowed());
    for quota in [Quota::new(1, secs(0)), Quota::per_second(u64::MAX), Quota::per_second(1 << 33)] {
        assert!(matches!(one.set_quota(quota), Err(ChangeError::Quota(_))));
        assert!(matches!(keyed.set_key_quota(KEY, quota), Err(ChangeError::Quota(_))));
    }
    assert!(one.set_algorithm(SlidingCounter, TEN.with_burst(5)).is_err());
    assert_eq!((one.quota(), one.algorithm(), one.peek().remaining()), (TEN, TokenBucket, 7));
    assert!(keyed.is_empty());
}

#[test]
fn a_long_log_that_expires_before_its_key_catches_up_is_let_go() {
    let (builder, clock) = builder(Algorithm::SlidingLog, Quota::per_second(200));
    let limiter = builder.build_keyed::<u64>(10).unwrap();
    assert_eq!(passed(200, || limiter.try_acquire(KEY)), 200);
    limiter.set_quota(Quota::per_second(300)).unwrap();
    clock.advance(secs(5));
    assert_eq!(passed(400, || limiter.try_acquire(KEY)), 300);
}

/// A key's state is moved with one reading of the clock, or a few for a log.
#[test]
fn each_change_is_linear_in_the_keys_and_leaves_no_work_to_requests() {
    struct Counting(Arc<AtomicU64>);
    impl Clock for Counting {
        fn now(&self) -> Duration {
            self.0.fetch_add(1, Relaxed);
            Duration::ZERO
        }
    }
    const KEYS: u64 = 200;
    for algorithm in [TokenBucket, Algorithm::SlidingLog] {
        let readings = Arc::<AtomicU64>::default();
        let builder =
            Limiter::builder(TEN).algorithm(algorithm).clock(Counting(Arc::clone(&readings)));
        let (one, keyed) = (builder.clone().build().unwrap(), builder.build_keyed(9999).unwrap());
        assert!((0..KEYS).all(|key| keyed.try_acquire(&key).is_allowed()));
        let readings_of = |call: &dyn Fn()| {
            readings.store(0, Relaxed);
            call();
            readings.load(Relaxed)
        };
        for count in 11..150 {
            let quota = Quota::per_minute(count);
            assert!(readings_of(&|| keyed.set_quota(quota).unwrap()) <= 3 * KEYS);
            assert!(readings_of(&|| one.set_quota(quota).unwrap()) <= 3);
        }
        assert_eq!(readings_of(&|| assert_eq!(keyed.peek(KEY).remaining(), 148)), 1);
        assert_eq!(readings_of(&|| keyed.set_quota(keyed.quota()).unwrap()), 0);
    }
}

#[test]
fn no_charge_is_lost_while_64_threads_move_keys_to_changed_quotas() {
    const KEYS: u64 = 100;
    const THREADS: u64 = 64;
    const ROUNDS: u64 = 3;
    let quota = |count| Quota::new(count, YEAR);
    let (builder, clock) = builder(Algorithm::FixedWindow, quota(999));
    let limiter = builder.build_keyed::<u64>(1000).unwrap();
    let work = |thread| {
        limiter.set_quota(quota(1000 + thread)).unwrap();
        clock.advance(secs(1));
        assert!((0..ROUNDS * KEYS).all(|call| limiter.try_acquire(&(call % KEYS)).is_allowed()));
    };
    std::thread::scope(|scope| {
        (0..THREADS).for_each(|thread| _ = scope.spawn(move || work(thread)))
    });
    let left = limiter.quota().count() - THREADS * ROUNDS;
    assert!((0..KEYS).all(|key| limiter.peek(&key).remaining() == left));
}
