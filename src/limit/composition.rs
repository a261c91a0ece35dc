//! Taking from several limits, all or nothing. A `Composite` and the rules are both built on this.
//!
//! Every limit is checked before any is charged. One that then loses a race has those that were
//! charged before it rolled back.

use std::time::Duration;

use super::Decision;
use super::algorithm::Attempt;
use super::engine::{Engine, Found, Protection};
use super::receipt::{Amount, Charges};
use super::state::{Decider, Round};

/// A longer composition asks its limits one by one.
const MOST_IN_ONE_ROUND: usize = 6;

/// Makes this `kind` of attempt on all of `len` limits or on none, and says whether all allowed it.
/// `member` gives each limit with its key and its cost.
///
/// `answer` is given each limit's decision, and `charges` what was taken, both from the last limit
/// to the first.
#[inline(always)]
pub(crate) fn all_or_nothing<'a, K: ?Sized + 'a, E: Engine<K> + ?Sized + 'a>(
    len: usize,
    kind: Attempt,
    member: &impl Fn(usize) -> (&'a E, &'a K, u64),
    mut answer: impl FnMut(usize, &Decision),
    mut charges: Option<&mut Charges>,
) -> bool {
    let answer = &mut answer;
    let passes = match len {
        2 => in_one_round::<2, K, E>(2, kind, member, answer, charges.as_deref_mut()),
        3..=MOST_IN_ONE_ROUND => in_one_round::<MOST_IN_ONE_ROUND, K, E>(
            len,
            kind,
            member,
            answer,
            charges.as_deref_mut(),
        ),
        _ => None,
    };
    passes.unwrap_or_else(|| one_by_one(len, kind, member, answer, charges))
}

