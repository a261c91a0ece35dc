//! The table: its index, its hazards, its counted references and its chunks.
//!
//! In a model there is one segment, a bucket has two lanes and a chunk two nodes, and every
//! removal scans.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::fixtures::Watched;
use super::race::{SHALLOW, USUAL, model, race};
use crate::table::{Guard, Table};

type Numbers = Table<Watched>;

/// A key is at that many sixteenths of the index, and has that tag.
fn hash(key: u8) -> u32 {
    u32::from(key) << 28 | u32::from(key % 16) << 4
}

fn insert(table: &Numbers, key: u8) -> bool {
    table.insert(hash(key), Watched::new(key), Watched::eq).is_ok()
}

fn find(table: &Numbers, key: u8) -> Option<Guard<'_, Watched>> {
    table.find(hash(key), |item| item.get() == key)
}

fn remove(table: &Numbers, key: u8) -> bool {
    find(table, key).is_some_and(|guard| table.remove(guard.node()))
}

/// The item is read again, once the lookup is over.
fn has(table: &Numbers, key: u8) -> bool {
    find(table, key).inspect(|item| assert_eq!(item.get(), key)).is_some()
}

fn holding(keys: &[u8]) -> Numbers {
    let table = Numbers::new();
    assert!(keys.iter().all(|&key| insert(&table, key)));
    table
}

fn keys(table: &Numbers) -> Vec<u8> {
    let mut keys = Vec::new();
    table.for_each(|_, _| false, |item| keys.push(item.get()));
    keys.sort_unstable();
    keys
}

/// A table whose only item has the key 1, and a count of that item's drops.
fn counted() -> (Numbers, Arc<AtomicUsize>) {
    let (table, drops) = (Numbers::new(), Arc::default());
    assert!(table.insert(hash(1), Watched::counted(1, &drops), Watched::eq).is_ok());
    (table, drops)
}

/// Removes the item without reading it, and drops it if nobody else does.
fn discard(table: &Numbers, key: u8) {
    remove(table, key);
    table.flush_with(drop);
}

#[test]
fn one_of_two_insertions_of_a_key_wins() {
    model(USUAL, || {
        let table = holding(&[1]);
        discard(&table, 1);
        let (first, second) = race(&table, |table| insert(table, 9), |table| insert(table, 9));
        assert_ne!(first, second);
        assert_eq!(keys(&table), [9]);
    });
}

#[test]
fn one_of_two_quick_insertions_of_a_key_wins() {
    model(USUAL, || {
        let table = holding(&[1]);
        discard(&table, 1);
        table.keep_arrays();
        let publish = |table: &Numbers| {
            let new = table.writer().allocate(hash(9), Watched::new(9));
            table.at(new.node().hash()).publish(new, Watched::eq).is_ok()
        };
        let (first, second) = race(&table, publish, publish);
        assert_ne!(first, second);
        assert_eq!(keys(&table), [9]);
    });
}

#[test]
fn one_of_two_insertions_wins_though_one_is_past_its_home() {
    model(SHALLOW, || {
        // Two buckets, of which the first is full until the removal.
        let table = holding(&[1, 2, 9]);
        discard(&table, 9);
        let (first, second) =
            race(&table, |table| insert(table, 4), |table| remove(table, 1) && insert(table, 4));
        assert_ne!(first, second);
        assert_eq!(keys(&table), [2, 4]);
    });
}

#[test]
fn a_key_past_its_home_is_found_while_another_leaves() {
    model(USUAL, || {
        // Two buckets, of which the first is full and has overflowed.
        let table = holding(&[1, 2, 3]);
        table.keep_arrays();
        let leaving = find(&table, 3).unwrap().node().number();
        let take_out =
            move |table: &Numbers| table.at(hash(3)).take_out(leaving).map(|it| it.number());
        let outcome = race(&table, take_out, |table| insert(table, 4) && has(table, 4));
        assert!(outcome == (Some(leaving), true) && has(&table, 4));
    });
}

