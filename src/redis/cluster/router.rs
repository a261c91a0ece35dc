//! Follows a call to its server, and keeps the topology up to date.
//!
//! A call is sent again only after a reply which says that it did not run. The `redis` crate's
//! cluster client also repeats calls that were cut off, which may charge twice, so it is not used.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use arc_swap::ArcSwap;
use redis::cluster_routing::Slot;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::attempts::{Attempts, RETRY_INTERVAL};
use super::discovery::{Found, ask_seeds, ask_sentinels, slot_ranges};
use super::endpoint::Endpoint;
use super::health::{CONNECT_TIMEOUT, Health, within};
use super::server::{CallError, Server};
use super::topology::Topology;
use super::url::ServerUrl;
use crate::redis::error::ConnectError;
use crate::redis::key::KeyDigest;
use crate::redis::script::ScriptCall;

const MOST_ATTEMPTS: u32 = 8;
/// A small slot moves in less time than a few of these.
const MIGRATION_PAUSE: Duration = Duration::from_millis(10);
/// After a planned failover the old primary takes writes for some seconds more, so no error tells.
const SENTINEL_INTERVAL: Duration = Duration::from_secs(1);
/// So many keys are enough to find one on every node of a large cluster.
const PROBE_KEYS: u32 = 1024;

pub(in crate::redis) struct Router {
    url: ServerUrl,
    sentinels: Vec<Arc<Server>>,
    prefix: String,
    /// How long a server may be silent.
    timeout: Duration,
    topology: ArcSwap<Topology>,
    is_cluster: AtomicBool,
    /// Whether the server is no cluster, but wants the keys of one call in one slot all the same.
    has_slots: AtomicBool,
    unavailable: ArcSwap<HashMap<Slot, SlotOutage>>,
    refreshes: Arc<Attempts>,
    /// It is down while no server has been found.
    search: Health,
    /// It has no permits, and is closed once the first search is over.
    first_search: Semaphore,
    outages: Arc<AtomicU64>,
}

#[derive(Clone)]
struct SlotOutage {
    /// This key is in the slot and is never stored, so it is redirected while the slot migrates.
    absent_key: String,
    cause: ConnectError,
}

pub(in crate::redis) enum SendError {
    Outage(ConnectError),
    /// The server is answering, but too many of this process's calls were ahead of this one.
    Backlog,
    /// The call did not run. Its keys now have different [slots](Router::slot).
    CrossSlot,
}

impl Router {
    pub(in crate::redis) fn new(url: ServerUrl, prefix: &str, timeout: Duration) -> Arc<Self> {
        let outages = Arc::default();
        let sentinels = url.hosts.iter().filter(|_| url.primary.is_some());
        Arc::new(Self {
            sentinels: sentinels.map(Server::guide).collect(),
            url,
            prefix: prefix.to_owned(),
            timeout,
            topology: ArcSwap::default(),
            is_cluster: AtomicBool::new(false),
            has_slots: AtomicBool::new(false),
            unavailable: ArcSwap::default(),
            refreshes: Arc::default(),
            search: Health::new(&outages),
            first_search: Semaphore::new(0),
            outages,
        })
    }

    /// Finds the servers and tries each. One that is full is only down, and so is a cluster's node
    /// while another works.
    pub(in crate::redis) async fn connect(&self) -> Result<(), ConnectError> {
        self.find_servers().await?;
        self.refreshes.put_off();
        let (mut first_failure, mut is_usable) = (None, false);
        for server in &self.topology.load_full().servers {
            let key = self.probe_key(server);
            if let Err(CallError::Failed(failure)) = server.probe(&key, CONNECT_TIMEOUT).await {
                first_failure.get_or_insert(failure);
            } else if !std::mem::replace(&mut is_usable, true) {
                server.may_load_scripts(&key).await?;
            }
        }
        first_failure.filter(|_| !is_usable).map_or(Ok(()), Err)
    }

    /// Keys can be in one call if this is the same for them.
    pub(in crate::redis) fn slot(&self, redis_key: &str) -> Option<Slot> {
        let has_slots = self.is_cluster.load(Relaxed) || self.has_slots.load(Relaxed);
        has_slots.then(|| Slot::for_key(redis_key))
    }

