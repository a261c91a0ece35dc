//! Order, capacity and the calls on one key.

use std::hash::{Hash, RandomState};

use millpond::RemovalCause::{Evicted, Removed, Replaced};
use millpond::{Cache, Equivalent, Policy};

use crate::support::*;

#[test]
fn insertions_and_hits_move_an_entry_to_the_front() {
    let cache = Cache::new(3);
    fill(&cache, [1, 2]);
    cache.insert(3, 100);
    assert_eq!(keys(&cache), [3, 2, 1]);
    assert!(!cache.insert(4, 4));
    assert_eq!(keys(&cache), [4, 3, 2]);
    assert!(cache.insert(2, 2));
    assert_eq!(cache.get(&3), Some(100));
    assert_eq!(keys(&cache), [3, 2, 4]);
    assert_eq!(cache.get(&1), None);
}

#[test]
fn a_hit_saves_an_entry_and_a_look_does_not() {
    let cache = Cache::new(2);
    fill(&cache, [1, 2]);
    cache.get(&1);
    assert!(cache.peek(&2).is_some() && cache.contains_key(&2) && !cache.insert_if_absent(2, 0));
    fill(&cache, [3]);
    assert_eq!(keys(&cache), [3, 1]);
}

#[test]
fn n_keys_fit_a_capacity_of_n_whichever_threads_insert_them() {
    for policy in POLICIES {
        for capacity in (1..20).chain([63, 64, 65, 127, 128, 255, 256, 257, 1000, 4097]) {
            for threads in [1, 3] {
                let cache = Cache::builder(capacity as usize).policy(policy).build();
                on_threads(threads, |first| {
                    fill(&cache, (first..capacity).step_by(threads as usize))
                });
                assert_eq!(count_present(&cache, 0..capacity), cache.capacity(), "{cache:?}");
                fill(&cache, [capacity]);
                assert_eq!(count_present(&cache, 0..=capacity), cache.capacity(), "{cache:?}");
            }
        }
    }
}

#[test]
fn a_capacity_of_one_holds_the_last_key() {
    for policy in POLICIES {
        let cache = Cache::builder(1).policy(policy).build();
        for key in 0..100 {
            fill(&cache, [key]);
            assert_eq!((cache.get(&key), keys(&cache)), (Some(key), vec![key]));
        }
    }
}

#[test]
fn a_capacity_of_zero_holds_nothing() {
    for policy in POLICIES {
        let (cache, _, removals) = observed(Cache::builder(0).policy(policy));
        assert!(!cache.insert(1, 10));
        assert_eq!((cache.update(2, |_| 20), cache.get_or_insert_with(3, || 30)), (20, 30));
        assert!(cache.is_empty() && keys(&cache).is_empty() && cache.pop_lru().is_none());
        assert_eq!(removals.take(), [(1, 10, Evicted), (2, 20, Evicted), (3, 30, Evicted)]);
    }
}

#[test]
fn keys_with_one_hash_are_kept_apart() {
    for policy in POLICIES {
        let cache = Cache::builder(300).policy(policy).hasher(SameHash::default()).build();
        assert!((0..400).all(|key| !cache.insert(key, key)));
        assert_eq!((0..400).filter(|key| cache.get(key) == Some(*key)).count(), 300);
        assert_eq!(cache.iter().count(), 300);
        cache.retain(|key, _| key % 2 == 0);
        assert!(
            cache.contains_key(&398) && (1..400).step_by(2).all(|key| cache.get(&key).is_none())
        );
        cache.clear();
        assert!(cache.is_empty());
    }
}

#[test]
fn any_equivalent_of_the_key_finds_it() {
    #[derive(Hash)]
    struct Borrowed<'a>(&'a str, u8);

    impl Equivalent<(String, u8)> for Borrowed<'_> {
        fn equivalent(&self, key: &(String, u8)) -> bool {
            (self.0, self.1) == (&key.0, key.1)
        }
    }

    let cache = Cache::builder(10).hasher(RandomState::new()).build();
    cache.insert(("a".to_owned(), 1), 5);
    assert_eq!(cache.get(&Borrowed("a", 2)), None);
    assert_eq!(cache.remove(&Borrowed("a", 1)), Some(5));
}

#[test]
fn neither_keys_nor_values_need_clone() {
    #[derive(PartialEq, Eq, Hash)]
    struct Unique(u8);

    let cache = Cache::new(10);
    cache.clone().insert(Unique(1), Unique(2));
    assert_eq!(cache.read(&Unique(1), |value| value.0), Some(2));
    assert!(cache.invalidate(&Unique(1)) && !cache.invalidate(&Unique(1)));
    assert_eq!(format!("{cache:?}"), "Cache { len: 0, capacity: 10, policy: Lru, .. }");
}

#[test]
fn an_update_starts_again_if_the_key_changes_under_it() {
    for first in [None, Some(1)] {
        let (cache, mut seen) = (Cache::new(10), Vec::new());
        fill(&cache, first);
        let stored = cache.update(1, |old| {
            if seen.is_empty() {
                cache.insert(1, 50);
            }
            seen.push(old.copied());
            old.map_or(0, |old| old + 1)
        });
        assert_eq!((stored, cache.get(&1), seen), (51, Some(51), vec![first, Some(50)]));
    }
}

#[test]
fn remove_if_never_removes_a_value_that_it_was_not_shown() {
    let cache = Cache::new(10);
    fill(&cache, [1]);
    assert!(!cache.remove_if(&1, |&value| value == 1 && cache.insert(1, 2)));
    assert_eq!(cache.get(&1), Some(2));
}

#[test]
fn the_listener_hears_of_each_entry_once_and_not_of_a_dropped_cache() {
    let (cache, _, removals) = observed(Cache::builder(2));
    fill(&cache, [1, 2, 3]);
    cache.insert(2, 20);
    cache.remove(&3);
    drop(cache);
    assert_eq!(removals.take(), [(1, 1, Evicted), (2, 2, Replaced), (3, 3, Removed)]);
}

#[test]
fn a_smaller_capacity_keeps_the_newest_and_a_larger_one_fills_up() {
    for policy in POLICIES {
        let cache = Cache::builder(2000).policy(policy).stats().build();
        fill(&cache, 0..2000);
        cache.set_capacity(500);
        assert_eq!((cache.len(), cache.capacity()), (500, 500));
        if policy != Policy::ScanResistant {
            assert_eq!(count_present(&cache, 1500..2000), 500);
        }
        cache.set_capacity(usize::MAX);
        fill(&cache, 2000..5000);
        assert_eq!((cache.len(), cache.stats().unwrap().evictions()), (3500, 1500));
    }
}

#[test]
fn there_are_no_statistics_unless_they_are_asked_for() {
    assert_eq!(Cache::<u8, u8>::new(1).stats(), None);
}

#[test]
fn a_walk_meets_a_key_once_even_if_it_is_inserted_again() {
    let cache = Cache::builder(10).hasher(SameHash::default()).build();
    (0..3).for_each(|key| _ = cache.insert(key, ()));
    let mut offered = Vec::new();
    cache.retain(|&key, ()| {
        offered.push(key);
        if offered.len() == 1 {
            assert!(cache.invalidate(&key) && !cache.insert(key, ()));
        }
        true
    });
    assert_eq!(offered, [0, 1, 2]);
}
