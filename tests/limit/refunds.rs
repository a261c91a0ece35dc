//! Giving charges back.

use millpond::Algorithm::{FirstHitWindow, FixedWindow, SlidingCounter, SlidingLog, TokenBucket};
use millpond::{Algorithm, Clock, Quota, RateLimit};

use crate::model::{Answer, Model, is_within_bound};
use crate::support::*;

const WINDOWS: [Algorithm; 4] = [FixedWindow, FirstHitWindow, SlidingLog, SlidingCounter];

#[test]
fn a_prompt_refund_gives_everything_back() {
    for algorithm in algorithms() {
        for (limiter, clock) in shapes(algorithm, Quota::per_minute(10)) {
            clock.advance(ms(61_234));
            let before = Answer::from(limiter.peek(KEY));
            for _ in 0..30 {
                limiter.refund(KEY, limiter.reserve(KEY, 7).unwrap());
                assert_eq!(Answer::from(limiter.peek(KEY)), before, "{limiter:?}");
            }
        }
    }
}

#[test]
fn a_refund_after_its_window_gives_nothing() {
    for algorithm in WINDOWS {
        for (limiter, clock) in shapes(algorithm, Quota::per_minute(10)) {
            let receipt = limiter.reserve(KEY, 1).unwrap();
            clock.advance(limiter.peek(KEY).reset_after());
            assert!(limiter.try_acquire_n(KEY, 10).is_allowed());
            let drained = Answer::from(limiter.peek(KEY));
            limiter.refund(KEY, receipt);
            assert_eq!(Answer::from(limiter.try_acquire(KEY)), drained, "{limiter:?}");
        }
    }
}

#[test]
fn a_bucket_gives_back_all_whatever_has_refilled() {
    for (limiter, clock) in shapes(TokenBucket, Quota::per_second(1).with_burst(10)) {
        let receipt = limiter.reserve(KEY, 6).unwrap();
        assert!(limiter.try_acquire_n(KEY, 4).is_allowed());
        clock.advance(secs(2));
        limiter.refund(KEY, receipt);
        assert_eq!(limiter.peek(KEY).remaining(), 2 + 6);
    }
}

#[test]
fn settling_returns_a_surplus_and_takes_a_shortfall() {
    for algorithm in [TokenBucket, FixedWindow, FirstHitWindow, SlidingLog, SlidingCounter] {
        for (limiter, _) in shapes(algorithm, Quota::per_hour(100)) {
            for (actual, remaining) in [(12, 88), (50, 38), (u64::MAX, 0)] {
                let receipt = limiter.reserve(KEY, 30).unwrap();
                assert_eq!(limiter.settle(KEY, receipt, actual), 0);
                assert_eq!(limiter.peek(KEY).remaining(), remaining, "{limiter:?}");
            }
        }
    }
}

#[test]
fn a_receipt_is_good_only_for_its_limiter_and_key_until_a_reset() {
    for (algorithm, builder, _) in builders(Quota::per_hour(1)) {
        let [limiter, other] = [(); 2].map(|()| builder.clone().build_keyed::<u64>(9).unwrap());
        let [first, second, third] = [1, 2, 3].map(|key| limiter.reserve(&key, 1).unwrap());
        assert!(other.try_acquire(&1).is_allowed());
        other.refund(&1, first);
        limiter.refund(&1, second);
        limiter.reset(&3);
        assert!(limiter.try_acquire(&3).is_allowed());
        limiter.refund(&3, third);
        let peeks = [other.peek(&1), limiter.peek(&1), limiter.peek(&2), limiter.peek(&3)];
        assert!(!peeks.iter().any(|peek| peek.is_allowed()), "{algorithm}");
    }
}

