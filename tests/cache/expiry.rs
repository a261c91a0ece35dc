//! The three kinds of expiry.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use millpond::RemovalCause::{Expired, Replaced};
use millpond::{Cache, CacheBuilder, Change, Computed};

use crate::support::*;

fn each_kind(capacity: usize, time: Duration) -> impl Iterator<Item = CacheBuilder<u64, u64>> {
    POLICIES.into_iter().flat_map(move |policy| {
        let builder = || Cache::builder(capacity).policy(policy);
        [
            builder().time_to_live(time),
            builder().time_to_idle(time),
            builder().time_per_entry(move |_, _| Some(time)),
        ]
    })
}

#[test]
fn no_call_returns_a_value_from_its_deadline_on() {
    type Find = fn(&Cache<u64, u64>) -> bool;
    let finds: [Find; 20] = [
        |cache| cache.get_ref(&1).is_some(),
        |cache| cache.time_left(&1).is_some(),
        |cache| cache.set_time_to_live(&1, SECOND),
        |cache| cache.insert_for(1, 2, SECOND),
        |cache| cache.compute(1, |_| Change::Keep) == Computed::Kept,
        |cache| cache.get_or_insert_many_with([1], |_| []) == [(1, 1)],
        |cache| {
            let mut is_visited = false;
            cache.for_each(|_, _| is_visited = true);
            is_visited
        },
        |cache| cache.get(&1).is_some(),
        |cache| cache.peek(&1).is_some(),
        |cache| cache.contains_key(&1),
        |cache| cache.iter().count() == 1,
        |cache| cache.insert(1, 2),
        |cache| !cache.insert_if_absent(1, 2),
        |cache| cache.update(1, |old| old.map_or(2, |&old| old)) == 1,
        |cache| cache.get_or_insert_with(1, || 2) == 1,
        |cache| cache.remove(&1).is_some(),
        |cache| cache.invalidate(&1),
        |cache| cache.remove_if(&1, |_| true),
        |cache| cache.pop_lru().is_some(),
        |cache| {
            let mut is_offered = false;
            cache.retain(|_, _| std::mem::replace(&mut is_offered, true));
            is_offered
        },
    ];
    for (index, find) in finds.into_iter().enumerate() {
        for age in [SECOND - NANOSECOND, SECOND] {
            for (cache, clock, _) in each_kind(1000, SECOND).map(observed) {
                fill(&cache, [1]);
                clock.advance(age);
                assert_eq!(find(&cache), age < SECOND, "call {index} at {age:?}");
            }
        }
    }
}

#[test]
fn a_value_that_replaces_another_just_in_time_gets_the_full_time() {
    for (cache, clock, removals) in each_kind(10, SECOND).map(observed) {
        for value in [1, 2] {
            cache.insert(1, value);
            clock.advance(SECOND - NANOSECOND);
            cache.run_pending();
            assert_eq!(cache.peek(&1), Some(value));
        }
        clock.advance(NANOSECOND);
        assert_eq!(cache.get(&1), None);
        assert_eq!(removals.take(), [(1, 1, Replaced), (1, 2, Expired)]);
    }
}

#[test]
fn hits_put_off_idling_but_not_the_time_to_live() {
    let (cache, clock, _) =
        observed(Cache::builder(10).time_to_idle(2 * SECOND).time_to_live(5 * SECOND));
    fill(&cache, [1, 2]);
    for second in 1..=5 {
        clock.advance(SECOND);
        assert_eq!((cache.get(&1).is_some(), cache.peek(&2).is_some()), (second < 5, second < 2));
    }
}

#[test]
fn a_loaded_value_gets_its_time_from_the_end_of_the_load() {
    for (cache, clock, _) in each_kind(10, SECOND).map(observed) {
        cache.get_or_insert_with(1, || {
            clock.advance(10 * SECOND);
            1
        });
        clock.advance(SECOND - NANOSECOND);
        assert!(cache.contains_key(&1));
        clock.advance(NANOSECOND);
        assert!(!cache.contains_key(&1));
    }
}

#[test]
fn with_a_time_of_zero_nothing_is_stored() {
    for (cache, _, removals) in each_kind(10, Duration::ZERO).map(observed) {
        cache.insert(1, 10);
        assert_eq!((cache.get_or_insert_with(2, || 20), cache.len()), (20, 0));
        assert_eq!(removals.take(), [(1, 10, Expired), (2, 20, Expired)]);
    }
}

