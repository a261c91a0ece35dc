//! A body that is either the inner service's or a refusal's.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use crate::debug::debug_fields;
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
        source: Source<B>,
    }
}

pin_project! {
    #[project = SourceProjection]
    enum Source<B> {
        Inner { #[pin] body: B, places: Holds },
        // Empty once it is sent.
        Refusal { bytes: Vec<u8> },
    }
}

impl<B> ResponseBody<B> {
    #[inline]
    pub(super) fn inner(body: B, places: Holds) -> Self {
        Self { source: Source::Inner { body, places } }
    }

    pub(super) fn refusal(bytes: Vec<u8>) -> Self {
        Self { source: Source::Refusal { bytes } }
    }
}

/// The default is an empty body, which tonic's layers need to be able to make.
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
        match self.project().source.project() {
            SourceProjection::Inner { mut body, places } => {
                let frame = ready!(body.as_mut().poll_frame(context));
                // Before the last frame is sent, so that the client's next request finds the place.
                let is_last = |frame: &Frame<_>| frame.is_trailers() || body.is_end_stream();
                if !places.is_empty() && !matches!(&frame, Some(Ok(frame)) if !is_last(frame)) {
                    *places = Holds::default();
                }
                Poll::Ready(frame)
            }
            SourceProjection::Refusal { bytes } => {
                Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(mem::take(bytes).into()))))
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Inner { body, .. } => body.is_end_stream(),
            Source::Refusal { bytes } => bytes.is_empty(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Inner { body, .. } => body.size_hint(),
            Source::Refusal { bytes } => SizeHint::with_exact(bytes.len() as u64),
        }
    }
}

debug_fields!([B] ResponseBody<B>);
