//! Waiting on the caller's own thread.

use std::task::Waker;
use std::thread;
use std::time::Duration;

use super::WaitError;
use super::waiter::Wait;
use crate::limit::engine::Engine;
use crate::sync::thread_waker;

pub(crate) fn block<K: ?Sized>(
    limiter: &dyn Engine<K>,
    key: &K,
    cost: u64,
    timeout: Duration,
) -> Result<(), WaitError> {
    let mut waiter = Wait::new(cost, timeout);
    // A call that need not wait allocates no waker.
    if waiter.advance(limiter, key, Waker::noop())?.is_some() {
        let waker = thread_waker();
        while let Some(pause) = waiter.advance(limiter, key, &waker)? {
            thread::park_timeout(pause);
        }
    }
    Ok(())
}
