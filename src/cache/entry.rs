//! What a cache keeps in each node of its table: 32 bytes in all for a `u64` key and value.
//!
//! ```text
//! | links (8) | hash (4) | stamp (2) | place (2) | key | value |
//! ```
//!
//! An inserted entry starts as listed. A place only moves along these arrows, each by a CAS unless
//! the shard's owner does it:
//!
//! ```text
//!     Loading --> Awaited
//!        |           |---------> Listed (shard, queue) --.
//!        |-----------'                 ^                 | moved by the owner
//!        v                             '-----------------'
//!    Cancelled
//! ```
//!
//! Invariant **E**: there is a value if and only if the place is listed. Until then only the loader
//! touches the value or retires the node. After that the value is only read.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use super::recency::{ShardState, ShardSummary};
use crate::sync::{Acquire, AtomicU16, AtomicU32, AtomicU64, Relaxed, Release, SeqCst, UnsafeCell};
use crate::table;

pub(crate) type Entries<K, V> = table::Table<Entry<K, V>, EntryHeader>;
pub(crate) type EntryRef<'g, K, V> = table::NodeRef<'g, Entry<K, V>, EntryHeader>;
pub(crate) type EntryGuard<'t, K, V> = table::Guard<'t, Entry<K, V>, EntryHeader>;
pub(crate) type EntryLocation<'t, K, V> = table::Location<'t, Entry<K, V>, EntryHeader>;
pub(crate) type EntryWriter<'t, K, V> = table::Writer<'t, Entry<K, V>, EntryHeader>;
pub(crate) type NewEntry<'t, K, V> = table::NewNode<'t, Entry<K, V>, EntryHeader>;
pub(crate) type PublishedEntry<'t, K, V> = table::Published<'t, Entry<K, V>, EntryHeader>;
pub(crate) type RemovedEntry<'t, K, V> = table::Removed<'t, Entry<K, V>, EntryHeader>;
pub(crate) type OwnedEntry<K, V> = table::OwnedGuard<Entry<K, V>, EntryHeader>;

/// These name a node's spare words. A cache allocates only those that it uses.
pub(crate) mod word {
    pub(crate) const END_OF_LIFE: usize = 0;
    pub(crate) const IDLE_AT: usize = 1;
    pub(crate) const REFRESH_AT: usize = 2;
    pub(crate) const WEIGHT: usize = 3;
}

/// An entry has these links until it is on a list. No list sets this bit.
pub(crate) const NEW_LINKS: u64 = 1 << 62;

/// A shard has a list for each queue. Only [`Policy::ScanResistant`](crate::Policy) uses probation.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Queue {
    Main,
    Probation,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) struct Place(u16);

impl Place {
    pub(crate) const LOADING: Self = Self(2 * table::MOST_POOLS as u16);
    /// The entry is loading, and other calls may be waiting for it.
    const AWAITED: Self = Self(Self::LOADING.0 + 1);
    /// The entry will never have a value, and any call may take it out of the table.
    pub(crate) const CANCELLED: Self = Self(Self::LOADING.0 + 2);

    #[inline]
    pub(crate) fn listed(shard: u16, queue: Queue) -> Self {
        Self(2 * shard + queue as u16)
    }

    /// No shard has this index unless the entry has a value.
    #[inline]
    pub(crate) fn shard(self) -> u16 {
        self.0 / 2
    }

    #[inline]
    pub(crate) fn queue(self) -> Queue {
        if self.0 & 1 == 0 { Queue::Main } else { Queue::Probation }
    }

    #[inline]
    pub(crate) fn has_value(self) -> bool {
        self.0 < Self::LOADING.0
    }

    fn is_loading(self) -> bool {
        self == Self::LOADING || self == Self::AWAITED
    }
}

#[derive(Default)]
pub(crate) struct EntryHeader {
    /// The links name a listed entry's neighbours or a loading one's waiters, and end as zero.
    pub(crate) links: AtomicU64,
    pub(crate) hash: AtomicU32,
    /// The stamp says when the entry was last used.
    pub(crate) stamp: AtomicU16,
    place: AtomicU16,
}

impl EntryHeader {
    /// Pairs with the CAS in `fill`, and with the owner's stores that follow it.
    #[inline]
    pub(crate) fn place(&self) -> Place {
        Place(self.place.load(Acquire))
    }

    /// # Safety
    /// The caller's shard lists the entry, and the new place is listed too (E).
    #[inline]
    pub(crate) unsafe fn set_place(&self, place: Place) {
        // Unmodelled (release): passes a loaded value on. The hit before any move fences too.
        self.place.store(place.0, Release);
    }

