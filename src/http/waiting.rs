//! A request that waits for Redis before it reaches the service.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::Request;

use super::RequestHead;
use super::fields::Fields;
use super::layer::Settings;
use super::refusal::{self, Refusal};
use crate::redis::KeyError;
use crate::rules::{Selection, Verdict};

pub(super) struct Waiting<S, B> {
    /// The one that was ready for this request.
    pub(super) service: S,
    pub(super) request: Request<B>,
    settings: Arc<Settings>,
    verdict: Pin<Box<dyn Future<Output = Result<Verdict, KeyError>> + Send>>,
}

impl<S, B> Waiting<S, B> {
    pub(super) fn new(
        service: S,
        request: Request<B>,
        settings: Arc<Settings>,
        selection: Selection,
    ) -> Box<Self> {
        Box::new(Self { service, request, settings, verdict: Box::pin(selection.decide()) })
    }

    /// What [`Settings::admit`] does, once the verdict is in.
    pub(super) fn poll_admit(
        &mut self,
        context: &mut Context<'_>,
        fields: &mut Option<Fields>,
    ) -> Poll<Option<Box<Refusal>>> {
        let head = RequestHead::of(&self.request);
        Poll::Ready(match ready!(self.verdict.as_mut().poll(context)) {
            Ok(verdict) => {
                self.settings.act_on(&head, verdict.binding(), verdict.outcomes(), fields)
            }
            Err(error) => Some(refusal::unusable_key(&head, &error).into()),
        })
    }
}
