//! Loading one key.

use std::convert::identity;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use super::run::{Wanted, infallible, load_async, load_blocking};
use crate::AsKey;
use crate::cache::Cache;
use crate::reclaim::after_dropping;

impl<K, V, S> Cache<K, V, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    S: BuildHasher,
{
    /// The key's value, from `load` if there is none.
    ///
    /// One loader runs per key. Other callers for that key block until it ends, and get its value.
    /// Other keys never wait for it.
    ///
    /// - If it panics, the panic reaches its own caller, and one waiter takes over.
    /// - If the key is inserted or removed meanwhile, or `clear` or `retain` runs, the loaded value
    ///   is returned to those who were waiting, but not stored.
    /// - It may call the cache. If it loads its own key, the inner loader runs and stores nothing.
    ///   Two loaders that load each other's keys wait for ever.
    /// - With [`refresh_after`](crate::CacheBuilder::refresh_after), it also runs for a value that
    ///   has come due. Nobody waits for that run but this call.
    ///
    /// ```
    /// let cache = millpond::Cache::new(100);
    /// assert_eq!(cache.get_or_insert_with("answer", || 42), 42);
    /// assert_eq!(cache.get_or_insert_with("answer", || unreachable!()), 42);
    /// ```
    pub fn get_or_insert_with(&self, key: K, load: impl FnOnce() -> V) -> V {
        infallible(self.try_get_or_insert_with(key, || Ok(load())))
    }

