//! How much the whole cache holds. An insertion that evicts as much as it adds writes nothing here.

use crate::sync::{AtomicI64, Relaxed, SeqCst};

/// A weight is summed in two parts, so that a few of nearly 2^64 cannot overflow. The parts agree
/// whenever no call is running.
const LOW_BITS: u32 = 24;

/// A count is negative for a moment if a removal overtakes its insertion.
#[derive(Default)]
pub(super) struct Usage {
    entries: AtomicI64,
    weight: [AtomicI64; 2],
}

/// What one call has changed and not yet reported.
#[derive(Clone, Copy, Default)]
pub(super) struct Change {
    entries: i64,
    weight: [i64; 2],
}

impl Change {
    /// Adds an entry, or with a `sign` of -1 takes it away. `None` is for an unweighted cache.
    #[inline(always)]
    pub(super) fn add(&mut self, sign: i64, weight: Option<u64>) {
        self.entries += sign;
        if let Some(weight) = weight {
            self.weight[0] += sign * (weight % (1 << LOW_BITS)) as i64;
            self.weight[1] += sign * (weight >> LOW_BITS) as i64;
        }
    }
}

impl Usage {
    #[inline(always)]
    pub(super) fn entries(&self) -> u64 {
        self.entries.load(Relaxed).max(0) as u64
    }

    /// What counts against the capacity, once `change` is reported.
    #[inline(always)]
    pub(super) fn total(&self, change: &Change, is_weighted: bool) -> i128 {
        // Unmodelled (SeqCst, acquire): see `fence_after_update`.
        let sum = |count: &AtomicI64, change: i64| i128::from(count.load(SeqCst) + change);
        if !is_weighted {
            return sum(&self.entries, change.entries);
        }
        let [low, high] = [0, 1].map(|part| sum(&self.weight[part], change.weight[part]));
        (high << LOW_BITS) + low
    }

    /// Returns whether any count grew.
    #[inline(always)]
    pub(super) fn report(&self, change: Change) -> bool {
        let add = |count: &AtomicI64, change: i64| {
            if change != 0 {
                // Unmodelled (SeqCst, acquire, release): see `fence_after_update`.
                count.fetch_add(change, SeqCst);
            }
            change > 0
        };
        add(&self.entries, change.entries)
            | add(&self.weight[0], change.weight[0])
            | add(&self.weight[1], change.weight[1])
    }
}