#[test]
fn an_item_past_its_home_outlives_its_readers() {
    model(SHALLOW, || {
        let table = holding(&[1, 2, 3]);
        race(&table, |table| has(table, 3), |table| discard(table, 3));
    });
}

#[test]
fn a_key_past_its_home_is_found_while_it_is_replaced() {
    model(SHALLOW, || {
        let table = holding(&[1, 2, 3]);
        let old = find(&table, 3).unwrap().node().number();
        let replace = move |table: &Numbers| {
            let new = table.writer().allocate(hash(3), Watched::new(3));
            let (_, removed) = table.at(hash(3)).exchange(old, new).ok().unwrap();
            table.writer().retire(removed, 0, false);
        };
        assert!(race(&table, |table| has(table, 3), replace).0);
    });
}

#[test]
fn a_lane_is_reused_only_once_its_node_is_out() {
    model(USUAL, || {
        let table = holding(&[1]);
        // These two keys have one hash.
        let outcome = race(&table, |table| remove(table, 1), |table| insert(table, 17));
        assert_eq!((outcome, keys(&table)), ((true, true), vec![17]));
        assert!(has(&table, 17));
    });
}

#[test]
fn changes_are_not_lost_while_the_index_grows() {
    model(USUAL, || {
        let table = holding(&[9, 10]);
        race(&table, |table| insert(table, 1), |table| remove(table, 9));
        assert_eq!(keys(&table), [1, 10]);
    });
}

#[test]
fn two_threads_grow_the_index() {
    model(USUAL, || {
        let table = holding(&[5, 13]);
        race(&table, |table| insert(table, 4), |table| insert(table, 12));
        assert_eq!(keys(&table), [4, 5, 12, 13]);
    });
}

#[test]
fn a_replaced_array_outlives_its_readers() {
    model(USUAL, || {
        let table = holding(&[9, 10]);
        assert_eq!(race(&table, |table| has(table, 10), |table| insert(table, 1)), (true, true));
    });
}

#[test]
fn a_reader_in_a_replaced_array_takes_no_removed_node() {
    model(SHALLOW, || {
        // The key is past its home, so that the reader searches the array.
        let table = holding(&[1, 2, 3, 9]);
        race(&table, |table| has(table, 3), |table| (insert(table, 10), discard(table, 3)));
    });
}

#[test]
fn a_removed_item_outlives_its_readers_and_no_more() {
    for is_kept in [false, true] {
        model(USUAL, move || {
            let (table, drops) = counted();
            is_kept.then(|| table.keep_arrays());
            race(&table, |table| has(table, 1), |table| discard(table, 1));
            table.trim();
            assert_eq!(drops.load(Relaxed), 1);
        });
    }
}

#[test]
fn a_reader_may_find_its_node_reused() {
    model(USUAL, || {
        let table = holding(&[1]);
        table.keep_arrays();
        race(&table, |table| has(table, 1), |table| (discard(table, 1), insert(table, 17)));
        assert_eq!(keys(&table), [17]);
    });
}

#[test]
fn a_hazard_in_a_spare_word_is_seen() {
    model(SHALLOW, || {
        let table = holding(&[1, 9]);
        table.keep_arrays();
        let _usual_words = [find(&table, 9), find(&table, 9)];
        race(&table, |table| has(table, 1), |table| discard(table, 1));
    });
}

#[test]
fn a_counted_reference_takes_over_from_a_hazard() {
    model(USUAL, || {
        let (table, drops) = counted();
        let read = |table: &Numbers| {
            let owned = find(table, 1).map(|guard| table.to_owned(guard.node()));
            owned.map(|item| item.get())
        };
        race(&table, read, |table| discard(table, 1));
        table.trim();
        assert_eq!(drops.load(Relaxed), 1);
    });
}

