//! When values are dropped, and by whom.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use millpond::{Algorithm, Cache, Change, Limiter, ManualClock, Quota};

use crate::support::*;

#[test]
fn dropping_the_cache_drops_every_value_while_a_thread_that_used_it_sits_idle() {
    for policy in POLICIES {
        let (cache, value) = (Cache::builder(300).policy(policy).build(), Arc::new(()));
        let pause = Barrier::new(2);
        thread::scope(|scope| {
            scope.spawn(|| {
                (0..1000).for_each(|key| _ = cache.insert(key, Arc::clone(&value)));
                drop(cache);
                pause.wait();
                pause.wait();
            });
            pause.wait();
            let kept = Arc::strong_count(&value) - 1;
            pause.wait();
            assert_eq!(kept, 0);
        });
    }
}

#[test]
fn a_reader_of_another_cache_does_not_keep_a_dropped_cache_alive() {
    let (other, value) = (Cache::new(1), Arc::new(()));
    fill(&other, [1]);
    let kept = other.read(&1, |_| {
        let cache = Cache::new(10);
        (0..1000).for_each(|key| _ = cache.insert(key, Arc::clone(&value)));
        drop(cache);
        Arc::strong_count(&value) - 1
    });
    assert_eq!(kept, Some(0));
}

#[test]
fn a_value_outlives_its_reader_and_then_run_pending_drops_it() {
    let (cache, value) = (Cache::new(1000), Arc::new(()));
    cache.insert(0, Arc::clone(&value));
    cache.read(&0, |_| {
        on_threads(1, |_| {
            cache.invalidate(&0);
            (1..3000).for_each(|key| _ = cache.insert(key, Arc::default()));
            cache.run_pending();
        });
        assert_eq!(Arc::strong_count(&value), 2);
    });
    wait_until(|| {
        cache.run_pending();
        Arc::strong_count(&value) == 1
    });
}

#[test]
fn passing_calls_drop_what_a_finished_thread_removed() {
    let (cache, value) = (Cache::new(10_000), Arc::new(()));
    on_threads(1, |_| {
        (0..100).for_each(|_| _ = cache.insert(0, Arc::clone(&value)));
        cache.invalidate(&0)
    });
    wait_until(|| {
        cache.insert(1, Arc::default());
        Arc::strong_count(&value) == 1
    });
}

#[test]
fn calls_on_one_cache_never_run_the_destructors_of_another() {
    let (idle, busy, value) = (Cache::new(1), Cache::new(1), Arc::new(()));
    (0..100).for_each(|key| _ = idle.insert(key, Arc::clone(&value)));
    let kept = Arc::strong_count(&value);
    fill(&busy, 0..5000);
    busy.run_pending();
    assert_eq!(Arc::strong_count(&value), kept);
}

#[test]
fn destructors_that_panic_leak_no_neighbour_and_block_no_shard() {
    for policy in POLICIES {
        let (cache, drops) =
            (Cache::builder(300).policy(policy).build(), Arc::new(AtomicUsize::new(0)));
        for key in 0..2000 {
            let drops = Arc::clone(&drops);
            let value = OnDrop::new(move || {
                if drops.fetch_add(1, SeqCst) % 3 != 0 {
                    std::panic::resume_unwind(Box::new("the destructor fails"));
                }
            });
            panics(|| cache.insert(key, value));
            assert!(cache.len() <= 300);
        }
        assert!(panics(|| drop(cache)));
        assert_eq!(drops.load(SeqCst), 2000);
    }
}

#[test]
fn a_listener_and_a_destructor_may_panic_in_the_same_call() {
    let fail = || std::panic::resume_unwind(Box::new("it fails"));
    let cache = Cache::builder(1).listener(move |_, _, _| fail()).build();
    let drops = Arc::new(AtomicUsize::new(0));
    let mut keys = 0..;
    wait_until(|| {
        let drops = Arc::clone(&drops);
        let has_dropped = drops.load(SeqCst) > 100;
        let value = OnDrop::new(move || {
            drops.fetch_add(1, SeqCst);
            fail();
        });
        panics(|| cache.insert(keys.next(), value));
        has_dropped
    });
    assert!(panics(|| drop(cache)));
    assert_eq!(drops.load(SeqCst), keys.start);
}

#[test]
fn destructors_that_write_to_the_cache_do_not_nest_without_bound() {
    thread_local!(static DEPTH: std::cell::Cell<usize> = const { std::cell::Cell::new(0) });
    let (cache, deepest) = (Arc::new(Cache::new(10)), Arc::new(AtomicUsize::new(0)));
    let value = || {
        let (cache, deepest) = (Arc::downgrade(&cache), Arc::clone(&deepest));
        OnDrop::new(move || {
            deepest.fetch_max(DEPTH.replace(DEPTH.get() + 1) + 1, SeqCst);
            cache.upgrade().map(|cache: Arc<Cache<_, _>>| cache.insert(1, OnDrop::new(|| ())));
            DEPTH.set(DEPTH.get() - 1);
        })
    };
    cache.insert(0, value());
    // The read holds the garbage back, so that much of it is ready at once.
    cache.read(&0, |_| (0..400).for_each(|_| _ = cache.insert(0, value())));
    wait_until(|| {
        cache.run_pending();
        Arc::strong_count(&deepest) == 2
    });
    assert!(deepest.load(SeqCst) <= 2, "{deepest:?} destructors ran inside each other");
}

