//! The cache's public face. [`store`] does the work.

mod builder;
mod compute;
mod entry;
mod expiry;
mod loading;
mod policy;
mod recency;
mod reference;
mod settings;
#[cfg(feature = "serde")]
mod snapshot;
mod stats;
mod store;

use std::hash::{BuildHasher, Hash};
use std::iter::FusedIterator;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

pub use builder::CacheBuilder;
pub use compute::{Change, Computed};
use equivalent::Equivalent;
pub use policy::{Policy, RemovalCause};
pub use reference::Ref;
#[cfg(feature = "serde")]
pub use snapshot::CacheSnapshot;
pub use stats::CacheStats;
use store::{CacheStore, Lifetime};

use crate::debug::debug_fields;
use crate::reclaim::after_dropping;
use crate::table::{DefaultHashBuilder, hash_of, top_half};

/// A concurrent cache of bounded size. Clones share their entries.
///
/// Lookups, insertions and removals are lock-free, and linearizable for each key. The capacity is
/// global: nothing is evicted until the whole cache is full. Memory follows what is stored, so
/// `usize::MAX` is a valid capacity. Whatever its capacity, a cache is full at 500 million entries,
/// or at 250 million if a key and value take more than 16 bytes.
///
/// A call that removes a key drops its value, unless that is being read. Any other value that has
/// left may be dropped by a later call; see [`run_pending`](Self::run_pending).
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
/// # Methods by job
/// - **Build:** [`new`](Self::new), [`builder`](Self::builder).
/// - **Read:** [`get`](Self::get), [`get_ref`](Self::get_ref), [`read`](Self::read),
///   [`peek`](Self::peek), [`contains_key`](Self::contains_key).
/// - **Write:** [`insert`](Self::insert), [`insert_if_absent`](Self::insert_if_absent),
///   [`update`](Self::update), [`compute`](Self::compute).
/// - **Expire one value:** [`insert_for`](Self::insert_for),
///   [`set_time_to_live`](Self::set_time_to_live), [`time_left`](Self::time_left).
/// - **Load on a miss:** [`get_or_insert_with`](Self::get_or_insert_with),
///   [`get_or_load`](Self::get_or_load),
///   [`get_or_insert_many_with`](Self::get_or_insert_many_with). Each has a `try_` form, and both
///   forms have an `_async` one. With the feature `tokio`, `try_get_or_load_spawning` refreshes in
///   a task.
/// - **Remove:** [`remove`](Self::remove), [`invalidate`](Self::invalidate),
///   [`remove_if`](Self::remove_if), [`pop_lru`](Self::pop_lru), [`retain`](Self::retain),
///   [`clear`](Self::clear), [`run_pending`](Self::run_pending).
/// - **Visit:** [`for_each`](Self::for_each), [`iter`](Self::iter).
/// - **Measure and resize:** [`len`](Self::len), [`is_empty`](Self::is_empty),
///   [`weight`](Self::weight), [`capacity`](Self::capacity), [`set_capacity`](Self::set_capacity),
///   [`stats`](Self::stats).
/// - **Survive a restart:** `snapshot` and `restore`, with the feature `serde`.
///
/// [The manual](crate::manual::cache) has examples of each.
///
/// # Threads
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
    store: CacheStore<K, V>,
}

impl<K, V, S> Cache<K, V, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher,
{
    /// A copy of the key's value. Counts as a use.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn get<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<V>
    where
        V: Clone,
    {
        self.read(key, V::clone)
    }

    /// What `read` makes of the key's value. Counts as a use.
    ///
    /// `read` may take any time, and holds back only this entry. The reference cannot leave it;
    /// [`get_ref`](Self::get_ref) gives one that can.
    ///
    /// ```compile_fail
    /// let cache = millpond::Cache::<u8, String>::new(1);
    /// let value: Option<&String> = cache.read(&1, |value| value);
    /// ```
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn read<Q: Hash + Equivalent<K> + ?Sized, R>(
        &self,
        key: &Q,
        read: impl FnOnce(&V) -> R,
    ) -> Option<R> {
        let (entry, _) = self.shared.store.look_up(key, self.hash(key), true)?;
        Some(read(entry.value()))
    }

    /// A copy of the key's value. Does not count as a use.
    pub fn peek<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<V>
    where
        V: Clone,
    {
        let (entry, _) = self.shared.store.look_up(key, self.hash(key), false)?;
        Some(entry.value().clone())
    }

    /// Whether the key has a value. Does not count as a use.
    pub fn contains_key<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> bool {
        self.shared.store.look_up(key, self.hash(key), false).is_some()
    }

    /// Stores the value, and returns whether it replaced one. Counts as a use.
    pub fn insert(&self, key: K, value: V) -> bool {
        let hash = self.hash(&key);
        self.shared.store.insert(key, value, hash, Lifetime::Usual, true)
    }

    /// [`insert`](Self::insert), with this time to live in place of any that the cache has. A time
    /// to idle still applies. It works in any cache.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let sessions = millpond::Cache::new(100);
    /// sessions.insert_for("alice", 7, Duration::from_secs(60));
    /// assert!(sessions.set_time_to_live(&"alice", Duration::from_secs(3600)));
    /// assert!(sessions.time_left(&"alice") > Some(Duration::from_secs(3000)));
    /// ```
    pub fn insert_for(&self, key: K, value: V, time_to_live: Duration) -> bool {
        let hash = self.hash(&key);
        self.shared.store.insert(key, value, hash, Lifetime::Own(time_to_live), true)
    }

