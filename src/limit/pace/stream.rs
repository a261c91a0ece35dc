//! Pacing a stream by its items.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_core::Stream;

use crate::debug::debug_fields;
use crate::limit::{AcquireOwned, RateLimit, WaitError};

pin_project_lite::pin_project! {
    /// A stream whose items each wait for one token.
    ///
    /// An item is fetched first, so a stream that is idle or has ended takes nothing. If the wait
    /// fails, the stream yields the error and keeps the item for the next poll.
    ///
    /// ```
    /// use futures_util::{TryStreamExt, stream};
    /// use millpond::{Limiter, PacedStream, Quota};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let limiter = Limiter::builder(Quota::per_second(100)).build()?;
    /// let pages = PacedStream::new(stream::iter(1..=3), limiter, &());
    /// assert_eq!(pages.try_collect::<Vec<_>>().await?, [1, 2, 3]);
    /// # Ok(())
    /// # }
    /// ```
    #[must_use = "streams do nothing unless they are polled"]
    pub struct PacedStream<S: Stream> {
        #[pin]
        stream: S,
        item: Option<S::Item>,
        turn: AcquireOwned,
    }
}

impl<S: Stream> PacedStream<S> {
    /// Charges the items to `key`. A limiter without keys takes `&()`.
    pub fn new<K>(stream: S, limiter: impl RateLimit<K> + 'static, key: &K) -> Self
    where
        K: ToOwned<Owned: Send + Sync> + ?Sized + 'static,
    {
        Self { stream, item: None, turn: AcquireOwned::new(limiter, key, 1, Duration::MAX) }
    }

    /// Returns the stream, and the item that was waiting for its token.
    pub fn into_parts(self) -> (S, Option<S::Item>) {
        (self.stream, self.item)
    }
}

impl<S: Stream> Stream for PacedStream<S> {
    type Item = Result<S::Item, WaitError>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.project();
        if this.item.is_none() {
            let Some(item) = ready!(this.stream.poll_next(context)) else {
                return Poll::Ready(None);
            };
            *this.item = Some(item);
        }
        // A wait that has ended starts again when it is next polled.
        ready!(Pin::new(this.turn).poll(context))?;
        Poll::Ready(this.item.take().map(Ok))
    }

    /// There is no upper bound, as errors come on top of the items.
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.stream.size_hint().0.saturating_add(self.item.is_some().into()), None)
    }
}

debug_fields!([S: Stream + fmt::Debug] PacedStream<S>, |it| { stream: it.stream });