    /// [`get_or_insert_with`](Self::get_or_insert_with) for a loader that can fail.
    ///
    /// # Errors
    /// The loader's error, which is not stored. Its waiters share it; one that has another error
    /// type, or none, runs its own loader instead. A reload that fails gives the old value instead,
    /// unless that has expired.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn try_get_or_insert_with<E>(
        &self,
        key: K,
        load: impl FnOnce() -> Result<V, E>,
    ) -> Result<V, Arc<E>>
    where
        E: Send + Sync + 'static,
    {
        match self.look_up_owned(key) {
            Ok(value) => after_dropping(load, Ok(value)),
            Err(wanted) => {
                load_blocking(&self.shared.store, wanted, || load().map(Some)).map(present)
            }
        }
    }

    /// [`get_or_insert_with`](Self::get_or_insert_with) for any async runtime.
    ///
    /// `load` is polled only if this call is the loader. If it is then dropped, one waiter takes
    /// over. A waiter that is dropped leaves nothing behind.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() {
    /// let (cache, name) = (millpond::Cache::new(100), String::from("millpond"));
    /// assert_eq!(cache.get_or_insert_with_async(1, async { name.len() }).await, 8);
    /// # }
    /// ```
    pub async fn get_or_insert_with_async(&self, key: K, load: impl Future<Output = V>) -> V {
        let (store, look_up) = (&self.shared.store, || self.look_up_owned(key));
        present(infallible(load_async(store, look_up, load, |value| Ok(Some(value))).await))
    }

    /// [`try_get_or_insert_with`](Self::try_get_or_insert_with) for any async runtime.
    ///
    /// # Errors
    /// The loader's error, shared with its waiters and not stored.
    pub async fn try_get_or_insert_with_async<E>(
        &self,
        key: K,
        load: impl Future<Output = Result<V, E>>,
    ) -> Result<V, Arc<E>>
    where
        E: Send + Sync + 'static,
    {
        let (store, look_up) = (&self.shared.store, || self.look_up_owned(key));
        load_async(store, look_up, load, |loaded| loaded.map(Some)).await.map(present)
    }

    /// [`get_or_insert_with`](Self::get_or_insert_with) for a borrowed key, which is copied only on
    /// a miss, and a loader that can answer that there is none.
    ///
    /// That answer is not stored. Its waiters share it, but for those that need a value, which load
    /// for themselves. From a reload, it removes the entry.
    ///
    /// ```
    /// let ids = millpond::Cache::<String, u32>::new(100);
    /// assert_eq!(ids.get_or_load("alice", || Some(7)), Some(7));
    /// assert_eq!(ids.get_or_load("nobody", || None), None);
    /// assert_eq!(ids.len(), 1);
    /// ```
    pub fn get_or_load<Q: AsKey<K> + ?Sized>(
        &self,
        key: &Q,
        load: impl FnOnce() -> Option<V>,
    ) -> Option<V> {
        infallible(self.try_get_or_load(key, || Ok(load())))
    }

    /// [`get_or_load`](Self::get_or_load) for a loader that can fail.
    ///
    /// # Errors
    /// As for [`try_get_or_insert_with`](Self::try_get_or_insert_with).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn try_get_or_load<Q: AsKey<K> + ?Sized, E: Send + Sync + 'static>(
        &self,
        key: &Q,
        load: impl FnOnce() -> Result<Option<V>, E>,
    ) -> Result<Option<V>, Arc<E>> {
        match self.look_up_borrowed(key) {
            Ok(value) => after_dropping(load, Ok(Some(value))),
            Err(wanted) => load_blocking(&self.shared.store, wanted, load),
        }
    }

    /// [`get_or_load`](Self::get_or_load) for any async runtime.
    pub async fn get_or_load_async<Q: AsKey<K> + ?Sized>(
        &self,
        key: &Q,
        load: impl Future<Output = Option<V>>,
    ) -> Option<V> {
        infallible(load_async(&self.shared.store, || self.look_up_borrowed(key), load, Ok).await)
    }

    /// [`try_get_or_load`](Self::try_get_or_load) for any async runtime.
    ///
    /// # Errors
    /// As for [`try_get_or_insert_with`](Self::try_get_or_insert_with).
    pub async fn try_get_or_load_async<Q: AsKey<K> + ?Sized, E: Send + Sync + 'static>(
        &self,
        key: &Q,
        load: impl Future<Output = Result<Option<V>, E>>,
    ) -> Result<Option<V>, Arc<E>> {
        load_async(&self.shared.store, || self.look_up_borrowed(key), load, identity).await
    }

    /// [`try_get_or_load_async`](Self::try_get_or_load_async), but a
    /// [reload](crate::CacheBuilder::refresh_after) is spawned on tokio, so even the call that
    /// begins it gets the old value at once. Only a key that has no value waits.
    ///
    /// `load` is called only on a miss, or for a reload. The task has a clone of the cache until it
    /// ends. Outside a tokio runtime this call does the reload itself.
    ///
    /// # Errors
    /// The loader's error, if the key had no value.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() {
    /// let prices = millpond::Cache::<String, u32>::builder(100).refresh_after(std::time::Duration::from_secs(10)).build();
    /// let price = prices.try_get_or_load_spawning("tea", || async { Ok::<_, std::io::Error>(Some(3)) }).await;
    /// assert_eq!(price.unwrap(), Some(3));
    /// # }
    /// ```
    #[cfg(feature = "tokio")]
    pub async fn try_get_or_load_spawning<Q, E, F>(
        &self,
        key: &Q,
        load: impl FnOnce() -> F,
    ) -> Result<Option<V>, Arc<E>>
    where
        Q: AsKey<K> + ?Sized,
        E: Send + Sync + 'static,
        F: Future<Output = Result<Option<V>, E>> + Send + 'static,
        S: Send + Sync + 'static,
    {
        let (store, mut wanted) = match self.look_up_borrowed(key) {
            Ok(value) => return after_dropping(load, Ok(Some(value))),
            Err(wanted) => (&self.shared.store, wanted),
        };
        let runtime = tokio::runtime::Handle::try_current().ok();
        let Some((runtime, due)) = runtime.and_then(|it| Some((it, wanted.due.take()?))) else {
            return load_async(store, || Err(wanted), async { load().await }, identity).await;
        };
        let (old, due) = store.reserve_reload(due);
        if due.is_none() {
            return after_dropping((wanted, load), Ok(Some(old)));
        }
        let (cache, wanted, load) = (self.clone(), Wanted { due, ..wanted }, load());
        runtime.spawn(async move {
            _ = load_async(&cache.shared.store, || Err(wanted), load, identity).await;
        });
        Ok(Some(old))
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn look_up_owned(&self, key: K) -> Result<V, Wanted<K, V>> {
        let hash = self.hash(&key);
        match self.shared.store.get_or_due(&key, hash) {
            Ok(value) => after_dropping(key, Ok(value)),
            Err(due) => Err(Wanted { key, hash, due, accepts_absent: false }),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn look_up_borrowed<Q: AsKey<K> + ?Sized>(&self, key: &Q) -> Result<V, Wanted<K, V>> {
        let hash = self.hash(key);
        let wanted = |due| Wanted { key: key.to_key(), hash, due, accepts_absent: true };
        self.shared.store.get_or_due(key, hash).map_err(wanted)
    }
}

fn present<V>(value: Option<V>) -> V {
    value.expect("this loader always has a value, and its waiter accepts no other answer")
}
