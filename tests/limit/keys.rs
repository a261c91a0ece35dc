//! The keyed limiter's table: its bound, its growth and its cleaning.

use std::hash::{BuildHasherDefault, Hasher};
use std::sync::Arc;

use millpond::{Algorithm, Quota};

use crate::support::*;

#[test]
fn a_million_keys_leave_a_bounded_number_alive() {
    let (builder, clock) = builder(Algorithm::TokenBucket, Quota::per_second(10));
    let (limiter, witness) = (builder.build_keyed(1000).unwrap(), Arc::new(()));
    for number in 0..1_000_000 {
        clock.advance(ms(1) / 5);
        let _ = limiter.try_acquire(&(number, Arc::clone(&witness)));
        assert!(limiter.len() <= 1000 && Arc::strong_count(&witness) < 100_000);
    }
    drop(limiter);
    assert_eq!(Arc::strong_count(&witness), 1);
}

#[test]
fn a_flood_frees_no_throttled_key_and_leaves_no_trace() {
    for (algorithm, builder, clock) in builders(Quota::per_minute(2)) {
        let limiter = builder.build_keyed::<String>(100).unwrap();
        assert!(limiter.peek("mallory").reset_after().is_zero() && limiter.is_empty());
        assert!(limiter.try_acquire_n("mallory", 2).is_allowed());
        for number in 0..1000 {
            let _ = limiter.try_acquire(&format!("flood {number}"));
        }
        let decision = limiter.try_acquire("mallory");
        assert!(!decision.is_allowed() && !decision.is_overflow(), "{algorithm}");
        assert_eq!(limiter.len(), 100);

        clock.advance(secs(120));
        for number in 0..50 {
            let decision = limiter.try_acquire(&format!("guest {number}"));
            assert!(decision.is_allowed() && !decision.is_overflow(), "{algorithm}, {number}");
        }
    }
}

#[test]
fn a_drained_flood_gives_every_place_back() {
    for (algorithm, builder, clock) in builders(Quota::per_minute(2)) {
        let limiter = builder.build_keyed::<u32>(2000).unwrap();
        for keys in [0..2000, 2000..4000, 4000..6000] {
            let overflowed = keys.filter(|key| limiter.try_acquire(key).is_overflow()).count();
            assert!(overflowed <= 2, "{algorithm}: {overflowed}");
            clock.advance(secs(120));
        }
    }
}

#[test]
fn threads_lose_no_debt_while_the_table_grows_and_reclaims() {
    for (algorithm, builder, clock) in builders(Quota::per_minute(2)) {
        let limiter = builder.build_keyed::<String>(usize::MAX).unwrap();
        for round in 0..3 {
            let admitted = on_threads(|_| {
                let keys = (400 * round..400 * round + 800).map(|number| format!("key {number}"));
                keys.filter(|key| limiter.try_acquire(key.as_str()).is_allowed()).count() as u64
            });
            assert_eq!(admitted, 800 * at_once(algorithm, 2), "{algorithm}");
            clock.advance(secs(600));
        }
        assert!(limiter.len() < 1600, "{algorithm} reclaimed nothing");
    }
}

#[derive(Default)]
struct SameHash;

impl Hasher for SameHash {
    fn write(&mut self, _bytes: &[u8]) {}

    fn finish(&self) -> u64 {
        1
    }
}

#[test]
fn keys_with_equal_hashes_stay_apart() {
    for (algorithm, builder, clock) in builders(Quota::per_minute(2)) {
        let hasher = BuildHasherDefault::<SameHash>::default();
        let limiter = builder.hasher(hasher).build_keyed::<u64>(1000).unwrap();
        for _ in 0..2 {
            let admitted =
                on_threads(|_| (0..60).map(|key| passed(1, || limiter.try_acquire(&key))).sum());
            assert_eq!(admitted, 60 * at_once(algorithm, 2), "{algorithm}");
            clock.advance(secs(600));
        }
    }
}
