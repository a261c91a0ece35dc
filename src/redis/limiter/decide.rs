//! One decision over several claims: leases first, then a call for each slot that holds keys.

use std::iter::zip;

use super::claim::Claim;
use super::part::Part;
use super::permit::SharedPermit;
use super::receipt::SharedReceipt;
use crate::CompositeDecision;
use crate::redis::cluster::SendError;
use crate::redis::error::KeyError;
use crate::redis::script::Operation;

/// Takes every claim's tokens, or none, and gives the decision that binds, as a
/// [`Composite`](crate::Composite) does.
///
/// On a single server this is one atomic call. On a cluster, claims with the same key share a slot,
/// and so a call. Claims in different slots, or on both sides of a slot's migration, are all checked
/// first, and then charged from the one with the least left onward. If another request wins a token
/// in between, this one is denied and what it has been charged so far stays charged. Nobody is ever
/// over-admitted.
///
/// A denial that this process remembers answers for the whole request. A place under a
/// concurrency limiter is free again at once; [`reserve_all`] holds it.
///
/// ```no_run
/// use millpond::Quota;
/// use millpond::redis::try_acquire_all;
///
/// # async fn example(store: millpond::redis::Store) -> Result<(), Box<dyn std::error::Error>> {
/// let per_user = store.limiter("user", Quota::per_minute(10)).build()?;
/// let global = store.limiter("global", Quota::per_second(1000)).build()?;
/// let answer = try_acquire_all(&[per_user.claim("alice"), global.claim("")]).await?;
/// if !answer.is_allowed() {
///     println!("denied by {:?}", answer.limit());
/// }
/// # Ok(())
/// # }
/// ```
///
/// # Errors
/// If a key holds something else in Redis, or is claimed twice under one name.
pub async fn try_acquire_all<'a>(claims: &[Claim<'a>]) -> Result<CompositeDecision<'a>, KeyError> {
    Ok(binding(&decide(claims, Operation::Take).await?))
}

/// Decides as [`try_acquire_all`] does. It gives a receipt for each claim on a rate and a permit
/// for each claim on a concurrency limiter, in the claims' order, or else the denial.
///
/// ```no_run
/// use millpond::redis::{SharedConcurrencyLimiter, SharedLimiter, reserve_all};
///
/// # async fn example(tokens: SharedLimiter, streams: SharedConcurrencyLimiter) -> Result<(), millpond::redis::KeyError> {
/// let claims = [tokens.claim("alice").cost(4000), streams.claim("alice")];
/// if let Ok((mut receipts, _permits)) = reserve_all(&claims).await? {
///     receipts.remove(0).settle(512).await?;
/// }
/// # Ok(())
/// # }
/// ```
///
/// # Errors
/// As for [`try_acquire_all`].
pub async fn reserve_all<'a>(
    claims: &[Claim<'a>],
) -> Result<Result<(Vec<SharedReceipt>, Vec<SharedPermit>), CompositeDecision<'a>>, KeyError> {
    let claims: Vec<_> = claims.iter().map(|claim| claim.with_receipt()).collect();
    let mut parts = decide(&claims, Operation::Take).await?;
    let receipts = parts.iter_mut().filter_map(|part| part.receipt.take()).collect();
    let permits = parts.iter_mut().filter_map(|part| part.permit.take()).collect();
    let answer = binding(&parts);
    Ok(if answer.is_allowed() { Ok((receipts, permits)) } else { Err(answer) })
}

fn binding<'a>(parts: &[Part<'a>]) -> CompositeDecision<'a> {
    let decided = parts.iter().filter_map(|part| Some((&*part.claim.keys().name, part.decision?)));
    CompositeDecision::new(decided.min_by_key(|(_, decision)| decision.slack()))
}

/// Gives each claim's finished part. An operation that takes takes every claim or none, and a
/// remembered denial answers for it.
pub(crate) async fn decide<'a>(
    claims: &[Claim<'a>],
    operation: Operation,
) -> Result<Vec<Part<'a>>, KeyError> {
    let mut parts: Vec<_> = claims.iter().copied().map(Part::new).collect();
    let outcome = decide_parts(&mut parts, operation).await;
    let is_taken = operation.takes() && outcome.is_ok() && !parts.iter().any(Part::is_denied);
    parts.iter_mut().for_each(|part| part.finish(is_taken));
    outcome.map(|()| parts)
}

