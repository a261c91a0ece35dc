//! The striped bucket.

use super::fixtures::{ModelClock, SECOND};
use super::limiter::builder;
use super::race::{DEEP, model, race};
use crate::{Algorithm, StripedLimiter};

fn striped(count: u64) -> (StripedLimiter, ModelClock) {
    let (builder, clock) = builder(count, Algorithm::TokenBucket);
    (builder.build_striped().unwrap(), clock)
}

fn take(limiter: &StripedLimiter, times: usize) -> usize {
    (0..times).filter(|_| limiter.try_acquire().is_allowed()).count()
}

#[test]
fn a_thread_takes_from_another_stripe_before_it_denies() {
    model(DEEP, || {
        let (limiter, _) = striped(4);
        let taken = race(&limiter, |limiter| take(limiter, 3), |limiter| take(limiter, 1));
        assert_eq!((taken, take(&limiter, 1)), ((3, 1), 0));
    });
}

#[test]
fn a_batch_is_paid_for_after_the_refill() {
    model(DEEP, || {
        let (limiter, clock) = striped(8);
        take(&limiter, 1);
        let (early, late) = race(
            &limiter,
            |limiter| limiter.peek().remaining(),
            |limiter| {
                clock.advance(10 * SECOND);
                take(limiter, 2)
            },
        );
        assert!(early <= 8);
        assert_eq!(late + take(&limiter, 9), 8);
    });
}

#[test]
fn a_cost_gathered_from_two_stripes_is_all_or_nothing() {
    model(DEEP, || {
        let (limiter, _) = striped(4);
        let (gathered, single) = race(
            &limiter,
            |limiter| limiter.try_acquire_n(4).is_allowed(),
            |limiter| take(limiter, 1),
        );
        assert_eq!(4 * usize::from(gathered) + single + take(&limiter, 5), 4);
    });
}

#[test]
fn a_refund_races_a_batch() {
    model(DEEP, || {
        let (limiter, _) = striped(8);
        let receipt = limiter.reserve(1).unwrap();
        let ((), taken) =
            race(&limiter, |limiter| limiter.refund(receipt), |limiter| take(limiter, 5));
        assert_eq!((taken, take(&limiter, 4)), (5, 3));
    });
}
