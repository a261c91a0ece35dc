//! Inserting, changing and removing entries. Each takes effect with one CAS in the table.

#![allow(unsafe_code)]

use equivalent::Equivalent;

use super::Core;
use super::edit::Edit;
use super::extra::{Extra, NEVER};
use super::node::{Node, Ref};
use crate::cache::RemovalCause;
use crate::clock::nanos;
use crate::reclaim::{self, Guard};
use crate::sync::{Relaxed, chores_are_due};
use crate::table::chained::Offer;

/// A node that is ready to be stored.
struct Candidate<K, V, X> {
    node: Box<Node<K, V, X>>,
    now: Option<u64>,
    /// Why it cannot be, if it is too heavy or has expired already.
    refusal: Option<RemovalCause>,
}

/// The table did not hold what was expected. It may hold `present`.
struct Conflict<'g, K, V, X> {
    candidate: Candidate<K, V, X>,
    present: Option<Ref<'g, K, V, X>>,
}

impl<K: Eq, V, X: Extra> Core<K, V, X> {
    /// Returns whether the key had a value. Then that stays, unless `overwrite`.
    #[inline(always)]
    pub(in crate::cache) fn insert(&self, key: K, value: V, hash: u32, overwrite: bool) -> bool {
        let mut candidate = self.candidate(self.new_node(key, Some(value), hash));
        let (guard, mut expected) = (&reclaim::pin(), None);
        loop {
            let had_value =
                expected.is_some_and(|node| self.fresh_value(node, candidate.now).is_some());
            if had_value && !overwrite {
                return true;
            }
            match self.store(candidate, expected, guard) {
                Ok(has_replaced) => return has_replaced,
                Err(conflict) => (candidate, expected) = (conflict.candidate, conflict.present),
            }
        }
    }

    pub(in crate::cache) fn update(
        &self,
        key: K,
        hash: u32,
        mut update: impl FnMut(Option<&V>) -> V,
    ) -> V
    where
        V: Clone,
    {
        let (mut node, guard) = (self.new_node(key, None, hash), &reclaim::pin());
        loop {
            let expected = self.table.approach(hash).find(|other| other.key == node.key, guard);
            let value = update(expected.and_then(|old| self.fresh_value(old, self.now())));
            node.set_value(value.clone());
            match self.store(self.candidate(node), expected, guard) {
                Ok(_) => return value,
                Err(conflict) => node = conflict.candidate.node,
            }
        }
    }

    #[inline(always)]
    fn candidate(&self, node: Box<Node<K, V, X>>) -> Candidate<K, V, X> {
        let now = self.now();
        let refusal = node.value().and_then(|value| self.measure(&node, value, now).err());
        Candidate { node, now, refusal }
    }

    /// Stores the candidate if the key's entry is still the `expected` one. Returns whether that
    /// had a fresh value.
    #[inline(always)]
    fn store<'g>(
        &'g self,
        candidate: Candidate<K, V, X>,
        expected: Option<Ref<'g, K, V, X>>,
        guard: &'g Guard,
    ) -> Result<bool, Conflict<'g, K, V, X>> {
        let Candidate { node, now, refusal } = candidate;
        let conflict =
            |node, present| Err(Conflict { candidate: Candidate { node, now, refusal }, present });
        // A load in progress counts as no entry, and is cancelled. It may finish at any moment, so
        // it is not replaced like a value.
        let occupied = |node, present: Ref<'g, K, V, X>| {
            conflict(node, (!self.cancel_load(present, guard)).then_some(present))
        };
        let had_value = expected.is_some_and(|old| self.fresh_value(old, now).is_some());
        let cause = if had_value { RemovalCause::Replaced } else { RemovalCause::Expired };

        if let Some(refusal) = refusal {
            match expected {
                Some(old) if !self.remove_node(old, cause, guard) => return conflict(node, None),
                Some(_) => {}
                None => {
                    if let Some(present) =
                        self.table.find_any(node.hash, |other| other.key == node.key, guard)
                    {
                        return occupied(node, present);
                    }
                }
            }
            self.tell_of(&node, refusal);
            return Ok(had_value);
        }

        let (new, replaced) = match expected {
            None => match self.table.offer(node, |a, b| a.key == b.key, guard) {
                Offer::Inserted(new) => (new, None),
                Offer::Occupied { offered, present } => return occupied(offered, present),
            },
            Some(old) => match self.table.replace(old, node, guard) {
                Ok((new, retired)) => (new, Some((old, retired))),
                Err(node) => return conflict(node, None),
            },
        };
        let mut edit = Edit::new(self, now, guard);
        if let Some((old, retired)) = replaced {
            edit.dismiss(old, retired, cause);
        }
        // SAFETY: this call has just published it.
        unsafe { edit.admit(new, had_value) };
        edit.finish();
        self.expire_some(now, guard);
        if chores_are_due() {
            self.do_chores(true, guard);
        }
        Ok(had_value)
    }
}