#[test]
fn the_longest_time_means_never() {
    for (cache, clock, _) in each_kind(10, Duration::MAX).map(observed) {
        clock.advance(SECOND);
        fill(&cache, [1]);
        clock.advance(Duration::MAX);
        fill(&cache, [2]);
        cache.run_pending();
        assert_eq!((cache.get(&1), cache.get(&2)), (Some(1), Some(2)));
    }
}

#[test]
fn expired_entries_make_room_before_live_ones_whichever_thread_stored_them() {
    for policy in POLICIES {
        let builder = Cache::builder(1000).policy(policy);
        let (cache, clock, _) =
            observed(builder.time_per_entry(|key, _| (500..1000).contains(key).then_some(SECOND)));
        fill(&cache, 0..500);
        on_threads(1, |_| fill(&cache, 500..1000));
        clock.advance(SECOND);
        fill(&cache, 1000..1500);
        assert_eq!(count_present(&cache, (0..500).chain(1000..1500)), 1000, "{policy:?}");
    }
}

#[test]
fn hits_misses_and_insertions_each_reclaim_expired_entries() {
    // A miss reads no clock, so only the one in 512 that does maintenance can.
    type Call = fn(&Cache<u64, u64>);
    let calls: [(Call, usize); 5] = [
        (|cache| _ = cache.get(&1000), 10),
        (|cache| _ = cache.get(&1001), 3000),
        (|cache| fill(cache, [1000]), 10),
        (|cache| _ = (cache.get_or_insert_with(1001, || 1), cache.invalidate(&1001)), 10),
        (
            |cache| {
                _ = (
                    cache.get_or_insert_many_with([1001], |_| [(1001, 1)]),
                    cache.invalidate(&1001),
                )
            },
            10,
        ),
    ];
    for (call, times) in calls {
        for (cache, clock, _) in each_kind(10_000, 2 * SECOND).map(observed) {
            on_threads(1, |_| fill(&cache, 0..200));
            clock.advance(SECOND);
            fill(&cache, [1000]);
            clock.advance(SECOND);
            (0..times).for_each(|_| call(&cache));
            assert_eq!(cache.len(), 1);
        }
    }
}

#[test]
fn run_pending_expires_everything_that_is_due() {
    for (cache, clock, removals) in each_kind(10_000, SECOND).map(observed) {
        on_threads(4, |thread| fill(&cache, thread * 250..(thread + 1) * 250));
        clock.advance(SECOND);
        cache.run_pending();
        assert!(cache.is_empty());
        assert_eq!(removals.take().iter().filter(|removal| removal.2 == Expired).count(), 1000);
    }
}

#[test]
fn entries_expire_on_the_default_clock() {
    let time = |&key: &u64, _: &u64| Some(if key == 1 { SECOND / 1000 } else { 3600 * SECOND });
    let cache = Cache::builder(10).time_per_entry(time).build();
    fill(&cache, [1, 2]);
    wait_until(|| !cache.contains_key(&1));
    assert!(cache.contains_key(&2));
}

#[test]
fn idle_entries_make_room_though_many_that_were_read_come_due_before_them() {
    for (capacity, threads) in [(10_000, 1), (1000, 4), (100, 1)] {
        for policy in POLICIES {
            let builder = Cache::builder(capacity as usize).policy(policy);
            let (cache, clock, removals) = observed(builder.time_to_idle(10 * SECOND));
            let live = capacity * 9 / 10;
            on_threads(threads, |first| fill(&cache, (first..capacity).step_by(threads as usize)));
            clock.advance(6 * SECOND);
            assert!((0..live).all(|key| cache.get(&key).is_some()));
            clock.advance(6 * SECOND);
            fill(&cache, capacity..2 * capacity - live);
            assert!(removals.take().iter().all(|removal| removal.2 == Expired), "{cache:?}");
            assert_eq!(count_present(&cache, 0..2 * capacity), capacity as usize);
        }
    }
}

