//! Budgets that the keys without an entry share, by hash.
//!
//! A budget is an entry in a table of its own, under its number. So it takes memory only while it
//! is in debt, and a live change moves it as it does a key.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};

use foldhash::fast::FixedState;

use super::table::KeyTable;
use crate::clock::Timeline;
use crate::limit::algorithm::{Config, Debt};
use crate::limit::state::{Decider, Settings};
use crate::sync::{
    Acquire, AtomicBool, AtomicU64, MODEL, OnceBox, Relaxed, Release, SeqCst, fence,
    fence_after_update,
};

/// What a [`KeyedLimiter`](crate::KeyedLimiter) does with a new key when it has `max_keys` entries,
/// and the few dozen that it looks at are all in debt or belong to regular clients.
///
/// By default such keys share eight budgets for each of the `max_keys`, and at least 16,384.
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
    /// Such keys share this many budgets of one quota each, by hash, and the most is 2^24. No key
    /// gets more than its quota, but one may be denied for what others spent.
    ///
    /// To serve newcomers during a flood, allow 2.5 × new keys a second × `period` / `count`.
    Share(usize),
    /// Such keys are not limited: each request passes if its cost is within the burst.
    Allow,
}

impl Overflow {
    pub(crate) const MOST_BUDGETS: usize = 1 << 24;
}

const BUDGETS_PER_KEY: usize = 8;
const LEAST_BUDGETS: usize = 16_384;
const SEED_COUNTS: usize = if MODEL { 1 } else { 4096 };

/// Every other budget starts from the one with this number. A restore puts debt there when it
/// cannot tell whose that is.
pub(super) const COMMON: u32 = u32::MAX;

pub(super) struct Budgets {
    /// With `None`, the number of budgets follows `max_keys`.
    overflow: Option<Overflow>,
    /// This is set when the first key overflows, or by a restore.
    pub(super) sharing: OnceBox<Sharing>,
    /// The table has settings of its own, with no lockout or pause. Its keys are random already.
    pub(super) table: KeyTable<u32, FixedState>,
}

/// This says which keys share which budget.
pub(super) struct Sharing {
    pub(super) seed: [u32; 4],
    pub(super) len: u32,
    /// Each counts how often an entry has started from one of the budgets that it stands for.
    seed_counts: Box<[AtomicU64]>,
    pub(super) has_common_debt: AtomicBool,
}

impl Sharing {
    /// A snapshot has to give the same hash in another process, which rules out the user's hasher.
    #[expect(deprecated, reason = "no other hasher of std takes a seed or names its function")]
    #[inline(never)]
    pub(super) fn hash(&self, key: &(impl Hash + ?Sized)) -> u32 {
        let [a, b, c, d] = self.seed.map(u64::from);
        let mut hasher = std::hash::SipHasher::new_with_keys((a << 32) | b, (c << 32) | d);
        key.hash(&mut hasher);
        hasher.finish() as u32
    }

    /// The numbers rise with the hashes.
    pub(super) fn number(&self, hash: u32) -> u32 {
        ((u64::from(hash) * u64::from(self.len)) >> u32::BITS) as u32
    }
}

/// This refers to one budget, which may have no entry.
#[derive(Clone, Copy)]
pub(super) struct Budget<'a> {
    table: &'a KeyTable<u32, FixedState>,
    sharing: &'a Sharing,
    number: u32,
}

impl Budgets {
    pub(super) fn new(overflow: Option<Overflow>, config: Config, time: &Timeline) -> Self {
        let (settings, config) =
            (Settings::new(time.clone(), 0, false), config.for_budgets(time.origin()));
        let table = KeyTable::new(settings, config, usize::MAX, FixedState::default());
        Self { overflow, sharing: OnceBox::default(), table }
    }

    pub(super) fn lets_keys_through(&self) -> bool {
        self.overflow == Some(Overflow::Allow)
    }

