//! The cache's public face. [`raw`] does the work.

macro_rules! with_core {
    ($cache:expr, $core:ident => $body:expr) => {
        match &$cache.shared.backend {
            Backend::Plain($core) => $body,
            Backend::Measured($core) => $body,
        }
    };
}

/// `with_core!` for a call that stores a value.
macro_rules! writing {
    ($cache:expr, $core:ident => $body:expr) => {
        with_core!($cache, $core => {
            let result = $body;
            $core.after_write();
            result
        })
    };
}

mod builder;
mod loading;
mod policy;
mod raw;
mod settings;
mod stats;

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::iter::FusedIterator;
use std::marker::PhantomData;
use std::sync::Arc;

pub use builder::CacheBuilder;
use equivalent::Equivalent;
pub use policy::{Policy, RemovalCause};
use raw::{Core, Measures};
pub use stats::CacheStats;

use crate::table::{DefaultHashBuilder, hash_of, top_half};

/// A concurrent cache of bounded size. Clones share their entries.
///
/// Lookups, insertions and removals are lock-free, and linearizable for each key. The capacity is
/// global: nothing is evicted until the whole cache is full. Memory follows what is stored, so
/// `usize::MAX` is a valid capacity.
///
/// A value that has left the cache is dropped by a later call, once no thread can be reading it;
/// see [`run_pending`](Self::run_pending).
///
/// ```
/// use millpond::Cache;
///
/// let cache: Cache<String, u64> = Cache::new(2);
/// cache.insert("a".to_owned(), 1);
/// cache.insert("b".to_owned(), 2);
/// assert_eq!(cache.get("a"), Some(1));
/// cache.insert("c".to_owned(), 3);
/// assert_eq!(cache.get("b"), None);
/// ```
///
/// Keys and values must be `Send` and `Sync`:
///
/// ```compile_fail,E0277
/// let cache = millpond::Cache::<u8, std::rc::Rc<u8>>::new(1);
/// ```
///
/// ```compile_fail,E0277
/// let cache = millpond::Cache::<std::cell::Cell<u8>, u8>::new(1);
/// ```
pub struct Cache<K, V, S = DefaultHashBuilder> {
    shared: Arc<Shared<K, V, S>>,
}

struct Shared<K, V, S> {
    hasher: S,
    backend: Backend<K, V>,
}

enum Backend<K, V> {
    Plain(Core<K, V, ()>),
    /// Its entries have weights and deadlines.
    Measured(Core<K, V, Measures>),
}

impl<K: Send + Sync + 'static, V: Send + Sync + 'static> Cache<K, V> {
    /// An LRU cache of up to `capacity` entries.
    pub fn new(capacity: usize) -> Self {
        Self::builder(capacity).build()
    }

    /// Starts to build a cache of up to `capacity` entries, or that much weight.
    pub fn builder(capacity: usize) -> CacheBuilder<K, V> {
        CacheBuilder::new(capacity)
    }
}

impl<K, V, S> Cache<K, V, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher,
{
    /// A copy of the key's value. Counts as a use.
    #[inline(always)]
    pub fn get<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<V>
    where
        V: Clone,
    {
        self.read(key, V::clone)
    }

    /// What `read` makes of the key's value. Counts as a use.
    ///
    /// No removed value is dropped, in any cache, while `read` runs, so keep it short. The
    /// reference cannot leave it:
    ///
    /// ```compile_fail
    /// let cache = millpond::Cache::<u8, String>::new(1);
    /// let value: Option<&String> = cache.read(&1, |value| value);
    /// ```
    #[inline(always)]
    pub fn read<Q: Hash + Equivalent<K> + ?Sized, R>(
        &self,
        key: &Q,
        read: impl FnOnce(&V) -> R,
    ) -> Option<R> {
        with_core!(self, core => core.read(key, self.hash(key), true, read))
    }

    /// A copy of the key's value. Does not count as a use.
    pub fn peek<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<V>
    where
        V: Clone,
    {
        with_core!(self, core => core.read(key, self.hash(key), false, V::clone))
    }

    /// Whether the key has a value. Does not count as a use.
    pub fn contains_key<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> bool {
        with_core!(self, core => core.read(key, self.hash(key), false, |_| ())).is_some()
    }

    /// Stores the value, and returns whether it replaced one. Counts as a use.
    pub fn insert(&self, key: K, value: V) -> bool {
        let hash = self.hash(&key);
        writing!(self, core => core.insert(key, value, hash, true))
    }

    /// Inserts the value if the key has none, and returns whether that was so. A value that is
    /// there does not count as used.
    pub fn insert_if_absent(&self, key: K, value: V) -> bool {
        let hash = self.hash(&key);
        !writing!(self, core => core.insert(key, value, hash, false))
    }

    /// Atomically stores what `update` makes of the old value, and returns a copy of it.
    /// `update` runs again whenever another call changes the key first, so it must not itself.
    ///
    /// ```
    /// let visits = millpond::Cache::new(100);
    /// let count = |old: Option<&u64>| old.map_or(1, |old| old + 1);
    /// assert_eq!((visits.update("/", count), visits.update("/", count)), (1, 2));
    /// ```
    pub fn update(&self, key: K, update: impl FnMut(Option<&V>) -> V) -> V
    where
        V: Clone,
    {
        let hash = self.hash(&key);
        writing!(self, core => core.update(key, hash, update))
    }

