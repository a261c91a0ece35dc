//! The chained table. The inline one is modelled through the keyed limiter.

use super::fixtures::Watched;
use super::race::{USUAL, model, race};
use crate::reclaim::pin;
use crate::table::Map;

/// Keys that are equal modulo 16 share a hash.
fn hash(key: u8) -> u32 {
    u32::from(key) << 28
}

fn insert(map: &Map<Watched>, key: u8) -> bool {
    map.insert(hash(key), Watched::new(key), Watched::eq, |_| false, &pin())
}

fn remove(map: &Map<Watched>, key: u8) {
    map.remove(hash(key), |value| value.get() == key, &pin());
}

fn has(map: &Map<Watched>, key: u8) -> bool {
    map.find(hash(key), |value| value.get() == key, &pin()).is_some()
}

fn holding(keys: &[u8]) -> Map<Watched> {
    let map = Map::default();
    assert!(keys.iter().all(|&key| insert(&map, key)));
    map
}

#[test]
fn one_of_two_insertions_of_a_key_wins() {
    model(USUAL, || {
        let map = holding(&[25]);
        let (first, second) = race(&map, |map| insert(map, 9), |map| insert(map, 9));
        assert_ne!(first, second);
        remove(&map, 9);
        assert!(!has(&map, 9) && has(&map, 25));
    });
}

#[test]
fn neighbours_are_inserted_and_removed_at_once() {
    model(USUAL, || {
        let map = holding(&[1, 2, 3]);
        race(&map, |map| (remove(map, 1), remove(map, 3)), |map| (remove(map, 2), insert(map, 19)));
        assert_eq!([1, 2, 3, 19].map(|key| has(&map, key)), [false, false, false, true]);
    });
}

#[test]
fn insert_remove_and_read_while_the_table_grows() {
    model(USUAL, || {
        let map = holding(&[9]);
        let others = |map: &Map<Watched>| {
            assert!(has(map, 9));
            remove(map, 9);
            assert!(insert(map, 10) && has(map, 10) && !has(map, 9));
        };
        race(&map, |map| insert(map, 1), others);
        assert_eq!([1, 9, 10].map(|key| has(&map, key)), [true, false, true]);
    });
}

#[test]
fn two_threads_grow_the_table() {
    model(USUAL, || {
        let map = holding(&[5, 13]);
        race(
            &map,
            |map| (insert(map, 4), insert(map, 2)),
            |map| (insert(map, 12), insert(map, 14)),
        );
        assert!([2, 4, 5, 12, 13, 14].iter().all(|&key| has(&map, key)));
    });
}
