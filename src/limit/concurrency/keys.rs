//! The keys that have a permit or a waiter, and their counts.
//!
//! Rules:
//! - **A1** A key's entry is open while it has [`KeyHandle`]s, and starts with one. Once the last
//!   has gone it is closed for good, and lookups and insertions pass it by. So a key has at most
//!   one open entry, and nobody waits for a closed one to be removed.
//! - **A2** Only the thread that closes an entry takes it out of the table. Each handle also keeps
//!   the table alive, so it needs no hazard to reach its entry.
//! - **A3** An entry counts against `max_keys` from before it is inserted until it is taken out.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;

use super::semaphore::{PermitCount, Semaphore, SharedLimit};
use super::stripes::{StripedArc, Stripes};
use crate::AsKey;
use crate::limit::keyed::count::EntryCount;
use crate::limit::queue::Peak;
use crate::sync::{AcqRel, Acquire, AtomicUsize, Relaxed, fence_after_update, maintenance_is_due};
use crate::table::{Guard, Number, Table};

/// A keyed limiter's state. Clones share it.
pub(super) struct ActiveKeys<K> {
    pub(super) shared: Arc<KeyTable<K>>,
    /// These refer to `shared`.
    stripes: Stripes<dyn AnyKeys>,
}

pub(super) struct KeyTable<K> {
    table: Table<Entry<K>>,
    peak: Peak,
    pub(super) cap: SharedLimit,
    pub(super) count: EntryCount,
}

struct Entry<K> {
    key: K,
    state: KeyState,
}

struct KeyState {
    usage: PermitCount,
    handles: AtomicUsize,
}

impl KeyState {
    fn is_open(&self) -> bool {
        // Unmodelled (acquire): whoever finds the entry closed follows the work of its last holder.
        self.handles.load(Acquire) > 0
    }

    /// Counts one more handle, unless the entry is closed.
    fn add_handle(&self) -> bool {
        let one_more = |handles| (handles > 0).then_some(handles + 1);
        // Unmodelled (acquire, failure): as in `is_open`.
        self.handles.fetch_update(Acquire, Acquire, one_more).is_ok()
    }
}

impl<K: Eq + Send + Sync + 'static> ActiveKeys<K> {
    pub(super) fn new(limit: u64, max_keys: usize) -> Self {
        let (cap, count) = (SharedLimit::new(limit), EntryCount::new(max_keys));
        let shared = Arc::new(KeyTable { table: Table::new(), peak: Peak::default(), cap, count });
        Self { stripes: Stripes::new(Arc::clone(&shared) as _), shared }
    }

    /// Takes `cost` of the key's places, which may be 0, and gives a handle on its count. A refusal
    /// writes nothing, unless it loses a race.
    #[inline]
    pub(super) fn take<Q: AsKey<K> + ?Sized>(
        &self,
        hash: u32,
        key: &Q,
        cost: u64,
    ) -> Option<KeyHandle> {
        let KeyTable { table, cap, count, .. } = &*self.shared;
        if maintenance_is_due() {
            table.maintain();
        }
        let mut was_full = false;
        loop {
            if let Some(entry) = self.shared.find(hash, key) {
                let semaphore = Semaphore { cap, usage: &entry.state.usage };
                if semaphore.available() < cost {
                    return None;
                }
                if !entry.state.add_handle() {
                    continue;
                }
                let handle = self.handle(&entry.state, hash, entry.node().number());
                drop(entry);
                return (cost == 0 || handle.semaphore().try_take(cost)).then_some(handle);
            }
            if was_full || cost > cap.limit() {
                return None;
            }
            // The last place may just have gone to this very key, so a full table is searched again.
            let Some(place) = count.take_any() else {
                was_full = true;
                continue;
            };
            let state = KeyState { usage: PermitCount::new(cost), handles: AtomicUsize::new(1) };
            let entry = Entry { key: key.to_key(), state };
            let new = table.writer().allocate(hash, entry);
            let is_rival =
                |new: &Entry<K>, old: &Entry<K>| new.key == old.key && old.state.is_open();
            let Ok(node) = table.publish(new, is_rival) else { continue };
            std::mem::forget(place);
            self.shared.report_len();
            // SAFETY: by A2 nobody removes the entry while its first handle is counted.
            let state = &unsafe { node.node() }.item().state;
            // The insertion has taken the places, so the limit is read again (M1).
            fence_after_update();
            let is_within_limit = cost <= cap.limit();
            if !is_within_limit {
                self.handle(state, hash, node.number()).release(cost);
                return None;
            }
            return Some(self.handle(state, hash, node.number()));
        }
    }

    /// The caller has counted the handle in `state`.
    #[inline]
    fn handle(&self, state: &KeyState, hash: u32, number: Number) -> KeyHandle {
        KeyHandle { state: state.into(), keys: self.stripes.get(), hash, number, has_closed: false }
    }
}

