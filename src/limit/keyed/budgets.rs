//! Budgets that the keys without an entry share, by hash.
//!
//! A budget is an entry in a table of its own, under its number. So it takes memory only while it
//! is in debt, and a live change moves it as it does a key.

use std::hash::{BuildHasher, BuildHasherDefault, Hash, Hasher, RandomState};

use super::entries::{Entries, Lookup};
use crate::limit::algorithm::{Config, Debt};
use crate::limit::state::{Decider, Settings};
use crate::sync::{Acquire, AtomicBool, AtomicU64, MODEL, OnceBox, Relaxed, SeqCst, fence};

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

/// The number of the budget that every other one starts from. A restore puts debt there when it
/// cannot tell whose that is.
pub(super) const COMMON: u32 = u32::MAX;

pub(super) struct Budgets {
    /// With `None`, the number of budgets follows `max_keys`.
    overflow: Option<Overflow>,
    /// This is set when the first key overflows, or by a restore.
    pub(super) sharing: OnceBox<Sharing>,
    pub(super) entries: Entries<u32, BuildHasherDefault<NumberHasher>>,
}

/// Which keys share which budget.
pub(super) struct Sharing {
    pub(super) seed: [u32; 4],
    pub(super) len: u32,
    /// How often an entry has started from one of the budgets that have this count.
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

    fn seed_count(&self, number: u32) -> &AtomicU64 {
        &self.seed_counts[number as usize % SEED_COUNTS]
    }
}

/// The numbers of budgets are random already.
#[derive(Default)]
pub(super) struct NumberHasher(u64);

impl Hasher for NumberHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().rfold(self.0, |hash, &byte| (hash << 8) | u64::from(byte));
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// One budget, which may have no entry.
#[derive(Clone, Copy)]
pub(super) struct Budget<'a> {
    budgets: &'a Budgets,
    settings: &'a Settings,
    pub(super) sharing: &'a Sharing,
    pub(super) number: u32,
}

impl Budgets {
    pub(super) fn new(overflow: Option<Overflow>, config: Config) -> Self {
        let entries = Entries::new(config, usize::MAX, BuildHasherDefault::default());
        Self { overflow, sharing: OnceBox::default(), entries }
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

    pub(super) fn numbered<'a>(
        &'a self,
        settings: &'a Settings,
        sharing: &'a Sharing,
        number: u32,
    ) -> Budget<'a> {
        Budget { budgets: self, settings, sharing, number }
    }

    /// The key's budget, if any key has overflowed yet.
    #[inline]
    pub(super) fn of_key<'a>(
        &'a self,
        settings: &'a Settings,
        key: &(impl Hash + ?Sized),
    ) -> Option<Budget<'a>> {
        let sharing = self.sharing.get()?;
        Some(self.numbered(settings, sharing, sharing.number(sharing.hash(key))))
    }

    /// The debt that the key's published entry starts from.
    ///
    /// The fences pair with the one in [`Budget::seed_count`]. Of a thread that charges the budget
    /// and one that seeds an entry, either the first notices the entry or the second sees the charge.
    #[inline]
    pub(super) fn seed_for(&self, settings: &Settings, key: &(impl Hash + ?Sized)) -> Option<Debt> {
        fence(SeqCst);
        self.of_key(settings, key)?.seed()
    }
}

impl Budget<'_> {
    fn seed(&self) -> Option<Debt> {
        self.sharing.seed_count(self.number).fetch_add(1, Relaxed);
        fence(SeqCst);
        self.debt()
    }

    /// A later search finds every entry that is counted here, unless it has been reclaimed.
    pub(super) fn seed_count(&self) -> u64 {
        fence(SeqCst);
        self.sharing.seed_count(self.number).load(Acquire)
    }

    fn common(&self) -> Option<Self> {
        let is_used = self.number != COMMON && self.sharing.has_common_debt.load(Relaxed);
        is_used.then_some(Self { number: COMMON, ..*self })
    }

    fn debt(&self) -> Option<Debt> {
        self.read(&|budget| budget.debt()).map(|(debt, ..)| debt).filter(|debt| !debt.is_clear())
    }

    fn lookup(&self) -> Lookup<'_, u32, impl Fn() -> Option<Debt>> {
        let (key, hash) = (&self.number, self.budgets.entries.table.hash(&self.number));
        let inherited = || self.common()?.debt();
        Lookup { settings: self.settings, key, hash, plan: None, inherited }
    }

    /// Runs an `operation` that changes nothing, unless the budget is as new.
    pub(super) fn read<R>(&self, operation: &dyn Fn(Decider<'_>) -> Option<R>) -> Option<R> {
        let result = self.budgets.entries.on_entry(&self.lookup(), operation);
        result.or_else(|| self.common()?.read(operation))
    }

    pub(super) fn change<R>(&self, operation: &dyn Fn(Decider<'_>) -> Option<R>) -> R {
        let result = self.budgets.entries.on_own_entry(&self.lookup(), operation);
        result.ok().expect("the budgets have no bound but their number")
    }
}
