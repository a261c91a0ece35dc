//! Replacing a value that has come due for a refresh.
//!
//! A reload leaves the old entry in the table, and claims it by putting off its refresh time. The
//! new value takes the place of exactly that entry, so a removal or a newer value beats it.
//!
//! `retain` beats it too, even if it keeps the old value. The reload marks the entry as being
//! replaced, fences, and checks that no `retain` has begun since it did. `retain` counts itself,
//! fences, and removes each entry that has the mark. Of the two fences one is first.

use equivalent::Equivalent;

use super::CacheStore;
use super::edit::Edit;
use super::notices::Notices;
use super::write::Measures;
use crate::cache::entry::{EntryRef, OwnedEntry};
use crate::cache::expiry::{Expiry, NEVER, NO_TIME};
use crate::cache::policy::RemovalCause;
use crate::reclaim::{after_dropping, each_despite_panics};
use crate::sync::{SeqCst, fence_after_update};

/// This entry was due for a refresh at the time `now`, and this is a copy of its value.
pub(crate) struct Due<K, V> {
    pub(super) value: V,
    entry: OwnedEntry<K, V>,
    now: u64,
    retains: u64,
}

/// A reload is the claim on an entry's refresh. Dropping it counts as a failed reload.
pub(super) struct Reload<'s, K, V> {
    store: &'s CacheStore<K, V>,
    /// The entry is taken out as the reload ends.
    entry: Option<OwnedEntry<K, V>>,
    retains: u64,
}

impl<K, V: Clone> CacheStore<K, V> {
    /// Copies the key's value, unless it has none or that is due to be reloaded.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn get_or_due<Q: Equivalent<K> + ?Sized>(
        &self,
        key: &Q,
        hash: u32,
    ) -> Result<V, Option<Box<Due<K, V>>>> {
        let (entry, now) = self.look_up(key, hash, true).ok_or(None)?;
        let value = entry.value().clone();
        if self.expiry.is_refresh_due(entry.node(), now) {
            return Err(Some(self.due(value, self.to_owned(entry.node()), now)));
        }
        Ok(value)
    }

    #[cold]
    fn due(&self, value: V, entry: OwnedEntry<K, V>, now: u64) -> Box<Due<K, V>> {
        // Unmodelled (SeqCst): a loader that follows a `retain` sees its source as that did.
        Box::new(Due { value, entry, now, retains: self.retains.load(SeqCst) })
    }

    /// Keeps other calls from a reload for a while, so that a task can begin it. If that task never
    /// runs, the entry just comes due again. Returns the old value, and the reload if it is ours.
    #[cfg(feature = "tokio")]
    pub(crate) fn reserve_reload(&self, mut due: Box<Due<K, V>>) -> (V, Option<Box<Due<K, V>>>) {
        let until = self.expiry.retry_time(due.now);
        if !Expiry::claim_refresh(due.entry.node(), std::mem::replace(&mut due.now, until), until) {
            return (after_dropping(due.entry, due.value), None);
        }
        (due.value.clone(), Some(due))
    }

    /// Takes on a reload that was found due, unless another call has. The old value comes back.
    pub(super) fn begin_reload(&self, due: Due<K, V>) -> (V, Option<Reload<'_, K, V>>) {
        if !Expiry::claim_refresh(due.entry.node(), due.now, NEVER) {
            return (after_dropping(due.entry, due.value), None);
        }
        if let Some(counters) = &self.counters {
            counters.count_refresh();
        }
        (due.value, Some(Reload { store: self, entry: Some(due.entry), retains: due.retains }))
    }
}

impl<'s, K: Eq, V> Reload<'s, K, V> {
    pub(super) fn entry(&self) -> EntryRef<'_, K, V> {
        self.entry.as_ref().expect("it has not ended").node()
    }

    /// Stores the new key and value in place of the old, or without them removes that.
    pub(super) fn finish(
        mut self,
        new: Option<((K, V), Measures)>,
        notices: &mut Notices<'s, K, V>,
    ) {
        let (store, Some(old)) = (self.store, self.entry.take()) else { return };
        let Some((pair, measures)) = new else {
            let mut edit = Edit::new(store, NO_TIME);
            edit.remove(old.node(), RemovalCause::Removed);
            return edit.defer_to(notices);
        };
        // Unmodelled (SeqCst): see `fence_after_update`.
        let is_wanted = || store.retains.load(SeqCst) == self.retains;
        if is_wanted() {
            Expiry::mark_being_replaced(old.node());
            fence_after_update();
        }
        if !is_wanted() {
            return Expiry::release_refresh(old.node(), 0);
        }
        let mut edit = Edit::new(store, measures.now);
        if let Some(cause) = store.refusal(&measures) {
            edit.remove(old.node(), RemovalCause::Replaced);
            edit.defer_to(notices);
            notices.refused.push((old, pair.1, cause));
        } else {
            let _late =
                edit.put(pair, store.entries.at(old.node().hash()), &measures, Some(old.node()));
            edit.defer_to(notices);
        }
    }
}

impl<K, V> Drop for Reload<'_, K, V> {
    fn drop(&mut self) {
        let (expiry, Some(entry)) = (&self.store.expiry, self.entry.take()) else { return };
        // The thread may be unwinding, and the clock is the user's. The claim is released once, as a
        // time that has passed would let another call claim it at once.
        let mut now = 0;
        each_despite_panics([true, false], |reads_clock| match reads_clock {
            true => now = expiry.now(),
            false => Expiry::release_refresh(entry.node(), expiry.retry_time(now)),
        });
    }
}
