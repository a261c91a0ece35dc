//! The service that the layer makes, and its future.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::request::Parts;
use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::ResponseBody;
use super::facts::HttpFacts;
use super::fields::Fields;
use super::layer::Settings;
use super::refusal::{self, Refusal};
use crate::rules::{NoPeerAddress, Verdict};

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
        let (head, body) = request.into_parts();
        let state = match self.settings.admit(&head) {
            Ok(fields) => {
                State::Admitted { answer: self.inner.call(Request::from_parts(head, body)), fields }
            }
            Err(refusal) => State::Refused { refusal: Some(refusal) },
        };
        ResponseFuture { state }
    }
}

#[cfg(feature = "tonic")]
impl<S: tonic::server::NamedService> tonic::server::NamedService for RateLimitService<S> {
    const NAME: &'static str = S::NAME;
}

/// The fields for the service's answer, or an answer in its place.
type Admission = Result<Option<Fields>, Box<Refusal>>;

impl Settings {
    fn admit(&self, head: &Parts) -> Admission {
        let facts = HttpFacts { head, settings: self };
        self.limiter.check_with(&facts, |verdict| self.act_on(head, verdict))
    }

    #[inline]
    fn act_on(&self, head: &Parts, verdict: Result<&Verdict, NoPeerAddress>) -> Admission {
        let verdict = verdict.map_err(|error| refusal::no_peer_address(head, &error))?;
        if let Some(listener) = &self.on_denial {
            let denials = verdict.outcomes().filter(|outcome| !outcome.decision().is_allowed());
            denials.for_each(|denial| listener(head, &denial));
        }
        let Some(binding) = verdict.binding() else { return Ok(None) };
        let fields = self.sends_fields.then(|| Fields::new(&binding));
        if verdict.is_allowed() {
            return Ok(fields);
        }
        let mut denial = refusal::denial(head, &binding, self);
        if let Some(fields) = fields {
            fields.add_to(denial.headers_mut());
        }
        Err(denial.into())
    }
}

pin_project! {
    /// The future of a [`RateLimitService`] around `S`, for a request with a body of type `B`.
    pub struct ResponseFuture<S, B>
    where
        S: Service<Request<B>>,
    {
        #[pin]
        state: State<S::Future>,
    }
}

pin_project! {
    #[project = StateProjection]
    enum State<F> {
        Admitted { #[pin] answer: F, fields: Option<Fields> },
        Refused { refusal: Option<Box<Refusal>> },
    }
}

impl<S, B, Answer> Future for ResponseFuture<S, B>
where
    S: Service<Request<B>, Response = Response<Answer>>,
{
    type Output = Result<Response<ResponseBody<Answer>>, S::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Poll::Ready(Ok(match self.project().state.project() {
            StateProjection::Admitted { answer, fields } => {
                let mut response = ready!(answer.poll(context))?;
                if let Some(fields) = fields.take() {
                    fields.add_to(response.headers_mut());
                }
                response.map(ResponseBody::inner)
            }
            StateProjection::Refused { refusal } => {
                refusal.take().expect("polled after it was ready").map(ResponseBody::refusal)
            }
        }))
    }
}

impl<S: Service<Request<B>>, B> fmt::Debug for ResponseFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
