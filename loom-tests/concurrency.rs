//! Caps on work in flight.

#![allow(unsafe_code)]

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use loom::cell::UnsafeCell;

use super::race::{DEEP, SHALLOW, USUAL, model, race};
use super::waiting::Woken;
use crate::{AcquirePermit, ConcurrencyLimiter, KeyedConcurrencyLimiter, Permit};

type FixedKeys = KeyedConcurrencyLimiter<u8, foldhash::quality::FixedState>;

fn keyed(limit: u64, max_keys: usize) -> FixedKeys {
    FixedKeys::with_hasher(limit, max_keys, Default::default())
}

struct Task {
    future: AcquirePermit,
    woken: Arc<Woken>,
    permit: Option<Permit>,
}

impl Task {
    fn start(future: AcquirePermit) -> Self {
        let mut task = Self { future, woken: Arc::default(), permit: None };
        task.poll();
        task
    }

    fn poll(&mut self) {
        let waker = Waker::from(Arc::clone(&self.woken));
        if let Poll::Ready(end) = Pin::new(&mut self.future).poll(&mut Context::from_waker(&waker))
        {
            self.permit = end.ok();
        }
    }

    fn is_served(&mut self) -> bool {
        while self.permit.is_none() && self.woken.take() {
            self.poll();
        }
        self.permit.is_some()
    }
}

/// Writes to `data` if there is a permit, which is then the only one.
fn work(permit: Option<Permit>, data: &UnsafeCell<u8>) {
    if let Some(_permit) = permit {
        // SAFETY: loom fails the model on any unsynchronised access.
        data.with_mut(|data| unsafe { *data += 1 });
    }
}

#[test]
fn a_limit_of_one_excludes_and_orders_its_holders() {
    model(DEEP, || {
        let data = UnsafeCell::new(0);
        let call = |limiter: &ConcurrencyLimiter| work(limiter.try_acquire(), &data);
        race(&ConcurrencyLimiter::new(1), call, call);
    });
}

#[test]
fn a_lowered_limit_holds_against_a_caller_that_read_the_old_one() {
    model(DEEP, || {
        let limiter = ConcurrencyLimiter::new(2);
        let held = limiter.try_acquire();
        let (stale, fresh) = race(&limiter, ConcurrencyLimiter::try_acquire, |limiter| {
            drop(held);
            limiter.set_limit(1);
            limiter.try_acquire()
        });
        assert!(stale.is_none() || fresh.is_none());
    });
}

#[test]
fn a_lowered_limit_holds_against_a_new_key_that_read_the_old_one() {
    model(SHALLOW, || {
        let (stale, in_flight) = race(
            &keyed(1, 2),
            |limiter| limiter.try_acquire(&1),
            |limiter| {
                limiter.set_limit(0);
                limiter.in_flight(&1)
            },
        );
        assert!(stale.is_none() || in_flight == 1);
    });
}

#[test]
fn a_waiter_that_joins_during_a_release_is_served() {
    model(USUAL, || {
        let limiter = ConcurrencyLimiter::new(1);
        let held = limiter.try_acquire();
        let (mut task, ()) =
            race(&limiter, |limiter| Task::start(limiter.acquire_async()), |_| drop(held));
        assert!(task.is_served());
    });
}

#[test]
fn a_waiter_that_joins_as_the_limit_rises_is_served() {
    model(SHALLOW, || {
        let limiter = ConcurrencyLimiter::new(1);
        let _held = limiter.try_acquire();
        let (mut task, ()) = race(
            &limiter,
            |limiter| Task::start(limiter.acquire_async()),
            |limiter| limiter.set_limit(2),
        );
        assert!(task.is_served());
    });
}

#[test]
fn a_waiter_that_is_cancelled_during_a_release_passes_its_turn_on() {
    model(SHALLOW, || {
        let limiter = ConcurrencyLimiter::new(1);
        let held = limiter.try_acquire();
        let [first, mut second] = [(); 2].map(|()| Task::start(limiter.acquire_async()));
        race(&limiter, |_| drop(first), |_| drop(held));
        assert!(second.is_served());
    });
}

#[test]
fn a_waiter_whose_places_counted_twice_calls_the_next() {
    model(SHALLOW, || {
        let limiter = ConcurrencyLimiter::new(2);
        let [early, late] = [(); 2].map(|()| limiter.try_acquire());
        let [mut first, mut second] = [(); 2].map(|()| Task::start(limiter.acquire_async()));
        drop(early);
        let (first, ()) =
            race(&limiter, move |_| first.is_served().then_some(first), |_| drop(late));
        assert!(first.is_some() && second.is_served());
    });
}

#[test]
fn a_key_that_comes_and_goes_has_one_holder_at_a_time() {
    model(SHALLOW, || {
        let (limiter, data) = (keyed(1, 2), UnsafeCell::new(0));
        let call = |limiter: &FixedKeys| work(limiter.try_acquire(&1), &data);
        race(&limiter, call, call);
        assert!(limiter.is_empty());
    });
}

#[test]
fn a_permit_that_is_taken_as_the_last_is_dropped_stays_counted() {
    model(USUAL, || {
        let limiter = keyed(2, 2);
        let held = limiter.try_acquire(&1);
        let (permit, ()) = race(&limiter, |limiter| limiter.try_acquire(&1), |_| drop(held));
        assert_eq!((permit.is_some(), limiter.in_flight(&1), limiter.len()), (true, 1, 1));
    });
}

#[test]
fn one_of_two_new_keys_gets_the_last_room() {
    model(SHALLOW, || {
        let limiter = keyed(1, 1);
        let (one, two) = race(&limiter, |all| all.try_acquire(&1), |all| all.try_acquire(&2));
        assert_ne!(one.is_some(), two.is_some());
    });
}
