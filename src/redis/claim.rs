//! What a request asks of one limit, and asking several together.

use std::fmt;

use super::KeyError;
use super::denials::Trip;
use super::key::Digest;
use super::limiter::Limit;
use super::round::decide;
use super::script::{Answer, Mode};
use crate::limit::compose::tighter;
use crate::{CompositeDecision, Decision};

/// Takes every claim's tokens, or none, and gives the decision that binds, as a
/// [`Composite`](crate::Composite) does.
///
/// On a single server this is one atomic call. On a cluster, claims with the same key share a slot,
/// and so a call. Claims in different slots are all checked first, and then charged from the slot
/// with the least left onward. If another request wins a token in between, this one is denied and
/// what it has been charged so far stays charged. Nobody is ever over-admitted.
///
/// A denial that this process remembers answers for the whole request.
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
    let decisions = take_each(claims).await?.into_iter().enumerate();
    let binding =
        decisions.filter_map(|(index, decision)| Some((index, decision?))).reduce(tighter);
    Ok(CompositeDecision::new(
        binding.map(|(index, decision)| (&*claims[index].limit.name, decision)),
    ))
}

/// Each claim's own decision. If one is denied, others may have none.
pub(crate) async fn take_each(claims: &[Claim<'_>]) -> Result<Vec<Option<Decision>>, KeyError> {
    let remembered: Vec<_> =
        claims.iter().map(|claim| claim.remembered_denial(claim.now())).collect();
    if remembered.iter().any(Option::is_some) {
        return Ok(remembered);
    }
    decide(claims, Mode::Take).await
}

/// Tokens of one key of one [`SharedLimiter`](super::SharedLimiter), for [`try_acquire_all`].
///
/// ```no_run
/// # async fn example(calls: millpond::redis::SharedLimiter, bytes: millpond::redis::SharedLimiter) {
/// let claims = [calls.claim("alice"), bytes.claim("alice").cost(4096)];
/// let answer = millpond::redis::try_acquire_all(&claims).await;
/// # }
/// ```
#[derive(Clone, Copy)]
#[must_use = "a claim takes nothing until it is decided"]
pub struct Claim<'a> {
    pub(super) limit: &'a Limit,
    pub(super) key: Digest,
    pub(super) cost: u64,
}

impl Claim<'_> {
    /// Claims so many tokens instead of one.
    #[inline]
    pub fn cost(self, cost: u64) -> Self {
        Self { cost, ..self }
    }

    pub(super) fn redis_key(&self) -> String {
        self.key.redis_key(&self.limit.store.settings.prefix, &self.limit.name)
    }

    #[inline]
    pub(super) fn now(&self) -> u64 {
        self.limit.store.time.now()
    }

    #[inline]
    pub(super) fn decision(&self, answer: Answer) -> Decision {
        answer.decision(self.limit.terms.algorithm, self.cost)
    }

    #[inline]
    pub(super) fn remembered_denial(&self, now: u64) -> Option<Decision> {
        self.limit.denials.recall(self.key, self.cost, now).map(|answer| self.decision(answer))
    }

    pub(super) fn fall_back(&self, mode: Mode) -> Decision {
        self.limit.fallback.decide(&self.limit.terms, self.key, self.cost, mode)
    }

    /// Brings what this process knows up to date with an answer from Redis.
    pub(super) fn learn(&self, answer: Answer, trip: Trip, mode: Mode) {
        if answer.taken > 0 {
            self.limit.denials.forget(self.key);
            self.limit.fallback.follow(self.key, answer.taken);
        } else if mode != Mode::Peek && !self.decision(answer).is_allowed() {
            self.limit.denials.remember(self.key, self.cost, answer, trip);
        }
    }

    #[inline]
    pub(super) async fn decide_alone(self, mode: Mode) -> Result<Decision, KeyError> {
        let (now, charge) = (self.now(), if mode == Mode::Take { self.cost } else { 0 });
        let leases = self.limit.leases.as_ref();
        let leased = leases.and_then(|leases| leases.spend(self.key, self.cost, charge, now));
        match leased.map(|answer| self.decision(answer)).or_else(|| self.remembered_denial(now)) {
            Some(decision) => Ok(decision),
            // Boxed, so that callers who are answered here do not move its state about.
            None => Ok(Box::pin(decide(&[self], mode)).await?[0].expect("a lone claim is decided")),
        }
    }
}

impl fmt::Debug for Claim<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Claim").field("key", &self.redis_key()).field("cost", &self.cost).finish()
    }
}
