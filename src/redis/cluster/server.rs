//! One server: its connections, and what its replies mean.
//!
//! While a server is down, calls get the outage policy's answer at once, and now and then one of
//! them starts a probe. The probe tries a write, so a server that is full or has become a replica
//! stays down.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::ArcSwap;
use redis::{Cmd, FromRedisValue, RedisError, RedisResult, Value, cmd, from_redis_value};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::attempts::RETRY_INTERVAL;
use super::connection::{Connection, Peer, Unanswered};
use super::endpoint::Endpoint;
use super::health::{CONNECT_TIMEOUT, Health};
use crate::redis::error::ConnectError;
use crate::redis::script::{KeyArguments, Operation, ScriptCall};

pub(super) struct Server {
    peer: Arc<Peer>,
    /// There is one for each runtime that makes calls.
    connections: ArcSwap<Vec<Arc<Connection>>>,
    /// How often the script has been sent in full, because the server did not know it.
    loads: AtomicU64,
}

/// Why a call has no result. It did not run, unless it `Failed` or met a `Backlog`.
pub(super) enum CallError {
    /// It belongs at this host and port: for good, or else just this once.
    Redirected {
        host: String,
        port: u16,
        for_good: bool,
    },
    /// Its slot is halfway to another node, or has none.
    SlotUnavailable(ConnectError),
    CrossSlot,
    Backlog,
    OutOfMemory(ConnectError),
    Failed(ConnectError),
}

impl Server {
    pub(super) fn new(endpoint: Endpoint, health: Health, checks_role: bool) -> Arc<Self> {
        let peer = Arc::new(Peer { endpoint, health, checks_role });
        Arc::new(Self { peer, connections: ArcSwap::default(), loads: AtomicU64::new(0) })
    }

    /// A seed or a sentinel, which is only asked the way. Its failure is no outage.
    pub(super) fn guide(endpoint: &Endpoint) -> Arc<Self> {
        Self::new(endpoint.clone(), Health::default(), false)
    }

    pub(super) fn endpoint(&self) -> &Endpoint {
        &self.peer.endpoint
    }

    /// Why the server is down, if it is.
    pub(super) fn failure(&self) -> Option<ConnectError> {
        self.peer.health.failure()
    }

    /// Makes the call once, unless the server is down. `is_redirected` follows an `ASK`.
    pub(super) async fn call(
        self: &Arc<Self>,
        call: &ScriptCall<'_>,
        is_redirected: bool,
        limit: Duration,
    ) -> Result<Vec<u64>, CallError> {
        if self.failure().is_some() {
            if let Some(probe) = self.start_probe(|| call.first_key().to_owned()) {
                let _ = timeout(limit / 2, probe).await;
            }
            self.failure().map_or(Ok(()), |cause| Err(CallError::Failed(cause)))?;
        }
        self.run(call, is_redirected, limit).await
    }

    /// Starts a probe if one is due, and gives it if a call should wait for it.
    pub(super) fn start_probe(
        self: &Arc<Self>,
        key: impl FnOnce() -> String,
    ) -> Option<JoinHandle<()>> {
        self.peer.health.probes.start(RETRY_INTERVAL, || {
            let (server, key) = (Arc::clone(self), key());
            async move { drop(server.probe(&key, CONNECT_TIMEOUT).await) }
        })
    }

    /// Finds out whether a call on this key could run and write, and so whether the server is down.
    /// It changes nothing, and loads the script.
    pub(super) async fn probe(&self, key: &str, limit: Duration) -> Result<(), CallError> {
        let keys = &[KeyArguments { redis_key: key.to_owned(), ..KeyArguments::default() }];
        let call = ScriptCall { operation: Operation::Probe, time: None, keys };
        let result = self.run(&call, false, limit).await;
        if !matches!(result, Err(CallError::Failed(_) | CallError::OutOfMemory(_))) {
            self.peer.health.bring_up();
        }
        result.map(drop)
    }

    /// Whether the user may load the script again, should the server forget it.
    pub(super) async fn may_load_scripts(&self, key: &str) -> Result<(), ConnectError> {
        let command = cmd("EVAL").arg("return 0").arg(1).arg(key).clone();
        match self.try_query::<()>(command, CONNECT_TIMEOUT).await? {
            Err(error) if error.code() == Some("NOPERM") => Err(self.refusal(&error)),
            _ => Ok(()),
        }
    }

    /// Sends a command other than the script. The inner error is a refusal of that command, which
    /// some proxies give by hanging up.
    pub(super) async fn try_query<T: FromRedisValue>(
        &self,
        command: Cmd,
        limit: Duration,
    ) -> Result<RedisResult<T>, ConnectError> {
        match self.send(&[command], limit, false).await.1 {
            Ok(reply) => Ok(parse(reply)),
            Err(Unanswered::Failed(cause)) => Err(cause),
            Err(_) => Ok(Err(std::io::Error::other("it hung up").into())),
        }
    }

