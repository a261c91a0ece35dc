//! A body that is either the inner service's or a refusal's.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use crate::rules::Holds;

pin_project! {
    /// The body of a [`RateLimitService`](super::RateLimitService)'s response: the inner service's,
    /// or the layer's own. The request is in flight until it ends or is dropped.
    ///
    /// ```
    /// use millpond::http::ResponseBody;
    ///
    /// type Answer = axum::http::Response<ResponseBody<axum::body::Body>>;
    /// ```
    pub struct ResponseBody<B> {
        #[pin]
        inner: Option<B>,
        places: Holds,
        // With no inner body, this is what is still to be sent.
        refusal: Vec<u8>,
    }
}

impl<B> ResponseBody<B> {
    #[inline]
    pub(super) fn inner(body: B, places: Holds) -> Self {
        Self { inner: Some(body), places, refusal: Vec::new() }
    }

    pub(super) fn refusal(bytes: Vec<u8>) -> Self {
        Self { inner: None, places: Holds::default(), refusal: bytes }
    }
}

/// An empty body, which tonic's layers need to be able to make.
impl<B> Default for ResponseBody<B> {
    fn default() -> Self {
        Self::refusal(Vec::new())
    }
}

impl<B: Body<Data: From<Vec<u8>>>> Body for ResponseBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let this = self.project();
        let Some(mut body) = this.inner.as_pin_mut() else {
            let bytes = mem::take(this.refusal);
            return Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(bytes.into()))));
        };
        let frame = ready!(body.as_mut().poll_frame(context));
        // The places go before the last frame is sent, so that the client's next request finds them.
        let is_last = |frame: &Frame<_>| frame.is_trailers() || body.is_end_stream();
        if !this.places.is_empty() && !matches!(&frame, Some(Ok(frame)) if !is_last(frame)) {
            *this.places = Holds::default();
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.as_ref().map_or(self.refusal.is_empty(), B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.as_ref().map_or(SizeHint::with_exact(self.refusal.len() as u64), B::size_hint)
    }
}

impl<B> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