    /// The cause for each server that is down, and for each slot that is unavailable. It starts
    /// probes as a call does, so that a process which has no calls also sees an outage end.
    pub(in crate::redis) fn outage_causes(self: &Arc<Self>) -> Vec<ConnectError> {
        let (topology, slots) = (self.topology.load(), self.unavailable.load());
        let mut causes: Vec<_> =
            self.search.failure().filter(|_| topology.servers.is_empty()).into_iter().collect();
        for server in &topology.servers {
            if let Some(cause) = server.failure() {
                causes.push(cause);
                server.start_probe(|| self.probe_key(server));
            }
        }
        causes.extend(slots.values().map(|outage| outage.cause.clone()));
        if !causes.is_empty() || topology.servers.is_empty() {
            self.start_refresh(RETRY_INTERVAL);
        }
        causes
    }

    pub(in crate::redis) fn outages_begun(&self) -> u64 {
        self.outages.load(Relaxed)
    }

    pub(in crate::redis) async fn send(
        self: &Arc<Self>,
        call: &ScriptCall<'_>,
    ) -> Result<Vec<u64>, SendError> {
        if self.topology.load().servers.is_empty() {
            Box::pin(self.wait_for_servers()).await;
        } else if !self.sentinels.is_empty() {
            self.refresh(SENTINEL_INTERVAL).await;
        }
        let (mut redirect, mut attempts) = (None, 0);
        let cause = loop {
            attempts += 1;
            let slot = self.slot(call.first_key());
            let owner = || Some((Arc::clone(self.topology.load().owner(slot)?), false));
            let Some((server, is_redirected)) = redirect.take().or_else(owner) else {
                let cause = self.search.failure().unwrap_or_else(ConnectError::not_found);
                return Err(SendError::Outage(cause));
            };
            let error = match server.call(call, is_redirected, self.timeout).await {
                Ok(numbers) => return Ok(numbers),
                Err(error) => error,
            };
            match error {
                CallError::Redirected { host, port, for_good } if attempts < MOST_ATTEMPTS => {
                    redirect = Some((self.add(server.endpoint().moved_to(&host, port)), !for_good));
                    if for_good {
                        self.is_cluster.store(true, Relaxed);
                        self.start_refresh(RETRY_INTERVAL);
                    }
                }
                CallError::SlotUnavailable(cause) => {
                    let is_known =
                        self.unavailable.load().contains_key(&Slot::for_key(call.first_key()));
                    let is_late = attempts * MIGRATION_PAUSE > self.timeout;
                    if is_known || is_late || attempts >= MOST_ATTEMPTS - 1 {
                        self.note_slot_outage(call.first_key(), &cause);
                        break cause;
                    }
                    sleep(MIGRATION_PAUSE).await;
                }
                CallError::CrossSlot if call.spans_slots() => {
                    self.has_slots.store(true, Relaxed);
                    return Err(SendError::CrossSlot);
                }
                CallError::CrossSlot | CallError::Redirected { .. } => {
                    let address = &server.endpoint().address;
                    break ConnectError::at(address, "no node takes the call's keys");
                }
                CallError::Backlog => return Err(SendError::Backlog),
                CallError::Failed(cause) | CallError::OutOfMemory(cause) => break cause,
            }
        };
        // A replica may have taken over.
        self.refresh(RETRY_INTERVAL).await;
        Err(SendError::Outage(cause))
    }

    /// The first calls of a lazy store wait to learn whether there is an outage at all.
    async fn wait_for_servers(self: &Arc<Self>) {
        if self.first_search.is_closed() {
            return self.refresh(RETRY_INTERVAL).await;
        }
        self.start_refresh(Duration::ZERO);
        if within(self.timeout, self.first_search.acquire()).await.is_none() {
            self.search.take_down(ConnectError::not_found());
            self.first_search.close();
        }
    }

    /// A key that the server holds, if it holds any.
    fn probe_key(&self, server: &Arc<Server>) -> String {
        let topology = self.topology.load();
        let key = |number: u32| KeyDigest::of(number.to_be_bytes()).rate_key(&self.prefix, "probe");
        let is_held =
            |key: &String| topology.owner(self.slot(key)).is_some_and(|it| Arc::ptr_eq(it, server));
        (0..PROBE_KEYS).map(key).find(is_held).unwrap_or_else(|| key(0))
    }

    /// The server at this address. One that is known keeps its connections and its health.
    fn server_at(&self, endpoint: Endpoint, checks_role: bool) -> Arc<Server> {
        let known = self.topology.load().find(&endpoint).cloned();
        known.unwrap_or_else(|| Server::new(endpoint, Health::new(&self.outages), checks_role))
    }

