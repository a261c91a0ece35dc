//! Deciding on a request, and acting on the verdict.

use std::mem;
use std::ops::ControlFlow::{Break, Continue};

use http::{Request, Response};

use super::fields::Fields;
use super::head::RequestHead;
use super::response::{self, Refusal};
use super::settings::{HttpRequest, LayerSettings};
use crate::rules::{CheckError, Holds, LateVerdict, Mode, Outcome, Verdict};

/// A detour says why a request does not go straight to the service.
pub(super) enum Detour {
    Refused(Box<Refusal>),
    Undecided(LateVerdict),
}

/// An admitted request holds this until its response comes.
pub(super) struct Admission {
    fields: Option<Fields>,
    /// The verdict is kept if it needs the response's status.
    open: Option<Box<Verdict>>,
    places: Holds,
}

/// An admission is boxed, so that a request that holds nothing has nothing to move about.
pub(super) type Admitted = Option<Box<Admission>>;

impl Admission {
    /// Gives what the response's body must hold. A request that gets no response stays charged.
    #[inline]
    pub(super) fn finish<B>(mut self, response: &mut Response<B>) -> Holds {
        if let Some(verdict) = self.open {
            verdict.finish(response.status().as_u16());
            if let Some((fields, binding)) = self.fields.as_mut().zip(verdict.binding()) {
                fields.update(&binding);
            }
        }
        if let Some(fields) = self.fields {
            fields.add_to(response.status(), response.headers_mut());
        }
        self.places
    }
}

/// Decides on the request as far as that can be done without waiting.
#[inline]
pub(super) fn now<B>(
    settings: &LayerSettings,
    request: &mut Request<B>,
) -> Result<Admitted, Detour> {
    let head = &RequestHead::of(request);
    // Found first, the peer's cache misses overlap the atomic load of the rules.
    let view = &HttpRequest { head, settings, peer: head.peer() };
    if settings.skips_preflights && head.is_preflight() {
        return Ok(None);
    }
    let may_take = !settings.attaches_verdict && !settings.may_sleep();
    let taken = settings.limiter.take_or_select(
        view,
        may_take,
        |version, answer| {
            let is_silent = !answer.is_denied() && !settings.sends_fields;
            Break(if is_silent {
                Ok(None)
            } else {
                admit_one(settings, head, version.outcome(answer))
            })
        },
        Continue,
    );
    match taken {
        Break(admitted) => admitted.map_err(Detour::Refused),
        Continue(selected) => decide(settings, request, selected),
    }
}

#[inline(never)]
fn admit_one(
    settings: &LayerSettings,
    head: &RequestHead<'_>,
    outcome: Option<Outcome<'_>>,
) -> Result<Admitted, Box<Refusal>> {
    let fields = act_on(settings, head, outcome, outcome)?;
    Ok(fields
        .is_some()
        .then(|| Box::new(Admission { fields, open: None, places: Holds::default() })))
}

#[inline(never)]
fn decide<B>(
    settings: &LayerSettings,
    request: &mut Request<B>,
    selected: Result<Verdict, CheckError>,
) -> Result<Admitted, Detour> {
    let must_wait = !settings.limiter.is_in_memory || settings.may_sleep();
    let decided = match selected {
        Ok(verdict) if verdict.answers.0.is_empty() && !settings.attaches_verdict => {
            return Ok(None);
        }
        Ok(verdict) if must_wait => {
            #[cfg(feature = "tokio")]
            if let Some(waiting) = settings.waiting.clone() {
                return Err(Detour::Undecided(Box::pin(
                    async move { waiting.decide(verdict).await },
                )));
            }
            return Err(Detour::Undecided(verdict.decide_later(Mode::Take)));
        }
        selected => selected.map(|verdict| verdict.decide_now(Mode::Take)),
    };
    admit(settings, request, decided).map_err(Detour::Refused)
}

/// Refuses the request, or readies it for the service.
pub(super) fn admit<B>(
    settings: &LayerSettings,
    request: &mut Request<B>,
    verdict: Result<Verdict, CheckError>,
) -> Result<Admitted, Box<Refusal>> {
    let head = &RequestHead::of(request);
    let mut verdict = verdict.map_err(|error| response::failure(head, &error))?;
    let fields = act_on(settings, head, verdict.binding(), verdict.outcomes())?;
    // The response's body holds the places, however long the handler keeps the verdict. But an
    // upgraded connection outlives its response, and there the handler's verdict holds them too.
    let places = &mut verdict.held.places;
    let is_upgrade = !places.is_empty() && head.asks_for_upgrade();
    let places = if is_upgrade { places.clone() } else { mem::take(places) };
    let open = (!verdict.held.charges.is_empty()).then(|| Box::new(verdict.clone()));
    if open.is_some() || is_upgrade || settings.attaches_verdict {
        request.extensions_mut().insert(verdict);
    }
    let holds_any = fields.is_some() || open.is_some() || !places.is_empty();
    Ok(holds_any.then(|| Box::new(Admission { fields, open, places })))
}

/// Reports each denial, and then gives the fields or the refusal of the outcome that binds.
#[inline]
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
