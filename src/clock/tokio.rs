//! A clock for tests that pause tokio's time.

use std::time::Duration;

use tokio::time::Instant;

use super::Clock;

/// A clock that follows tokio's time, paused or not. It starts at Unix time 0.
///
/// Create it inside the runtime whose time it should follow.
///
/// ```
/// use millpond::{Limiter, Quota, TokioClock};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let limiter = Limiter::builder(Quota::per_hour(1)).clock(TokioClock::new()).build()?;
/// limiter.acquire_async().await?;
/// limiter.acquire_async().await?; // an hour of paused time passes at once
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct TokioClock {
    start: Instant,
}

impl TokioClock {
    /// A clock at Unix time 0.
    pub fn new() -> Self {
        Self { start: Instant::now() }
    }
}

impl Default for TokioClock {
    fn default() -> Self {
        Self::new()
    }
}

impl Clock for TokioClock {
    fn now(&self) -> Duration {
        self.start.elapsed()
    }
}
