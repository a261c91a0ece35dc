//! The keys that one limit has in a store.

use std::sync::Arc;

use crate::redis::key::KeyDigest;
use crate::redis::script::KeyArguments;
use crate::redis::store::Store;

#[derive(Clone, Debug)]
pub(super) struct Keyspace {
    pub(super) store: Store,
    pub(super) kind: &'static str,
    pub(super) name: Arc<str>,
}

impl Keyspace {
    pub(super) fn redis_key(&self, key: KeyDigest) -> String {
        key.redis_key(&self.store.settings.prefix, self.kind, &self.name)
    }

    pub(super) fn arguments(&self, key: KeyDigest, cost: u64) -> KeyArguments {
        KeyArguments { key, redis_key: self.redis_key(key), cost, ..KeyArguments::default() }
    }
}
