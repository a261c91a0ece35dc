//! Waiting for a permit.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use super::permit::Permit;
use crate::debug::debug_fields;
use crate::limit::WaitError;
use crate::limit::queue::Ticket;
use crate::sync::thread_waker;

/// The future of a concurrency limiter's `acquire_async`. It is `Send`, `Sync`, `Unpin` and
/// `'static`, and runs on any runtime.
///
/// It joins the queue when first polled. Dropping it takes nothing, and its turn goes to the next
/// waiter.
///
/// ```
/// use millpond::ConcurrencyLimiter;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let connections = ConcurrencyLimiter::new(1);
/// let first = connections.acquire_async().await?;
/// let second = tokio::spawn(connections.acquire_async());
/// drop(first);
/// assert_eq!(second.await??.cost(), 1);
/// # Ok(())
/// # }
/// ```
#[must_use = "futures do nothing unless they are awaited"]
pub struct AcquirePermit {
    /// This has no places yet, and keeps the count alive. It has no count if the key did not fit,
    /// and after the end.
    permit: Permit,
    cost: u64,
    /// This is there while the waiter is queued.
    ticket: Option<Arc<Ticket>>,
}

impl AcquirePermit {
    pub(super) fn new(permit: Permit, cost: u64) -> Self {
        Self { permit, cost, ticket: None }
    }

    /// Waits on the calling thread.
    pub(super) fn block(mut self, timeout: Duration) -> Result<Permit, WaitError> {
        // A call that need not wait reads no clock and allocates no waker.
        if let Poll::Ready(result) = self.advance(Waker::noop()) {
            return result;
        }
        let (start, waker) = (Instant::now(), thread_waker());
        loop {
            if let Poll::Ready(result) = self.advance(&waker) {
                return result;
            }
            let left = timeout.checked_sub(start.elapsed()).ok_or(WaitError::Deadline)?;
            std::thread::park_timeout(left);
        }
    }

    fn advance(&mut self, waker: &Waker) -> Poll<Result<Permit, WaitError>> {
        if self.cost == 0 {
            return Poll::Ready(Ok(Permit::FREE));
        }
        let result = ready!(self.take(waker));
        self.permit.cost = if result.is_ok() { self.cost } else { 0 };
        self.leave();
        let permit = std::mem::replace(&mut self.permit, Permit::FREE);
        Poll::Ready(result.map(|()| permit))
    }

    fn take(&mut self, waker: &Waker) -> Poll<Result<(), WaitError>> {
        let semaphore = self.permit.semaphore().ok_or(WaitError::TooManyKeys)?;
        let fits = || self.cost <= semaphore.cap.limit();
        let ticket = match &self.ticket {
            Some(ticket) => ticket,
            None if semaphore.try_take(self.cost) => return Poll::Ready(Ok(())),
            None if !fits() => return Poll::Ready(Err(WaitError::NeverPasses)),
            None => self.ticket.insert(semaphore.join(self.cost).ok_or(WaitError::QueueFull)?),
        };
        ticket.register(waker);
        if semaphore.take_turn(ticket) {
            Poll::Ready(Ok(()))
        } else if fits() {
            Poll::Pending
        } else {
            Poll::Ready(Err(WaitError::NeverPasses))
        }
    }

    fn leave(&mut self) {
        if let Some((semaphore, ticket)) = self.permit.semaphore().zip(self.ticket.take()) {
            semaphore.leave(&ticket);
        }
    }
}

impl Future for AcquirePermit {
    type Output = Result<Permit, WaitError>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.get_mut().advance(context.waker())
    }
}

impl Drop for AcquirePermit {
    fn drop(&mut self) {
        self.leave();
    }
}

debug_fields!(AcquirePermit, |it| { cost: it.cost });
