//! A pipelined connection, and the task that drives it. It speaks RESP2, as every proxy does.
//!
//! Requests wait in a bounded queue, and only so many are on the wire at once. The task times each
//! reply from the one before it, so however long the queue is, a server that keeps answering is
//! never silent. It also notices a silence that every caller has given up on.
//!
//! A socket that closes between calls, as on a restart, is no failure: nothing was lost, and the task
//! dials again for the next request.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use redis::{Cmd, RedisResult, Value, cmd, parse_redis_value_async};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::runtime::{Handle, Id};
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::sync::oneshot;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, timeout};

use super::breaker::{Breaker, CONNECT_TIMEOUT};
use super::discovery::{greeting, says};
use super::endpoint::{Endpoint, Socket};
use crate::clock::nanos;
use crate::redis::error::ConnectError;

const MOST_QUEUED: usize = 32_768;
/// A request that is still queued when its caller gives up is never sent, and so never charged.
const MOST_ON_THE_WIRE: usize = 1024;
/// No error tells when a server becomes a replica that takes writes, so it is asked this often.
const ROLE_INTERVAL: Duration = Duration::from_secs(1);
const TIMEOUT_STEPS: u32 = 4;

/// The outer error is why the server is down. The inner one is its refusal of a command, which some
/// proxies give by hanging up.
pub(super) type Reply<T> = Result<RedisResult<T>, ConnectError>;

/// A socket makes progress only while the runtime that opened it runs, so only that runtime's calls
/// may use it. Once this is dropped, it closes after the last reply.
pub(super) struct Connection {
    pub(super) runtime: Id,
    pub(super) driver: Arc<Driver>,
    queue: Sender<QueuedCommands>,
}

/// A connection shares this with its task.
pub(super) struct Driver {
    endpoint: Endpoint,
    breaker: Arc<Breaker>,
    failure: OnceLock<ConnectError>,
}

struct QueuedCommands {
    bytes: Vec<u8>,
    /// Only the reply to the last of so many commands goes to the caller.
    commands: usize,
    /// The server may be silent this long.
    limit: Duration,
    reply: oneshot::Sender<RedisResult<Value>>,
}

impl Connection {
    /// Makes a connection, which dials when the first request comes.
    pub(super) fn new(endpoint: Endpoint, breaker: Arc<Breaker>) -> Self {
        let (queue, mut requests) = mpsc::channel(MOST_QUEUED);
        let driver = Arc::new(Driver { endpoint, breaker, failure: OnceLock::new() });
        let connection = Self { runtime: Handle::current().id(), driver: driver.clone(), queue };
        // With a budget, the task would wait behind every caller between two small batches.
        tokio::spawn(unconstrained(async move {
            while driver.failure.get().is_none()
                && let Some(first) = requests.recv().await
            {
                driver.drive(first, &mut requests).await;
            }
            // A request that is being queued just now must be dropped too, or its caller would hang.
            requests.close();
            while requests.recv().await.is_some() {}
        }));
        connection
    }

    pub(super) fn is_open(&self) -> bool {
        !self.queue.is_closed() && self.driver.failure.get().is_none()
    }

    pub(super) fn is_full(&self) -> bool {
        self.queue.capacity() == 0
    }

    /// Sends the commands with no other in between, and gives the reply to the last.
    pub(super) async fn send(&self, commands: &[Cmd], limit: Duration) -> Reply<Value> {
        let (mut bytes, (reply, answer)) = (Vec::new(), oneshot::channel());
        commands.iter().for_each(|command| command.write_packed_command(&mut bytes));
        let _ =
            self.queue.send(QueuedCommands { bytes, commands: commands.len(), limit, reply }).await;
        let Driver { failure, endpoint, .. } = &*self.driver;
        let closed = || endpoint.error("the runtime is shutting down");
        answer.await.map_err(|_| failure.get().cloned().unwrap_or_else(closed))
    }
}

impl Driver {
    /// Takes the server down, and lets no new call use the connection: the name may lead to another
    /// server next time, and the password may be new. Any failure after the first is old news.
    pub(super) fn fail(&self, cause: ConnectError) {
        if self.failure.set(cause.clone()).is_ok() {
            self.breaker.open(cause);
        }
    }

    /// Opens a socket, and uses it until it closes.
    async fn drive(&self, first: QueuedCommands, requests: &mut Receiver<QueuedCommands>) {
        let (reader, writer) = match self.open(first.limit).await {
            Ok(socket) => tokio::io::split(socket),
            Err(cause) => return self.fail(cause),
        };
        let (sent, on_the_wire) = mpsc::channel(MOST_ON_THE_WIRE);
        let writing = async {
            self.write(writer, vec![first], requests, sent).await;
            std::future::pending().await
        };
        tokio::select! {
            // Reading goes first, so that nothing is written to a socket that is known to be closed.
            biased;
            () = self.read(reader, on_the_wire) => {}
            () = writing => {}
        }
    }

