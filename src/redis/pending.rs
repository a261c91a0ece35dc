//! Updates that nobody awaits, such as a dropped permit's release. They must still come before this
//! process's next call on their key, on whichever runtime and connection that is made.
//!
//! Keys share a fixed number of stripes. A stripe names its latest update, and an update ends only
//! after the one before it, so a call has just one to wait for. The updates themselves are sent at
//! once, and do not wait for each other's replies.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::cluster::within;
use super::key::KeyDigest;

const STRIPES: usize = 4096;

pub(super) struct PendingUpdates {
    stripes: Box<[PendingStripe]>,
    /// Updates that begin outside any runtime go to that of a recent call.
    runtime: ArcSwapOption<Handle>,
    /// A decision waits this long for an update, whose runtime may stand idle.
    patience: Duration,
}

#[derive(Default)]
struct PendingStripe {
    /// The update's task holds the receiver, so this closes however the task ends.
    latest: ArcSwapOption<watch::Sender<()>>,
    changes: AtomicU64,
}

impl PendingUpdates {
    pub(super) fn new(patience: Duration) -> Self {
        let stripes = (0..STRIPES).map(|_| PendingStripe::default()).collect();
        Self { stripes, runtime: ArcSwapOption::empty(), patience }
    }

    /// Runs `update` in the background, ahead of later calls on the key.
    pub(super) fn start(&self, key: KeyDigest, update: impl Future + Send + 'static) {
        let recent = || self.runtime.load().as_deref().cloned();
        let Some(runtime) = Handle::try_current().ok().or_else(recent) else { return };
        let ((latest, running), patience) = (watch::channel(()), self.patience);
        let previous = self.stripe(key).latest.swap(Some(Arc::new(latest)));
        self.note_change(key);
        runtime.spawn(async move {
            update.await;
            if let Some(previous) = previous {
                within(patience, previous.closed()).await;
            }
            drop(running);
        });
    }

    /// Waits for the key's updates that have begun.
    pub(super) async fn wait(&self, key: KeyDigest) {
        let stripe = self.stripe(key);
        if let Some(latest) = stripe.latest.load_full() {
            Box::pin(within(self.patience, latest.closed())).await;
            stripe.latest.compare_and_swap(&Some(latest), None);
        }
    }

    /// Remembers the present runtime, for a call that gives out a receipt or a permit.
    pub(super) fn note_runtime(&self) {
        let runtime = Handle::current();
        if self.runtime.load().as_ref().is_none_or(|recent| recent.id() != runtime.id()) {
            self.runtime.store(Some(Arc::new(runtime)));
        }
    }

    /// This differs after any update of the key by this process, and so dates what Redis has said.
    #[inline]
    pub(super) fn changes(&self, key: KeyDigest) -> u64 {
        self.stripe(key).changes.load(Relaxed)
    }

    pub(super) fn note_change(&self, key: KeyDigest) {
        self.stripe(key).changes.fetch_add(1, Relaxed);
    }

    #[inline]
    fn stripe(&self, key: KeyDigest) -> &PendingStripe {
        &self.stripes[usize::from(key.first_bits()) % STRIPES]
    }
}
