//! Single-flight loading.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::Poll::{self, Pending, Ready};
use std::task::{Context, Waker};

use super::cache::{Watching, assert_whole, builder, get, holding, put};
use super::fixtures::{ModelClock, SECOND, Watched};
use super::race::{SHALLOW, USUAL, model, race};

fn load(cache: &Watching, value: Result<u8, u8>, runs: &AtomicUsize) -> Result<u8, u8> {
    let loaded = cache.try_get_or_insert_with(1, || {
        runs.fetch_add(1, Relaxed);
        value.map(Watched::new)
    });
    loaded.map(|value| value.get()).map_err(|error| *error)
}

#[test]
fn one_loader_runs_and_hands_its_value_over() {
    model(USUAL, || {
        let shared = (holding(builder(2), &[]), AtomicUsize::new(0));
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
    model(USUAL, || {
        let shared = (holding(builder(2), &[]), AtomicUsize::new(0));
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
    model(USUAL, || {
        let cache = holding(builder(2), &[]);
        let mut never = Box::pin(cache.get_or_insert_with_async(1, std::future::pending()));
        assert!(poll(&mut never).is_pending());
        let (loaded, ()) =
            race(&cache, |cache| load(cache, Ok(2), &AtomicUsize::new(0)), |_| drop(never));
        assert_eq!((loaded, get(&cache, 1)), (Ok(2), Some(2)));
        assert_whole(&cache);
    });
}

#[test]
fn a_removal_during_a_load_keeps_the_stale_value_out() {
    model(USUAL, || {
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

#[test]
fn a_lookup_sees_a_loaded_value_whole_or_not_at_all() {
    model(USUAL, || {
        let cache = holding(builder(2), &[]);
        let (_, seen) =
            race(&cache, |cache| load(cache, Ok(7), &AtomicUsize::new(0)), |cache| get(cache, 1));
        assert!(matches!(seen, None | Some(7)));
    });
}

#[test]
fn an_insertion_during_a_load_wins() {
    model(USUAL, || {
        let cache = holding(builder(2), &[]);
        let load = |cache: &Watching| load(cache, Ok(1), &AtomicUsize::new(0)).unwrap();
        race(&cache, load, |cache| put(cache, 1, 2));
        assert_eq!(get(&cache, 1), Some(2));
        assert_whole(&cache);
    });
}

/// A cache in which the key 1 has the value 1, and is due for a refresh.
fn due() -> Watching {
    let clock = ModelClock::default();
    let cache = holding(builder(2).refresh_after(SECOND).clock(clock.clone()), &[1]);
    clock.advance(SECOND);
    cache
}

#[test]
fn one_of_two_callers_reloads() {
    model(USUAL, || {
        let shared = (due(), AtomicUsize::new(0));
        let reload = |(cache, runs): &(Watching, AtomicUsize)| load(cache, Ok(2), runs);
        _ = race(&shared, reload, reload);
        assert_eq!((shared.1.load(Relaxed), get(&shared.0, 1)), (1, Some(2)));
        assert_whole(&shared.0);
    });
}

#[test]
fn a_newer_value_beats_a_reload() {
    model(USUAL, || {
        let cache = due();
        _ = race(
            &cache,
            |cache| load(cache, Ok(2), &AtomicUsize::new(0)),
            |cache| put(cache, 1, 3),
        );
        assert_eq!(get(&cache, 1), Some(3));
        assert_whole(&cache);
    });
}

#[test]
fn batches_in_opposite_orders_load_each_key_once() {
    model(SHALLOW, || {
        let (cache, loaded) = (holding(builder(3), &[]), &AtomicUsize::new(0));
        let batch = |keys: [u8; 2]| {
            move |cache: &Watching| {
                let load = |missing: &[u8]| {
                    loaded.fetch_add(missing.len(), Relaxed);
                    missing.iter().map(|&key| (key, Watched::new(key))).collect::<Vec<_>>()
                };
                cache.get_or_insert_many_with(keys, load).len()
            }
        };
        assert_eq!(race(&cache, batch([1, 9]), batch([9, 1])), (2, 2));
        assert_eq!(loaded.load(Relaxed), 2);
        assert_whole(&cache);
    });
}

#[test]
fn retain_keeps_out_a_reload_that_began_before_it() {
    model(SHALLOW, || {
        let (cache, is_ready) = (due(), AtomicBool::new(false));
        let result =
            poll_fn(|_| if is_ready.load(Relaxed) { Ready(Watched::new(2)) } else { Pending });
        let mut reload = Box::pin(cache.get_or_insert_with_async(1, result));
        assert!(poll(&mut reload).is_pending());
        is_ready.store(true, Relaxed);
        let retain = |cache: &Watching| {
            let mut offered = None;
            cache.retain(|_, value| offered.replace(value.get()).is_none());
            offered
        };
        let (_, offered) = race(&cache, |_| poll(&mut reload).is_ready(), retain);
        assert!(get(&cache, 1) != Some(2) || offered == Some(2));
        assert_whole(&cache);
    });
}

#[test]
fn a_waiter_that_joins_as_another_gives_up_is_told() {
    model(SHALLOW, || {
        let cache = holding(builder(2), &[]);
        let start = || {
            let mut future = Box::pin(cache.get_or_insert_with_async(1, std::future::pending()));
            assert!(poll(&mut future).is_pending());
            future
        };
        let (loader, leaver) = (start(), start());
        let stay = |cache: &Watching| load(cache, Ok(2), &AtomicUsize::new(0));
        assert_eq!(race(&cache, stay, |_| (drop(leaver), drop(loader))).0, Ok(2));
        assert_whole(&cache);
    });
}

fn poll<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(Waker::noop()))
}
