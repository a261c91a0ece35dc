//! Places in use.

use super::keys::KeyHandle;
use super::semaphore::Semaphore;
use super::single::SingleCount;
use super::stripes::StripedArc;
use crate::debug::debug_fields;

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
    pub(super) handle: Option<Handle>,
    pub(super) cost: u64,
}

/// A handle keeps a count alive, whichever kind of limiter that belongs to.
pub(super) enum Handle {
    Single(StripedArc<SingleCount>),
    Keyed(KeyHandle),
}

impl Permit {
    pub(super) const FREE: Self = Self { handle: None, cost: 0 };

    /// How many places it holds.
    pub fn cost(&self) -> u64 {
        self.cost
    }

    pub(super) fn semaphore(&self) -> Option<Semaphore<'_>> {
        Some(match self.handle.as_ref()? {
            Handle::Single(single) => single.semaphore(),
            Handle::Keyed(key) => key.semaphore(),
        })
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        match self.handle.take() {
            Some(Handle::Single(single)) => single.semaphore().release(self.cost),
            Some(Handle::Keyed(key)) => key.release(self.cost),
            None => {}
        }
    }
}

debug_fields!(Permit, |it| { cost: it.cost });
