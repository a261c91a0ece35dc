//! What a step saw, kept so that the divisions are done only if the caller asks. Times are in
//! nanoseconds from the step.

use std::num::NonZeroU64;

/// Bits of fraction in a bucket's rate.
pub(super) const POINT: u32 = 60;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Availability {
    Allowed,
    Later,
    Never,
}

impl Availability {
    /// For a `cost` against what is `remaining` of `count`.
    #[inline(always)]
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
    /// Until the cost passes. It means something only with [`Availability::Later`].
    pub(crate) wait: u64,
    /// Until `remaining` grows.
    pub(crate) refill: u64,
    /// Until the whole quota is back.
    pub(crate) reset: u64,
}

/// Nested so that the tags fit in the bucket's spare values.
#[derive(Clone, Copy)]
pub(crate) enum Reading {
    Bucket(BucketReading),
    Window(WindowReading),
}

#[derive(Clone, Copy)]
pub(crate) enum WindowReading {
    Known(Figures),
    Counter(CounterReading),
}

impl From<Figures> for Reading {
    #[inline(always)]
    fn from(figures: Figures) -> Self {
        Self::Window(WindowReading::Known(figures))
    }
}

macro_rules! figures {
    ($($figure:ident),*) => {
        impl Reading {$(
            #[inline]
            pub(crate) fn $figure(&self) -> u64 {
                match self {
                    Self::Bucket(bucket) => bucket.$figure(),
                    Self::Window(WindowReading::Known(figures)) => figures.$figure,
                    Self::Window(WindowReading::Counter(counter)) => counter.$figure(),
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
    /// How much of the current unit had passed.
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

#[inline(always)]
pub(super) fn wide(a: impl Into<u128>, b: u64) -> u128 {
    a.into() * u128::from(b)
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
    fn remaining(&self) -> u64 {
        let faded = wide(self.previous, self.left).div_ceil(self.period.into()) as u64;
        u64::from(self.count).saturating_sub(self.used).saturating_sub(faded)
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

    /// The time until `cost`, which is at most the count, passes.
    fn time_for(&self, cost: u32) -> u64 {
        let most = u64::from(self.count - cost);
        // These say which count has to fade, how far, and when it would be gone altogether.
        let (fading, spare, gone) = match most.checked_sub(self.used) {
            Some(spare) => (self.previous, spare, self.left),
            None => (self.used, most, self.left + self.period),
        };
        let early = wide(spare, self.period).checked_div(fading.into()).unwrap_or(u128::MAX);
        u128::from(gone).saturating_sub(early) as u64
    }
}
