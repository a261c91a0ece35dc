//! Accepting connections, holding them to their limits, and draining them.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::http::request::Parts;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

/// The most bytes in a request's line and headers. hyper also allows at most 100 headers.
const LONGEST_HEAD: usize = 64 << 10;
/// How long a client has to read one answer and send the whole head of its next request.
const CLIENT_TIME: Duration = Duration::from_secs(10);
/// How long questions that have begun may take, once the server is told to stop.
const DRAIN_TIME: Duration = Duration::from_secs(5);

/// What answers on a port. Bodies of requests are never read.
pub trait Handler: Send + Sync + 'static {
    fn answer(&self, head: &Parts, peer: IpAddr) -> impl Future<Output = Response<String>> + Send;
}

pub fn respond(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn plain(status: StatusCode, line: impl std::fmt::Display) -> Response<String> {
    respond(status, "text/plain; charset=utf-8", format!("{line}\n"))
}

/// The usual soft limit of 1,024 open files is below the limit on connections.
pub fn allow_many_files() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}

pub struct Port {
    listener: TcpListener,
    most_connections: u32,
}

impl Port {
    /// Connections beyond `most_connections` wait in the kernel's queue, which holds as many.
    pub fn bind(address: SocketAddr, most_connections: u32) -> Result<Self> {
        let listen = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.set_nodelay(true)?;
            socket.bind(address)?;
            socket.listen(most_connections)
        };
        let listener = listen().with_context(|| format!("cannot listen on {address}"))?;
        Ok(Self { listener, most_connections })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Answers until `stop` changes, and returns when the connections have drained.
    pub async fn serve(self, handler: impl Handler, mut stop: watch::Receiver<bool>) {
        let Self { listener, most_connections } = self;
        let (handler, stop_each) = (Arc::new(handler), stop.clone());
        let places = Arc::new(Semaphore::new(most_connections as usize));
        let accepting = async {
            while let Ok(place) = places.clone().acquire_owned().await {
                let (stream, peer) = accept(&listener).await;
                let connection = converse(stream, peer.ip(), handler.clone(), stop_each.clone());
                tokio::spawn(async move { (connection.await, drop(place)) });
            }
        };
        tokio::select! {
            () = accepting => {}
            _ = stop.changed() => {}
        }
        drop(listener);
        if timeout(DRAIN_TIME, places.acquire_many(most_connections)).await.is_err() {
            tracing::warn!("closing the connections that are still busy after {DRAIN_TIME:?}");
        }
    }
}

async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(connection) => return connection,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::error!("cannot accept a connection: {error}");
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn converse(
    stream: TcpStream,
    peer: IpAddr,
    handler: Arc<impl Handler>,
    mut stop: watch::Receiver<bool>,
) {
    let (handler, turn) = (&*handler, &ClientTurn::new());
    let service = service_fn(|request: Request<_>| async move {
        turn.end();
        let response = handler.answer(&request.into_parts().0, peer).await;
        turn.begin();
        Ok::<_, Infallible>(response)
    });
    let mut http = http1::Builder::new();
    http.max_header_size(LONGEST_HEAD)
        .max_buf_size(2 * LONGEST_HEAD)
        .header_read_timeout(None)
        .half_close(true)
        .writev(false);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
    // hyper answers a malformed request itself, and a broken connection is no news.
    tokio::select! {
        biased;
        _ = connection.as_mut() => {}
        () = turn.overrun() => {}
        _ = stop.changed() => {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}

/// Times how long a connection waits for its client. Unlike hyper's timeout on reading headers,
/// it also catches a client that never reads, and it sets no timer for each request.
struct ClientTurn {
    opened: Instant,
    /// Milliseconds from `opened` until the turn began, or [`Self::NONE`] during the server's.
    began: AtomicU64,
}

impl ClientTurn {
    const NONE: u64 = u64::MAX;

    fn new() -> Self {
        Self { opened: Instant::now(), began: AtomicU64::new(0) }
    }

    fn begin(&self) {
        self.began.store(self.opened.elapsed().as_millis() as u64, Relaxed);
    }

    fn end(&self) {
        self.began.store(Self::NONE, Relaxed);
    }

    /// Returns once a turn has lasted [`CLIENT_TIME`].
    async fn overrun(&self) {
        loop {
            let began = match self.began.load(Relaxed) {
                Self::NONE => Instant::now(),
                millis => self.opened + Duration::from_millis(millis),
            };
            if began.elapsed() >= CLIENT_TIME {
                return;
            }
            sleep_until(began + CLIENT_TIME).await;
        }
    }
}