type Remove = fn(&Cache<u64, Arc<()>>);

/// Each way to take key 0's value out of a cache whose capacity is 300.
const REMOVALS: [Remove; 10] = [
    |cache| _ = cache.remove(&0),
    |cache| _ = cache.invalidate(&0),
    |cache| _ = cache.insert(0, Arc::default()),
    |cache| _ = cache.compute(0, |_| Change::Remove),
    |cache| _ = cache.set_time_to_live(&0, Duration::ZERO),
    |cache| while cache.pop_lru().is_some() {},
    |cache| cache.retain(|&key, _| key != 0),
    |cache| cache.clear(),
    |cache| cache.set_capacity(0),
    |cache| _ = (cache.set_capacity(1), cache.insert(2, Arc::default())),
];

#[test]
fn one_run_pending_drops_a_removed_value_while_other_entries_and_caches_are_being_read() {
    let other = Cache::new(1);
    fill(&other, [1]);
    let check = || {
        for (index, remove) in REMOVALS.into_iter().enumerate() {
            for policy in POLICIES {
                let (cache, value) = (Cache::builder(300).policy(policy).build(), Arc::new(()));
                on_threads(1, |_| cache.insert(0, Arc::clone(&value)));
                cache.insert(1, Arc::default());
                let remove_and_count = || {
                    on_threads(1, |_| remove(&cache));
                    cache.run_pending();
                    Arc::strong_count(&value) - 1
                };
                let kept = while_stalled(|stall| _ = cache.read(&1, |_| stall()), remove_and_count);
                assert_eq!(kept, 0, "removal {index} under {policy:?}");
            }
        }
    };
    while_stalled(|stall| _ = other.read(&1, |_| stall()), check);
}

#[test]
fn run_pending_drops_what_64_threads_that_are_now_idle_removed() {
    for policy in POLICIES {
        let (cache, value) = (Cache::builder(2000).policy(policy).build(), Arc::new(()));
        let (pause, kept) = (Barrier::new(64), AtomicUsize::new(usize::MAX));
        on_threads(64, |thread| {
            (0..100).for_each(|key| _ = cache.insert(thread * 50 + key, Arc::clone(&value)));
            if pause.wait().is_leader() {
                cache.run_pending();
                kept.store(Arc::strong_count(&value) - 1, SeqCst);
            }
            pause.wait();
        });
        assert_eq!((kept.load(SeqCst), cache.len()), (2000, 2000));
    }
}

#[test]
fn a_call_that_stalls_in_user_code_holds_back_one_value_while_others_insert() {
    type Call = fn(&Cache<u64, Arc<()>>, &dyn Fn());
    let calls: [Call; 7] = [
        |cache, stall| _ = cache.read(&0, |_| stall()),
        |cache, stall| _ = cache.get_ref(&0).inspect(|_| stall()),
        |cache, stall| cache.for_each(|_, _| stall()),
        |cache, stall| cache.retain(|_, _| after(stall, true)),
        |cache, stall| _ = cache.remove_if(&0, |_| after(stall, false)),
        |cache, stall| _ = cache.compute(0, |_| after(stall, Change::Keep)),
        |cache, stall| _ = cache.get_or_load(&u64::MAX, || after(stall, None)),
    ];
    for (index, call) in calls.into_iter().enumerate() {
        for policy in POLICIES {
            let (cache, value) = (Cache::builder(300).policy(policy).build(), Arc::new(()));
            let removed = || Arc::strong_count(&value) - 1 - cache.len();
            cache.insert(0, Arc::clone(&value));
            let insert = || {
                cache.invalidate(&0);
                for key in 1..2000 {
                    cache.insert(key, Arc::clone(&value));
                    // One writer's pool keeps up to len / 64.
                    assert!(removed() <= 1 + 300 / 64, "call {index} holds {}", removed());
                }
                cache.run_pending();
                assert_eq!(removed(), usize::from(index < 6), "call {index}");
            };
            while_stalled(|stall| call(&cache, stall), insert);
            cache.run_pending();
            assert_eq!(removed(), 0);
        }
    }
}

#[test]
fn a_stalled_reader_holds_back_no_key_of_a_limiter() {
    let cache = Cache::new(1);
    fill(&cache, [1]);
    for algorithm in [Algorithm::TokenBucket, Algorithm::SlidingLog] {
        let (clock, token) = (ManualClock::new(), Arc::new(()));
        let builder = Limiter::builder(Quota::per_second(1)).algorithm(algorithm);
        let limiter = builder.clock(clock.clone()).build_keyed(1000).unwrap();
        let flood = || {
            for number in 0..10_000 {
                clock.advance(SECOND / 50);
                assert!(limiter.try_acquire(&(number, Arc::clone(&token))).is_allowed());
            }
            Arc::strong_count(&token)
        };
        let kept = while_stalled(|stall| _ = cache.read(&1, |_| stall()), flood);
        assert!(kept < 2000, "{algorithm} keeps {kept} keys");
    }
}