impl<K, V, X: Extra> Core<K, V, X> {
    /// Sets the node's weight and deadlines, or says why it cannot be stored. Runs user code.
    #[inline(always)]
    pub(super) fn measure(
        &self,
        node: &Node<K, V, X>,
        value: &V,
        now: Option<u64>,
    ) -> Result<(), RemovalCause> {
        if let Some(measures) = node.extra.measures() {
            let settings = &self.settings;
            // A weight of 0 would let the cache grow without bound.
            let weight =
                settings.weigher.as_ref().map_or(1, |weigher| weigher(&node.key, value).max(1));
            let own =
                settings.time_per_entry.as_ref().and_then(|time| time(&node.key, value)).map(nanos);
            let after = |time: Option<u64>| {
                now.zip(time).map_or(NEVER, |(now, time)| now.saturating_add(time))
            };
            let last_deadline = after(own).min(after(settings.time_to_live));
            let deadline = last_deadline.min(after(settings.time_to_idle));
            measures.weight.store(weight as u64, Relaxed);
            measures.last_deadline.store(last_deadline, Relaxed);
            measures.deadline.store(deadline, Relaxed);
            if now == Some(deadline) {
                return Err(RemovalCause::Expired);
            }
        }
        if self.has_room_for(node) { Ok(()) } else { Err(RemovalCause::Evicted) }
    }

    /// Removes the key's entry if it has a value that is `unwanted`, and reads that value. With
    /// `cancels`, a load in progress is not stored either.
    pub(in crate::cache) fn remove<Q, R>(
        &self,
        (key, hash): (&Q, u32),
        cancels: bool,
        mut unwanted: impl FnMut(&V) -> bool,
        read: impl FnOnce(&V) -> R,
    ) -> Option<R>
    where
        Q: Equivalent<K> + ?Sized,
    {
        let guard = &reclaim::pin();
        loop {
            let node = self.table.find_any(hash, |node| key.equivalent(&node.key), guard)?;
            match node.get().value() {
                None if !cancels || self.cancel_load(node, guard) => return None,
                Some(value) if self.keep_if_fresh(node, false, guard) => {
                    if !unwanted(value) {
                        return None;
                    }
                    if self.remove_node(node, RemovalCause::Removed, guard) {
                        return Some(read(value));
                    }
                }
                _ => {}
            }
        }
    }

    /// Removes the entries that `keep` rejects. With `cancels`, loads in progress go too.
    pub(in crate::cache) fn retain(&self, cancels: bool, mut keep: impl FnMut(&K, &V) -> bool)
    where
        K: Eq,
    {
        self.for_each_node(|node, guard| {
            if node.get().value().is_none() && (!cancels || self.cancel_load(node, guard)) {
                return;
            }
            match self.fresh_value(node, self.now()) {
                Some(value) if keep(&node.get().key, value) => {}
                Some(_) if self.remove_node(node, RemovalCause::Removed, guard) || !cancels => {}
                // An update may have carried the value over into a new entry.
                Some(_) => {
                    _ = self.remove((&node.get().key, node.get().hash), true, |_| true, |_| ())
                }
                None => _ = self.remove_node(node, RemovalCause::Expired, guard),
            }
        });
        self.drop_garbage();
    }

    /// Removes the entry that would be evicted next, and reads it.
    pub(in crate::cache) fn pop<R>(&self, read: impl FnOnce(&K, &V) -> R) -> Option<R> {
        while self.len() > 0 {
            let (guard, now) = (&reclaim::pin(), self.now());
            let mut edit = Edit::new(self, now, guard);
            let node = edit.remove_oldest(None, RemovalCause::Removed);
            edit.finish();
            if let Some(value) = self.fresh_value(node?, now) {
                return Some(read(&node?.get().key, value));
            }
        }
        None
    }

    /// Returns false if another thread removed the node first.
    #[inline(never)]
    pub(super) fn remove_node<'g>(
        &'g self,
        node: Ref<'g, K, V, X>,
        cause: RemovalCause,
        guard: &'g Guard,
    ) -> bool {
        let mut edit = Edit::new(self, None, guard);
        let is_removed = edit.remove(node, cause);
        edit.finish();
        is_removed
    }

    /// Sees to it that a pending node is never filled. Returns false if it has a value.
    #[inline]
    fn cancel_load<'g>(&'g self, node: Ref<'g, K, V, X>, guard: &'g Guard) -> bool {
        if let Some(retired) = self.table.remove_pending(node, guard) {
            let mut edit = Edit::new(self, None, guard);
            edit.dismiss(node, retired, RemovalCause::Removed);
            edit.finish();
        }
        node.get().value().is_none()
    }
}
