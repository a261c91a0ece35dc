//! Waiters that come, give up and time out at random, under a quota that changes.
//!
//! A twin limiter, on which nobody waits, gets the same changes and is charged for each admission.
//! If it denies one, somebody was over-admitted. If it has room for a waiter whose turn it is,
//! quota is going unused. A future is polled only when it has been woken.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use fastrand::Rng;
use millpond::{
    AcquireOwned, Algorithm, KeyedLimiter, Limiter, Quota, Receipt, TokioClock, WaitError,
};
use tokio::time::{Instant, advance};

use crate::support::*;

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

struct Caller {
    key: u64,
    cost: u64,
    timeout: Duration,
    since: Instant,
    future: AcquireOwned,
    woken: Arc<Flag>,
}

struct Run {
    seed: u64,
    limiter: KeyedLimiter<u64>,
    twin: KeyedLimiter<u64>,
    /// In order of arrival.
    callers: Vec<Caller>,
    receipts: Vec<(u64, Receipt, Receipt)>,
    served: usize,
}

/// The intervals are whole milliseconds, as tokio's timer is, and too long for a late waiter to be
/// charged as of its turn.
fn quota(random: &mut Rng) -> Quota {
    Quota::per_second(random.choice([1, 2, 4, 5, 10]).unwrap())
}

impl Run {
    fn new(seed: u64, algorithm: Algorithm, quota: Quota) -> Self {
        let builder = Limiter::builder(quota).algorithm(algorithm).clock(TokioClock::new());
        let [limiter, twin] = [(); 2].map(|()| builder.clone().build_keyed(9).unwrap());
        Self { seed, limiter, twin, callers: Vec::new(), receipts: Vec::new(), served: 0 }
    }

    fn act(&mut self, random: &mut Rng) {
        let (key, cost) = (random.u64(..2), random.choice([1, 1, 1, 2, 3]).unwrap());
        let both = [&self.limiter, &self.twin];
        match random.u32(..100) {
            0..50 => {
                let timeout = if random.bool() { ms(random.u64(..3000)) } else { Duration::MAX };
                let future = AcquireOwned::new(self.limiter.clone(), &key, cost, timeout);
                let woken = Arc::new(Flag(true.into()));
                let since = Instant::now();
                self.callers.push(Caller { key, cost, timeout, since, future, woken });
            }
            50..75 if !self.callers.is_empty() => {
                self.callers.remove(random.usize(..self.callers.len()));
            }
            75..85 => {
                if let Ok(receipt) = self.limiter.reserve(&key, cost) {
                    let twin = self.twin.reserve(&key, cost).expect("over-admitted");
                    self.receipts.push((key, receipt, twin));
                }
            }
            85..92 => {
                if let Some((key, receipt, twin)) = self.receipts.pop() {
                    self.limiter.refund(&key, receipt);
                    self.twin.refund(&key, twin);
                }
            }
            92..96 => {
                let quota = quota(random);
                both.iter().for_each(|limiter| limiter.set_quota(quota).unwrap());
            }
            96 => {
                let (algorithm, quota) = (*random.choice(Algorithm::ALL).unwrap(), quota(random));
                both.iter().for_each(|limiter| limiter.set_algorithm(algorithm, quota).unwrap());
            }
            97 => both.iter().for_each(|limiter| limiter.reset(&key)),
            _ => {}
        }
    }

    /// Polls the woken futures in any order, until there are none.
    async fn settle(&mut self, random: &mut Rng) {
        loop {
            // This fires the timers, and renews the task's budget.
            tokio::task::yield_now().await;
            let is_woken = |&index: &usize| self.callers[index].woken.0.load(Relaxed);
            let woken: Vec<_> = (0..self.callers.len()).filter(is_woken).collect();
            let Some(index) = random.choice(woken) else { return };
            let caller = &mut self.callers[index];
            caller.woken.0.store(false, Relaxed);
            let waker = Waker::from(Arc::clone(&caller.woken));
            let polled = Pin::new(&mut caller.future).poll(&mut Context::from_waker(&waker));
            if let Poll::Ready(result) = polled {
                let caller = self.callers.remove(index);
                self.judge(&caller, result);
            }
        }
    }

    fn judge(&mut self, caller: &Caller, result: Result<(), WaitError>) {
        let Caller { key, cost, timeout, .. } = *caller;
        let seed = self.seed;
        match result {
            Ok(()) => {
                let decision = self.twin.try_acquire_n(&key, cost);
                assert!(decision.is_allowed(), "seed {seed}: over-admitted, {decision:?}");
                self.served += 1;
            }
            Err(WaitError::NeverPasses) => assert!(cost > self.twin.quota().burst(), "seed {seed}"),
            Err(error) => assert!(error == WaitError::Deadline && timeout < Duration::MAX),
        }
    }

    fn check_that_nobody_waits_in_vain(&self) {
        for (index, caller) in self.callers.iter().enumerate() {
            let is_behind = self.callers[..index].iter().any(|other| other.key == caller.key);
            let has_room = self.twin.peek_n(&caller.key, caller.cost).is_allowed();
            assert!(!has_room || is_behind, "seed {}: unused quota", self.seed);
            assert!(caller.since.elapsed() <= caller.timeout, "seed {}: overstayed", self.seed);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn nobody_is_over_admitted_and_nobody_waits_while_quota_goes_unused() {
    for (seed, algorithm) in (0..36).zip(algorithms().cycle()) {
        let random = &mut Rng::with_seed(seed);
        let mut run = Run::new(seed, algorithm, quota(random));
        for _ in 0..1000 {
            if random.u32(..3) == 0 {
                run.act(random);
            } else {
                // Now and then the runtime stalls.
                let most = if random.u32(..100) == 0 { 3000 } else { 80 };
                advance(ms(random.u64(1..most))).await;
            }
            run.settle(random).await;
            run.check_that_nobody_waits_in_vain();
        }
        assert!(run.served > 20, "seed {seed}: only {} were served", run.served);
    }
}
