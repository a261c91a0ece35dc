//! Reloading an entry before it expires.

use std::future::pending;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::task::Poll::Ready;
use std::time::Duration;

use millpond::RemovalCause::{Evicted, Expired, Removed, Replaced};
use millpond::{Cache, CacheBuilder, Change, ManualClock};

use crate::support::*;
use crate::task::{Task, at_once, result_in};

const REFRESH: Duration = Duration::from_secs(8);
const PAUSE: Duration = Duration::from_secs(2);
const LIFE: Duration = Duration::from_secs(60);

fn builder() -> CacheBuilder<u64, u64> {
    Cache::builder(1000).refresh_after(REFRESH).time_to_live(LIFE).stats()
}

/// A cache in which key 1 has the value 1, and has just come due.
fn due(builder: CacheBuilder<u64, u64>) -> (Cache<u64, u64>, ManualClock, Removals) {
    let (cache, clock, removals) = observed(builder);
    fill(&cache, [1]);
    clock.advance(REFRESH);
    (cache, clock, removals)
}

type Load = fn(&Cache<u64, u64>, &(dyn Fn() -> u64 + Sync)) -> u64;

/// Every loading call, for key 1.
const LOADS: [Load; 12] = [
    |cache, load| cache.get_or_insert_with(1, load),
    |cache, load| cache.try_get_or_insert_with(1, || Ok::<_, ()>(load())).unwrap(),
    |cache, load| cache.get_or_load(&1, || Some(load())).unwrap(),
    |cache, load| cache.try_get_or_load(&1, || Ok::<_, ()>(Some(load()))).unwrap().unwrap(),
    |cache, load| cache.get_or_insert_many_with([1], |_| [(1, load())])[0].1,
    |cache, load| {
        cache.try_get_or_insert_many_with([1], |_| Ok::<_, ()>([(1, load())])).unwrap()[0].1
    },
    |cache, load| at_once(cache.get_or_insert_with_async(1, async { load() })),
    |cache, load| {
        at_once(cache.try_get_or_insert_with_async(1, async { Ok::<_, ()>(load()) })).unwrap()
    },
    |cache, load| at_once(cache.get_or_load_async(&1, async { Some(load()) })).unwrap(),
    |cache, load| {
        let load = async { Ok::<_, ()>(Some(load())) };
        at_once(cache.try_get_or_load_async(&1, load)).unwrap().unwrap()
    },
    |cache, load| {
        at_once(cache.get_or_insert_many_with_async([1], |_| async { [(1, load())] }))[0].1
    },
    |cache, load| {
        let load = |_| async { Ok::<_, ()>([(1, load())]) };
        at_once(cache.try_get_or_insert_many_with_async([1], load)).unwrap()[0].1
    },
];

fn must_not_load() -> u64 {
    panic!("a loader ran")
}

#[test]
fn the_first_loading_call_from_the_refresh_age_on_reloads() {
    for load in LOADS {
        for policy in POLICIES {
            let (cache, clock, removals) = observed(builder().policy(policy));
            assert_eq!(load(&cache, &|| 1), 1);
            for value in [2, 3] {
                clock.advance(REFRESH - NANOSECOND);
                assert_eq!(load(&cache, &must_not_load), value - 1);
                clock.advance(NANOSECOND);
                assert_eq!((load(&cache, &|| value), cache.time_left(&1)), (value, Some(LIFE)));
                assert_eq!(removals.take(), [(1, value - 1, Replaced)]);
            }
            assert_whole(&cache);
        }
    }
}

#[test]
fn other_calls_neither_reload_nor_put_the_reload_off() {
    let (cache, _, _) = due(builder());
    assert_eq!((cache.get(&1), cache.get_ref(&1).as_deref()), (Some(1), Some(&1)));
    cache.compute(1, |_| Change::Keep);
    cache.set_time_to_live(&1, LIFE);
    assert_eq!(cache.get_or_insert_with(1, || 2), 2);
}

#[test]
fn everyone_else_gets_the_old_value_at_once_however_long_the_reload_takes() {
    for load in LOADS {
        let (cache, clock, _) = due(builder());
        let reload = || {
            clock.advance(5 * REFRESH);
            on_threads(1, |_| assert!(LOADS.iter().all(|load| load(&cache, &must_not_load) == 1)));
            2
        };
        assert_eq!((load(&cache, &reload), load(&cache, &must_not_load)), (2, 2));
    }
}

