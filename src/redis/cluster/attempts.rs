//! Work that passing calls start, one attempt at a time: a probe, or a look at the topology.
//!
//! An attempt is a task on the runtime of the call that started it, and that call normally goes on
//! at once. But a runtime may run only for as long as its call does. So if the last attempt never
//! finished, or was long ago, the call waits for this one.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::health::CONNECT_TIMEOUT;
use crate::clock::nanos;

/// The least time between attempts.
pub(super) const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// An attempt that is so late shows that calls are rare.
const LATE: Duration = Duration::from_millis(500);
/// An attempt that has run for so long is taken to be stuck on an idle runtime.
const STUCK: Duration = CONNECT_TIMEOUT.saturating_add(LATE);

/// These guard no data. At worst an attempt is made twice.
#[derive(Default)]
pub(super) struct Attempts {
    /// When the last one ended, or when the present one will count as stuck.
    ended: AtomicU64,
    is_unfinished: AtomicBool,
}

/// Ends an attempt, also one that is dropped with its runtime.
struct Running(Arc<Attempts>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.ended.store(now(), Relaxed);
    }
}

impl Attempts {
    /// Starts an attempt if the last one ended `interval` ago. It gives the task if the caller
    /// should wait for it.
    pub(super) fn start<F: Future<Output = ()> + Send + 'static>(
        self: &Arc<Self>,
        interval: Duration,
        attempt: impl FnOnce() -> F,
    ) -> Option<JoinHandle<()>> {
        let (ended, now) = (self.ended.load(Relaxed), now());
        let late = now.checked_sub(ended + nanos(interval))?;
        let runtime = Handle::try_current().ok()?;
        self.ended.compare_exchange(ended, now + nanos(STUCK), Relaxed, Relaxed).ok()?;
        let was_unfinished = self.is_unfinished.swap(true, Relaxed);
        let (running, attempt) = (Running(Arc::clone(self)), attempt());
        let task = runtime.spawn(async move {
            attempt.await;
            running.0.is_unfinished.store(false, Relaxed);
        });
        (was_unfinished || late > nanos(LATE)).then_some(task)
    }

    /// Counts what has just been learnt in another way as an attempt.
    pub(super) fn put_off(&self) {
        self.ended.fetch_max(now(), Relaxed);
    }
}

/// Nanoseconds on a clock that every runtime shares. Zero is long ago.
fn now() -> u64 {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    nanos(ORIGIN.elapsed() + STUCK)
}
