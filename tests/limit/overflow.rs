//! Keys that do not fit.

use millpond::{Clock, Overflow, Quota};

use crate::model::is_within_bound;
use crate::support::*;

#[test]
fn no_key_exceeds_its_quota_as_it_moves_between_entries_and_budgets() {
    let (quota, mut rng) = (Quota::per_second(6), fastrand::Rng::with_seed(7));
    for budgets in [1, 2, 5, 64] {
        for (algorithm, builder, clock) in builders(quota) {
            let limiter =
                builder.overflow(Overflow::Share(budgets)).build_keyed::<usize>(2).unwrap();
            let (mut admitted, mut overflowed) = (vec![Vec::new(); 6], 0);
            for step in 0..3000 {
                clock.advance(ms([0, rng.u64(..150)][rng.usize(..2)]));
                // The busy keys change, so that entries fall idle and change hands.
                let (key, cost) = ((step / 60 + rng.usize(..3)) % 6, rng.u64(1..4));
                let Ok(receipt) = limiter.reserve(&key, cost) else { continue };
                overflowed += u32::from(receipt.decision().is_overflow());
                if rng.u8(..8) == 0 {
                    limiter.refund(&key, receipt);
                } else {
                    admitted[key].push((clock.now(), cost));
                }
            }
            assert!(overflowed > 10, "{algorithm}");
            assert!(
                admitted.iter().all(|key| is_within_bound(algorithm, quota, key)),
                "{algorithm}"
            );
        }
    }
}

#[test]
fn threads_racing_for_the_last_entries_get_no_key_two_quotas() {
    for (algorithm, builder, _) in (0..10).flat_map(|_| builders(Quota::per_hour(20))) {
        let limiter = builder.overflow(Overflow::Share(4)).build_keyed::<u64>(1).unwrap();
        let admitted = on_threads(|thread| {
            let _ = limiter.try_acquire(&(thread + 100));
            limiter.reset(&(thread + 100));
            passed(20, || limiter.try_acquire(KEY))
        });
        assert!(admitted <= at_once(algorithm, 20), "{algorithm}: {admitted}");
    }
}

#[test]
fn a_shared_budget_is_never_reset_or_refunded() {
    for (_, builder, _) in builders(Quota::per_hour(3)) {
        let limiter = builder.overflow(Overflow::Share(1)).build_keyed::<u64>(0).unwrap();
        limiter.refund(KEY, limiter.reserve(KEY, 3).unwrap());
        limiter.reset(KEY);
        let decision = limiter.try_acquire(&8);
        assert!(!decision.is_allowed() && decision.is_overflow() && limiter.is_empty());
    }
}

#[test]
fn overflow_can_be_let_through() {
    for (_, builder, _) in builders(Quota::per_hour(1)) {
        let limiter = builder.overflow(Overflow::Allow).build_keyed::<u64>(1).unwrap();
        assert_eq!([1, 2].map(|key| passed(9, || limiter.try_acquire(&key))), [1, 9]);
        assert!(!limiter.try_acquire_n(&2, 2).is_allowed());
    }
}

#[test]
fn the_sizing_rule_serves_newcomers_in_a_flood() {
    const NEW_KEYS_A_SECOND: u32 = 1000;
    let denied = |budgets| {
        let (builder, clock) = builder(millpond::Algorithm::TokenBucket, Quota::per_minute(20));
        let limiter = builder.overflow(Overflow::Share(budgets)).build_keyed::<u32>(10).unwrap();
        let is_denied = |key: &u32| {
            clock.advance(secs(1) / NEW_KEYS_A_SECOND);
            !limiter.try_acquire(key).is_allowed()
        };
        (0..100 * NEW_KEYS_A_SECOND).filter(is_denied).count()
    };
    // 2.5 × 1,000 × 60 / 20
    assert_eq!(denied(7500), 0);
    assert!(denied(750) > 10_000);
}

#[test]
fn by_default_a_flood_leaves_nearly_all_newcomers_served() {
    let (builder, clock) = builder(millpond::Algorithm::TokenBucket, Quota::per_hour(5));
    let limiter = builder.build_keyed::<u32>(100_000).unwrap();
    let is_served = |key: &u32| {
        clock.advance(secs(1) / 400);
        limiter.try_acquire(key).is_allowed()
    };
    let hour = 400 * 3600;
    let served = [0..hour, hour..hour + hour / 4].map(|keys| keys.filter(is_served).count() as u32);
    assert!(served[1] >= hour / 4 * 95 / 100, "{served:?}");
}

/// The key gets an entry while its budget holds a stranger's debt.
#[test]
fn what_strangers_spent_locks_nobody_out() {
    for (algorithm, builder, clock) in builders(Quota::new(3, secs(600))) {
        let builder = builder.lockout(secs(1800)).overflow(Overflow::Share(1));
        let limiter = builder.clone().build_keyed::<u64>(1).unwrap();
        assert!(limiter.try_acquire(&1).is_allowed());
        assert!(limiter.try_acquire_n(&2, 2).is_overflow());
        limiter.reset(&1);
        limiter.charge(KEY, 1);
        #[cfg(feature = "serde")]
        let limiter = {
            let restarted = builder.build_keyed::<u64>(1).unwrap();
            restarted.restore(limiter.snapshot()).unwrap();
            assert!(!limiter.try_acquire(KEY).is_locked_out(), "{algorithm}");
            restarted
        };
        let denial = limiter.try_acquire(KEY);
        assert!(!denial.is_allowed() && !denial.is_overflow() && !denial.is_locked_out());

        // Once that debt has aged out, the key answers for itself.
        clock.advance(secs(1200));
        assert!(limiter.try_acquire_n(KEY, 3).is_allowed(), "{algorithm}");
        assert!(limiter.try_acquire(KEY).is_locked_out(), "{algorithm}");
    }
}

#[test]
fn a_flood_of_keys_that_come_once_locks_no_later_key_out() {
    let (builder, clock) = builder(millpond::Algorithm::SlidingLog, Quota::new(3, secs(600)));
    let limiter = builder.lockout(secs(1800)).build_keyed::<u32>(100_000).unwrap();
    let overflowed = (0..130_000).filter(|key| limiter.try_acquire(key).is_overflow()).count();
    assert_eq!(overflowed, 30_000);
    clock.advance(secs(600));
    for key in 130_000..131_000 {
        assert!((0..3).all(|_| !limiter.try_acquire(&key).is_locked_out()), "{key}");
    }
}
