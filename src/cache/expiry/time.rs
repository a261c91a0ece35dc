//! A time that threads share.
//!
//! Unmodelled (SeqCst): see `fence_after_update`.

use crate::sync::{AtomicU64, SeqCst};

pub(crate) const NEVER: u64 = u64::MAX;
/// A call that has not read the clock passes this as the present. Nothing expires by it.
pub(crate) const NO_TIME: u64 = 0;

/// A time counts nanoseconds from the clock's start. It is inverted, so a zeroed word is never.
#[derive(Clone, Copy)]
pub(super) struct Time<'a>(pub(super) &'a AtomicU64);

impl Time<'_> {
    #[inline]
    pub(super) fn get(self) -> u64 {
        !self.0.load(SeqCst)
    }

    #[inline]
    pub(super) fn is_after(self, now: u64) -> bool {
        self.0.load(SeqCst) < !now
    }

    /// Returns the word that stands for this time.
    pub(super) fn bits(time: u64) -> u64 {
        !time
    }

    pub(super) fn lower(self, time: u64) {
        let _ = self.update(|old| (time < old).then_some(time));
    }

    /// Gives it the time that `change` makes of it, if any, and returns the one that it had.
    pub(super) fn update(self, change: impl Fn(u64) -> Option<u64>) -> Result<u64, u64> {
        let result = self.0.fetch_update(SeqCst, SeqCst, |bits| change(!bits).map(|time| !time));
        result.map(|bits| !bits).map_err(|bits| !bits)
    }
}
