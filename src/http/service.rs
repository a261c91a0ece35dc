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
        let mut fields = None;
        match self.settings.admit(&RequestHead::of(&request), &mut fields) {
            None => {
                ResponseFuture { answer: Some(self.inner.call(request)), fields, refusal: None }
            }
            refusal => ResponseFuture { answer: None, fields: None, refusal },
        }
    }
}

#[cfg(feature = "tonic")]
impl<S: tonic::server::NamedService> tonic::server::NamedService for RateLimitService<S> {
    const NAME: &'static str = S::NAME;
}

pin_project! {
    /// The future of a [`RateLimitService`] around `S`, for a request with a body of type `B`.
    pub struct ResponseFuture<S, B>
    where
        S: Service<Request<B>>,
    {
        // Either the first two, or the last.
        #[pin]
        answer: Option<S::Future>,
        fields: Option<Fields>,
        refusal: Option<Box<Refusal>>,
    }
}

impl<S, B, Answer> Future for ResponseFuture<S, B>
where
    S: Service<Request<B>, Response = Response<Answer>>,
{
    type Output = Result<Response<ResponseBody<Answer>>, S::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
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
