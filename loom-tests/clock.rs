//! Correcting the default clock, and setting the manual one.

use super::fixtures::SECOND;
use super::race::{DEEP, model, race};
use crate::clock::Interpolation;
use crate::sync::{AtomicBool, Relaxed};
use crate::{Clock, ManualClock};

#[test]
fn a_manual_time_shows_what_was_done_before_it_was_set() {
    for set in [ManualClock::advance, ManualClock::advance_to] {
        model(DEEP, move || {
            let ((), is_in_order) = race(
                &(ManualClock::new(), AtomicBool::new(false)),
                |(clock, is_done)| {
                    is_done.store(true, Relaxed);
                    set(clock, SECOND);
                },
                |(clock, is_done)| clock.now().is_zero() || is_done.load(Relaxed),
            );
            assert!(is_in_order);
        });
    }
}

#[test]
fn nobody_reads_a_time_from_before_the_counter_was_set_right() {
    const START: u64 = 1_000_000_000_000;
    const LATER: u64 = START + 5_000_000;
    // A counter that is a little slow, one that has restarted, and one that has jumped ahead.
    for count in [START + 4_990_000, 0, 7 * START] {
        model(DEEP, move || {
            let clock = Interpolation::default();
            clock.now(|| START, || START);
            let read = |clock: &Interpolation| [(); 2].map(|()| clock.now(|| count, || LATER));
            assert_eq!(race(&clock, read, read), ([LATER; 2], [LATER; 2]));
        });
    }
}
