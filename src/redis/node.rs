//! One server: its connection, and the way back after it fails.
//!
//! A node that fails a call is down. Requests then get the outage policy's answer at once, while
//! one task tries to connect again.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, PushInfo, PushKind};
use tokio::sync::OnceCell;

use super::ConnectError;
use super::script::Call;

/// How long connecting may take, at start and in the background.
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// The time between attempts to connect again.
pub(super) const PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Node {
    info: ConnectionInfo,
    link: ArcSwap<Link>,
}

/// One connection, made when it is first needed, or the reason that there is none.
#[derive(Default)]
pub(super) struct Link {
    connection: OnceCell<MultiplexedConnection>,
    is_closed: Arc<AtomicBool>,
    failure: Option<ConnectError>,
}

impl Link {
    fn down(failure: ConnectError) -> Arc<Self> {
        Arc::new(Self { failure: Some(failure), ..Self::default() })
    }
}

impl Node {
    pub(super) fn new(info: ConnectionInfo) -> Arc<Self> {
        Arc::new(Self { info, link: ArcSwap::default() })
    }

    pub(super) fn address(&self) -> &ConnectionAddr {
        self.info.addr()
    }

    /// Why the node is down, if it is.
    pub(super) fn failure(&self) -> Option<ConnectError> {
        self.link.load().failure.clone()
    }

    /// `None` while the node is down. A connection that the server closed between calls, as on a
    /// restart, is no failure yet: nothing was lost with it, and the next call makes a new one.
    pub(super) fn link(&self) -> Option<Arc<Link>> {
        let mut link = self.link.load_full();
        if link.is_closed.load(Relaxed) {
            self.link.compare_and_swap(&link, Arc::default());
            link = self.link.load_full();
        }
        link.failure.is_none().then_some(link)
    }

    pub(super) async fn connection(
        &self,
        link: &Link,
    ) -> Result<MultiplexedConnection, ConnectError> {
        let connect = || Box::pin(connect(&self.info, Arc::clone(&link.is_closed)));
        link.connection.get_or_try_init(connect).await.cloned()
    }

    /// Takes the node down, unless `link` has been replaced already.
    pub(super) fn fail(self: &Arc<Self>, link: &Arc<Link>, failure: ConnectError) {
        let before = self.link.compare_and_swap(link, Link::down(failure));
        if Arc::ptr_eq(&before, link) {
            tokio::spawn(recover(Arc::downgrade(self)));
        }
    }
}

/// Ends when the node is up again, or is dropped.
async fn recover(node: Weak<Node>) {
    loop {
        tokio::time::sleep(PAUSE).await;
        let Some(node) = node.upgrade() else { return };
        let link = Link::default();
        match node.connection(&link).await {
            Ok(_) => return node.link.store(Arc::new(link)),
            Err(failure) => node.link.store(Link::down(failure)),
        }
    }
}

/// A connection on which the script has been seen to run.
async fn connect(
    info: &ConnectionInfo,
    is_closed: Arc<AtomicBool>,
) -> Result<MultiplexedConnection, ConnectError> {
    let note_closing = move |push: PushInfo| {
        is_closed.fetch_or(push.kind == PushKind::Disconnection, Relaxed);
        Ok::<(), ()>(())
    };
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None)
        .set_push_sender(note_closing);
    let address = info.addr();
    let greet_and_probe = async {
        let client =
            Client::open(info.clone()).map_err(|error| ConnectError::at(address, error))?;
        let greeted = client.get_multiplexed_async_connection_with_config(&config).await;
        let mut connection = greeted.map_err(|error| ConnectError::in_greeting(address, &error))?;
        let probed = Call::PROBE.in_full().exec_async(&mut connection).await;
        probed.map(|()| connection).map_err(|error| ConnectError::at(address, error))
    };
    let timed = tokio::time::timeout(CONNECT_TIMEOUT, greet_and_probe).await;
    timed.unwrap_or_else(|_| Err(no_answer(address, CONNECT_TIMEOUT)))
}

pub(super) fn no_answer(address: &ConnectionAddr, timeout: Duration) -> ConnectError {
    ConnectError::at(address, format_args!("it gave no answer within {timeout:?}"))
}
