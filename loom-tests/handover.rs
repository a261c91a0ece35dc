//! The ways in which plain data passes from one thread to another, and is freed.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::fixtures::Watched;
use super::race::{DEEP, USUAL, model, race};
use crate::reclaim::{self, Swap};
use crate::sync::{AtomicBox, Desk, OnceBox};
use crate::table::Map;

#[test]
fn a_letter_posted_as_the_owner_lets_go_reaches_the_next_owner() {
    model(DEEP, || {
        let deliver = |desk: &Desk<Vec<Watched>, Watched>, value| match desk.try_own() {
            Some(mut owner) => {
                while let Some(letter) = owner.next_letter() {
                    letter.get();
                    owner.push(letter);
                }
                owner.push(Watched::new(value));
            }
            None => desk.post(Watched::new(value)),
        };
        let desk = Desk::new(Vec::new());
        race(
            &desk,
            move |desk| [1, 2].map(|value| deliver(desk, value)),
            |desk| [3, 4].map(|value| deliver(desk, value)),
        );
        deliver(&desk, 5);
        let mut values: Vec<u8> = desk.try_own().unwrap().iter().map(Watched::get).collect();
        values.sort_unstable();
        assert_eq!(values, [1, 2, 3, 4, 5]);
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
        let (drops, cell) = (Arc::new(AtomicUsize::new(0)), Swap::default());
        cell.replace(None, Watched::counted(1, &drops), &reclaim::pin());
        let replace = |cell: &Swap<Watched>| {
            let guard = reclaim::pin();
            assert!(cell.replace(cell.load(&guard), Watched::new(2), &guard));
            drop(guard);
            (0..3).for_each(|_| reclaim::pin().flush());
        };
        race(&cell, |cell| cell.load(&reclaim::pin()).map(Watched::get), replace);
        (0..3).for_each(|_| reclaim::pin().flush());
        assert_eq!(drops.load(Relaxed), 1);
    });
}

#[test]
fn a_removed_node_outlives_its_readers() {
    model(USUAL.with_epochs(), || {
        let (drops, map) = (Arc::new(AtomicUsize::new(0)), Map::default());
        map.insert(1, Watched::counted(1, &drops), Watched::eq, |_| false, &reclaim::pin());
        let collect = |map: &Map<Watched>| {
            map.tidy(&reclaim::pin());
            (0..2).for_each(|_| reclaim::pin().flush());
            map.tidy(&reclaim::pin());
        };
        let remove = |map: &Map<Watched>| {
            map.remove(1, |_| true, &reclaim::pin());
            collect(map);
        };
        race(&map, |map| map.find(1, |_| true, &reclaim::pin()).map(Watched::get), remove);
        collect(&map);
        assert_eq!(drops.load(Relaxed), 1);
    });
}