#[test]
fn what_a_window_keeps_after_refunds_never_exceeds_its_quota() {
    let quota = Quota::per_second(10);
    for (algorithm, seed) in WINDOWS.into_iter().cycle().zip(0..40) {
        for (limiter, clock) in shapes(algorithm, quota) {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut kept, mut open) = (Vec::new(), Vec::new());
            for _ in 0..300 {
                clock.advance(ms([0, rng.u64(..200)][rng.usize(..2)]));
                if let Ok(receipt) = limiter.reserve(KEY, rng.u64(1..6)) {
                    kept.push((clock.now(), receipt.cost()));
                    open.push((kept.len() - 1, receipt));
                }
                if !open.is_empty() && rng.u8(..3) == 0 {
                    let (index, receipt) =
                        open.remove(rng.usize(open.len().saturating_sub(4)..open.len()));
                    kept[index].1 = rng.u64(..=receipt.cost());
                    limiter.settle(KEY, receipt, kept[index].1);
                }
            }
            assert!(
                kept.len() > 30 && is_within_bound(algorithm, quota, &kept),
                "{limiter:?}, {seed}"
            );
        }
    }
}

#[test]
fn threads_that_refund_leave_exactly_the_rest() {
    for algorithm in [TokenBucket, FixedWindow, FirstHitWindow, SlidingLog, SlidingCounter] {
        for (limiter, _) in shapes(algorithm, Quota::per_hour(100)) {
            let kept = on_threads(|_| {
                (0..200).for_each(|_| limiter.refund(KEY, limiter.reserve(KEY, 2).unwrap()));
                passed(10, || limiter.try_acquire(KEY))
            });
            assert_eq!((kept, limiter.peek(KEY).remaining()), (40, 60), "{limiter:?}");
        }
    }
}

#[test]
fn a_log_that_is_refunded_in_any_order_answers_as_the_model_does() {
    let (quota, mut rng) = (Quota::per_second(60), fastrand::Rng::with_seed(13));
    for (limiter, clock) in shapes(SlidingLog, quota) {
        let (mut model, mut open) = (Model::new(SlidingLog, quota), Vec::new());
        for _ in 0..2000 {
            clock.advance(ms([0, rng.u64(..60)][rng.usize(..2)]));
            let cost = rng.u64(1..6);
            let reserved = limiter.reserve(KEY, cost);
            let decision = reserved.as_ref().map_or_else(|denial| *denial, |it| it.decision());
            assert_eq!(Answer::from(decision), model.take(clock.now(), cost));
            open.extend(reserved.map(|receipt| (clock.now(), receipt)));
            if open.len() > 20 && rng.bool() {
                let (time, receipt) = open.remove(rng.usize(open.len() - 20..open.len()));
                let actual = rng.u64(..receipt.cost());
                model.refund_at(clock.now(), time, 0, receipt.cost() - actual);
                limiter.settle(KEY, receipt, actual);
            }
        }
    }
}

/// Each call is open for a few steps. The span runs from one step to any later one.
#[test]
fn a_bucket_keeps_to_its_bound_over_every_short_span() {
    let quota = Quota::per_second(10).with_burst(20);
    for ((limiter, clock), seed) in shapes(TokenBucket, quota).zip(0..) {
        let (mut rng, mut open) = (fastrand::Rng::with_seed(seed), Vec::new());
        // Each call has its first step, its last, its estimate and its actual cost.
        let mut calls: Vec<[u64; 4]> = Vec::new();
        for step in 0..200 {
            clock.advance(ms(100));
            for (_, receipt, actual) in open.extract_if(.., |it: &mut (u64, _, _)| it.0 == step) {
                limiter.settle(KEY, receipt, actual);
            }
            while let Ok(receipt) = limiter.reserve(KEY, rng.u64(1..8)) {
                let (end, actual) = (step + rng.u64(1..30), rng.u64(..9));
                calls.push([step, end, receipt.cost(), actual]);
                open.push((end, receipt, actual));
            }
        }
        for (from, to) in (0..200).flat_map(|from| (from..200).step_by(7).map(move |to| (from, to)))
        {
            let (mut used, mut bound) = (0, 20 + (to - from));
            let last = calls.iter().map(|call| call[0]).filter(|&start| start <= to).max().unwrap();
            for &[start, end, estimate, actual] in &calls {
                let is_within = (from..=to).contains(&start);
                used += if is_within { actual } else { 0 };
                bound += if start < from && end >= from { estimate } else { 0 };
                bound += if is_within && end > last { actual.saturating_sub(estimate) } else { 0 };
            }
            assert!(used <= bound, "{limiter:?}, steps {from} to {to}: {used} of {bound}");
        }
    }
}
