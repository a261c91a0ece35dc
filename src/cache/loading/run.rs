//! Running a loader, or waiting for another's.

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use crate::cache::expiry::NO_TIME;
use crate::cache::store::{CacheStore, Due, Load, LoadResult, Role, while_loading};
use crate::reclaim::{after_dropping, each_despite_panics};
use crate::sync::{thread, thread_waker};
use crate::table::Number;

/// A caller gets a value, word that there is none, or a loader's error.
pub(super) type CallerResult<V, E> = Result<Option<V>, Arc<E>>;

/// A loading call has missed this key, or found it due.
pub(super) struct Wanted<K, V> {
    pub(super) key: K,
    pub(super) hash: u32,
    pub(super) due: Option<Box<Due<K, V>>>,
    /// If this is set, the call takes another loader's word that there is no value.
    pub(super) accepts_absent: bool,
}

#[inline(never)]
pub(super) fn load_blocking<K: Eq, V: Clone + Send + Sync, E: Send + Sync + 'static>(
    store: &CacheStore<K, V>,
    Wanted { key, hash, due, accepts_absent }: Wanted<K, V>,
    loader: impl FnOnce() -> Result<Option<V>, E>,
) -> CallerResult<V, E> {
    let mut load = Load::new(store);
    if let role @ (Role::Hit(_) | Role::Wait(..)) = load.take_role((key, hash), due, None)
        && let Some(answer) = block_on(|| follow(&mut load, role, hash, accepts_absent))
    {
        return after_dropping(loader, answer);
    }
    let (number, timer) = (load.number(), LoadTimer::start(store));
    let loaded = while_loading(store.address(), &move |other| number == Some(other), loader);
    end(&mut load, timer, loaded)
}

/// Gives the key's value, or else what `convert` makes of the loader's output. The lookup is in here
/// too, as each future that is wrapped round a load adds a fifth to its time.
pub(super) async fn load_async<K: Eq, V: Clone + Send + Sync, E: Send + Sync + 'static, T>(
    store: &CacheStore<K, V>,
    look_up: impl FnOnce() -> Result<V, Wanted<K, V>>,
    loader: impl Future<Output = T>,
    convert: impl FnOnce(T) -> Result<Option<V>, E>,
) -> CallerResult<V, E> {
    let Wanted { key, hash, due, accepts_absent } = match look_up() {
        Ok(value) => return after_dropping(loader, Ok(Some(value))),
        Err(wanted) => wanted,
    };
    let mut load = Load::new(store);
    if let role @ (Role::Hit(_) | Role::Wait(..)) = load.take_role((key, hash), due, None)
        && let Some(answer) = follow(&mut load, role, hash, accepts_absent).await
    {
        return after_dropping(loader, answer);
    }
    let (number, timer) = (load.number(), LoadTimer::start(store));
    let is_own = move |other| number == Some(other);
    let loaded = Loader { future: pin!(Some(loader)), store: store.address(), is_own }.await;
    end(&mut load, timer, convert(loaded))
}

#[inline]
fn end<K: Eq, V: Clone + Send + Sync, E: Send + Sync + 'static>(
    load: &mut Load<'_, K, V>,
    timer: LoadTimer<'_, K, V>,
    loaded: Result<Option<V>, E>,
) -> CallerResult<V, E> {
    let now = timer.stop(loaded.is_err());
    let result = match loaded {
        Ok(value) => value.map_or(LoadResult::Absent, LoadResult::Value),
        Err(error) => LoadResult::Error(Arc::new(error)),
    };
    share(load.finish(result, now, None)).expect("its own error has its own type")
}

/// Waits until the call has an answer, or is the key's loader.
async fn follow<K: Eq, V: Clone + Send + Sync, E: Send + Sync + 'static>(
    load: &mut Load<'_, K, V>,
    mut role: Role<K, V>,
    hash: u32,
    accepts_absent: bool,
) -> Option<CallerResult<V, E>> {
    loop {
        let (waiter, key) = match role {
            Role::Hit(value) => return Some(Ok(Some(value))),
            Role::Load => return None,
            Role::Wait(waiter, key) => (waiter, key),
        };
        let result = waiter.await;
        match share(result).filter(|answer| accepts_absent || !matches!(answer, Ok(None))) {
            Some(answer) => return Some(after_dropping(key, answer)),
            None => role = load.take_role((key, hash), None, None),
        }
    }
}

/// Turns a loader's result into an answer, unless it was abandoned or has another type of error.
#[inline]
pub(super) fn share<V, E: Send + Sync + 'static>(
    result: LoadResult<V>,
) -> Option<CallerResult<V, E>> {
    match result {
        LoadResult::Value(value) => Some(Ok(Some(value))),
        LoadResult::Absent => Some(Ok(None)),
        LoadResult::Error(error) => error.downcast().ok().map(Err),
        LoadResult::Abandoned => None,
    }
}

/// This polls the loader of its own entries in the store at this address, and drops it. Even its
/// destructor must not wait for those.
pub(super) struct Loader<'a, F, O: Fn(Number) -> bool> {
    pub(super) future: Pin<&'a mut Option<F>>,
    pub(super) store: usize,
    pub(super) is_own: O,
}

impl<F: Future, O: Fn(Number) -> bool + Unpin> Future for Loader<'_, F, O> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let Self { future, store, is_own } = self.get_mut();
        while_loading(*store, is_own, || {
            let polled = future.as_mut().as_pin_mut().expect("it has not ended").poll(context);
            if polled.is_ready() {
                future.set(None);
            }
            polled
        })
    }
}

impl<F, O: Fn(Number) -> bool> Drop for Loader<'_, F, O> {
    #[inline]
    fn drop(&mut self) {
        if self.future.is_some() {
            while_loading(self.store, &self.is_own, || self.future.set(None));
        }
    }
}

/// Counts a run of a loader however it ends, if the cache keeps statistics.
pub(super) struct LoadTimer<'s, K, V> {
    store: &'s CacheStore<K, V>,
    start: Option<u64>,
}

impl<'s, K, V> LoadTimer<'s, K, V> {
    #[inline]
    pub(super) fn start(store: &'s CacheStore<K, V>) -> Self {
        Self { store, start: store.counters.as_ref().map(|_| store.expiry.now()) }
    }

    /// Returns the time, if it read the clock.
    #[inline(always)]
    pub(super) fn stop(mut self, has_failed: bool) -> u64 {
        let Some((start, counters)) = self.start.take().zip(self.store.counters.as_ref()) else {
            return NO_TIME;
        };
        let now = self.store.expiry.now();
        counters.count_load(now.saturating_sub(start), has_failed);
        now
    }
}

impl<K, V> Drop for LoadTimer<'_, K, V> {
    #[inline]
    fn drop(&mut self) {
        #[cold]
        fn fail<K, V>(store: &CacheStore<K, V>, start: u64) {
            // The thread may be unwinding, and the clock is the user's.
            each_despite_panics([start], |it| _ = LoadTimer { store, start: Some(it) }.stop(true));
        }

        if let Some(start) = self.start {
            fail(self.store, start);
        }
    }
}

/// Drives a future that is pending only while it waits for another loader.
#[inline(never)]
pub(super) fn block_on<F: Future>(make: impl FnOnce() -> F) -> F::Output {
    let mut future = pin!(make());
    if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        return output;
    }
    let waker = thread_waker();
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

pub(super) fn infallible<T>(result: Result<T, Arc<Infallible>>) -> T {
    result.unwrap_or_else(|never| match *never {})
}
