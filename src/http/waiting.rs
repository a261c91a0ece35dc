//! Letting a request wait for its rules' room, instead of refusing it.
//!
//! Requests queue by the budget that denies them, and only the first in a queue asks again, so the
//! work does not grow with the number that wait. They ask with a peek, which counts no denial and
//! starts no lockout. A request that is dropped has taken nothing.

use std::hash::RandomState;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::rules::{CheckError, ClientKey, Mode, Verdict};
use crate::{KeyedConcurrencyLimiter, Permit};

/// A request sleeps this long after a denial that gives no time, or a lost race.
const SHORTEST_SLEEP: Duration = Duration::from_millis(10);
/// A reload, a refund or a reset can bring room early.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const MOST_QUEUES: usize = 100_000;

/// A budget is known by its rule's index and its key.
type BudgetId = (usize, ClientKey);

pub(super) struct Waiting {
    max_wait: Duration,
    /// Each request in a queue holds one of these permits.
    members: KeyedConcurrencyLimiter<BudgetId, RandomState>,
    /// Each queue has one of these permits, which its members get in order.
    fronts: KeyedConcurrencyLimiter<BudgetId, RandomState>,
}

impl Waiting {
    pub(super) fn new(max_wait: Duration, max_waiters: usize) -> Self {
        let each =
            |limit| KeyedConcurrencyLimiter::with_hasher(limit, MOST_QUEUES, RandomState::new());
        Self { max_wait, members: each(max_waiters as u64), fronts: each(1) }
    }

    pub(super) async fn decide(&self, undecided: Verdict) -> Result<Verdict, CheckError> {
        let start = Instant::now();
        let mut front: Option<(BudgetId, [Permit; 2])> = None;
        loop {
            let peeked = undecided.clone().decide_later(Mode::Peek).await?;
            let left = self.max_wait.saturating_sub(start.elapsed());
            // Room is first for those who have waited for it.
            let behind = || Some((self.queue_ahead(&undecided)?, Duration::ZERO));
            let obstacle = denial(&peeked).or_else(|| behind().filter(|_| front.is_none()));
            let Some((queue, wait)) = obstacle else {
                let verdict = undecided.clone().decide_later(Mode::Take).await?;
                if verdict.is_allowed() || left.is_zero() {
                    return Ok(verdict);
                }
                sleep(SHORTEST_SLEEP.min(left)).await;
                continue;
            };
            if wait > left || wait == Duration::MAX {
                break;
            }
            if front.as_ref().is_some_and(|(ours, _)| *ours == queue) {
                sleep(wait.min(LONGEST_SLEEP)).await;
                continue;
            }
            // Those behind must not wait for a limit that only this request is over.
            drop(front.take());
            let Some(permits) = self.reach_front(&queue, left).await else { break };
            front = Some((queue, permits));
        }
        undecided.decide_later(Mode::Take).await
    }

    fn queue_ahead(&self, undecided: &Verdict) -> Option<BudgetId> {
        let mut queues = undecided.answers.0.iter().map(|it| (it.found.rule, it.found.key));
        queues.find(|queue| self.members.in_flight(queue) > 0)
    }

    async fn reach_front(&self, queue: &BudgetId, within: Duration) -> Option<[Permit; 2]> {
        let member = self.members.try_acquire(queue)?;
        Some([member, timeout(within, self.fronts.acquire_async(queue)).await.ok()?.ok()?])
    }
}

/// Gives the budget that denies, and how long to wait for it.
fn denial(verdict: &Verdict) -> Option<(BudgetId, Duration)> {
    let denial = verdict.binding().filter(|outcome| !outcome.decision.is_allowed())?;
    let wait = match denial.decision.retry_after() {
        Some(_) if denial.is_in_flight() => SHORTEST_SLEEP,
        wait => wait.unwrap_or(Duration::MAX),
    };
    Some(((denial.answer.found.rule, denial.answer.found.key), wait))
}
