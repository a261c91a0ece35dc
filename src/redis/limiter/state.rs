//! What a rate limiter's clones, claims and receipts share.

use std::sync::Arc;

use super::denials::RememberedDenial;
use super::fallback::LocalFallback;
use super::keyspace::Keyspace;
use super::lease::Leases;
use super::waiters::KeyQueue;
use crate::redis::cluster::SendError;
use crate::redis::error::StoreError;
use crate::redis::key::{ByDigest, KeyDigest};
use crate::redis::outage::Outage;
use crate::redis::script::{KeyAnswer, KeyArguments, Operation, ScriptConfig};
use crate::{Algorithm, Decision, Quota};

pub(super) struct RateState {
    pub(super) keys: Keyspace,
    pub(super) config: ScriptConfig,
    /// The limiter was built with this algorithm, which a monthly plan does not have.
    pub(super) algorithm: Algorithm,
    /// This handle's calls bring this quota, if it came from `with_quota`.
    pub(super) plan: Option<Quota>,
    pub(super) denials: ByDigest<Box<[RememberedDenial]>>,
    pub(super) leases: Option<Leases>,
    pub(super) queues: ByDigest<Arc<KeyQueue>>,
    pub(super) max_waiters: usize,
    pub(super) outage: Outage,
    /// There is a local limiter only under [`Outage::Local`].
    pub(super) local: Option<LocalFallback>,
}

impl RateState {
    #[inline]
    pub(super) fn now(&self) -> u64 {
        self.keys.store.time.now()
    }

    pub(super) fn arguments(&self, key: KeyDigest, cost: u64) -> KeyArguments {
        let (text, span) = (self.config.text.clone(), self.config.lockout);
        KeyArguments { text, span, most: cost, ..self.keys.arguments(key, cost) }
    }

    #[inline]
    pub(super) fn decision(&self, answer: KeyAnswer, cost: u64) -> Decision {
        answer.decision(self.config.algorithm, cost)
    }

    /// Changes the key in Redis, and brings what this process knows of it up to date.
    pub(super) fn update(
        self: &Arc<Self>,
        operation: Operation,
        arguments: KeyArguments,
    ) -> impl Future<Output = Result<KeyAnswer, StoreError>> + use<> {
        let (limit, key) = (Arc::clone(self), arguments.key);
        let call = self.keys.store.call(operation, vec![arguments]);
        async move {
            let reply = call.await;
            limit.keys.store.pending.note_change(key);
            let answer = match reply.map_err(StoreError::Key)? {
                Ok(answers) => answers[0],
                Err(SendError::Outage(cause)) => return Err(StoreError::Outage(cause)),
                Err(_) => unreachable!("one key is in one place, and only decisions are shed"),
            };
            limit.note_for_outage(key, answer);
            Ok(answer)
        }
    }
}
