//! Follows a call to its server, and keeps the topology up to date.
//!
//! A call is sent again only after a reply which says that it did not run. While a server is down,
//! its calls fail at once, and now and then one of them starts a probe.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::ArcSwap;
use redis::RedisResult;
use redis::cluster_routing::Slot;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::breaker::{Breaker, RETRY_INTERVAL};
use super::connection::within;
use super::discovery::{Discovered, ask_seeds, ask_sentinels, ask_slots};
use super::endpoint::Endpoint;
use super::server::Server;
use super::topology::Topology;
use super::url::ServerUrl;
use crate::redis::error::ConnectError;
use crate::redis::key::{KeyDigest, RATES};
use crate::redis::script::ScriptCall;
use crate::redis::stats::StoreCounts;

const MOST_REDIRECTS: u32 = 8;
/// A decision waits behind other calls for so many times as long as the server may be silent.
const PATIENCE: u32 = 4;
/// After a planned failover the old primary takes writes for some seconds more, so no error tells.
const SENTINEL_INTERVAL: Duration = Duration::from_secs(1);
/// So many keys are enough to find one on every node of a large cluster.
const PROBE_KEYS: u32 = 1024;

pub(in crate::redis) struct Router {
    url: ServerUrl,
    sentinels: Vec<Arc<Server>>,
    prefix: String,
    /// A server may be silent this long.
    timeout: Duration,
    topology: ArcSwap<Topology>,
    is_cluster: AtomicBool,
    /// This is set if the server is no cluster, but wants a call's keys in one slot all the same.
    has_slots: AtomicBool,
    /// This breaker is open while keys have no server. Its attempts refresh the topology.
    breaker: Arc<Breaker>,
    /// This has no permits, and is closed once the first search for servers is over.
    first_search: Semaphore,
    pub(in crate::redis) counts: Arc<StoreCounts>,
}

pub(in crate::redis) enum SendError {
    Outage(ConnectError),
    /// The server is answering, but too many of this process's calls were ahead of this one.
    Backlog,
    /// The call did not run, and each key needs its own. They are in different slots, or on both
    /// sides of a migration.
    KeysApart,
}

impl Router {
    pub(in crate::redis) fn new(url: ServerUrl, prefix: &str, timeout: Duration) -> Arc<Self> {
        let counts = Arc::default();
        let sentinels = url.hosts.iter().filter(|_| url.primary.is_some());
        Arc::new(Self {
            sentinels: sentinels.map(Server::guide).collect(),
            url,
            prefix: prefix.to_owned(),
            timeout,
            topology: ArcSwap::default(),
            is_cluster: AtomicBool::new(false),
            has_slots: AtomicBool::new(false),
            breaker: Breaker::new(Arc::clone(&counts)),
            first_search: Semaphore::new(0),
            counts,
        })
    }

    /// Finds the servers and tries each. One that is full is only down, and so is a cluster's node
    /// while another works.
    pub(in crate::redis) async fn connect(&self) -> Result<(), ConnectError> {
        self.find_servers().await?;
        self.breaker.put_off();
        let (mut first_failure, mut is_usable) = (None, false);
        for server in &self.topology.load_full().servers {
            match Arc::clone(server).probe(self.probe_key(server)).await {
                Err(failure) if !failure.is_full() => _ = first_failure.get_or_insert(failure),
                _ => is_usable = true,
            }
        }
        first_failure.filter(|_| !is_usable).map_or(Ok(()), Err)
    }

    /// Keys can be in one call if this is the same for them.
    pub(in crate::redis) fn slot(&self, redis_key: &str) -> Option<Slot> {
        let has_slots = self.is_cluster.load(Relaxed) || self.has_slots.load(Relaxed);
        has_slots.then(|| Slot::for_key(redis_key))
    }

