//! What stands in for the sliding log and the first-hit window in a shared overflow budget:
//! `previous + current + cost <= count` over aligned windows, which is stricter than either.

use super::window_pair::{Counts, WindowPair};
use super::windows::Windows;
use super::{Debt, Figures, Request, Step, Verdict, bits_for};

#[derive(Clone, Copy, Debug)]
pub(crate) struct TwoWindows {
    count: u64,
    /// A count too large for the word is kept in lots of `2^shift`, and costs round up to a lot.
    shift: u32,
    pub(super) pair: WindowPair,
    pub(super) horizon: u64,
}

impl TwoWindows {
    pub(super) fn new(count: u64, windows: Windows) -> Self {
        let shift = bits_for(count).saturating_sub(bits_for(WindowPair::largest_count(windows)));
        let pair = WindowPair::new(count >> shift, windows);
        Self { count, shift, pair, horizon: pair.horizon() }
    }

    fn all_lots(&self) -> u64 {
        self.count >> self.shift
    }

    fn lots(&self, tokens: u64) -> u64 {
        tokens.div_ceil(1 << self.shift).min(self.all_lots())
    }

    /// The tokens that so many lots may stand for.
    fn tokens(&self, lots: u64) -> u64 {
        if lots == self.all_lots() { self.count } else { lots << self.shift }
    }

    #[inline(always)]
    pub(super) fn step(&self, state: u64, now: u64, request: Request) -> Step {
        let (mut counts, period) = (self.pair.unpack(state, now), self.pair.windows.period());
        let spare =
            |counts: Counts| self.tokens(self.all_lots() - counts.previous - counts.current);
        let verdict = Verdict::of(request.cost, spare(counts), self.count);
        let taken = request.taken(verdict);
        counts.current += self.lots(taken);
        let (left, reset) = (counts.window.left, counts.lifetime(period));
        let figures = Figures {
            remaining: spare(counts),
            wait: if request.cost <= spare(Counts { previous: 0, ..counts }) {
                left
            } else {
                reset
            },
            refill: if counts.previous > 0 { left } else { reset },
            reset,
        };
        Step { verdict, reading: figures.into(), next: (taken > 0).then(|| self.pair.pack(counts)) }
    }

    pub(super) fn debt(&self, state: u64, now: u64) -> Debt {
        let counts = self.pair.unpack(state, now);
        Debt::whole(self.tokens(counts.previous + counts.current))
    }

    pub(super) fn owing(&self, debt: Debt, now: u64) -> u64 {
        self.pair.pack(Counts {
            window: self.pair.windows.at(now, 0),
            previous: 0,
            current: self.lots(debt.tokens()),
        })
    }
}
