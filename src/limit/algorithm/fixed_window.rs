//! The fixed window. Its state is `window × (count + 1) + used`, which wastes no bits.

use std::num::NonZeroU64;

use super::windows::{Window, Windows};
use super::{Charge, Debt, Figures, MAX_STATE, Request, Step, Verdict};

#[derive(Clone, Copy, Debug)]
pub(crate) struct FixedWindow {
    count: u64,
    windows: Windows,
    pub(super) horizon: u64,
}

impl FixedWindow {
    pub(super) fn new(count: u64, windows: Windows) -> Result<Self, String> {
        let most = (MAX_STATE / windows.needed()).saturating_sub(1);
        if count > most {
            return Err(format!("the count is above the limit of {most} for this period"));
        }
        Ok(Self { count, windows, horizon: windows.horizon(MAX_STATE / (count + 1)) })
    }

    #[inline(always)]
    fn stride(&self) -> NonZeroU64 {
        NonZeroU64::MIN.saturating_add(self.count)
    }

    #[inline(always)]
    fn unpack(&self, state: u64, now: u64) -> (Window, u64) {
        let seen = state / self.stride();
        let window = self.windows.at(now, seen);
        (window, if window.number == seen { state % self.stride() } else { 0 })
    }

    #[inline(always)]
    fn pack(&self, window: Window, used: u64) -> u64 {
        window.number * self.stride().get() + used
    }

    #[inline(always)]
    pub(super) fn step(&self, state: u64, now: u64, request: Request) -> Step {
        let (window, used) = self.unpack(state, now);
        let verdict = Verdict::of(request.cost, self.count - used, self.count);
        let taken = request.taken(verdict);
        let reading = Figures::of_window(self.count, used + taken, window.left).into();
        Step { verdict, reading, next: (taken > 0).then(|| self.pack(window, used + taken)) }
    }

    pub(super) fn refund(&self, state: u64, now: u64, charge: Charge, tokens: u64) -> u64 {
        let (window, used) = self.unpack(state, now);
        if window.number == charge.state / self.stride() { state - tokens.min(used) } else { state }
    }

    pub(super) fn seen(&self, state: u64) -> u64 {
        self.windows.start(state / self.stride())
    }

    pub(super) fn debt(&self, state: u64, now: u64) -> Debt {
        Debt::whole(self.unpack(state, now).1)
    }

    pub(super) fn owing(&self, debt: Debt, now: u64) -> u64 {
        self.pack(self.windows.at(now, 0), debt.tokens().min(self.count))
    }
}
