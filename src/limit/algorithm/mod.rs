//! The algorithms as pure steps, `(state, now, request) -> decision and next state`, with no
//! atomics and no clock. Times are nanoseconds since the limiter was built. A state of zero owes
//! nothing.

mod bucket;
mod debt;
mod first_hit;
mod fixed_window;
mod meter;
mod name;
mod reading;
mod request;
mod sliding_counter;
mod sliding_log;
#[cfg(all(test, not(millpond_loom)))]
mod tests;
mod two_windows;
mod window_pair;
mod windows;

use std::num::NonZeroU64;
use std::time::Duration;

pub(crate) use bucket::Bucket;
pub(crate) use debt::Debt;
pub(crate) use meter::Meter;
pub use name::{Algorithm, ParseAlgorithmError};
pub(crate) use reading::{Figures, Reading, Verdict};
pub use request::Request;
pub(crate) use request::{Charge, Step};
pub(crate) use sliding_log::{NoRecords, Records, SlidingLog};

use self::first_hit::FirstHit;
use self::fixed_window::FixedWindow;
use self::sliding_counter::SlidingCounter;
use self::two_windows::TwoWindows;
use self::windows::Windows;
use super::{BuildError, Quota};
use crate::clock::nanos;
use crate::table::Word;

const MAX_STATE: u64 = Word::MAX_STATE;
const YEAR: u64 = 366 * 86_400 * 1_000_000_000;
/// Every limiter runs at least this long.
const TEN_YEARS: u64 = 10 * YEAR;
/// And this long, where its quota leaves room. It is also the longest period.
const CENTURY: u64 = 100 * YEAR;

fn bits_for(value: u64) -> u32 {
    u64::BITS - value.leading_zeros()
}

/// The arithmetic for one key's own state.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Rule {
    Word(Meter),
    Log(SlidingLog),
}

/// A quota that is known to work under an algorithm.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    pub(crate) quota: Quota,
    pub(crate) algorithm: Algorithm,
    pub(crate) own: Rule,
    /// For a budget that keys without an entry share.
    pub(crate) shared: Meter,
}

impl Plan {
    /// `origin` is the Unix time at which the limiter's own time is zero.
    pub(crate) fn new(
        quota: Quota,
        algorithm: Algorithm,
        origin: Duration,
    ) -> Result<Self, BuildError> {
        let (own, shared) = rules(quota, algorithm, origin)
            .map_err(|cause| BuildError::quota(quota, algorithm, cause))?;
        Ok(Self { quota, algorithm, own, shared })
    }

    /// The largest cost that can pass.
    pub(crate) fn capacity(&self) -> u64 {
        if self.quota.count() == 0 { 0 } else { self.quota.burst() }
    }
}

fn rules(quota: Quota, algorithm: Algorithm, origin: Duration) -> Result<(Rule, Meter), String> {
    let (count, period) = (quota.count(), nanos(quota.period()));
    let windows = Windows::new(NonZeroU64::new(period).ok_or("the period is zero")?, origin);
    if period > CENTURY {
        return Err("the period is above the limit of 100 years".into());
    }
    if quota.has_burst() && algorithm != Algorithm::TokenBucket {
        return Err("only token_bucket takes a burst".into());
    }
    let both = |meter: Meter| (Rule::Word(meter), meter);
    let two_windows = || Meter::TwoWindows(TwoWindows::new(count, windows));
    Ok(match algorithm {
        _ if count == 0 => both(Meter::FixedWindow(FixedWindow::new(0, windows)?)),
        _ if quota.burst() == 0 => return Err("the burst is zero, and the least is 1".into()),
        Algorithm::TokenBucket => {
            both(Meter::Bucket(Bucket::token(count, period, quota.burst(), MAX_STATE)?))
        }
        Algorithm::LeakyBucket => both(Meter::Bucket(Bucket::leaky(count, period, MAX_STATE)?)),
        Algorithm::FixedWindow => both(Meter::FixedWindow(FixedWindow::new(count, windows)?)),
        Algorithm::SlidingCounter => {
            both(Meter::SlidingCounter(SlidingCounter::new(count, windows)?))
        }
        Algorithm::FirstHitWindow => {
            (Rule::Word(Meter::FirstHit(FirstHit::new(count, period)?)), two_windows())
        }
        Algorithm::SlidingLog => (Rule::Log(SlidingLog::new(count, period)?), two_windows()),
    })
}
