//! Denials that Redis gave, which are given again here for as long as they must still hold.
//!
//! Unless another process gives tokens back, a denial holds at least until the key next gains one
//! or its lockout ends.

use crate::Quota;
use crate::redis::key::{ByDigest, KeyDigest, by_digest};
use crate::redis::script::KeyAnswer;

/// Nanoseconds. Another process's refund, reset or raised quota is noticed within this time.
pub(super) const LONGEST_MEMORY: u64 = 1_000_000_000;
/// A wait depends on the cost, so each cost is remembered by itself.
const MOST_COSTS: usize = 8;

pub(super) struct Denials {
    by_key: ByDigest<Box<[RememberedDenial]>>,
    /// Only denials under this plan, or under none, are given again.
    plan: Option<Quota>,
}

#[derive(Clone, Copy)]
struct RememberedDenial {
    plan: Option<Quota>,
    cost: u64,
    answer: KeyAnswer,
    /// The key's [changes](crate::redis::pending::PendingUpdates::changes) when the call left.
    changes: u64,
    holds_until: u64,
}

impl Denials {
    pub(super) fn new(max_keys: usize) -> Self {
        Self { by_key: by_digest(max_keys), plan: None }
    }

    pub(super) fn with_quota(&self, quota: Quota) -> Self {
        Self { by_key: self.by_key.clone(), plan: Some(quota) }
    }

    #[inline]
    pub(super) fn recall(
        &self,
        key: KeyDigest,
        cost: u64,
        now: u64,
        changes: u64,
    ) -> Option<KeyAnswer> {
        self.by_key.read(&key, |denials| {
            let is_same = |old: &&RememberedDenial| old.cost == cost && old.plan == self.plan;
            let denial = denials
                .iter()
                .find(is_same)
                .filter(|old| now < old.holds_until && old.changes == changes)?;
            Some(denial.answer.at(now))
        })?
    }

    pub(super) fn remember(&self, key: KeyDigest, cost: u64, answer: KeyAnswer, changes: u64) {
        let times = [answer.figures.refill, answer.locked_for];
        let life = times.into_iter().filter(|&time| time > 0).fold(LONGEST_MEMORY, u64::min);
        let holds_until = answer.sent.saturating_add(life);
        let mut denials =
            vec![RememberedDenial { plan: self.plan, cost, answer, changes, holds_until }];
        let still_holds = |old: &&RememberedDenial| {
            let is_as_locked = (old.answer.locked_for > 0) == (answer.locked_for > 0);
            old.cost != cost
                && old.plan == self.plan
                && answer.received < old.holds_until
                && is_as_locked
        };
        self.by_key
            .read(&key, |old| denials.extend(old.iter().filter(still_holds).take(MOST_COSTS - 1)));
        self.by_key.insert(key, denials.into());
    }

    /// The key has changed, so the remembered figures are out of date.
    pub(super) fn forget(&self, key: KeyDigest) {
        self.by_key.invalidate(&key);
    }
}