    /// Makes the key's value expire this long from now, and returns whether it has one. Does not
    /// count as a use.
    pub fn set_time_to_live<Q: Hash + Equivalent<K> + ?Sized>(
        &self,
        key: &Q,
        time: Duration,
    ) -> bool {
        self.shared.store.set_time_to_live(key, self.hash(key), time)
    }

    /// How long until the key's value expires unless it is used, or `Duration::MAX` if it never
    /// does. Does not count as a use.
    pub fn time_left<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<Duration> {
        let (entry, now) = self.shared.store.look_up(key, self.hash(key), false)?;
        Some(self.shared.store.expiry.time_left(entry.node(), now))
    }

    /// Inserts the value if the key has none, and returns whether that was so. A value that is
    /// there does not count as used.
    pub fn insert_if_absent(&self, key: K, value: V) -> bool {
        let hash = self.hash(&key);
        !self.shared.store.insert(key, value, hash, Lifetime::Usual, false)
    }

    /// Atomically stores what `update` makes of the old value, and returns a copy of it.
    /// `update` runs again whenever another call changes the key first, so it must not itself.
    ///
    /// ```
    /// let visits = millpond::Cache::new(100);
    /// let count = |old: Option<&u64>| old.map_or(1, |old| old + 1);
    /// assert_eq!((visits.update("/", count), visits.update("/", count)), (1, 2));
    /// ```
    pub fn update(&self, key: K, mut update: impl FnMut(Option<&V>) -> V) -> V
    where
        V: Clone,
    {
        let mut copy = None;
        self.compute(key, |old| Change::Put(copy.insert(update(old)).clone()));
        after_dropping(update, copy.expect("it has run"))
    }

    /// Removes the key's entry, and returns a copy of its value.
    pub fn remove<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<V>
    where
        V: Clone,
    {
        self.shared.store.remove((key, self.hash(key)), true, |value| Some(value.clone()))
    }

    /// Removes the key's entry, and returns whether there was one.
    pub fn invalidate<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> bool {
        self.shared.store.remove((key, self.hash(key)), true, |_| Some(())).is_some()
    }

    /// Atomically removes the key's entry if its value is `unwanted`, and returns whether it did.
    /// `unwanted` runs again if another call replaces the value first.
    pub fn remove_if<Q: Hash + Equivalent<K> + ?Sized>(
        &self,
        key: &Q,
        mut unwanted: impl FnMut(&V) -> bool,
    ) -> bool {
        let select = |value: &V| unwanted(value).then_some(());
        self.shared.store.remove((key, self.hash(key)), false, select).is_some()
    }

    /// Removes the entry that the policy would evict next, and returns a copy of it.
    pub fn pop_lru(&self) -> Option<(K, V)>
    where
        K: Clone,
        V: Clone,
    {
        self.shared.store.pop(|key, value| (key.clone(), value.clone()))
    }

    /// Removes the entries that `keep` rejects, one by one. Values that are stored meanwhile may
    /// not be offered to it, unless they replace one that it rejects. Loads and reloads in progress
    /// cannot be, so they are not stored.
    pub fn retain(&self, keep: impl FnMut(&K, &V) -> bool) {
        self.shared.store.retain(keep);
    }

    /// Removes every entry that was there when the call began, one by one. Loads in progress are
    /// not stored.
    pub fn clear(&self) {
        self.shared.store.retain(|_, _| false);
    }

    /// Visits the entries in no order, in constant memory and without copying them. Does not count
    /// as a use.
    ///
    /// It sees no key twice, and every key that has a value throughout. `visit` may call the cache.
    ///
    /// ```
    /// let cache = millpond::Cache::new(10);
    /// cache.insert("a", vec![0_u8; 3]);
    /// let mut bytes = 0;
    /// cache.for_each(|_key, value| bytes += value.len());
    /// assert_eq!(bytes, 3);
    /// ```
    pub fn for_each(&self, mut visit: impl FnMut(&K, &V)) {
        self.shared.store.for_each(|entry, value| visit(&entry.key, value));
    }

    /// Copies of the entries, made by this call. They come most recent first where the policy is
    /// exact, and otherwise in no order. Does not count as a use.
    pub fn iter(&self) -> Iter<'_, K, V>
    where
        K: Clone,
        V: Clone,
    {
        let copies =
            self.shared.store.copies(false, |entry, value| (entry.key.clone(), value.clone()));
        Iter(copies.into_iter(), PhantomData)
    }

    /// Changes the capacity, and evicts what no longer fits.
    pub fn set_capacity(&self, capacity: usize) {
        self.shared.store.set_capacity(capacity);
    }

    /// Removes the expired entries, drops every removed value that no call is reading, and gives
    /// back unused memory, now. What a stalled writer has in hand is left to it.
    ///
    /// Passing calls do all this too, so it is for values that hold files or sockets.
    pub fn run_pending(&self) {
        self.shared.store.run_pending();
    }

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
        self.shared.store.len()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How much of the capacity is used. Without a weigher, this is [`len`](Self::len).
    pub fn weight(&self) -> usize {
        self.shared.store.weight()
    }

    /// The most entries, or the most weight, that the cache holds.
    pub fn capacity(&self) -> usize {
        self.shared.store.capacity()
    }

    /// The statistics, if the cache was built [with them](CacheBuilder::stats).
    pub fn stats(&self) -> Option<CacheStats> {
        self.shared.store.counters.as_ref().map(stats::Counters::sum)
    }
}

impl<K, V, S> Clone for Cache<K, V, S> {
    fn clone(&self) -> Self {
        Self { shared: Arc::clone(&self.shared) }
    }
}

debug_fields!([K, V, S] Cache<K, V, S>, |it| {
    len: it.len(),
    capacity: it.capacity(),
    policy: it.shared.store.settings.policy,
});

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
