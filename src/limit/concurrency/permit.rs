//! Places in use.

use std::fmt;

use super::handle::Handle;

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
    handle: Option<Handle>,
    cost: u64,
}

impl Permit {
    /// For a cost of 0.
    pub(super) const FREE: Self = Self { handle: None, cost: 0 };

    /// The cost has been taken already.
    #[inline]
    pub(super) fn new(handle: Handle, cost: u64) -> Self {
        Self { handle: Some(handle), cost }
    }

    pub(super) fn handle(&self) -> Option<&Handle> {
        self.handle.as_ref()
    }

    /// How many places it holds.
    pub fn cost(&self) -> u64 {
        self.cost
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        match &mut self.handle {
            Some(Handle::Single(single)) => single.semaphore().release(self.cost),
            Some(Handle::Keyed(key)) => key.release(self.cost),
            None => {}
        }
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").field("cost", &self.cost).finish_non_exhaustive()
    }
}
