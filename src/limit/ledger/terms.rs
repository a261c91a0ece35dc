//! A limiter's quotas over time, as a chain that accounts follow at their own pace.

use std::sync::Arc;

use crate::clock::Timeline;
use crate::limit::algorithm::Plan;
use crate::limit::scheme::TermsId;
use crate::sync::{AcqRel, Acquire, AtomicU64, OnceBox};

pub(super) struct Terms {
    pub(super) id: TermsId,
    pub(super) plan: Plan,
    /// Set for one key alone. Such terms have no successor, and their account is never reclaimed.
    pub(super) is_personal: bool,
    since: AtomicU64,
    next: OnceBox<Arc<Terms>>,
}

impl Terms {
    const UNSET: u64 = u64::MAX;

    pub(super) fn new(plan: Plan, is_personal: bool) -> Arc<Self> {
        let (since, next) = (AtomicU64::new(Self::UNSET), OnceBox::default());
        Arc::new(Self { id: TermsId::unique(), plan, is_personal, since, next })
    }

    #[inline]
    pub(super) fn next(&self) -> Option<&Arc<Self>> {
        self.next.get()
    }

    pub(super) fn latest(self: &Arc<Self>) -> &Arc<Self> {
        std::iter::successors(Some(self), |terms| terms.next()).last().unwrap_or(self)
    }

    /// Appends `next`, unless these terms have a successor already.
    pub(super) fn succeed(&self, next: Arc<Self>) -> bool {
        self.next.set(next).is_ok()
    }

    /// When these terms took over. The first thread to ask decides, after they are published, so
    /// it is later than every request under the old terms even if the publisher stalls.
    pub(super) fn since(&self, time: &Timeline) -> u64 {
        // Unmodelled (acquire): a later reading of the clock is no earlier than this time; the
        // models' clock is never stale.
        match self.since.load(Acquire) {
            Self::UNSET => {
                let now = time.now();
                // Unmodelled (acquire, release, failure): as above.
                self.since.compare_exchange(Self::UNSET, now, AcqRel, Acquire).err().unwrap_or(now)
            }
            since => since,
        }
    }
}

/// A long chain must not be dropped by recursion.
impl Drop for Terms {
    fn drop(&mut self) {
        let mut next = self.next.take();
        while let Some(mut terms) = next.and_then(Arc::into_inner) {
            next = terms.next.take();
        }
    }
}
