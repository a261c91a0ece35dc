//! The cache: replacement, eviction and the counts.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::fixtures::{Sixteenths, Watched};
use super::race::{SHALLOW, USUAL, model, race};
use crate::{Cache, CacheBuilder, Change, Policy};

pub(super) type Watching = Cache<u8, Watched, Sixteenths>;

pub(super) fn builder(capacity: usize) -> CacheBuilder<u8, Watched, Sixteenths> {
    Cache::builder(capacity).hasher(Sixteenths::default())
}

pub(super) fn holding(builder: CacheBuilder<u8, Watched, Sixteenths>, keys: &[u8]) -> Watching {
    let cache = builder.build();
    // The index's first array is raced for in the table's models.
    cache.get_or_load(&0, || None);
    keys.iter().for_each(|&key| _ = put(&cache, key, key));
    cache.keep_arrays();
    cache
}

pub(super) fn put(cache: &Watching, key: u8, value: u8) -> bool {
    cache.insert(key, Watched::new(value))
}

pub(super) fn get(cache: &Watching, key: u8) -> Option<u8> {
    cache.read(&key, Watched::get)
}

/// The count, the table and the lists hold the same entries, and they fit.
pub(super) fn assert_whole(cache: &Watching) {
    let mut in_table = 0;
    cache.for_each(|_, _| in_table += 1);
    assert_eq!((cache.len(), cache.filed()), (in_table, in_table));
    assert!(cache.weight() <= cache.capacity());
}

#[test]
fn eviction_races_a_hit() {
    for policy in [Policy::Lru, Policy::ExactLru, Policy::ScanResistant] {
        model(USUAL, move || {
            let cache = holding(builder(2).policy(policy), &[1, 2]);
            let (hit, _) = race(&cache, |cache| get(cache, 1), |cache| put(cache, 3, 3));
            assert!(matches!(hit, None | Some(1)));
            assert_eq!((get(&cache, 3), cache.len()), (Some(3), 2));
            assert_whole(&cache);
        });
    }
}

#[test]
fn eviction_races_a_replacement() {
    model(USUAL, || {
        let removals = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&removals);
        let cache =
            holding(builder(1).listener(move |_, _, _| _ = counter.fetch_add(1, Relaxed)), &[1]);
        race(&cache, |cache| put(cache, 1, 11), |cache| put(cache, 2, 2));
        assert_ne!(get(&cache, 1), Some(1));
        assert_eq!(removals.load(Relaxed) + cache.len(), 3);
        assert_whole(&cache);
    });
}

#[test]
fn eviction_races_a_removal() {
    model(USUAL, || {
        let cache = holding(builder(1), &[1]);
        race(&cache, |cache| cache.invalidate(&1), |cache| put(cache, 2, 2));
        assert_eq!((get(&cache, 1), get(&cache, 2)), (None, Some(2)));
        assert_whole(&cache);
    });
}

#[test]
fn a_removal_overtakes_the_admission() {
    model(USUAL, || {
        let cache = holding(builder(1).policy(Policy::ExactLru), &[]);
        let (_, was_removed) = race(&cache, |cache| put(cache, 1, 1), |cache| cache.invalidate(&1));
        assert_eq!(get(&cache, 1).is_none(), was_removed);
        assert_whole(&cache);
    });
}

#[test]
fn two_insertions_leave_the_cache_within_its_capacity() {
    for (policy, capacity, keys) in [(Policy::ExactLru, 1, &[][..]), (Policy::Lru, 2, &[3])] {
        model(USUAL, move || {
            let cache = holding(builder(capacity).policy(policy), keys);
            race(&cache, |cache| put(cache, 1, 1), |cache| put(cache, 9, 9));
            assert_whole(&cache);
        });
    }
}

#[test]
fn an_insertion_races_a_lowered_capacity() {
    // The insertion adds an entry, evicts one, or replaces one.
    for (capacity, key) in [(2, 2), (1, 2), (1, 1)] {
        model(USUAL, move || {
            let cache = holding(builder(capacity), &[1]);
            race(&cache, |cache| put(cache, key, 2), |cache| cache.set_capacity(capacity - 1));
            assert_whole(&cache);
        });
    }
}

#[test]
fn a_replaced_key_is_never_missing() {
    model(USUAL, || {
        let cache = holding(builder(2), &[1]);
        let (seen, has_replaced) =
            race(&cache, |cache| (get(cache, 1), get(cache, 1)), |cache| put(cache, 1, 2));
        assert!(has_replaced && seen.0.is_some() && seen.0 <= seen.1);
    });
}

