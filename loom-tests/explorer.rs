//! The harness itself finds what it claims to.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use super::race::{Bounds, SHALLOW, USUAL, model, race};
use crate::sync::{AtomicU64, Relaxed};

/// What a reader of two words can see while a writer raises them in turn.
fn outcomes(bounds: Bounds, read: fn(&AtomicU64) -> u64) -> Vec<[u64; 2]> {
    let seen = Arc::new(Mutex::new(BTreeSet::new()));
    let record = Arc::clone(&seen);
    model(bounds, move || {
        let raise = |word: &AtomicU64| word.store(word.load(Relaxed) + 1, Relaxed);
        let (outcome, ()) = race(
            &[0; 2].map(AtomicU64::new),
            |words| words.each_ref().map(read),
            |words| words.iter().rev().for_each(raise),
        );
        record.lock().unwrap().insert(outcome);
    });
    Vec::from_iter(seen.lock().unwrap().clone())
}

#[test]
fn only_a_load_can_be_stale() {
    assert_eq!(outcomes(SHALLOW, |word| word.load(Relaxed)), [[0, 0], [0, 1], [1, 0], [1, 1]]);
    assert_eq!(outcomes(USUAL, |word| word.fetch_add(0, Relaxed)), [[0, 0], [0, 1], [1, 1]]);
}

#[test]
fn a_write_that_follows_a_load_lands_between_any_two_loads() {
    let seen = Arc::new(Mutex::new(BTreeSet::new()));
    let record = Arc::clone(&seen);
    model(SHALLOW, move || {
        let loads = std::cell::Cell::new(0);
        let (_, loads_before) = race(
            &AtomicU64::new(0),
            |word| (1..=3).for_each(|count| _ = (word.load(Relaxed), loads.set(count))),
            |word| word.fetch_update(Relaxed, Relaxed, |_| Some(1)).map(|_| loads.get()),
        );
        record.lock().unwrap().extend(loads_before);
    });
    assert_eq!(*seen.lock().unwrap(), BTreeSet::from([0, 1, 2, 3]));
}
