//! Asking a seed what it is, a cluster for its slots, and sentinels for their primary.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, Value, cmd, from_redis_value_ref};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::attempts::RETRY_INTERVAL;
use super::endpoint::Endpoint;
use super::health::CONNECT_TIMEOUT;
use super::server::Server;
use crate::redis::error::ConnectError;

pub(super) type SlotRange = (RangeInclusive<u16>, Endpoint);

/// What a server says of itself.
pub(super) struct Greeting(pub(super) HashMap<String, Value>);

impl Greeting {
    /// Unlike `INFO`, `ROLE` and `CLUSTER`, this is open to every user.
    pub(super) fn command() -> Cmd {
        cmd("HELLO").arg(2).clone()
    }

    /// A cluster's replica sends calls on to its primary, but this one would not.
    pub(super) fn is_lone_replica(&self) -> bool {
        self.says("role", "replica") && !self.says("mode", "cluster")
    }

    fn says(&self, field: &str, text: &str) -> bool {
        matches!(self.0.get(field), Some(Value::BulkString(bytes)) if bytes == text.as_bytes())
    }
}

/// What a URL's hosts turn out to be.
pub(super) enum Found {
    Single { endpoint: Endpoint, greets: bool },
    Cluster(Vec<SlotRange>),
}

/// Asks all the seeds at once. The first usable answer counts.
pub(super) async fn ask_seeds(seeds: &[Endpoint]) -> Result<Found, ConnectError> {
    let ask = |seed| {
        let (seed, is_alone) = (Server::guide(seed), seeds.len() == 1);
        async move { ask_seed(&seed, is_alone).await }
    };
    let mut answers: JoinSet<_> = seeds.iter().map(ask).collect();
    let mut result = Err(ConnectError::new("no seed answered"));
    while result.is_err()
        && let Some(Ok(answer)) = answers.join_next().await
    {
        result = answer;
    }
    result
}

async fn ask_seed(seed: &Server, is_alone: bool) -> Result<Found, ConnectError> {
    let refuse = |cause| Err(ConnectError::at(&seed.endpoint().address, cause));
    let greeting = seed.try_query(Greeting::command(), CONNECT_TIMEOUT).await?.map(Greeting);
    let ranges = match &greeting {
        Ok(greeting) if greeting.says("mode", "sentinel") => {
            return refuse("it is a sentinel: use redis+sentinel://HOST:PORT/NAME");
        }
        Ok(greeting) if greeting.says("mode", "cluster") => {
            slot_ranges(seed, CONNECT_TIMEOUT).await?
        }
        Ok(_) => Vec::new(),
        Err(error) if error.code() == Some("NOAUTH") => {
            return Err(ConnectError::wrong_login(&seed.endpoint().address));
        }
        // It is an old server or a proxy.
        Err(_) => slot_ranges(seed, CONNECT_TIMEOUT).await.unwrap_or_default(),
    };
    if !ranges.is_empty() {
        Ok(Found::Cluster(ranges))
    } else if is_alone {
        Ok(Found::Single { endpoint: seed.endpoint().clone(), greets: greeting.is_ok() })
    } else {
        refuse("the URL has several hosts, but this one is no part of a cluster")
    }
}

pub(super) async fn slot_ranges(
    server: &Server,
    limit: Duration,
) -> Result<Vec<SlotRange>, ConnectError> {
    let rows: Vec<Vec<Value>> = server.query(cmd("CLUSTER").arg("SLOTS"), limit).await?;
    Ok(rows.iter().filter_map(|row| slot_range(server.endpoint(), row)).collect())
}

fn slot_range(source: &Endpoint, row: &[Value]) -> Option<SlotRange> {
    let number = |value| from_redis_value_ref::<u16>(value).ok();
    let [first, last, Value::Array(primary), ..] = row else { return None };
    let host = from_redis_value_ref::<Option<String>>(primary.first()?).ok()?;
    let owner = source.moved_to(&host.unwrap_or_default(), number(primary.get(1)?)?);
    Some((number(first)?..=number(last)?, owner))
}

/// Where a sentinel says that the primary is.
pub(super) struct Primary {
    /// Each failover raises it, so a sentinel that has missed one gives a lower one.
    pub(super) epoch: u64,
    pub(super) endpoint: Endpoint,
}

/// Asks all the sentinels at once, and gives the latest word. A failover needs a majority of them,
/// so any majority knows of it. Without one, the others have a moment after the first answer.
pub(super) async fn ask_sentinels(
    sentinels: &[Arc<Server>],
    name: &str,
) -> Result<Primary, ConnectError> {
    let ask = |sentinel: &Arc<Server>| ask_sentinel(Arc::clone(sentinel), name.to_owned());
    let mut answers: JoinSet<_> = sentinels.iter().map(ask).collect();
    let (mut heard, mut failure) = (Vec::new(), ConnectError::new("no sentinel answered"));
    let mut deadline = Instant::now() + 4 * CONNECT_TIMEOUT;
    while heard.len() <= sentinels.len() / 2
        && let Ok(Some(Ok(answer))) = timeout_at(deadline, answers.join_next()).await
    {
        match answer {
            Ok(primary) => {
                heard.push(primary);
                deadline = deadline.min(Instant::now() + RETRY_INTERVAL);
            }
            Err(error) => failure = error,
        }
    }
    heard.into_iter().max_by_key(|primary| primary.epoch).ok_or(failure)
}

async fn ask_sentinel(sentinel: Arc<Server>, name: String) -> Result<Primary, ConnectError> {
    // Only the second command names a promoted replica before its failover is over. In this
    // order, the address is never older than the epoch.
    let command = |what: &str| cmd("SENTINEL").arg(what).arg(&name).clone();
    let state: HashMap<String, String> =
        sentinel.query(&command("MASTER"), CONNECT_TIMEOUT).await?;
    let (host, port): (String, u16) =
        sentinel.query(&command("GET-MASTER-ADDR-BY-NAME"), CONNECT_TIMEOUT).await?;
    let epoch = state.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or(0);
    Ok(Primary { epoch, endpoint: sentinel.endpoint().moved_to(&host, port) })
}
