//! Gets a call to the server that holds its keys.
//!
//! A call is sent again only after a reply which says that it did not run. The `redis` crate's
//! cluster client also repeats calls that were cut off, which may charge twice, so it is not used.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::ArcSwap;
use redis::aio::MultiplexedConnection;
use redis::cluster_routing::Slot;
use redis::{ConnectionAddr, ConnectionInfo, RedisError, RedisResult, Value};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::ConnectError;
use super::node::{CONNECT_TIMEOUT, Node, PAUSE, no_answer};
use super::script::{Call, Reply};

const MOST_REDIRECTS: usize = 5;

pub(super) struct Servers {
    seed: ConnectionInfo,
    is_cluster: bool,
    pub(super) timeout: Duration,
    layout: ArcSwap<Layout>,
    is_refreshing: AtomicBool,
}

#[derive(Clone)]
struct Layout {
    /// Never empty.
    nodes: Vec<Arc<Node>>,
    /// Indexes into `nodes`. The first node is asked about any other slot.
    owners: Arc<HashMap<Slot, usize>>,
}

enum Failure {
    /// The call did not run, and belongs at this host and port: for good, or else just this once.
    Redirected {
        host: String,
        port: u16,
        for_good: bool,
    },
    /// The call did not run, as its slot is halfway to another node.
    Migrating,
    Broken(ConnectError),
}

impl Servers {
    pub(super) async fn connect(
        seed: ConnectionInfo,
        timeout: Duration,
    ) -> Result<Arc<Self>, ConnectError> {
        let node = Node::new(seed.clone());
        let ranges = slot_ranges(&node).await?;
        let layout = ArcSwap::from_pointee(Layout { nodes: vec![node], owners: Arc::default() });
        let (is_cluster, is_refreshing) = (ranges.is_some(), AtomicBool::new(false));
        let servers = Self { seed, is_cluster, timeout, layout, is_refreshing };
        servers.adopt(ranges.unwrap_or_default());
        // Connecting may take longer than a request can wait. A node that fails is only down.
        for node in &servers.layout.load_full().nodes {
            if let Some(link) = node.link()
                && let Err(failure) = node.connection(&link).await
            {
                node.fail(&link, failure);
            }
        }
        Ok(Arc::new(servers))
    }

    /// Keys can be in one call if this is the same for them.
    pub(super) fn slot(&self, redis_key: &str) -> Option<Slot> {
        self.is_cluster.then(|| Slot::for_key(redis_key))
    }

    pub(super) fn failure(&self) -> Option<ConnectError> {
        self.layout.load().nodes.iter().find_map(|node| node.failure())
    }

    /// `None` if no reply can be had by the deadline.
    pub(super) async fn send(
        self: &Arc<Self>,
        call: &Call<'_>,
        deadline: Instant,
    ) -> Option<Reply> {
        let slot = self.slot(&call.questions.first()?.redis_key);
        let (mut node, mut is_guest) = (self.owner(slot), false);
        for _ in 0..=MOST_REDIRECTS {
            let Some(link) = node.link() else { break };
            let patience = deadline.checked_duration_since(Instant::now())?;
            let exchange = async {
                let connection = node.connection(&link).await.map_err(Failure::Broken)?;
                self.exchange(&node, connection, call, is_guest).await
            };
            let failure = match timeout_at(deadline, exchange).await {
                Ok(Ok(reply)) => return Some(reply),
                Ok(Err(failure)) => failure,
                // Another node used up the time, which says nothing about this one.
                Err(_) if patience < self.timeout / 2 => return None,
                Err(_) => Failure::Broken(no_answer(node.address(), self.timeout)),
            };
            match failure {
                Failure::Redirected { host, port, for_good } => {
                    (node, is_guest) = (self.enlist(&address_near(&node, &host, port)), !for_good);
                    if for_good {
                        self.refresh_soon();
                    }
                }
                Failure::Migrating => {
                    sleep(patience / 8).await;
                    (node, is_guest) = (self.owner(slot), false);
                }
                Failure::Broken(failure) => {
                    node.fail(&link, failure);
                    break;
                }
            }
        }
        // A replica may have taken over.
        self.refresh_soon();
        None
    }

    async fn exchange(
        &self,
        node: &Node,
        mut connection: MultiplexedConnection,
        call: &Call<'_>,
        is_guest: bool,
    ) -> Result<Reply, Failure> {
        let numbers: RedisResult<Vec<u64>> = if is_guest {
            let mut asking = redis::pipe();
            asking.cmd("ASKING").ignore().add_command(call.in_full()).ignore_errors();
            let replies = asking.query_async::<(RedisResult<_>,)>(&mut connection).await;
            replies.and_then(|(numbers,)| numbers)
        } else {
            match call.by_hash().query_async(&mut connection).await {
                Err(error) if error.code() == Some("NOSCRIPT") => {
                    call.in_full().query_async(&mut connection).await
                }
                other => other,
            }
        };
        let numbers = numbers.map_err(|error| self.failure_of(node, &error))?;
        Reply::parse(&numbers, call.questions.len()).ok_or_else(|| {
            Failure::Broken(ConnectError::at(node.address(), "its reply is not the script's"))
        })
    }

