//! The keys that have a permit or a waiter, and their counts.
//!
//! On one thread, most of a permit's time goes into the table's index and pools. A trie of blocks
//! with the entries inline took two thirds of the time, but it needs protocols of its own for rival
//! insertions, reuse and shrinking, and its depth grows with the keys.
//!
//! These rules follow those of the [`semaphore`](super::semaphore):
//! - **M5** A key's entry is open while it has [`KeyHandle`]s, and starts with one. Once the last
//!   has gone it is closed for good, and lookups and insertions pass it by. So a key has at most
//!   one open entry, and nobody waits for a closed one to be removed.
//! - **M6** Only the thread that closes an entry takes it out of the table. Each handle also keeps
//!   the table alive, so it needs no hazard to reach its entry.
//! - **M7** An entry counts against `max_keys` from before it is inserted until it is taken out.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;

use super::semaphore::{PermitCount, Semaphore, SharedLimit};
use crate::AsKey;
use crate::limit::keyed::count::EntryCount;
use crate::limit::queue::Peak;
use crate::limit::striped_arc::{ArcStripe, StripedArc};
use crate::sync::{
    AcqRel, Acquire, AtomicU32, AtomicUsize, Relaxed, fence_after_update, maintenance_is_due,
};
use crate::table::{Number, Table};

pub(super) struct ActiveKeys<K> {
    table: Table<KeyEntry<K>>,
    peak: Peak,
    pub(super) cap: SharedLimit,
    pub(super) count: EntryCount,
}

struct KeyEntry<K> {
    key: K,
    state: KeyState,
}

/// This is the part of an entry that handles use, whatever the key's type.
pub(super) struct KeyState {
    usage: PermitCount,
    handles: AtomicUsize,
    /// These two find the entry in the table.
    hash: u32,
    number: AtomicU32,
}

impl<K> KeyEntry<K> {
    fn is_open(&self) -> bool {
        // Unmodelled (acquire): whoever finds the entry closed follows the work of its last holder.
        self.state.handles.load(Acquire) > 0
    }

    fn is_for<Q: AsKey<K> + ?Sized>(&self, key: &Q) -> bool {
        key.equivalent(&self.key) && self.is_open()
    }

    /// Counts one more handle, unless the entry is closed.
    fn add_handle(&self) -> bool {
        let one_more = |handles| (handles > 0).then_some(handles + 1);
        // Unmodelled (acquire, failure): as in `is_open`.
        self.state.handles.fetch_update(Acquire, Acquire, one_more).is_ok()
    }
}

impl<K> ActiveKeys<K> {
    pub(super) fn new(limit: u64, max_keys: usize) -> Self {
        let (cap, count) = (SharedLimit::new(limit), EntryCount::new(max_keys));
        Self { table: Table::new(), peak: Peak::default(), cap, count }
    }

