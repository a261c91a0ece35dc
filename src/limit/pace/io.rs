//! Pacing tokio's readers and writers by bytes.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, io};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::debug::debug_fields;
use crate::limit::{AcquireOwned, RateLimit, WaitError};

/// At most this many bytes are paid for at once.
const LARGEST_PIECE: usize = 64 * 1024;
/// A wait is for at most this part of the quota. Larger pieces would fit a window badly.
const PIECES_PER_QUOTA: u64 = 16;

/// A pacer takes tokens for bytes, in pieces that the quota can hold.
#[derive(Debug)]
struct Pacer {
    turn: AcquireOwned,
    /// This many bytes are paid for and have not moved yet.
    credit: usize,
}

impl Pacer {
    /// Says how many of the `wanted` bytes may move now. That is 0 only if none is wanted.
    fn poll_credit(&mut self, context: &mut Context<'_>, wanted: usize) -> Poll<io::Result<usize>> {
        while self.credit == 0 && wanted > 0 {
            let piece = self.turn.cost_or(|turn| piece(turn, wanted.min(LARGEST_PIECE) as u64));
            match ready!(Pin::new(&mut self.turn).poll(context)) {
                Ok(()) => self.credit = piece as usize,
                // The quota was lowered after the piece was chosen.
                Err(WaitError::NeverPasses) if piece > 1 => {}
                Err(error) => return Poll::Ready(Err(io::Error::other(error))),
            }
        }
        Poll::Ready(Ok(self.credit.min(wanted)))
    }
}

/// Picks what is there now, unless that is so little that waiting for a piece is better.
fn piece(limit: &AcquireOwned, wanted: u64) -> u64 {
    let decision = limit.peek(wanted);
    if decision.is_allowed() {
        return wanted;
    }
    let fits = |piece: &u64| {
        let decision = limit.peek(piece * PIECES_PER_QUOTA);
        decision.is_allowed() || decision.retry_after().is_some()
    };
    let mut halves = std::iter::successors(Some(wanted), |&piece| (piece > 1).then_some(piece / 2));
    let (piece, left) = (halves.find(fits).unwrap_or(1), decision.remaining().min(wanted));
    // A composition reports what one limit has left, and another may never hold that much.
    if left > piece && limit.peek(left).is_allowed() { left } else { piece }
}

pin_project_lite::pin_project! {
    /// A reader whose bytes each take one token. Writes pass through.
    ///
    /// It reads first, and holds back what is not paid for yet, so it takes tokens only for bytes
    /// that came. A wait that fails gives an error that wraps the [`WaitError`], and loses no byte.
    ///
    /// ```
    /// use millpond::{Limiter, PacedReader, Quota};
    /// use tokio::io::AsyncReadExt;
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let per_user = Limiter::builder(Quota::per_second(1 << 20)).build_keyed::<String>(1000)?;
    /// let mut upload = PacedReader::new(&b"hello"[..], per_user, "alice");
    /// assert_eq!(upload.read_to_end(&mut Vec::new()).await?, 5);
    /// # Ok(())
    /// # }
    /// ```
    pub struct PacedReader<T> {
        #[pin]
        inner: T,
        pacer: Pacer,
        held: VecDeque<u8>,
    }
}

impl<T> PacedReader<T> {
    /// Charges the bytes to `key`. A limiter without keys takes `&()`.
    pub fn new<K>(reader: T, limiter: impl RateLimit<K> + 'static, key: &K) -> Self
    where
        K: ToOwned<Owned: Send + Sync> + ?Sized + 'static,
    {
        let turn = AcquireOwned::new(limiter, key, 0, Duration::MAX);
        Self { inner: reader, pacer: Pacer { turn, credit: 0 }, held: VecDeque::new() }
    }

    /// Borrows the reader.
    pub fn get_ref(&self) -> &T {
        &self.inner
    }

    /// Returns the reader, and the bytes that were read from it and held back.
    pub fn into_parts(self) -> (T, Vec<u8>) {
        (self.inner, self.held.into())
    }
}

impl<T: AsyncRead> AsyncRead for PacedReader<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.project();
        if this.held.is_empty() {
            let start = buffer.filled().len();
            ready!(this.inner.poll_read(context, buffer))?;
            let credit = this.pacer.poll_credit(context, buffer.filled().len() - start);
            let paid = if let Poll::Ready(Ok(paid)) = credit { paid } else { 0 };
            this.pacer.credit -= paid;
            this.held.extend(&buffer.filled()[start + paid..]);
            buffer.set_filled(start + paid);
            return credit.map_ok(drop);
        }
        let held = this.held.as_slices().0;
        let paid = ready!(this.pacer.poll_credit(context, held.len().min(buffer.remaining())))?;
        this.pacer.credit -= paid;
        buffer.put_slice(&held[..paid]);
        this.held.drain(..paid);
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite> AsyncWrite for PacedReader<T> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.project().inner.poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.project().inner.poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.project().inner.poll_shutdown(context)
    }
}

// The bytes that are held back stay out of logs.
debug_fields!([T: fmt::Debug] PacedReader<T>, |it| { inner: it.inner });

pin_project_lite::pin_project! {
    /// A writer whose bytes each take one token. Reads pass through.
    ///
    /// It pays for up to 64 KiB and then writes them. What the writer does not accept at once stays
    /// paid for. A wait that fails gives an error that wraps the [`WaitError`].
    ///
    /// ```
    /// use millpond::{Limiter, PacedWriter, Quota};
    /// use tokio::io::AsyncWriteExt;
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let link = Limiter::builder(Quota::per_second(1 << 20)).build()?;
    /// let mut download = PacedWriter::new(Vec::new(), link, &());
    /// download.write_all(b"hello").await?;
    /// assert_eq!(download.into_inner(), b"hello");
    /// # Ok(())
    /// # }
    /// ```
    #[derive(Debug)]
    pub struct PacedWriter<T> {
        #[pin]
        inner: T,
        pacer: Pacer,
    }
}

impl<T> PacedWriter<T> {
    /// Charges the bytes to `key`. A limiter without keys takes `&()`.
    pub fn new<K>(writer: T, limiter: impl RateLimit<K> + 'static, key: &K) -> Self
    where
        K: ToOwned<Owned: Send + Sync> + ?Sized + 'static,
    {
        let turn = AcquireOwned::new(limiter, key, 0, Duration::MAX);
        Self { inner: writer, pacer: Pacer { turn, credit: 0 } }
    }

    /// Borrows the writer.
    pub fn get_ref(&self) -> &T {
        &self.inner
    }

    /// Returns the writer.
    pub fn into_inner(self) -> T {
        self.inner
    }
}

impl<T: AsyncWrite> AsyncWrite for PacedWriter<T> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let this = self.project();
        let paid = ready!(this.pacer.poll_credit(context, bytes.len()))?;
        let written = ready!(this.inner.poll_write(context, &bytes[..paid]))?;
        this.pacer.credit -= written.min(paid);
        Poll::Ready(Ok(written))
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.project().inner.poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.project();
        // A write that was given up leaves the queue.
        this.pacer.turn.cancel();
        this.inner.poll_shutdown(context)
    }
}

impl<T: AsyncRead> AsyncRead for PacedWriter<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.project().inner.poll_read(context, buffer)
    }
}
