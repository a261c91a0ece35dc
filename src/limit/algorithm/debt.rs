//! What a key owes, in a form that any algorithm can take over.

use std::ops::{Add, Sub};

use super::Terms;
use crate::limit::Algorithm;

/// This is a number of tokens, with its fraction. Sums and differences saturate.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub(crate) struct Tokens(u128);

impl Tokens {
    pub(crate) const ZERO: Self = Self(0);
    /// These bits of fraction are finer than any bucket's unit, and fit a signed 64-bit number.
    const POINT: u32 = 63;

    #[inline]
    pub(crate) fn whole(tokens: u64) -> Self {
        Self(u128::from(tokens) << Self::POINT)
    }

    /// Rounds down by less than a unit, so [`in_units`](Self::in_units) gives `units` back.
    pub(super) fn of_units(units: u64, per_token: u64) -> Self {
        Self((u128::from(units) << Self::POINT) / u128::from(per_token))
    }

    pub(super) fn times(self, factor: u64) -> Self {
        Self(self.0.saturating_mul(factor.into()))
    }

    /// Gives `part` in `whole` of these tokens, rounded up.
    pub(crate) fn share(self, part: u64, whole: u64) -> Self {
        Self(self.0.div_ceil(whole.into())).times(part)
    }

    pub(crate) fn rounded_up(self) -> u64 {
        self.in_units(1)
    }

    /// Converts to units, of which a token has `per_token`, and rounds up.
    #[inline]
    pub(super) fn in_units(self, per_token: u64) -> u64 {
        let [whole, fraction] = <[u64; 2]>::from(self);
        let part = (u128::from(fraction) * u128::from(per_token)).div_ceil(1 << Self::POINT);
        whole.saturating_mul(per_token).saturating_add(part as u64)
    }
}

/// The array holds the whole tokens, and the fraction in parts of 2^63.
impl From<Tokens> for [u64; 2] {
    #[inline]
    fn from(Tokens(fixed): Tokens) -> Self {
        let whole = (fixed >> Tokens::POINT).try_into().unwrap_or(u64::MAX);
        [whole, (fixed % (1 << Tokens::POINT)) as u64]
    }
}

impl From<[u64; 2]> for Tokens {
    fn from([whole, fraction]: [u64; 2]) -> Self {
        Self::whole(whole) + Self(fraction.into())
    }
}

impl Add for Tokens {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Tokens {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

/// These tokens were spent `age` nanoseconds ago.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Spent {
    pub(crate) age: u64,
    pub(crate) cost: u64,
}

/// A debt is all that is held against a key at one moment. Its times count from that moment, so it
/// can be taken over under any terms and on any timeline.
#[derive(Clone, Debug)]
pub(crate) struct Debt {
    pub(crate) terms: Terms,
    /// These tokens count against the quota.
    pub(crate) tokens: Tokens,
    /// This says when the tokens were spent, oldest first, under an algorithm that keeps that.
    pub(crate) spent: Vec<Spent>,
    /// All of the tokens have aged out after this time.
    pub(crate) drains_in: u64,
    /// A change had no room for these tokens, which age out after `aside_for`.
    pub(crate) aside: u64,
    pub(crate) aside_for: u64,
    pub(crate) locked_for: u64,
    /// After this time nothing is left of what the key inherited from a shared budget.
    pub(crate) inherited_for: u64,
}

impl Debt {
    pub(crate) fn is_clear(&self) -> bool {
        self.tokens == Tokens::ZERO && self.aside == 0 && self.locked_for == 0
    }

    /// Says what late costs took beyond the quota. A log and a counter only count that for longer.
    pub(crate) fn overdraft(&self) -> Tokens {
        match self.terms.algorithm {
            Algorithm::SlidingLog | Algorithm::SlidingCounter => Tokens::ZERO,
            _ if self.spent.is_empty() => self.tokens - Tokens::whole(self.terms.capacity()),
            _ => self.spent.iter().fold(self.tokens, |rest, it| rest - Tokens::whole(it.cost)),
        }
    }
}