    /// Reads the key's count, if it has one.
    pub(super) fn read<Q: AsKey<K> + ?Sized, R>(
        &self,
        hash: u32,
        key: &Q,
        read: impl FnOnce(Semaphore<'_>) -> R,
    ) -> Option<R> {
        self.table.find(hash, |entry| entry.is_for(key)).map(|entry| read(self.semaphore(&entry)))
    }

    /// Visits the count of every key that has one throughout the call.
    pub(super) fn for_each(&self, mut visit: impl FnMut(Semaphore<'_>)) {
        self.table.for_each(
            |one, other| std::ptr::eq(one, other),
            |entry| {
                if entry.is_open() {
                    visit(self.semaphore(&entry));
                }
            },
        );
    }

    fn semaphore<'a>(&'a self, entry: &'a KeyEntry<K>) -> Semaphore<'a> {
        Semaphore { cap: &self.cap, usage: &entry.state.usage }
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

    /// Takes `cost` of the key's places, which may be 0. A refusal writes nothing, unless it loses a
    /// race. The `stripes` must refer to these keys.
    #[inline]
    pub(super) fn take<Q: AsKey<K> + ?Sized>(
        &self,
        hash: u32,
        key: &Q,
        cost: u64,
        stripes: &StripedArc<dyn AnyKeys>,
    ) -> Option<KeyHandle>
    where
        K: Eq,
    {
        let Self { table, cap, count, .. } = self;
        if maintenance_is_due() {
            table.maintain();
        }
        let mut was_full = false;
        loop {
            let location = table.at(hash);
            if let Some(entry) = location.find(|entry| entry.is_for(key)) {
                let semaphore = self.semaphore(&entry);
                if semaphore.available() < cost {
                    return None;
                } else if !entry.add_handle() {
                    continue;
                }
                let handle = KeyHandle { state: (&entry.state).into(), keys: stripes.stripe() };
                drop(entry);
                if cost == 0 || handle.semaphore().try_take(cost) {
                    return Some(handle);
                }
                handle.release(0);
                return None;
            }
            if was_full || cost > cap.limit() {
                return None;
            }
            // The last place may just have gone to this very key, so a full table is searched again.
            let Some(place) = count.take_any() else {
                was_full = true;
                continue;
            };
            let (usage, handles) = (PermitCount::new(cost), AtomicUsize::new(1));
            let state = KeyState { usage, handles, hash, number: AtomicU32::new(0) };
            let entry = KeyEntry { key: key.to_key(), state };
            let new = table.writer().allocate(hash, entry);
            new.node().state.number.store(new.node().number().bits(), Relaxed);
            let is_rival =
                |new: &KeyEntry<K>, old: &KeyEntry<K>| new.key == old.key && old.is_open();
            let Ok(node) = location.publish(new, is_rival) else { continue };
            std::mem::forget(place);
            // The insertion has taken the places, so the limit is read again (M1).
            fence_after_update();
            let is_within_limit = cost <= cap.limit();
            self.report_len();
            // SAFETY: by M6 nobody removes the entry while its first handle is counted.
            let state = &unsafe { node.node() }.item().state;
            let handle = KeyHandle { state: state.into(), keys: stripes.stripe() };
            if is_within_limit {
                return Some(handle);
            }
            handle.release(cost);
            return None;
        }
    }
}

/// Handles see [`ActiveKeys`] through this, so that a permit's type need not name the key's.
pub(super) trait AnyKeys: Send + Sync {
    fn cap(&self) -> &SharedLimit;

    /// Frees a handle's places, and removes its entry if that has no other handle.
    ///
    /// # Safety
    /// `state` comes from a handle on these keys, which is not used again.
    unsafe fn release(&self, state: NonNull<KeyState>, cost: u64);
}

impl<K: Send + Sync> AnyKeys for ActiveKeys<K> {
    fn cap(&self) -> &SharedLimit {
        &self.cap
    }

    unsafe fn release(&self, state: NonNull<KeyState>, cost: u64) {
        // SAFETY: by M6 the entry stays while the handle is counted, and it is not read after that.
        let KeyState { usage, handles, hash, number } = unsafe { state.as_ref() };
        let (hash, number) = (*hash, Number::from_bits(number.load(Relaxed)));
        // The only handle can close the entry at once, as no other caller needs its count.
        // Unmodelled (acquire, release): passes each holder's work on to the key's next entry.
        if handles.load(Relaxed) != 1 || handles.compare_exchange(1, 0, AcqRel, Relaxed).is_err() {
            Semaphore { cap: &self.cap, usage }.release(cost);
            // Unmodelled (acquire, release): passes this holder's work on to whoever closes it.
            if handles.fetch_sub(1, AcqRel) > 1 {
                return;
            }
        }
        let removed = number.and_then(|number| self.table.at(hash).take_out(number));
        drop(self.count.holding(1));
        let mut writer = self.table.writer();
        writer.retire(removed.expect("by M6 it was still there"), 0, false);
        writer.finish(u64::MAX, drop);
        self.report_len();
        // Only the last keys of a crowd need the exact count, which reads every stripe.
        let len = match self.count.at_least() {
            0 if self.peak.is_set() => self.count.len(),
            len => len,
        };
        self.peak.trim_if_fallen(len, &self.table);
    }
}

/// A handle keeps one key's entry open until it is released, which dropping it does not do.
#[must_use]
pub(super) struct KeyHandle {
    state: NonNull<KeyState>,
    /// This is a thin pointer. A handle of three words is copied through memory, which makes a
    /// permit a sixth slower.
    keys: Arc<ArcStripe<dyn AnyKeys>>,
}

// SAFETY: `state` stands for a shared reference to atomics, which by M6 lasts as long as the handle.
unsafe impl Send for KeyHandle {}
// SAFETY: sharing the handle shares only that reference to atomics and an `Arc`.
unsafe impl Sync for KeyHandle {}

impl KeyHandle {
    pub(super) fn semaphore(&self) -> Semaphore<'_> {
        // SAFETY: this handle is counted, so by M6 the entry is in a table that is alive.
        Semaphore { cap: self.keys.cap(), usage: &unsafe { self.state.as_ref() }.usage }
    }

    #[inline]
    pub(super) fn release(self, cost: u64) {
        // SAFETY: `take` made the handle for these keys, and this call uses it up.
        unsafe { self.keys.release(self.state, cost) };
    }
}