/// Finds every word, reads the clock once (D1), makes every step, and only then every CAS. It gives
/// `None`, and keeps nothing, if some limit needs more than that.
#[inline(always)]
fn in_one_round<'a, const N: usize, K: ?Sized + 'a, E: Engine<K> + ?Sized + 'a>(
    len: usize,
    kind: Attempt,
    member: &impl Fn(usize) -> (&'a E, &'a K, u64),
    answer: &mut impl FnMut(usize, &Decision),
    mut charges: Option<&mut Charges>,
) -> Option<bool> {
    let mut protections = [const { Protection(None) }; N];
    let mut rounds: [Option<(Round<'_>, u64)>; N] = [None; N];
    for (index, protection) in protections[..len].iter_mut().enumerate() {
        let (limiter, key, cost) = member(index);
        let Found { settings, state } = limiter.find(key, protection)?;
        rounds[index] = Some((Decider::new(settings, state).round()?, cost));
    }
    let clock = &rounds[0]?.0.settings.time;
    let (now, mut passes, mut steps) = (clock.now(), true, [None; N]);
    for index in 0..len {
        let (round, cost) = rounds[index]?;
        let now = round.settings.time.now_beside(clock, now);
        let (decision, next) = round.step(now, kind.with_cost(cost))?;
        passes &= decision.is_allowed();
        steps[index] = Some((decision, next, now));
    }

    let record = |index: usize, charges: &mut Charges| {
        if let (Some((round, cost)), Some((_, Some(next), now))) = (&rounds[index], &steps[index]) {
            let (limiter, key, _) = member(index);
            limiter.record(key, round.charge(*next, *now), *cost, charges);
        }
    };
    for index in (0..len).rev().filter(|_| passes) {
        if let (Some((round, _)), Some((_, Some(next), now))) = (&rounds[index], &steps[index])
            && round.commit(*next, *now, true).is_none()
        {
            let taken = &mut Charges::for_rollback();
            (index + 1..len).for_each(|later| record(later, taken));
            roll_back(index + 1..len, member, taken);
            return None;
        }
    }
    for index in (0..len).rev() {
        let ((round, cost), (decision, next, now)) =
            (rounds[index].as_ref()?, steps[index].as_ref()?);
        if passes || next.is_none() {
            charges.iter_mut().for_each(|charges| record(index, charges));
            round.settings.counts.count(if passes { kind } else { kind.dry_run() }, decision);
            answer(index, decision);
        } else {
            answer(index, &round.without_taking(*now, *cost));
        }
    }
    Some(passes)
}

/// Checks every limit with a request of its own, and then takes from each with another.
#[inline(never)]
fn one_by_one<'a, K: ?Sized + 'a, E: Engine<K> + ?Sized + 'a>(
    len: usize,
    kind: Attempt,
    member: &impl Fn(usize) -> (&'a E, &'a K, u64),
    answer: &mut impl FnMut(usize, &Decision),
    charges: Option<&mut Charges>,
) -> bool {
    let (mut own, mut passes) = (Charges::for_rollback(), true);
    let charges = charges.unwrap_or(&mut own);
    if len > 0 {
        ask_from(0, len, &mut passes, kind, member, answer, charges);
    }
    passes
}

/// Checks this limit, asks the later ones, and takes from this one if they have taken. `passes`
/// says whether all the limits that have been asked allow the request.
fn ask_from<'a, K: ?Sized + 'a, E: Engine<K> + ?Sized + 'a>(
    index: usize,
    len: usize,
    passes: &mut bool,
    kind: Attempt,
    member: &impl Fn(usize) -> (&'a E, &'a K, u64),
    answer: &mut impl FnMut(usize, &Decision),
    charges: &mut Charges,
) {
    let ((limiter, key, cost), is_last) = (member(index), index + 1 == len);
    let (attempt, mut checked) = (kind.with_cost(cost), None);
    // The last limit's own request is its check.
    if !is_last || !*passes {
        *passes &= checked.insert(request(limiter, key, attempt.dry_run(), None)).is_allowed();
    }
    if !is_last {
        ask_from(index + 1, len, passes, kind, member, answer, charges);
    }
    let decision = checked.filter(|_| !*passes || attempt.is_dry_run()).unwrap_or_else(|| {
        let decision =
            request(limiter, key, attempt, (!attempt.is_dry_run()).then_some(&mut *charges));
        *passes = decision.is_allowed();
        if !*passes {
            roll_back(index + 1..len, member, charges);
        }
        decision
    });
    answer(index, &decision);
}

#[inline(never)]
fn request<K: ?Sized>(
    limiter: &(impl Engine<K> + ?Sized),
    key: &K,
    attempt: Attempt,
    charges: Option<&mut Charges>,
) -> Decision {
    limiter.request(key, attempt, charges)
}

#[cold]
fn roll_back<'a, K: ?Sized + 'a, E: Engine<K> + ?Sized + 'a>(
    limits: std::ops::Range<usize>,
    member: &impl Fn(usize) -> (&'a E, &'a K, u64),
    charges: &mut Charges,
) {
    limits
        .map(member)
        .for_each(|(limiter, key, _)| limiter.give_back(key, Amount::Rollback, charges));
}

/// A denial is tighter than an admission, and than a denial with a shorter wait. An admission is
/// tighter than one with more left.
#[inline(always)]
pub(super) fn is_tighter(one: &Decision, other: &Decision) -> bool {
    let wait = |decision: &Decision| decision.retry_after().unwrap_or(Duration::MAX);
    match (one.is_allowed(), other.is_allowed()) {
        (true, true) => one.remaining() < other.remaining(),
        (false, false) => wait(one) > wait(other),
        (_, is_other_allowed) => is_other_allowed,
    }
}

/// The tighter of two limits' decisions, or the first if neither is.
#[cfg(any(feature = "rules", feature = "redis"))]
#[inline]
pub(crate) fn tighter(first: (usize, Decision), second: (usize, Decision)) -> (usize, Decision) {
    if is_tighter(&second.1, &first.1) { second } else { first }
}