    pub(super) async fn query<T: FromRedisValue>(
        &self,
        command: &Cmd,
        limit: Duration,
    ) -> Result<T, ConnectError> {
        self.try_query(command.clone(), limit).await?.map_err(|error| self.refusal(&error))
    }

    /// Runs the script. A failure takes the server down.
    async fn run(
        &self,
        call: &ScriptCall<'_>,
        is_redirected: bool,
        limit: Duration,
    ) -> Result<Vec<u64>, CallError> {
        // A refund or a late charge that was shed would be lost, and admissions bound their number.
        let may_be_shed = call.operation.is_decision();
        let mut seen_loads = Some(self.loads.load(Relaxed));
        let (mut connection, mut reply) = if is_redirected {
            self.send(&[cmd("ASKING"), call.in_full()], limit, may_be_shed).await
        } else {
            self.send(&[call.by_hash()], limit, may_be_shed).await
        };
        for _ in 0..2 {
            if matches!(&reply, Ok(Value::ServerError(error)) if error.code() == "NOSCRIPT") {
                // Of a burst of calls, only the first need send the script.
                let is_first =
                    |seen| self.loads.compare_exchange(seen, seen + 1, Relaxed, Relaxed).is_ok();
                let command = if seen_loads.take().is_none_or(is_first) {
                    call.in_full()
                } else {
                    call.by_hash()
                };
                (connection, reply) = self.send(&[command], limit, may_be_shed).await;
            }
        }
        let failed = |cause| CallError::Failed(ConnectError::at(&self.endpoint().address, cause));
        let error = match reply.map(parse::<Vec<u64>>) {
            Ok(Ok(numbers)) if call.accepts(&numbers) => return Ok(numbers),
            Ok(Ok(_)) => failed("its reply is not the script's"),
            Ok(Err(error)) => self.classify(&error),
            Err(Unanswered::Backlog) => CallError::Backlog,
            Err(Unanswered::Closed) => failed("it closes every connection"),
            // The connection's task has taken the server down.
            Err(Unanswered::Failed(cause) | Unanswered::Cut(cause)) => {
                return Err(CallError::Failed(cause));
            }
        };
        // The name may lead to another server next time, and the password may be new.
        if let CallError::Failed(cause) | CallError::OutOfMemory(cause) = &error
            && self.discard(&connection)
        {
            self.peer.health.take_down(cause.clone());
        }
        Err(error)
    }

    /// A connection that closed between calls, as on a restart, is no failure: nothing was lost.
    async fn send(
        &self,
        commands: &[Cmd],
        limit: Duration,
        may_be_shed: bool,
    ) -> (Arc<Connection>, Result<Value, Unanswered>) {
        let mut is_first_try = true;
        loop {
            let connection = self.connection();
            match connection.send(commands, limit, may_be_shed).await {
                Err(Unanswered::Closed) if is_first_try => is_first_try = false,
                reply => return (connection, reply),
            }
        }
    }

    /// This runtime's connection.
    fn connection(&self) -> Arc<Connection> {
        let runtime = Handle::current().id();
        loop {
            let all = self.connections.load();
            let open = || all.iter().filter(|each| each.is_open());
            if let Some(connection) = open().find(|each| each.runtime == runtime) {
                return Arc::clone(connection);
            }
            let own = Arc::new(Connection::new(Arc::clone(&self.peer)));
            let next = Arc::new(open().chain([&own]).cloned().collect());
            if Arc::ptr_eq(&self.connections.compare_and_swap(&all, next), &all) {
                return own;
            }
        }
    }

    /// False if it has been replaced already, so that its failure is old news.
    fn discard(&self, connection: &Arc<Connection>) -> bool {
        let is_other = |each: &&Arc<Connection>| !Arc::ptr_eq(each, connection);
        let before =
            self.connections.rcu(|all| all.iter().filter(is_other).cloned().collect::<Vec<_>>());
        !before.iter().all(|each| is_other(&each))
    }

    fn refusal(&self, error: &RedisError) -> ConnectError {
        ConnectError::refusal(&self.endpoint().address, error)
    }

    fn classify(&self, error: &RedisError) -> CallError {
        let target = error.redirect_node().and_then(|(target, _)| {
            let (host, port) = target.rsplit_once(':')?;
            Some((host.to_owned(), port.parse().ok()?))
        });
        if let Some((host, port)) = target {
            return CallError::Redirected { host, port, for_good: error.code() == Some("MOVED") };
        }
        let (failure, detail) = (self.refusal(error), error.detail().unwrap_or_default());
        match error.code() {
            Some("CROSSSLOT") => CallError::CrossSlot,
            Some("TRYAGAIN") => CallError::SlotUnavailable(failure),
            Some("CLUSTERDOWN") if detail.contains("not served") => {
                CallError::SlotUnavailable(failure)
            }
            _ if detail.contains("'maxmemory'") => CallError::OutOfMemory(failure),
            _ => CallError::Failed(failure),
        }
    }
}

fn parse<T: FromRedisValue>(reply: Value) -> RedisResult<T> {
    Ok(from_redis_value(reply.extract_error()?)?)
}
