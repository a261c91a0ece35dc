//! Denials that Redis gave, which are given again here for as long as they must still hold.
//!
//! Unless another process gives tokens back, a denial holds at least until the key next gains one
//! or its lockout ends.

use super::state::RateState;
use crate::redis::key::KeyDigest;
use crate::redis::script::{KeyAnswer, Operation};
use crate::{Decision, Quota};

/// Another process's refund, reset or raised quota is noticed within so many nanoseconds.
pub(super) const LONGEST_MEMORY: u64 = 1_000_000_000;
/// A wait depends on the cost, so each cost is remembered by itself.
const MOST_COSTS: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct RememberedDenial {
    /// The denial is given again only under this plan, or under none if that is `None`.
    plan: Option<Quota>,
    cost: u64,
    answer: KeyAnswer,
    holds_until: u64,
}

impl RateState {
    #[inline]
    pub(super) fn recall_denial(&self, key: KeyDigest, cost: u64, now: u64) -> Option<Decision> {
        let changes = self.keys.store.pending.changes(key);
        self.denials.read(&key, |denials| {
            let denial = denials.iter().find(|old| old.cost == cost && old.plan == self.plan)?;
            let holds = now < denial.holds_until && denial.answer.changes == changes;
            holds.then(|| self.decision(denial.answer.at(now), cost))
        })?
    }

    /// Brings what this process knows up to date with a decision from Redis.
    pub(super) fn hear(&self, key: KeyDigest, cost: u64, answer: KeyAnswer, operation: Operation) {
        self.note_for_outage(key, answer);
        // Only a denial that could start a lockout can stand in for one that does.
        let is_final = match operation {
            Operation::Wait => self.config.lockout == 0,
            other => other != Operation::Peek,
        };
        if answer.taken > 0 {
            self.denials.invalidate(&key);
        } else if is_final && !self.decision(answer, cost).is_allowed() {
            self.remember_denial(key, cost, answer);
        }
    }

    fn remember_denial(&self, key: KeyDigest, cost: u64, answer: KeyAnswer) {
        let times = [answer.figures.refill, answer.locked_for];
        let life = times.into_iter().filter(|&time| time > 0).fold(LONGEST_MEMORY, u64::min);
        let holds_until = answer.sent.saturating_add(life);
        let mut denials = vec![RememberedDenial { plan: self.plan, cost, answer, holds_until }];
        let still_holds = |old: &&RememberedDenial| {
            let is_as_locked = (old.answer.locked_for > 0) == (answer.locked_for > 0);
            old.cost != cost
                && old.plan == self.plan
                && answer.received < old.holds_until
                && is_as_locked
        };
        self.denials
            .read(&key, |old| denials.extend(old.iter().filter(still_holds).take(MOST_COSTS - 1)));
        self.denials.insert(key, denials.into());
    }
}
