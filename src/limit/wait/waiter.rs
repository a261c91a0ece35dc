//! One caller's wait for tokens, on a thread or in a task.

use std::task::Waker;
use std::time::Duration;

use super::{Positions, WaitError};
use crate::clock::nanos;
use crate::limit::Decision;
use crate::limit::algorithm::Attempt;
use crate::limit::engine::Engine;
use crate::sync::thread_waker;

/// Dropping a wait leaves its queues. One that has ended starts again if it is advanced.
pub(crate) struct Wait {
    pub(super) cost: u64,
    timeout: u64,
    pub(super) queued: Option<Queued>,
}

/// The times are on the first limit's clock.
pub(super) struct Queued {
    positions: Positions,
    since: u64,
    /// The waiter does not ask again before this time, unless it is woken.
    sleep_until: u64,
}

impl Wait {
    pub(crate) fn new(cost: u64, timeout: Duration) -> Self {
        Self { cost, timeout: nanos(timeout), queued: None }
    }

    /// Waits on the calling thread.
    pub(crate) fn block<K: ?Sized>(
        mut self,
        limiter: &dyn Engine<K>,
        key: &K,
    ) -> Result<(), WaitError> {
        // A call that need not wait allocates no waker.
        if self.advance(limiter, key, Waker::noop())?.is_some() {
            let waker = thread_waker();
            while let Some(pause) = self.advance(limiter, key, &waker)? {
                std::thread::park_timeout(pause);
            }
        }
        Ok(())
    }

    /// Says how long to sleep, unless woken, before the next call. It gives `None` once the tokens
    /// are taken.
    pub(crate) fn advance<K: ?Sized>(
        &mut self,
        limiter: &dyn Engine<K>,
        key: &K,
        waker: &Waker,
    ) -> Result<Option<Duration>, WaitError> {
        let line_up = &|positions: &mut Positions| limiter.line_up(key, self.cost, positions);
        let request = &|attempt| limiter.request(key, attempt, None);
        let mut queued = match self.queued.take() {
            Some(queued) => queued,
            None if wait_within(request(Attempt::wait(self.cost)), self.timeout)?.is_none() => {
                return Ok(None);
            }
            None => {
                let positions = Positions::join(self.timeout, line_up)?;
                Queued { since: positions.time().now(), positions, sleep_until: 0 }
            }
        };
        let was_woken = queued.positions.register(waker);
        let now = queued.positions.time().now();
        if was_woken || now >= queued.sleep_until {
            let waited = now.saturating_sub(queued.since);
            let Some(sleep) = self.take_turn(&mut queued.positions, waited, line_up, request)?
            else {
                queued.positions.leave();
                return Ok(None);
            };
            queued.sleep_until = now.saturating_add(sleep);
        }
        let left = Duration::from_nanos(queued.sleep_until.saturating_sub(now));
        Ok(Some(self.queued.insert(queued).positions.time().poll_interval(left)))
    }

    /// Takes the tokens if it is the waiter's turn, and otherwise gives the nanoseconds to sleep.
    fn take_turn(
        &self,
        positions: &mut Positions,
        waited: u64,
        line_up: &dyn Fn(&mut Positions),
        request: &dyn Fn(Attempt) -> Decision,
    ) -> Result<Option<u64>, WaitError> {
        let patience = self.timeout.saturating_sub(waited);
        let mut denial = None;
        loop {
            let turn = positions.time_to_turn(line_up).ok_or(WaitError::NeverPasses)?;
            if turn.least > patience {
                return Err(WaitError::Deadline);
            }
            let wait = match (turn.expected, denial.take()) {
                (0, None) => {
                    denial = wait_within(request(Attempt::turn(self.cost, waited)), patience)?;
                    if denial.is_none() {
                        return Ok(None);
                    }
                    // The waiter has lost a race, and looks again to learn at which limit.
                    continue;
                }
                (0, Some(wait)) | (wait, _) => wait,
            };
            if let Some(sleep) = positions.prepare_to_sleep(wait) {
                return Ok(Some(sleep.min(patience)));
            }
        }
    }
}

/// Returns the nanoseconds to wait, or `None` for an admission.
pub(crate) fn wait_within(decision: Decision, patience: u64) -> Result<Option<u64>, WaitError> {
    match decision.retry_after().map(nanos) {
        None if decision.is_allowed() => Ok(None),
        None => Err(WaitError::NeverPasses),
        Some(wait) if wait > patience => Err(WaitError::Deadline),
        wait => Ok(wait),
    }
}
