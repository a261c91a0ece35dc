//! A server's address and login, and opening a socket to it.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use redis::io::tcp::socket2::{SockRef, TcpKeepalive};
use redis::{Cmd, ConnectionAddr, cmd};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use crate::redis::error::ConnectError;

/// An idle connection sends a packet this often, so that a NAT or a load balancer keeps it.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// Gives the present password, or why there is none.
pub(in crate::redis) type PasswordSource =
    Arc<dyn Fn() -> Pin<Box<dyn Future<Output = Result<String, String>> + Send>> + Send + Sync>;

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Socket for S {}

#[derive(Clone, Default)]
pub(super) struct Login {
    pub(super) user: Option<String>,
    pub(super) password: Option<String>,
    /// It takes the place of `password`.
    pub(super) password_source: Option<PasswordSource>,
    pub(super) database: i64,
}

#[derive(Clone)]
pub(super) struct Endpoint {
    pub(super) address: ConnectionAddr,
    pub(super) login: Login,
    #[cfg(feature = "redis-tls")]
    pub(super) tls: Option<super::tls::Tls>,
}

impl Endpoint {
    pub(super) fn new(address: ConnectionAddr, login: Login) -> Self {
        Self {
            address,
            login,
            #[cfg(feature = "redis-tls")]
            tls: None,
        }
    }

    /// The same login at an address that this server gave. It leaves the host out if that is its own.
    pub(super) fn moved_to(&self, host: &str, port: u16) -> Self {
        let host = match &self.address {
            ConnectionAddr::Tcp(own, _) if host.is_empty() => own,
            _ => host,
        };
        Self { address: ConnectionAddr::Tcp(host.to_owned(), port), ..self.clone() }
    }

    pub(super) fn is_tls(&self) -> bool {
        #[cfg(feature = "redis-tls")]
        if self.tls.is_some() {
            return true;
        }
        false
    }

    pub(super) async fn dial(&self) -> io::Result<Box<dyn Socket>> {
        match &self.address {
            ConnectionAddr::Tcp(host, port) => {
                let dial = || dial_tcp(host, *port);
                #[cfg(feature = "redis-tls")]
                if let Some(tls) = &self.tls {
                    return Ok(Box::new(tls.connect(host, dial).await?));
                }
                Ok(Box::new(dial().await?))
            }
            #[cfg(unix)]
            ConnectionAddr::Unix(path) => {
                Ok(Box::new(tokio::net::UnixStream::connect(path).await?))
            }
            _ => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    /// The command that logs in, if one is needed.
    pub(super) async fn auth(&self) -> Result<Option<Cmd>, ConnectError> {
        let Login { user, password, password_source, .. } = &self.login;
        let password = match password_source {
            Some(source) => Some(source().await.map_err(|error| {
                ConnectError::at(&self.address, format_args!("there is no password: {error}"))
            })?),
            None => password.clone(),
        };
        let is_needed = user.is_some() || password.is_some();
        Ok(is_needed.then(|| cmd("AUTH").arg(user).arg(password.unwrap_or_default()).clone()))
    }
}

async fn dial_tcp(host: &str, port: u16) -> io::Result<TcpStream> {
    let stream = TcpStream::connect((host, port)).await?;
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    Ok(stream)
}
