//! The ways in which plain data passes from one thread to another, and is freed.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::fixtures::Watched;
use super::race::{DEEP, USUAL, model, race};
use crate::reclaim::{self, Swap};
use crate::sync::{AtomicBox, Exclusive, Lease, OnceBox, Stack, Tally};

#[test]
fn each_owner_sees_what_the_last_one_left() {
    model(DEEP, || {
        let add = |cell: &Exclusive<Vec<Watched>>| {
            cell.try_own().map(|mut values| values.push(Watched::new(1))).into_iter().count()
        };
        let cell = Exclusive::default();
        let (first, second) = race(&cell, add, add);
        let sum: u8 = cell.try_own().unwrap().iter().map(Watched::get).sum();
        assert_eq!(usize::from(sum), first + second);
    });
}

#[test]
fn a_stack_hands_each_value_to_one_thread() {
    model(DEEP, || {
        let pass = |value| {
            move |stack: &Stack<Watched>| {
                stack.push(Watched::new(value));
                stack.take_all().map(|value| value.get()).sum::<u8>()
            }
        };
        let (first, second) = race(&Stack::default(), pass(1), pass(2));
        assert_eq!(first + second, 3);
    });
}

#[test]
fn racing_threads_agree_on_a_once_box() {
    model(DEEP, || {
        let init =
            |value| move |cell: &OnceBox<Watched>| cell.get_or_init(|| Watched::new(value)).get();
        let (first, second) = race(&OnceBox::default(), init(1), init(2));
        assert_eq!(first, second);
    });
}

#[test]
fn an_atomic_box_hands_each_value_to_one_thread() {
    model(DEEP, || {
        let put = |value| {
            move |cell: &AtomicBox<Watched>| {
                cell.replace(Some(Box::new(Watched::new(value)))).map(|old| old.get())
            }
        };
        let taken = race(&AtomicBox::default(), put(1), put(2));
        assert!(matches!(taken, (None, Some(1)) | (Some(2), None)));
    });
}

#[test]
fn a_swapped_value_outlives_its_readers() {
    model(USUAL.with_epochs(), || {
        let drops = Arc::new(AtomicUsize::new(0));
        let cell = Swap::new(Watched::counted(1, &drops));
        let replace = |cell: &Swap<Watched>| {
            assert!(cell.replace_if(|_| true, Watched::new(2)));
            (0..3).for_each(|_| reclaim::pin().flush());
        };
        race(&cell, |cell| cell.read(Watched::get), replace);
        (0..3).for_each(|_| reclaim::pin().flush());
        assert_eq!(drops.load(Relaxed), 1);
    });
}

#[test]
fn a_thread_that_inherits_a_lease_counts_on_from_its_last_holder() {
    model(DEEP, || {
        let count = |tally: &Tally<1>| {
            let _lease = Lease::take();
            tally.add_one(0);
        };
        let tally = Tally::new(2);
        drop(Lease::take());
        race(&tally, count, count);
        assert_eq!(tally.sums(), [2]);
    });
}
