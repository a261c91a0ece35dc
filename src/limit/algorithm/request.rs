//! What a step is asked, and what it answers.

use super::{Reading, Verdict};

/// Public only so that the sealed `Engine` may name it.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub(crate) cost: u64,
    pub(crate) intent: Intent,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Intent {
    /// Take the cost if it is there.
    Take,
    /// Change nothing.
    Peek,
    /// Take nothing, but let a denial start a lockout: the first pass over a composition.
    Check,
    /// Take the cost if it is there, or else book a turn that is at most `patience` nanoseconds
    /// away, if the algorithm has turns. A denial starts no lockout.
    Book { patience: u64 },
}

impl Request {
    #[inline(always)]
    pub(crate) fn take(cost: u64) -> Self {
        Self { cost, intent: Intent::Take }
    }

    #[inline(always)]
    pub(crate) fn peek(cost: u64) -> Self {
        Self { cost, intent: Intent::Peek }
    }

    pub(crate) fn book(cost: u64, patience: u64) -> Self {
        Self { cost, intent: Intent::Book { patience } }
    }

    /// The same request, for a limiter on which it must not book a turn.
    pub(crate) fn without_turn(self) -> Self {
        if matches!(self.intent, Intent::Book { .. }) { Self::book(self.cost, 0) } else { self }
    }

    /// The same request, taking nothing.
    pub(crate) fn dry_run(self) -> Self {
        Self { intent: if self.may_lock_out() { Intent::Check } else { Intent::Peek }, ..self }
    }

    /// What an admission takes.
    #[inline(always)]
    pub(crate) fn charge(self) -> u64 {
        if matches!(self.intent, Intent::Take | Intent::Book { .. }) { self.cost } else { 0 }
    }

    /// What this request takes, given the verdict.
    #[inline(always)]
    pub(super) fn taken(self, verdict: Verdict) -> u64 {
        if verdict == Verdict::Allowed { self.charge() } else { 0 }
    }

    pub(crate) fn may_lock_out(self) -> bool {
        matches!(self.intent, Intent::Take | Intent::Check)
    }
}

pub(crate) struct Step {
    pub(crate) verdict: Verdict,
    pub(crate) reading: Reading,
    /// The state to store, if anything was taken.
    pub(crate) next: Option<u64>,
}

/// When a cost was taken, and the state that this left.
#[derive(Clone, Copy, Default, Debug)]
pub(crate) struct Charge {
    pub(crate) at: u64,
    pub(crate) state: u64,
}
