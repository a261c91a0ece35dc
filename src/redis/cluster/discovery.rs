//! Asking a seed what it is, a cluster for its slots, and sentinels for their primary.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, Value, cmd, from_redis_value_ref};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::breaker::{CONNECT_TIMEOUT, RETRY_INTERVAL};
use super::endpoint::{Endpoint, Login};
use super::server::Server;
use crate::redis::error::ConnectError;

/// A search for servers has found the keys here.
pub(super) struct Discovered {
    /// Each has a range of slots, which is empty outside a cluster.
    pub(super) servers: Vec<(Range<u16>, Endpoint)>,
    /// Each failover raises it, so a sentinel that has missed one gives a lower one.
    pub(super) epoch: u64,
}

/// Asks a server about itself. Unlike `INFO`, `ROLE` and `CLUSTER`, this is open to every user.
pub(super) fn greeting() -> Cmd {
    cmd("HELLO").arg(2).clone()
}

/// Says whether the reply to a greeting has this text in this field.
pub(super) fn says(reply: &Value, field: &str, text: &str) -> bool {
    let pair = [field, text].map(|word| Value::BulkString(word.into()));
    reply.as_sequence().is_some_and(|fields| fields.chunks(2).any(|each| each == pair))
}

/// The first usable answer counts.
pub(super) async fn ask_seeds(seeds: &[Endpoint]) -> Result<Discovered, ConnectError> {
    newest(1, seeds.iter().map(|seed| ask_seed(Server::guide(seed), seeds.len() == 1))).await
}

/// A failover needs a majority of the sentinels, so any majority knows of it.
pub(super) async fn ask_sentinels(
    sentinels: &[Arc<Server>],
    name: &str,
    login: &Login,
) -> Result<Discovered, ConnectError> {
    let ask = |sentinel| ask_sentinel(Arc::clone(sentinel), name.to_owned(), login.clone());
    newest(sentinels.len() / 2 + 1, sentinels.iter().map(ask)).await
}

/// Asks all the questions at once, until `enough` are answered or a moment after the first is.
async fn newest<F>(
    enough: usize,
    questions: impl Iterator<Item = F>,
) -> Result<Discovered, ConnectError>
where
    F: Future<Output = Result<Discovered, ConnectError>> + Send + 'static,
{
    let mut answers: JoinSet<_> = questions.collect();
    let (mut heard, mut failure) = (Vec::new(), ConnectError::not_found());
    let mut deadline = Instant::now() + 4 * CONNECT_TIMEOUT;
    while heard.len() < enough
        && let Ok(Some(Ok(answer))) = timeout_at(deadline, answers.join_next()).await
    {
        match answer {
            Ok(found) => {
                heard.push(found);
                deadline = deadline.min(Instant::now() + RETRY_INTERVAL);
            }
            Err(error) => failure = error,
        }
    }
    heard.into_iter().max_by_key(|found| found.epoch).ok_or(failure)
}

async fn ask_seed(seed: Arc<Server>, is_alone: bool) -> Result<Discovered, ConnectError> {
    let reply = seed.query(&greeting(), CONNECT_TIMEOUT).await?;
    let endpoint = Endpoint { checks_role: reply.is_ok(), ..seed.endpoint.clone() };
    let cluster = match reply {
        Ok(reply) if says(&reply, "mode", "sentinel") => {
            return Err(endpoint.error("it is a sentinel: use redis+sentinel://HOST:PORT/NAME"));
        }
        Ok(reply) if says(&reply, "mode", "cluster") => ask_slots(&seed, CONNECT_TIMEOUT).await?,
        Ok(_) => None,
        Err(error) if error.code() == Some("NOAUTH") => return Err(endpoint.wrong_login()),
        // It is an old server or a proxy.
        Err(_) => ask_slots(&seed, CONNECT_TIMEOUT).await.unwrap_or_default(),
    };
    if cluster.is_none() && !is_alone {
        return Err(
            endpoint.error("the URL has several hosts, but this one is no part of a cluster")
        );
    }
    Ok(cluster.unwrap_or(Discovered { servers: vec![(0..0, endpoint)], epoch: 0 }))
}

/// Asks who owns each slot, and gives `None` if nobody owns any.
pub(super) async fn ask_slots(
    node: &Server,
    limit: Duration,
) -> Result<Option<Discovered>, ConnectError> {
    let rows = node.query::<Vec<Vec<Value>>>(cmd("CLUSTER").arg("SLOTS"), limit).await?;
    let rows = rows.map_err(|error| node.endpoint.refusal(&error))?;
    let number = |value: &Value| from_redis_value_ref::<u16>(value).ok();
    let read = |row: &Vec<Value>| {
        let [first, last, Value::Array(primary), ..] = &row[..] else { return None };
        let host = from_redis_value_ref::<Option<String>>(primary.first()?).ok()?;
        let owner = node.endpoint.moved_to(&host.unwrap_or_default(), number(primary.get(1)?)?);
        Some((number(first)?..number(last)?.saturating_add(1), owner))
    };
    let servers: Vec<_> = rows.iter().filter_map(read).collect();
    Ok((!servers.is_empty()).then_some(Discovered { servers, epoch: 0 }))
}

async fn ask_sentinel(
    sentinel: Arc<Server>,
    name: String,
    login: Login,
) -> Result<Discovered, ConnectError> {
    // Only the second command names a promoted replica before its failover is over. In this
    // order, the address is never older than the epoch.
    let command = |what: &str| cmd("SENTINEL").arg(what).arg(&name).clone();
    let refusal = |error| sentinel.endpoint.refusal(&error);
    let state: HashMap<String, String> =
        sentinel.query(&command("MASTER"), CONNECT_TIMEOUT).await?.map_err(refusal)?;
    let address = sentinel.query(&command("GET-MASTER-ADDR-BY-NAME"), CONNECT_TIMEOUT).await?;
    let (host, port): (String, u16) = address.map_err(refusal)?;
    let epoch = state.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or(0);
    let primary = Endpoint { login, checks_role: true, ..sentinel.endpoint.moved_to(&host, port) };
    Ok(Discovered { servers: vec![(0..0, primary)], epoch })
}
