//! The algorithms whose usage fits one word, behind one type.

use super::counter::Counter;
use super::window::Window;
use super::{Attempt, Availability, RateBucket, Reading, Refund, Spent, StepResult, Tokens, Usage};
use crate::clock::Timeline;

#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub(crate) enum Meter {
    Bucket(RateBucket),
    Window(Window),
    Counter(Counter),
}

/// Evaluates the first expression for a bucket, and the second for either kind of window.
macro_rules! dispatch {
    ($meter:expr, $bucket:pat => $of_bucket:expr, $window:ident => $of_window:expr) => {
        match $meter {
            Meter::Bucket($bucket) => $of_bucket,
            Meter::Window($window) => $of_window,
            Meter::Counter($window) => $of_window,
        }
    };
}

impl Meter {
    #[inline]
    pub(super) fn horizon(&self) -> u64 {
        dispatch!(self, bucket => bucket.horizon, window => window.horizon)
    }

    #[inline]
    pub(crate) fn unpack(&self, word: u64) -> Usage {
        dispatch!(self, _ => Usage::at(word), window => window.unpack(word))
    }

    /// Gives the usage as at most [`STATE_BITS`](super::STATE_BITS) bits, if it fits.
    #[inline(always)]
    pub(crate) fn pack(&self, usage: Usage) -> Option<u64> {
        dispatch!(self, _ => Some(usage.mark), window => window.pack(usage))
    }

    /// Makes a step on a word, and also gives the next word. It gives `None` past the horizon, or if
    /// the next usage does not fit.
    #[inline(always)]
    pub(crate) fn step_packed(
        &self,
        word: u64,
        time: &Timeline,
        now: u64,
        attempt: Attempt,
    ) -> Option<(StepResult, u64)> {
        dispatch!(self, bucket => {
            let step = bucket.step((now <= bucket.horizon).then_some(word)?, now, attempt);
            let next = step.next.map_or(word, |next| next.mark);
            Some((step, next))
        }, window => {
            let usage = (now <= window.horizon).then(|| window.unpack(word))?;
            let step = window.step(usage, time, now, attempt);
            step.next.map_or(Some(word), |next| window.pack(next)).map(|next| (step, next))
        })
    }

    pub(crate) fn step(
        &self,
        usage: Usage,
        time: &Timeline,
        now: u64,
        attempt: Attempt,
    ) -> StepResult {
        if now > self.horizon() {
            // The limiter has run for longer than its usage can count.
            let availability = Availability::of(attempt.cost, 0, 0);
            return StepResult { availability, reading: Reading::default(), next: None };
        }
        dispatch!(self,
            bucket => bucket.step(usage.mark, now, attempt),
            window => window.step(usage, time, now, attempt))
    }

    /// Gives the tokens that are owed, and when they were spent if the algorithm knows that.
    pub(crate) fn debt(&self, usage: Usage, time: &Timeline, now: u64) -> (Tokens, Vec<Spent>) {
        let now = now.min(self.horizon());
        dispatch!(self,
            bucket => (bucket.debt(usage.mark, now), Vec::new()),
            window => window.debt(usage, time, now))
    }

    /// Gives the time until all that is owed has aged out.
    pub(crate) fn drains_in(&self, usage: Usage, time: &Timeline, now: u64) -> u64 {
        match self {
            Self::Counter(counter) if now <= counter.horizon => counter.drains_in(usage, time, now),
            _ => self.step(usage, time, now, Attempt::peek(0)).reading.reset(),
        }
    }

    /// Takes `tokens`, whether they are there or not. They were spent `age` ago, or else now.
    #[inline(always)]
    pub(crate) fn add(
        &self,
        usage: Usage,
        time: &Timeline,
        now: u64,
        tokens: Tokens,
        age: Option<u64>,
    ) -> Usage {
        let now = now.min(self.horizon());
        dispatch!(self,
            bucket => Usage::at(bucket.add(usage.mark, now, tokens)),
            window => window.add(usage, time, now, tokens, age))
    }

    /// A window takes tokens back only while it is the one that was charged.
    #[inline(always)]
    pub(crate) fn refund(&self, usage: Usage, time: &Timeline, now: u64, refund: Refund) -> Usage {
        if now > self.horizon() {
            return usage;
        }
        dispatch!(self, bucket => Usage::at(bucket.refund(usage.mark, now, refund)), window => {
            let (current, _) = window.current(usage, time, now);
            let refunded = Usage { used: current.used.saturating_sub(refund.tokens), ..current };
            if current.mark == refund.charge.mark { refunded } else { usage }
        })
    }

    /// Says whether nothing was owed any more at that time.
    #[inline]
    pub(crate) fn is_idle(&self, usage: Usage, time: &Timeline, since: u64) -> bool {
        let since = since.min(self.horizon());
        dispatch!(self,
            bucket => bucket.lack(usage.mark, since) == 0,
            window => window.current(usage, time, since).0.total() == 0)
    }
}
