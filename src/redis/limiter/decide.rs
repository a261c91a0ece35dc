//! One decision over several claims: leases first, then a call for each slot that holds keys.

use std::sync::Arc;

use super::claim::{Claim, ClaimResult};
use super::denials::RoundTrip;
use super::lease::{Renewal, TokenLease};
use super::permit::{PermitEntry, SharedPermit};
use super::receipt::SharedReceipt;
use crate::CompositeDecision;
use crate::limit::composition::tighter;
use crate::redis::cluster::SendError;
use crate::redis::error::KeyError;
use crate::redis::script::Operation;

/// Takes every claim's tokens, or none, and gives the decision that binds, as a
/// [`Composite`](crate::Composite) does.
///
/// On a single server this is one atomic call. On a cluster, claims with the same key share a slot,
/// and so a call. Claims in different slots are all checked first, and then charged from the slot
/// with the least left onward. If another request wins a token in between, this one is denied and
/// what it has been charged so far stays charged. Nobody is ever over-admitted.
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
    Ok(binding(claims, &decide_each(claims).await?))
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
    let mut results = decide_each(&claims).await?;
    let answer = binding(&claims, &results);
    let receipts = results.iter_mut().filter_map(|result| result.receipt.take()).collect();
    let permits = results.into_iter().filter_map(|result| result.permit).collect();
    Ok(if answer.is_allowed() { Ok((receipts, permits)) } else { Err(answer) })
}

fn binding<'a>(claims: &[Claim<'a>], results: &[ClaimResult]) -> CompositeDecision<'a> {
    let decided =
        results.iter().enumerate().filter_map(|(at, result)| Some((at, result.decision?)));
    CompositeDecision::new(decided.reduce(tighter).map(|(at, it)| (claims[at].name(), it)))
}

