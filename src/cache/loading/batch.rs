//! Loading many keys with one call of the loader.
//!
//! A batch takes on every missing key that nobody is loading, loads those, and only then waits for
//! the others. It never waits while a load is its own, so batches cannot deadlock.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, Hash};
use std::pin::pin;
use std::sync::Arc;

use super::run::{LoadTimer, Loader, block_on, infallible, share};
use crate::cache::Cache;
use crate::cache::expiry::NO_TIME;
use crate::cache::store::{
    CacheStore, Due, Load, LoadResult, Notices, Role, Waiter, while_loading,
};
use crate::reclaim::after_dropping;
use crate::table::{DefaultHashBuilder, Number};

/// A batch has a value for each key. A map would leak some if one's destructor panicked.
type Values<V> = Vec<Option<V>>;
/// These positions have no value, or one that is due.
type Missed<K, V> = Vec<(usize, Option<Box<Due<K, V>>>)>;
/// Other calls are loading these positions.
type Waits<V> = Vec<(usize, Waiter<V>)>;
/// A batch is loading these entries.
type Numbers = HashSet<Number, DefaultHashBuilder>;

impl<K, V, S> Cache<K, V, S>
where
    K: Clone + Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    S: BuildHasher,
{
    /// The keys with their values, in the order asked, with one call of `load` for those that have
    /// none or are [due](crate::CacheBuilder::refresh_after) for a reload.
    ///
    /// - A key that `load` leaves out is left out of the answer, and one that it adds is ignored.
    ///   A due key that it leaves out is removed.
    /// - A repeated key is loaded once, and answered each time.
    /// - A key that another call is loading is waited for. Only if that loader panics, is cancelled
    ///   or fails with another type of error is `load` called again, for its keys.
    ///
    /// The rest is as for [`get_or_insert_with`](Self::get_or_insert_with).
    ///
    /// ```
    /// let squares = millpond::Cache::new(100);
    /// squares.insert(2, 4);
    /// let answer = squares.get_or_insert_many_with([3, 2, 1], |missing: &[u64]| {
    ///     assert_eq!(missing, [3, 1]);
    ///     missing.iter().map(|&key| (key, key * key)).collect::<Vec<_>>()
    /// });
    /// assert_eq!(answer, [(3, 9), (2, 4), (1, 1)]);
    /// ```
    pub fn get_or_insert_many_with<I: IntoIterator<Item = (K, V)>>(
        &self,
        keys: impl IntoIterator<Item = K>,
        mut load: impl FnMut(&[K]) -> I,
    ) -> Vec<(K, V)> {
        infallible(self.try_get_or_insert_many_with(keys, move |missing| Ok(load(missing))))
    }

    /// [`get_or_insert_many_with`](Self::get_or_insert_many_with) for a loader that can fail.
    ///
    /// # Errors
    /// The error of this call's loader, or of one that it waited for. If only reloads fail, their
    /// old values are given instead.
    pub fn try_get_or_insert_many_with<I: IntoIterator<Item = (K, V)>, E: Send + Sync + 'static>(
        &self,
        keys: impl IntoIterator<Item = K>,
        mut load: impl FnMut(&[K]) -> Result<I, E>,
    ) -> Result<Vec<(K, V)>, Arc<E>> {
        block_on(|| {
            self.try_get_or_insert_many_with_async(keys, move |missing| {
                let answer = load(&missing);
                std::future::ready(after_dropping(missing, answer))
            })
        })
    }

    /// [`get_or_insert_many_with`](Self::get_or_insert_many_with) for any async runtime.
    pub async fn get_or_insert_many_with_async<
        I: IntoIterator<Item = (K, V)>,
        F: Future<Output = I>,
    >(
        &self,
        keys: impl IntoIterator<Item = K>,
        mut load: impl FnMut(Vec<K>) -> F,
    ) -> Vec<(K, V)> {
        let load = move |missing| {
            let loading = load(missing);
            async { Ok(loading.await) }
        };
        infallible(self.try_get_or_insert_many_with_async(keys, load).await)
    }

    /// [`try_get_or_insert_many_with`](Self::try_get_or_insert_many_with) for any async runtime.
    ///
    /// # Errors
    /// As for that.
    pub async fn try_get_or_insert_many_with_async<I, E, F>(
        &self,
        keys: impl IntoIterator<Item = K>,
        mut load: impl FnMut(Vec<K>) -> F,
    ) -> Result<Vec<(K, V)>, Arc<E>>
    where
        I: IntoIterator<Item = (K, V)>,
        E: Send + Sync + 'static,
        F: Future<Output = Result<I, E>>,
    {
        let (store, keys) = (&self.shared.store, Vec::from_iter(keys));
        // A key is known by the position at which it first comes.
        let mut position_of =
            HashMap::with_capacity_and_hasher(keys.len(), DefaultHashBuilder::default());
        let first_of = |(position, key)| *position_of.entry(key).or_insert(position);
        let firsts = Vec::from_iter(keys.iter().enumerate().map(first_of));
        let no_values = || Values::from_iter(keys.iter().map(|_| None));
        let (mut found, mut wanted) = (no_values(), Vec::with_capacity(position_of.len()));
        // Lookups may run listeners, so they are all done before any load is taken on.
        for (position, key) in keys.iter().enumerate().filter(|&(it, _)| firsts[it] == it) {
            match store.get_or_due(key, self.hash(key)) {
                Ok(value) => found[position] = Some(value),
                Err(due) => wanted.push((position, due)),
            }
        }
        // Rust leaks a result that is being returned when a destructor panics, so it waits here.
        let mut failure = None;
        'rounds: while !wanted.is_empty() {
            let mut notices = store.notices();
            let (mut loads, waiters) =
                self.take_roles(&keys, &mut wanted, &mut found, &mut notices);
            if !loads.queue.is_empty() {
                let numbers = std::mem::take(&mut loads.numbers);
                let is_own = |number| numbers.contains(&number);
                let missing = loads.queue.iter().map(|&(position, _)| keys[position].clone());
                let mut loaded = no_values();
                let loader = async {
                    for (key, value) in load(missing.collect()).await? {
                        if let Some(&position) = position_of.get(&key) {
                            loaded[position] = Some(value);
                        }
                    }
                    Ok(())
                };
                let timer = LoadTimer::start(store);
                let answer = Loader { future: pin!(Some(loader)), store: store.address(), is_own }
                    .await
                    .map_err(Arc::new);
                let now = timer.stop(answer.is_err());
                loads.numbers = numbers;
                loads.finish(answer.map(|()| loaded), now, &mut found, &mut failure, &mut notices);
            }
            drop(notices);
            // Its lookups missed, and so have not looked for expired entries.
            let now = store.now();
            keys.iter().for_each(|_| store.expire_in_passing(now));
            if failure.is_some() {
                break;
            }
            for (position, waiter) in waiters {
                match share(waiter.await) {
                    Some(Ok(value)) => found[position] = value,
                    Some(Err(error)) => {
                        failure = Some(error);
                        break 'rounds;
                    }
                    None => wanted.push((position, None)),
                }
            }
        }
        drop((wanted, load));
        if let Some(error) = failure {
            return after_dropping((found, keys), Err(error));
        }
        let has_repeats = position_of.len() < keys.len();
        let pair = |(key, position): (K, usize)| {
            let value = if has_repeats { found[position].clone() } else { found[position].take() };
            Some((key, value?))
        };
        let mut pairs = Vec::with_capacity(keys.len());
        pairs.extend(keys.into_iter().zip(firsts).filter_map(pair));
        after_dropping(found, Ok(pairs))
    }

    /// Takes on the wanted keys that nobody is loading, and joins the waiters of the others.
    fn take_roles<'s>(
        &'s self,
        keys: &[K],
        wanted: &mut Missed<K, V>,
        found: &mut Values<V>,
        notices: &mut Notices<'s, K, V>,
    ) -> (Loads<'s, K, V>, Waits<V>) {
        let (store, queue) = (&self.shared.store, VecDeque::with_capacity(wanted.len()));
        let numbers = RefCell::new(Numbers::with_capacity_and_hasher(wanted.len(), <_>::default()));
        // A key's or value's traits may load a key that this has taken on already.
        while_loading(store.address(), &|number| numbers.borrow().contains(&number), || {
            let mut loads = Loads { store, queue, numbers: Numbers::default() };
            let mut waiters = Vec::new();
            for (position, due) in wanted.drain(..) {
                let (key, mut load) = (&keys[position], Load::new(store));
                match load.take_role((key.clone(), self.hash(key)), due, Some(notices)) {
                    Role::Hit(value) => found[position] = Some(value),
                    Role::Load => {
                        numbers.borrow_mut().extend(load.number());
                        loads.queue.push_back((position, load));
                    }
                    Role::Wait(waiter, _) => waiters.push((position, waiter)),
                }
            }
            loads.numbers = numbers.take();
            (loads, waiters)
        })
    }
}

