//! Async loading. The futures are polled by hand, so each test fixes the order of events.

use std::future::pending;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Poll::{Pending, Ready};
use std::thread;

use millpond::Cache;

use crate::support::*;
use crate::task::{Task, at_once, result_in};

fn waiter(cache: &Cache<u64, u64>) -> Task<'_, u64> {
    Task::start(cache.get_or_insert_with_async(1, async { panic!("a waiter's load ran") }))
}

#[test]
fn waiters_get_the_value_of_a_load_that_moves_between_threads() {
    let (cache, result) = (Cache::new(10), OnceLock::new());
    let mut loader = Task::start(cache.get_or_insert_with_async(1, result_in(&result)));
    let [mut early, cancelled, mut polled_again] = [(); 3].map(|()| waiter(&cache));
    drop(cancelled);
    assert_eq!(polled_again.poll(), Pending);
    result.set(7).unwrap();
    thread::scope(|scope| _ = scope.spawn(|| assert_eq!(loader.poll(), Ready(7))));
    assert_eq!(
        (early.resume(), polled_again.resume(), cache.get(&1)),
        (Ready(7), Ready(7), Some(7))
    );
}

#[test]
fn a_hundred_waiters_share_one_error() {
    let (cache, result) = (Cache::<u64, u64>::new(10), OnceLock::new());
    let mut loader = Task::start(cache.try_get_or_insert_with_async(1, result_in(&result)));
    let waiters = [(); 100].map(|()| Task::start(cache.try_get_or_insert_with_async(1, pending())));
    result.set(Err("down")).unwrap();
    let Ready(Err(error)) = loader.poll() else { panic!("the load did not fail") };
    for mut waiter in waiters {
        assert!(matches!(waiter.resume(), Ready(Err(shared)) if Arc::ptr_eq(&shared, &error)));
    }
    assert!(cache.is_empty());
}

#[test]
fn a_waiter_that_cannot_take_the_error_loads_for_itself() {
    let (cache, result) = (Cache::new(10), OnceLock::new());
    let mut loader = Task::start(cache.try_get_or_insert_with_async(1, result_in(&result)));
    let mut waiter = Task::start(cache.get_or_insert_with_async(1, async { 5 }));
    result.set(Err("down")).unwrap();
    assert_eq!(loader.poll(), Ready(Err(Arc::new("down"))));
    assert_eq!((waiter.resume(), cache.get(&1)), (Ready(5), Some(5)));
}

#[test]
fn when_a_loader_is_cancelled_or_panics_one_waiter_takes_over() {
    for is_cancelled in [true, false] {
        let (cache, failure, result) = (Cache::new(10), OnceLock::new(), OnceLock::new());
        let load = async { panic!("{}", result_in(&failure).await) };
        let mut loader = Task::start(cache.get_or_insert_with_async(1, load));
        let mut heir = Task::start(cache.get_or_insert_with_async(1, result_in(&result)));
        let [cancelled, mut other] = [(); 2].map(|()| waiter(&cache));
        failure.set("the loader fails").unwrap();
        if is_cancelled {
            drop(loader)
        } else {
            assert!(panics(|| loader.poll()))
        }
        drop(cancelled);
        assert_eq!((heir.resume(), other.resume()), (Pending, Pending));
        result.set(7).unwrap();
        assert_eq!((heir.poll(), other.resume(), cache.get(&1)), (Ready(7), Ready(7), Some(7)));
    }
}

#[test]
fn a_caller_that_comes_after_a_removal_does_not_get_the_stale_value() {
    let (cache, stale, fresh) = (Cache::new(10), OnceLock::new(), OnceLock::new());
    let mut first = Task::start(cache.get_or_insert_with_async(1, result_in(&stale)));
    let mut early = waiter(&cache);
    cache.invalidate(&1);
    let mut second = Task::start(cache.get_or_insert_with_async(1, result_in(&fresh)));
    stale.set(1).unwrap();
    assert_eq!((first.poll(), early.resume(), second.poll()), (Ready(1), Ready(1), Pending));
    assert_eq!(cache.get(&1), None);
    fresh.set(2).unwrap();
    assert_eq!((second.poll(), cache.get(&1)), (Ready(2), Some(2)));
}

