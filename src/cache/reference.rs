//! References to values that can be held for any time.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::ops::Deref;

use equivalent::Equivalent;

use super::Cache;
use super::entry::{OwnedEntry, value_of};

/// A value from [`Cache::get_ref`]. It stays valid when its entry leaves the cache, or the cache is
/// dropped, and keeps no other value from being dropped.
///
/// It is `Send` and `Sync` only if keys and values are, which those of a cache always are:
///
/// ```compile_fail,E0277
/// fn send(_: impl Send) {}
/// let _ = |value: millpond::Ref<u8, std::cell::Cell<u8>>| send(value);
/// ```
pub struct Ref<K, V>(OwnedEntry<K, V>);

impl<K, V> Ref<K, V> {
    /// The entry's key. It is not a method, so that it hides none of the value's.
    pub fn key(this: &Self) -> &K {
        &this.0.key
    }
}

impl<K, V> Deref for Ref<K, V> {
    type Target = V;

    fn deref(&self) -> &V {
        value_of(self.0.node()).expect("an entry never loses its value")
    }
}

impl<K, V: fmt::Debug> fmt::Debug for Ref<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl<K, V, S> Cache<K, V, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher,
{
    /// A reference to the key's value, which can be held across an await or sent to another thread.
    /// Counts as a use.
    ///
    /// It counts references in the entry, as cloning an `Arc` would. [`read`](Self::read) keeps
    /// no count, and so scales better on a hot key.
    ///
    /// ```
    /// let pages = millpond::Cache::new(10);
    /// pages.insert("/", vec![1_u8, 2, 3]);
    /// let page = pages.get_ref(&"/").unwrap();
    /// pages.clear();
    /// assert_eq!(std::thread::spawn(move || page.len()).join().unwrap(), 3);
    /// ```
    pub fn get_ref<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<Ref<K, V>> {
        let (entry, _) = self.shared.store.look_up(key, self.hash(key), true)?;
        Some(Ref(self.shared.store.to_owned(entry.node())))
    }
}