/// A batch has taken on these loads and not ended them yet. Each comes with its key's position.
struct Loads<'s, K: Eq, V: Clone + Send + Sync> {
    store: &'s CacheStore<K, V>,
    queue: VecDeque<(usize, Load<'s, K, V>)>,
    numbers: Numbers,
}

impl<'s, K: Eq, V: Clone + Send + Sync> Loads<'s, K, V> {
    /// Ends each load with its part of the answer. An error is a `failure` unless all keys have old
    /// values.
    fn finish<E: Send + Sync + 'static>(
        mut self,
        mut answer: Result<Values<V>, Arc<E>>,
        now: u64,
        found: &mut Values<V>,
        failure: &mut Option<Arc<E>>,
        notices: &mut Notices<'s, K, V>,
    ) {
        let numbers = RefCell::new(std::mem::take(&mut self.numbers));
        // The weigher or `clone` may load a key whose load has not ended yet.
        while_loading(self.store.address(), &|number| numbers.borrow().contains(&number), || {
            while let Some((position, mut load)) = self.queue.pop_front() {
                let result = match &mut answer {
                    Ok(values) => {
                        values[position].take().map_or(LoadResult::Absent, LoadResult::Value)
                    }
                    Err(error) => LoadResult::Error(Arc::<E>::clone(error)),
                };
                load.number().inspect(|number| _ = numbers.borrow_mut().remove(number));
                match share(load.finish(result, now, Some(notices))) {
                    Some(Ok(value)) => found[position] = value,
                    answer => *failure = answer.and_then(Result::err),
                }
            }
        });
    }
}

/// Gives up all the loads before any destructor runs, since one may wait for their waiters.
impl<K: Eq, V: Clone + Send + Sync> Drop for Loads<'_, K, V> {
    fn drop(&mut self) {
        let mut notices = self.store.notices();
        for (_, mut load) in self.queue.drain(..) {
            load.finish(LoadResult::Abandoned, NO_TIME, Some(&mut notices));
        }
    }
}
