//! Deciding on budgets that are on Redis.

use std::hash::RandomState;
use std::time::Duration;

use super::answers::Answer;
use super::backend::{Cap, Rate};
use super::decide::Mode;
use super::held::{AnyReceipt, Held, Hold, OpenCharge};
use super::reload::RulesVersion;
use crate::clock::nanos;
use crate::limit::algorithm::{Availability, Figures};
use crate::redis::{self, Operation, SharedLimiter, Store, StoreError};
use crate::rules::matching::ClientKey;
use crate::rules::{CheckError, Rule, RulesError};
use crate::{Cache, Decision, Quota};

pub(super) fn rate(store: &Store, rule: &Rule, quota: Quota) -> Result<Rate, RulesError> {
    let mut builder = store.limiter(&rule.name, quota).algorithm(rule.algorithm);
    if let Some(lease) = rule.lease {
        builder = builder.lease(lease.batch, lease.lifetime);
    }
    let builder = builder.max_keys(rule.max_keys);
    // A lockout that the limiter does not start by itself must still be one that Redis can hold.
    builder.clone().lockout(rule.lockout).build().map_err(|error| {
        let field = if builder.clone().build().is_ok() { "lockout" } else { "limit" };
        RulesError::new(error).in_field(field)
    })?;
    let limiter = builder.lockout(rule.lockout_on_denial()).build().map_err(RulesError::new)?;
    let latest = Cache::builder(rule.max_keys).hasher(RandomState::new()).build();
    Ok(Rate::Redis(limiter, Denials { store: store.clone(), latest }))
}

pub(super) async fn decide(
    version: &RulesVersion,
    answers: &mut [Answer],
    mode: Mode,
    held: &mut Held,
) -> Result<bool, CheckError> {
    // Asking about requests that are already denied would let a flood through to Redis.
    if mode == Mode::Check {
        return Ok(false);
    }
    // For each claim: its answer, and whether it is for `in_flight`.
    let (mut claims, mut origins) = (Vec::new(), Vec::new());
    // An admission ends only a denial that came before it was asked for.
    let mut listed = Vec::new();
    for (at, answer) in answers.iter().enumerate() {
        let (found, key) = (&answer.found, answer.found.key.to_bytes());
        let active = &version.rules[found.rule];
        if let Some(Rate::Redis(rate, denials)) = answer.plan.as_ref().or(active.rate()) {
            let (claim, is_open) =
                (rate.claim(&key).cost(found.cost), active.rule.is_settled_later());
            claims.push(if is_open { claim.with_receipt() } else { claim });
            origins.push((at, false));
            if mode == Mode::Take && denials.latest.contains_key(&found.key) {
                listed.push((at, denials.latest.clone()));
            }
        }
        if let Some(Cap::Redis(cap)) = active.cap() {
            claims.push(cap.claim(&key).cost(found.places()));
            origins.push((at, true));
        }
    }
    let operation = if mode == Mode::Peek { Operation::Peek } else { Operation::Take };
    let parts = redis::decide(&claims, operation).await.map_err(CheckError::Key)?;
    // The parts borrow the answers' plans.
    let results: Vec<_> =
        parts.into_iter().map(|it| (it.decision, it.receipt, it.permit)).collect();
    for ((at, is_in_flight), (decision, receipt, permit)) in origins.into_iter().zip(results) {
        let answer = &mut answers[at];
        if let Some(decision) = decision {
            answer.record(decision, is_in_flight);
        }
        if let Some(receipt) = receipt {
            let active = &version.rules[answer.found.rule];
            held.charges.push(OpenCharge::hold(active, answer, AnyReceipt::Redis(receipt)));
        }
        if let Some(permit) = permit {
            held.places.push(Hold::PlaceOnRedis(permit));
        }
    }
    for (at, latest) in listed {
        if answers[at].decision.is_some_and(|decision| decision.is_allowed()) {
            latest.invalidate(&answers[at].found.key);
        }
    }
    Ok(!answers.iter().any(Answer::is_denied))
}

pub(super) async fn reset(
    rate: &SharedLimiter,
    denials: &Denials,
    key: &ClientKey,
) -> Result<bool, CheckError> {
    let owed = rate.reset(key.to_bytes()).await.map_err(|error| match error {
        StoreError::Key(error) => CheckError::Key(error),
        _ => CheckError::Outage,
    })?;
    denials.latest.invalidate(key);
    Ok(owed)
}

/// Redis knows only digests, so these are the only clients that can be listed: those that this
/// process denied last, each with the time of that.
#[derive(Clone)]
pub(super) struct Denials {
    store: Store,
    latest: Cache<ClientKey, (Decision, Duration), RandomState>,
}

pub(super) fn note_denial(version: &RulesVersion, Answer { found, decision, .. }: &Answer) {
    // A cost that can never pass says nothing about the client's next request.
    if let Some(Rate::Redis(_, denials)) = version.rules[found.rule].rate()
        && let Some(denial) = decision.filter(|denial| denial.retry_after().is_some())
    {
        denials.latest.insert(found.key, (denial, denials.store.now()));
    }
}

impl Denials {
    /// Each client, with what its denial has become by now.
    pub(super) fn by_now(&self) -> Vec<(ClientKey, Decision)> {
        let now = self.store.now();
        let by_now = |(key, (denial, at)): (ClientKey, (Decision, Duration))| {
            let wait = nanos((at + denial.retry_after()?).saturating_sub(now));
            let availability = if wait > 0 { Availability::Later } else { Availability::Allowed };
            let figures = Figures { wait, ..Figures::default() };
            let decision = Decision::new(denial.algorithm(), availability, figures.into());
            let is_locked_out = denial.is_locked_out() && wait > 0;
            Some((key, if is_locked_out { decision.locked_for(wait, 1) } else { decision }))
        };
        self.latest.iter().filter_map(by_now).collect()
    }
}