    /// Removes the key's entry, and returns a copy of its value.
    pub fn remove<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<V>
    where
        V: Clone,
    {
        with_core!(self, core => core.remove((key, self.hash(key)), true, |_| true, V::clone))
    }

    /// Removes the key's entry, and returns whether there was one.
    pub fn invalidate<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> bool {
        with_core!(self, core => core.remove((key, self.hash(key)), true, |_| true, |_| ()))
            .is_some()
    }

    /// Atomically removes the key's entry if its value is `unwanted`, and returns whether it did.
    /// `unwanted` runs again if another call replaces the value first.
    pub fn remove_if<Q: Hash + Equivalent<K> + ?Sized>(
        &self,
        key: &Q,
        unwanted: impl FnMut(&V) -> bool,
    ) -> bool {
        with_core!(self, core => core.remove((key, self.hash(key)), false, unwanted, |_| ()))
            .is_some()
    }

    /// Removes the entry that the policy would evict next, and returns a copy of it.
    pub fn pop_lru(&self) -> Option<(K, V)>
    where
        K: Clone,
        V: Clone,
    {
        with_core!(self, core => core.pop(|key, value| (key.clone(), value.clone())))
    }

    /// Removes the entries that `keep` rejects, one by one. Values that are stored or loaded
    /// meanwhile may not be offered to it.
    pub fn retain(&self, keep: impl FnMut(&K, &V) -> bool) {
        with_core!(self, core => core.retain(false, keep));
    }

    /// Removes every entry that was there when the call began, one by one. Loads in progress are
    /// not stored.
    pub fn clear(&self) {
        with_core!(self, core => core.retain(true, |_, _| false));
    }

    /// Copies of the entries, made by this call. They come most recent first where the policy is
    /// exact, and otherwise in no order. Does not count as a use.
    pub fn iter(&self) -> Iter<'_, K, V>
    where
        K: Clone,
        V: Clone,
    {
        Iter(with_core!(self, core => core.snapshot()).into_iter(), PhantomData)
    }

    /// Changes the capacity, and evicts what no longer fits.
    pub fn set_capacity(&self, capacity: usize) {
        with_core!(self, core => core.set_capacity(capacity));
    }

    /// Removes the expired entries, and drops the removed values, now. What other threads are
    /// working on at that moment is left to them.
    ///
    /// Passing calls do both, so this is only for values that hold files or sockets. A value is
    /// left if some call on any cache or limiter, begun before its removal, is still running.
    pub fn run_pending(&self) {
        with_core!(self, core => core.run_pending());
    }

    #[inline(always)]
    fn hash<Q: Hash + ?Sized>(&self, key: &Q) -> u32 {
        top_half(hash_of(&self.shared.hasher, key))
    }
}

impl<K, V, S> Cache<K, V, S> {
    /// The number of entries, whatever they weigh, with expired ones that no call has removed yet.
    ///
    /// When no call is running, the cache is within its capacity. Each running call can add one
    /// entry beyond it.
    pub fn len(&self) -> usize {
        with_core!(self, core => core.len())
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How much of the capacity is used. Without a weigher, this is [`len`](Self::len).
    pub fn weight(&self) -> usize {
        with_core!(self, core => core.weight())
    }

    /// The most entries, or the most weight, that the cache holds.
    pub fn capacity(&self) -> usize {
        with_core!(self, core => core.capacity())
    }

    /// The statistics, if the cache was built [with them](CacheBuilder::stats).
    pub fn stats(&self) -> Option<CacheStats> {
        with_core!(self, core => core.counters.as_ref()).map(stats::Counters::sum)
    }
}

#[cfg(millpond_loom)]
impl<K: Copy, V, S> Cache<K, V, S> {
    pub(crate) fn listed_keys(&self) -> Vec<K> {
        with_core!(self, core => core.listed_keys())
    }
}

impl<K, V, S> Clone for Cache<K, V, S> {
    fn clone(&self) -> Self {
        Self { shared: Arc::clone(&self.shared) }
    }
}

impl<K, V, S> fmt::Debug for Cache<K, V, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache")
            .field("len", &self.len())
            .field("capacity", &self.capacity())
            .field("policy", &with_core!(self, core => core.settings.policy))
            .finish_non_exhaustive()
    }
}

/// The copies that [`Cache::iter`] made.
///
/// ```
/// let cache = millpond::Cache::new(10);
/// cache.insert(1, 'a');
/// cache.insert(2, 'b');
/// assert!(cache.iter().eq([(2, 'b'), (1, 'a')]));
/// ```
#[derive(Debug)]
#[must_use]
pub struct Iter<'a, K, V>(std::vec::IntoIter<(K, V)>, PhantomData<&'a ()>);

impl<K, V> Iterator for Iter<'_, K, V> {
    type Item = (K, V);

    fn next(&mut self) -> Option<(K, V)> {
        self.0.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}

impl<K, V> FusedIterator for Iter<'_, K, V> {}