    /// Gives the failure of each breaker that is open. It starts attempts as a call does, so that a
    /// process which has no calls also sees an outage end.
    pub(in crate::redis) fn outage_causes(self: &Arc<Self>) -> Vec<ConnectError> {
        let (topology, mut causes) = (self.topology.load(), Vec::new());
        for server in topology.servers.iter().filter(|server| !server.is_up()) {
            causes.extend(server.breaker.failure());
            self.start_probe(server);
        }
        causes.extend(self.breaker.failure());
        if !causes.is_empty() || topology.servers.is_empty() {
            self.start_refresh(RETRY_INTERVAL);
        }
        causes
    }

    /// Gives the numbers that the script returned.
    pub(in crate::redis) async fn send(
        self: &Arc<Self>,
        call: &ScriptCall,
    ) -> Result<Vec<u64>, SendError> {
        if self.topology.load().servers.is_empty() {
            Box::pin(self.wait_for_servers()).await;
        } else if !self.sentinels.is_empty() {
            self.wait_for(self.start_refresh(SENTINEL_INTERVAL)).await;
        }
        let reply = self.follow(call).await;
        match reply {
            Ok(_) => self.counts.calls.fetch_add(1, Relaxed),
            Err(SendError::Outage(_)) => {
                // A replica may have taken over.
                self.wait_for(self.start_refresh(RETRY_INTERVAL)).await;
                self.counts.failures.fetch_add(1, Relaxed)
            }
            Err(SendError::Backlog) => self.counts.overloads.fetch_add(1, Relaxed),
            Err(SendError::KeysApart) => 0,
        };
        reply
    }

    /// Sends the call to its keys' owner, and on to wherever that says.
    async fn follow(self: &Arc<Self>, call: &ScriptCall) -> Result<Vec<u64>, SendError> {
        let slot = self.slot(&call.keys[0].redis_key);
        let no_server = || self.breaker.failure().unwrap_or_else(ConnectError::not_found);
        let owner = self.topology.load().owner(slot).cloned();
        let mut server = owner.ok_or_else(|| SendError::Outage(no_server()))?;
        let mut is_asked = false;
        for _ in 0..MOST_REDIRECTS {
            let refusal = match self.call(&server, call, is_asked).await? {
                Ok(numbers) => return Ok(numbers),
                Err(refusal) => refusal,
            };
            let code = refusal.code().unwrap_or_default();
            if let Some(target) = server.endpoint.redirected_by(&refusal) {
                (server, is_asked) = (self.add(target), code == "ASK");
                if !is_asked {
                    self.is_cluster.store(true, Relaxed);
                    self.start_refresh(RETRY_INTERVAL);
                }
            } else if matches!(code, "CROSSSLOT" | "TRYAGAIN") && call.keys.len() > 1 {
                self.has_slots.store(true, Relaxed);
                return Err(SendError::KeysApart);
            } else {
                let cause = server.endpoint.refusal(&refusal);
                self.breaker.open(cause.clone());
                return Err(SendError::Outage(cause));
            }
        }
        Err(SendError::Outage(server.endpoint.error("no node takes the call's keys")))
    }

    /// Makes the call on one server, unless that is down or too far behind.
    async fn call(
        &self,
        server: &Arc<Server>,
        call: &ScriptCall,
        is_asked: bool,
    ) -> Result<RedisResult<Vec<u64>>, SendError> {
        if !server.is_up() {
            self.wait_for(self.start_probe(server)).await;
            server.breaker.failure().map_or(Ok(()), |cause| Err(SendError::Outage(cause)))?;
        }
        let reply = pin!(server.run(call, is_asked, self.timeout));
        // A refund or a late charge that was shed would be lost, and admissions bound their number.
        let reply = if !call.operation.is_decision() {
            Some(reply.await)
        } else if server.connection().is_full() {
            None
        } else {
            within(PATIENCE * self.timeout, reply).await
        };
        reply.ok_or(SendError::Backlog)?.map_err(SendError::Outage)
    }

    async fn wait_for(&self, attempt: Option<JoinHandle<()>>) {
        if let Some(attempt) = attempt {
            let _ = timeout(self.timeout / 2, attempt).await;
        }
    }