#[test]
fn no_update_is_lost() {
    model(USUAL, || {
        let cache = holding(builder(2), &[]);
        let add = |cache: &Watching| {
            cache.update(1, |old| Watched::new(old.map_or(0, Watched::get) + 1)).get()
        };
        let (first, second) = race(&cache, add, add);
        assert_eq!((first + second, get(&cache, 1)), (3, Some(2)));
        assert_whole(&cache);
    });
}

#[test]
fn an_evicted_value_outlives_its_readers() {
    model(USUAL, || {
        let (drops, cache) = (Arc::new(AtomicUsize::new(0)), holding(builder(1), &[]));
        cache.insert(1, Watched::counted(1, &drops));
        race(
            &cache,
            |cache| get(cache, 1),
            |cache| {
                put(cache, 2, 2);
                cache.run_pending();
            },
        );
        cache.run_pending();
        assert_eq!(drops.load(Relaxed), 1);
    });
}

#[test]
fn one_of_two_removals_gets_the_value() {
    model(USUAL, || {
        let cache = holding(builder(2), &[1]);
        let remove = |cache: &Watching| cache.remove(&1).map(|value| value.get());
        let (first, second) = race(&cache, remove, remove);
        assert_eq!(first.xor(second), Some(1));
        assert_whole(&cache);
    });
}

#[test]
fn two_heavy_entries_do_not_both_stay() {
    // Large enough to use both parts of the total.
    const UNIT: usize = (1 << 24) + 1;
    model(USUAL, || {
        let weighed = builder(3 * UNIT).weigher(|_, value| usize::from(value.get()) * UNIT);
        let cache = holding(weighed.policy(Policy::ExactLru), &[]);
        race(&cache, |cache| put(cache, 1, 2), |cache| put(cache, 9, 2));
        assert_eq!(cache.weight(), cache.len() * 2 * UNIT);
        assert_whole(&cache);
    });
}

#[test]
fn two_evictions_start_one_history() {
    model(SHALLOW, || {
        let cache = holding(builder(2).policy(Policy::ScanResistant), &[1, 2]);
        race(&cache, |cache| put(cache, 3, 3), |cache| put(cache, 9, 9));
        assert_whole(&cache);
    });
}

#[test]
fn two_insertions_of_one_key_leave_one_entry() {
    model(USUAL, || {
        let cache = holding(builder(3), &[1]);
        cache.invalidate(&1);
        let (first, second) = race(&cache, |cache| put(cache, 2, 1), |cache| put(cache, 2, 2));
        assert!(first != second && cache.len() == 1);
        assert_whole(&cache);
    });
}

#[test]
fn an_early_eviction_races_the_removal_of_its_victim() {
    model(USUAL, || {
        // The third has compared the shards, so the next insertion finds its victim first.
        let cache = holding(builder(2), &[1, 9, 2]);
        race(&cache, |cache| put(cache, 3, 3), |cache| cache.invalidate(&9));
        assert_eq!((get(&cache, 9), get(&cache, 3)), (None, Some(3)));
        assert_whole(&cache);
    });
}

#[test]
fn tombstones_reach_their_shard_while_its_owner_empties_the_inbox() {
    model(SHALLOW, || {
        let cache = holding(builder(3), &[1, 9]);
        // Neither thread is then at home in the entries' shard.
        crate::sync::move_home();
        race(&cache, |cache| cache.invalidate(&1), |cache| cache.invalidate(&9));
        assert_whole(&cache);
    });
}

#[test]
fn a_tombstone_is_freed_once_while_a_reference_ends() {
    model(SHALLOW, || {
        let cache = holding(builder(3), &[1]);
        let reference = cache.get_ref(&1).unwrap();
        let remove = |cache: &Watching| (cache.invalidate(&1), cache.run_pending());
        race(&cache, move |_| assert_eq!(reference.get(), 1), remove);
        let keys = [2, 5, 9];
        assert!(keys.iter().all(|&key| !put(&cache, key, key)));
        assert_eq!(keys.map(|key| get(&cache, key)), keys.map(Some));
        assert_whole(&cache);
    });
}

#[test]
fn a_computed_removal_takes_only_the_value_that_it_saw() {
    model(USUAL, || {
        let cache = holding(builder(2), &[1]);
        let remove_one = |cache: &Watching| {
            cache.compute(1, |old| match old.map(Watched::get) {
                Some(1) => Change::Remove,
                _ => Change::Keep,
            });
        };
        race(&cache, remove_one, |cache| put(cache, 1, 2));
        assert_eq!(get(&cache, 1), Some(2));
        assert_whole(&cache);
    });
}

#[test]
fn a_writer_that_finds_every_shard_owned_adds_more() {
    model(SHALLOW, || {
        let cache = holding(builder(2), &[1]);
        cache.while_all_shards_are_owned(|| {
            race(&cache, |cache| put(cache, 2, 2), |cache| put(cache, 9, 9))
        });
        assert_whole(&cache);
    });
}
