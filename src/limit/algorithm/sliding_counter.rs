//! The sliding counter: `previous × (1 − elapsed / period) + current`, never rounded. Both sides
//! of each comparison are multiplied by the period instead.

use super::debt::Detail;
use super::reading::WindowReading;
use super::window_pair::{Counts, WindowPair};
use super::windows::{Window, Windows};
use super::{Charge, Debt, Reading, Request, Step, Verdict};

#[derive(Clone, Copy, Debug)]
pub(crate) struct SlidingCounter {
    count: u64,
    pub(super) pair: WindowPair,
    pub(super) horizon: u64,
}

impl SlidingCounter {
    pub(super) fn new(count: u64, windows: Windows) -> Result<Self, String> {
        match WindowPair::largest_count(windows) {
            most if count > most => {
                Err(format!("the count is above the limit of {most} for this period"))
            }
            _ => {
                let pair = WindowPair::new(count, windows);
                Ok(Self { count, pair, horizon: pair.horizon() })
            }
        }
    }

    #[inline(always)]
    pub(super) fn step(&self, state: u64, now: u64, request: Request) -> Step {
        let (mut counts, period) = (self.pair.unpack(state, now), self.pair.windows.period());
        let spare = (self.count - counts.current).checked_sub(request.cost);
        let fits = spare
            .is_some_and(|spare| wide(counts.previous, counts.window.left) <= wide(spare, period));
        let verdict =
            if fits { Verdict::Allowed } else { Verdict::of(request.cost, 0, self.count) };
        let taken = request.taken(verdict);
        counts.current += taken;
        // Each count fits 31 bits.
        let reading = CounterReading {
            count: self.count as u32,
            cost: if verdict == Verdict::Later { request.cost as u32 } else { 0 },
            previous: counts.previous as u32,
            current: counts.current as u32,
            left: counts.window.left,
            period,
        };
        let reading = Reading::Window(WindowReading::Counter(reading));
        Step { verdict, reading, next: (taken > 0).then(|| self.pair.pack(counts)) }
    }

    pub(super) fn refund(&self, state: u64, now: u64, charge: Charge, tokens: u64) -> u64 {
        let counts = self.pair.unpack(state, now);
        if counts.window.number == self.pair.number(charge.state) {
            state - tokens.min(counts.current)
        } else {
            state
        }
    }

    pub(super) fn debt(&self, state: u64, now: u64) -> Debt {
        let (Counts { window, previous, current }, period) =
            (self.pair.unpack(state, now), self.pair.windows.period());
        Debt::fraction(wide(previous, window.left) + wide(current, period), period)
            .with(Detail::Counts { period, previous, current })
    }

    pub(super) fn owing(&self, debt: Debt, now: u64) -> u64 {
        let (previous, current) = match debt.detail {
            Detail::Counts { period, previous, current }
                if period == self.pair.windows.period() && previous.max(current) <= self.count =>
            {
                (previous, current)
            }
            _ => (0, debt.tokens().min(self.count)),
        };
        self.pair.pack(Counts { window: self.pair.windows.at(now, 0), previous, current })
    }
}

#[inline(always)]
fn wide(a: impl Into<u128>, b: u64) -> u128 {
    a.into() * u128::from(b)
}

#[derive(Clone, Copy)]
pub(crate) struct CounterReading {
    count: u32,
    cost: u32,
    previous: u32,
    current: u32,
    left: u64,
    period: u64,
}

impl CounterReading {
    pub(super) fn remaining(&self) -> u64 {
        let faded = wide(self.previous, self.left).div_ceil(self.period.into()) as u64;
        u64::from(self.count - self.current).saturating_sub(faded)
    }

    pub(super) fn wait(&self) -> u64 {
        self.time_for(self.cost)
    }

    pub(super) fn refill(&self) -> u64 {
        self.time_for(self.count.min(self.remaining() as u32 + 1))
    }

    pub(super) fn reset(&self) -> u64 {
        let window = Window { number: 0, left: self.left };
        Counts { window, previous: self.previous.into(), current: self.current.into() }
            .lifetime(self.period)
    }

    /// The time until `cost`, which is at most the count, passes.
    fn time_for(&self, cost: u32) -> u64 {
        // Which count has to fade, how far, and when it would be gone altogether.
        let (fading, spare, gone) = match (self.count - cost).checked_sub(self.current) {
            Some(spare) => (self.previous, spare, self.left),
            None => (self.current, self.count - cost, self.left + self.period),
        };
        let early = wide(spare, self.period).checked_div(fading.into()).unwrap_or(u128::MAX);
        u128::from(gone).saturating_sub(early) as u64
    }
}
