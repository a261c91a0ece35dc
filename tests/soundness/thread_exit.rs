//! Calls from thread-local destructors, before and after the crate's own have run.

use std::cell::Cell;
use std::thread;

use fastrand::Rng;
use millpond::Cache;

use crate::subject::for_each_subject;

struct AtExit(Option<Box<dyn FnOnce()>>);

impl Drop for AtExit {
    fn drop(&mut self) {
        self.0.take().unwrap()();
    }
}

fn at_exit(call: impl FnOnce() + 'static) -> Option<AtExit> {
    Some(AtExit(Some(Box::new(call))))
}

thread_local! {
    static EARLY: Cell<Option<AtExit>> = const { Cell::new(None) };
    static LATE: Cell<Option<AtExit>> = const { Cell::new(None) };
}

#[test]
fn destructors_may_call_and_drop_a_cache_or_limiter() {
    for is_first_use in [true, false] {
        for_each_subject(|subject| {
            let calls = move |seed| {
                let subject = subject.clone();
                move || {
                    let mut random = Rng::with_seed(seed);
                    (0..600).for_each(|_| subject.call(&mut random));
                    subject.assert_whole();
                }
            };
            // One is registered on each side of the crate's, in whichever order they are destroyed.
            let thread = thread::spawn(move || {
                EARLY.set(at_exit(calls(1)));
                if !is_first_use {
                    calls(2)();
                }
                LATE.set(at_exit(calls(3)));
            });
            thread.join().unwrap();
        });
    }
}

#[test]
fn a_destructor_may_wait_for_another_threads_load() {
    let (cache, mut exiting) = (Cache::builder(10).stats().build(), None);
    cache.get_or_insert_with(1, || {
        let shared = cache.clone();
        exiting = Some(thread::spawn(move || {
            let last = shared.clone();
            EARLY.set(at_exit(move || _ = last.insert(2, last.get_or_insert_with(1, || 0))));
            shared.insert(3, 3);
        }));
        while cache.stats().unwrap().misses() < 2 {
            thread::yield_now();
        }
        7
    });
    exiting.unwrap().join().unwrap();
    assert_eq!(cache.get(&2), Some(7));
}
