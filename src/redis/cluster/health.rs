//! Whether a server is down: a circuit breaker that only its silence or its refusal opens.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use tokio::time::{Instant, timeout};

use super::attempts::Attempts;
use crate::clock::nanos;
use crate::redis::error::ConnectError;

/// How long a server may be silent while it is being found or probed.
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const STEPS: u32 = 4;

/// A timeout that a stall of this process does not use up. It is counted in steps, each of which
/// begins only once the last has been seen to end.
pub(in crate::redis) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = T>,
) -> Option<T> {
    let mut work = pin!(work);
    for _ in 0..STEPS {
        if let Ok(result) = timeout(limit / STEPS, &mut work).await {
            return Some(result);
        }
    }
    None
}

#[derive(Default)]
pub(super) struct Health {
    failure: ArcSwapOption<ConnectError>,
    /// Nanoseconds that runtimes have waited since the last reply, before they were dropped.
    unfinished_waits: AtomicU64,
    pub(super) probes: Arc<Attempts>,
    /// How many outages have begun, among all the servers that share this count.
    outages: Arc<AtomicU64>,
}

impl Health {
    pub(super) fn new(outages: &Arc<AtomicU64>) -> Self {
        Self { outages: Arc::clone(outages), ..Self::default() }
    }

    /// Why the server is down, if it is.
    pub(super) fn failure(&self) -> Option<ConnectError> {
        self.failure.load().as_deref().cloned()
    }

    pub(super) fn take_down(&self, failure: ConnectError) {
        self.probes.put_off();
        if self.failure.swap(Some(Arc::new(failure))).is_none() {
            self.outages.fetch_add(1, Relaxed);
        }
    }

    pub(super) fn bring_up(&self) {
        self.failure.store(None);
    }

    pub(super) fn note_reply(&self) {
        self.unfinished_waits.store(0, Relaxed);
    }

    /// Waits for the server, and fails with `silence` after `limit`. Runtimes that each live for
    /// less than that find the silence between them.
    pub(super) async fn wait_for<T>(
        &self,
        limit: Duration,
        silence: impl Fn() -> ConnectError,
        answer: impl Future<Output = T>,
    ) -> Result<T, ConnectError> {
        let wait = Wait { health: self, began: Instant::now(), limit, silence: &silence };
        let answer = within(limit, answer).await;
        std::mem::forget(wait);
        answer.ok_or_else(silence)
    }
}

/// This is dropped only if its runtime is.
struct Wait<'a, F: Fn() -> ConnectError> {
    health: &'a Health,
    began: Instant,
    limit: Duration,
    silence: &'a F,
}

impl<F: Fn() -> ConnectError> Drop for Wait<'_, F> {
    fn drop(&mut self) {
        let waited = nanos(self.began.elapsed().min(self.limit / STEPS));
        if self.health.unfinished_waits.fetch_add(waited, Relaxed) + waited > nanos(self.limit) {
            self.health.take_down((self.silence)());
        }
    }
}
