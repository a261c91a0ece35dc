//! This process's waiters. Those of one key ask Redis one at a time, in order of arrival.
//!
//! A waiter books nothing: it sleeps until its cost would pass, and asks again. So one that gives up
//! wastes no quota, and one that wakes late keeps the algorithm's pace.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::denials::LONGEST_MEMORY;
use super::rate::SharedLimiter;
use crate::WaitError;
use crate::clock::nanos;
use crate::limit::wait_within;
use crate::redis::error::KeyError;
use crate::redis::key::SharedKey;
use crate::redis::script::Operation;

pub(super) struct KeyQueue {
    /// This has one permit, which tokio hands out in order.
    front: Semaphore,
    /// This has a permit for each waiter that may still join.
    room: Semaphore,
    /// This sums the waiters' costs.
    tokens: AtomicU64,
}

/// The amount is in the count for as long as this lives.
struct Counted<'a>(&'a AtomicU64, u64);

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

impl SharedLimiter {
    /// Waits for one token.
    ///
    /// # Errors
    /// As for [`try_acquire`](Self::try_acquire).
    pub async fn acquire<K>(
        &self,
        key: impl SharedKey<K>,
    ) -> Result<Result<(), WaitError>, KeyError> {
        self.acquire_within(key, 1, Duration::MAX).await
    }

    /// Waits for `cost` tokens, unless they would come after `timeout`. A key's waiters go in order
    /// of arrival within a process, and race with other processes. They start no lockout.
    ///
    /// # Errors
    /// As for [`try_acquire`](Self::try_acquire).
    pub async fn acquire_within<K>(
        &self,
        key: impl SharedKey<K>,
        cost: u64,
        timeout: Duration,
    ) -> Result<Result<(), WaitError>, KeyError> {
        let (limit, claim) = (&self.limit, self.claim(key).cost(cost));
        let (key, time) = (claim.key, &limit.keys.store.time);
        let ask = |operation| self.decide(claim, operation);
        let deadline = time.now().saturating_add(nanos(timeout));
        let time_left = || deadline.saturating_sub(time.now());

        // A newcomer goes ahead only if that leaves enough for those who wait.
        let wanted = limit.queues.read(&key, |queue| queue.tokens.load(Relaxed)).unwrap_or(0);
        let is_first = wanted == 0 || cost == 0;
        let peeked = if is_first { None } else { Some(ask(Operation::Peek).await?) };
        let decision = match peeked.filter(|it| it.remaining() < wanted.saturating_add(cost)) {
            Some(peeked) => peeked,
            None => match ask(Operation::Wait).await? {
                decision if decision.is_allowed() => return Ok(Ok(())),
                denial => denial,
            },
        };
        if let Err(error) = wait_within(decision, time_left()) {
            return Ok(Err(error));
        }

        let new_queue = || {
            let room = Semaphore::new(limit.max_waiters.min(Semaphore::MAX_PERMITS));
            Arc::new(KeyQueue { front: Semaphore::new(1), room, tokens: AtomicU64::new(0) })
        };
        let queue = limit.queues.update(key, |queue| queue.cloned().unwrap_or_else(new_queue));
        let Ok(_room) = queue.room.try_acquire() else { return Ok(Err(WaitError::QueueFull)) };
        queue.tokens.fetch_add(cost, Relaxed);
        let _counted = Counted(&queue.tokens, cost);

        let interval =
            |wait: u64| time.poll_interval(Duration::from_nanos(wait.min(LONGEST_MEMORY)));
        let mut front = pin!(queue.front.acquire());
        let _front = loop {
            match tokio::time::timeout(interval(time_left()), &mut front).await {
                Ok(front) => break front,
                Err(_) if time_left() == 0 => return Ok(Err(WaitError::Deadline)),
                Err(_) => {}
            }
        };
        loop {
            let asked = time.now();
            let wait = match wait_within(ask(Operation::Wait).await?, time_left()) {
                Ok(Some(wait)) => wait,
                over => return Ok(over.map(drop)),
            };
            // Nobody tells of a refund, a reset or a raised quota.
            let wake = time.now().saturating_add(wait).min(asked + LONGEST_MEMORY);
            while let rest @ 1.. = wake.saturating_sub(time.now()) {
                sleep(interval(rest)).await;
            }
        }
    }
}
