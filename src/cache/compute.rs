//! Deciding on a key's value and changing it in one step.

use std::hash::{BuildHasher, Hash};

use super::Cache;

/// What [`Cache::compute`] is to do with a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change<V> {
    /// Nothing. It does not count as a use, restarts no time and tells no listener.
    Keep,
    /// Store this value, as [`Cache::insert`] does.
    Put(V),
    /// Remove the value, as [`Cache::invalidate`] does.
    Remove,
}

/// What [`Cache::compute`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Computed {
    /// The key had no value, and was given none.
    Absent,
    /// The key kept its value.
    Kept,
    /// The key had no value, and was given one.
    Inserted,
    /// The key was given another value.
    Replaced,
    /// The key's value was removed.
    Removed,
}

impl<K, V, S> Cache<K, V, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher,
{
    /// Atomically keeps, replaces or removes the key's value, as `decide` says.
    ///
    /// `decide` runs again whenever another call changes the key first, so it must not itself.
    /// A key that is being loaded has no value, and `Put` or `Remove` keeps that load from being
    /// stored. A value that is too heavy or too short-lived counts as stored and gone at once.
    ///
    /// ```
    /// use millpond::{Cache, Change, Computed};
    ///
    /// let tickets = Cache::new(100);
    /// tickets.insert("gig", 2);
    /// let sell = |left: Option<&u32>| match left {
    ///     None => Change::Keep,
    ///     Some(1) => Change::Remove,
    ///     Some(left) => Change::Put(left - 1),
    /// };
    /// let sales = [(); 3].map(|()| tickets.compute("gig", sell));
    /// assert_eq!(sales, [Computed::Replaced, Computed::Removed, Computed::Absent]);
    /// ```
    pub fn compute(&self, key: K, decide: impl FnMut(Option<&V>) -> Change<V>) -> Computed {
        let hash = self.hash(&key);
        self.shared.store.compute(key, hash, decide)
    }
}