#[test]
fn one_of_64_threads_reloads_and_none_waits_for_it() {
    let (cache, clock, _) = due(builder());
    for old in 1..4 {
        let served = AtomicU64::new(0);
        let reload = || {
            wait_until(|| served.load(SeqCst) == 63);
            old + 1
        };
        let mut values = on_threads(64, |thread| {
            let value = LOADS[thread as usize % LOADS.len()](&cache, &reload);
            served.fetch_add(1, SeqCst);
            value
        });
        values.retain(|&value| value != old);
        assert_eq!((values, cache.stats().unwrap().refreshes()), (vec![old + 1], old));
        clock.advance(REFRESH);
    }
}

/// Each way in which a reload of key 1 can come to nothing.
const FAILURES: [fn(&Cache<u64, u64>); 7] = [
    |cache| assert_eq!(cache.try_get_or_insert_with(1, || Err("down")), Ok(1)),
    |cache| assert_eq!(cache.try_get_or_load(&1, || Err("down")), Ok(Some(1))),
    |cache| {
        let answer = cache.try_get_or_insert_many_with([1], |_| Err::<Vec<_>, _>("down"));
        assert_eq!(answer, Ok(vec![(1, 1)]));
    },
    |cache| assert!(panics(|| cache.get_or_insert_with(1, must_not_load))),
    |cache| assert!(panics(|| cache.get_or_insert_many_with([1], |_| [(1, must_not_load())]))),
    |cache| drop(Task::start(cache.get_or_insert_with_async(1, pending()))),
    |cache| drop(Task::start(cache.get_or_insert_many_with_async([1], |_| pending::<Vec<_>>()))),
];

#[test]
fn a_failed_reload_keeps_the_old_value_and_is_tried_again_after_a_pause() {
    for fail in FAILURES {
        let (cache, clock, removals) = due(builder());
        for _ in 0..3 {
            fail(&cache);
            clock.advance(PAUSE - NANOSECOND);
            assert_eq!(cache.get_or_insert_with(1, must_not_load), 1);
            clock.advance(NANOSECOND);
        }
        assert_eq!((cache.stats().unwrap().failed_loads(), removals.take()), (3, vec![]));
        assert_eq!(cache.time_left(&1), Some(LIFE - REFRESH - 3 * PAUSE));
        assert_eq!(cache.get_or_insert_with(1, || 2), 2);
    }
}

#[test]
fn the_pause_begins_when_the_reload_ends() {
    let (cache, clock, _) = due(builder());
    assert_eq!(
        cache.try_get_or_insert_with(1, || after(|| clock.advance(REFRESH), Err(()))),
        Ok(1)
    );
    assert_eq!(cache.get_or_insert_with(1, must_not_load), 1);
}

#[test]
fn no_call_slips_in_between_a_failed_reload_and_its_pause() {
    fn load_at_each_reading(cache: Cache<u64, u64>) {
        HookedClock::at_next_reading(move || {
            on_threads(1, |_| cache.get_or_insert_with(1, || 2));
            load_at_each_reading(cache);
        });
    }

    let clock = HookedClock::default();
    let cache = builder().clock(clock.clone()).build();
    fill(&cache, [1]);
    clock.0.advance(REFRESH);
    let answer =
        cache.try_get_or_insert_with(1, || after(|| load_at_each_reading(cache.clone()), Err(())));
    HookedClock::cancel_hook();
    assert_eq!((answer, cache.get(&1)), (Ok(1), Some(1)));
}

#[test]
fn failed_reloads_keep_the_old_value_no_longer_than_its_life() {
    let (cache, clock, removals) = due(builder());
    let slow_failure = || after(|| clock.advance(LIFE - REFRESH), Err(()));
    assert_eq!(cache.try_get_or_insert_with(1, slow_failure), Err(Arc::new(())));
    assert_eq!((cache.get(&1), removals.take()), (None, vec![(1, 1, Expired)]));

    let (cache, clock, _) = due(builder());
    let slow_failure = |_: &[u64]| after(|| clock.advance(LIFE - REFRESH), Err::<Vec<_>, _>(()));
    assert_eq!(cache.try_get_or_insert_many_with([1], slow_failure), Err(Arc::new(())));
}

#[test]
fn a_value_that_expires_during_its_reload_is_not_served() {
    let ((cache, clock, _), result) = (due(builder()), OnceLock::new());
    let mut reload = Task::start(cache.get_or_insert_with_async(1, result_in(&result)));
    clock.advance(LIFE);
    assert_eq!(cache.get_or_insert_with(1, || 3), 3);
    result.set(2).unwrap();
    assert_eq!((reload.poll(), cache.get(&1)), (Ready(2), Some(3)));
}

