//! Places in use, and taking them together with tokens.

use std::fmt;
use std::sync::Arc;

use super::keys::KeyHandle;
use super::semaphore::Semaphore;
use super::single::SingleCount;
use crate::debug::debug_fields;
use crate::limit::algorithm::Attempt;
use crate::limit::striped_arc::ArcStripe;
use crate::limit::{Decision, RateLimit};

/// Places in a concurrency limiter. Dropping it frees them, on any thread.
///
/// It is `Send`, `Sync` and `'static`, and may outlive its limiter.
///
/// ```
/// use millpond::ConcurrencyLimiter;
///
/// let exports = ConcurrencyLimiter::new(1);
/// let permit = exports.try_acquire().expect("there is room");
/// std::thread::spawn(move || drop(permit)).join().unwrap();
/// assert_eq!(exports.in_flight(), 0);
/// ```
#[must_use = "the places are freed as soon as the permit is dropped"]
pub struct Permit {
    /// This is `None` for a permit that was asked for no places.
    pub(super) source: Option<PermitSource>,
    pub(super) cost: u64,
}

/// This keeps the count of a permit's places alive, whichever kind of limiter that belongs to.
pub(super) enum PermitSource {
    Single(Arc<ArcStripe<SingleCount>>),
    Keyed(KeyHandle),
}

impl Permit {
    pub(super) const FREE: Self = Self { source: None, cost: 0 };

    /// How many places it holds.
    pub fn cost(&self) -> u64 {
        self.cost
    }

    pub(super) fn semaphore(&self) -> Option<Semaphore<'_>> {
        Some(match self.source.as_ref()? {
            PermitSource::Single(single) => single.semaphore(),
            PermitSource::Keyed(key) => key.semaphore(),
        })
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        match self.source.take() {
            Some(PermitSource::Single(single)) => single.semaphore().release(self.cost),
            Some(PermitSource::Keyed(key)) => key.release(self.cost),
            None => {}
        }
    }
}

debug_fields!(Permit, |it| { cost: it.cost });

/// Why [`try_acquire_with`](super::ConcurrencyLimiter::try_acquire_with) took neither a permit nor
/// tokens.
///
/// ```
/// use millpond::{ConcurrencyLimiter, Limiter, PermitError, Quota};
///
/// let rate = Limiter::builder(Quota::per_hour(10)).build()?;
/// let closed = ConcurrencyLimiter::new(0);
/// assert!(matches!(closed.try_acquire_with(&rate, &(), 1), Err(PermitError::Busy)));
/// assert_eq!(rate.peek().remaining(), 10);
/// # Ok::<(), millpond::BuildError>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum PermitError {
    /// The rate limit had room, and the concurrency limit had none.
    Busy,
    /// The rate limit's denial.
    Rate(Decision),
}

impl fmt::Display for PermitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Busy => "too much is in flight",
            Self::Rate(_) => "the rate limit is used up",
        })
    }
}

impl std::error::Error for PermitError {}

/// The rate is checked first, so that a denied flood holds no places. It is charged last, as a
/// permit can always be given back in full.
pub(super) fn permit_and_tokens<R: ?Sized>(
    permit: impl FnOnce() -> Option<Permit>,
    rate: &(impl RateLimit<R> + ?Sized),
    request: &R,
    cost: u64,
) -> Result<(Permit, Decision), PermitError> {
    let allowed = |decision: Decision| {
        if decision.is_allowed() { Ok(decision) } else { Err(PermitError::Rate(decision)) }
    };
    let _ = allowed(rate.request(request, Attempt::take(cost).dry_run(), None))?;
    let permit = permit().ok_or(PermitError::Busy)?;
    Ok((permit, allowed(rate.try_acquire_n(request, cost))?))
}
