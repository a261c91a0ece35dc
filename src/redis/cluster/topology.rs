//! Which server holds which keys.

use std::collections::HashMap;
use std::sync::Arc;

use redis::cluster_routing::Slot;

use super::discovery::Discovered;
use super::endpoint::Endpoint;
use super::server::Server;
use crate::redis::stats::StoreCounts;

const SLOTS: usize = 16_384;

#[derive(Clone, Default)]
pub(super) struct Topology {
    /// The list is empty until a seed or a sentinel has answered.
    pub(super) servers: Vec<Arc<Server>>,
    /// These are indexes into `servers`. The first server is asked about any other slot.
    owners: Arc<HashMap<Slot, usize>>,
    /// This is the epoch of the sentinel that named the server.
    pub(super) epoch: u64,
}

impl Topology {
    /// A server that is known keeps its connections and its breaker.
    pub(super) fn succeeded_by(&self, found: Discovered, counts: &Arc<StoreCounts>) -> Self {
        let (mut next, mut owners) = (Self::default(), HashMap::new());
        for (slots, endpoint) in found.servers {
            let index = next.position(&endpoint).unwrap_or_else(|| {
                let known = self.find(&endpoint).cloned();
                next.servers.push(known.unwrap_or_else(|| Server::new(endpoint, counts.clone())));
                next.servers.len() - 1
            });
            owners.extend(slots.filter_map(Slot::new).map(|slot| (slot, index)));
        }
        Self { owners: Arc::new(owners), epoch: found.epoch, ..next }
    }

    pub(super) fn is_cluster(&self) -> bool {
        !self.owners.is_empty()
    }

    pub(super) fn serves_every_key(&self) -> bool {
        !self.is_cluster() || self.owners.len() == SLOTS
    }

    pub(super) fn owner(&self, slot: Option<Slot>) -> Option<&Arc<Server>> {
        let index = slot.and_then(|slot| self.owners.get(&slot));
        self.servers.get(index.copied().unwrap_or(0))
    }

    pub(super) fn find(&self, endpoint: &Endpoint) -> Option<&Arc<Server>> {
        self.position(endpoint).map(|index| &self.servers[index])
    }

    fn position(&self, endpoint: &Endpoint) -> Option<usize> {
        self.servers.iter().position(|server| server.endpoint.address == endpoint.address)
    }
}