    fn failure_of(&self, node: &Node, error: &RedisError) -> Failure {
        let target = error.redirect_node().filter(|_| self.is_cluster).and_then(|(target, _)| {
            let (host, port) = target.rsplit_once(':')?;
            Some((host.to_owned(), port.parse().ok()?))
        });
        match (target, error.code()) {
            (Some((host, port)), code) => {
                Failure::Redirected { host, port, for_good: code == Some("MOVED") }
            }
            (None, Some("TRYAGAIN")) => Failure::Migrating,
            (None, _) => Failure::Broken(ConnectError::at(node.address(), error)),
        }
    }

    fn owner(&self, slot: Option<Slot>) -> Arc<Node> {
        let layout = self.layout.load();
        let index = slot.and_then(|slot| layout.owners.get(&slot));
        Arc::clone(&layout.nodes[index.copied().unwrap_or(0)])
    }

    /// The node at this address, which is added if it is new.
    fn enlist(&self, address: &ConnectionAddr) -> Arc<Node> {
        loop {
            let layout = self.layout.load();
            if let Some(node) = layout.nodes.iter().find(|node| node.address() == address) {
                return Arc::clone(node);
            }
            let mut larger = Layout::clone(&layout);
            larger.nodes.push(Node::new(self.seed.clone().set_addr(address.clone())));
            self.layout.compare_and_swap(&layout, Arc::new(larger));
        }
    }

    fn adopt(&self, ranges: Vec<SlotRange>) {
        let (mut nodes, mut owners) = (Vec::new(), HashMap::new());
        for (slots, address) in ranges {
            let node = self.enlist(&address);
            let known = nodes.iter().position(|other| Arc::ptr_eq(other, &node));
            let index = known.unwrap_or(nodes.len());
            nodes.extend(known.is_none().then_some(node));
            owners.extend(slots.filter_map(Slot::new).map(|slot| (slot, index)));
        }
        if !nodes.is_empty() {
            self.layout.store(Arc::new(Layout { nodes, owners: Arc::new(owners) }));
        }
    }

    /// Has a task ask the cluster for its layout, unless one has just done so.
    fn refresh_soon(self: &Arc<Self>) {
        if !self.is_cluster
            || self.is_refreshing.load(Relaxed)
            || self.is_refreshing.swap(true, Relaxed)
        {
            return;
        }
        let servers = Arc::clone(self);
        tokio::spawn(async move {
            // The seed's name may lead to a cluster whose every address has changed.
            let known = servers.layout.load().nodes.clone();
            for node in known.into_iter().chain([Node::new(servers.seed.clone())]) {
                if let Ok(Some(ranges)) = slot_ranges(&node).await {
                    servers.adopt(ranges);
                    break;
                }
            }
            sleep(PAUSE).await;
            servers.is_refreshing.store(false, Relaxed);
        });
    }
}

type SlotRange = (std::ops::RangeInclusive<u16>, ConnectionAddr);

/// Which primary holds which slots, or `None` if the node is no part of a cluster.
async fn slot_ranges(node: &Node) -> Result<Option<Vec<SlotRange>>, ConnectError> {
    let address = node.address();
    let link = node.link().ok_or_else(|| ConnectError::at(address, "it is down"))?;
    let mut connection = node.connection(&link).await?;
    let ask = async {
        // Unlike `CLUSTER`, this is open to every user.
        let greeting: HashMap<String, Value> =
            redis::cmd("HELLO").arg(3).query_async(&mut connection).await?;
        if greeting.get("mode") != Some(&Value::BulkString(b"cluster".into())) {
            return Ok(None);
        }
        let rows: Vec<Vec<Value>> =
            redis::cmd("CLUSTER").arg("SLOTS").query_async(&mut connection).await?;
        RedisResult::Ok(Some(rows.iter().filter_map(|row| slot_range(node, row)).collect()))
    };
    let timed = timeout(CONNECT_TIMEOUT, ask).await;
    timed
        .map_err(|_| no_answer(address, CONNECT_TIMEOUT))?
        .map_err(|e| ConnectError::at(address, e))
}

fn slot_range(teller: &Node, row: &[Value]) -> Option<SlotRange> {
    let number = |value| redis::from_redis_value_ref::<u16>(value).ok();
    let [first, last, Value::Array(primary), ..] = row else { return None };
    let host = redis::from_redis_value_ref::<Option<String>>(primary.first()?).ok()?;
    let address = address_near(teller, &host.unwrap_or_default(), number(primary.get(1)?)?);
    Some((number(first)?..=number(last)?, address))
}

/// An address that `teller` gave. It leaves the host out if that is its own.
fn address_near(teller: &Node, new_host: &str, new_port: u16) -> ConnectionAddr {
    let mut address = teller.address().clone();
    match &mut address {
        ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
            *port = new_port;
            if !new_host.is_empty() {
                new_host.clone_into(host);
            }
        }
        _ => address = ConnectionAddr::Tcp(new_host.to_owned(), new_port),
    }
    address
}
