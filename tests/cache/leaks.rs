//! Rust leaks a result that is being returned when a destructor panics. No call may do that.

use std::future::ready;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};
use std::task::Poll;

use millpond::{AsKey, Cache, Change, Equivalent, ManualClock};

use crate::support::*;
use crate::task::{Task, at_once};

/// All keys are equal, and one that is `true` panics when it is dropped.
#[derive(Clone)]
struct Key(bool);

impl PartialEq for Key {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Key {}

impl Hash for Key {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl Drop for Key {
    fn drop(&mut self) {
        if self.0 && !std::thread::panicking() {
            std::panic::resume_unwind(Box::new("the destructor fails"));
        }
    }
}

type Tokens = Cache<Key, Arc<()>>;

/// Stands for a key whose copy panics, and stores a value just before it is copied.
struct Late<'a>(&'a Tokens, &'a Arc<()>);

impl Hash for Late<'_> {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl Equivalent<Key> for Late<'_> {
    fn equivalent(&self, _: &Key) -> bool {
        true
    }
}

impl AsKey<Key> for Late<'_> {
    fn to_key(&self) -> Key {
        after(|| self.0.insert(Key(false), Arc::clone(self.1)), Key(true))
    }
}

fn never<T>(_unused: Key) -> T {
    unreachable!("the key has a value")
}

fn assert_no_leak(index: usize, call: impl FnOnce(&Tokens, &ManualClock, &Arc<()>)) {
    let (clock, token) = (ManualClock::new(), Arc::new(()));
    let cache = Cache::builder(10).refresh_after(SECOND).clock(clock.clone()).build();
    assert!(panics(|| call(&cache, &clock, &token)), "call {index}");
    drop(cache);
    assert_eq!(Arc::strong_count(&token), 1, "call {index}");
}

#[test]
fn a_hit_leaks_no_copy_though_its_key_or_its_unused_loader_panics_when_dropped() {
    let calls: [fn(&Tokens, Key); 9] = [
        |cache, bad| _ = cache.get_or_insert_with(bad, Arc::default),
        |cache, bad| _ = at_once(cache.get_or_insert_with_async(bad, ready(Arc::default()))),
        |cache, bad| _ = cache.get_or_insert_with(Key(false), move || never(bad)),
        |cache, bad| _ = cache.try_get_or_load::<_, ()>(&Key(false), move || never(bad)),
        |cache, bad| _ = at_once(cache.get_or_load_async(&Key(false), async move { never(bad) })),
        |cache, bad| {
            _ = cache
                .get_or_insert_many_with([Key(false), bad], |_| [(); 0].map(|()| unreachable!()))
        },
        |cache, bad| _ = cache.get_or_insert_many_with([Key(false)], move |_| [never(bad.clone())]),
        |cache, bad| {
            _ = cache.update(Key(false), move |old| after(|| &bad, Arc::clone(old.unwrap())))
        },
        |cache, bad| _ = cache.compute(bad, |_| Change::Keep),
    ];
    for (index, call) in calls.into_iter().enumerate() {
        assert_no_leak(index, |cache, _, token| {
            cache.insert(Key(false), Arc::clone(token));
            call(cache, Key(true));
        });
    }
}

#[test]
fn nor_does_a_call_that_finds_its_value_later() {
    assert_no_leak(0, |cache, _, token| _ = cache.get_or_load(&Late(cache, token), || None));
    assert_no_leak(1, |cache, _, token| {
        at_once(cache.get_or_load_async(&Late(cache, token), ready(None)));
    });
    assert_no_leak(2, |cache, _, token| {
        let result = OnceLock::from(Arc::clone(token));
        let mut first = true;
        let load = std::future::poll_fn(|_| match std::mem::take(&mut first) {
            true => Poll::Pending,
            false => Poll::Ready(Arc::clone(result.get().unwrap())),
        });
        let mut loader = Task::start(cache.get_or_insert_with_async(Key(false), load));
        let mut waiter =
            Task::start(cache.get_or_insert_with_async(Key(true), std::future::pending()));
        assert!(loader.poll().is_ready());
        _ = waiter.resume();
    });
    assert_no_leak(3, |cache, clock, token| {
        cache.insert(Key(false), Arc::clone(token));
        clock.advance(SECOND);
        _ = cache.try_get_or_insert_with(Key(true), || Err(()));
    });
}
