//! The keyed limiter, with each form of state.

use std::time::Duration;

use super::fixtures::{ModelClock, SECOND, Sixteenths, Stopped, Watched};
use super::race::{SHALLOW, USUAL, model, race};
use crate::{Algorithm, Clock, Composite, KeyedLimiter, Limiter, Overflow, Quota};

const DAY: Duration = Duration::from_secs(86_400);

type Keyed = KeyedLimiter<Watched, Sixteenths>;

/// The form that a key's state takes.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Inline,
    /// Every call brings a plan.
    Boxed,
    Log,
}

const FORMS: [Form; 3] = [Form::Inline, Form::Boxed, Form::Log];

fn keyed(count: u64, form: Form, max_keys: usize, clock: impl Clock) -> Keyed {
    let algorithm = if form == Form::Log { Algorithm::SlidingLog } else { Algorithm::TokenBucket };
    let first = Quota::per_second(count + u64::from(form == Form::Boxed));
    let builder = Limiter::builder(first).algorithm(algorithm).clock(clock);
    let builder = builder.overflow(Overflow::Share(1)).hasher(Sixteenths::default());
    let limiter = builder.build_keyed(max_keys).unwrap();
    if form == Form::Boxed {
        limiter.with_quota(Quota::per_second(count)).unwrap()
    } else {
        limiter
    }
}

fn take(limiter: &Keyed, key: u8) -> u8 {
    limiter.try_acquire(&Watched::new(key)).is_allowed().into()
}

fn left(limiter: &Keyed, key: u8) -> u64 {
    limiter.peek(&Watched::new(key)).remaining()
}

#[test]
fn two_threads_create_one_key() {
    for form in FORMS {
        model(if form == Form::Inline { USUAL } else { SHALLOW }, move || {
            let limiter = keyed(3, form, 8, Stopped);
            assert_eq!(
                race(&limiter, |limiter| take(limiter, 1), |limiter| take(limiter, 1)),
                (1, 1)
            );
            assert_eq!((left(&limiter, 1), limiter.len()), (1, 1));
        });
    }
}

#[test]
fn a_key_is_reclaimed_while_it_is_used() {
    for form in FORMS {
        model(if form == Form::Log { SHALLOW } else { USUAL }, move || {
            let clock = ModelClock::default();
            let limiter = keyed(1, form, 1, clock.clone());
            take(&limiter, 1);
            clock.advance(SECOND);
            let (used, _) = race(&limiter, |limiter| take(limiter, 1), |limiter| take(limiter, 2));
            assert!(used == 0 || left(&limiter, 1) == 0);
            assert_eq!(limiter.len(), 1);
        });
    }
}

#[test]
fn an_overflow_key_gets_its_entry() {
    for form in [Form::Inline, Form::Log] {
        model(SHALLOW, move || {
            let limiter = keyed(1, form, 1, Stopped);
            take(&limiter, 1);
            // One thread finds no room for key 2. The other finds room once key 1 is reset.
            let (first, second) = race(
                &limiter,
                |limiter| take(limiter, 2),
                |limiter| {
                    limiter.reset(&Watched::new(1));
                    take(limiter, 2)
                },
            );
            assert!(first + second + take(&limiter, 2) <= 1);
        });
    }
}

#[test]
fn two_threads_create_one_key_in_an_array_with_room() {
    model(USUAL, || {
        let limiter = keyed(3, Form::Inline, 8, Stopped);
        // These leave an array with room for the claims of both threads.
        (8..12).for_each(|key| assert_eq!(take(&limiter, key), 1));
        assert_eq!(race(&limiter, |limiter| take(limiter, 1), |limiter| take(limiter, 1)), (1, 1));
        assert_eq!((left(&limiter, 1), limiter.len()), (1, 5));
    });
}

#[test]
fn a_key_is_charged_while_the_table_grows() {
    for form in FORMS {
        model(SHALLOW, move || {
            let limiter = keyed(3, form, 8, Stopped);
            // These fill the array.
            [1, 5, 12].into_iter().for_each(|key| assert_eq!(take(&limiter, key), 1));
            let taken = race(&limiter, |it| take(it, 9), |it| take(it, 1) + take(it, 3));
            assert_eq!(taken, (1, 2));
            assert_eq!(
                ([1, 3, 5, 9].map(|key| left(&limiter, key)), limiter.len()),
                ([1, 2, 2, 2], 5)
            );
        });
    }
}

#[test]
fn a_key_is_added_while_dead_ones_are_cleared() {
    model(SHALLOW, || {
        let clock = ModelClock::default();
        let limiter = keyed(2, Form::Inline, 2, clock.clone());
        assert_eq!(take(&limiter, 1), 1);
        clock.advance(SECOND);
        // One takes the last place and a free slot. The other sweeps, and so copies the array.
        assert_eq!(race(&limiter, |it| take(it, 9), |it| take(it, 3)), (1, 1));
        assert!([3, 9].iter().all(|&key| left(&limiter, key) <= 1));
    });
}

#[test]
fn two_keys_race_for_the_last_place() {
    model(USUAL, || {
        let limiter = keyed(2, Form::Inline, 1, Stopped);
        let overflows =
            |limiter: &Keyed, key| limiter.try_acquire(&Watched::new(key)).is_overflow();
        let (first, second) =
            race(&limiter, move |it| overflows(it, 1), move |it| overflows(it, 9));
        assert_eq!((first != second, limiter.len()), (true, 1));
    });
}

