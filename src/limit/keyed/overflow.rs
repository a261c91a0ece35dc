//! Budgets that the keys without an entry share, by hash.

use crate::limit::scheme::Scheme;
use crate::sync::{Acquire, AtomicU64, OnceBox, Relaxed, SeqCst, fence};

/// What a [`KeyedLimiter`](crate::KeyedLimiter) does with a new key when it has `max_keys` entries,
/// and the few dozen that it looks at are all in debt.
///
/// ```
/// use millpond::{Limiter, Overflow, Quota};
///
/// let limiter = Limiter::builder(Quota::per_hour(1)).overflow(Overflow::Allow).build_keyed::<u32>(1)?;
/// assert!(!limiter.try_acquire(&1).is_overflow());
/// assert!(limiter.try_acquire(&2).is_overflow());
/// assert!(limiter.try_acquire(&2).is_allowed());
/// # Ok::<(), millpond::BuildError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Overflow {
    /// Such keys share this many budgets of one quota each, by hash. No key gets more than its
    /// quota, but one may be denied for what others spent. The default is 16,384, and the most is
    /// 2^24.
    ///
    /// To serve newcomers during a flood, allow 2.5 × new keys a second × `period` / `count`.
    Share(usize),
    /// Such keys are not limited: each request passes if its cost is within the burst.
    Allow,
}

impl Overflow {
    pub(crate) const MOST_BUDGETS: usize = 1 << 24;
}

impl Default for Overflow {
    fn default() -> Self {
        Self::Share(16_384)
    }
}

pub(super) struct Budgets<M: Scheme> {
    /// Zero if keys that do not fit are let through.
    len: usize,
    budgets: OnceBox<Box<[Budget<M>]>>,
}

pub(super) struct Budget<M: Scheme> {
    pub(super) cell: M::Cell,
    /// How often an entry has started from this budget's debt.
    heirs: AtomicU64,
}

impl<M: Scheme> Budgets<M> {
    pub(super) fn new(overflow: Overflow) -> Self {
        let len = match overflow {
            Overflow::Share(len) => len,
            Overflow::Allow => 0,
        };
        Self { len, budgets: OnceBox::default() }
    }

    /// The key's budget, if any key has overflowed yet.
    pub(super) fn get(&self, hash: u64) -> Option<&Budget<M>> {
        // The middle bits: the top ones place the key in the table.
        let index = (u64::from((hash >> 16) as u32) * self.len as u64) >> 32;
        self.budgets.get().map(|budgets| &budgets[index as usize])
    }

    /// A few budgets, from that fraction of 2^32 of the way through them.
    pub(super) fn stretch(&self, start: u32) -> impl Iterator<Item = &Budget<M>> {
        const BUDGETS: usize = 64;
        let budgets = self.budgets.get().map_or(&[][..], |budgets| budgets);
        let (before, after) =
            budgets.split_at(((u64::from(start) * budgets.len() as u64) >> 32) as usize);
        after.iter().chain(before).take(BUDGETS)
    }

    /// `None` if keys that do not fit are let through.
    pub(super) fn get_or_create(&self, hash: u64) -> Option<&Budget<M>> {
        if self.len > 0 {
            let budget = |_| Budget { cell: M::new_budget(), heirs: AtomicU64::new(0) };
            self.budgets.get_or_init(|| (0..self.len).map(budget).collect());
        }
        self.get(hash)
    }

    /// The cell that a published entry starts from.
    ///
    /// Its fences pair with the one in [`Budget::heirs`]. Of a thread that charges the budget and
    /// one that seeds an entry, either the first notices the entry or the second sees the charge.
    pub(super) fn bequeath(&self, hash: u64) -> Option<&M::Cell> {
        fence(SeqCst);
        let budget = self.get(hash)?;
        budget.heirs.fetch_add(1, Relaxed);
        fence(SeqCst);
        Some(&budget.cell)
    }
}

impl<M: Scheme> Budget<M> {
    /// A later search finds the entry of every heir counted here, unless it has been reclaimed.
    pub(super) fn heirs(&self) -> u64 {
        fence(SeqCst);
        self.heirs.load(Acquire)
    }
}
