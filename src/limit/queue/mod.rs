//! The queues in which callers wait, for tokens or for permits.
//!
//! ```text
//! WaitQueues ─ key ─ WaitQueue ┬ ordered:  a WaitList of Tickets
//!                              └ aside:    another, of those that are out of the order
//! ```
//!
//! A queue is an immutable value, and one CAS replaces it. What the two lists mean for tokens is in
//! [`wait`](super::wait), and for permits in `concurrency/semaphore.rs`.

mod list;
mod peak;
mod ticket;

use std::any::Any;
use std::sync::Arc;

pub(crate) use list::TicketSummary;
use list::WaitList;
pub(crate) use peak::Peak;
pub(crate) use ticket::Ticket;

use crate::sync::maintenance_is_due;
use crate::table::{Table, top_half};

/// This holds a key of any type, so that a waiter's type need not name it.
#[derive(Clone, Default)]
pub(crate) struct WaitKey {
    pub(crate) hash: u64,
    /// This is `None` where the hash alone tells keys apart.
    pub(crate) value: Option<Arc<dyn Any + Send + Sync>>,
}

impl WaitKey {
    /// Says whether one is a clone of the other. A queue keeps one key as long as it has tickets.
    pub(crate) fn is(&self, other: &Self) -> bool {
        let address = |key: &Self| key.value.as_ref().map(|value| Arc::as_ptr(value).addr());
        self.hash == other.hash && address(self) == address(other)
    }
}

/// A queue has each of one key's tickets in one of its lists.
#[derive(Clone, Default)]
pub(crate) struct WaitQueue {
    pub(crate) key: WaitKey,
    pub(crate) ordered: WaitList,
    pub(crate) aside: WaitList,
}

impl WaitQueue {
    /// Adds the ticket to the order, unless it counts against `max_waiters` and there is no room.
    pub(crate) fn joined_by(&self, ticket: &Arc<Ticket>, max_waiters: usize) -> Option<Self> {
        let counted = self.ordered.summary().counted + self.aside.summary().counted;
        (!ticket.is_counted || counted < max_waiters).then(|| self.with(ticket, true))
    }

    /// Adds the ticket to one list, or moves it there.
    pub(crate) fn with(&self, ticket: &Arc<Ticket>, in_order: bool) -> Self {
        let mut queue = self.without(ticket);
        let list = if in_order { &mut queue.ordered } else { &mut queue.aside };
        *list = list.with(ticket);
        queue
    }

    pub(crate) fn without(&self, ticket: &Ticket) -> Self {
        let (ordered, aside) = (self.ordered.without(ticket), self.aside.without(ticket));
        Self { key: self.key.clone(), ordered, aside }
    }
}

/// This holds the queue of each key that has waiters. Other keys take no memory.
#[derive(Default)]
pub(crate) struct WaitQueues {
    table: Table<WaitQueue>,
    peak: Peak,
}

impl WaitQueues {
    pub(crate) fn get(&self, hash: u64, is_key: impl Fn(&WaitKey) -> bool) -> WaitQueue {
        if maintenance_is_due() {
            self.table.maintain();
        }
        let found = self.table.find(top_half(hash), |it| it.key.hash == hash && is_key(&it.key));
        found.as_deref().cloned().unwrap_or_default()
    }

    /// Replaces a queue with what `edit` makes of it, if anything, and returns the old and the new.
    /// If `is_key` accepts no queue's key, `edit` is given an empty queue with `key`.
    pub(crate) fn update(
        &self,
        key: &WaitKey,
        is_key: impl Fn(&WaitKey) -> bool,
        edit: impl Fn(&WaitQueue) -> Option<WaitQueue>,
    ) -> Option<(WaitQueue, WaitQueue)> {
        let (table, hash) = (&self.table, top_half(key.hash));
        let has_key = |queue: &WaitQueue| queue.key.hash == key.hash && is_key(&queue.key);
        let empty = WaitQueue { key: key.clone(), ..WaitQueue::default() };
        loop {
            let found = table.find(hash, has_key);
            let old = found.as_deref().unwrap_or(&empty).clone();
            let new = edit(&old)?;
            let is_replaced = match (found, new.ordered.is_empty() && new.aside.is_empty()) {
                (Some(found), false) => table.replace(found.node(), new.clone()).is_ok(),
                (Some(found), true) => table.remove(found.node()),
                (None, false) => table.insert(hash, new.clone(), |_, it| has_key(it)).is_ok(),
                (None, true) => true,
            };
            if is_replaced {
                self.peak.trim_if_fallen(table.len(), table);
                return Some((old, new));
            }
        }
    }

    /// The result has every queue that is there throughout the call.
    pub(crate) fn all(&self) -> Vec<WaitQueue> {
        let mut all = Vec::new();
        self.table.for_each(|one, other| one.key.is(&other.key), |it| all.push((*it).clone()));
        all
    }
}