async fn decide_parts(parts: &mut [Part<'_>], operation: Operation) -> Result<(), KeyError> {
    if operation.takes() {
        parts.iter_mut().for_each(Part::recall_denial);
    }
    if parts.iter().any(Part::is_denied) {
        return Ok(());
    }
    refuse_repeats(parts)?;
    for part in parts.iter_mut().filter(|_| operation.takes()) {
        part.draw_on_lease().await?;
        if part.is_denied() {
            return Ok(());
        }
    }
    decide_groups(undecided_by_location(parts), operation, DecidedBy::Redis).await
}

/// The script reads every key before it writes any, so it would miss one of the two charges.
fn refuse_repeats(parts: &[Part<'_>]) -> Result<(), KeyError> {
    for (index, Part { claim, .. }) in parts.iter().enumerate() {
        let is_same = |Part { claim: other, .. }: &Part<'_>| {
            (other.key, &other.keys().name) == (claim.key, &claim.keys().name)
                && other.redis_key() == claim.redis_key()
        };
        if parts[..index].iter().any(is_same) {
            return Err(KeyError::repeated(claim.redis_key()));
        }
    }
    Ok(())
}

/// The parts of a group are decided in one step.
type PartGroup<'p, 'a> = Vec<&'p mut Part<'a>>;

#[derive(Clone, Copy, PartialEq)]
enum DecidedBy {
    Redis,
    OutagePolicy,
}

/// Gives groups that one call each can decide.
fn undecided_by_location<'p, 'a>(parts: &'p mut [Part<'a>]) -> Vec<PartGroup<'p, 'a>> {
    let (is_alone, mut groups) = (parts.len() == 1, Vec::<(_, PartGroup<'_, '_>)>::new());
    for part in parts.iter_mut().filter(|part| part.decision.is_none()) {
        let location =
            (!is_alone).then(|| part.claim.keys().store.location(&part.claim.redis_key()));
        match groups.iter_mut().find(|(other, _)| *other == location) {
            Some((_, group)) => group.push(part),
            None => groups.push((location, vec![part])),
        }
    }
    groups.into_iter().map(|(_, group)| group).collect()
}

/// Checks every group before it charges any.
async fn decide_groups(
    mut groups: Vec<PartGroup<'_, '_>>,
    operation: Operation,
    decided_by: DecidedBy,
) -> Result<(), KeyError> {
    if groups.len() > 1 && operation.takes() {
        for group in &mut groups {
            decide_group(group, Operation::Check, decided_by).await?;
        }
        // The likeliest to lose a race goes first, when nothing has been charged yet.
        groups.sort_by_key(|group| group.iter().map(|part| part.requests_left()).min());
    }
    for index in 0..groups.len() {
        if !(operation.takes() && groups.iter().flatten().any(|part| part.is_denied())) {
            decide_group(&mut groups[index], operation, decided_by).await?;
        }
    }
    Ok(())
}

async fn decide_group(
    group: &mut PartGroup<'_, '_>,
    operation: Operation,
    decided_by: DecidedBy,
) -> Result<(), KeyError> {
    if decided_by == DecidedBy::OutagePolicy {
        group.iter_mut().for_each(|part| part.fall_back(operation));
        return Ok(());
    }
    let keys = group.iter_mut().map(|part| part.arguments(operation)).collect();
    match group[0].claim.keys().store.call(operation, keys).await? {
        Ok(answers) => zip(group, answers).for_each(|(part, answer)| part.hear(answer, operation)),
        Err(SendError::Backlog) => group.iter_mut().for_each(|part| part.shed()),
        Err(error) => {
            let is_outage = matches!(error, SendError::Outage(_));
            let decided_by = if is_outage { DecidedBy::OutagePolicy } else { DecidedBy::Redis };
            let one_by_one = group.iter_mut().map(|part| vec![&mut **part]).collect();
            Box::pin(decide_groups(one_by_one, operation, decided_by)).await?;
        }
    }
    Ok(())
}
