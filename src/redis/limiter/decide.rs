//! One decision over several claims: leases first, then a call for each slot that holds keys.

use super::claim::Claim;
use super::part::{ClaimResult, Part};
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
    Ok(binding(claims, &decide(claims, Operation::Take).await?))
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
    let mut results = decide(&claims, Operation::Take).await?;
    let answer = binding(&claims, &results);
    let receipts = results.iter_mut().filter_map(|result| result.receipt.take()).collect();
    let permits = results.into_iter().filter_map(|result| result.permit).collect();
    Ok(if answer.is_allowed() { Ok((receipts, permits)) } else { Err(answer) })
}

fn binding<'a>(claims: &[Claim<'a>], results: &[ClaimResult]) -> CompositeDecision<'a> {
    let decided =
        results.iter().enumerate().filter_map(|(at, result)| Some((at, result.decision?)));
    let binding = decided.min_by_key(|(_, decision)| decision.slack());
    CompositeDecision::new(binding.map(|(at, it)| (&*claims[at].keys().name, it)))
}

/// Gives each claim's result. An operation that takes takes every claim or none, and a remembered
/// denial answers for it.
pub(crate) async fn decide(
    claims: &[Claim<'_>],
    operation: Operation,
) -> Result<Vec<ClaimResult>, KeyError> {
    let mut pending = PendingDecision { parts: claims.iter().copied().map(Part::new).collect() };
    let outcome = pending.run(operation).await;
    let is_taken = operation.takes() && outcome.is_ok() && !pending.is_denied();
    let results = pending.parts.into_iter().map(|part| part.finish(is_taken)).collect();
    outcome.map(|()| results)
}

/// A group is the indexes of the parts that are decided in one step.
struct PendingDecision<'a> {
    parts: Vec<Part<'a>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Decider {
    Redis,
    OutagePolicy,
}

impl PendingDecision<'_> {
    async fn run(&mut self, operation: Operation) -> Result<(), KeyError> {
        if operation.takes() {
            self.parts.iter_mut().for_each(Part::recall_denial);
        }
        if self.is_denied() {
            return Ok(());
        }
        self.refuse_repeats()?;
        for part in &mut self.parts {
            part.wait_for_updates().await;
        }
        for part in self.parts.iter_mut().filter(|_| operation.takes()) {
            part.draw_on_lease().await?;
            if part.is_denied() {
                return Ok(());
            }
        }
        self.decide_groups(self.undecided_by_location(), operation, Decider::Redis).await
    }

    /// The script reads every key before it writes any, so it would miss one of the two charges.
    fn refuse_repeats(&self) -> Result<(), KeyError> {
        for (index, Part { claim, .. }) in self.parts.iter().enumerate() {
            let is_same = |Part { claim: other, .. }: &Part<'_>| {
                (other.key, &other.keys().name) == (claim.key, &claim.keys().name)
                    && other.redis_key() == claim.redis_key()
            };
            if self.parts[..index].iter().any(is_same) {
                return Err(KeyError::repeated(claim.redis_key()));
            }
        }
        Ok(())
    }

    fn is_denied(&self) -> bool {
        self.parts.iter().any(Part::is_denied)
    }

    /// One call can decide each of these groups.
    fn undecided_by_location(&self) -> Vec<Vec<usize>> {
        let (mut locations, mut groups) = (Vec::new(), Vec::<Vec<usize>>::new());
        for (index, part) in self.parts.iter().enumerate().filter(|it| it.1.decision.is_none()) {
            let locate = || part.claim.keys().store.location(&part.claim.redis_key());
            let location = (self.parts.len() > 1).then(locate);
            match locations.iter().position(|other| *other == location) {
                Some(at) => groups[at].push(index),
                None => {
                    locations.push(location);
                    groups.push(vec![index]);
                }
            }
        }
        groups
    }

    /// Checks every group before it charges any.
    async fn decide_groups(
        &mut self,
        mut groups: Vec<Vec<usize>>,
        operation: Operation,
        decider: Decider,
    ) -> Result<(), KeyError> {
        if groups.len() > 1 && operation.takes() {
            for group in &groups {
                self.decide_group(group, Operation::Check, decider).await?;
            }
            // The likeliest to lose a race goes first, when nothing has been charged yet.
            groups
                .sort_by_key(|group| group.iter().map(|&at| self.parts[at].requests_left()).min());
        }
        for group in &groups {
            if !(operation.takes() && self.is_denied()) {
                self.decide_group(group, operation, decider).await?;
            }
        }
        Ok(())
    }

    async fn decide_group(
        &mut self,
        group: &[usize],
        operation: Operation,
        decider: Decider,
    ) -> Result<(), KeyError> {
        if decider == Decider::OutagePolicy {
            group.iter().for_each(|&at| self.parts[at].fall_back(operation));
            return Ok(());
        }
        let store = &self.parts[group[0]].claim.keys().store;
        let keys = group.iter().map(|&at| self.parts[at].arguments(operation)).collect();
        let decider = match store.call(operation, keys).await? {
            Ok(answers) => {
                for (&at, answer) in group.iter().zip(answers) {
                    self.parts[at].hear(answer, operation);
                }
                return Ok(());
            }
            Err(SendError::Backlog) => {
                group.iter().for_each(|&at| self.parts[at].shed());
                return Ok(());
            }
            Err(SendError::KeysApart) => Decider::Redis,
            Err(SendError::Outage(_)) => Decider::OutagePolicy,
        };
        let one_by_one = group.iter().map(|&at| vec![at]).collect();
        Box::pin(self.decide_groups(one_by_one, operation, decider)).await
    }
}
