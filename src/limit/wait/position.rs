//! Where one waiter stands in the queue of each rate limit that it has to pass.

use std::sync::Arc;
use std::task::Waker;

use super::WaitError;
use super::turn::{Peek, Turn, WaitTime};
use crate::clock::Timeline;
use crate::limit::algorithm::Attempt;
use crate::limit::queue::{Ticket, WaitKey, WaitQueue, WaitQueues};
use crate::sync::{AtomicUsize, Relaxed, SeqCst, fence};

/// A waiter may be this many nanoseconds late before others start to pass it over.
const GRACE: u64 = 100_000_000;

/// A limiter shares this with its waiters, which may outlive it.
pub(super) struct WaitState {
    /// This is never less than the number of tickets in the queues.
    pub(super) tickets: AtomicUsize,
    pub(super) queues: WaitQueues,
    pub(super) time: Timeline,
}

impl WaitState {
    /// Says whether the first and the last waiter are both overdue. There may then be none left to
    /// pass the others over, so callers who do not wait ignore the queue.
    pub(super) fn is_abandoned(&self, queue: &WaitQueue) -> bool {
        let ends = queue.ordered.first().zip(queue.ordered.last());
        ends.is_some_and(|(first, last)| is_late(first.due().max(last.due()), self.time.now()))
    }

    pub(super) fn wake_first(&self, queue: &WaitQueue) {
        if let Some(first) = queue.ordered.first() {
            first.wake_at(self.time.now());
        }
    }
}

/// Says whether the grace period that began at `due` is over.
fn is_late(due: u64, now: u64) -> bool {
    due.saturating_add(GRACE) <= now
}

/// This holds one waiter's position with each limit, in the order in which `Engine::line_up` visits
/// them. Dropping it leaves the queues. It is public only so that the sealed `Engine` may name it.
#[expect(missing_debug_implementations, reason = "it cannot be named outside the crate")]
pub struct Positions {
    all: Vec<Position>,
    /// The running call of `line_up` has come to this many limits.
    visited: usize,
    number: u64,
    timeout: u64,
    is_counted: bool,
}

impl Positions {
    /// Joins the queue of each limit that `line_up` visits.
    pub(super) fn join(timeout: u64, line_up: &dyn Fn(&mut Self)) -> Result<Self, WaitError> {
        let (all, number) = (Vec::new(), Ticket::next_number());
        let mut positions = Self { all, visited: 0, number, timeout, is_counted: true };
        line_up(&mut positions);
        // Unmodelled (fence): pairs with the fence in `RateWaiters::after_change` (Q5), but the
        // queues' table fences too.
        fence(SeqCst);
        (positions.all.len() == positions.visited).then_some(positions).ok_or(WaitError::QueueFull)
    }

    /// A composition calls this first, as its waiters count against no limit's `max_waiters`.
    pub(crate) fn ignore_max_waiters(&mut self) {
        self.is_counted = false;
    }

    /// Returns the clock of the first limit, by which the waiter sleeps.
    pub(super) fn time(&self) -> &Timeline {
        &self.all.first().expect("only a limit can deny").state.time
    }

    /// Stores the waker. Returns true the first time, and if the last one has been woken.
    pub(super) fn register(&self, waker: &Waker) -> bool {
        self.all.iter().fold(false, |was_woken, it| it.ticket.register(waker) | was_woken)
    }

    /// Asks each limit for the time until the waiter's turn. Gives the longest, or `None` if some
    /// limit can never admit it.
    pub(super) fn time_to_turn(&mut self, line_up: &dyn Fn(&mut Self)) -> Option<WaitTime> {
        self.visited = 0;
        line_up(self);
        self.all.iter().try_fold(WaitTime::default(), |longest, position| {
            let WaitTime { expected, least } = position.outlook.wait?;
            Some(WaitTime {
                expected: expected.max(longest.expected),
                least: least.max(longest.least),
            })
        })
    }

    /// Puts the waiter in order or aside with each limit (Q7), given that it must `wait` this long.
    /// Gives the time to sleep, or `None` if it has gone back into an order and must ask again.
    pub(super) fn prepare_to_sleep(&mut self, wait: u64) -> Option<u64> {
        let is_alone = self.all.len() == 1;
        let (mut turn, mut next_duty, mut has_rejoined) = (wait, u64::MAX, false);
        for position in &mut self.all {
            let Outlook { now, refill_time, is_in_order, is_first, .. } = position.outlook;
            let own_wait = position.outlook.wait.map_or(wait, |own| own.expected);
            let needs_room = is_alone || own_wait > 0 || wait <= refill_time;
            if needs_room != is_in_order {
                position.edit(|queue| Some(queue.with(&position.ticket, needs_room)));
                has_rejoined |= needs_room;
            }
            // If this limit has room long before the others, the waiter steps aside at that time.
            let is_early = !is_alone && wait.saturating_sub(own_wait) > refill_time;
            position.ticket.set_due(now.saturating_add(if is_early { own_wait } else { wait }));
            if own_wait > 0 && !is_first {
                // The waiter before this one will wake it, so its timer is only for Q6.
                turn = turn.max(own_wait.saturating_add(GRACE));
            } else if own_wait > 0 && is_early {
                next_duty = next_duty.min(own_wait);
            }
            if let Some(since) = position.overdue_since {
                next_duty = next_duty.min(since.saturating_add(GRACE).saturating_sub(now));
            }
        }
        (!has_rejoined).then_some(turn.min(next_duty))
    }