    /// Dials, logs in and chooses the database.
    async fn open(&self, limit: Duration) -> Result<Box<dyn Socket>, ConnectError> {
        let endpoint = &self.endpoint;
        let auth = within(limit.min(CONNECT_TIMEOUT), endpoint.auth()).await;
        let auth = auth.ok_or_else(|| endpoint.error("the password did not come in time"))??;
        let mut socket = self.wait_for(limit, endpoint.dial()).await??;
        let mut refusal_of = async |command: &Cmd| {
            let exchange = async {
                socket.write_all(&command.get_packed_command()).await?;
                socket.flush().await?;
                parse_redis_value_async(&mut Default::default(), &mut socket).await
            };
            let reply =
                self.wait_for(limit, exchange).await?.map_err(|it| endpoint.refusal(&it))?;
            self.breaker.abandoned_waits.store(0, Relaxed);
            Ok::<_, ConnectError>(reply.extract_error().err())
        };
        // The server's own words are left out, as it may quote the password.
        if let Some(auth) = auth
            && refusal_of(&auth).await?.is_some()
        {
            return Err(endpoint.wrong_login());
        }
        if endpoint.login.database != 0
            && let Some(refusal) = refusal_of(cmd("SELECT").arg(endpoint.login.database)).await?
        {
            return Err(match refusal.code() {
                Some("NOAUTH") => endpoint.wrong_login(),
                _ => endpoint.error("it refused the database number"),
            });
        }
        Ok(socket)
    }

    /// Writes requests in batches, starting with `batch`. If a write fails, the reader finds out why.
    async fn write(
        &self,
        mut writer: impl AsyncWrite + Unpin,
        mut batch: Vec<QueuedCommands>,
        requests: &mut Receiver<QueuedCommands>,
        on_the_wire: Sender<QueuedCommands>,
    ) -> Option<()> {
        let (mut buffer, mut role_is_due) = (Vec::new(), Instant::now());
        while !batch.is_empty() {
            let now = Instant::now();
            for mut request in batch.drain(..).filter(|request| !request.reply.is_closed()) {
                if self.endpoint.checks_role && now >= role_is_due {
                    greeting().write_packed_command(&mut buffer);
                    (request.commands, role_is_due) = (request.commands + 1, now + ROLE_INTERVAL);
                }
                buffer.append(&mut request.bytes);
                on_the_wire.try_send(request).ok()?;
            }
            writer.write_all(&buffer).await.ok()?;
            writer.flush().await.ok()?;
            buffer.clear();
            drop(on_the_wire.reserve().await.ok()?);
            requests.recv_many(&mut batch, on_the_wire.capacity()).await;
        }
        None
    }

    /// Hands each reply to its caller.
    async fn read(
        &self,
        mut reader: impl AsyncRead + Unpin,
        mut on_the_wire: Receiver<QueuedCommands>,
    ) {
        let (mut decoder, mut awaited) = (Default::default(), None);
        loop {
            let mut reply = pin!(parse_redis_value_async(&mut decoder, &mut reader));
            if awaited.is_none() {
                tokio::select! {
                    biased;
                    request = on_the_wire.recv() => awaited = request,
                    // While nobody waits, whatever comes ends the connection, and nothing is lost.
                    _ = &mut reply => {}
                }
            }
            let Some(request) = awaited.take() else { return };
            let reply = match self.wait_for(request.limit, reply).await {
                Ok(Ok(reply)) => reply,
                Ok(Err(error)) => {
                    self.fail(self.endpoint.refusal(&error));
                    return drop(request.reply.send(Err(error)));
                }
                Err(silence) => return self.fail(silence),
            };
            self.breaker.abandoned_waits.store(0, Relaxed);
            if request.commands == 1 {
                let _ = request.reply.send(reply.extract_error());
            } else if says(&reply, "role", "replica") && !says(&reply, "mode", "cluster") {
                // A cluster's replica sends calls on to its primary, but this one would not.
                let cause = "it is a read-only replica, or one whose writes no other sees";
                return self.fail(self.endpoint.error(cause));
            } else {
                awaited = Some(QueuedCommands { commands: request.commands - 1, ..request });
            }
        }
    }

    async fn wait_for<F: Future>(
        &self,
        limit: Duration,
        work: F,
    ) -> Result<F::Output, ConnectError> {
        let wait = ReplyWait { driver: self, began: Instant::now(), limit };
        let answer = within(limit, work).await;
        std::mem::forget(wait);
        answer.ok_or_else(|| self.endpoint.silence(limit))
    }
}

/// This is dropped only if its runtime is. Runtimes that each live for less than the limit thus find
/// a silence between them.
struct ReplyWait<'a> {
    driver: &'a Driver,
    began: Instant,
    limit: Duration,
}

impl Drop for ReplyWait<'_> {
    fn drop(&mut self) {
        let waited = nanos(self.began.elapsed().min(self.limit / TIMEOUT_STEPS));
        let before = self.driver.breaker.abandoned_waits.fetch_add(waited, Relaxed);
        if before + waited > nanos(self.limit) {
            self.driver.fail(self.driver.endpoint.silence(self.limit));
        }
    }
}

/// Runs the work under a timeout that a stall of this process does not use up. It is counted in
/// steps, each of which begins only once the last has been seen to end.
pub(in crate::redis) async fn within<F: Future>(limit: Duration, work: F) -> Option<F::Output> {
    let mut work = pin!(work);
    for _ in 0..TIMEOUT_STEPS {
        if let Ok(result) = timeout(limit / TIMEOUT_STEPS, &mut work).await {
            return Some(result);
        }
    }
    None
}
