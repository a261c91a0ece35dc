//! Waiting on tokio's timer.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::time::{Sleep, sleep};

use super::{WaitError, Waiter};

/// The future of [`RateLimit::acquire_async`](crate::RateLimit::acquire_async). It is `Send` if
/// the key is `Sync`.
///
/// It joins the queue when first polled. Dropping it is safe: it gives up its seat, and its turn
/// too if that was the last one booked. A turn in the middle of the queue goes unused.
///
/// ```
/// use millpond::{Limiter, Quota, RateLimit};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let per_host = Limiter::builder(Quota::per_second(10)).build_keyed::<String>(1000)?;
/// per_host.acquire_async("example.org").await?;
/// # Ok(())
/// # }
/// ```
#[must_use = "futures do nothing unless they are awaited"]
pub struct Acquire<'a, K: ?Sized = ()> {
    waiter: Waiter<'a, K>,
    sleep: Option<Pin<Box<Sleep>>>,
}

impl<'a, K: ?Sized> Acquire<'a, K> {
    pub(in crate::limit) fn new(waiter: Waiter<'a, K>) -> Self {
        Self { waiter, sleep: None }
    }
}

impl<K: ?Sized> Future for Acquire<'_, K> {
    type Output = Result<(), WaitError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        // The clock is asked first, as it may have jumped past the timer.
        while let Some(pause) = self.waiter.advance()? {
            ready!(self.sleep.get_or_insert_with(|| Box::pin(sleep(pause))).as_mut().poll(context));
            self.sleep = None;
        }
        Poll::Ready(Ok(()))
    }
}

impl<K: ?Sized> fmt::Debug for Acquire<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acquire").field("cost", &self.waiter.cost).finish_non_exhaustive()
    }
}
