//! How much a table holds. A call that removes as much as it adds writes nothing here.
//!
//! A count is negative for a moment if a removal overtakes its insertion.

use crate::cpu::cold_path;
use crate::sync::{AtomicI64, Relaxed, SeqCst};

/// A weight is summed in two parts, so that a few of nearly 2^64 cannot overflow. The parts agree
/// whenever no call is running.
const LOW_BITS: u32 = 24;

/// The counts share a cache line, as a call that changes one mostly changes another.
#[derive(Default)]
pub(crate) struct Usage {
    len: AtomicI64,
    weight: [AtomicI64; 2],
}

/// This holds what one call has changed and not yet reported.
#[derive(Clone, Copy, Default)]
pub(crate) struct UsageChange {
    pub(crate) len: i64,
    weight: [i64; 2],
}

impl UsageChange {
    #[inline]
    pub(crate) fn of(sign: i64, weight: u64) -> Self {
        let mut change = Self::default();
        change.add(sign, weight);
        change
    }

    /// Adds an item, or with a `sign` of -1 takes it away.
    #[inline(always)]
    pub(crate) fn add(&mut self, sign: i64, weight: u64) {
        self.len += sign;
        if weight > 0 {
            cold_path();
            self.weight[0] += sign * (weight % (1 << LOW_BITS)) as i64;
            self.weight[1] += sign * (weight >> LOW_BITS) as i64;
        }
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.len | self.weight[0] | self.weight[1] == 0
    }
}

/// Unmodelled (SeqCst, acquire, release): see `fence_after_update`.
impl Usage {
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.len.load(Relaxed).max(0) as usize
    }

    /// Replaces the number of items, for a user that counts them elsewhere and reports no changes.
    pub(crate) fn set_len(&self, len: usize) {
        self.len.store(len as i64, Relaxed);
    }

    /// Returns what the number of items will be once `change` is reported.
    #[inline(always)]
    pub(crate) fn len_after(&self, change: &UsageChange) -> i64 {
        self.len.load(SeqCst) + change.len
    }

    #[inline(always)]
    pub(crate) fn weight_after(&self, change: &UsageChange) -> i128 {
        let part = |part: usize| i128::from(self.weight[part].load(SeqCst) + change.weight[part]);
        (part(1) << LOW_BITS) + part(0)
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
        add(&self.len, change.len)
            | add(&self.weight[0], change.weight[0])
            | add(&self.weight[1], change.weight[1])
    }
}
