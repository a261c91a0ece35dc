//! When a request can pass, if others are to pass before it.
//!
//! This is worked out from peeks, so the algorithms know nothing of queues.

use crate::clock::nanos;
use crate::limit::algorithm::Attempt;
use crate::limit::calendar::DAY;
use crate::limit::{Algorithm, Decision, Quota};

/// This gives a limiter's answer to a dry run for one key, as if nobody waited, and its quota.
pub(crate) type Peek<'a> = &'a dyn Fn(Attempt) -> (Decision, Quota);

/// A turn says when one limiter can admit one request.
pub(super) struct Turn {
    /// This would be the answer if nobody were ahead.
    pub(super) alone: Decision,
    /// This is `None` if the request can never pass.
    pub(super) wait: Option<WaitTime>,
    /// A drained limiter needs this many nanoseconds to make room for the request.
    pub(super) refill_time: u64,
}

/// These are the nanoseconds until there is room for a request and for those ahead of it. On a
/// bucket both are exact. On a window, the true wait depends on how the costs fit into it.
#[derive(Clone, Copy, Default)]
pub(super) struct WaitTime {
    pub(super) expected: u64,
    /// This decides whether a deadline is out of reach. It is zero only if `expected` is.
    pub(super) least: u64,
}

impl Turn {
    /// `attempt` is a dry run. `ahead` is the cost that goes first, and `first_in` is the time until
    /// the first of those requests is due. Whoever has to wait at all goes after that one.
    pub(super) fn new(peek: Peek<'_>, attempt: Attempt, ahead: u64, first_in: u64) -> Self {
        let ((alone, quota), cost) = (peek(attempt), attempt.cost);
        let period = nanos(quota.period());
        // A sliding counter admits a cost in parts up to a period sooner than it would in one piece.
        let (refill_time, error) = match alone.algorithm() {
            Algorithm::TokenBucket | Algorithm::LeakyBucket => (time_for(cost, quota), 0),
            Algorithm::SlidingCounter => (period.saturating_mul(2), period),
            _ => (period, 0),
        };
        let wait = wait_of(alone).map(|own| {
            let queued = match alone.algorithm() {
                _ if ahead == 0 || cost == 0 => own,
                Algorithm::LeakyBucket => own.saturating_add(time_for(ahead, quota)),
                _ => time_to_admit(ahead.saturating_add(cost), peek, alone, quota),
            };
            let floor = if queued == 0 { own } else { own.max(first_in).max(1) };
            WaitTime { expected: queued.max(floor), least: queued.saturating_sub(error).max(floor) }
        });
        Self { alone, wait, refill_time }
    }
}

/// Returns the time in which a token bucket or a window admits `total`, in any number of requests.
fn time_to_admit(total: u64, peek: Peek<'_>, alone: Decision, quota: Quota) -> u64 {
    // A peek can only say "never" here if the quota has just changed, which wakes the waiters.
    let wait_for = |cost| wait_of(peek(Attempt::peek(cost)).0).unwrap_or(1);
    let capacity = quota.burst().max(1);
    if total <= capacity {
        return wait_for(total);
    }
    if alone.algorithm() == Algorithm::TokenBucket {
        return wait_for(capacity).saturating_add(time_for(total - capacity, quota));
    }
    let (periods, rest) = ((total - 1) / capacity, (total - 1) % capacity + 1);
    let shortest_period = if quota.is_monthly() { 28 * DAY } else { nanos(quota.period()) };
    let wait = wait_for(rest);
    // If the rest can pass in the midst of a window, the first of the periods is a short one.
    let is_midway = wait == 0 || alone.is_locked_out();
    let (start, periods) = match alone.algorithm() {
        Algorithm::FixedWindow | Algorithm::FirstHitWindow if is_midway => {
            (wait_for(capacity), periods - 1)
        }
        Algorithm::SlidingCounter if is_midway => (wait, periods - 1),
        _ => (wait, periods),
    };
    start.saturating_add(shortest_period.saturating_mul(periods)).max(1)
}

/// Returns the nanoseconds in which a bucket gains this many tokens.
fn time_for(tokens: u64, quota: Quota) -> u64 {
    let time = u128::from(tokens) * u128::from(nanos(quota.period()));
    time.div_ceil(quota.count().max(1).into()).try_into().unwrap_or(u64::MAX)
}

fn wait_of(decision: Decision) -> Option<u64> {
    if decision.is_allowed() { Some(0) } else { decision.retry_after().map(nanos) }
}
