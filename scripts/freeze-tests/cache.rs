//! The cache, with a call frozen while it may own a shard.

use std::time::Duration;

use super::harness::{FixedHashes, at_every_step, at_steps, make_home};
use crate::{Cache, CacheBuilder, ManualClock, Policy};

type Numbers = Cache<usize, usize, FixedHashes>;
type Builder = CacheBuilder<usize, usize, FixedHashes>;

const POLICIES: [Policy; 3] = [Policy::Lru, Policy::ExactLru, Policy::ScanResistant];
/// One list, and several shards.
const CAPACITIES: [usize; 2] = [8, 300];
/// A key that a full cache holds, and one that it does not.
const OLD: usize = 1;
const NEW: usize = 1000;

fn full(capacity: usize, configure: impl FnOnce(Builder) -> Builder) -> Numbers {
    let cache = configure(Cache::builder(capacity).hasher(FixedHashes::default())).build();
    (0..capacity).for_each(|key| _ = cache.insert(key, key));
    cache.get(&0);
    cache.keep_arrays();
    cache
}

/// Turns the whole cache over. Every key gets in, and there is one entry too many at most.
fn churn(cache: &Numbers, capacity: usize) {
    for key in [OLD, NEW] {
        assert!(cache.get(&key).is_none_or(|value| value == key));
    }
    for key in NEW + 1..=NEW + 2 * capacity {
        assert!(!cache.insert(key, key));
        assert_eq!(cache.get(&key), Some(key));
        assert!(cache.len() <= capacity + 1);
        if key % 8 == 0 {
            assert_eq!((cache.remove(&key), cache.get(&key)), (Some(key), None));
        }
    }
    for key in [OLD, NEW] {
        cache.insert(key, key);
        assert_eq!(cache.get(&key), Some(key));
    }
    cache.run_pending();
    assert!(cache.iter().count() <= capacity + 1);
}

fn assert_whole(cache: &Numbers) {
    assert_eq!((cache.iter().count(), cache.filed()), (cache.len(), cache.len()));
    assert!(cache.weight() <= cache.capacity());
    assert_eq!(cache.len(), std::iter::from_fn(|| cache.pop_lru()).count());
}

/// Under each policy, with the others on the frozen thread's shard and on the next.
/// With a `stride`, each of those six runs takes its own share of the steps.
fn others_churn_during(capacities: &[usize], stride: usize, call: impl Fn(&Numbers) + Sync) {
    let mut firsts = (0..stride as u64).cycle();
    for policy in POLICIES {
        for (&capacity, shard) in capacities.iter().flat_map(|size| [(size, 0), (size, 1)]) {
            at_steps(
                (firsts.next().unwrap()..).step_by(stride),
                || full(capacity, |builder| builder.policy(policy)),
                &call,
                |cache| {
                    make_home(shard);
                    churn(cache, capacity);
                },
                |cache, (), ()| assert_whole(cache),
            );
        }
    }
}

#[test]
fn an_insertion_that_evicts() {
    others_churn_during(&CAPACITIES, 1, |cache| _ = cache.insert(NEW, NEW));
}

#[test]
fn a_replacement() {
    others_churn_during(&CAPACITIES, 1, |cache| assert_eq!(cache.update(OLD, |_| OLD), OLD));
}

#[test]
fn a_hit() {
    others_churn_during(&CAPACITIES, 1, |cache| assert_eq!(cache.get(&OLD).unwrap_or(OLD), OLD));
}

#[test]
fn a_removal() {
    others_churn_during(&CAPACITIES, 1, |cache| assert_eq!(cache.remove(&OLD).unwrap_or(OLD), OLD));
}

#[test]
fn a_load() {
    let load = |cache: &Numbers| assert_eq!(cache.get_or_insert_with(NEW, || NEW), NEW);
    others_churn_during(&CAPACITIES, 1, load);
}