    /// Ends the entry's time as loading, unless that is over. It gives the place that it found.
    #[inline]
    fn stop_loading(&self, place: Place) -> Result<Place, Place> {
        let stop = |old| Place(old).is_loading().then_some(place.0);
        // Unmodelled (SeqCst): see `fence_after_update`. A caller that is too late to cancel goes on
        // to read the entry's times.
        self.place.fetch_update(SeqCst, Acquire, stop).map(Place).map_err(Place)
    }

    /// Sees to it that a loading entry is never filled. Returns false if it has a value.
    pub(crate) fn cancel(&self) -> bool {
        !self.stop_loading(Place::CANCELLED).is_err_and(Place::has_value)
    }

    /// Makes the loader look for waiters when it ends. Returns false if it has ended.
    pub(crate) fn mark_awaited(&self) -> bool {
        let found =
            self.place.compare_exchange(Place::LOADING.0, Place::AWAITED.0, Relaxed, Relaxed);
        found.is_ok() || found == Err(Place::AWAITED.0)
    }
}

pub(crate) struct Entry<K, V> {
    pub(crate) key: K,
    value: UnsafeCell<MaybeUninit<V>>,
}

// SAFETY: by E the value is shared only for reading.
unsafe impl<K: Sync, V: Send + Sync> Sync for Entry<K, V> {}

// SAFETY: the cache writes to `hash` only in a tombstone.
unsafe impl<K, V> table::Header<Entry<K, V>> for EntryHeader {
    type Owned = (K, Option<V>);
    type Local = ShardState;
    type Shared = ShardSummary;

    fn hash(&self) -> &AtomicU32 {
        &self.hash
    }

    #[inline]
    unsafe fn own(&self, entry: Entry<K, V>) -> (K, Option<V>) {
        // SAFETY: this runs only for a listed place, which by E has a value.
        let read = || entry.value.with(|value| unsafe { (*value).assume_init_read() });
        let value = self.place().has_value().then(read);
        (entry.key, value)
    }
}

/// Makes an entry that has a value and a listed place, or else a loading entry.
#[inline]
pub(crate) fn allocate<'t, K, V>(
    writer: &mut EntryWriter<'t, K, V>,
    hash: u32,
    key: K,
    value: Option<(V, Place)>,
) -> NewEntry<'t, K, V> {
    let (value, place) = match value {
        Some((value, place)) => (MaybeUninit::new(value), place),
        None => (MaybeUninit::uninit(), Place::LOADING),
    };
    let new = writer.allocate(hash, Entry { key, value: UnsafeCell::new(value) });
    new.node().header().links.store(NEW_LINKS, Relaxed);
    new.node().header().place.store(place.0, Relaxed);
    new
}

/// Gives the entry's value, unless that is being loaded or never was.
pub(crate) fn value_of<K, V>(entry: EntryRef<'_, K, V>) -> Option<&V> {
    // SAFETY: this runs only for a listed place, and by E the value is then only read.
    let read = || entry.item().value.with(|value| unsafe { (*value).assume_init_ref() });
    entry.header().place().has_value().then(read)
}

/// This guards an entry that has a value, which by E it never loses.
pub(crate) struct ValueGuard<'t, K, V>(EntryGuard<'t, K, V>);

impl<'t, K, V> ValueGuard<'t, K, V> {
    /// The guard comes back if its entry has no value.
    pub(crate) fn new(entry: EntryGuard<'t, K, V>) -> Result<Self, EntryGuard<'t, K, V>> {
        if entry.node().header().place().has_value() { Ok(Self(entry)) } else { Err(entry) }
    }

    pub(crate) fn node(&self) -> EntryRef<'_, K, V> {
        self.0.node()
    }

    pub(crate) fn value(&self) -> &V {
        // SAFETY: `new` saw a listed place, and by E the value is from then on only read.
        self.0.value.with(|value| unsafe { (*value).assume_init_ref() })
    }

    pub(crate) fn into_guard(self) -> EntryGuard<'t, K, V> {
        self.0
    }
}

/// Gives a loading entry its value and a listed place, and says whether it was awaited. The value
/// comes back if the load has been cancelled.
///
/// # Safety
/// The caller is the entry's loader, owns the place's shard, and calls this once.
#[inline]
pub(crate) unsafe fn fill<K, V>(
    entry: &PublishedEntry<'_, K, V>,
    value: V,
    place: Place,
) -> Result<bool, V> {
    // SAFETY: by E the loader has the node and its value until the CAS, and for good if that fails.
    // After it, S3 keeps the header.
    unsafe {
        entry.node().value.with_mut(|cell| cell.write(MaybeUninit::new(value)));
        match entry.header().stop_loading(place) {
            Ok(found) => Ok(found == Place::AWAITED),
            Err(_) => Err(entry.node().value.with(|cell| (*cell).assume_init_read())),
        }
    }
}
