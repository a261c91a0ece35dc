//! The service that the layer makes, and its future.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::fields::Fields;
use super::layer::Settings;
use super::refusal::Refusal;
use super::{RequestHead, ResponseBody};
#[cfg(feature = "redis")]
use super::{admission::Limits, facts::HttpFacts, refusal::no_peer_address, waiting::Waiting};

/// Never made. It gives the future the same auto traits with and without the feature.
#[cfg(not(feature = "redis"))]
type Waiting<S, B> = (S, B, Box<dyn Send>);

/// A service behind a [`RateLimitLayer`](super::RateLimitLayer). A denied request never reaches it.
///
/// ```
/// use axum::http::{Request, Response, StatusCode};
/// use millpond::Quota;
/// use millpond::http::RateLimitLayer;
/// use std::convert::Infallible;
/// use tower::{Layer, ServiceExt, service_fn};
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let hello = service_fn(async |_| Ok::<_, Infallible>(Response::new(String::from("hello"))));
/// let service = RateLimitLayer::keyed(Quota::per_hour(1), |_| Some("everybody"))?.layer(hello);
///
/// assert_eq!(service.clone().oneshot(Request::new(())).await?.status(), StatusCode::OK);
/// assert_eq!(service.oneshot(Request::new(())).await?.headers()["retry-after"], "3600");
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct RateLimitService<S> {
    pub(super) inner: S,
    pub(super) settings: Arc<Settings>,
}

impl<S, B, Answer> Service<Request<B>> for RateLimitService<S>
where
    S: Service<Request<B>, Response = Response<Answer>> + Clone,
{
    type Response = Response<ResponseBody<Answer>>;
    type Error = S::Error;
    type Future = ResponseFuture<S, B>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> Self::Future {
        #[cfg(feature = "redis")]
        if matches!(*self.settings.limits, Limits::Shared(_)) {
            return self.call_shared(request);
        }
        let mut fields = None;
        match self.settings.admit(&RequestHead::of(&request), &mut fields) {
            None => self.pass(request, fields),
            refusal => ResponseFuture::held(refusal, None),
        }
    }
}

impl<S> RateLimitService<S> {
    #[inline(always)]
    fn pass<B>(&mut self, request: Request<B>, fields: Option<Fields>) -> ResponseFuture<S, B>
    where
        S: Service<Request<B>>,
    {
        let answer = Some(self.inner.call(request));
        ResponseFuture { answer, fields, refusal: None, waiting: None }
    }

    /// Kept out of line, so that limits in memory do not pay for its locals.
    #[cfg(feature = "redis")]
    #[cold]
    #[inline(never)]
    fn call_shared<B>(&mut self, request: Request<B>) -> ResponseFuture<S, B>
    where
        S: Service<Request<B>> + Clone,
    {
        let Limits::Shared(limiter) = &*self.settings.limits else {
            unreachable!("the caller has looked")
        };
        let head = RequestHead::of(&request);
        match limiter.select(&HttpFacts { head: &head, settings: &self.settings }) {
            Ok(selection) if selection.is_empty() => self.pass(request, None),
            Ok(selection) => {
                // The service that was made ready goes with the request, and its clone stays.
                let clone = self.inner.clone();
                let ready = std::mem::replace(&mut self.inner, clone);
                let waiting = Waiting::new(ready, request, self.settings.clone(), selection);
                ResponseFuture::held(None, Some(waiting))
            }
            Err(error) => ResponseFuture::held(Some(no_peer_address(&head, &error).into()), None),
        }
    }
}

#[cfg(feature = "tonic")]
impl<S: tonic::server::NamedService> tonic::server::NamedService for RateLimitService<S> {
    const NAME: &'static str = S::NAME;
}

pin_project! {
    /// The future of a [`RateLimitService`] around `S`, for a request with a body of type `B`.
    /// It is `Send` if those two and the inner future are.
    ///
    /// ```
    /// use millpond::http::ResponseFuture;
    ///
    /// struct InFlight(ResponseFuture<axum::Router, axum::body::Body>);
    /// ```
    pub struct ResponseFuture<S, B>
    where
        S: Service<Request<B>>,
    {
        // Either the first two, or one of the others.
        #[pin]
        answer: Option<S::Future>,
        fields: Option<Fields>,
        refusal: Option<Box<Refusal>>,
        waiting: Option<Box<Waiting<S, B>>>,
    }
}

impl<S: Service<Request<B>>, B> ResponseFuture<S, B> {
    /// For a request that has not reached the service.
    #[inline]
    fn held(refusal: Option<Box<Refusal>>, waiting: Option<Box<Waiting<S, B>>>) -> Self {
        Self { answer: None, fields: None, refusal, waiting }
    }

    /// Turns a waiting request into a refusal, or hands it to the service.
    #[cfg(feature = "redis")]
    #[inline(never)]
    fn poll_verdict(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let mut this = self.project();
        if let Some(waiting) = this.waiting {
            *this.refusal = std::task::ready!(waiting.poll_admit(context, this.fields));
        }
        if let Some(mut admitted) = this.waiting.take().filter(|_| this.refusal.is_none()) {
            this.answer.set(Some(admitted.service.call(admitted.request)));
        }
        Poll::Ready(())
    }
}

impl<S, B, Answer> Future for ResponseFuture<S, B>
where
    S: Service<Request<B>, Response = Response<Answer>>,
{
    type Output = Result<Response<ResponseBody<Answer>>, S::Error>;

    #[inline]
    #[cfg_attr(not(feature = "redis"), expect(unused_mut))]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        #[cfg(feature = "redis")]
        if self.waiting.is_some() {
            std::task::ready!(self.as_mut().poll_verdict(context));
        }
        let this = self.project();
        let Some(answer) = this.answer.as_pin_mut() else {
            let refusal = this.refusal.take().expect("polled after it was ready");
            return Poll::Ready(Ok(refusal.map(ResponseBody::refusal)));
        };
        let mut polled = answer.poll(context);
        if let Poll::Ready(Ok(response)) = &mut polled
            && let Some(fields) = this.fields.take()
        {
            fields.add_to(response.headers_mut());
        }
        polled.map_ok(|response| response.map(ResponseBody::inner))
    }
}

impl<S: Service<Request<B>>, B> fmt::Debug for ResponseFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
