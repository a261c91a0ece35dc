//! Deciding on a request, and acting on the verdict.

use std::pin::Pin;

use http::{Request, Response};

use super::fields::Fields;
use super::head::RequestHead;
use super::response::{self, Refusal};
use super::settings::{HttpRequest, LayerSettings};
use crate::rules::{CheckError, Mode, Outcome, Permits, Verdict};

pub(super) type LateVerdict = Pin<Box<dyn Future<Output = Result<Verdict, CheckError>> + Send>>;

/// What comes between a request and the service.
pub(super) enum SlowPath {
    Refused(Box<Refusal>),
    /// To be given to [`admit`].
    Decided(Result<Verdict, CheckError>),
    Undecided(LateVerdict),
}

/// What an admitted request holds until its response comes.
pub(super) struct Admission {
    fields: Option<Fields>,
    /// The verdict, if it needs the response's status.
    open: Option<Box<Verdict>>,
    permits: Option<Permits>,
}

/// Boxed, so that a request that holds nothing has nothing to move about.
pub(super) type Admitted = Option<Box<Admission>>;

impl Admission {
    /// Gives what the response's body must hold. A request that gets no response stays charged.
    #[inline]
    pub(super) fn finish<B>(mut self, response: &mut Response<B>) -> Option<Permits> {
        if let Some(verdict) = self.open {
            verdict.finish(response.status().as_u16());
            if let Some((fields, binding)) = self.fields.as_mut().zip(verdict.binding()) {
                fields.update(&binding);
            }
        }
        if let Some(fields) = self.fields {
            fields.add_to(response.status(), response.headers_mut());
        }
        self.permits
    }
}

/// `Ok` if the request goes straight to the service.
#[inline]
pub(super) fn now(
    settings: &LayerSettings,
    head: &RequestHead<'_>,
) -> Result<Admitted, Box<SlowPath>> {
    // Found first, its cache misses overlap the atomic load of the rules.
    let request = HttpRequest { head, settings, peer: head.peer() };
    match settings.limiter.in_memory() {
        _ if settings.skips_preflights && head.is_preflight() => Ok(None),
        Some(limiter) if !settings.attaches_verdict && !settings.may_sleep() => {
            let simple = |outcome: Outcome<'_>| {
                if outcome.decision.is_allowed() && !settings.sends_fields {
                    return Ok(None);
                }
                act_on_one(settings, head, outcome)
            };
            let general = |verdict| act_on_verdict(settings, head, verdict);
            limiter.check_with(&request, simple, general).unwrap_or(Ok(None))
        }
        _ => later(&request),
    }
}

#[inline(never)]
fn act_on_one(
    settings: &LayerSettings,
    head: &RequestHead<'_>,
    outcome: Outcome<'_>,
) -> Result<Admitted, Box<SlowPath>> {
    holding_nothing(act_on(settings, head, Some(outcome), [outcome]))
}

#[inline(never)]
fn act_on_verdict(
    settings: &LayerSettings,
    head: &RequestHead<'_>,
    verdict: Result<Verdict, CheckError>,
) -> Result<Admitted, Box<SlowPath>> {
    match &verdict {
        Ok(verdict) if verdict.permits.is_none() && !verdict.has_open_charges() => {
            holding_nothing(act_on(settings, head, verdict.binding(), verdict.outcomes()))
        }
        _ => Err(Box::new(SlowPath::Decided(verdict))),
    }
}

#[inline]
fn holding_nothing(acted: Result<Option<Fields>, Box<Refusal>>) -> Result<Admitted, Box<SlowPath>> {
    let fields = acted.map_err(SlowPath::Refused)?;
    Ok(fields.is_some().then(|| Box::new(Admission { fields, open: None, permits: None })))
}

#[inline(never)]
fn later(request: &HttpRequest<'_>) -> Result<Admitted, Box<SlowPath>> {
    let settings = request.settings;
    if let Some(limiter) = settings.limiter.in_memory().filter(|_| !settings.may_sleep()) {
        return Err(Box::new(SlowPath::Decided(limiter.judge(request, Mode::Take))));
    }
    let undecided = settings.limiter.select(request, Mode::Take);
    let undecided = undecided.map_err(|error| SlowPath::Decided(Err(error)))?;
    if undecided.budgets().next().is_none() && !settings.attaches_verdict {
        return Ok(None);
    }
    #[cfg(feature = "tokio")]
    if let Some(waiting) = settings.waiting.clone() {
        let verdict = Box::pin(async move { waiting.decide(undecided).await });
        return Err(Box::new(SlowPath::Undecided(verdict)));
    }
    Err(Box::new(SlowPath::Undecided(Box::pin(undecided.decide(Mode::Take)))))
}

/// Refuses the request, or readies it for the service.
pub(super) fn admit<B>(
    settings: &LayerSettings,
    request: &mut Request<B>,
    verdict: Result<Verdict, CheckError>,
) -> Result<Admitted, Box<Refusal>> {
    let head = RequestHead::of(request);
    let mut verdict = verdict.map_err(|error| response::failure(&head, &error))?;
    let fields = act_on(settings, &head, verdict.binding(), verdict.outcomes())?;
    // The response's body holds the places, however long the handler keeps the verdict. But an
    // upgraded connection outlives its response, and there the handler's verdict holds them too.
    let is_upgrade = verdict.permits.is_some() && head.asks_for_upgrade();
    let permits = if is_upgrade { verdict.permits.clone() } else { verdict.permits.take() };
    let open = verdict.has_open_charges().then(|| Box::new(verdict.clone()));
    if open.is_some() || is_upgrade || settings.attaches_verdict {
        request.extensions_mut().insert(verdict);
    }
    let holds_any = fields.is_some() || open.is_some() || permits.is_some();
    Ok(holds_any.then(|| Box::new(Admission { fields, open, permits })))
}

#[inline(always)]
fn act_on<'a>(
    settings: &LayerSettings,
    head: &RequestHead<'_>,
    binding: Option<Outcome<'a>>,
    outcomes: impl IntoIterator<Item = Outcome<'a>>,
) -> Result<Option<Fields>, Box<Refusal>> {
    if let Some(listener) = &settings.on_denial {
        let denials = outcomes.into_iter().filter(|outcome| !outcome.decision.is_allowed());
        denials.for_each(|denial| listener(head, &denial));
    }
    match binding {
        Some(binding) if binding.decision.is_allowed() => Ok(settings.fields(&binding)),
        Some(binding) => Err(response::denial(head, &binding, settings)),
        None => Ok(None),
    }
}
