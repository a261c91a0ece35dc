//! The cache: eviction, the inbox, expiry and loading.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::harness::{ModelClock, SECOND, Sixteenths, Watched, model, model_with_epochs, race};
use crate::{Cache, CacheBuilder, Policy};

type Watching = Cache<u8, Watched, Sixteenths>;

fn builder(capacity: usize) -> CacheBuilder<u8, Watched, Sixteenths> {
    Cache::builder(capacity).hasher(Sixteenths::default())
}

fn holding(builder: CacheBuilder<u8, Watched, Sixteenths>, keys: &[u8]) -> Arc<Watching> {
    let cache = builder.build();
    keys.iter().for_each(|&key| _ = put(&cache, key, key));
    Arc::new(cache)
}

fn put(cache: &Watching, key: u8, value: u8) -> bool {
    cache.insert(key, Watched::new(value))
}

fn get(cache: &Watching, key: u8) -> Option<u8> {
    cache.read(&key, Watched::get)
}

/// The count, the table and the lists hold the same entries, and they fit.
fn assert_whole(cache: &Watching) {
    let (mut in_table, mut in_lists) =
        (cache.iter().map(|(key, _)| key).collect::<Vec<_>>(), cache.listed_keys());
    in_table.sort_unstable();
    in_lists.sort_unstable();
    assert_eq!(in_table, in_lists);
    assert_eq!(in_table.len(), cache.len());
    assert!(cache.weight() <= cache.capacity());
}

#[test]
fn eviction_races_a_hit() {
    for policy in [Policy::Lru, Policy::ExactLru, Policy::ScanResistant] {
        model(2, move || {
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
    model(2, || {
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
    model(2, || {
        let cache = holding(builder(1), &[1]);
        race(&cache, |cache| cache.invalidate(&1), |cache| put(cache, 2, 2));
        assert_eq!((get(&cache, 1), get(&cache, 2)), (None, Some(2)));
        assert_whole(&cache);
    });
}

#[test]
fn a_removal_overtakes_the_admission() {
    model(2, || {
        let cache = holding(builder(1).policy(Policy::ExactLru), &[]);
        let (_, was_removed) = race(&cache, |cache| put(cache, 1, 1), |cache| cache.invalidate(&1));
        assert_eq!(get(&cache, 1).is_none(), was_removed);
        assert_whole(&cache);
    });
}

#[test]
fn two_insertions_leave_the_cache_within_its_capacity() {
    for (policy, capacity, keys) in [(Policy::ExactLru, 1, &[][..]), (Policy::Lru, 2, &[3])] {
        model(2, move || {
            let cache = holding(builder(capacity).policy(policy), keys);
            race(&cache, |cache| put(cache, 1, 1), |cache| put(cache, 9, 9));
            assert_whole(&cache);
        });
    }
}

#[test]
fn an_insertion_races_a_lowered_capacity() {
    model(2, || {
        let cache = holding(builder(2), &[1]);
        race(&cache, |cache| put(cache, 2, 2), |cache| cache.set_capacity(1));
        assert_whole(&cache);
    });
}

#[test]
fn a_replaced_key_is_never_missing() {
    model(2, || {
        let cache = holding(builder(2), &[1]);
        let (seen, has_replaced) =
            race(&cache, |cache| (get(cache, 1), get(cache, 1)), |cache| put(cache, 1, 2));
        assert!(has_replaced && seen.0.is_some() && seen.0 <= seen.1);
    });
}

#[test]
fn no_update_is_lost() {
    model(2, || {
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
    model_with_epochs(1, || {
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
fn expiry_races_a_replacement() {
    model(2, || {
        let clock = ModelClock::default();
        let cache = holding(builder(2).time_to_live(2 * SECOND).clock(clock.clone()), &[1]);
        clock.advance(SECOND);
        let (seen, ()) = race(
            &cache,
            |cache| get(cache, 1),
            |cache| {
                put(cache, 1, 2);
                clock.advance(SECOND);
            },
        );
        assert!(seen.is_some());
        assert_eq!(get(&cache, 1), Some(2));
        assert_whole(&cache);
    });
}

#[test]
fn a_sweep_does_not_forget_a_new_deadline() {
    model(2, || {
        let clock = ModelClock::default();
        let cache = holding(builder(2).time_to_live(SECOND).clock(clock.clone()), &[1]);
        clock.advance(SECOND);
        race(&cache, |cache| put(cache, 2, 2), |cache| get(cache, 3));
        clock.advance(SECOND);
        cache.run_pending();
        assert_eq!(cache.len(), 0);
    });
}

fn load(cache: &Watching, value: Result<u8, u8>, runs: &AtomicUsize) -> Result<u8, u8> {
    let loaded = cache.try_get_or_insert_with(1, || {
        runs.fetch_add(1, Relaxed);
        value.map(Watched::new)
    });
    loaded.map(|value| value.get()).map_err(|error| *error)
}

#[test]
fn one_loader_runs_and_hands_its_value_over() {
    model(2, || {
        let shared = Arc::new((holding(builder(2), &[]), AtomicUsize::new(0)));
        let (first, second) = race(
            &shared,
            |(cache, runs)| load(cache, Ok(1), runs),
            |(cache, runs)| load(cache, Ok(2), runs),
        );
        assert_eq!((first, shared.1.load(Relaxed), get(&shared.0, 1)), (second, 1, first.ok()));
        assert_whole(&shared.0);
    });
}

#[test]
fn waiters_share_an_error() {
    model(2, || {
        let shared = Arc::new((holding(builder(2), &[]), AtomicUsize::new(0)));
        let (first, second) = race(
            &shared,
            |(cache, runs)| load(cache, Err(1), runs),
            |(cache, runs)| load(cache, Err(2), runs),
        );
        assert_eq!(first == second, shared.1.load(Relaxed) == 1);
        assert_eq!(shared.0.len(), 0);
    });
}

#[test]
fn a_waiter_takes_over_from_a_cancelled_loader() {
    model(2, || {
        let cache = holding(builder(2), &[]);
        let mut never = Box::pin(cache.get_or_insert_with_async(1, std::future::pending()));
        assert!(
            never
                .as_mut()
                .poll(&mut std::task::Context::from_waker(std::task::Waker::noop()))
                .is_pending()
        );
        let (loaded, ()) =
            race(&cache, |cache| load(cache, Ok(2), &AtomicUsize::new(0)), |_| drop(never));
        assert_eq!((loaded, get(&cache, 1)), (Ok(2), Some(2)));
        assert_whole(&cache);
    });
}

#[test]
fn a_removal_during_a_load_keeps_the_stale_value_out() {
    model(2, || {
        let source = Arc::new(loom::sync::atomic::AtomicU8::new(1));
        let (cache, theirs) = (holding(builder(2), &[]), Arc::clone(&source));
        // An exchange always sees the latest value, as a read from a database would.
        let read_source =
            move || Watched::new(theirs.fetch_add(0, std::sync::atomic::Ordering::AcqRel));
        race(
            &cache,
            |cache| cache.get_or_insert_with(1, read_source).get(),
            |cache| {
                source.swap(2, std::sync::atomic::Ordering::AcqRel);
                cache.invalidate(&1);
            },
        );
        assert_ne!(get(&cache, 1), Some(1));
        assert_whole(&cache);
    });
}
