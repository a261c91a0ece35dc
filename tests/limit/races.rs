//! A thread that reads the time and then sleeps, played by a clock that runs the others' calls.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use millpond::{Algorithm, Clock, Limiter, ManualClock, Overflow, Quota, RateLimit};

use crate::model::is_within_bound;
use crate::support::*;

type Meanwhile = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct SleepyClock {
    time: ManualClock,
    /// After how many more readings the reader sleeps, and what happens meanwhile.
    nap: Mutex<Option<(u32, Meanwhile)>>,
}

impl Clock for SleepyClock {
    fn now(&self) -> Duration {
        let (now, nap) = (self.time.now(), self.nap.lock().unwrap().take());
        match nap {
            Some((0, meanwhile)) => meanwhile(),
            later => *self.nap.lock().unwrap() = later.map(|(readings, run)| (readings - 1, run)),
        }
        now
    }
}

const QUOTA: Quota = Quota::per_minute(3);

/// A request sleeps at one of its readings of the clock, while `others` run five minutes later.
/// Gives whether it passed, and how many more pass afterwards.
fn sleep_through(
    clock: &Arc<SleepyClock>,
    limiter: &Arc<AnyLimiter>,
    reading: u32,
    others: impl FnOnce(&AnyLimiter) + Send + 'static,
) -> Option<(bool, u64)> {
    let (time, shared) = (clock.time.clone(), Arc::clone(limiter));
    let meanwhile = move || {
        time.advance(secs(300));
        others(&shared);
    };
    *clock.nap.lock().unwrap() = Some((reading, Box::new(meanwhile)));
    let is_allowed = limiter.try_acquire(KEY).is_allowed();
    let has_slept = clock.nap.lock().unwrap().take().is_none();
    has_slept.then(|| (is_allowed, passed(9, || limiter.try_acquire(KEY))))
}

fn sleepy(algorithm: Algorithm) -> (millpond::LimiterBuilder, Arc<SleepyClock>) {
    let clock = Arc::new(SleepyClock::default());
    (Limiter::builder(QUOTA).algorithm(algorithm).clock(Arc::clone(&clock)), clock)
}

#[test]
fn stale_time_gives_no_extra_tokens_and_no_false_denial() {
    for (algorithm, shape) in algorithms().flat_map(|each| Shape::ALL.map(|shape| (each, shape))) {
        for (reading, taken) in (0..9).flat_map(|reading| [(reading, 1), (reading, 3)]) {
            let clock = Arc::new(SleepyClock::default());
            let limiter = Arc::new(shape.build(algorithm, QUOTA, Arc::clone(&clock)));
            let others =
                move |limiter: &AnyLimiter| assert!(limiter.try_acquire_n(KEY, taken).is_allowed());
            let Some((is_allowed, after)) = sleep_through(&clock, &limiter, reading, others) else {
                assert!(reading > 0);
                continue;
            };
            let left = at_once(algorithm, 3).saturating_sub(taken);
            assert_eq!(u64::from(is_allowed) + after, left, "{algorithm}, {shape:?}, {reading}");
            assert_eq!(is_allowed, left > 0, "{algorithm}, {shape:?}, {reading}");
        }
    }
}

#[test]
fn a_sleeper_whose_entry_is_reclaimed_reopens_nothing() {
    for (algorithm, reading) in algorithms().flat_map(|each| (0..9).map(move |at| (each, at))) {
        for is_changed in [false, true] {
            let (builder, clock) = sleepy(algorithm);
            let keyed = builder.overflow(Overflow::Share(1)).build_keyed::<u64>(1).unwrap();
            if is_changed {
                [Quota::per_day(1), QUOTA].into_iter().for_each(|it| keyed.set_quota(it).unwrap());
            }
            let (limiter, time) = (Arc::new(Box::new(keyed) as AnyLimiter), clock.time.clone());
            // The key spends its quota, falls idle and loses its entry to another.
            let others = move |limiter: &AnyLimiter| {
                assert!(limiter.try_acquire_n(KEY, 3).is_allowed());
                time.advance(secs(300));
                limiter.refund(&8, limiter.reserve(&8, 1).unwrap());
            };
            if let Some((is_allowed, after)) = sleep_through(&clock, &limiter, reading, others) {
                let admitted = [(secs(300), 3), (secs(600), u64::from(is_allowed) + after)];
                assert!(is_within_bound(algorithm, QUOTA, &admitted), "{algorithm}, {reading}");
            }
        }
    }
}

#[test]
fn a_stripe_credits_nothing_for_stale_time() {
    let (builder, clock) = sleepy(Algorithm::TokenBucket);
    let limiter = Arc::new(Box::new(builder.build_striped().unwrap()) as AnyLimiter);
    let others = |limiter: &AnyLimiter| assert!(limiter.try_acquire_n(KEY, 2).is_allowed());
    assert_eq!(sleep_through(&clock, &limiter, 0, others), Some((true, 0)));
}
