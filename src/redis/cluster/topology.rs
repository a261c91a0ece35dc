//! Which server holds which keys.

use std::collections::HashMap;
use std::sync::Arc;

use redis::cluster_routing::Slot;

use super::discovery::SlotRange;
use super::endpoint::Endpoint;
use super::server::Server;

#[derive(Clone, Default)]
pub(super) struct Topology {
    /// It is empty until a seed or a sentinel has answered.
    pub(super) servers: Vec<Arc<Server>>,
    /// Indexes into `servers`. The first is asked about any other slot.
    owners: Arc<HashMap<Slot, usize>>,
    /// The epoch of the sentinel that named the server.
    pub(super) epoch: u64,
}

impl Topology {
    pub(super) fn single(server: Arc<Server>, epoch: u64) -> Self {
        Self { servers: vec![server], owners: Arc::default(), epoch }
    }

    pub(super) fn of_slots(
        ranges: Vec<SlotRange>,
        server_at: impl Fn(Endpoint) -> Arc<Server>,
    ) -> Self {
        let (mut cluster, mut owners) = (Self::default(), HashMap::new());
        for (slots, endpoint) in ranges {
            let index = cluster.position(&endpoint).unwrap_or_else(|| {
                cluster.servers.push(server_at(endpoint));
                cluster.servers.len() - 1
            });
            owners.extend(slots.filter_map(Slot::new).map(|slot| (slot, index)));
        }
        Self { owners: Arc::new(owners), ..cluster }
    }

    pub(super) fn owner(&self, slot: Option<Slot>) -> Option<&Arc<Server>> {
        let index = slot.and_then(|slot| self.owners.get(&slot));
        self.servers.get(index.copied().unwrap_or(0))
    }

    pub(super) fn find(&self, endpoint: &Endpoint) -> Option<&Arc<Server>> {
        self.position(endpoint).map(|index| &self.servers[index])
    }

    fn position(&self, endpoint: &Endpoint) -> Option<usize> {
        self.servers.iter().position(|server| server.endpoint().address == endpoint.address)
    }
}
