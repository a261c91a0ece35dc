//! The cache's loading methods.

use std::convert::Infallible;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use super::{Backend, Cache};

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
    /// - If the key is inserted, removed or cleared meanwhile, the loaded value is returned to
    ///   those who were waiting, but not stored.
    /// - It may call the cache. If it loads its own key, the inner loader runs and stores nothing.
    ///   Two loaders that load each other's keys wait for ever.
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
    /// type, or none, runs its own loader instead.
    pub fn try_get_or_insert_with<E>(
        &self,
        key: K,
        load: impl FnOnce() -> Result<V, E>,
    ) -> Result<V, Arc<E>>
    where
        E: Send + Sync + 'static,
    {
        let hash = self.hash(&key);
        if let Some(value) = with_core!(self, core => core.read(&key, hash, true, V::clone)) {
            return Ok(value);
        }
        writing!(self, core => core.load(key, hash, load))
    }

    /// [`get_or_insert_with`](Self::get_or_insert_with) for any async runtime.
    ///
    /// `load` is polled only if this call is the loader. If it is then dropped, one waiter takes
    /// over. A waiter that is dropped leaves about 50 bytes behind until the load ends.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() {
    /// let (cache, name) = (millpond::Cache::new(100), String::from("millpond"));
    /// assert_eq!(cache.get_or_insert_with_async(1, async { name.len() }).await, 8);
    /// # }
    /// ```
    pub async fn get_or_insert_with_async(&self, key: K, load: impl Future<Output = V>) -> V {
        infallible(self.try_get_or_insert_with_async(key, async { Ok(load.await) }).await)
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
        let hash = self.hash(&key);
        if let Some(value) = with_core!(self, core => core.read(&key, hash, true, V::clone)) {
            return Ok(value);
        }
        writing!(self, core => core.load_async(key, hash, load).await)
    }
}

fn infallible<V>(result: Result<V, Arc<Infallible>>) -> V {
    result.unwrap_or_else(|never| match *never {})
}
