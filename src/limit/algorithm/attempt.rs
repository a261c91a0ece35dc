//! What a step is asked, and what it answers.

use super::{Availability, Fingerprint, Reading};

/// An attempt is a request for tokens. It is public only so that the sealed `Engine` may name it.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Attempt {
    pub(crate) cost: u64,
    /// The flags lie below the nanoseconds that a queued caller has waited. As two words, an attempt
    /// is passed in registers.
    bits: u64,
}

impl Attempt {
    const DRY_RUN: u64 = 1;
    /// The caller will ask again, so a denial is not held against it.
    const PATIENT: u64 = 1 << 1;
    /// The caller has been queued, and its turn has come.
    const TURN: u64 = 1 << 2;
    const FLAG_BITS: u32 = 3;

    #[inline]
    pub(crate) fn take(cost: u64) -> Self {
        Self { cost, bits: 0 }
    }

    /// Takes the cost if it is there, and starts no lockout if it is not.
    #[inline]
    pub(crate) fn wait(cost: u64) -> Self {
        Self { cost, bits: Self::PATIENT }
    }

    pub(crate) fn turn(cost: u64, waited: u64) -> Self {
        let waited = waited.min(u64::MAX >> Self::FLAG_BITS) << Self::FLAG_BITS;
        Self { cost, bits: waited | Self::PATIENT | Self::TURN }
    }

    /// Changes nothing at all.
    #[inline]
    pub(crate) fn peek(cost: u64) -> Self {
        Self::wait(cost).dry_run()
    }

    /// Makes the request take nothing. Its denial counts as the request's would.
    #[inline]
    pub(crate) fn dry_run(self) -> Self {
        Self { bits: self.bits | Self::DRY_RUN, ..self }
    }

    /// Keeps a denial from being held against the caller.
    pub(crate) fn patient(self) -> Self {
        Self { bits: self.bits | Self::PATIENT, ..self }
    }

    #[inline]
    pub(crate) fn with_cost(self, cost: u64) -> Self {
        Self { cost, ..self }
    }

    #[inline]
    pub(crate) fn is_dry_run(self) -> bool {
        self.bits & Self::DRY_RUN != 0
    }

    #[inline]
    pub(crate) fn is_peek(self) -> bool {
        self.is_dry_run() && !self.may_lock_out()
    }

    #[inline]
    pub(crate) fn is_turn(self) -> bool {
        self.bits & Self::TURN != 0
    }

    #[inline]
    pub(super) fn waited(self) -> u64 {
        self.bits >> Self::FLAG_BITS
    }

    #[inline]
    pub(crate) fn may_lock_out(self) -> bool {
        self.bits & Self::PATIENT == 0
    }

    /// Says whether that answer is the last that the request gets from this limiter.
    #[inline]
    pub(crate) fn is_final(self, is_allowed: bool) -> bool {
        if is_allowed { !self.is_dry_run() } else { self.may_lock_out() }
    }

    /// Says what an admission takes.
    #[inline]
    pub(crate) fn charge(self) -> u64 {
        if self.is_dry_run() { 0 } else { self.cost }
    }

    /// Says what this request takes, given the availability.
    #[inline]
    pub(super) fn taken(self, availability: Availability) -> u64 {
        if availability == Availability::Allowed { self.charge() } else { 0 }
    }
}

/// A usage is what a key has used, under any algorithm but the log. The default owes nothing.
///
/// It usually packs into one word. Late costs and lowered quotas can make it too large for that.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub(crate) struct Usage {
    /// This is the time at which a bucket is full again, or the window that is counted.
    pub(crate) mark: u64,
    pub(super) used: u64,
    /// A counter admitted this much in the window before.
    pub(super) previous: u64,
    /// Late costs have left this much for a counter's following windows.
    pub(super) carried: u64,
}

impl Usage {
    #[inline]
    pub(super) fn at(mark: u64) -> Self {
        Self { mark, ..Self::default() }
    }

    /// Gives all the tokens that a window or a counter holds against the key.
    #[inline]
    pub(super) fn total(self) -> u64 {
        self.previous.saturating_add(self.used).saturating_add(self.carried)
    }
}

pub(crate) struct StepResult {
    pub(crate) availability: Availability,
    pub(crate) reading: Reading,
    /// If anything was taken, this usage is to be stored.
    pub(crate) next: Option<Usage>,
}

/// A charge tells a refund about the admission that it undoes. It is public only so that the sealed
/// `Engine` may name it.
#[derive(Clone, Copy, Default, Debug)]
pub struct Charge {
    pub(crate) at: u64,
    /// This names the window or the log's record that was charged.
    pub(crate) mark: u64,
    pub(crate) terms: Fingerprint,
    /// A reset or a change raises the state's era above this, and so voids the charge.
    pub(crate) era: u64,
}

/// A refund gives back tokens of an earlier charge.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Refund {
    pub(crate) charge: Charge,
    pub(crate) tokens: u64,
    /// If this is set, a bucket keeps back what has refilled since, which others may have taken.
    pub(crate) is_rollback: bool,
}
