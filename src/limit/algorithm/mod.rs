//! The algorithms as pure steps, `(usage, now, attempt) -> decision and next usage`, with no
//! atomics and no reading of a clock. Times are nanoseconds since the limiter was built.

mod aligned;
mod attempt;
mod bucket;
mod config;
mod counter;
mod debt;
mod meter;
mod reading;
mod sliding_log;
#[cfg(all(test, not(millpond_loom)))]
mod tests;
mod window;

pub use attempt::{Attempt, Charge};
pub(crate) use attempt::{Refund, StepResult, Usage};
pub(crate) use bucket::RateBucket;
pub(crate) use config::{Arithmetic, Config, Fingerprint, Terms};
pub(crate) use debt::{Debt, Spent, Tokens};
pub(crate) use meter::Meter;
pub(crate) use reading::{Availability, Figures, Reading};
pub(crate) use sliding_log::{Records, SlidingLog};

/// A packed usage leaves two bits of its word spare.
pub(crate) const STATE_BITS: u32 = 62;
pub(crate) const MAX_STATE: u64 = (1 << STATE_BITS) - 1;

const YEAR: u64 = 366 * 86_400 * 1_000_000_000;
/// Every limiter runs at least this long.
const TEN_YEARS: u64 = 10 * YEAR;
/// A limiter runs this long where its quota leaves room. It is also the longest period.
const CENTURY: u64 = 100 * YEAR;
/// No limiter runs past this time, so a period can be added to any time that it counts.
const LAST_TIME: u64 = u64::MAX / 2;

fn bits_for(value: u64) -> u32 {
    u64::BITS - value.leading_zeros()
}

/// Finds the largest value that `fits`, bit by bit.
pub(super) fn largest(fits: impl Fn(u64) -> bool) -> u64 {
    let bits = (0..u64::BITS).rev().map(|bit| 1 << bit);
    bits.fold(0, |most, bit| if fits(most | bit) { most | bit } else { most })
}
