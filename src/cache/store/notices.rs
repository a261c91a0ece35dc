//! Telling the listener what has left, once the call has let go of its shard.
//!
//! Invariant **S5**: a [`Departure`] names a node of this store that its call took out of the table,
//! and has not retired. Only the call's `Notices` does that.
#![allow(unsafe_code)]

use super::CacheStore;
use crate::cache::entry::{OwnedEntry, RemovedEntry, value_of};
use crate::cache::policy::RemovalCause;
use crate::cache::recency::Departure;
use crate::reclaim::each_despite_panics;

/// A shard keeps room for this many departures.
const MOST_ROOM: usize = 128;

/// Edits leave their user code here, and dropping this runs it.
pub(crate) struct Notices<'s, K, V> {
    store: &'s CacheStore<K, V>,
    departures: Vec<Departure>,
    /// These loaded values could not be stored. Each comes with the entry that has its key.
    pub(super) refused: Vec<(OwnedEntry<K, V>, V, RemovalCause)>,
    has_garbage: bool,
    pub(super) drops_at_once: bool,
}

impl<'s, K, V> Notices<'s, K, V> {
    /// # Safety
    /// S5 holds for them, and they are nowhere else.
    #[inline]
    pub(super) unsafe fn add(&mut self, departures: &mut Vec<Departure>) {
        if self.departures.capacity() == 0 {
            std::mem::swap(&mut self.departures, departures);
        } else {
            self.departures.append(departures);
        }
        self.has_garbage = true;
    }

    /// Lends the entries that have left, which the caller must not retire.
    pub(super) fn entries(&self) -> impl Iterator<Item = (RemovedEntry<'_, K, V>, RemovalCause)> {
        // SAFETY: by S5 it is this call's until `Retire` runs, which the borrow rules out.
        let removed = |it: &Departure| unsafe { self.store.entries.assume_removed(it.number) };
        self.departures.iter().map(move |departure| (removed(departure), departure.cause))
    }
}

impl<K, V> Drop for Notices<'_, K, V> {
    #[inline(never)]
    fn drop(&mut self) {
        /// Retires the entries even if the listener panics.
        struct Retire<'n, 's, K, V>(&'n mut Notices<'s, K, V>);

        impl<K, V> Drop for Retire<'_, '_, K, V> {
            fn drop(&mut self) {
                let Notices { store, departures, drops_at_once, .. } = self.0;
                let mut shard = store.own_shard();
                for Departure { number, becomes_tombstone, .. } in departures.drain(..) {
                    // SAFETY: by S5 this is the one place that retires it.
                    let entry = unsafe { store.entries.assume_removed(number) };
                    let weight = store.weight_of(&entry);
                    shard.0.retire(entry, weight, becomes_tombstone);
                }
                if (1..=MOST_ROOM).contains(&departures.capacity()) {
                    std::mem::swap(&mut shard.state().departures, departures);
                }
                if *drops_at_once {
                    shard.0.drop_at_once();
                }
                store.summarize(&mut shard);
                store.reclaim(shard);
            }
        }

        if self.has_garbage {
            let Retire(notices) = &Retire(self);
            let stored = notices.entries().map(Ok);
            each_despite_panics(stored.chain(notices.refused.iter().map(Err)), |notice| {
                let (entry, value, cause) = match &notice {
                    Ok((entry, cause)) => (entry.node(), value_of(entry.node()), cause),
                    Err((entry, value, cause)) => (entry.node(), Some(value), cause),
                };
                value.inspect(|value| notices.store.tell_listener(&entry.key, value, *cause));
            });
        }
    }
}

impl<K, V> CacheStore<K, V> {
    pub(crate) fn notices(&self) -> Notices<'_, K, V> {
        let (departures, refused) = (Vec::new(), Vec::new());
        Notices { store: self, departures, refused, has_garbage: false, drops_at_once: false }
    }

    pub(super) fn tell_listener(&self, key: &K, value: &V, cause: RemovalCause) {
        if let Some(listener) = &self.settings.listener {
            listener(key, value, cause);
        }
    }
}
