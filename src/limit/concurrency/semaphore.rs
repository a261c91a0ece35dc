//! One count of places in use, and its waiters.
//!
//! ```text
//! SharedLimit  limit, queues        for each limiter
//! PermitCount  in_flight, waiters   for each key
//! WaitQueue    ordered: asleep      aside: called, with room set aside
//! ```
//!
//! Rules:
//! - **M1** Only a CAS on `in_flight` admits, and only within the limit. The limit is read again
//!   after the CAS, which is undone if that has been lowered.
//! - **M2** A caller that is not queued leaves room for everyone who is.
//! - **M3** Waiters are called in order, each when there is room for it beside those in flight and
//!   those called before. A called waiter takes its places itself. If they are gone it goes back
//!   to its old position.
//! - **M4** Whoever frees places or edits the queue then fences, and calls those who fit. So does
//!   whoever changes the limit, who also wakes those whose cost is now above it.
//!
//! Races:
//! - *A permit is dropped as a waiter joins.* By M4, one of the two sees the other and calls the
//!   waiter.
//! - *A called waiter is cancelled.* It held nothing. Its leaving calls the next.
//! - *A called waiter has taken its places and is still queued.* They count twice for that moment,
//!   so another caller may be refused. Its leaving calls those who fit.
//! - *A caller checks the old limit, the limit falls, and the count returns to what it read.* Its
//!   CAS succeeds, and the second reading of M1 undoes it.

use std::sync::Arc;

use crate::limit::queue::{Ticket, WaitKey, WaitQueue, WaitQueues};
use crate::sync::{
    AtomicU64, AtomicUsize, Backoff, MODEL, OnceBox, Relaxed, SeqCst, fence, fence_after_update,
};

/// The keys of one limiter share this.
pub(super) struct SharedLimit {
    limit: AtomicU64,
    max_waiters: AtomicUsize,
    /// The first caller that has to wait makes these.
    queues: OnceBox<WaitQueues>,
}

impl SharedLimit {
    pub(super) fn new(limit: u64) -> Self {
        let (limit, max_waiters) = (AtomicU64::new(limit), AtomicUsize::new(usize::MAX));
        Self { limit, max_waiters, queues: OnceBox::default() }
    }

    #[inline]
    pub(super) fn limit(&self) -> u64 {
        // Unmodelled (SeqCst): see `fence_after_update`.
        self.limit.load(SeqCst)
    }

    /// Returns true if there are waiters. The caller must then call those who fit on each count.
    #[must_use]
    pub(super) fn set_limit(&self, limit: u64) -> bool {
        self.limit.store(limit, Relaxed);
        fence(SeqCst);
        let queues = self.queues.get().map(WaitQueues::all).unwrap_or_default();
        for list in queues.iter().flat_map(|queue| [&queue.ordered, &queue.aside]) {
            list.select(|run| run.largest_cost > limit).for_each(Ticket::wake);
        }
        !queues.is_empty()
    }

    pub(super) fn set_max_waiters(&self, max_waiters: usize) {
        self.max_waiters.store(max_waiters, Relaxed);
    }
}

/// A count's address names its queue, so it must not move while it has waiters.
pub(super) struct PermitCount {
    in_flight: AtomicU64,
    /// This is never less than the number of tickets in the queue.
    waiters: AtomicUsize,
}

impl PermitCount {
    #[inline]
    pub(super) fn new(in_flight: u64) -> Self {
        Self { in_flight: AtomicU64::new(in_flight), waiters: AtomicUsize::new(0) }
    }

    pub(super) fn in_flight(&self) -> u64 {
        self.in_flight.load(Relaxed)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Semaphore<'a> {
    pub(super) cap: &'a SharedLimit,
    pub(super) usage: &'a PermitCount,
}

impl Semaphore<'_> {
    /// Says how much a caller that is not queued could take.
    pub(super) fn available(self) -> u64 {
        let queued = self.queued_cost();
        self.cap.limit().saturating_sub(queued).saturating_sub(self.usage.in_flight())
    }

    #[inline]
    pub(super) fn try_take(self, cost: u64) -> bool {
        self.take(cost, self.queued_cost())
    }

    #[inline]
    pub(super) fn release(self, cost: u64) {
        // Unmodelled (SeqCst): see `fence_after_update`. Releases the holder's work to `take`.
        self.usage.in_flight.fetch_sub(cost, SeqCst);
        fence_after_update();
        self.call_any_waiters();
    }

    /// The caller has made room, and has then fenced (M4).
    #[inline]
    pub(super) fn call_any_waiters(self) {
        if self.has_waiters() {
            self.call_waiters();
        }
    }

