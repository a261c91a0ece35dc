//! Counting decisions without making threads contend.

use super::Decision;
use super::algorithm::Attempt;
use crate::sync::Tally;

/// What a limiter has decided since it was built. Peeks and late charges do not count, and a
/// waiter counts once, when it is allowed.
///
/// ```
/// use millpond::{Limiter, Quota};
///
/// let limiter = Limiter::builder(Quota::per_day(1)).stats().build()?;
/// let _ = (limiter.try_acquire(), limiter.try_acquire());
/// let stats = limiter.stats().expect("they were asked for");
/// assert_eq!((stats.allowed(), stats.denied()), (1, 1));
/// # Ok::<(), millpond::BuildError>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LimiterStats {
    allowed: u64,
    denied: u64,
    overflowed: u64,
    lockouts: u64,
}

impl LimiterStats {
    /// Requests that were allowed.
    pub fn allowed(&self) -> u64 {
        self.allowed
    }

    /// Requests that this limiter denied.
    pub fn denied(&self) -> u64 {
        self.denied
    }

    /// Those of either kind whose key had [no entry of its own](Decision::is_overflow).
    pub fn overflowed(&self) -> u64 {
        self.overflowed
    }

    /// Lockouts that began.
    pub fn lockouts(&self) -> u64 {
        self.lockouts
    }
}

/// Counts nothing unless statistics were asked for.
pub(super) struct DecisionCounts(Option<Tally<4>>);

impl DecisionCounts {
    pub(super) fn new(is_on: bool) -> Self {
        Self(is_on.then(|| Tally::new(256)))
    }

    #[inline]
    pub(super) fn count(&self, attempt: Attempt, decision: &Decision) {
        if let Some(tally) = &self.0
            && attempt.is_final(decision.is_allowed())
        {
            add_one(tally, if decision.is_allowed() { ALLOWED } else { DENIED });
            if decision.is_overflow() {
                add_one(tally, OVERFLOWED);
            }
            if decision.starts_lockout() {
                add_one(tally, LOCKOUTS);
            }
        }
    }

    #[inline]
    pub(super) fn count_admission(&self) {
        if let Some(tally) = &self.0 {
            add_one(tally, ALLOWED);
        }
    }

    pub(super) fn sum(&self) -> Option<LimiterStats> {
        let [allowed, denied, overflowed, lockouts] = self.0.as_ref()?.sums();
        Some(LimiterStats { allowed, denied, overflowed, lockouts })
    }
}

const ALLOWED: usize = 0;
const DENIED: usize = 1;
const OVERFLOWED: usize = 2;
const LOCKOUTS: usize = 3;

/// This is out of line, so that a limiter without statistics does not carry the code.
#[inline(never)]
fn add_one(tally: &Tally<4>, index: usize) {
    tally.add_one(index);
}
