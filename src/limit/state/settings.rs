//! What all the states of one limiter have in common.

use super::boxed::BoxedState;
use crate::clock::Timeline;
use crate::limit::Decision;
use crate::limit::algorithm::Config;
use crate::limit::stats::DecisionCounts;
use crate::reclaim::BoxReclaimer;
use crate::sync::{AtomicBool, AtomicU64, Relaxed, SeqCst, parallelism, per_process};

/// A number above zero, and above every one that was given out before.
pub(crate) fn unique_number() -> u64 {
    per_process!(static ISSUED: AtomicU64 = AtomicU64::new(0));
    ISSUED.fetch_add(1, Relaxed) + 1
}

/// The limiter's own terms, from one change until the next. The alignment keeps them off the cache
/// line of their reference count.
#[repr(C, align(64))]
pub(crate) struct Version {
    pub(crate) config: Config,
    /// The stamp of the states that are under these terms (D4).
    pub(crate) stamp: u64,
    /// How many changes came before.
    pub(crate) number: u64,
}

impl Version {
    pub(crate) fn first(config: Config) -> Self {
        Self { config, stamp: 0, number: 0 }
    }

    pub(crate) fn next(&self, config: Config) -> Self {
        let stamp = if config.is_equivalent(&self.config) { self.stamp } else { unique_number() };
        Self { config, stamp, number: self.number + 1 }
    }
}

/// What a decision reads comes first.
#[repr(C)]
pub(crate) struct Settings {
    /// The end of the whole limiter's pause.
    paused_until: AtomicU64,
    /// How long a lockout lasts, or zero for none.
    lockout: AtomicU64,
    pub(in crate::limit) counts: DecisionCounts,
    pub(crate) time: Timeline,
    pub(super) reclaimer: BoxReclaimer<BoxedState>,
    /// This tells the limiter's receipts from those of others.
    pub(crate) id: u64,
    /// Until there is a receipt, a reset or a change has none to void.
    has_receipts: AtomicBool,
}

impl Settings {
    pub(crate) fn new(time: Timeline, lockout: u64, has_stats: bool) -> Self {
        // The first box needs this, and no decision may wait while it is found out.
        parallelism();
        let (paused_until, reclaimer, has_receipts) = Default::default();
        let (lockout, id) = (AtomicU64::new(lockout), unique_number());
        Self {
            paused_until,
            lockout,
            counts: DecisionCounts::new(has_stats),
            time,
            reclaimer,
            id,
            has_receipts,
        }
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
        // Unmodelled (SeqCst): as for `StateSlot::store`.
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

    /// What a key that owes nothing is told.
    pub(crate) fn peek_fresh(&self, config: &Config, cost: u64) -> Decision {
        let now = self.time.now();
        let decision = config.peek_fresh(now, cost);
        match self.paused_until().saturating_sub(now) {
            0 => decision,
            left => decision.locked_for(left, cost),
        }
    }
}
