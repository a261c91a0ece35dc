//! A request's budgets, and what has been decided about each.

use std::cell::RefCell;
use std::mem;
use std::thread::LocalKey;

use super::backend::Rate;
use crate::limit::algorithm::{Availability, Figures};
use crate::rules::matching::{ClientKey, Match};
use crate::{Algorithm, Decision};

/// An answer is one budget of a request, and what has been decided about it.
#[derive(Clone)]
pub(crate) struct Answer {
    pub(crate) found: Match,
    /// This is the rule's limiter under the client's own quota, if it has one.
    pub(super) plan: Option<Rate>,
    pub(super) decision: Option<Decision>,
    /// If this is set, the decision is that of `in_flight`, and not that of `limit`.
    pub(super) is_in_flight: bool,
}

impl Answer {
    /// Makes an undecided answer, whose key is still to be filled in.
    #[inline]
    pub(super) fn new(rule: usize, cost: u64) -> Self {
        let found = Match { rule, key: ClientKey::Ipv4([0; 4]), cost };
        Self { found, plan: None, decision: None, is_in_flight: false }
    }

    /// Of a rule's two limits, the one that denies speaks for it, or else its rate.
    pub(super) fn record(&mut self, decision: Decision, is_in_flight: bool) {
        let rank = |decision: Decision, is_in_flight: bool| (!decision.is_allowed(), !is_in_flight);
        let outranks = |old| rank(old, self.is_in_flight) > rank(decision, is_in_flight);
        if !self.decision.is_some_and(outranks) {
            (self.decision, self.is_in_flight) = (Some(decision), is_in_flight);
        }
    }

    #[inline]
    pub(crate) fn is_denied(&self) -> bool {
        matches!(&self.decision, Some(decision) if !decision.is_allowed())
    }

    #[inline]
    pub(super) fn has_rule_of(&self, other: &Self) -> bool {
        self.found.rule == other.found.rule
    }
}

/// Makes a decision that depends on requests in flight. Nobody knows when they will end, so a
/// denial says to retry in a second.
pub(super) fn while_in_flight(algorithm: Algorithm, is_allowed: bool, remaining: u64) -> Decision {
    const SECOND: u64 = 1_000_000_000;
    let availability = if is_allowed { Availability::Allowed } else { Availability::Later };
    let figures = Figures { remaining, wait: SECOND, refill: SECOND, reset: SECOND };
    Decision::new(algorithm, availability, figures.into())
}

/// The answers are in the order of the set, but with shadow rules last. A rule has one for each
/// key.
#[derive(Clone)]
pub(crate) struct Answers(pub(crate) Vec<Answer>);

thread_local!(static SPARE: Spares<Vec<Answer>> = const { RefCell::new(Vec::new()) });

impl Answers {
    #[inline]
    pub(super) fn new() -> Self {
        Self(take_spare(&SPARE))
    }
}

impl Drop for Answers {
    #[inline]
    fn drop(&mut self) {
        self.0.clear();
        keep_spare(&SPARE, self.0.capacity(), mem::take(&mut self.0));
    }
}

/// A thread keeps its emptied lists. Reusing them keeps a verdict small without an allocation for
/// each.
pub(super) type Spares<T> = RefCell<Vec<T>>;

#[inline]
pub(super) fn take_spare<T: Default>(spares: &'static LocalKey<Spares<T>>) -> T {
    spares.try_with(|spares| spares.borrow_mut().pop()).ok().flatten().unwrap_or_default()
}

#[inline]
pub(super) fn keep_spare<T>(spares: &'static LocalKey<Spares<T>>, capacity: usize, list: T) {
    /// A thread keeps this many lists of a kind, each with room for at most this many items.
    const MOST: usize = 16;
    let _ = spares.try_with(|spares| {
        let mut spares = spares.borrow_mut();
        if spares.len() < MOST && capacity <= MOST {
            spares.push(list);
        }
    });
}