#[test]
fn the_last_reference_drops_the_item_after_the_table_has_gone() {
    model(USUAL, || {
        let (table, drops) = counted();
        let [first, second] = [(); 2].map(|()| table.to_owned(find(&table, 1).unwrap().node()));
        race(
            &(),
            move |()| (drop(table), first.get(), drop(first)),
            move |()| (second.get(), drop(second)),
        );
        assert_eq!(drops.load(Relaxed), 1);
    });
}

#[test]
fn a_chunk_outlives_a_copy_that_reads_its_headers() {
    model(SHALLOW, || {
        let table = holding(&[9, 10]);
        let empty = |table: &Numbers| (remove(table, 9), remove(table, 10), table.trim());
        race(&table, |table| insert(table, 1), empty);
        assert_eq!(keys(&table), [1]);
    });
}

#[test]
fn a_chunk_outlives_a_look_at_its_range() {
    model(SHALLOW, || {
        let table = holding(&[1]);
        let item = find(&table, 1).unwrap();
        item.node().word(0, true).unwrap().store(7, Relaxed);
        let range = table.range_of(item.node().number());
        drop(item);
        // Or the hazard would hold the chunk by keeping its first node from being freed.
        discard(&table, 1);
        let sum_of_words = move |table: &Numbers| {
            let held = table.hold(range);
            held.nodes([0, 1]).filter_map(|(.., [word, _])| word).map(|it| it.load(Relaxed)).sum()
        };
        let (sum, ()): (u64, ()) = race(&table, sum_of_words, Numbers::trim);
        assert!(sum == 7 || sum == 0, "{sum}");
    });
}

#[test]
fn a_chunk_is_not_freed_as_a_writer_takes_its_nodes() {
    model(SHALLOW, || {
        let table = holding(&[1]);
        discard(&table, 1);
        race(&table, |table| insert(table, 2), Numbers::trim);
        assert!(insert(&table, 3));
        assert_eq!(keys(&table), [2, 3]);
    });
}

#[test]
fn a_walk_sees_each_lasting_key_once_while_the_index_grows() {
    model(SHALLOW, || {
        let table = holding(&[1, 2, 9, 10]);
        let (seen, _) = race(&table, keys, |table| insert(table, 5));
        assert!(seen == [1, 2, 9, 10] || seen == [1, 2, 5, 9, 10], "{seen:?}");
    });
}

#[test]
fn a_flush_takes_a_retired_item_from_a_pool_that_is_in_use() {
    model(USUAL, || {
        let (table, drops) = counted();
        remove(&table, 1);
        race(&table, |table| table.flush_with(drop), |table| table.flush_with(drop));
        assert_eq!(drops.load(Relaxed), 1);
    });
}

#[test]
fn a_node_that_two_flushes_pass_about_stays_for_its_reader() {
    model(USUAL, || {
        let (table, drops) = counted();
        let reader = find(&table, 1).unwrap();
        assert!(table.remove(reader.node()));
        race(&table, |table| table.flush_with(drop), |table| table.flush_with(drop));
        assert_eq!((reader.get(), drops.load(Relaxed)), (1, 0));
    });
}

#[test]
fn changes_are_not_lost_while_a_segment_is_split() {
    model(SHALLOW, || {
        let table = holding(&[1, 2, 9, 10]);
        race(&table, |table| insert(table, 5), |table| has(table, 10) && remove(table, 9));
        assert_eq!(keys(&table), [1, 2, 5, 10]);
    });
}

#[test]
fn a_spare_word_is_seen_though_an_earlier_scan_found_its_block_free() {
    model(SHALLOW, || {
        let (table, drops) = counted();
        assert!(insert(&table, 2) && insert(&table, 9));
        table.keep_arrays();
        let _usual_words = [find(&table, 9), find(&table, 9)];
        discard(&table, 2);
        let reader = find(&table, 1).unwrap();
        assert!(table.remove(reader.node()));
        table.flush_with(drop);
        assert_eq!(drops.load(Relaxed), 0);
        race(&table, |table| table.flush_with(drop), move |_| reader.get());
    });
}
