//! A pipelined connection, and the task that drives it. It speaks RESP2, as every proxy does.
//!
//! Requests wait in a bounded queue, and only so many are on the wire at once. The task times each
//! reply from the one before it, so however long the queue is, a server that keeps answering is
//! never silent. It also notices a silence that every caller has given up on.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use redis::{Cmd, RedisError, Value, cmd, parse_redis_value_async};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::runtime::{Handle, Id};
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot};
use tokio::task::coop::unconstrained;

use super::discovery::Greeting;
use super::endpoint::{Endpoint, Socket};
use super::health::{CONNECT_TIMEOUT, Health, within};
use crate::redis::error::ConnectError;

const MOST_QUEUED: usize = 32_768;
/// A request that is still queued when its caller gives up is never sent, and so never charged.
const MOST_ON_THE_WIRE: usize = 1024;
/// A decision waits behind other requests for so many times as long as the server may be silent.
const PATIENCE: u32 = 4;

/// A socket makes progress only while the runtime that opened it runs, so only that runtime's calls
/// may use it. Once this is dropped, it closes after the last reply.
pub(super) struct Connection {
    pub(super) runtime: Id,
    queue: mpsc::Sender<Request>,
}

/// Why a request has no reply.
#[derive(Clone)]
pub(super) enum Unanswered {
    /// Too many requests were ahead of it.
    Backlog,
    /// The connection had closed while it was idle, and nothing was sent.
    Closed,
    /// The server cannot be reached, refused the greeting, or is silent.
    Failed(ConnectError),
    /// The server hung up.
    Cut(ConnectError),
}

struct Request {
    bytes: Vec<u8>,
    caller: Caller,
}

struct Caller {
    /// Only the reply to the last of so many commands counts.
    commands: usize,
    /// How long the server may be silent.
    limit: Duration,
    reply: oneshot::Sender<Result<Value, Unanswered>>,
}

/// The server, as the task knows it.
pub(super) struct Peer {
    pub(super) endpoint: Endpoint,
    pub(super) health: Health,
    /// Whether to ask each new connection for its role. Some proxies hang up on the question.
    pub(super) checks_role: bool,
}

impl Connection {
    /// It dials when the first request comes.
    pub(super) fn new(peer: Arc<Peer>) -> Self {
        let (queue, requests) = mpsc::channel(MOST_QUEUED);
        let runtime = Handle::current();
        // With a budget, the task would wait behind every caller between two small batches.
        runtime.spawn(unconstrained(async move { peer.drive(requests).await }));
        Self { runtime: runtime.id(), queue }
    }

    pub(super) fn is_open(&self) -> bool {
        !self.queue.is_closed()
    }

    /// Sends the commands with no other in between, and gives the reply to the last. Only a request
    /// that `may_be_shed` gives up on a backlog.
    pub(super) async fn send(
        &self,
        commands: &[Cmd],
        limit: Duration,
        may_be_shed: bool,
    ) -> Result<Value, Unanswered> {
        let (mut bytes, (reply, answer)) = (Vec::new(), oneshot::channel());
        commands.iter().for_each(|command| command.write_packed_command(&mut bytes));
        let request = Request { bytes, caller: Caller { commands: commands.len(), limit, reply } };
        let answer = if may_be_shed {
            self.queue.try_send(request).map_err(|error| match error {
                TrySendError::Full(_) => Unanswered::Backlog,
                TrySendError::Closed(_) => Unanswered::Closed,
            })?;
            within(PATIENCE * limit, answer).await.ok_or(Unanswered::Backlog)?
        } else {
            self.queue.send(request).await.map_err(|_| Unanswered::Closed)?;
            answer.await
        };
        answer.unwrap_or(Err(Unanswered::Closed))
    }
}

impl Peer {
    async fn drive(&self, mut requests: mpsc::Receiver<Request>) {
        let Some(first) = requests.recv().await else { return };
        let (limit, mut batch) = (first.caller.limit, vec![first]);
        let ((sent, mut on_the_wire), mut next) = (mpsc::channel(MOST_ON_THE_WIRE), None);
        let result = async {
            let socket = self.open(limit).await?;
            let (reader, writer) = tokio::io::split(socket);
            let mut reading = pin!(self.read(reader, &mut on_the_wire, &mut next));
            let mut writing = pin!(write(writer, &mut requests, &mut batch, sent));
            let mut is_writing = true;
            // Reading goes first, so that nothing is written to a socket that is known to be closed.
            poll_fn(|context| {
                let read = reading.as_mut().poll(context);
                if read.is_pending() && is_writing {
                    is_writing = writing.as_mut().poll(context).is_pending();
                }
                read
            })
            .await
        };
        let Err(failure) = result.await else { return };
        if let Unanswered::Failed(cause) | Unanswered::Cut(cause) = &failure {
            self.health.take_down(cause.clone());
        }
        requests.close();
        let queued = batch.into_iter().chain(std::iter::from_fn(|| requests.try_recv().ok()));
        let sent = next.into_iter().chain(std::iter::from_fn(|| on_the_wire.try_recv().ok()));
        for caller in sent.chain(queued.map(|request| request.caller)) {
            let _ = caller.reply.send(Err(failure.clone()));
        }
    }

