//! The waiters of one rate limiter, as the limiter sees them.

use std::marker::PhantomData;
use std::sync::Arc;

use super::position::{Positions, WaitState};
use super::turn::{Peek, Turn};
use crate::AsKey;
use crate::clock::{Timeline, nanos};
use crate::limit::algorithm::Attempt;
use crate::limit::decision::DecisionParts;
use crate::limit::queue::{Ticket, TicketSummary, WaitKey, WaitQueue, WaitQueues};
use crate::limit::stats::DecisionCounts;
use crate::limit::{Decision, Quota};
use crate::sync::{AtomicUsize, OnceBox, Relaxed, SeqCst, fence};

pub(crate) struct RateWaiters<K = ()> {
    /// The first caller that has to wait makes this.
    state: OnceBox<Arc<WaitState>>,
    time: Timeline,
    max_waiters: usize,
    keys: PhantomData<fn(&K)>,
}

impl<K> RateWaiters<K> {
    pub(crate) fn new(time: Timeline, max_waiters: Option<usize>) -> Self {
        let max_waiters = max_waiters.unwrap_or(usize::MAX);
        Self { state: OnceBox::default(), time, max_waiters, keys: PhantomData }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.in_use().is_none()
    }

    #[inline]
    fn in_use(&self) -> Option<&WaitState> {
        self.state.get().map(Arc::as_ref).filter(|state| state.tickets.load(Relaxed) > 0)
    }

    fn after_change(&self) -> Option<&WaitState> {
        // Pairs with the fence in `Positions::join` (Q5).
        fence(SeqCst);
        self.in_use()
    }
}

impl<K: Send + Sync + 'static> RateWaiters<K> {
    /// Returns a denial, and counts it, if the request would take room that the key's waiters need
    /// (Q2).
    #[cold]
    #[inline(never)]
    pub(in crate::limit) fn hold_back<Q: AsKey<K> + ?Sized>(
        &self,
        hash: u64,
        key: &Q,
        attempt: Attempt,
        peek: Peek<'_>,
        counts: &DecisionCounts,
    ) -> Option<DecisionParts> {
        let state = self.in_use().filter(|_| !attempt.is_turn())?;
        let queue = state.queues.get(hash, Self::matcher(key));
        let first = queue.ordered.first().filter(|_| !state.is_abandoned(&queue))?;
        let first_in = first.due().saturating_sub(state.time.now());
        // This dry run starts a lockout if the request is over the limit by itself.
        let turn = Turn::new(peek, attempt.dry_run(), queue.ordered.summary().cost, first_in);
        let own_wait = turn.alone.retry_after().map_or(0, nanos);
        let denial = match turn.wait.map(|wait| wait.least) {
            Some(0) => return None,
            Some(wait) => turn.alone.delayed(wait - own_wait, attempt.cost),
            None => turn.alone,
        };
        counts.count(attempt, &denial);
        Some(denial.into())
    }

    /// Gives a new waiter a position in the key's queue, or tells a queued one when its turn is.
    pub(crate) fn line_up<Q: AsKey<K> + ?Sized>(
        &self,
        hash: u64,
        key: &Q,
        cost: u64,
        positions: &mut Positions,
        peek: Peek<'_>,
    ) {
        if let Some(position) = positions.next() {
            return position.ask(peek);
        }
        let state = self.state.get_or_init(|| {
            let (tickets, queues) = (AtomicUsize::new(0), WaitQueues::default());
            Arc::new(WaitState { tickets, queues, time: self.time.clone() })
        });
        let owned = WaitKey { hash, value: Some(Arc::new(key.to_key())) };
        positions.add(state, owned, &Self::matcher(key), cost, self.max_waiters);
    }

    /// Call this after tokens have come back to the key.
    pub(crate) fn wake_next<Q: AsKey<K> + ?Sized>(&self, hash: u64, key: &Q) {
        if let Some(state) = self.after_change() {
            state.wake_first(&state.queues.get(hash, Self::matcher(key)));
        }
    }

    /// Call this after any other change to the key.
    pub(crate) fn wake_key<Q: AsKey<K> + ?Sized>(&self, hash: u64, key: &Q, peek: Peek<'_>) {
        if let Some(state) = self.after_change() {
            wake_after_change(state, &state.queues.get(hash, Self::matcher(key)), peek);
        }
    }

    /// Call this after a change to every key.
    pub(crate) fn wake_all(&self, peek: &dyn Fn(&K, Attempt) -> (Decision, Quota)) {
        let Some(state) = self.after_change() else { return };
        for queue in state.queues.all() {
            let key = Self::typed(&queue.key).expect("`line_up` stores a `K`");
            wake_after_change(state, &queue, &|attempt| peek(key, attempt));
        }
    }

    fn matcher<Q: AsKey<K> + ?Sized>(key: &Q) -> impl Fn(&WaitKey) -> bool {
        |stored| Self::typed(stored).is_some_and(|stored| key.equivalent(stored))
    }

    fn typed(key: &WaitKey) -> Option<&K> {
        key.value.as_ref()?.downcast_ref()
    }
}

/// Wakes the first waiter, whose timer may now be wrong, and any other whose wait is over because
/// it can pass or because it no longer can (Q4).
fn wake_after_change(state: &WaitState, queue: &WaitQueue, peek: Peek<'_>) {
    state.wake_first(queue);
    let now = state.time.now();
    let turn_of =
        |cost, number| Turn::new(peek, Attempt::peek(cost), queue.ordered.cost_before(number), 0);
    let can_pass = |ticket: &&Ticket| {
        turn_of(ticket.cost, ticket.number).wait.is_some_and(|wait| wait.least == 0)
    };
    // No waiter in a run waits longer than its largest cost would at its end. On a window that
    // holds only to within the refill time.
    let may_fail = |run: TicketSummary| {
        let turn = turn_of(run.largest_cost, run.last_number);
        let slack = if run.first_number < run.last_number { turn.refill_time } else { 0 };
        let latest = now.saturating_add(slack);
        turn.wait.is_none_or(|wait| latest.saturating_add(wait.least) > run.earliest_deadline)
    };
    let passing = queue.ordered.select(|_| true).take_while(can_pass);
    let failing = queue.ordered.select(may_fail).chain(queue.aside.select(may_fail));
    passing.chain(failing).for_each(|ticket| ticket.wake_at(now));
}