#[test]
fn calls_on_the_whole_cache() {
    // Nearly all of their steps are on empty segments, and all alike.
    others_churn_during(&CAPACITIES[..1], 13, |cache| {
        assert!(cache.pop_lru().is_some());
        assert!(cache.iter().all(|(key, value)| key == value));
        cache.set_capacity(4);
        cache.clear();
    });
}

#[test]
fn an_insertion_that_expires_entries() {
    const LIFE: Duration = Duration::from_secs(1);
    for capacity in CAPACITIES {
        at_every_step(
            || {
                let clock = ManualClock::new();
                let cache = full(capacity, |builder| {
                    builder.time_to_live(LIFE).weigher(|_, _| 1).clock(clock.clone())
                });
                clock.advance(LIFE);
                (cache, clock)
            },
            |(cache, _)| cache.insert(NEW, NEW),
            |(cache, clock)| {
                assert_eq!(cache.get(&OLD), None);
                churn(cache, capacity);
                clock.advance(LIFE);
                assert_eq!(cache.iter().count(), 0);
            },
            |(cache, clock), _, ()| {
                clock.advance(LIFE);
                cache.run_pending();
                assert_eq!((cache.len(), cache.weight()), (0, 0));
            },
        );
    }
}

#[test]
fn eviction_goes_on_while_a_frozen_call_has_all_of_probation() {
    const CAPACITY: usize = 300;
    let build = || {
        let cache = full(CAPACITY, |builder| builder.policy(Policy::ScanResistant));
        make_home(1);
        (0..40).for_each(|key| _ = cache.insert(100 + key, key));
        make_home(0);
        (NEW..NEW + 100).for_each(|key| _ = cache.insert(key, key));
        (0..100).chain(140..CAPACITY).for_each(|key| _ = cache.get(&key));
        cache
    };
    let empty = |cache: &Numbers| {
        make_home(1);
        (0..CAPACITY / 2).for_each(|_| assert!(cache.pop_lru().is_some()));
    };
    at_every_step(
        build,
        |cache| cache.insert(2 * NEW, 0),
        empty,
        |cache, _, ()| assert_whole(cache),
    );
}

/// All the entries are older than those of a shard that has just come into use, so being older than
/// those does not make an entry a good victim.
#[test]
fn hot_keys_stay_while_their_shard_is_owned() {
    for policy in POLICIES {
        let cache = full(1000, |builder| builder.policy(policy));
        let hot = || (0..250).filter(|key| cache.get(key).is_some()).count();
        let fill = |keys: std::ops::Range<usize>| keys.for_each(|key| _ = cache.insert(key, key));
        assert_eq!(hot(), 250);
        fill(NEW..NEW + 100);
        assert_eq!(hot(), 250);
        fill(NEW + 100..NEW + 200);
        cache.while_all_shards_are_owned(|| fill(NEW + 200..NEW + 450));
        // A small sample may hold hot keys alone. A random choice would lose about 60.
        let lost = 250 - hot();
        assert!(lost <= 10, "{policy:?} lost {lost}");
    }
}

/// When entries pass probation, the main queues make room, and are sampled with no owner stalled.
#[test]
fn hot_keys_stay_when_a_new_shard_makes_room_in_the_main_queue() {
    let cache = Cache::builder(1000).policy(Policy::ScanResistant).build();
    let hot = || (0..250).filter(|key| cache.get(key).is_some()).count();
    let fill = |keys: std::ops::Range<usize>| keys.for_each(|key| _ = cache.insert(key, key));
    make_home(0);
    fill(0..600);
    assert_eq!(hot(), 250);
    fill(600..950);
    make_home(1);
    fill(950..1000);
    for key in 1000..1150 {
        cache.insert(key, key);
        cache.get(&(key - 35).max(1000));
    }
    // One sample in many thousands misses every older entry. A random choice would lose about 45.
    let lost = 250 - hot();
    assert!(lost <= 3, "lost {lost}");
}
