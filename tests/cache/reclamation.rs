//! When values are dropped, and by whom.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::thread;

use millpond::Cache;

use crate::support::*;

/// Runs its closure when it is dropped.
struct OnDrop(Box<dyn Fn() + Send + Sync>);

impl OnDrop {
    fn new(call: impl Fn() + Send + Sync + 'static) -> Self {
        Self(Box::new(call))
    }
}

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0();
    }
}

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
