//! One share of a striped bucket, which can hand out a few tokens without reading the clock.
//!
//! A call that leaves the stripe well filled opens a batch: the next few calls only count
//! themselves in the word's low bits. The call after them reads the word, then the clock, then
//! refills, caps, and only then subtracts that count. Tokens are thus paid for late, never early.

use crate::clock::Timeline;
use crate::limit::algorithm::{Attempt, Availability, RateBucket, Reading, Tokens};
use crate::sync::{Acquire, AtomicU64, Backoff, MODEL, Relaxed, Release, move_home};

const COUNT_BITS: u32 = 5;
/// A batch is at most this share of the burst, which bounds what it can hold back.
const BURST_PER_BATCHED_TOKEN: u64 = if MODEL { 2 } else { 128 };

pub(super) struct Stripe {
    /// The bucket's state lies above a count, which is 0 with no batch, or else 1 + the tokens taken.
    word: AtomicU64,
    /// The stripe lacked this when its batch opened. It only informs decisions' figures.
    lack_at_opening: AtomicU64,
    /// No two batches open at one state, so a refund cannot bring an old word back.
    highest_opening: AtomicU64,
    bucket: RateBucket,
    batch: u64,
    count_bits: u32,
    /// These are the stripe's shares of the count and of the burst.
    pub(super) count: u64,
    pub(super) burst: u64,
}

impl Stripe {
    pub(super) fn new(count: u64, period: u64, burst: u64) -> Result<Self, String> {
        let with_bits = |count_bits: u32| {
            let batch =
                (burst / BURST_PER_BATCHED_TOKEN).min((1_u64 << count_bits).saturating_sub(2));
            // Two spare bits keep sums of states and costs from overflowing.
            let bucket = RateBucket::token(count, period, burst, u64::MAX >> count_bits.max(2))?;
            let [word, lack_at_opening, highest_opening] = [0; 3].map(AtomicU64::new);
            Ok(Self {
                word,
                lack_at_opening,
                highest_opening,
                bucket,
                batch,
                count_bits,
                count,
                burst,
            })
        };
        let most_bits = if burst < BURST_PER_BATCHED_TOKEN { 0 } else { COUNT_BITS };
        (1..=most_bits).rev().map(with_bits).find(Result::is_ok).unwrap_or_else(|| with_bits(0))
    }

    #[inline]
    fn count_in(&self, word: u64) -> u64 {
        word & !(u64::MAX << self.count_bits)
    }

    /// Takes one token from an open batch.
    #[inline]
    pub(super) fn take_batched(&self) -> Option<Reading> {
        let word = self.word.load(Relaxed);
        let taken = self.count_in(word);
        // Unmodelled (release): pairs with the load in `update`.
        if taken.wrapping_sub(1) >= self.batch
            || self.word.compare_exchange(word, word + 1, Release, Relaxed).is_err()
        {
            return None;
        }
        let lack = self.lack_at_opening.load(Relaxed) + self.bucket.units(taken);
        Some(self.bucket.reading(lack, 0, 0))
    }

    /// Takes the tokens if they are there, and says when. If another thread gets in the way, this one
    /// moves to the next stripe for its later calls.
    #[inline]
    pub(super) fn take(&self, time: &Timeline, tokens: u64) -> Option<(Reading, u64)> {
        let (step, now, was_contended) = self.update(time, |full_at, now| {
            let step = self.bucket.step(full_at, now, Attempt::take(tokens));
            let next = step.next.map(|usage| usage.mark);
            (step, next)
        })?;
        if was_contended {
            move_home();
        }
        step.next.map(|_| (step.reading, now))
    }

    /// Replaces the debt, which may go past the burst, and says by how much that changed it.
    pub(super) fn change_debt(&self, time: &Timeline, change: impl Fn(Tokens) -> Tokens) -> Tokens {
        let step = |full_at, now| {
            let old = self.bucket.debt(full_at, now);
            let new = change(old);
            (old.max(new) - old.min(new), (new != old).then(|| self.bucket.add(0, now, new)))
        };
        self.update(time, step).map_or(Tokens::ZERO, |(difference, ..)| difference)
    }

    #[cfg(feature = "serde")]
    pub(super) fn debt(&self, time: &Timeline) -> Tokens {
        let debt = self.update(time, |full_at, now| (self.bucket.debt(full_at, now), None));
        debt.map_or(Tokens::ZERO, |(debt, ..)| debt)
    }

    /// Reads the stripe. The result says what it will hold after a wait, if nothing is taken.
    pub(super) fn level(&self, time: &Timeline) -> impl Fn(u64) -> Reading {
        let found = self.update(time, |full_at, _| (full_at, None));
        move |wait| {
            let Some((full_at, now, _)) = found else { return Reading::default() };
            let then = now.saturating_add(wait).min(self.bucket.horizon);
            self.bucket.step(full_at, then, Attempt::peek(0)).reading
        }
    }

    /// Pays for the batch, and stores the state that `step` gives, if any. It also gives the time and
    /// whether another thread got in the way, or `None` past the horizon.
    #[inline]
    fn update<R>(
        &self,
        time: &Timeline,
        step: impl Fn(u64, u64) -> (R, Option<u64>),
    ) -> Option<(R, u64, bool)> {
        let (mut backoff, mut was_contended) = (Backoff::default(), false);
        loop {
            // Unmodelled (acquire): pairs with both CASes, so that the clock is no earlier than any
            // token counted in the word; the models' clock is never stale.
            let word = self.word.load(Acquire);
            let (unpaid, now) = (self.count_in(word).saturating_sub(1), time.now());
            if now > self.bucket.horizon {
                return None;
            }
            let paid = self.bucket.paid_for(word >> self.count_bits, now, unpaid);
            let (result, next) = step(paid, now);
            // Even a denial pays, or the batch would be subtracted again after every refill.
            let Some(full_at) = next.or((unpaid > 0).then_some(paid)) else {
                return Some((result, now, was_contended));
            };
            let opens_batch = next.is_some()
                && self.batch > 0
                && self.holds(full_at, now, self.batch)
                && self.highest_opening.fetch_max(full_at, Relaxed) < full_at;
            let new = (full_at << self.count_bits) | u64::from(opens_batch);
            // Unmodelled (release): pairs with the load above.
            if self.word.compare_exchange(word, new, Release, Relaxed).is_ok() {
                self.lack_at_opening.store(self.bucket.lack(full_at, now), Relaxed);
                return Some((result, now, was_contended));
            }
            was_contended = true;
            backoff.pause();
        }
    }

    #[inline]
    fn holds(&self, full_at: u64, now: u64, tokens: u64) -> bool {
        self.bucket.step(full_at, now, Attempt::peek(tokens)).availability == Availability::Allowed
    }
}
