//! Edges of the arithmetic that the public API reaches only in a race, or cannot show.

use std::time::Duration;

use super::aligned::Aligned;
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
    let (time, _) = &manual_time();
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
            let carried = previous.min(1);
            assert_whole_or_boxed(&meter, Usage { used: large, carried, ..Usage::default() });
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

#[test]
fn the_longest_wait_spills_into_no_flag() {
    let turn = Attempt::turn(1, 1 << 61);
    assert!(turn.is_turn() && !turn.is_dry_run() && turn.waited() > 70 * YEAR);
}

fn manual_time() -> (Timeline, ManualClock) {
    let clock = ManualClock::new();
    (Timeline::start(Some(std::sync::Arc::new(clock.clone()))), clock)
}

fn meters() -> impl Iterator<Item = Meter> {
    Algorithm::ALL.iter().filter_map(|&algorithm| meter(Quota::per_second(1000), algorithm))
}

#[test]
fn window_numbers_stay_within_what_was_reserved_for_them() {
    let (time, _) = &manual_time();
    let windows = |quota: Quota| Aligned::new(quota.calendar().unwrap(), Duration::from_secs(7));
    let (minutes, months) = (windows(Quota::per_minute(1)), windows(Quota::per_month(1)));
    let number_at = |windows: Aligned, now| windows.at(time, now, 0).0;
    let horizon = minutes.horizon(100);
    assert_eq!((number_at(minutes, horizon), number_at(minutes, horizon + 1)), (99, 100));
    assert_eq!(number_at(months, u64::MAX) + 1, months.numbers_for(TEN_YEARS));
}

#[test]
fn what_takes_nothing_stores_nothing_and_dates_nothing() {
    let (time, _) = &manual_time();
    for meter in meters() {
        for attempt in [Attempt::peek(1), Attempt::take(0), Attempt::take(1001)] {
            assert_eq!(meter.step(Usage::at(0), time, 5, attempt).next, None, "{meter:?}");
        }
        let (tokens, spent) = meter.debt(Usage::at(0), time, 5);
        assert_eq!((tokens, spent.len()), (Tokens::ZERO, 0), "{meter:?}");
    }
}

#[test]
fn a_token_that_is_as_old_as_its_window_belongs_to_it() {
    let (time, _) = &manual_time();
    let counter = meter(Quota::per_second(9), Algorithm::SlidingCounter).unwrap();
    let added = |age| counter.add(Usage::at(0), time, 1_000_000_300, Tokens::whole(1), Some(age));
    assert_eq!([300, 301].map(added).map(|it| (it.previous, it.used)), [(0, 1), (1, 0)]);
}

#[test]
fn the_horizon_is_the_last_time_at_which_a_usage_changes() {
    let (time, _) = &manual_time();
    for meter in meters() {
        let last = meter.horizon();
        let usage = meter.step(Usage::at(0), time, last, Attempt::take(1)).next.unwrap();
        let charge = Charge { at: last, mark: usage.mark, ..Charge::default() };
        let refund = Refund { charge, tokens: 1, is_rollback: false };
        assert!(meter.is_idle(meter.refund(usage, time, last, refund), time, last), "{meter:?}");
        assert_eq!(meter.refund(usage, time, last + 1, refund), usage, "{meter:?}");
        assert!(meter.drains_in(usage, time, last) > 0, "{meter:?}");
        assert_eq!(meter.drains_in(usage, time, last + 1), 0, "{meter:?}");
    }
}

#[test]
fn a_change_is_refused_once_the_limiter_is_older_than_the_new_horizon() {
    let (time, clock) = &manual_time();
    let terms =
        Terms { quota: Quota::per_second(10_000_000_000), algorithm: Algorithm::TokenBucket };
    let horizon = meter(terms.quota, terms.algorithm).unwrap().horizon();
    clock.advance(Duration::from_nanos(horizon));
    assert!(Config::for_change(terms, time).is_ok());
    clock.advance(Duration::from_nanos(1));
    assert!(
        Config::for_change(terms, time).unwrap_err().to_string().contains("has run for longer")
    );
}

#[test]
fn the_highest_rate_and_the_longest_period_are_allowed() {
    let cause = |count| RateBucket::token(count, 1_000_000_000, u64::MAX, MAX_STATE).unwrap_err();
    let highest = largest(|count| count == 0 || !cause(count).contains("the rate is above"));
    assert!(cause(highest + 1).contains(&format!("limit of {highest} a second")));
    let with_period =
        |nanos| meter(Quota::new(1, Duration::from_nanos(nanos)), Algorithm::FixedWindow);
    assert!(with_period(CENTURY).is_some() && with_period(CENTURY + 1).is_none());
}

#[test]
fn a_log_or_a_counter_has_no_overdraft_even_if_its_tokens_have_no_times() {
    for &algorithm in Algorithm::ALL {
        let debt = Debt {
            terms: Terms { quota: Quota::per_second(10), algorithm },
            tokens: Tokens::whole(13),
            spent: Vec::new(),
            drains_in: 1,
            aside: 0,
            aside_for: 0,
            locked_for: 0,
            inherited_for: 0,
        };
        let slides = matches!(algorithm, Algorithm::SlidingLog | Algorithm::SlidingCounter);
        assert_eq!(debt.overdraft().rounded_up(), if slides { 0 } else { 3 }, "{algorithm}");
    }
}
