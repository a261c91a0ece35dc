//! One server: its connections, and which of its replies take it down.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::ArcSwap;
use redis::{Cmd, FromRedisValue, RedisError, RedisResult, cmd, from_redis_value};
use tokio::runtime::Handle;

use super::breaker::{Breaker, CONNECT_TIMEOUT};
use super::connection::{Connection, Reply};
use super::endpoint::Endpoint;
use crate::redis::error::ConnectError;
use crate::redis::script::{KeyArguments, Operation, ScriptCall};
use crate::redis::stats::StoreCounts;

pub(super) struct Server {
    pub(super) endpoint: Endpoint,
    pub(super) breaker: Arc<Breaker>,
    /// There is one for each runtime that makes calls.
    connections: ArcSwap<Vec<Arc<Connection>>>,
    /// The script has been sent in full this often, because the server did not know it.
    loads: AtomicU64,
}

impl Server {
    pub(super) fn new(endpoint: Endpoint, counts: Arc<StoreCounts>) -> Arc<Self> {
        let (connections, loads) = Default::default();
        Arc::new(Self { endpoint, breaker: Breaker::new(counts), connections, loads })
    }

    /// Makes a seed or a sentinel, which is only asked the way. Its failure counts as no outage.
    pub(super) fn guide(endpoint: &Endpoint) -> Arc<Self> {
        Self::new(endpoint.clone(), Arc::default())
    }

    pub(super) fn is_up(&self) -> bool {
        self.breaker.failure().is_none()
    }

    /// Runs the script. `is_asked` follows an `ASK`. A refusal that it gives is about where the keys
    /// are, as any other takes the server down.
    pub(super) async fn run(
        &self,
        call: &ScriptCall,
        is_asked: bool,
        limit: Duration,
    ) -> Reply<Vec<u64>> {
        let judge = |reply: RedisResult<Vec<u64>>| match reply {
            Ok(numbers) if !call.accepts(&numbers) => {
                Err(self.endpoint.error("its reply is not the script's"))
            }
            Err(error) if !concerns_only_the_call(&error) => Err(self.endpoint.refusal(&error)),
            reply => Ok(reply),
        };
        if is_asked {
            return self.send(&[cmd("ASKING"), call.in_full()], limit, judge).await;
        }
        let lacks_script =
            |reply: &RedisResult<_>| reply.as_ref().is_err_and(|it| it.code() == Some("NOSCRIPT"));
        let loads = self.loads.load(Relaxed);
        let mut reply = self.send(&[call.by_hash()], limit, judge).await?;
        // Of a burst of calls, only the first need send the script.
        if lacks_script(&reply)
            && self.loads.compare_exchange(loads, loads + 1, Relaxed, Relaxed).is_err()
        {
            reply = self.send(&[call.by_hash()], limit, judge).await?;
        }
        if lacks_script(&reply) {
            reply = self.send(&[call.in_full()], limit, judge).await?;
        }
        Ok(reply)
    }

    /// Brings the server up if a call on this key could run and write, so one that is full or has
    /// become a replica stays down. It changes nothing, and loads the script.
    pub(super) async fn probe(self: Arc<Self>, redis_key: String) -> Result<(), ConnectError> {
        let keys = vec![KeyArguments { redis_key, ..KeyArguments::default() }];
        let call = ScriptCall { operation: Operation::Probe, time: None, keys };
        self.run(&call, false, CONNECT_TIMEOUT).await.map(|_| self.breaker.close())
    }

    /// Sends a command other than the script. Its refusal leaves the server up.
    pub(super) async fn query<T: FromRedisValue>(
        &self,
        command: &Cmd,
        limit: Duration,
    ) -> Reply<T> {
        self.send(std::slice::from_ref(command), limit, Ok).await
    }

    /// If `judge` finds fault with the reply, the server goes down.
    async fn send<T: FromRedisValue>(
        &self,
        commands: &[Cmd],
        limit: Duration,
        judge: impl Fn(RedisResult<T>) -> Reply<T>,
    ) -> Reply<T> {
        let connection = self.connection();
        let reply = connection.send(commands, limit).await;
        let reply = reply.and_then(|it| judge(it.and_then(|value| Ok(from_redis_value(value)?))));
        // A connection that closed with its runtime says nothing of the server.
        if let Some(cause) = reply.as_ref().err().filter(|_| connection.is_open()) {
            connection.driver.fail(cause.clone());
        }
        reply
    }

    /// Gives this runtime's connection.
    pub(super) fn connection(&self) -> Arc<Connection> {
        let runtime = Handle::current().id();
        let is_own = |each: &&Arc<Connection>| each.runtime == runtime && each.is_open();
        loop {
            let all = self.connections.load();
            if let Some(connection) = all.iter().find(is_own) {
                return Arc::clone(connection);
            }
            let own = Arc::new(Connection::new(self.endpoint.clone(), Arc::clone(&self.breaker)));
            let next = all.iter().filter(|each| each.is_open()).chain([&own]).cloned().collect();
            // It is closed already if the runtime is shutting down, so it is not looked for again.
            if Arc::ptr_eq(&self.connections.compare_and_swap(&all, Arc::new(next)), &all) {
                return own;
            }
        }
    }
}

/// After such a refusal the server still works, and the call has not run.
fn concerns_only_the_call(error: &RedisError) -> bool {
    match error.code() {
        Some("CLUSTERDOWN") => error.detail().is_some_and(|detail| detail.contains("not served")),
        code => matches!(code, Some("NOSCRIPT" | "MOVED" | "ASK" | "CROSSSLOT" | "TRYAGAIN")),
    }
}