/// Takes every claim or none, and gives each one's result.
pub(crate) async fn decide_each(claims: &[Claim<'_>]) -> Result<Vec<ClaimResult>, KeyError> {
    let recall = |claim: &Claim<'_>| claim.remembered_denial(claim.now());
    let remembered: Vec<_> = claims.iter().map(recall).collect();
    if remembered.iter().any(Option::is_some) {
        let result = |decision| ClaimResult { decision, ..ClaimResult::default() };
        return Ok(remembered.into_iter().map(result).collect());
    }
    decide(claims, Operation::Take).await
}

/// Each claim's result if it were decided now. Writes nothing.
#[cfg(feature = "rules")]
pub(crate) async fn peek_each(claims: &[Claim<'_>]) -> Result<Vec<ClaimResult>, KeyError> {
    decide(claims, Operation::Peek).await
}

/// It does not look at remembered denials.
pub(super) async fn decide(
    claims: &[Claim<'_>],
    operation: Operation,
) -> Result<Vec<ClaimResult>, KeyError> {
    let results = claims.iter().map(|_| ClaimResult::default()).collect();
    let mut pending = PendingDecision { claims, results, drawn: Vec::new() };
    let outcome = pending.run(operation).await;
    if outcome.is_err() || pending.is_denied() {
        for (index, lease) in pending.drawn {
            lease.put_back(claims[index].cost);
            pending.results[index].decision = None;
        }
        for result in &mut pending.results {
            (result.receipt, result.permit) = (None, None);
        }
    }
    for (claim, result) in claims.iter().zip(&pending.results) {
        if result.decision.is_some_and(|decision| decision.is_fallback()) {
            claim.store().count_fallback();
        }
    }
    outcome.map(|()| pending.results)
}

struct PendingDecision<'a> {
    claims: &'a [Claim<'a>],
    results: Vec<ClaimResult>,
    /// The claims that a lease has paid for.
    drawn: Vec<(usize, Arc<TokenLease>)>,
}

impl PendingDecision<'_> {
    async fn run(&mut self, operation: Operation) -> Result<(), KeyError> {
        self.refuse_repeats()?;
        for claim in self.claims {
            let pending = &claim.store().pending;
            pending.wait(claim.key).await;
            if claim.wants_receipt || claim.rate().is_none() {
                pending.note_runtime();
            }
        }
        for (index, claim) in self.claims.iter().enumerate() {
            if operation.takes() && claim.rate().is_some_and(|limit| limit.leases.is_some()) {
                Box::pin(self.draw_on_lease(index)).await?;
                if self.is_denied() {
                    return Ok(());
                }
            }
        }
        let mut undecided: Vec<_> =
            (0..self.claims.len()).filter(|&at| self.results[at].decision.is_none()).collect();
        // It starts again if a server turns out to have slots. Nothing that is left was charged.
        'regroup: loop {
            let mut groups = self.by_location(&undecided);
            if groups.len() > 1 && operation.takes() {
                for group in &groups {
                    if !self.decide_group(group, Operation::Check).await? {
                        continue 'regroup;
                    }
                }
                // The likeliest to lose a race goes first, when nothing has been charged yet.
                groups.sort_by_key(|group| group.iter().map(|&at| self.requests_left(at)).min());
            }
            for group in &groups {
                if operation.takes() && self.is_denied() {
                    break;
                }
                if !self.decide_group(group, operation).await? {
                    continue 'regroup;
                }
                undecided.retain(|index| !group.contains(index));
            }
            return Ok(());
        }
    }

    /// The script reads every key before it writes any, so it would miss one of the two charges.
    fn refuse_repeats(&self) -> Result<(), KeyError> {
        for (index, claim) in self.claims.iter().enumerate() {
            let is_same = |other: &Claim<'_>| {
                (other.key, other.name()) == (claim.key, claim.name())
                    && other.redis_key() == claim.redis_key()
            };
            if self.claims[..index].iter().any(is_same) {
                return Err(KeyError::repeated(claim.redis_key()));
            }
        }
        Ok(())
    }

    fn is_denied(&self) -> bool {
        self.results.iter().filter_map(|result| result.decision).any(|it| !it.is_allowed())
    }

    fn requests_left(&self, index: usize) -> u64 {
        let remaining = self.results[index].decision.map_or(0, |decision| decision.remaining());
        remaining.checked_div(self.claims[index].cost).unwrap_or(u64::MAX)
    }

    /// Leaves the claim undecided if no lease can be had for it, to be asked for like any other.
    async fn draw_on_lease(&mut self, index: usize) -> Result<(), KeyError> {
        let claim = self.claims[index];
        let leases = claim.rate().and_then(|limit| limit.leases.as_ref());
        let Some(leases) = leases.filter(|_| claim.cost > 0 && !claim.wants_receipt) else {
            return Ok(());
        };
        let spend = |lease: Arc<TokenLease>| {
            lease.spend(claim.cost, claim.cost, claim.now()).map(|answer| (lease, answer))
        };
        let fetch = |most| async move {
            let (mut keys, sent, changes) = ([claim.arguments(None)], claim.now(), claim.changes());
            keys[0].most = most;
            let answers = claim.store().call(Operation::Take, &keys).await?;
            Ok(answers.ok().map(|answers| {
                let trip = RoundTrip { sent, received: claim.now(), changes };
                claim.answered(answers[0], trip, Operation::Take, None);
                (answers[0], trip)
            }))
        };
        let holder = leases.holder(claim.key);
        let present = holder.load_full();
        let paid = match spend(Arc::clone(&present)) {
            Some(paid) => Some(paid),
            None => match leases.renew(&holder, &present, claim.cost, claim.now(), fetch).await {
                Renewal::Fetched(lease, answer) => Some((lease, answer)),
                Renewal::Joined(lease) => spend(lease),
                Renewal::Unanswered => None,
                Renewal::Failed(error) => return Err(error),
            },
        };
        self.results[index].decision = match paid {
            Some((lease, answer)) => {
                self.drawn.extend((answer.taken > 0).then_some((index, lease)));
                Some(claim.decision(answer))
            }
            None => claim.remembered_denial(claim.now()),
        };
        Ok(())
    }

    /// Groups of claims that one call can decide.
    fn by_location(&self, indexes: &[usize]) -> Vec<Vec<usize>> {
        if let [only] = *indexes {
            return vec![vec![only]];
        }
        let (mut locations, mut groups) = (Vec::new(), Vec::<Vec<usize>>::new());
        for &index in indexes {
            let claim = &self.claims[index];
            let location = claim.store().location(&claim.redis_key());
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

    /// False if the server wants the keys in separate calls.
    async fn decide_group(
        &mut self,
        group: &[usize],
        operation: Operation,
    ) -> Result<bool, KeyError> {
        let (claims, store) = (self.claims, self.claims[group[0]].store());
        let (mut keys, mut entries) = (Vec::new(), Vec::new());
        for &index in group {
            let mut entry = claims[index].permit_entry(operation);
            keys.push(claims[index].arguments(entry.as_ref()));
            entry.iter_mut().for_each(|entry| entry.may_be_stored = true);
            entries.push((index, entry, claims[index].changes()));
        }
        let sent = store.time.now();
        match store.call(operation, &keys).await? {
            Ok(answers) => {
                let received = store.time.now();
                for ((index, entry, changes), answer) in entries.into_iter().zip(answers) {
                    let trip = RoundTrip { sent, received, changes };
                    self.results[index] = claims[index].answered(answer, trip, operation, entry);
                }
            }
            Err(SendError::Outage(_)) => self.fall_back(entries, operation),
            Err(SendError::Backlog) => {
                for (index, entry, _) in entries {
                    self.results[index] = claims[index].shed(operation, entry);
                }
            }
            Err(SendError::CrossSlot) => return Ok(false),
        }
        Ok(true)
    }

    /// Local limiters are checked and charged one by one, as slots are.
    fn fall_back(
        &mut self,
        mut entries: Vec<(usize, Option<PermitEntry>, u64)>,
        operation: Operation,
    ) {
        if !operation.takes() || entries.len() > 1 {
            let dry_run = if operation == Operation::Peek { operation } else { Operation::Check };
            for &(index, ..) in &entries {
                self.results[index] = self.claims[index].fall_back(dry_run, None);
            }
            entries.sort_by_key(|&(index, ..)| self.requests_left(index));
        }
        for (index, entry, _) in entries {
            if operation.takes() && !self.is_denied() {
                self.results[index] = self.claims[index].fall_back(operation, entry);
            }
        }
    }
}
