//! The service that the layer makes, and its future.

use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::body::ResponseBody;
use super::decide::{self, Admitted, Detour};
use super::response::Refusal;
use super::settings::LayerSettings;
use crate::debug::debug_fields;
use crate::rules::{Holds, LateVerdict};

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
    pub(super) settings: Arc<LayerSettings>,
}

impl<S, B, InnerBody> Service<Request<B>> for RateLimitService<S>
where
    S: Service<Request<B>, Response = Response<InnerBody>> + Clone,
{
    type Response = Response<ResponseBody<InnerBody>>;
    type Error = S::Error;
    type Future = ResponseFuture<S, B>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    #[inline]
    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        match decide::now(&self.settings, &mut request) {
            Ok(admitted) => {
                ResponseFuture { answer: Some(self.inner.call(request)), admitted, stage: None }
            }
            Err(detour) => {
                let stage = Some(self.stage(request, detour));
                ResponseFuture { answer: None, admitted: None, stage }
            }
        }
    }
}

impl<S: Clone> RateLimitService<S> {
    #[inline(never)]
    fn stage<B>(&mut self, request: Request<B>, detour: Detour) -> Box<Stage<S, B>> {
        // The service that was made ready may have reserved room. A clone, which has none, stays.
        let clone = self.inner.clone();
        let ready = mem::replace(&mut self.inner, clone);
        Box::new(match detour {
            Detour::Refused(refusal) => Stage::Refused(refusal),
            Detour::Undecided(verdict) => Stage::Waiting {
                // The room goes with the request, unless that may sleep on it.
                service: if self.settings.may_sleep() { self.inner.clone() } else { ready },
                request,
                deciding: Some((verdict, Arc::clone(&self.settings))),
            },
        })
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
        #[pin]
        answer: Option<S::Future>,
        admitted: Admitted,
        // Until the request reaches the service. Most go straight there.
        stage: Option<Box<Stage<S, B>>>,
    }
}

enum Stage<S, B> {
    Refused(Box<Refusal>),
    /// The request waits for its verdict, and then for the service to be ready.
    Waiting {
        service: S,
        request: Request<B>,
        deciding: Option<(LateVerdict, Arc<LayerSettings>)>,
    },
}

impl<S: Service<Request<B>>, B> ResponseFuture<S, B> {
    /// Brings a request to the service, or else gives its refusal.
    #[inline(never)]
    fn poll_stage(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Result<Option<Box<Refusal>>, S::Error>> {
        let mut this = self.project();
        if let Some(Stage::Waiting { service, request, deciding }) = this.stage.as_deref_mut() {
            if let Some((verdict, settings)) = deciding {
                match decide::admit(settings, request, ready!(verdict.as_mut().poll(context))) {
                    Ok(admitted) => (*this.admitted, *deciding) = (admitted, None),
                    Err(refusal) => {
                        *this.stage = None;
                        return Poll::Ready(Ok(Some(refusal)));
                    }
                }
            }
            ready!(service.poll_ready(context))?;
        }
        Poll::Ready(Ok(match this.stage.take().map(|stage| *stage) {
            Some(Stage::Refused(refusal)) => Some(refusal),
            Some(Stage::Waiting { mut service, request, .. }) => {
                this.answer.set(Some(service.call(request)));
                None
            }
            None => panic!("polled after it was ready"),
        }))
    }
}

impl<S, B, InnerBody> Future for ResponseFuture<S, B>
where
    S: Service<Request<B>, Response = Response<InnerBody>>,
{
    type Output = Result<Response<ResponseBody<InnerBody>>, S::Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if self.stage.is_some()
            && let Some(refusal) = ready!(self.as_mut().poll_stage(context))?
        {
            return Poll::Ready(Ok(refusal.map(ResponseBody::refusal)));
        }
        let this = self.project();
        let answer = this.answer.as_pin_mut().expect("polled after it was ready");
        if this.admitted.is_none() {
            return answer
                .poll(context)
                .map_ok(|it| it.map(|body| ResponseBody::inner(body, Holds::default())));
        }
        let (result, admitted) = (ready!(answer.poll(context)), this.admitted.take());
        let mut response = result?;
        let places = admitted.map(|it| it.finish(&mut response)).unwrap_or_default();
        Poll::Ready(Ok(response.map(|body| ResponseBody::inner(body, places))))
    }
}

debug_fields!([S: Service<Request<B>>, B] ResponseFuture<S, B>);
