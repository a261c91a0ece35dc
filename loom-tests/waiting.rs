//! Waiters for tokens. The clock stands still, so only a wake-up can end a wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Wake, Waker};
use std::time::Duration;

use super::fixtures::Stopped;
use super::race::{SHALLOW, model, race};
use crate::limit::wait::Wait;
use crate::{Algorithm, Composite, Limiter, LimiterBuilder, Quota, RateLimit, WaitError};

/// Notes a wake-up, and orders nothing.
#[derive(Default)]
pub(super) struct Woken(AtomicBool);

impl Woken {
    pub(super) fn take(&self) -> bool {
        self.0.swap(false, Relaxed)
    }
}

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

struct Caller {
    wait: Wait,
    woken: Arc<Woken>,
    outcome: Result<Option<Duration>, WaitError>,
}

impl Caller {
    fn arrive(limiter: &impl RateLimit, cost: u64) -> Self {
        let (mut wait, woken) = (Wait::new(cost, Duration::MAX), Arc::<Woken>::default());
        let outcome = wait.advance(limiter, &(), &Waker::from(Arc::clone(&woken)));
        Self { wait, woken, outcome }
    }

    fn ends_served(mut self, limiter: &impl RateLimit) -> bool {
        self.outcome == Ok(None)
            || (self.woken.take() && self.wait.advance(limiter, &(), Waker::noop()) == Ok(None))
    }
}

fn builder(count: u64) -> LimiterBuilder {
    Limiter::builder(Quota::per_second(count)).clock(Stopped)
}

#[test]
fn a_waiter_that_joins_during_a_refund_is_served() {
    for algorithm in [Algorithm::TokenBucket, Algorithm::FixedWindow] {
        model(SHALLOW, move || {
            let limiter = builder(1).algorithm(algorithm).build().unwrap();
            let receipt = limiter.reserve(1).unwrap();
            let (caller, ()) = race(
                &limiter,
                |limiter| Caller::arrive(limiter, 1),
                |limiter| limiter.refund(receipt),
            );
            assert!(caller.ends_served(&limiter));
        });
    }
}

#[test]
fn a_waiter_that_joins_during_a_change_of_quota_is_served() {
    model(SHALLOW, || {
        let limiter = builder(1).build().unwrap();
        assert!(limiter.try_acquire().is_allowed());
        let (caller, ()) = race(
            &limiter,
            |limiter| Caller::arrive(limiter, 1),
            |limiter| limiter.set_quota(Quota::per_second(2)).unwrap(),
        );
        assert!(caller.ends_served(&limiter));
    });
}

#[test]
fn a_turn_that_is_given_up_goes_to_a_waiter_that_is_joining() {
    model(SHALLOW, || {
        let limiter = builder(2).build().unwrap();
        assert!(limiter.try_acquire().is_allowed());
        let first = Caller::arrive(&limiter, 2);
        let (second, ()) = race(&limiter, |limiter| Caller::arrive(limiter, 1), |_| drop(first));
        assert!(second.ends_served(&limiter));
    });
}

#[test]
fn a_compositions_waiter_follows_one_that_leaves() {
    model(SHALLOW, || {
        let [loose, tight] = [9, 2].map(|count| builder(count).build().unwrap());
        assert!(tight.try_acquire().is_allowed());
        let first = Caller::arrive(&tight, 2);
        let both: Composite = Composite::new().limit("loose", loose).limit("tight", tight);
        let (second, ()) = race(&both, |both| Caller::arrive(both, 1), |_| drop(first));
        assert!(second.ends_served(&both));
    });
}

#[test]
fn a_queue_never_holds_more_than_its_bound() {
    for already_waiting in [0, 1] {
        model(SHALLOW, move || {
            let limiter = builder(1).max_waiters(already_waiting + 1).build().unwrap();
            assert!(limiter.try_acquire().is_allowed());
            let arrive = |limiter: &Limiter| Caller::arrive(limiter, 1);
            let _earlier: Vec<_> = (0..already_waiting).map(|_| arrive(&limiter)).collect();
            let (first, second) = race(&limiter, arrive, arrive);
            assert_ne!(first.outcome.is_ok(), second.outcome.is_ok());
        });
    }
}
