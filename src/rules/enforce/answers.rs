//! A request's budgets, and what has been decided about each.

use std::cell::RefCell;
use std::mem;

use crate::rules::matching::Match;
use crate::{Decision, Quota};

/// A thread keeps this many emptied lists, each with room for at most this many answers.
const MOST_KEPT: usize = 16;

thread_local! {
    /// Reusing these keeps a verdict small, and quick to move, without an allocation for each.
    static SPARE: RefCell<Vec<(Vec<Answer>, Plans)>> = const { RefCell::new(Vec::new()) };
}

/// A match, and what has been decided about it.
#[derive(Clone, Copy)]
pub(crate) struct Answer {
    pub(super) found: Match,
    pub(super) decision: Option<Decision>,
    /// Whether the decision is that of `in_flight`, and not that of `limit`.
    pub(super) is_in_flight: bool,
}

impl From<Match> for Answer {
    #[inline]
    fn from(found: Match) -> Self {
        Self { found, decision: None, is_in_flight: false }
    }
}

impl AsMut<Match> for Answer {
    #[inline]
    fn as_mut(&mut self) -> &mut Match {
        &mut self.found
    }
}

impl Answer {
    /// Of a rule's two limits, the one that denies speaks for it, or else its rate.
    pub(super) fn record(&mut self, decision: Decision, is_in_flight: bool) {
        let rank = |decision: Decision, is_in_flight: bool| (!decision.is_allowed(), !is_in_flight);
        let outranks = |old| rank(old, self.is_in_flight) > rank(decision, is_in_flight);
        if !self.decision.is_some_and(outranks) {
            (self.decision, self.is_in_flight) = (Some(decision), is_in_flight);
        }
    }

    #[inline]
    pub(super) fn is_denied(&self) -> bool {
        matches!(&self.decision, Some(decision) if !decision.is_allowed())
    }
}

/// The rules under which the client has a quota of its own, each with that quota.
#[derive(Clone, Default)]
pub(super) struct Plans(pub(super) Vec<(usize, Quota)>);

impl Plans {
    pub(super) fn of(&self, rule: usize) -> Option<&Quota> {
        self.0.iter().find(|plan| plan.0 == rule).map(|plan| &plan.1)
    }
}

#[derive(Clone)]
pub(super) struct Answers {
    /// In the order of the set, but with shadow rules last. A rule has one for each of its keys.
    pub(super) list: Vec<Answer>,
    pub(super) plans: Plans,
}

impl Answers {
    #[inline]
    pub(super) fn new() -> Self {
        let spare = SPARE.try_with(|spare| spare.borrow_mut().pop());
        let (list, plans) = spare.ok().flatten().unwrap_or_default();
        Self { list, plans }
    }
}

impl Drop for Answers {
    #[inline]
    fn drop(&mut self) {
        let _ = SPARE.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if spare.len() < MOST_KEPT && self.list.capacity() <= MOST_KEPT {
                self.list.clear();
                self.plans.0.clear();
                spare.push((mem::take(&mut self.list), mem::take(&mut self.plans)));
            }
        });
    }
}