    async fn open(&self, limit: Duration) -> Result<Box<dyn Socket>, Unanswered> {
        let Endpoint { address, login, .. } = &self.endpoint;
        let refuse = |cause: &str| Unanswered::Failed(ConnectError::at(address, cause));
        let auth = within(limit.min(CONNECT_TIMEOUT), self.endpoint.auth()).await;
        let auth = auth.ok_or_else(|| refuse("the password did not come in time"))?;
        let auth = auth.map_err(Unanswered::Failed)?;
        let socket = self.wait_for(limit, self.endpoint.dial()).await?;
        let mut socket = socket.map_err(|error| {
            // Only a failed TLS handshake is of this kind.
            let is_unreachable = error.kind() != std::io::ErrorKind::Other;
            Unanswered::Failed(ConnectError::at(address, error).unreachable_if(is_unreachable))
        })?;
        let mut ask = async |command: &Cmd| {
            let exchange = async {
                socket.write_all(&command.get_packed_command()).await?;
                socket.flush().await?;
                parse_redis_value_async(&mut Default::default(), &mut socket).await
            };
            let reply = self.wait_for(limit, exchange).await?;
            self.health.note_reply();
            reply.map_err(|error| Unanswered::Failed(self.broken(&error)))
        };
        // The server's own words are left out, as it may quote the password.
        if let Some(auth) = auth
            && ask(&auth).await?.extract_error().is_err()
        {
            return Err(Unanswered::Failed(ConnectError::wrong_login(address)));
        }
        if login.database != 0
            && let Err(error) = ask(cmd("SELECT").arg(login.database)).await?.extract_error()
        {
            return Err(match error.code() {
                Some("NOAUTH") => Unanswered::Failed(ConnectError::wrong_login(address)),
                _ => refuse("it refused the database number"),
            });
        }
        // A replica that takes writes would count them where no other process looks.
        if self.checks_role {
            let fields: HashMap<String, Value> =
                redis::from_redis_value(ask(&Greeting::command()).await?).unwrap_or_default();
            if Greeting(fields).is_lone_replica() {
                return Err(refuse("it is a read-only replica, or one whose writes no other sees"));
            }
        }
        Ok(socket)
    }

    /// Hands each reply to its caller. `next` is the caller whose reply is awaited.
    async fn read(
        &self,
        mut reader: impl AsyncRead + Unpin,
        on_the_wire: &mut mpsc::Receiver<Caller>,
        next: &mut Option<Caller>,
    ) -> Result<(), Unanswered> {
        let mut decoder = Default::default();
        loop {
            let mut reply = pin!(parse_redis_value_async(&mut decoder, &mut reader));
            if next.is_none() {
                // While nobody waits, whatever comes ends the connection, and nothing is lost.
                *next = poll_fn(|context| match on_the_wire.poll_recv(context) {
                    Poll::Pending => reply.as_mut().poll(context).map(|_| Err(Unanswered::Closed)),
                    caller => caller.map(Ok),
                })
                .await?;
            }
            let Some(caller) = next else { return Ok(()) };
            let reply = self.wait_for(caller.limit, reply).await?;
            let reply = reply.map_err(|error| Unanswered::Cut(self.broken(&error)))?;
            self.health.note_reply();
            caller.commands -= 1;
            if let Some(caller) = next.take_if(|caller| caller.commands == 0) {
                let _ = caller.reply.send(Ok(reply));
            }
        }
    }

    async fn wait_for<T>(
        &self,
        limit: Duration,
        answer: impl Future<Output = T>,
    ) -> Result<T, Unanswered> {
        let silence = || ConnectError::no_answer(&self.endpoint.address, limit);
        self.health.wait_for(limit, silence, answer).await.map_err(Unanswered::Failed)
    }

    fn broken(&self, error: &RedisError) -> ConnectError {
        let cause = if !error.is_io_error() {
            "what answers there is not Redis".to_owned()
        } else if self.endpoint.is_tls() {
            // TLS 1.3 refuses a client only after the handshake.
            format!("{error}: it may want another client certificate")
        } else {
            error.to_string()
        };
        let is_unreachable = error.is_io_error() && !self.endpoint.is_tls();
        ConnectError::at(&self.endpoint.address, cause).unreachable_if(is_unreachable)
    }
}

/// Writes requests in batches, starting with `batch`. If a write fails, the reader finds out why.
async fn write(
    mut writer: impl AsyncWrite + Unpin,
    requests: &mut mpsc::Receiver<Request>,
    batch: &mut Vec<Request>,
    on_the_wire: mpsc::Sender<Caller>,
) -> Option<()> {
    let mut buffer = Vec::new();
    loop {
        for Request { bytes, caller } in batch.drain(..) {
            if !caller.reply.is_closed() {
                buffer.extend(bytes);
                on_the_wire.try_send(caller).ok()?;
            }
        }
        writer.write_all(&buffer).await.ok()?;
        writer.flush().await.ok()?;
        buffer.clear();
        drop(on_the_wire.reserve().await.ok()?);
        if requests.recv_many(batch, on_the_wire.capacity()).await == 0 {
            return None;
        }
    }
}
