//! Tokens that were taken from Redis in a batch, and are spent here.
//!
//! A key's first lease holds one request's cost. Each lease that runs out in time doubles the
//! next, up to the batch, so a quiet key wastes nothing and a busy one soon stops asking.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;
use tokio::sync::OnceCell;

use super::state::RateState;
use crate::Change;
use crate::redis::error::KeyError;
use crate::redis::key::{ByDigest, KeyDigest, by_digest};
use crate::redis::script::{KeyAnswer, KeyArguments, Operation};

pub(super) struct Leases {
    batch: u64,
    /// A lease lasts so many nanoseconds.
    lifetime: u64,
    held: ByDigest<Arc<TokenLease>>,
}

#[derive(Default)]
pub(super) struct TokenLease {
    left: CachePadded<AtomicU64>,
    /// Redis said this as it gave the tokens.
    grant: Option<KeyAnswer>,
    expires: u64,
    /// This lets one caller fetch the next lease, while the others wait for it.
    renewal: OnceCell<()>,
}

/// A request is told this answer, and this lease paid for it unless it was denied.
type Drawn = (KeyAnswer, Arc<TokenLease>);

impl TokenLease {
    /// Takes `charge` tokens if `cost` are there.
    #[inline]
    fn spend(&self, cost: u64, charge: u64, now: u64) -> Option<KeyAnswer> {
        let mut answer = self.grant.filter(|_| now < self.expires)?.at(now);
        let take = |left| (left >= cost).then(|| left - charge);
        answer.figures.remaining += self.left.fetch_update(Relaxed, Relaxed, take).ok()? - charge;
        Some(answer)
    }

    /// The tokens stay charged in Redis either way, so this cannot over-admit.
    pub(super) fn put_back(&self, tokens: u64) {
        self.left.fetch_add(tokens, Relaxed);
    }
}

impl Leases {
    pub(super) fn new(batch: u64, lifetime: u64, max_keys: usize) -> Self {
        Self { batch, lifetime, held: by_digest(max_keys) }
    }

    #[inline]
    pub(super) fn spend(
        &self,
        key: KeyDigest,
        cost: u64,
        charge: u64,
        now: u64,
    ) -> Option<KeyAnswer> {
        self.held.read(&key, |lease| lease.spend(cost, charge, now))?
    }

    /// Drops the key's lease, whose tokens are lost.
    pub(super) fn discard(&self, key: KeyDigest) {
        self.held.invalidate(&key);
    }

    /// Takes the cost from the key's lease, or else from the next one, which Redis may deny. It gives
    /// `None` if Redis gave no answer, or if another caller fetched a lease that is too small.
    pub(super) async fn draw(
        &self,
        limit: &RateState,
        key: KeyDigest,
        cost: u64,
    ) -> Result<Option<Drawn>, KeyError> {
        let spend = |lease: Arc<TokenLease>| Some((lease.spend(cost, cost, limit.now())?, lease));
        let add = || self.held.update(key, |lease| lease.cloned().unwrap_or_default());
        let old = self.held.get(&key).unwrap_or_else(add);
        if let Some(paid) = spend(Arc::clone(&old)) {
            return Ok(Some(paid));
        }
        let mut own = None;
        let renew = async {
            let used_up = old.grant.filter(|_| limit.now() < old.expires);
            let most = used_up.map_or(0, |grant| 2 * grant.taken).min(self.batch).max(cost);
            let keys = vec![KeyArguments { most, ..limit.arguments(key, cost) }];
            let reply = limit.keys.store.call(Operation::Take, keys).await;
            let answer = if let Ok(Ok(answers)) = &reply { Some(answers[0]) } else { None };
            answer.inspect(|&answer| limit.hear(key, cost, answer, Operation::Take));
            let drawn = self.replace(key, &old, answer, cost);
            own = Some(reply.map(|_| drawn));
        };
        old.renewal.get_or_init(|| renew).await;
        own.unwrap_or_else(|| Ok(self.held.get(&key).and_then(spend)))
    }

    /// Puts what Redis gave, less `cost`, in the place of the `old` lease, unless that was discarded.
    fn replace(
        &self,
        key: KeyDigest,
        old: &Arc<TokenLease>,
        answer: Option<KeyAnswer>,
        cost: u64,
    ) -> Option<Drawn> {
        let spare = answer.map_or(0, |answer| answer.taken.saturating_sub(cost));
        let (left, grant, expires) = match answer.filter(|answer| answer.taken > 0) {
            Some(grant) => (spare, answer, grant.sent.saturating_add(self.lifetime)),
            // What is left still serves a smaller cost.
            None => (old.left.swap(0, Relaxed), old.grant, old.expires),
        };
        let left = AtomicU64::new(left).into();
        let new = Arc::new(TokenLease { left, grant, expires, renewal: OnceCell::new() });
        self.held.compute(key, |present| match present {
            Some(present) if Arc::ptr_eq(present, old) => Change::Put(Arc::clone(&new)),
            _ => Change::Keep,
        });
        let mut answer = answer?;
        answer.figures.remaining += spare;
        Some((answer, new))
    }
}
