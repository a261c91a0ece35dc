//! A time that threads share.

use crate::sync::{AtomicU64, SeqCst};

pub(crate) const NEVER: u64 = u64::MAX;
/// In place of the present, for a call that has not read the clock. Nothing expires by it.
pub(crate) const NO_TIME: u64 = 0;

/// Nanoseconds since the cache's clock started. They are inverted, so that a zeroed word is never.
///
/// Unmodelled (SeqCst, acquire, release): see `fence_after_update`.
#[derive(Clone, Copy)]
pub(super) struct Time<'a>(pub(super) &'a AtomicU64);

impl Time<'_> {
    #[inline]
    pub(super) fn get(self) -> u64 {
        !self.0.load(SeqCst)
    }

    /// Whether it is later than `now`.
    #[inline]
    pub(super) fn is_after(self, now: u64) -> bool {
        self.0.load(SeqCst) < !now
    }

    /// Returns the word that stands for this time.
    pub(super) fn bits(time: u64) -> u64 {
        !time
    }

    /// Gives it the time that `change` makes of it, if any, and returns the one that it had.
    pub(super) fn update(self, change: impl Fn(u64) -> Option<u64>) -> Result<u64, u64> {
        let result = self.0.fetch_update(SeqCst, SeqCst, |bits| change(!bits).map(|time| !time));
        result.map(|bits| !bits).map_err(|bits| !bits)
    }
}