    /// Queues a waiter, unless the queue is full. `leave` must follow.
    pub(super) fn join(self, cost: u64) -> Option<Arc<Ticket>> {
        let ticket = Arc::new(Ticket::new(Ticket::next_number(), cost));
        self.usage.waiters.fetch_add(1, Relaxed);
        let max_waiters = self.cap.max_waiters.load(Relaxed);
        if self.edit(|queue| queue.joined_by(&ticket, max_waiters)).is_none() {
            self.usage.waiters.fetch_sub(1, Relaxed);
            return None;
        }
        Some(ticket)
    }

    /// Takes a queued waiter's places, if it has been called (M3).
    pub(super) fn take_turn(self, ticket: &Arc<Ticket>) -> bool {
        loop {
            // Unmodelled (fence): this is M4's, but the queues' table fences too.
            fence(SeqCst);
            self.call_waiters();
            if !self.queue().aside.contains(ticket) {
                return false;
            }
            if self.take(ticket.cost, 0) {
                return true;
            }
            self.edit(|queue| Some(queue.with(ticket, true)));
        }
    }

    pub(super) fn leave(self, ticket: &Ticket) {
        self.edit(|queue| Some(queue.without(ticket)));
        self.usage.waiters.fetch_sub(1, Relaxed);
        // Unmodelled (fence): this is M4's, but the queues' table fences too.
        fence(SeqCst);
        self.call_waiters();
        ticket.unregister();
    }

    /// Takes the places if that leaves room for the cost that is `ahead` (M1).
    #[inline]
    fn take(self, cost: u64, ahead: u64) -> bool {
        let (in_flight, mut backoff) = (&self.usage.in_flight, Backoff::default());
        let room = self.cap.limit().saturating_sub(ahead);
        let total = loop {
            let current = in_flight.load(Relaxed);
            let Some(total) = current.checked_add(cost).filter(|&total| total <= room) else {
                return false;
            };
            // Unmodelled (SeqCst): see `fence_after_update`. Pairs with `release`.
            if in_flight.compare_exchange(current, total, SeqCst, Relaxed).is_ok() {
                break total;
            }
            backoff.pause();
        };
        // Unmodelled (fence): a limit that was lowered before the CAS is seen. loom has no real
        // time to tell that by.
        fence_after_update();
        let is_within_limit = total <= self.cap.limit();
        if !is_within_limit {
            self.release(cost);
        }
        is_within_limit
    }

    /// Calls the first waiters, as long as there is room for them (M3).
    #[cold]
    fn call_waiters(self) {
        let call_first = |queue: &WaitQueue| {
            let first = queue.ordered.first()?;
            // Unmodelled (SeqCst): see `fence_after_update`.
            let in_use =
                self.usage.in_flight.load(SeqCst).saturating_add(queue.aside.summary().cost);
            (first.cost <= self.cap.limit().saturating_sub(in_use))
                .then(|| queue.with(first, false))
        };
        while let Some(old) = self.edit(call_first) {
            old.ordered.first().expect("it was called").wake();
        }
    }

    #[inline]
    fn has_waiters(self) -> bool {
        // Unmodelled (SeqCst): see `fence_after_update`.
        self.usage.waiters.load(SeqCst) > 0
    }

    #[inline]
    fn queued_cost(self) -> u64 {
        if self.has_waiters() { self.cost_of_queue() } else { 0 }
    }

    #[cold]
    fn cost_of_queue(self) -> u64 {
        let queue = self.queue();
        queue.ordered.summary().cost.saturating_add(queue.aside.summary().cost)
    }

    fn queue(self) -> WaitQueue {
        self.cap.queues.get().map(|queues| queues.get(self.id(), |_| true)).unwrap_or_default()
    }

    /// Gives the old queue, unless `edit` declined.
    fn edit(self, edit: impl Fn(&WaitQueue) -> Option<WaitQueue>) -> Option<WaitQueue> {
        let key = WaitKey { hash: self.id(), value: None };
        let queues = self.cap.queues.get_or_init(WaitQueues::default);
        queues.update(&key, |_| true, edit).map(|(old, _)| old)
    }

    /// An odd factor keeps addresses apart, and spreads them over the table. A model needs the same
    /// place in every execution, so there they are not spread.
    fn id(self) -> u64 {
        let address = std::ptr::from_ref(self.usage).addr() as u64;
        if MODEL { address } else { address.wrapping_mul(0x9E37_79B9_7F4A_7C15) }
    }
}
