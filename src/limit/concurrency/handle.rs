//! Keeping a count alive, whichever kind of limiter it belongs to.

use crossbeam_utils::CachePadded;

use super::keys::KeyHandle;
use super::semaphore::{PermitCount, Semaphore, SharedLimit};
use super::stripes::StripedArc;

/// The state of a limiter without keys.
pub(super) struct SingleUsage {
    pub(super) usage: CachePadded<PermitCount>,
    pub(super) cap: SharedLimit,
}

impl SingleUsage {
    #[inline]
    pub(super) fn semaphore(&self) -> Semaphore<'_> {
        Semaphore { cap: &self.cap, usage: &self.usage }
    }
}

pub(super) enum Handle {
    Single(StripedArc<SingleUsage>),
    Keyed(KeyHandle),
}

impl Handle {
    #[inline]
    pub(super) fn semaphore(&self) -> Semaphore<'_> {
        match self {
            Self::Single(single) => single.semaphore(),
            Self::Keyed(key) => key.semaphore(),
        }
    }
}
