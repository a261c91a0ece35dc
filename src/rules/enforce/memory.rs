//! Deciding on budgets that are in this process's memory.

use std::cell::Cell;

use smallvec::SmallVec;

use super::answers::{Answer, while_in_flight};
use super::backend::{Cap, KeyedCap, KeyedRate, Rate};
use super::decide::Mode;
use super::held::{AnyReceipt, Held, Hold, OpenCharge};
use super::reload::RulesVersion;
use crate::limit::Charges;
use crate::limit::algorithm::Attempt;
use crate::limit::composition::all_or_nothing;
use crate::rules::matching::Match;
use crate::{Algorithm, Decision, Permit};

pub(super) fn decide(
    version: &RulesVersion,
    answers: &mut [Answer],
    mode: Mode,
    held: &mut Held,
) -> bool {
    match mode {
        Mode::Take => take_and_hold(version, answers, held),
        Mode::Check => look(version, answers, Attempt::take(0).dry_run()),
        Mode::Peek => look(version, answers, Attempt::peek(0)),
    }
}

/// Says whether every limit has room, and takes nothing.
fn look(version: &RulesVersion, answers: &mut [Answer], kind: Attempt) -> bool {
    let rates_pass = ask_rates(version, answers, kind, None);
    ask_caps(version, answers, |cap, found| cap.available(&found.key) >= found.places())
        && rates_pass
}

/// Takes from every limit or from none, and keeps the places and the receipts.
fn take_and_hold(version: &RulesVersion, answers: &mut [Answer], held: &mut Held) -> bool {
    let (charges, mut permits) = (&mut Charges::new(), SmallVec::<[Permit; 4]>::new());
    let active = |answer: &Answer| &*version.rules[answer.found.rule];
    // Places are no part of the rates' composition, so both are checked before either is taken.
    // Places go first, as dropping a permit undoes it exactly, and a rollback may not.
    if answers.iter().any(|answer| active(answer).cap().is_some()) {
        let take = |cap: &KeyedCap, found: &Match| {
            cap.try_acquire_n(&found.key, found.places()).map(|it| permits.push(it)).is_some()
        };
        if !look(version, answers, Attempt::take(0).dry_run()) || !ask_caps(version, answers, take)
        {
            return false;
        }
    }
    let is_settled_later = |answer: &Answer| active(answer).rule.is_settled_later();
    let keeps_receipts = answers.iter().any(is_settled_later);
    if !ask_rates(version, answers, Attempt::take(0), keeps_receipts.then_some(charges)) {
        return false;
    }
    permits.drain(..).for_each(|permit| held.places.push(Hold::Place(permit)));
    for answer in answers.iter().filter(|answer| is_settled_later(answer)) {
        let Answer { found, plan, decision, .. } = answer;
        let Some((rate, decision)) = rate(version, found, plan).zip(*decision) else { continue };
        let receipt = rate.receipt_from(&found.key, charges, found.cost, decision);
        let receipt = AnyReceipt::Memory(rate.clone(), receipt);
        held.charges.push(OpenCharge::hold(active(answer), answer, receipt));
    }
    true
}

#[inline]
fn rate<'a>(
    version: &'a RulesVersion,
    found: &Match,
    plan: &'a Option<Rate>,
) -> Option<&'a KeyedRate> {
    plan.as_ref().or(version.rules[found.rule].rate())?.in_memory()
}

/// Makes this kind of attempt on every rate or on none, and says whether all allowed it.
pub(super) fn ask_rates(
    version: &RulesVersion,
    answers: &mut [Answer],
    kind: Attempt,
    charges: Option<&mut Charges>,
) -> bool {
    let mut members = SmallVec::<[_; 8]>::new();
    for Answer { found, plan, decision, is_in_flight } in answers {
        if let Some(rate) = rate(version, found, plan) {
            *is_in_flight = false;
            members.push((rate, &*found, Cell::from_mut(decision)));
        }
    }
    let members = &members[..];
    let member = |index: usize| {
        let (rate, found, _) = members[index];
        (rate, &found.key, found.cost)
    };
    let answer = |index: usize, decision: &Decision| members[index].2.set(Some(*decision));
    all_or_nothing(members.len(), kind, member, answer, charges)
}

/// Asks each limit on requests in flight, and says whether all allowed it.
fn ask_caps(
    version: &RulesVersion,
    answers: &mut [Answer],
    mut allows: impl FnMut(&KeyedCap, &Match) -> bool,
) -> bool {
    let mut all_allow = true;
    for answer in answers {
        let Some(Cap::Memory(cap)) = version.rules[answer.found.rule].cap() else { continue };
        let (is_allowed, free) = (allows(cap, &answer.found), cap.available(&answer.found.key));
        answer.record(while_in_flight(Algorithm::default(), is_allowed, free), true);
        all_allow &= is_allowed;
    }
    all_allow
}
