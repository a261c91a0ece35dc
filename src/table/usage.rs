//! How much a table holds. A call that removes as much as it adds writes nothing here.
//!
//! A count is negative for a moment if a removal overtakes its insertion.
//!
//! Unmodelled (SeqCst): see `fence_after_update`.

use crate::sync::{AtomicI64, Relaxed, SeqCst};

/// A weight is summed in two parts, so that a few of nearly 2^64 cannot overflow. The parts agree
/// whenever no call is running.
const LOW_BITS: u32 = 24;

/// The counts share a cache line, as a call that changes one mostly changes another.
#[derive(Default)]
pub(crate) struct TableUsage {
    len: AtomicI64,
    weight: [AtomicI64; 2],
}

/// This holds what one call has changed and not yet reported.
#[derive(Clone, Copy, Default)]
pub(crate) struct UsageChange {
    pub(crate) len: i64,
    weight: i128,
}

impl UsageChange {
    /// Describes one item being added, or with a `sign` of -1 taken away.
    pub(crate) fn of(sign: i64, weight: u64) -> Self {
        Self { len: sign, weight: i128::from(sign) * i128::from(weight) }
    }

    #[inline]
    pub(crate) fn add(&mut self, other: Self) {
        (self.len, self.weight) = (self.len + other.len, self.weight + other.weight);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0 && self.weight == 0
    }
}

/// Unmodelled (SeqCst): see `fence_after_update`.
impl TableUsage {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len.load(Relaxed).max(0) as usize
    }

    /// Replaces the number of items, for a user that counts them elsewhere and reports no changes.
    pub(crate) fn set_len(&self, len: usize) {
        self.len.store(len as i64, Relaxed);
    }

    /// Returns what the number of items will be once `change` is reported.
    #[inline]
    pub(crate) fn len_after(&self, change: &UsageChange) -> i64 {
        self.len.load(SeqCst) + change.len
    }

    #[inline]
    pub(crate) fn weight_after(&self, change: &UsageChange) -> i128 {
        let part = |part: usize| i128::from(self.weight[part].load(SeqCst));
        (part(1) << LOW_BITS) + part(0) + change.weight
    }

    /// Returns whether any count grew.
    #[inline]
    pub(crate) fn report(&self, change: UsageChange) -> bool {
        let add = |count: &AtomicI64, change: i64| {
            if change != 0 {
                count.fetch_add(change, SeqCst);
            }
            change > 0
        };
        // Both parts take the change's sign, so neither moves the total the wrong way.
        let (low, high) = (change.weight % (1 << LOW_BITS), change.weight / (1 << LOW_BITS));
        add(&self.len, change.len)
            | add(&self.weight[0], low as i64)
            | add(&self.weight[1], high as i64)
    }
}
