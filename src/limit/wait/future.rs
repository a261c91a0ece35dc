//! The futures that wait for tokens, on tokio's timer.

use std::borrow::Borrow;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Sleep, sleep};

use super::{Wait, WaitError};
use crate::debug::debug_fields;
use crate::limit::algorithm::Attempt;
use crate::limit::engine::Engine;
use crate::limit::forward::ByKey;
use crate::limit::{Decision, RateLimit};

type WaitPoll = Poll<Result<(), WaitError>>;

struct TimedWait {
    wait: Wait,
    timer: Option<Pin<Box<Sleep>>>,
}

impl TimedWait {
    fn new(cost: u64, timeout: Duration) -> Self {
        Self { wait: Wait::new(cost, timeout), timer: None }
    }

    fn poll<K: ?Sized>(
        &mut self,
        limiter: &dyn Engine<K>,
        key: &K,
        task: &mut Context,
    ) -> WaitPoll {
        while let Some(pause) = self.wait.advance(limiter, key, task.waker())? {
            let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(pause)));
            timer.set(sleep(pause));
            ready!(timer.as_mut().poll(task));
        }
        Poll::Ready(Ok(()))
    }
}

/// The future of [`acquire_async`](crate::RateLimit::acquire_async). It is `Send` if the key is `Sync`.
///
/// It joins the queue when first polled. Dropping it takes nothing, and its turn goes to the next
/// waiter.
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
    limiter: &'a dyn Engine<K>,
    key: &'a K,
    waiter: TimedWait,
}

impl<'a, K: ?Sized> Acquire<'a, K> {
    pub(in crate::limit) fn new(
        limiter: &'a dyn Engine<K>,
        key: &'a K,
        cost: u64,
        timeout: Duration,
    ) -> Self {
        Self { limiter, key, waiter: TimedWait::new(cost, timeout) }
    }
}

impl<K: ?Sized> Future for Acquire<'_, K> {
    type Output = Result<(), WaitError>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { limiter, key, waiter } = self.get_mut();
        waiter.poll(*limiter, key, context)
    }
}

debug_fields!([K: ?Sized] Acquire<'_, K>, |it| { cost: it.waiter.wait.cost });

/// This is [`Acquire`] with its own limiter and key, so that it can be spawned or kept in a struct.
/// It is `Send`, `Sync`, `Unpin` and `'static`.
///
/// ```
/// use millpond::{AcquireOwned, Limiter, Quota};
/// use std::time::Duration;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let per_host = Limiter::builder(Quota::per_second(10)).build_keyed::<String>(1000)?;
/// let turn = AcquireOwned::new(per_host.clone(), "example.org", 1, Duration::MAX);
/// tokio::spawn(turn).await??;
/// # Ok(())
/// # }
/// ```
#[must_use = "futures do nothing unless they are awaited"]
pub struct AcquireOwned {
    limit: Box<dyn Engine<()>>,
    waiter: TimedWait,
}

impl AcquireOwned {
    /// Waits as [`RateLimit::acquire_within_async`] does. A limiter without keys takes `&()`.
    pub fn new<K>(
        limiter: impl RateLimit<K> + 'static,
        key: &K,
        cost: u64,
        timeout: Duration,
    ) -> Self
    where
        K: ToOwned<Owned: Send + Sync> + ?Sized + 'static,
    {
        let limit = Box::new(ByKey::new(limiter, key.to_owned(), |key, ()| key.borrow()));
        Self { limit, waiter: TimedWait::new(cost, timeout) }
    }

    pub(in crate::limit) fn peek(&self, cost: u64) -> Decision {
        self.limit.request(&(), Attempt::peek(cost), None)
    }

    /// Gives the next wait the cost that `choose` picks, unless one is running. Returns the cost.
    pub(in crate::limit) fn cost_or(&mut self, choose: impl FnOnce(&Self) -> u64) -> u64 {
        if self.waiter.wait.queued.is_none() {
            self.waiter.wait.cost = choose(self);
        }
        self.waiter.wait.cost
    }

    /// Leaves the queue. The next poll starts another wait.
    pub(in crate::limit) fn cancel(&mut self) {
        self.waiter.wait.queued = None;
    }
}

impl Future for AcquireOwned {
    type Output = Result<(), WaitError>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { limit, waiter } = self.get_mut();
        waiter.poll(&**limit, &(), context)
    }
}

debug_fields!(AcquireOwned, |it| { cost: it.waiter.wait.cost });
