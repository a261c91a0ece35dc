//! Taking from several limits, all or nothing. A `Composite` and the rules are both built on this.
//!
//! Every limit is checked before any is charged. One that then loses a race has those that were
//! charged before it rolled back. A limit whose state is in its word is found and worked out once,
//! so that charging it is only the CAS, and all such limits share one reading of the clock. Any
//! other gets a dry run, and then the request.

use super::Decision;
use super::algorithm::Attempt;
use super::engine::{Engine, Protection};
use super::receipt::{Amount, Charges};
use super::state::FoundWord;

/// The words of this many limits are held on the stack. Later limits are treated as having none.
const MOST_WORDS: usize = 8;

/// Makes this `kind` of attempt on all of `len` limits or on none, and says whether all allowed it.
/// `member` gives each limit with its key and its cost.
///
/// `answer` is given each limit's decision, and `receipt` what was taken. An admission may be followed
/// by another answer, if some limit denies or its own CAS is lost.
#[inline(always)]
pub(crate) fn all_or_nothing<'a, K: ?Sized + 'a, E: Engine<K> + ?Sized + 'a>(
    len: usize,
    kind: Attempt,
    member: impl Fn(usize) -> (&'a E, &'a K, u64),
    mut answer: impl FnMut(usize, &Decision),
    mut receipt: Option<&mut Charges>,
) -> bool {
    let mut protections: [Protection<'_>; MOST_WORDS] = Default::default();
    let (mut words, mut clock) = ([None; MOST_WORDS], None);
    let held = len.min(MOST_WORDS);
    for (index, (protection, word)) in protections[..held].iter_mut().zip(&mut words).enumerate() {
        let (limiter, key, cost) = member(index);
        limiter.find(key, cost, protection, word);
        clock = word.as_ref().map(FoundWord::time).or(clock);
    }
    // Every word has been loaded by now (D1).
    if let Some((clock, now)) = clock.map(|clock| (clock, clock.now())) {
        for (index, word) in words[..held].iter_mut().enumerate() {
            if let Some(admission) = word.as_mut().and_then(|it| it.prepare(kind, clock, now)) {
                answer(index, &admission);
            }
        }
    }
    let ask = |index: usize, kind: Attempt, word: Option<&_>, charges: Option<&mut _>| {
        let (limiter, key, cost) = member(index);
        request(limiter, key, kind.with_cost(cost), word, charges)
    };
    if kind.is_dry_run() {
        let mut passes = true;
        for index in 0..len {
            let decision = ask(index, kind, words.get(index).and_then(Option::as_ref), None);
            answer(index, &decision);
            passes &= decision.is_allowed();
        }
        return passes;
    }

    let mut denied = None;
    for index in 0..len {
        let word = words.get(index).and_then(Option::as_ref);
        // If the last limit has no word, its own request is its check.
        if !word.map_or(index + 1 == len, FoundWord::is_admitted)
            && let decision = ask(index, kind.dry_run(), word, None)
            && !decision.is_allowed()
        {
            answer(index, &decision);
            denied = Some(index);
            break;
        }
    }
    let (mut own, mut charged) = (None, len..len);
    while denied.is_none() && charged.start > 0 {
        let index = charged.start - 1;
        if !words.get_mut(index).and_then(Option::as_mut).is_some_and(FoundWord::commit) {
            // Nothing undoes the first limit's charge, so only a receipt needs that.
            let own = (index > 0).then(|| own.get_or_insert_with(Charges::new));
            let decision = ask(index, kind, None, receipt.as_deref_mut().or(own));
            answer(index, &decision);
            if !decision.is_allowed() {
                denied = Some(index);
                break;
            }
        }
        charged.start = index;
    }

    // A word's charge is recorded only for a receipt or a rollback, as that copies the key.
    if let Some(charges) = receipt.or_else(|| denied.map(|_| own.get_or_insert_with(Charges::new)))
    {
        for index in charged.clone() {
            let (limiter, key, _) = member(index);
            if let Some(Some(word)) = words.get(index) {
                word.charge().inspect(|&it| limiter.record(key, it, word.cost, charges));
            }
            denied.inspect(|_| limiter.give_back(key, Amount::Rollback, charges));
        }
    }
    // Another limit's wait may be longer, and an admission that was answered has taken nothing. A
    // limit that was rolled back has counted the request already, and must not lock it out.
    let Some(denied) = denied else { return true };
    for index in (0..len).filter(|&index| index != denied) {
        let kind = if charged.contains(&index) { kind.patient() } else { kind };
        answer(index, &ask(index, kind.dry_run(), words.get(index).and_then(Option::as_ref), None));
    }
    false
}

/// Makes an attempt, which is a dry run if there is a `word`.
#[inline(never)]
fn request<K: ?Sized>(
    limiter: &(impl Engine<K> + ?Sized),
    key: &K,
    attempt: Attempt,
    word: Option<&FoundWord<'_>>,
    charges: Option<&mut Charges>,
) -> Decision {
    let checked = word.and_then(|word| word.check(attempt));
    checked.unwrap_or_else(|| limiter.request(key, attempt, charges))
}