#[test]
fn a_blocked_thread_takes_over_from_a_cancelled_future() {
    let cache = Cache::builder(10).stats().build();
    let loader = Task::start(cache.get_or_insert_with_async(1, pending()));
    thread::scope(|scope| {
        let blocked = scope.spawn(|| cache.get_or_insert_with(1, || 5));
        wait_until(|| cache.stats().unwrap().misses() == 2);
        drop(loader);
        assert_eq!(blocked.join().unwrap(), 5);
    });
}

#[test]
fn a_load_may_await_its_own_key() {
    let (cache, result) = (Cache::new(10), OnceLock::new());
    let load = async { cache.get_or_insert_with_async(1, result_in(&result)).await + 1 };
    let mut loader = Task::start(cache.get_or_insert_with_async(1, load));
    result.set(1).unwrap();
    assert_eq!((loader.poll(), cache.get(&1)), (Ready(2), Some(2)));
}

#[test]
fn a_suspended_load_holds_back_no_garbage() {
    let (cache, value) = (Cache::new(10), Arc::new(()));
    let _loader = Task::start(cache.get_or_insert_with_async(1, pending()));
    cache.insert(2, Arc::clone(&value));
    cache.invalidate(&2);
    wait_until(|| {
        cache.run_pending();
        Arc::strong_count(&value) == 1
    });
}

#[test]
fn loaders_and_waiters_that_are_cancelled_at_random_strand_nobody() {
    let cache = Cache::new(2);
    on_threads(4, |thread| {
        let mut random = fastrand::Rng::with_seed(thread);
        for _ in 0..2000 {
            let (key, result) = (random.u64(..4), OnceLock::new());
            let mut task = Task::new(cache.get_or_insert_with_async(key, result_in(&result)));
            let mut answer = task.poll();
            if random.bool() {
                continue;
            }
            result.set(key).unwrap();
            if answer.is_pending() {
                answer = task.poll();
            }
            while answer.is_pending() {
                wait_until(|| task.is_woken());
                answer = task.resume();
            }
            assert_eq!(answer, Ready(key));
        }
    });
    assert_whole(&cache);
}

#[test]
fn waiters_share_an_answer_of_none_unless_they_need_a_value() {
    let (cache, result) = (Cache::<String, u64>::new(10), OnceLock::new());
    let mut loader = Task::start(cache.get_or_load_async("a", result_in(&result)));
    let mut waiter = Task::start(cache.try_get_or_load_async::<_, ()>("a", pending()));
    let mut needy = Task::start(cache.get_or_insert_with_async("a".to_owned(), async { 5 }));
    result.set(None).unwrap();
    assert_eq!((loader.poll(), waiter.resume(), cache.len()), (Ready(None), Ready(Ok(None)), 0));
    assert_eq!((needy.resume(), cache.get("a")), (Ready(5), Some(5)));
}

#[test]
fn borrowed_and_owned_keys_share_one_load_and_one_error() {
    for answer in [Ok(7), Err("down")] {
        let (cache, result) = (Cache::<String, u64>::new(10), OnceLock::new());
        let load = cache.try_get_or_insert_with_async("a".to_owned(), result_in(&result));
        let mut loader = Task::start(load);
        let mut waiter = Task::start(cache.try_get_or_load_async("a", pending()));
        result.set(answer).unwrap();
        assert_eq!(loader.poll(), Ready(answer.map_err(Arc::new)));
        assert_eq!(waiter.resume(), Ready(answer.map(Some).map_err(Arc::new)));
    }
}