    /// The first calls of a lazy store wait to learn whether there is an outage at all.
    async fn wait_for_servers(self: &Arc<Self>) {
        if self.first_search.is_closed() {
            return self.wait_for(self.start_refresh(RETRY_INTERVAL)).await;
        }
        self.start_refresh(Duration::ZERO);
        if within(self.timeout, self.first_search.acquire()).await.is_none() {
            self.breaker.open(ConnectError::not_found());
            self.first_search.close();
        }
    }

    fn start_probe(&self, server: &Arc<Server>) -> Option<JoinHandle<()>> {
        server.breaker.attempt(RETRY_INTERVAL, || Arc::clone(server).probe(self.probe_key(server)))
    }

    /// Gives a key that the server holds, if it holds any.
    fn probe_key(&self, server: &Arc<Server>) -> String {
        let topology = self.topology.load();
        let key = |number: u32| KeyDigest::of(number).redis_key(&self.prefix, RATES, "probe");
        let is_held =
            |key: &String| topology.owner(self.slot(key)).is_some_and(|it| Arc::ptr_eq(it, server));
        (0..PROBE_KEYS).map(key).find(is_held).unwrap_or_else(|| key(0))
    }

    /// Gives the cluster's node at this address, which is added if it is new.
    fn add(&self, endpoint: Endpoint) -> Arc<Server> {
        loop {
            let topology = self.topology.load();
            if let Some(server) = topology.find(&endpoint) {
                return Arc::clone(server);
            }
            let mut larger = Topology::clone(&topology);
            larger.servers.push(Server::new(endpoint.clone(), Arc::clone(&self.counts)));
            self.topology.compare_and_swap(&topology, Arc::new(larger));
        }
    }

    /// Starts to look for the servers if that is due, and gives the task if a call should wait.
    pub(in crate::redis) fn start_refresh(
        self: &Arc<Self>,
        interval: Duration,
    ) -> Option<JoinHandle<()>> {
        let can_move = !self.sentinels.is_empty() || self.is_cluster.load(Relaxed);
        let is_lost = self.topology.load().servers.is_empty() || self.breaker.failure().is_some();
        if !can_move && !is_lost {
            return None;
        }
        self.breaker.attempt(interval, || {
            let router = Arc::clone(self);
            async move { router.find_servers().await }
        })
    }

    async fn find_servers(&self) -> Result<(), ConnectError> {
        let result = self.ask_the_way().await.map(|found| self.adopt(found));
        if let Err(cause) = &result
            && self.topology.load().servers.is_empty()
        {
            self.breaker.open(cause.clone());
        }
        self.first_search.close();
        result
    }

    async fn ask_the_way(&self) -> Result<Discovered, ConnectError> {
        if let Some((name, login)) = &self.url.primary {
            return ask_sentinels(&self.sentinels, name, login).await;
        }
        let (topology, is_cluster) = (self.topology.load_full(), self.is_cluster.load(Relaxed));
        for node in topology.servers.iter().filter(|node| is_cluster && node.is_up()) {
            if let Ok(Some(found)) = ask_slots(node, self.timeout).await {
                return Ok(found);
            }
        }
        // The seeds come last. Their names may lead to a cluster whose every address has changed.
        ask_seeds(&self.url.hosts).await
    }

    /// Goes by what was found, unless that is older than what is known.
    fn adopt(&self, found: Discovered) {
        let known = self.topology.load();
        let found = Arc::new(known.succeeded_by(found, &self.counts));
        let was_cluster = self.is_cluster.fetch_or(found.is_cluster(), Relaxed);
        // Sentinels that are set up afresh count from zero again, so a lower epoch may be the newer.
        let is_stale = found.epoch < known.epoch && known.servers.iter().all(|it| it.is_up());
        if is_stale || was_cluster && !found.is_cluster() {
            return;
        }
        self.topology.store(Arc::clone(&found));
        if known.servers.is_empty() || found.serves_every_key() {
            self.breaker.close();
        }
    }
}
