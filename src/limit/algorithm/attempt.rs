//! What a step is asked, and what it answers.

use super::{Availability, Reading};

/// Public only so that the sealed `Engine` may name it.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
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
    /// As `Take`, but a denial starts no lockout.
    Wait,
    /// As `Wait`, for more of a request that has passed already.
    Settle,
    /// As `Wait`, from a waiter that has been queued for `waited` nanoseconds.
    Turn { waited: u64 },
}

impl Attempt {
    #[inline(always)]
    pub(crate) fn take(cost: u64) -> Self {
        Self { cost, intent: Intent::Take }
    }

    #[inline(always)]
    pub(crate) fn peek(cost: u64) -> Self {
        Self { cost, intent: Intent::Peek }
    }

    pub(crate) fn wait(cost: u64) -> Self {
        Self { cost, intent: Intent::Wait }
    }

    pub(crate) fn settle(cost: u64) -> Self {
        Self { cost, intent: Intent::Settle }
    }

    pub(crate) fn turn(cost: u64, waited: u64) -> Self {
        Self { cost, intent: Intent::Turn { waited } }
    }

    pub(crate) fn is_turn(self) -> bool {
        matches!(self.intent, Intent::Turn { .. })
    }

    /// The same request, taking nothing.
    #[inline(always)]
    pub(crate) fn dry_run(self) -> Self {
        Self { intent: if self.may_lock_out() { Intent::Check } else { Intent::Peek }, ..self }
    }

    /// What an admission takes.
    #[inline(always)]
    pub(crate) fn charge(self) -> u64 {
        if self.is_dry_run() { 0 } else { self.cost }
    }

    #[inline(always)]
    pub(crate) fn is_dry_run(self) -> bool {
        matches!(self.intent, Intent::Peek | Intent::Check)
    }

    /// What this request takes, given the availability.
    #[inline(always)]
    pub(super) fn taken(self, availability: Availability) -> u64 {
        if availability == Availability::Allowed { self.charge() } else { 0 }
    }

    /// Whether that answer is the last that a request gets from this limiter.
    pub(crate) fn is_final(self, is_allowed: bool) -> bool {
        match self.intent {
            Intent::Take => true,
            Intent::Peek | Intent::Settle => false,
            Intent::Check => !is_allowed,
            Intent::Wait | Intent::Turn { .. } => is_allowed,
        }
    }

    #[inline(always)]
    pub(crate) fn may_lock_out(self) -> bool {
        matches!(self.intent, Intent::Take | Intent::Check)
    }
}

pub(crate) struct StepResult {
    pub(crate) availability: Availability,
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

/// Tokens of an earlier charge that are to go back.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Refund {
    pub(crate) charge: Charge,
    pub(crate) tokens: u64,
    /// A bucket gives them all back, even if they may have refilled since.
    pub(crate) is_exact: bool,
}
