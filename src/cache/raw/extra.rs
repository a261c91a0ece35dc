//! What only some caches keep with each entry. A plain cache's entries carry `()`.

use crate::sync::{AtomicU64, Relaxed};

pub(super) const NEVER: u64 = u64::MAX;

pub(in crate::cache) trait Extra: Default + Send + Sync + 'static {
    /// Lets a plain cache's code drop every branch on weights and time.
    const IS_MEASURED: bool;

    fn measures(&self) -> Option<&Measures>;

    #[inline(always)]
    fn weight(&self) -> u64 {
        self.measures().map_or(1, |measures| measures.weight.load(Relaxed))
    }

    #[inline(always)]
    fn deadline(&self) -> u64 {
        self.measures().map_or(NEVER, |measures| measures.deadline.load(Relaxed))
    }
}

impl Extra for () {
    const IS_MEASURED: bool = false;

    #[inline(always)]
    fn measures(&self) -> Option<&Measures> {
        None
    }
}

/// Set before the entry's value is published, which is what orders them.
#[derive(Default)]
pub(in crate::cache) struct Measures {
    pub(super) weight: AtomicU64,
    /// The entry is expired from this time on. Hits put it off, under a time to idle.
    pub(super) deadline: AtomicU64,
    /// How far hits can put it off.
    pub(super) last_deadline: AtomicU64,
    /// The time under which the home shard has it scheduled.
    pub(super) scheduled: AtomicU64,
}

impl Extra for Measures {
    const IS_MEASURED: bool = true;

    #[inline(always)]
    fn measures(&self) -> Option<&Measures> {
        Some(self)
    }
}