impl<K> KeyTable<K> {
    /// Reads the key's count, if it has one.
    pub(super) fn read<Q: AsKey<K> + ?Sized, R>(
        &self,
        hash: u32,
        key: &Q,
        read: impl FnOnce(Semaphore<'_>) -> R,
    ) -> Option<R> {
        self.find(hash, key).map(|it| read(Semaphore { cap: &self.cap, usage: &it.state.usage }))
    }

    /// Visits the count of every key that has one throughout the call.
    pub(super) fn for_each(&self, mut visit: impl FnMut(Semaphore<'_>)) {
        self.table.for_each(
            |one, other| std::ptr::eq(one, other),
            |entry| {
                if entry.state.is_open() {
                    visit(Semaphore { cap: &self.cap, usage: &entry.state.usage });
                }
            },
        );
    }

    #[inline]
    fn find<Q: AsKey<K> + ?Sized>(&self, hash: u32, key: &Q) -> Option<Guard<'_, Entry<K>>> {
        self.table.find(hash, |entry| key.equivalent(&entry.key) && entry.state.is_open())
    }

    /// The table sizes itself by an estimate that seldom changes, as threads would contend for an
    /// exact count. If this stores a stale one, the next call corrects it.
    #[inline]
    fn report_len(&self) {
        let estimate = self.count.at_most();
        if self.table.len() != estimate {
            self.table.usage.set_len(estimate);
        }
    }
}

impl<K> Clone for ActiveKeys<K> {
    fn clone(&self) -> Self {
        Self { shared: Arc::clone(&self.shared), stripes: self.stripes.clone() }
    }
}

/// A [`KeyTable`] as its handles see it, so that a permit's type need not name the key's.
trait AnyKeys: Send + Sync {
    fn cap(&self) -> &SharedLimit;

    /// Takes out an entry that the caller has closed.
    fn remove(&self, hash: u32, number: Number);
}

impl<K: Send + Sync> AnyKeys for KeyTable<K> {
    fn cap(&self) -> &SharedLimit {
        &self.cap
    }

    fn remove(&self, hash: u32, number: Number) {
        let removed = self.table.take_out(hash, number).expect("by A2 it is still there");
        drop(self.count.holding(1));
        self.report_len();
        let mut writer = self.table.writer();
        writer.retire(removed, 0, false);
        writer.finish(u64::MAX, drop);
        // Only the last keys of a crowd need the exact count, which reads every stripe.
        let len = match self.count.at_least() {
            0 if self.peak.is_set() => self.count.len(),
            len => len,
        };
        self.peak.trim_if_fallen(len, &self.table);
    }
}

/// Keeps one key's entry open.
pub(super) struct KeyHandle {
    state: NonNull<KeyState>,
    keys: StripedArc<dyn AnyKeys>,
    hash: u32,
    number: Number,
    has_closed: bool,
}

// SAFETY: `state` stands for a shared reference to atomics, which by A2 lasts as long as the handle.
unsafe impl Send for KeyHandle {}
// SAFETY: sharing the handle shares only that reference to atomics and an `Arc`.
unsafe impl Sync for KeyHandle {}

impl KeyHandle {
    #[inline]
    pub(super) fn semaphore(&self) -> Semaphore<'_> {
        Semaphore { cap: self.keys.cap(), usage: &self.state().usage }
    }

    /// Frees the handle's places. Only dropping it may follow.
    #[inline]
    pub(super) fn release(&mut self, cost: u64) {
        let handles = &self.state().handles;
        // The only handle can close the entry at once, as no other caller needs its count.
        // Unmodelled (acquire, release): as in `drop`.
        self.has_closed =
            handles.load(Relaxed) == 1 && handles.compare_exchange(1, 0, AcqRel, Relaxed).is_ok();
        if !self.has_closed {
            self.semaphore().release(cost);
        }
    }

    #[inline]
    fn state(&self) -> &KeyState {
        // SAFETY: this handle is counted, so by A2 the entry is in a table that is alive.
        unsafe { self.state.as_ref() }
    }
}

impl Drop for KeyHandle {
    #[inline]
    fn drop(&mut self) {
        // Unmodelled (acquire, release): passes each holder's work on to the key's next entry.
        if self.has_closed || self.state().handles.fetch_sub(1, AcqRel) == 1 {
            self.keys.remove(self.hash, self.number);
        }
    }
}
