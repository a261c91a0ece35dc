//! A clock for tests and replays.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Clock, nanos};
use crate::sync::{AtomicU64, SeqCst};

/// A clock that moves only when told to. It starts at Unix time 0, and clones share their time.
///
/// ```
/// use millpond::{Clock, ManualClock};
/// use std::time::Duration;
///
/// let clock = ManualClock::new();
/// clock.clone().advance(Duration::from_secs(3));
/// assert_eq!(clock.now(), Duration::from_secs(3));
/// ```
#[derive(Clone, Default)]
pub struct ManualClock {
    nanos: Arc<AtomicU64>,
}

impl ManualClock {
    /// A clock at Unix time 0.
    pub fn new() -> Self {
        Self::default()
    }

    /// Moves the clock forward. It stops for good in the year 2554.
    pub fn advance(&self, by: Duration) {
        // Unmodelled (SeqCst): threads agree on this time, as on a real clock's.
        let _ = self.nanos.fetch_update(SeqCst, SeqCst, |now| Some(now.saturating_add(nanos(by))));
    }

    /// Moves the clock to a time since the Unix epoch, unless it is there or later already.
    pub fn advance_to(&self, time: Duration) {
        // Unmodelled (SeqCst): as in `advance`.
        self.nanos.fetch_max(nanos(time), SeqCst);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Duration {
        // Unmodelled (SeqCst): as in `advance`.
        Duration::from_nanos(self.nanos.load(SeqCst))
    }

    /// Waiters look every millisecond of real time, as the clock may be advanced at any moment.
    fn poll_interval(&self, _wait: Duration) -> Duration {
        Duration::from_millis(1)
    }
}

impl fmt::Debug for ManualClock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ManualClock").field(&self.now()).finish()
    }
}
