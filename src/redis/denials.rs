//! Denials that Redis gave, which are given again here for as long as they must still hold.
//!
//! Other processes can only take tokens, so a denial holds at least until the key next gains one
//! or its lockout ends.

use super::key::{ByDigest, Digest, by_digest};
use super::script::Answer;

/// Nanoseconds. A raised quota or a deleted key is noticed within this time.
const LONGEST_MEMORY: u64 = 1_000_000_000;
/// A wait depends on the cost, so each cost is remembered by itself.
const MOST_COSTS: usize = 8;

pub(super) struct Denials(ByDigest<Box<[Denial]>>);

#[derive(Clone, Copy)]
struct Denial {
    cost: u64,
    answer: Answer,
    received: u64,
    holds_until: u64,
}

/// When a call left and when its reply came. Redis read its clock at some time in between.
#[derive(Clone, Copy)]
pub(super) struct Trip {
    pub(super) sent: u64,
    pub(super) received: u64,
}

impl Denials {
    pub(super) fn new(max_keys: usize) -> Self {
        Self(by_digest(max_keys))
    }

    #[inline]
    pub(super) fn recall(&self, key: Digest, cost: u64, now: u64) -> Option<Answer> {
        self.0.read(&key, |denials| {
            let denial = denials.iter().find(|old| old.cost == cost && now < old.holds_until)?;
            Some(denial.answer.aged(now.saturating_sub(denial.received)))
        })?
    }

    pub(super) fn remember(&self, key: Digest, cost: u64, answer: Answer, trip: Trip) {
        let changes = [answer.figures.refill, answer.locked_for];
        let life = changes.into_iter().filter(|&time| time > 0).fold(LONGEST_MEMORY, u64::min);
        let holds_until = trip.sent.saturating_add(life);
        let mut denials = vec![Denial { cost, answer, received: trip.received, holds_until }];
        let still_holds = |old: &&Denial| {
            let is_as_locked = (old.answer.locked_for > 0) == (answer.locked_for > 0);
            old.cost != cost && trip.received < old.holds_until && is_as_locked
        };
        self.0
            .read(&key, |old| denials.extend(old.iter().filter(still_holds).take(MOST_COSTS - 1)));
        self.0.insert(key, denials.into());
    }

    /// Tokens were taken, so the remembered figures are out of date.
    pub(super) fn forget(&self, key: Digest) {
        self.0.invalidate(&key);
    }
}