    /// The cluster's node at this address, which is added if it is new.
    fn add(&self, endpoint: Endpoint) -> Arc<Server> {
        loop {
            let topology = self.topology.load();
            if let Some(server) = topology.find(&endpoint) {
                return Arc::clone(server);
            }
            let mut larger = Topology::clone(&topology);
            larger.servers.push(self.server_at(endpoint.clone(), false));
            self.topology.compare_and_swap(&topology, Arc::new(larger));
        }
    }

    fn note_slot_outage(&self, key: &str, cause: &ConnectError) {
        let slot = Slot::for_key(key);
        if self.unavailable.load().contains_key(&slot) {
            return;
        }
        let outage = SlotOutage { absent_key: format!("{key}\0"), cause: cause.clone() };
        let before = self.unavailable.rcu(|slots| {
            let mut slots = HashMap::clone(slots);
            slots.insert(slot, outage.clone());
            slots
        });
        self.outages.fetch_add((!before.contains_key(&slot)).into(), Relaxed);
    }

    async fn refresh(self: &Arc<Self>, interval: Duration) {
        if let Some(refresh) = self.start_refresh(interval) {
            let _ = timeout(self.timeout / 2, refresh).await;
        }
    }

    /// Starts to look at the topology if that is due, and gives the task if a call should wait.
    pub(in crate::redis) fn start_refresh(
        self: &Arc<Self>,
        interval: Duration,
    ) -> Option<JoinHandle<()>> {
        let is_first = self.topology.load().servers.is_empty();
        let can_change = is_first || !self.sentinels.is_empty() || self.is_cluster.load(Relaxed);
        if !can_change && self.unavailable.load().is_empty() {
            return None;
        }
        self.refreshes.start(interval, || {
            let router = Arc::clone(self);
            async move {
                if can_change {
                    let _ = router.find_servers().await;
                }
                router.probe_unavailable_slots().await;
            }
        })
    }

    async fn find_servers(&self) -> Result<(), ConnectError> {
        let result = self.ask_the_way().await.map(|found| self.topology.store(found));
        match &result {
            Ok(()) => self.search.bring_up(),
            Err(cause) if self.topology.load().servers.is_empty() => {
                self.search.take_down(cause.clone());
            }
            Err(_) => {}
        }
        self.first_search.close();
        result
    }

    async fn ask_the_way(&self) -> Result<Arc<Topology>, ConnectError> {
        if let Some((name, login)) = &self.url.primary {
            let primary = ask_sentinels(&self.sentinels, name).await?;
            let present = self.topology.load_full();
            // Sentinels that are set up afresh count from zero again.
            let is_up = present.owner(None).is_some_and(|server| server.failure().is_none());
            if primary.epoch < present.epoch && is_up {
                return Ok(present);
            }
            let server =
                self.server_at(Endpoint { login: login.clone(), ..primary.endpoint }, true);
            return Ok(Arc::new(Topology::single(server, primary.epoch)));
        }
        Ok(Arc::new(match self.ask_cluster().await? {
            Found::Single { endpoint, greets } => {
                Topology::single(self.server_at(endpoint, greets), 0)
            }
            Found::Cluster(ranges) => {
                self.is_cluster.store(true, Relaxed);
                Topology::of_slots(ranges, |endpoint| self.server_at(endpoint, false))
            }
        }))
    }

    /// The seeds come last. Their names may lead to a cluster whose every address has changed.
    async fn ask_cluster(&self) -> Result<Found, ConnectError> {
        let topology = self.topology.load_full();
        for server in topology.servers.iter().filter(|server| server.failure().is_none()) {
            if let Ok(ranges) = slot_ranges(server, self.timeout).await
                && !ranges.is_empty()
            {
                return Ok(Found::Cluster(ranges));
            }
        }
        match ask_seeds(&self.url.hosts).await? {
            Found::Single { .. } if self.is_cluster.load(Relaxed) => Err(ConnectError::not_found()),
            found => Ok(found),
        }
    }

    async fn probe_unavailable_slots(&self) {
        for (slot, outage) in self.unavailable.load_full().iter() {
            let Some(owner) = self.topology.load().owner(Some(*slot)).cloned() else { return };
            if owner.probe(&outage.absent_key, self.timeout).await.is_ok() {
                self.unavailable.rcu(|slots| {
                    let mut slots = HashMap::clone(slots);
                    slots.remove(slot);
                    slots
                });
            }
        }
    }
}
