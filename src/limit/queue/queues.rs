//! The queue of each key that has waiters. Other keys take no memory.

use std::any::Any;
use std::sync::Arc;

use super::list::WaitList;
use super::peak::Peak;
use super::ticket::Ticket;
use crate::sync::maintenance_is_due;
use crate::table::{Guard, Table, top_half};

/// A key of any type, so that a waiter's type need not name it.
#[derive(Clone)]
pub(crate) struct WaitKey {
    pub(crate) hash: u64,
    /// `None` where the hash alone tells keys apart.
    pub(crate) value: Option<Arc<dyn Any + Send + Sync>>,
}

impl WaitKey {
    /// Whether one is a clone of the other. A queue keeps one key for as long as it has tickets.
    pub(crate) fn is(&self, other: &Self) -> bool {
        let address = |key: &Self| key.value.as_ref().map(|value| Arc::as_ptr(value).addr());
        self.hash == other.hash && address(self) == address(other)
    }
}

/// An immutable value. A ticket is in at most one of the lists.
#[derive(Clone, Default)]
pub(crate) struct WaitQueue {
    pub(crate) ordered: WaitList,
    pub(crate) aside: WaitList,
}

impl WaitQueue {
    fn is_empty(&self) -> bool {
        self.ordered.is_empty() && self.aside.is_empty()
    }

    /// How many tickets count against `max_waiters`.
    pub(crate) fn counted(&self) -> usize {
        self.ordered.counted() + self.aside.counted()
    }

    /// Adds the ticket to one list, or moves it there.
    pub(crate) fn with(&self, ticket: &Arc<Ticket>, in_order: bool) -> Self {
        let mut queue = self.without(ticket);
        let list = if in_order { &mut queue.ordered } else { &mut queue.aside };
        *list = list.with(ticket);
        queue
    }

    pub(crate) fn without(&self, ticket: &Ticket) -> Self {
        Self { ordered: self.ordered.without(ticket), aside: self.aside.without(ticket) }
    }

    pub(crate) fn tickets(&self) -> impl Iterator<Item = &Arc<Ticket>> {
        self.ordered.iter().chain(self.aside.iter())
    }
}

/// What [`WaitQueues::update`] did.
pub(crate) struct QueueEdit {
    pub(crate) key: WaitKey,
    pub(crate) old: WaitQueue,
    pub(crate) new: WaitQueue,
}

type KeyedQueue = (WaitKey, WaitQueue);

#[derive(Default)]
pub(crate) struct WaitQueues {
    /// No queue in it is empty.
    table: Table<KeyedQueue>,
    peak: Peak,
}

impl WaitQueues {
    pub(crate) fn get(&self, hash: u64, is_key: impl Fn(&WaitKey) -> bool) -> WaitQueue {
        if maintenance_is_due() {
            self.table.maintain();
        }
        self.find(hash, &is_key).map(|entry| entry.1.clone()).unwrap_or_default()
    }

    /// Replaces a queue with what `edit` makes of it, if anything. A new queue gets `key`.
    pub(crate) fn update(
        &self,
        key: &WaitKey,
        is_key: impl Fn(&WaitKey) -> bool,
        edit: impl Fn(&WaitQueue) -> Option<WaitQueue>,
    ) -> Option<QueueEdit> {
        loop {
            let entry = self.find(key.hash, &is_key);
            let (key, old) =
                entry.as_deref().cloned().unwrap_or((key.clone(), WaitQueue::default()));
            let new = edit(&old)?;
            if self.swap(entry.as_ref(), &key, &new, &is_key) {
                drop(entry);
                self.peak.trim_if_fallen(self.table.len(), &self.table);
                return Some(QueueEdit { key, old, new });
            }
        }
    }

    /// The result has every queue that is there throughout the call.
    pub(crate) fn all(&self) -> Vec<KeyedQueue> {
        let mut all = Vec::new();
        self.table
            .for_each(|one, other| one.0.is(&other.0), |entry| all.push(KeyedQueue::clone(&entry)));
        all
    }

    fn find(&self, hash: u64, is_key: &dyn Fn(&WaitKey) -> bool) -> Option<Guard<'_, KeyedQueue>> {
        self.table.find(top_half(hash), |(key, _)| key.hash == hash && is_key(key))
    }

    /// Returns false if the key's queue is no longer `old`.
    fn swap(
        &self,
        old: Option<&Guard<'_, KeyedQueue>>,
        key: &WaitKey,
        new: &WaitQueue,
        is_key: &dyn Fn(&WaitKey) -> bool,
    ) -> bool {
        let same_key = |_: &_, other: &KeyedQueue| other.0.hash == key.hash && is_key(&other.0);
        match (old, (!new.is_empty()).then(|| (key.clone(), new.clone()))) {
            (Some(old), Some(new)) => self.table.replace(old.node(), new).is_ok(),
            (Some(old), None) => self.table.remove(old.node()),
            (None, Some(new)) => self.table.insert(top_half(key.hash), new, same_key).is_ok(),
            (None, None) => true,
        }
    }
}
