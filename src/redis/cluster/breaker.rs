//! A circuit breaker: whether something is down, and when to look at it again.
//!
//! Passing calls start the attempts, one at a time. An attempt is a task on the call's runtime, and
//! the call normally goes on at once. But a runtime may run only for as long as its call does. So if
//! the last attempt never finished, or was long ago, the call waits for this one.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use crate::clock::nanos;
use crate::redis::error::ConnectError;
use crate::redis::stats::StoreCounts;

/// A server may be silent this long while it is being found or probed.
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Attempts are at least this far apart.
pub(super) const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// An attempt that is so late shows that calls are rare.
const LATE: Duration = Duration::from_millis(500);
/// An attempt that has run for so long is taken to be stuck on an idle runtime.
const STUCK: Duration = CONNECT_TIMEOUT.saturating_add(LATE);

/// The atomics guard no data. At worst an attempt is made twice.
#[derive(Default)]
pub(super) struct Breaker {
    failure: ArcSwapOption<ConnectError>,
    counts: Arc<StoreCounts>,
    /// The last attempt ended at this time, or the present one will count as stuck then.
    attempt_ended: AtomicU64,
    is_unfinished: AtomicBool,
    /// Runtimes that were dropped had waited this many nanoseconds since the last reply.
    pub(super) abandoned_waits: AtomicU64,
}

/// Dropping this ends an attempt, also one that is dropped with its runtime.
struct Reconnection(Arc<Breaker>);

impl Drop for Reconnection {
    fn drop(&mut self) {
        self.0.attempt_ended.store(now(), Relaxed);
    }
}

impl Breaker {
    pub(super) fn new(counts: Arc<StoreCounts>) -> Arc<Self> {
        Arc::new(Self { counts, ..Self::default() })
    }

    /// Says why the breaker is open, if it is.
    pub(super) fn failure(&self) -> Option<ConnectError> {
        self.failure.load().as_deref().cloned()
    }

    pub(super) fn open(&self, failure: ConnectError) {
        if self.failure.swap(Some(Arc::new(failure))).is_none() {
            self.counts.outages.fetch_add(1, Relaxed);
            self.put_off();
        }
    }

    pub(super) fn close(&self) {
        self.failure.store(None);
    }

    /// Counts what has just been learnt in another way as an attempt.
    pub(super) fn put_off(&self) {
        self.attempt_ended.fetch_max(now(), Relaxed);
    }

    /// Starts an attempt if the last one ended `interval` ago. It gives the task if the caller
    /// should wait for it.
    pub(super) fn attempt<F: Future + Send + 'static>(
        self: &Arc<Self>,
        interval: Duration,
        work: impl FnOnce() -> F,
    ) -> Option<JoinHandle<()>> {
        let (ended, now) = (self.attempt_ended.load(Relaxed), now());
        let late = now.checked_sub(ended + nanos(interval))?;
        let runtime = Handle::try_current().ok()?;
        self.attempt_ended.compare_exchange(ended, now + nanos(STUCK), Relaxed, Relaxed).ok()?;
        let was_unfinished = self.is_unfinished.swap(true, Relaxed);
        let (attempt, work) = (Reconnection(Arc::clone(self)), work());
        let task = runtime.spawn(async move {
            work.await;
            attempt.0.is_unfinished.store(false, Relaxed);
        });
        (was_unfinished || late > nanos(LATE)).then_some(task)
    }
}

/// Reads nanoseconds on a clock that every runtime shares. Zero is long ago.
fn now() -> u64 {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    nanos(ORIGIN.elapsed() + STUCK)
}
