//! Waiters for tokens. The clock stands still, so only refunds and wake-ups can end a wait.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::scheduler::{FixedHashes, explore, race};
use super::thread::park;
use crate::limit::wait::Wait;
use crate::sync::thread_waker;
use crate::{Algorithm, Composite, Limiter, ManualClock, Quota, RateLimit};

const COUNT: u64 = 12;

/// Waits for `cost` tokens, but gives up at once if it `is_impatient`. Returns true if it got them.
fn wait_for(limiter: &dyn RateLimit<u8>, cost: u64, is_impatient: bool) -> bool {
    let (mut wait, waker) = (Wait::new(cost, Duration::MAX), thread_waker());
    while wait.advance(limiter.as_engine(), &0, &waker).unwrap().is_some() {
        if is_impatient {
            return false;
        }
        park();
    }
    true
}

#[test]
fn every_waiter_is_served_when_the_tokens_come_back_and_none_too_many() {
    explore(500, |random| {
        let algorithms = [Algorithm::TokenBucket, Algorithm::FixedWindow, Algorithm::SlidingLog];
        let builder = |algorithm| {
            Limiter::builder(Quota::per_hour(COUNT)).algorithm(algorithm).clock(ManualClock::new())
        };
        let single = builder(random.choice(algorithms).unwrap()).build().unwrap();
        let keyed = builder(random.choice(algorithms).unwrap());
        let keyed = keyed.hasher(FixedHashes::default()).build_keyed::<u8>(2).unwrap();
        let limiter: Box<dyn RateLimit<u8>> = match random.u32(..3) {
            0 => Box::new(single),
            1 => Box::new(keyed),
            _ => Box::new(Composite::new().limit("single", single).limit("keyed", keyed)),
        };
        let receipts = [5, 7].map(|cost| std::sync::Mutex::new(limiter.reserve(&0, cost).ok()));
        let taken = AtomicU64::new(0);
        // Two threads give back all the tokens, and the costs of all the threads fit into those.
        race(random, |number, random| {
            if let Some(receipt) = receipts.get(number) {
                let receipt = receipt.lock().unwrap().take().unwrap();
                limiter.refund(&0, receipt);
            }
            let cost = random.u64(1..=2);
            if wait_for(&*limiter, cost, random.u32(..4) == 0) {
                taken.fetch_add(cost, Relaxed);
            }
        });
        let left = COUNT - taken.load(Relaxed);
        assert!(!limiter.peek_n(&0, left + 1).is_allowed(), "too much was admitted");
        assert!(
            limiter.try_acquire_n(&0, left).is_allowed(),
            "tokens or a ticket were left behind"
        );
    });
}
