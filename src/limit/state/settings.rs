//! What all the states of one limiter have in common.

use std::cell::Cell;

use super::boxed::BoxedState;
use crate::clock::Timeline;
use crate::limit::algorithm::{Config, Terms};
use crate::limit::stats::DecisionCounts;
use crate::limit::{BuildError, Decision};
use crate::reclaim::BoxReclaimer;
use crate::sync::{AtomicBool, AtomicU64, Relaxed, SeqCst, per_process, per_thread};

const RECENT_PLANS: usize = 16;
/// This holds a plan, and the id of the limiter whose timeline it is on.
type RecentPlan = Cell<Option<(u64, Config)>>;
per_thread!(static RECENT: [RecentPlan; RECENT_PLANS] = const { [const { Cell::new(None) }; RECENT_PLANS] });

/// Gives a number above zero, and above every one that was given out before.
pub(super) fn unique_number() -> u64 {
    per_process!(static ISSUED: AtomicU64 = AtomicU64::new(0));
    ISSUED.fetch_add(1, Relaxed) + 1
}

/// A version holds the limiter's own terms, from one change until the next. The alignment keeps
/// them off the cache line of their reference count.
#[repr(C, align(64))]
pub(crate) struct Version {
    pub(crate) config: Config,
    /// The states that are under these terms have this era (D4).
    pub(crate) era: u64,
    /// This many changes came before.
    pub(crate) number: u64,
}

impl Version {
    pub(crate) fn first(config: Config) -> Self {
        Self { config, era: 0, number: 0 }
    }

    pub(crate) fn next(&self, config: Config) -> Self {
        let era = if config.is_equivalent(&self.config) { self.era } else { unique_number() };
        Self { config, era, number: self.number + 1 }
    }
}

/// What a decision reads comes first.
#[repr(C)]
pub(crate) struct Settings {
    /// Until then the whole limiter is paused.
    paused_until: AtomicU64,
    /// A lockout lasts this long, and zero means that there is none.
    lockout: AtomicU64,
    pub(in crate::limit) counts: DecisionCounts,
    pub(crate) time: Timeline,
    pub(super) reclaimer: BoxReclaimer<BoxedState>,
    /// This tells the limiter's receipts from those of others.
    pub(crate) id: u64,
    /// Until there is a receipt, a reset has none to void, and so frees its key's entry at once.
    has_receipts: AtomicBool,
}

impl Settings {
    pub(crate) fn new(time: Timeline, lockout: u64, has_stats: bool) -> Self {
        let (paused_until, reclaimer, has_receipts) = Default::default();
        let (lockout, counts) = (AtomicU64::new(lockout), DecisionCounts::new(has_stats));
        Self { paused_until, lockout, counts, time, reclaimer, id: unique_number(), has_receipts }
    }

    #[inline]
    pub(super) fn lockout(&self) -> u64 {
        self.lockout.load(Relaxed)
    }

    #[cfg(feature = "rules")]
    pub(crate) fn set_lockout(&self, lockout: u64) {
        self.lockout.store(lockout, Relaxed);
    }

    #[inline]
    pub(crate) fn paused_until(&self) -> u64 {
        self.paused_until.load(Relaxed)
    }

    /// Replaces the end of the whole limiter's pause with what `end` makes of it.
    pub(crate) fn update_pause(&self, end: impl Fn(u64) -> u64) {
        // Unmodelled (SeqCst): as for `StateWord::swap_if`.
        let _ = self.paused_until.fetch_update(SeqCst, Relaxed, |old| Some(end(old)));
    }

    /// This comes before the charge, so whoever sees that charge sees this too.
    #[inline]
    pub(crate) fn expect_receipt(&self) {
        if !self.has_receipts() {
            self.has_receipts.store(true, Relaxed);
        }
    }

    #[inline]
    pub(super) fn has_receipts(&self) -> bool {
        self.has_receipts.load(Relaxed)
    }

    /// Locks a decision out if the whole limiter is paused.
    pub(crate) fn with_pause(&self, decision: Decision, now: u64, cost: u64) -> Decision {
        match self.paused_until().saturating_sub(now) {
            0 => decision,
            left => decision.locked_for(left, cost),
        }
    }

    /// Gives the arithmetic of these terms on the limiter's timeline. Working that out takes longer
    /// than a decision, and a plan may come with every call, so each thread remembers a few.
    #[inline(always)]
    pub(crate) fn plan(&self, terms: Terms) -> Result<Config, BuildError> {
        let mixed = terms.quota.count()
            ^ (terms.quota.period().as_secs() ^ (self.id << 20)).rotate_left(32);
        let index = (mixed.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56) as usize % RECENT_PLANS;
        let is_known = |(id, plan): (u64, Config)| id == self.id && plan.terms() == terms;
        if !RECENT.with(|recent| recent[index].get().is_some_and(is_known)) {
            self.remember(terms, index)?;
        }
        Ok(RECENT.with(|recent| recent[index].get()).expect("it is remembered").1)
    }

    #[cold]
    #[inline(never)]
    fn remember(&self, terms: Terms, index: usize) -> Result<(), BuildError> {
        let plan = Config::new(terms.quota, terms.algorithm, self.time.origin())?;
        RECENT.with(|recent| recent[index].set(Some((self.id, plan))));
        Ok(())
    }
}
