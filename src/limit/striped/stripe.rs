//! One share of a striped bucket, which can hand out a few tokens without reading the clock.
//!
//! A call that leaves the stripe well filled opens a batch: the next few calls only count
//! themselves in the word's low bits. The call after them reads the word, then the clock, then
//! refills, caps, and only then subtracts that count. Tokens are thus paid for late, never early.

use crate::clock::Timeline;
use crate::limit::algorithm::{Attempt, Availability, RateBucket, Reading, StepResult, Tokens};
use crate::sync::{Acquire, AtomicU64, Backoff, MODEL, Relaxed, Release};

const COUNT_BITS: u32 = 5;
/// A batch is at most this share of the burst, which bounds what it can hold back.
const BURST_PER_BATCHED_TOKEN: u64 = if MODEL { 2 } else { 128 };

pub(super) struct Stripe {
    word: AtomicU64,
    /// What the stripe lacked when its batch opened. It only informs decisions' figures.
    lack_at_opening: AtomicU64,
    /// No two batches open at one state, so a refund cannot bring an old word back.
    highest_opening: AtomicU64,
    bucket: RateBucket,
    batch: u64,
    count_bits: u32,
    /// Its share of the count, and of the burst.
    pub(super) count: u64,
    pub(super) burst: u64,
}

/// The bucket's state above a count, which is 0 with no batch open, or else 1 + the tokens taken.
#[derive(Clone, Copy)]
struct Packed {
    full_at: u64,
    count: u64,
}

impl Packed {
    fn unpaid(self) -> u64 {
        self.count.saturating_sub(1)
    }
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

    #[inline(always)]
    fn unpack(&self, word: u64) -> Packed {
        Packed { full_at: word >> self.count_bits, count: word & !(u64::MAX << self.count_bits) }
    }

    /// Takes one token from an open batch.
    #[inline(always)]
    pub(super) fn take_batched(&self) -> Option<Reading> {
        let word = self.word.load(Relaxed);
        let taken = self.unpack(word).count;
        // Unmodelled (release): pairs with the load in `update`.
        if taken.wrapping_sub(1) >= self.batch
            || self.word.compare_exchange(word, word + 1, Release, Relaxed).is_err()
        {
            return None;
        }
        Some(self.bucket.reading(
            self.lack_at_opening.load(Relaxed) + self.bucket.units(taken),
            0,
            0,
        ))
    }

    /// Pays for the batch and decides. Also says whether another thread got in the way.
    #[inline]
    pub(super) fn decide(&self, time: &Timeline, attempt: Attempt) -> (StepResult, u64, bool) {
        self.update(time, |full_at, now| {
            let step = self.bucket.step(full_at, now, attempt);
            let next = step.next.map(|usage| usage.mark);
            (step, next)
        })
        .unwrap_or_else(|| (StepResult::out_of_time(attempt), 0, false))
    }

    /// Takes what `part` makes of the stripe's debt, whether that is there or not, and gives it.
    pub(super) fn overdraw(&self, time: &Timeline, part: impl Fn(Tokens) -> Tokens) -> Tokens {
        let add = |full_at, now| {
            let tokens = part(self.bucket.debt(full_at, now));
            (tokens, (tokens > Tokens::ZERO).then(|| self.bucket.add(full_at, now, tokens)))
        };
        self.update(time, add).map_or(Tokens::ZERO, |(tokens, ..)| tokens)
    }

    /// Gives back what `part` makes of the stripe's debt, which is no more than that, and gives it.
    pub(super) fn refund(&self, time: &Timeline, part: impl Fn(Tokens) -> Tokens) -> Tokens {
        let subtract = |full_at, now| {
            let debt = self.bucket.debt(full_at, now);
            let tokens = part(debt).min(debt);
            (tokens, (tokens > Tokens::ZERO).then(|| self.bucket.add(0, now, debt - tokens)))
        };
        self.update(time, subtract).map_or(Tokens::ZERO, |(tokens, ..)| tokens)
    }

    /// The stripe as it is, for asking what it will hold at this time or later.
    pub(super) fn level(&self, time: &Timeline) -> Level<'_> {
        let (full_at, now, _) =
            self.update(time, |full_at, _| (full_at, None)).unwrap_or((0, u64::MAX, false));
        Level { bucket: &self.bucket, full_at, now }
    }

    /// Gives `None` past the horizon.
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
            let (old, now) = (self.unpack(word), time.now());
            if now > self.bucket.horizon {
                return None;
            }
            let paid = self.bucket.paid_for(old.full_at, now, old.unpaid());
            let (result, next) = step(paid, now);
            // Even a denial pays, or the batch would be subtracted again after every refill.
            let Some(full_at) = next.or((old.unpaid() > 0).then_some(paid)) else {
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

pub(super) struct Level<'a> {
    bucket: &'a RateBucket,
    full_at: u64,
    now: u64,
}

impl Level<'_> {
    #[cfg(feature = "serde")]
    pub(super) fn debt(&self) -> Tokens {
        self.bucket.debt(self.full_at, self.now.min(self.bucket.horizon))
    }

    pub(super) fn after(&self, wait: u64) -> Reading {
        if self.now > self.bucket.horizon {
            return StepResult::out_of_time(Attempt::peek(0)).reading;
        }
        self.bucket
            .step(
                self.full_at,
                self.now.saturating_add(wait).min(self.bucket.horizon),
                Attempt::peek(0),
            )
            .reading
    }
}
