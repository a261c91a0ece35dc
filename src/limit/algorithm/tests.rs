//! Edges of the arithmetic that the public API reaches only in a race, or cannot show.

use std::time::Duration;

use super::*;
use crate::clock::Timeline;
use crate::{Algorithm, ManualClock, Quota};

/// These are the times of records that cost one each and last for 10, and how often one has been
/// looked at.
struct Times(Vec<u64>, std::cell::Cell<u32>);

impl Records for Times {
    fn len(&self) -> usize {
        self.0.len()
    }

    fn expiry(&self, index: usize) -> u64 {
        self.1.set(self.1.get() + 1);
        self.0[index] + 10
    }

    fn cost_from(&self, index: usize) -> u64 {
        (self.len() - index) as u64
    }
}

#[test]
fn a_log_is_searched_in_logarithmic_time() {
    let times = Times((0..5000).collect(), 0.into());
    assert_eq!(SlidingLog::first_after(&times, 0, 4000), 3991);
    assert!(times.1.get() <= 26, "{}", times.1.get());
}

#[test]
fn a_lagging_clock_that_sees_more_than_the_count_admits_nothing() {
    let (log, times) = (SlidingLog::new(1, 10).unwrap(), Times(vec![0, 9], 0.into()));
    let (availability, figures, taken) = log.step(&times, 0, 9, Attempt::take(1));
    assert_eq!((availability, figures.remaining, taken), (Availability::Later, 0, 0));
}

fn meter(quota: Quota, algorithm: Algorithm) -> Option<Meter> {
    let Arithmetic::Word(meter) = Config::new(quota, algorithm, Duration::ZERO).ok()?.arithmetic
    else {
        return None;
    };
    Some(meter)
}

#[test]
fn a_whole_quota_fits_a_word_until_the_horizon_and_no_usage_is_cut_short() {
    let time = &Timeline::start(Some(std::sync::Arc::new(ManualClock::new())));
    for algorithm in Algorithm::ALL.iter().copied().filter(|&it| it != Algorithm::SlidingLog) {
        for period in [1, 1000, 86_400_000].map(Duration::from_millis) {
            let with_count = |count| meter(Quota::new(count, period), algorithm);
            // The upper half of a fixed window's largest counts is boxed.
            let halvings = u32::from(algorithm == Algorithm::FixedWindow);
            for count in [1, 1000, largest(|count| with_count(count).is_some()) >> halvings] {
                let meter = with_count(count).unwrap();
                assert!(meter.horizon() >= TEN_YEARS, "{meter:?}");
                for now in [0, TEN_YEARS, meter.horizon()] {
                    let (step, word) =
                        meter.step_packed(0, time, now, Attempt::take(count)).unwrap();
                    assert_eq!(
                        meter.step(Usage::at(0), time, now, Attempt::take(count)).next,
                        step.next
                    );
                    assert!(
                        word <= MAX_STATE && Some(meter.unpack(word)) == step.next,
                        "{meter:?}"
                    );
                    for late in (0..63).map(|bit| Tokens::whole(1 << bit)) {
                        assert_whole_or_boxed(
                            &meter,
                            meter.add(meter.unpack(word), time, now, late, None),
                        );
                    }
                    assert_eq!(meter.pack(meter.unpack(word)), Some(word));
                }
            }
        }
    }
}

#[test]
fn no_field_of_a_window_or_a_counter_spills_into_another() {
    for algorithm in [Algorithm::FixedWindow, Algorithm::SlidingCounter] {
        let meter = meter(Quota::per_second(1000), algorithm).unwrap();
        for large in (0..64).map(|bit| 1 << bit) {
            let previous = if algorithm == Algorithm::FixedWindow { 0 } else { large };
            assert_whole_or_boxed(&meter, Usage::at(large));
            assert_whole_or_boxed(&meter, Usage { used: large, previous, ..Usage::default() });
        }
    }
}

#[track_caller]
fn assert_whole_or_boxed(meter: &Meter, usage: Usage) {
    let is_whole = |word| word <= MAX_STATE && meter.unpack(word) == usage;
    assert!(meter.pack(usage).is_none_or(is_whole), "{usage:?} under {meter:?}");
}

#[test]
fn a_waiter_is_charged_as_of_its_turn_only_if_it_was_there_and_is_hardly_late() {
    const MILLI: u64 = 1_000_000;
    let charged_at = |interval, now, waited| {
        let bucket = RateBucket::token(1, interval, 1, MAX_STATE).unwrap();
        bucket.step(100 * MILLI, now, Attempt::turn(1, waited)).next.unwrap().mark - interval
    };
    assert_eq!(charged_at(MILLI, 102 * MILLI, 50 * MILLI), 100 * MILLI);
    assert_eq!(charged_at(MILLI, 102 * MILLI, MILLI), 101 * MILLI);
    assert_eq!(charged_at(MILLI, 120 * MILLI, 50 * MILLI), 120 * MILLI);
    assert_eq!(charged_at(1000 * MILLI, 102 * MILLI, 50 * MILLI), 102 * MILLI);
}
