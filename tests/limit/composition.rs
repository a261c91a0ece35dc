//! Several limits, all or nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use millpond::Algorithm::{FixedWindow, SlidingLog, TokenBucket};
use millpond::{Composite, Quota};

use crate::support::*;

#[test]
fn a_denied_user_takes_nothing_from_the_global_limit() {
    for (_, per_user, _) in builders(Quota::per_minute(1)) {
        for user_is_first in [true, false] {
            let user = per_user.clone().build_keyed::<u64>(10).unwrap();
            let (global, _) = single(FixedWindow, Quota::per_minute(10));
            let limits = match user_is_first {
                true => Composite::new().limit("user", user).limit("global", global.clone()),
                false => Composite::new().limit("global", global.clone()).limit("user", user),
            };
            assert_eq!(passed(20, || limits.try_acquire(KEY).decision()), 1);
            assert_eq!((limits.peek(KEY).limit(), global.peek().remaining()), (Some("user"), 9));
        }
    }
}

#[test]
fn the_longest_wait_binds_and_a_receipt_covers_every_limit() {
    let limits = Composite::<()>::new()
        .limit("second", single(TokenBucket, Quota::per_second(4)).0)
        .limit("day", single(SlidingLog, Quota::per_day(5)).0);
    let receipt = limits.reserve(&(), 4).unwrap();
    let binding = |cost| {
        let answer = limits.try_acquire_n(&(), cost);
        (answer.limit().unwrap(), answer.decision().retry_after())
    };
    assert_eq!(binding(1), ("second", Some(ms(250))));
    assert_eq!(binding(2), ("day", Some(secs(86_400))));
    assert_eq!(binding(5), ("second", None));
    assert_eq!(limits.reserve(&(), 2).unwrap_err().limit(), Some("day"));
    limits.refund(&(), receipt);
    assert!(limits.try_acquire_n(&(), 4).is_allowed());
    assert!(Composite::new().try_acquire_n(&(), u64::MAX).is_allowed());
}

/// One limiter is both limits, under keys with one hash. The first key's last token goes to a rival
/// at each of the moments at which the composition asks for a cost.
#[test]
fn a_lost_race_is_rolled_back_to_its_own_key_and_counted_once() {
    let (keys, mut rollbacks) = ([0, 1].map(Colliding), 0);
    for (algorithm, builder, _) in builders(Quota::per_hour(1)) {
        for (moment, is_known, wants_receipt) in (0..24).map(|n| (n / 4, n & 1 > 0, n & 2 > 0)) {
            let limiter = builder.clone().stats().build_keyed::<Colliding>(10).unwrap();
            for key in keys.iter().filter(|_| is_known) {
                limiter.refund(key, limiter.reserve(key, 1).unwrap());
            }
            let before = limiter.stats().unwrap().allowed();
            let (rival, moments) = (limiter.clone(), Arc::new(AtomicU64::new(0)));
            let cost = move |_: &[Colliding; 2]| {
                if moments.fetch_add(1, Relaxed) == moment && rival.peek(&keys[0]).is_allowed() {
                    rival.charge(&keys[0], 1);
                }
                1
            };
            let limits = Composite::<[Colliding; 2]>::new()
                .limit_by("first", limiter.clone(), |keys| &keys[0])
                .cost(cost.clone())
                .limit_by("second", limiter.clone(), |keys| &keys[1])
                .cost(cost);
            let is_allowed = match wants_receipt {
                true => limits.reserve(&keys, 1).is_ok(),
                false => limits.try_acquire(&keys).is_allowed(),
            };
            let stats = limiter.stats().unwrap();
            let (allowed, case) = (stats.allowed() - before, format!("{algorithm} at {moment}"));
            let left = keys.map(|key| limiter.peek(&key).remaining());
            assert_eq!(left, [0, u64::from(!is_allowed)], "{case}");
            assert!(allowed + stats.denied() <= 2, "{case}: {stats:?}");
            rollbacks += u64::from(!is_allowed) * allowed;
        }
    }
    assert!(rollbacks >= 24, "{rollbacks}");
}

#[test]
fn a_limit_that_is_named_twice_counts_a_request_once_for_each() {
    for (algorithm, builder, _) in builders(Quota::per_hour(1)) {
        let limiter = builder.lockout(secs(60)).stats().build().unwrap();
        let limits = Composite::new().limit("a", limiter.clone()).limit("b", limiter.clone());
        assert!(!limits.try_acquire(&()).is_allowed());
        let stats = limiter.stats().unwrap();
        assert_eq!((stats.allowed(), stats.denied()), (1, 1), "{algorithm}");
    }
}

#[test]
fn the_answer_is_that_of_the_request_and_not_of_its_check() {
    let (log, clock) = single(SlidingLog, Quota::per_second(100));
    assert!(log.try_acquire_n(99).is_allowed());
    // The second limit is asked for its cost as it is looked up, and again after the first's check.
    let calls = AtomicU64::new(0);
    let limits = Composite::new()
        .limit("first", log)
        .limit("second", single(SlidingLog, Quota::per_second(50)).0)
        .cost(move |()| {
            clock.advance(secs(calls.fetch_add(1, Relaxed)));
            1
        });
    let answer = limits.try_acquire(&());
    assert_eq!((answer.limit(), answer.decision().remaining()), (Some("second"), 49));
}

#[test]
fn racing_threads_are_charged_only_for_what_passed() {
    for (_, global, _) in builders(Quota::per_hour(500)) {
        let users = builder(TokenBucket, Quota::per_hour(200)).0.build_keyed::<u64>(9).unwrap();
        let global = global.build().unwrap();
        let limits = Composite::new().limit("user", users.clone()).limit("all", global.clone());
        let admitted = on_threads(|user| {
            let mine = passed(300, || limits.try_acquire(&user).decision());
            assert_eq!(users.peek(&user).remaining(), 200 - mine);
            mine
        });
        assert_eq!(admitted, at_once(global.algorithm(), 500));
    }
}

#[test]
fn the_trait_hides_no_method_of_a_limiter_in_an_arc() {
    let limiter = std::sync::Arc::new(single(TokenBucket, Quota::per_second(1)).0);
    let limits = std::sync::Arc::new(Composite::new().limit("only", (*limiter).clone()));
    assert!(limiter.try_acquire().is_allowed());
    assert_eq!(limits.try_acquire(&()).limit(), Some("only"));
}
