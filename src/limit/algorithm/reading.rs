//! What a step saw, kept so that the divisions are done only if the caller asks. Times are in
//! nanoseconds from the step.

use std::num::NonZeroU64;

/// A bucket's rate has this many bits of fraction.
pub(super) const POINT: u32 = 60;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Availability {
    Allowed,
    Later,
    Never,
}

impl Availability {
    /// Judges a `cost` against what is `remaining` of `count`.
    #[inline]
    pub(crate) fn of(cost: u64, remaining: u64, count: u64) -> Self {
        if cost <= remaining {
            Self::Allowed
        } else if cost <= count {
            Self::Later
        } else {
            Self::Never
        }
    }
}

#[derive(Clone, Copy, Default, Debug)]
pub(crate) struct Figures {
    pub(crate) remaining: u64,
    /// The cost passes after this time. It means something only with [`Availability::Later`].
    pub(crate) wait: u64,
    /// `remaining` grows after this time.
    pub(crate) refill: u64,
    /// The whole quota is back after this time.
    pub(crate) reset: u64,
}

/// This holds any of three kinds of reading. An enum would be larger, and be copied bytewise.
///
/// The last word is above zero only for a bucket, and otherwise the one before only for a counter.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reading([u64; 6]);

impl From<Figures> for Reading {
    #[inline]
    fn from(Figures { remaining, wait, refill, reset }: Figures) -> Self {
        Self([remaining, wait, refill, reset, 0, 0])
    }
}

impl From<CounterReading> for Reading {
    #[inline]
    fn from(CounterReading { count, cost, previous, used, left, period }: CounterReading) -> Self {
        Self([(u64::from(count) << 32) | u64::from(cost), previous, used, left, period, 0])
    }
}

impl From<BucketReading> for Reading {
    #[inline]
    fn from(
        BucketReading { debt, short, size, per_token, rate, head_start }: BucketReading,
    ) -> Self {
        Self([debt, short, size, rate, head_start, per_token.get()])
    }
}

macro_rules! figures {
    ($($figure:ident),*) => {
        impl Reading {$(
            #[inline]
            pub(crate) fn $figure(&self) -> u64 {
                match (self.0, NonZeroU64::new(self.0[5])) {
                    ([debt, short, size, rate, head_start, _], Some(per_token)) => {
                        BucketReading { debt, short, size, per_token, rate, head_start }.$figure()
                    }
                    ([remaining, wait, refill, reset, 0, _], None) => {
                        Figures { remaining, wait, refill, reset }.$figure
                    }
                    ([both, previous, used, left, period, _], None) => {
                        let (count, cost) = ((both >> 32) as u32, both as u32);
                        CounterReading { count, cost, previous, used, left, period }.$figure()
                    }
                }
            }
        )*}
    };
}
figures!(remaining, wait, refill, reset);

#[derive(Clone, Copy)]
pub(crate) struct BucketReading {
    pub(super) debt: u64,
    pub(super) short: u64,
    pub(super) size: u64,
    pub(super) per_token: NonZeroU64,
    pub(super) rate: u64,
    /// This much of the current unit had passed.
    pub(super) head_start: u64,
}

impl BucketReading {
    #[inline]
    fn remaining(&self) -> u64 {
        self.size.saturating_sub(self.debt) / self.per_token
    }

    fn wait(&self) -> u64 {
        self.time_for(self.short)
    }

    fn refill(&self) -> u64 {
        let one_more = (self.remaining() + 1) * self.per_token.get();
        self.time_for((self.debt + one_more).saturating_sub(self.size).min(self.debt))
    }

    fn reset(&self) -> u64 {
        self.time_for(self.debt)
    }

    fn time_for(&self, units: u64) -> u64 {
        let scaled = (u128::from(units) << POINT).saturating_sub(self.head_start.into());
        scaled.div_ceil(self.rate.into()).try_into().unwrap_or(u64::MAX)
    }
}

#[inline]
pub(super) fn wide(a: u64, b: u64) -> u128 {
    u128::from(a) * u128::from(b)
}

#[derive(Clone, Copy)]
pub(crate) struct CounterReading {
    pub(super) count: u32,
    pub(super) cost: u32,
    pub(super) previous: u64,
    pub(super) used: u64,
    pub(super) left: u64,
    pub(super) period: u64,
}

impl CounterReading {
    #[inline(never)]
    fn remaining(&self) -> u64 {
        let faded = wide(self.previous, self.left.min(self.period)).div_ceil(self.period.into());
        u64::from(self.count).saturating_sub(self.used).saturating_sub(faded as u64)
    }

    fn wait(&self) -> u64 {
        self.time_for(self.cost)
    }

    fn refill(&self) -> u64 {
        self.time_for(self.count.min(self.remaining() as u32 + 1))
    }

    fn reset(&self) -> u64 {
        self.time_for(self.count)
    }

    /// Gives the time until `cost`, which is at most the count, passes.
    fn time_for(&self, cost: u32) -> u64 {
        let most = u64::from(self.count - cost);
        // These say which count has to fade, how far, and when it would be gone altogether.
        let (fading, spare, gone) = match most.checked_sub(self.used) {
            Some(spare) if self.previous <= spare => return 0,
            Some(spare) => (self.previous, spare, self.left),
            None => (self.used, most, self.left.saturating_add(self.period)),
        };
        gone.saturating_sub((wide(spare, self.period) / u128::from(fading)) as u64)
    }
}