/// The listener or destructor loads key 2, whose loader is waiting for key 1. It stands in for that
/// by resuming the loader, which works only if that has been woken.
#[test]
fn waiters_are_told_before_listeners_and_destructors_run() {
    type Value = Option<Arc<OnDrop>>;
    type Store = fn(&Cache<u64, Value>, &dyn Fn());
    let stores: [Store; 3] = [
        |cache, meanwhile| _ = cache.get_or_insert_with(1, || after(meanwhile, None)),
        |cache, meanwhile| _ = cache.get_or_load(&1, || after(meanwhile, Some(None))),
        |cache, meanwhile| {
            cache.get_or_insert_many_with([3, 1], |_| after(meanwhile, [(3, None), (1, None)]));
        },
    ];
    for (store, is_listener) in stores.into_iter().flat_map(|store| [(store, true), (store, false)])
    {
        let second = Arc::new(Mutex::new(None::<Task<'static, Value>>));
        let waiting = Arc::clone(&second);
        let finish_second = move || {
            let mut task = waiting.lock().unwrap().take().unwrap();
            assert!(task.resume().is_ready());
        };
        let (builder, old) = if is_listener {
            let listener = move |&key: &u64, _: &Value, _| _ = (key == 0).then(&finish_second);
            (Cache::builder(1).listener(listener), None)
        } else {
            (Cache::builder(1), Some(Arc::new(OnDrop::new(finish_second))))
        };
        let cache = builder.build();
        cache.insert(0, old);
        let start_second = |_| {
            let cache = cache.clone();
            *second.lock().unwrap() = Some(Task::start(async move {
                let first = cache.get_or_insert_with_async(1, pending());
                cache.get_or_insert_with_async(2, first).await
            }));
        };
        store(&cache, &|| _ = on_threads(1, start_second));
        cache.run_pending();
        assert!(second.lock().unwrap().is_none() && cache.contains_key(&2));
    }
}

#[test]
fn a_loader_that_is_dropped_may_load_its_own_key_as_it_goes() {
    for (is_batch, is_cancelled) in [(false, true), (true, true), (false, false), (true, false)] {
        let (cache, inner) = (Cache::new(10), Arc::new(OnceLock::new()));
        let load = || {
            let (cache, inner, mut polls) = (cache.clone(), Arc::clone(&inner), 0);
            let guard = OnDrop::new(move || {
                _ = inner.set(at_once(cache.get_or_insert_with_async(1, async { 2 })))
            });
            // Unlike an async block, this keeps its guard after it is ready.
            std::future::poll_fn(move |_| {
                polls += 1;
                after(|| &guard, if polls > 1 { Ready(1) } else { Pending })
            })
        };
        let mut task = Task::start(async {
            match is_batch {
                true => {
                    cache
                        .get_or_insert_many_with_async([1], |_| async { [(1, load().await)] })
                        .await[0]
                        .1
                }
                false => cache.get_or_insert_with_async(1, load()).await,
            }
        });
        assert!(is_cancelled || task.poll() == Ready(1));
        drop(task);
        assert_eq!((inner.get(), cache.get(&1)), (Some(&2), (!is_cancelled).then_some(1)));
    }
}

#[test]
fn a_thousand_waiters_come_and_go_and_those_that_stay_are_woken() {
    let ((cache, result), mut random) =
        ((Cache::new(10), OnceLock::new()), fastrand::Rng::with_seed(0));
    let mut loader = Task::start(cache.get_or_insert_with_async(1, result_in(&result)));
    let mut waiters = Vec::new();
    for round in 0..6 {
        waiters.extend((0..1000).map(|_| waiter(&cache)));
        waiters.retain(|_| round != 2 && random.bool());
    }
    result.set(7).unwrap();
    assert_eq!(loader.poll(), Ready(7));
    assert!(waiters.len() > 500 && waiters.iter_mut().all(|waiter| waiter.resume() == Ready(7)));
}

#[test]
fn wakers_that_panic_keep_no_other_waiter_asleep() {
    struct Failing;

    impl std::task::Wake for Failing {
        fn wake(self: Arc<Self>) {
            std::panic::resume_unwind(Box::new("the waker fails"));
        }
    }

    let (cache, waker) = (Cache::new(10), Arc::new(Failing).into());
    let loader = Task::start(cache.get_or_insert_with_async(1, pending()));
    let mut early = [(); 2].map(|()| Box::pin(cache.get_or_insert_with_async(1, pending())));
    let context = &mut std::task::Context::from_waker(&waker);
    assert!(early.iter_mut().all(|call| call.as_mut().poll(context).is_pending()));
    let late = waiter(&cache);
    drop(loader);
    assert!(late.is_woken());
}
