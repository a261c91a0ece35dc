//! Taking from several limits, all or nothing. A `Composite` and the rules are both built on this.
//!
//! Every limit is checked before any is charged. One that then loses a race has those that were
//! charged before it rolled back. A limit whose state is in its word is found once, and all such
//! limits share one reading of the clock. Any other gets a dry run, and then the request.

use super::Decision;
use super::algorithm::{Attempt, Charge};
use super::engine::{Engine, Protection};
use super::receipt::{Amount, Charges};
use super::state::InlineState;
use crate::clock::Timeline;

/// The words of this many limits are held on the stack. Later limits are treated as having none.
const MOST_WORDS: usize = 8;

/// Makes this `kind` of attempt on all of `len` limits or on none, and says whether all allowed it.
/// `member` gives each limit with its key and its cost.
///
/// `answer` is given each limit's decision, from the last limit to the first, and `charges` what
/// was taken.
#[inline(always)]
pub(crate) fn all_or_nothing<'a, K: ?Sized + 'a, E: Engine<K> + ?Sized + 'a>(
    len: usize,
    kind: Attempt,
    member: &impl Fn(usize) -> (&'a E, &'a K, u64),
    mut answer: impl FnMut(usize, &Decision),
    mut charges: Option<&mut Charges>,
) -> bool {
    let mut protections: [Protection<'_>; MOST_WORDS] = Default::default();
    let (mut words, mut costs, mut clock) = ([None; MOST_WORDS], [0; MOST_WORDS], None);
    for (index, protection) in protections.iter_mut().enumerate().take(len) {
        let (limiter, key, cost) = member(index);
        limiter.find(key, protection, &mut words[index]);
        if let Some(word) = &words[index] {
            word.settings.expect_receipt();
            (costs[index], clock) = (cost, Some(&word.settings.time));
        }
    }
    // Every word has been loaded by now (D1).
    let clock = clock.map(|clock| (clock, clock.now()));
    let word = |index: usize| Some(((*words.get(index)?)?, costs[index], clock?));
    let ask = |index: usize, kind: Attempt, charges: Option<&mut Charges>| {
        let (limiter, key, cost) = member(index);
        request(limiter, key, kind.with_cost(cost), charges)
    };

    // The last limit's own request is its check.
    let mut denied = None;
    for index in 0..if kind.is_dry_run() { 0 } else { len.saturating_sub(1) } {
        if on_word(word(index), kind.dry_run()).is_none_or(|(it, _)| !it.is_allowed())
            && let decision = ask(index, kind.dry_run(), None)
            && !decision.is_allowed()
        {
            denied = Some((index, decision));
            break;
        }
    }

    // A word's charge is recorded only for a receipt or a rollback, as that may copy the key.
    let (mut passes, mut own, mut taken) = (denied.is_none(), None, [None; MOST_WORDS]);
    for index in (0..len).rev() {
        // A word's denial may be stale, so it stands only if there is nothing to roll back.
        if passes
            && let Some((decision, charge)) = on_word(word(index), kind)
            && (decision.is_allowed() || index + 1 == len)
        {
            (passes, taken[index]) = (decision.is_allowed(), charge);
            words[index].inspect(|word| word.settings.counts.count(kind, &decision));
            answer(index, &decision);
            continue;
        }
        let charges = charges.as_deref_mut();
        let charges = charges.unwrap_or_else(|| own.get_or_insert_with(Charges::for_rollback));
        let decision = match denied {
            Some((at, denial)) if at == index => denial,
            _ => ask(index, if passes { kind } else { kind.dry_run() }, Some(charges)),
        };
        if passes && !decision.is_allowed() {
            passes = false;
            record(&taken, &costs, member, charges);
            for (limiter, key, _) in (index + 1..len).map(member) {
                limiter.give_back(key, Amount::Rollback, charges);
            }
        }
        answer(index, &decision);
    }
    if passes && let Some(charges) = charges {
        record(&taken, &costs, member, charges);
    }
    passes
}

/// Makes the attempt on a word that was found, at the time that a clock has read since.
#[inline(always)]
fn on_word(
    word: Option<(InlineState<'_>, u64, (&Timeline, u64))>,
    kind: Attempt,
) -> Option<(Decision, Option<Charge>)> {
    let (state, cost, (clock, now)) = word?;
    state.step(
        || state.settings.time.now_beside(clock, now),
        #[inline(always)]
        |view| view.attempt(kind.with_cost(cost)),
    )
}

#[inline(always)]
fn record<'a, K: ?Sized + 'a, E: Engine<K> + ?Sized + 'a>(
    taken: &[Option<Charge>],
    costs: &[u64],
    member: impl Fn(usize) -> (&'a E, &'a K, u64),
    charges: &mut Charges,
) {
    for (index, charge) in taken.iter().enumerate() {
        if let Some(charge) = *charge {
            let (limiter, key, _) = member(index);
            limiter.record(key, charge, costs[index], charges);
        }
    }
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