/// A use reads the clock at 9 s and stalls. At 11 s another call finds the entry idle for too long,
/// and the use resumes as soon as that call runs a closure, or else when it returns.
#[test]
fn a_use_that_stalls_does_not_revive_an_entry_that_was_seen_to_have_expired() {
    type Use = fn(&Cache<u64, u64>);
    type Observe = fn(&Cache<u64, u64>, &dyn Fn()) -> bool;
    let uses: [Use; 3] = [
        |cache| _ = cache.get(&1),
        |cache| _ = cache.get_ref(&1),
        |cache| _ = cache.set_time_to_live(&1, 100 * SECOND),
    ];
    let observers: [(Observe, Option<u64>); 6] = [
        (|cache, resume| cache.update(1, |old| after(resume, old.map_or(2, |_| 3))) == 2, Some(2)),
        (|cache, _| cache.insert_if_absent(1, 2), Some(2)),
        (
            |cache, resume| cache.compute(1, |_| after(resume, Change::Keep)) == Computed::Absent,
            None,
        ),
        (|cache, _| !cache.contains_key(&1), None),
        (|cache, _| cache.iter().count() == 0, None),
        (|cache, _| !cache.invalidate(&1), None),
    ];
    for (stalled_use, (observe, value)) in uses.iter().flat_map(|u| observers.map(|o| (u, o))) {
        let (clock, pause) = (HookedClock::default(), Arc::new(Barrier::new(2)));
        let cache = Cache::builder(1000).time_to_idle(10 * SECOND).clock(clock.clone()).build();
        fill(&cache, [1]);
        clock.0.advance(9 * SECOND);
        let was_absent = thread::scope(|scope| {
            let user = Cell::new(Some(scope.spawn(|| {
                let pause = Arc::clone(&pause);
                HookedClock::at_next_reading(move || _ = (pause.wait(), pause.wait()));
                stalled_use(&cache);
            })));
            let resume = || _ = user.take().map(|user| (pause.wait(), user.join().unwrap()));
            pause.wait();
            clock.0.advance(2 * SECOND);
            after(resume, observe(&cache, &resume))
        });
        assert_eq!((was_absent, cache.peek(&1)), (true, value));
    }
}

/// Enough entries for several pages, and for two levels of bounds in one.
#[test]
fn among_many_different_times_exactly_the_expired_entries_go_and_go_first() {
    const LEN: u64 = 20_000;
    let (mut random, (cache, clock, removals)) =
        (fastrand::Rng::with_seed(1), observed(Cache::builder(LEN as usize)));
    let (mut ends, mut now) = (std::collections::HashMap::new(), 0);
    for round in 0..8 {
        for _ in 0..if round == 0 { LEN } else { 1000 } {
            let (key, time) = (random.u64(..2 * LEN), 1 + random.u64(..1 << 40 >> (round % 5)));
            if random.u8(..4) > 0 || !cache.set_time_to_live(&key, Duration::from_nanos(time)) {
                cache.insert_for(key, 0, Duration::from_nanos(time));
            }
            ends.insert(key, now + time);
        }
        let step = random.u64(..1 << 38);
        clock.advance(Duration::from_nanos(step));
        now += step;
        ends.retain(|_, end| *end > now);
        if round % 2 == 0 {
            cache.run_pending();
        } else {
            // Exactly as many new keys as there is room for, once the expired have gone.
            let spare = 2 * LEN..3 * LEN - ends.len() as u64;
            fill(&cache, spare.clone());
            spare.for_each(|key| assert!(cache.invalidate(&key), "round {round}"));
        }
        assert_eq!(cache.len(), ends.len(), "round {round}");
        assert!(removals.take().iter().all(|removal| removal.2 != millpond::RemovalCause::Evicted));
    }
}

#[test]
fn a_call_reads_the_clock_once_and_a_miss_seldom() {
    #[derive(Clone, Default)]
    struct Counting(Arc<AtomicU64>);

    impl millpond::Clock for Counting {
        fn now(&self) -> Duration {
            Duration::from_nanos(self.0.fetch_add(1, Relaxed))
        }
    }

    type Call = fn(&Cache<u64, u64>, u64);
    let calls: [(Call, u64); 6] = [
        (|cache, key| assert!(cache.get(&key).is_none()), 0),
        (|cache, key| assert!(!cache.insert(key, key)), 1),
        (|cache, key| assert!(cache.insert(key, key)), 1),
        (|cache, key| assert!(cache.get(&key).is_some()), 1),
        (|cache, key| _ = cache.get_or_insert_with(key, || unreachable!()), 1),
        // The statistics time a load.
        (|cache, key| _ = cache.get_or_insert_with(key + 5000, || key), 2),
    ];
    let clock = Counting::default();
    let builder = Cache::builder(6000).time_to_live(SECOND).time_to_idle(SECOND).stats();
    let cache = builder.refresh_after(SECOND).clock(clock.clone()).build();
    for (index, (call, readings)) in calls.into_iter().enumerate() {
        let before = clock.0.load(Relaxed);
        (0..5000).for_each(|key| call(&cache, key));
        let beyond = clock.0.load(Relaxed) - before - 5000 * readings;
        assert!(beyond <= 15, "call {index} makes {beyond} more");
    }
}
