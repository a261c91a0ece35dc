//! What others see of one waiter in one queue.

use std::task::Waker;

use crate::reclaim::ignoring_panic;
use crate::sync::{AtomicBox, AtomicU64, Relaxed, per_process};

/// A ticket's times are on the clock of the queue's limiter. Waiters for permits do not use them.
pub(crate) struct Ticket {
    /// This gives the order of arrival. A waiter has the same number in each queue that it is in.
    pub(crate) number: u64,
    pub(crate) cost: u64,
    /// This says whether the waiter counts against `max_waiters`.
    pub(crate) is_counted: bool,
    /// The waiter gives up at this time.
    pub(crate) deadline: u64,
    /// The waiter should next ask at this time, which only guides who is passed over.
    due: AtomicU64,
    /// The waiter was first woken at this time, since it last asked. This is kept apart, so that an
    /// answer from before a change cannot put `due` off again.
    woken_at: AtomicU64,
    waker: AtomicBox<Waker>,
}

impl Ticket {
    /// Returns a number that is higher than those of all the waiters that came before, in any queue.
    pub(crate) fn next_number() -> u64 {
        per_process!(static ISSUED: AtomicU64 = AtomicU64::new(0));
        ISSUED.fetch_add(1, Relaxed)
    }

    /// Makes a ticket that is counted and has no deadline.
    pub(crate) fn new(number: u64, cost: u64) -> Self {
        Self {
            number,
            cost,
            is_counted: true,
            deadline: u64::MAX,
            due: AtomicU64::new(u64::MAX),
            woken_at: AtomicU64::new(u64::MAX),
            waker: AtomicBox::default(),
        }
    }

    /// Stores the waker. Returns true if it is the first or the last one was woken, and then
    /// whatever led to that is visible.
    pub(crate) fn register(&self, waker: &Waker) -> bool {
        self.waker.replace(Some(Box::new(waker.clone()))).is_none()
    }

    /// Drops the waker, so that an old copy of a queue keeps no task alive.
    pub(crate) fn unregister(&self) {
        self.waker.replace(None);
    }

    /// A waker that panics must not keep the caller from waking the other waiters.
    pub(crate) fn wake(&self) {
        if let Some(waker) = self.waker.replace(None) {
            ignoring_panic(|| waker.wake());
        }
    }

    /// Wakes the waiter, which is late from `now` on.
    pub(crate) fn wake_at(&self, now: u64) {
        self.woken_at.fetch_min(now, Relaxed);
        self.wake();
    }

    pub(crate) fn due(&self) -> u64 {
        self.due.load(Relaxed).min(self.woken_at.load(Relaxed))
    }

    /// The waiter is about to ask, so it is late from `now` on unless it gets an answer.
    pub(crate) fn start_asking(&self, now: u64) {
        self.set_due(now);
        self.woken_at.store(u64::MAX, Relaxed);
    }

    pub(crate) fn set_due(&self, time: u64) {
        self.due.store(time, Relaxed);
    }
}