#[test]
fn a_removal_or_a_newer_value_beats_a_reload() {
    type Rival = fn(&Cache<u64, u64>);
    let rivals: [(Rival, Option<u64>); 9] = [
        (|cache| _ = cache.invalidate(&1), None),
        (|cache| _ = cache.remove_if(&1, |_| true), None),
        (|cache| _ = cache.compute(1, |_| Change::Remove), None),
        (|cache| _ = cache.set_time_to_live(&1, Duration::ZERO), None),
        (|cache| cache.retain(|_, _| false), None),
        (|cache| cache.clear(), None),
        (|cache| _ = cache.insert(1, 5), Some(5)),
        (|cache| _ = cache.update(1, |old| *old.unwrap()), Some(1)),
        (|cache| _ = (cache.invalidate(&1), cache.get_or_insert_with(1, || 5)), Some(5)),
    ];
    for (rival, expected) in rivals {
        for load in LOADS {
            let (cache, _, removals) = due(builder());
            assert_eq!(load(&cache, &|| after(|| rival(&cache), 99)), 99);
            assert_eq!((cache.get(&1), removals.take().len()), (expected, 1));
            assert_whole(&cache);
        }
        let (cache, _, _) = due(builder());
        assert_eq!(cache.get_or_load(&1, || after(|| rival(&cache), None)), None);
        assert_eq!(cache.get(&1), expected);
    }
}

#[test]
fn a_reload_that_finds_nothing_removes_the_entry() {
    let (cache, _, removals) = due(builder());
    assert_eq!(cache.get_or_load(&1, || None), None);
    assert_eq!((cache.len(), removals.take()), (0, vec![(1, 1, Removed)]));

    let (cache, _, removals) = due(builder());
    assert_eq!(cache.get_or_insert_many_with([1], |_| []), []);
    assert_eq!((cache.len(), removals.take()), (0, vec![(1, 1, Removed)]));
}

#[test]
fn a_reloaded_value_is_weighed_and_leaves_no_stale_one_if_it_is_too_heavy() {
    let (cache, clock, removals) = due(builder().weigher(|_, &value| value as usize));
    assert_eq!((cache.get_or_insert_with(1, || 700), cache.weight()), (700, 700));
    clock.advance(REFRESH);
    assert_eq!((cache.get_or_insert_with(1, || 1001), cache.weight()), (1001, 0));
    assert_eq!(removals.take(), [(1, 1, Replaced), (1, 700, Replaced), (1, 1001, Evicted)]);
}

#[test]
fn a_batch_reloads_its_due_keys_along_with_the_missing_ones() {
    let (cache, _, _) = due(builder());
    fill(&cache, [2]);
    let answer = cache.get_or_insert_many_with([1, 2, 3], |missing| {
        assert_eq!(missing, [1, 3]);
        [(1, 10), (3, 30)]
    });
    assert_eq!(answer, [(1, 10), (2, 2), (3, 30)]);

    let (cache, _, _) = due(builder());
    assert!(cache.try_get_or_insert_many_with([1, 3], |_| Err::<Vec<_>, _>("down")).is_err());
    assert_eq!(cache.get_or_insert_with(1, must_not_load), 1);
}

#[test]
fn jitter_spreads_the_reloads_of_entries_that_were_loaded_together() {
    let (cache, clock, _) = observed(builder().refresh_jitter(4 * SECOND));
    cache.get_or_insert_many_with(0..400, |_| (0..400).map(|key| (key, 0)));
    let mut waiting: Vec<_> = (0..400).collect();
    let reloads = [4, 1, 1, 1, 1].map(|seconds| {
        clock.advance(seconds * SECOND);
        let before = waiting.len();
        waiting.retain(|&key| cache.get_or_insert_with(key, || 1) == 0);
        before - waiting.len()
    });
    assert!(reloads[0] == 0 && waiting.is_empty(), "{reloads:?}");
    assert!(reloads[1..].iter().all(|reloads| (60..140).contains(reloads)), "{reloads:?}");
}

#[test]
fn a_refresh_needs_no_time_to_live_and_may_have_any_age() {
    for (age, loads) in [(Duration::ZERO, 4), (2 * SECOND, 2), (Duration::MAX, 1)] {
        let (cache, clock, _) = observed(Cache::builder(10).refresh_after(age).stats());
        for _ in 0..4 {
            cache.get_or_insert_with(1, || 1);
            clock.advance(SECOND);
        }
        assert_eq!(cache.stats().unwrap().loads(), loads);
        assert_eq!(cache.time_left(&1), Some(Duration::MAX));
    }
}

#[cfg(feature = "tokio")]
mod spawned {
    use tokio::sync::oneshot;
    use tokio::task::yield_now;

    use super::*;