#[test]
fn a_cache_that_only_destructors_write_to_drops_its_values() {
    let (first, second, token) = (Cache::new(100), Cache::new(100), Arc::new(()));
    for key in 0..5000 {
        let (second, token) = (second.clone(), Arc::downgrade(&token));
        first.insert(key, OnDrop::new(move || _ = second.insert(key, token.upgrade())));
    }
    assert_eq!((second.len(), Arc::strong_count(&token) - 1), (100, 100));
}

#[test]
fn every_value_is_dropped_with_the_cache_though_panics_panic_when_dropped() {
    let (cache, drops) = (Cache::new(100), Arc::new(AtomicUsize::new(0)));
    for key in 0..10 {
        let drops = Arc::clone(&drops);
        let fail = move || {
            let is_first = drops.fetch_add(1, SeqCst) == 0;
            let again = || std::panic::resume_unwind(Box::new(()));
            std::panic::resume_unwind(Box::new((!is_first).then(|| OnDrop::new(again))));
        };
        cache.insert(key, OnDrop::new(fail));
    }
    assert!(panics(|| drop(cache)));
    assert_eq!(drops.load(SeqCst), 10);
}

#[test]
fn a_call_that_removes_one_key_drops_its_value_itself() {
    let removals: [Remove; 6] = [
        |cache| _ = cache.remove(&0),
        |cache| _ = cache.invalidate(&0),
        |cache| _ = cache.remove_if(&0, |_| true),
        |cache| _ = cache.compute(0, |_| Change::Remove),
        |cache| _ = cache.set_time_to_live(&0, Duration::ZERO),
        |cache| _ = cache.pop_lru(),
    ];
    for (index, remove) in removals.into_iter().enumerate() {
        for (has_listener, is_elsewhere) in
            [(false, false), (false, true), (true, false), (true, true)]
        {
            let (builder, value) = (Cache::builder(10_000), Arc::new(()));
            let cache = if has_listener { builder.listener(|_, _, _| ()) } else { builder }.build();
            let store = |_| {
                cache.insert(0, Arc::clone(&value));
                (1..5000).for_each(|key| _ = cache.insert(key, Arc::default()));
            };
            if is_elsewhere {
                _ = on_threads(1, store)
            } else {
                store(0)
            }
            remove(&cache);
            assert_eq!(Arc::strong_count(&value), 1, "removal {index}");
        }
    }
}

#[test]
fn a_cache_that_64_threads_have_emptied_keeps_no_more_than_an_empty_one_may() {
    type Empty = fn(&Cache<u64, Arc<()>>, &ManualClock, u64);
    let ways: [Empty; 3] = [
        |cache, _, thread| (0..1000).for_each(|key| _ = cache.invalidate(&(1000 * thread + key))),
        |cache, _, _| while cache.pop_lru().is_some() {},
        |cache, clock, _| {
            clock.advance(SECOND);
            wait_until(|| cache.get(&0).is_none() && cache.is_empty());
        },
    ];
    for (index, empty) in ways.into_iter().enumerate() {
        let (clock, value) = (ManualClock::new(), Arc::new(()));
        let cache = Cache::builder(20_000).time_to_live(SECOND).clock(clock.clone()).build();
        on_threads(64, |thread| {
            (0..1000).for_each(|key| _ = cache.insert(1000 * thread + key, Arc::clone(&value)))
        });
        on_threads(64, |thread| empty(&cache, &clock, thread));
        // Only a value that one thread was reading while another removed it is left to passing calls.
        assert!(cache.is_empty() && Arc::strong_count(&value) <= 1 + 64, "way {index}");
        (0..200_000).for_each(|key| _ = cache.get(&key));
        assert_eq!(Arc::strong_count(&value), 1, "way {index}");
    }
}

#[test]
fn a_heavy_entry_that_evicts_from_several_shards_leaves_few_values_in_any() {
    let value = Arc::new(());
    let cache =
        Cache::builder(20_000).weigher(|&key: &u64, _| if key == 0 { 12_000 } else { 1 }).build();
    // Threads that are alive at once have different shards.
    let (turn, end) = (std::sync::Mutex::new(1), Barrier::new(4));
    on_threads(4, |_| {
        let mut first = turn.lock().unwrap();
        (*first..*first + 5000).for_each(|key| _ = cache.insert(key, Arc::clone(&value)));
        *first += 5000;
        drop(first);
        end.wait();
    });
    cache.insert(0, Arc::clone(&value));
    assert!(Arc::strong_count(&value) - 1 - cache.len() <= 4 * 32);
}
