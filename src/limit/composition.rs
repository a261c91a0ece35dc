//! Taking from several limits, all or nothing. A `Composite` and the rules are both built on this.
//!
//! Every limit is checked before any is charged. One that then loses a race has those that were
//! charged before it rolled back. A limit whose state is in its word is found once, and all such
//! limits share one reading of the clock. Any other is asked twice.

use std::time::Duration;

use super::Decision;
use super::algorithm::{Attempt, Charge};
use super::engine::{Engine, Found, Protection};
use super::receipt::{Amount, Charges};
use super::state::{Decider, LoadedWord, Settings};
use crate::clock::Timeline;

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
    answer: impl FnMut(usize, &Decision),
    charges: Option<&mut Charges>,
) -> bool {
    match len {
        2 => with_words::<2, K, E>(2, kind, member, answer, charges),
        _ => with_words::<5, K, E>(len, kind, member, answer, charges),
    }
}

/// It looks for the words of the first `N` limits.
#[inline(always)]
fn with_words<'a, const N: usize, K: ?Sized + 'a, E: Engine<K> + ?Sized + 'a>(
    len: usize,
    kind: Attempt,
    member: &impl Fn(usize) -> (&'a E, &'a K, u64),
    mut answer: impl FnMut(usize, &Decision),
    charges: Option<&mut Charges>,
) -> bool {
    let (mut protections, mut words) = ([const { Protection(None) }; N], [None; N]);
    let mut clock = None;
    for (index, protection) in protections.iter_mut().enumerate().take(len) {
        let (limiter, key, cost) = member(index);
        if let Some(Found { settings, state }) = limiter.find(key, protection) {
            settings.expect_receipt();
            words[index] = Decider::new(settings, state).loaded_word().map(|word| (word, cost));
            clock = Some(&settings.time);
        }
    }
    // Every word has been loaded by now (D1).
    let clock = clock.map(|clock| (clock, clock.now()));
    let ask = |index: usize, kind: Attempt, charges: Option<&mut Charges>| {
        let (limiter, key, cost) = member(index);
        request(limiter, key, kind.with_cost(cost), charges)
    };

    // The last limit's own request is its check.
    let mut denied = None;
    for index in 0..if kind.is_dry_run() { 0 } else { len.saturating_sub(1) } {
        let checked = on_word(words.get(index), clock, kind.dry_run());
        if !checked.is_some_and(|(decision, ..)| decision.is_allowed()) {
            denied =
                Some((index, ask(index, kind.dry_run(), None))).filter(|it| !it.1.is_allowed());
            if denied.is_some() {
                break;
            }
        }
    }

    let (mut passes, is_wanted) = (denied.is_none(), charges.is_some());
    let (own, mut unrecorded) = (&mut Charges::for_rollback(), [None; N]);
    let charges = charges.unwrap_or(own);
    for index in (0..len).rev() {
        // A word's denial may be stale. It stands only for the last limit, with nothing to roll back.
        if passes
            && let Some((decision, charge, settings)) = on_word(words.get(index), clock, kind)
            && (decision.is_allowed() || index + 1 == len)
        {
            match charge {
                Some(charge) if is_wanted => record(member(index), charge, charges),
                _ => unrecorded[index] = charge,
            }
            passes = decision.is_allowed();
            settings.counts.count(kind, &decision);
            answer(index, &decision);
            continue;
        }
        let decision = match denied {
            Some((at, denial)) if at == index => denial,
            _ if !passes || kind.is_dry_run() => ask(index, kind.dry_run(), None),
            _ => ask(index, kind, Some(charges)),
        };
        if passes && !decision.is_allowed() {
            passes = false;
            for later in index + 1..len {
                let limit @ (limiter, key, _) = member(later);
                unrecorded.get(later).copied().flatten().inspect(|&it| record(limit, it, charges));
                limiter.give_back(key, Amount::Rollback, charges);
            }
        }
        answer(index, &decision);
    }
    passes
}

/// Makes the attempt on a word that was found, at the time that a clock has read since.
#[inline(always)]
fn on_word<'a>(
    word: Option<&Option<(LoadedWord<'a>, u64)>>,
    clock: Option<(&Timeline, u64)>,
    kind: Attempt,
) -> Option<(Decision, Option<Charge>, &'a Settings)> {
    let ((word, cost), (clock, now)) = (word?.as_ref()?, clock?);
    let view = word.view_at(word.settings.time.now_beside(clock, now))?;
    let (decision, charge) = view.attempt(kind.with_cost(*cost)).ok()?;
    Some((decision, charge, word.settings))
}

#[inline]
fn record<K: ?Sized>(
    (limiter, key, cost): (&(impl Engine<K> + ?Sized), &K, u64),
    charge: Charge,
    charges: &mut Charges,
) {
    limiter.record(key, charge, cost, charges);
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
#[cfg(feature = "redis")]
#[inline]
pub(crate) fn tighter(first: (usize, Decision), second: (usize, Decision)) -> (usize, Decision) {
    if is_tighter(&second.1, &first.1) { second } else { first }
}