    type Answer = Result<Option<u64>, &'static str>;

    /// Makes a call for key 1 that must not wait. Its loader panics if the sender is dropped.
    fn call(cache: &Cache<u64, u64>) -> (Option<u64>, oneshot::Sender<Answer>) {
        let (sender, receiver) = oneshot::channel();
        let value =
            at_once(cache.try_get_or_load_spawning(&1, || async { receiver.await.unwrap() }));
        (value.unwrap(), sender)
    }

    /// Whether a call gets the value 1 and begins a reload.
    fn reloads(cache: &Cache<u64, u64>) -> bool {
        let (value, sender) = call(cache);
        assert_eq!(value, Some(1));
        !sender.is_closed()
    }

    #[tokio::test]
    async fn even_the_first_caller_gets_the_old_value_at_once() {
        let (cache, clock, _) = due(builder());
        let (value, sender) = call(&cache);
        assert!(value == Some(1) && !reloads(&cache));
        yield_now().await;
        clock.advance(3 * REFRESH);
        assert!(!reloads(&cache));
        sender.send(Ok(Some(2))).unwrap();
        yield_now().await;
        assert_eq!((cache.get(&1), cache.stats().unwrap().refreshes()), (Some(2), 1));
    }

    #[tokio::test]
    async fn a_key_with_no_value_waits_for_its_loader() {
        let (cache, _, _) = observed(builder());
        for answer in [Err("down"), Ok(None), Ok(Some(1))] {
            let load = || async move {
                yield_now().await;
                answer
            };
            assert_eq!(cache.try_get_or_load_spawning(&1, load).await, answer.map_err(Arc::new));
        }
        assert!(!reloads(&cache));
    }

    #[tokio::test]
    async fn a_task_that_fails_or_panics_is_tried_again_after_a_pause() {
        let (cache, clock, _) = due(builder());
        for is_error in [true, false] {
            let (_, sender) = call(&cache);
            assert!(!sender.is_closed());
            is_error.then(|| sender.send(Err("down")));
            yield_now().await;
            clock.advance(PAUSE - NANOSECOND);
            assert!(!reloads(&cache));
            clock.advance(NANOSECOND);
        }
        assert!(reloads(&cache));
    }

    #[tokio::test]
    async fn a_removal_beats_a_task_whether_or_not_that_has_begun() {
        for has_begun in [false, true] {
            let (cache, _, _) = due(builder());
            let (_, sender) = call(&cache);
            if has_begun {
                yield_now().await;
            }
            cache.invalidate(&1);
            _ = sender.send(Ok(Some(2)));
            yield_now().await;
            assert!(cache.is_empty());
        }
    }

    #[test]
    fn a_runtime_that_shuts_down_leaves_the_entry_to_come_due_again() {
        for has_begun in [false, true] {
            let (cache, clock, _) = due(builder());
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            let (_, sender) = {
                let _inside = runtime.enter();
                call(&cache)
            };
            if has_begun {
                runtime.block_on(yield_now());
            }
            drop(runtime);
            assert!(sender.is_closed());
            clock.advance(PAUSE);
            assert_eq!(cache.get_or_insert_with(1, || 2), 2);
        }
    }

    #[test]
    fn outside_a_runtime_the_caller_reloads() {
        let (cache, _, _) = due(builder());
        let load = || async { Answer::Ok(Some(2)) };
        assert_eq!(at_once(cache.try_get_or_load_spawning(&1, load)), Ok(Some(2)));
    }
}

#[test]
fn a_reload_that_retain_overlaps_is_not_stored_whenever_it_ends() {
    for (keeps, ends_inside) in [(true, true), (true, false), (false, true), (false, false)] {
        let ((cache, ..), result) = (due(builder()), OnceLock::new());
        let mut reload = Some(Task::start(cache.get_or_insert_with_async(1, result_in(&result))));
        result.set(2).unwrap();
        let mut end = || reload.take().map(|mut reload| assert_eq!(reload.poll(), Ready(2)));
        cache.retain(|_, _| after(|| ends_inside.then(&mut end), keeps));
        end();
        assert_eq!(cache.peek(&1), keeps.then_some(1));
        // A value that was kept is still due.
        assert_eq!((cache.get_or_insert_with(1, || 3), cache.peek(&1)), (3, Some(3)));
    }
}

#[test]
fn a_value_that_replaces_a_rejected_one_during_retain_is_offered_too() {
    for load in LOADS {
        let (cache, ..) = due(builder());
        cache.retain(|_, &value| after(|| load(&cache, &|| 2), value > 2));
        assert_eq!(cache.peek(&1), None);
    }
}
