//! Edges of the log's arithmetic that the public API reaches only in a race, or cannot show.

use super::*;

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
