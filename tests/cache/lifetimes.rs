//! One entry's own time to live.

use std::time::Duration;

use millpond::RemovalCause::{Expired, Replaced};
use millpond::{Cache, CacheBuilder};

use crate::support::*;

/// Caches with no expiry, and with a time to live of 5 s set in each way.
fn each_kind() -> impl Iterator<Item = (CacheBuilder<u64, u64>, Duration)> {
    POLICIES.into_iter().flat_map(|policy| {
        let builder = || Cache::builder(1000).policy(policy);
        [
            (builder(), Duration::MAX),
            (builder().weigher(|_, _| 1), Duration::MAX),
            (builder().time_to_live(5 * SECOND), 5 * SECOND),
            (builder().time_per_entry(|_, _| Some(5 * SECOND)), 5 * SECOND),
        ]
    })
}

type Set = fn(&Cache<u64, u64>, Duration);

/// Each way to give key 1 the value 1 and this time to live.
const SETTERS: [Set; 2] = [
    |cache, time| assert!(!cache.insert_for(1, 1, time)),
    |cache, time| assert!(!cache.insert(1, 1) && cache.set_time_to_live(&1, time)),
];

#[test]
fn an_entrys_own_time_takes_the_place_of_the_caches_whether_shorter_or_longer() {
    for (set, time) in SETTERS.into_iter().flat_map(|set| [(set, SECOND), (set, 60 * SECOND)]) {
        for (builder, usual) in each_kind() {
            let (cache, clock, removals) = observed(builder);
            clock.advance(100 * SECOND);
            fill(&cache, [0]);
            set(&cache, time);
            assert_eq!([0, 1, 2].map(|key| cache.time_left(&key)), [Some(usual), Some(time), None]);
            cache.invalidate(&0);
            clock.advance(time - NANOSECOND);
            cache.run_pending();
            assert_eq!((cache.get(&1), cache.time_left(&1)), (Some(1), Some(NANOSECOND)));
            clock.advance(NANOSECOND);
            cache.run_pending();
            assert_eq!((cache.len(), removals.take().pop()), (0, Some((1, 1, Expired))));
        }
    }
}

#[test]
fn the_next_value_gets_the_usual_time_again() {
    for set in SETTERS {
        for (builder, usual) in each_kind() {
            let (cache, clock, _) = observed(builder);
            set(&cache, SECOND);
            assert!(cache.insert(1, 2) && cache.time_left(&1) == Some(usual));
            // These take the memory of entries that had times of their own.
            (2..200).for_each(|key| _ = (cache.insert_for(key, 0, SECOND), cache.invalidate(&key)));
            fill(&cache, 2..200);
            clock.advance(2 * SECOND);
            assert_eq!(count_present(&cache, 1..200), 199);
        }
    }
}

#[test]
fn a_time_counts_from_when_it_is_set_and_setting_it_is_no_use() {
    let (cache, clock, removals) = observed(Cache::builder(10).time_to_live(5 * SECOND));
    fill(&cache, [1, 2]);
    clock.advance(4 * SECOND);
    assert!(cache.set_time_to_live(&1, 3 * SECOND) && !cache.set_time_to_live(&3, SECOND));
    assert_eq!((cache.time_left(&1), keys(&cache)), (Some(3 * SECOND), vec![2, 1]));
    assert_eq!(removals.take(), []);
}

#[test]
fn a_time_of_zero_ends_the_value_and_the_longest_means_never() {
    for (builder, _) in each_kind() {
        let (cache, clock, removals) = observed(builder);
        fill(&cache, [1, 2, 3]);
        assert!(
            cache.insert_for(1, 9, Duration::ZERO) && cache.set_time_to_live(&2, Duration::ZERO)
        );
        assert_eq!(removals.take(), [(1, 1, Replaced), (1, 9, Expired), (2, 2, Expired)]);
        assert!(
            cache.set_time_to_live(&3, Duration::MAX) && !cache.insert_for(4, 4, Duration::MAX)
        );
        clock.advance(u32::MAX * SECOND);
        assert_eq!([3, 4].map(|key| cache.time_left(&key)), [Some(Duration::MAX); 2]);
    }
}

#[test]
fn a_time_to_idle_still_applies_and_asking_for_the_time_does_not_restart_it() {
    for set in SETTERS {
        let (cache, clock, _) = observed(Cache::builder(10).time_to_idle(4 * SECOND));
        set(&cache, 6 * SECOND);
        clock.advance(3 * SECOND);
        assert_eq!([(); 2].map(|()| cache.time_left(&1)), [Some(SECOND); 2]);
        assert_eq!((cache.get(&1), cache.time_left(&1)), (Some(1), Some(3 * SECOND)));
    }
}

#[test]
fn entries_whose_times_64_threads_shortened_make_room_before_live_ones() {
    for (builder, _) in each_kind().step_by(2) {
        let (cache, clock, removals) = observed(builder);
        fill(&cache, 0..360);
        on_threads(64, |thread| {
            let keys = 360 + 10 * thread..370 + 10 * thread;
            fill(&cache, keys.clone());
            assert!(keys.into_iter().all(|key| cache.set_time_to_live(&key, SECOND)));
        });
        // A time that was set while another thread had the entry's shard is filed by a later call.
        cache.run_pending();
        clock.advance(SECOND);
        fill(&cache, 1000..1640);
        assert!(removals.take().iter().all(|removal| removal.2 == Expired));
        assert_eq!(count_present(&cache, 0..1640), 1000);
    }
}

#[test]
fn a_cache_that_was_built_without_times_uses_real_time() {
    let cache = Cache::new(10);
    cache.insert_for(1, 1, 1000 * SECOND);
    cache.insert_for(2, 2, SECOND / 1000);
    assert!((900 * SECOND..=1000 * SECOND).contains(&cache.time_left(&1).unwrap()));
    wait_until(|| !cache.contains_key(&2));
}

#[test]
fn time_left_sees_the_caches_first_deadline_though_that_comes_during_the_call() {
    /// Stands for the key 1, and gives that a time to live while it is being compared.
    struct Meddler<'a>(&'a Cache<u64, u64>);

    impl std::hash::Hash for Meddler<'_> {
        fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
            1_u64.hash(hasher);
        }
    }

    impl millpond::Equivalent<u64> for Meddler<'_> {
        fn equivalent(&self, _: &u64) -> bool {
            self.0.set_time_to_live(&1, SECOND)
        }
    }

    let (cache, ..) = observed(Cache::builder(10));
    fill(&cache, [1]);
    assert_eq!(cache.time_left(&Meddler(&cache)), Some(SECOND));
}