#[test]
fn a_key_gets_its_own_quota_while_it_is_charged() {
    model(USUAL, || {
        let limiter = keyed(2, Form::Inline, 8, Stopped);
        limiter.set_key_quota(&Watched::new(1), Quota::per_second(3)).unwrap();
        take(&limiter, 1);
        let (taken, ()) = race(
            &limiter,
            |limiter| take(limiter, 1),
            |limiter| limiter.set_key_quota(&Watched::new(1), Quota::per_second(5)).unwrap(),
        );
        assert_eq!((taken, left(&limiter, 1)), (1, 3));
    });
}

#[test]
fn a_key_becomes_regular_while_its_box_is_replaced() {
    model(USUAL, || {
        let limiter = keyed(3, Form::Boxed, 8, Stopped);
        take(&limiter, 1);
        let (taken, ()) = race(&limiter, |it| take(it, 1), |it| it.reset(&Watched::new(1)));
        assert!(taken == 1 && left(&limiter, 1) >= 2);
    });
}

#[test]
fn a_receipt_does_not_revive_when_its_key_gives_up_its_own_quota() {
    model(USUAL, || {
        let limiter = keyed(2, Form::Inline, 8, Stopped);
        let key = || Watched::new(1);
        let receipt = limiter.reserve(&key(), 1).unwrap();
        limiter.set_key_quota(&key(), Quota::per_second(3)).unwrap();
        race(
            &limiter,
            |limiter| limiter.refund(&key(), receipt),
            |limiter| limiter.clear_key_quota(&key()),
        );
        assert_eq!(left(&limiter, 1), 1);
    });
}

/// Each of the keys has used 1 of a window that outlasts the model.
fn windowed(keys: &[u8], clock: &ModelClock) -> Keyed {
    let builder = Limiter::builder(Quota::new(9, 100 * DAY)).clock(clock.clone());
    let builder = builder.algorithm(Algorithm::FixedWindow).hasher(Sixteenths::default());
    let limiter = builder.overflow(Overflow::Share(1)).build_keyed(8).unwrap();
    keys.iter().for_each(|&key| assert_eq!(take(&limiter, key), 1));
    limiter
}

fn change(limiter: &Keyed, algorithm: Algorithm, count: u64) {
    limiter.set_algorithm(algorithm, Quota::new(count, 100 * DAY)).unwrap();
}

#[test]
fn a_request_sleeps_through_a_change() {
    model(USUAL, || {
        let limiter = windowed(&[1], &ModelClock::default());
        // To a bucket, a window's word would mean that nothing is owed.
        let (taken, ()) =
            race(&limiter, |it| take(it, 1), |it| change(it, Algorithm::TokenBucket, 5));
        assert_eq!((taken, left(&limiter, 1)), (1, 3));
    });
}

#[test]
fn a_change_reaches_an_array_that_is_new_or_growing() {
    // The second set of keys fills the array.
    for keys in [&[][..], &[1, 5, 12]] {
        model(if keys.is_empty() { USUAL } else { SHALLOW }, move || {
            let limiter = windowed(keys, &ModelClock::default());
            race(&limiter, |it| take(it, 9), |it| change(it, Algorithm::SlidingLog, 5));
            assert!(keys.iter().chain(&[9]).all(|&key| left(&limiter, key) == 4));
        });
    }
}

#[test]
fn a_change_moves_every_box_before_it_returns() {
    model(SHALLOW, || {
        let clock = ModelClock::default();
        let limiter = windowed(&[1], &clock);
        limiter.pause(&Watched::new(1), SECOND).unwrap();
        // These outgrow the array that the change makes.
        let grow = |limiter: &Keyed| (8..14).for_each(|key| _ = take(limiter, key));
        race(&limiter, grow, |it| it.set_quota(Quota::per_second(9)).unwrap());
        // Under the old terms the token would still be owed.
        clock.advance(SECOND);
        assert_eq!(left(&limiter, 1), 9);
    });
}

#[test]
fn of_two_changes_at_once_neither_is_lost() {
    model(SHALLOW, || {
        let limiter = windowed(&[1], &ModelClock::default());
        let set_quota = |it: &Keyed| it.set_quota(Quota::new(5, 100 * DAY)).unwrap();
        race(&limiter, set_quota, |it| change(it, Algorithm::TokenBucket, 5));
        let answer = limiter.peek(&Watched::new(1));
        assert_eq!([answer.algorithm(), limiter.algorithm()], [Algorithm::TokenBucket; 2]);
        assert_eq!(answer.remaining(), 4);
    });
}

#[test]
fn a_change_finishes_the_same_one_that_has_stalled() {
    model(SHALLOW, || {
        let change_and_look = |limiter: &Keyed| {
            change(limiter, Algorithm::FixedWindow, 5);
            left(limiter, 1)
        };
        let limiter = windowed(&[1], &ModelClock::default());
        assert_eq!(race(&limiter, change_and_look, change_and_look), (4, 4));
    });
}

#[test]
fn a_composition_of_keyed_limits_that_loses_a_race_keeps_nothing() {
    model(USUAL, || {
        let [narrow, wide] = [2, 5].map(|count| keyed(count, Form::Inline, 8, Stopped));
        let both = Composite::new().limit("narrow", narrow).limit("wide", wide.clone());
        let pass = |both: &Composite<Watched>| both.try_acquire(&Watched::new(1)).is_allowed();
        assert!(pass(&both));
        let (first, second) = race(&both, pass, pass);
        assert_eq!((first != second, left(&wide, 1)), (true, 3));
    });
}