    /// Starts to share budgets, unless that has begun, under this seed or else a random one.
    pub(super) fn share(&self, max_keys: usize, seed: Option<[u32; 4]>) -> &Sharing {
        self.sharing.get_or_init(|| {
            let len = match self.overflow {
                Some(Overflow::Share(len)) => len,
                _ => max_keys.saturating_mul(BUDGETS_PER_KEY).max(LEAST_BUDGETS),
            };
            let is_repeatable = MODEL || cfg!(millpond_freeze);
            let random = || [0, 1, 2, 3].map(|part| RandomState::new().hash_one(part) as u32);
            Sharing {
                seed: seed.or(is_repeatable.then_some([0; 4])).unwrap_or_else(random),
                len: len.min(Overflow::MOST_BUDGETS) as u32,
                seed_counts: (0..SEED_COUNTS).map(|_| AtomicU64::new(0)).collect(),
                has_common_debt: AtomicBool::new(false),
            }
        })
    }

    pub(super) fn numbered<'a>(&'a self, sharing: &'a Sharing, number: u32) -> Budget<'a> {
        Budget { table: &self.table, sharing, number }
    }

    /// Gives the key's budget, if any key has overflowed yet.
    #[inline]
    pub(super) fn of_key(&self, key: &(impl Hash + ?Sized)) -> Option<Budget<'_>> {
        let sharing = self.sharing.get()?;
        Some(self.numbered(sharing, sharing.number(sharing.hash(key))))
    }

    /// Gives the debt that the key's published entry starts from.
    ///
    /// The fences pair with the one in [`Budget::seed_count`]. Of a thread that charges the budget
    /// and one that seeds an entry, either the first notices the entry or the second sees the charge.
    #[inline]
    pub(super) fn seed_for(&self, key: &(impl Hash + ?Sized)) -> Option<Debt> {
        // The update is the one that published the entry, which the caller has made or seen.
        fence_after_update();
        let budget = self.of_key(key)?;
        // Unmodelled (release): pairs with `seed_count`, but in a model the fence above is real.
        budget.seeds().fetch_add(1, Release);
        fence(SeqCst);
        budget.debt()
    }
}

impl Budget<'_> {
    fn seeds(&self) -> &AtomicU64 {
        &self.sharing.seed_counts[self.number as usize % SEED_COUNTS]
    }

    /// A later search finds every entry that is counted here, unless it has been reclaimed.
    pub(super) fn seed_count(&self) -> u64 {
        fence(SeqCst);
        // Unmodelled (acquire): the search's hazard fences too, unless the array is kept.
        self.seeds().load(Acquire)
    }

    fn common(&self) -> Option<Self> {
        let is_used = self.number != COMMON && self.sharing.has_common_debt.load(Relaxed);
        is_used.then_some(Self { number: COMMON, ..*self })
    }

    fn debt(&self) -> Option<Debt> {
        self.read(&|budget| budget.debt()).map(|(debt, ..)| debt).filter(|debt| !debt.is_clear())
    }

    /// Runs an `operation` that changes nothing, unless the budget is as new.
    pub(super) fn read<R>(&self, operation: &dyn Fn(Decider<'_>) -> Option<R>) -> Option<R> {
        let seeded = &mut |it: Decider<'_>| it.with_seed(|| self.common()?.debt(), operation);
        let result = self.table.update(self.table.hash(&self.number), &self.number, seeded);
        result.or_else(|| self.common()?.read(operation))
    }

    pub(super) fn change<R>(&self, operation: &dyn Fn(Decider<'_>) -> Option<R>) -> R {
        let mut seeded = |it: Decider<'_>| it.with_seed(|| self.common()?.debt(), operation);
        let (hash, number) = (self.table.hash(&self.number), &self.number);
        let result = self.table.update(hash, number, &mut seeded);
        result.or_else(|| self.table.add(hash, number, seeded)).expect("budgets always have room")
    }
}