    /// Leaves with the tokens. Overdue waiters are passed over first, as no other may come to do so.
    pub(super) fn leave(self) {
        for position in self.all.iter().filter(|it| it.overdue_since.is_some()) {
            position.pass_over(position.outlook.now.saturating_sub(GRACE));
        }
    }

    /// Returns the position with the limit that `line_up` has come to, unless the waiter is joining.
    pub(super) fn next(&mut self) -> Option<&mut Position> {
        self.visited += 1;
        self.all.get_mut(self.visited - 1)
    }

    /// Joins the queue whose key `is_key` accepts, or else a new one for `key`, unless it is full.
    pub(super) fn add(
        &mut self,
        state: &Arc<WaitState>,
        key: WaitKey,
        is_key: &dyn Fn(&WaitKey) -> bool,
        cost: u64,
        max_waiters: usize,
    ) {
        let now = state.time.now();
        let mut ticket = Ticket::new(self.number, cost);
        (ticket.is_counted, ticket.deadline) = (self.is_counted, now.saturating_add(self.timeout));
        ticket.start_asking(now);
        state.tickets.fetch_add(1, Relaxed);
        // The position is made first, so that its destructor takes the count back after a panic.
        let mut position = Position {
            state: Arc::clone(state),
            key,
            ticket: Arc::new(ticket),
            outlook: Outlook::default(),
            overdue_since: None,
        };
        let join = |queue: &WaitQueue| queue.joined_by(&position.ticket, max_waiters);
        let Some((old, new)) = state.queues.update(&position.key, is_key, join) else { return };
        position.key = new.key;
        if state.is_abandoned(&old) {
            position.pass_over(now.saturating_sub(GRACE));
        }
        self.all.push(position);
    }
}

/// A position is a ticket in one queue. Dropping it leaves the queue.
pub(super) struct Position {
    state: Arc<WaitState>,
    key: WaitKey,
    ticket: Arc<Ticket>,
    outlook: Outlook,
    /// This waiter found the first one overdue at this time, and that is still so.
    overdue_since: Option<u64>,
}

/// An outlook is what a waiter learned when it last asked one limit.
#[derive(Clone, Copy, Default)]
struct Outlook {
    now: u64,
    /// These two are those of the waiter's [`Turn`].
    wait: Option<WaitTime>,
    refill_time: u64,
    is_in_order: bool,
    /// This is true if no waiter in the order arrived before this one.
    is_first: bool,
}

impl Position {
    /// Finds the time until this limit has room for the waiter and for those ahead of it (Q2).
    pub(super) fn ask(&mut self, peek: Peek<'_>) {
        let (ticket, now) = (&self.ticket, self.state.time.now());
        ticket.start_asking(now);
        if let Some(since) = self.overdue_since.take_if(|since| is_late(*since, now)) {
            self.pass_over(since);
        }
        let order = self.state.queues.get(self.key.hash, |key| key.is(&self.key)).ordered;
        let first_due = order.first().filter(|it| it.number < ticket.number).map(|it| it.due());
        let is_overdue = first_due.is_some_and(|due| is_late(due, now));
        self.overdue_since = is_overdue.then(|| self.overdue_since.unwrap_or(now));

        let first_in = first_due.map_or(0, |due| due.saturating_sub(now));
        let ahead = order.cost_before(ticket.number);
        let turn = Turn::new(peek, Attempt::peek(ticket.cost), ahead, first_in);
        self.outlook = Outlook {
            now,
            wait: turn.wait,
            refill_time: turn.refill_time,
            is_in_order: order.contains(ticket),
            is_first: first_due.is_none(),
        };
    }

    /// Moves the first waiters aside, as long as they were due by `time` (Q6).
    fn pass_over(&self, time: u64) {
        let move_first = |queue: &WaitQueue| {
            let first = queue.ordered.first()?;
            (first.number < self.ticket.number && first.due() <= time)
                .then(|| queue.with(first, false))
        };
        while let Some(old) = self.edit(move_first) {
            // It may only have stalled while it asked, and must not sleep on outside the order.
            self.state.wake_first(&old);
        }
    }

    /// Gives the old queue, unless `edit` declined. If the first waiter has left the order, this
    /// wakes the next (Q4).
    fn edit(&self, edit: impl Fn(&WaitQueue) -> Option<WaitQueue>) -> Option<WaitQueue> {
        let (old, new) = self.state.queues.update(&self.key, |key| key.is(&self.key), edit)?;
        if old.ordered.first().is_some_and(|first| !new.ordered.contains(first)) {
            self.state.wake_first(&new);
        }
        Some(old)
    }
}

impl Drop for Position {
    fn drop(&mut self) {
        self.ticket.unregister();
        self.edit(|queue| Some(queue.without(&self.ticket)));
        self.state.tickets.fetch_sub(1, Relaxed);
    }
}
