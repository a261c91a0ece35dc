//! A server's address and login, opening a socket to it, and the errors that name it.

use std::fmt::Display;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use redis::io::tcp::socket2::{SockRef, TcpKeepalive};
use redis::{Cmd, ConnectionAddr, RedisError, cmd};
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
    /// A source takes the place of `password`.
    pub(super) password_source: Option<PasswordSource>,
    pub(super) database: i64,
}

#[derive(Clone)]
pub(super) struct Endpoint {
    pub(super) address: ConnectionAddr,
    pub(super) login: Login,
    /// If this is set, the server is asked for its role. Some proxies hang up on the question.
    pub(super) checks_role: bool,
    #[cfg(feature = "redis-tls")]
    pub(super) tls: Option<super::tls::Tls>,
}

impl Endpoint {
    pub(super) fn new(address: ConnectionAddr, login: Login) -> Self {
        Self {
            address,
            login,
            checks_role: false,
            #[cfg(feature = "redis-tls")]
            tls: None,
        }
    }

    /// Gives the same login at an address that this server gave. It leaves the host out if that is
    /// its own.
    pub(super) fn moved_to(&self, host: &str, port: u16) -> Self {
        let host = match &self.address {
            ConnectionAddr::Tcp(own, _) if host.is_empty() => own,
            _ => host,
        };
        Self { address: ConnectionAddr::Tcp(host.to_owned(), port), ..self.clone() }
    }

    /// Says where a `MOVED` or an `ASK` points.
    pub(super) fn redirected_by(&self, refusal: &RedisError) -> Option<Self> {
        let (host, port) = refusal.redirect_node()?.0.rsplit_once(':')?;
        Some(Self { checks_role: false, ..self.moved_to(host, port.parse().ok()?) })
    }

    pub(super) async fn dial(&self) -> Result<Box<dyn Socket>, ConnectError> {
        // Only a failed TLS handshake is of the kind `Other`.
        let name =
            |it: io::Error| self.error(&it).unreachable_if(it.kind() != io::ErrorKind::Other);
        self.open_socket().await.map_err(name)
    }

    async fn open_socket(&self) -> io::Result<Box<dyn Socket>> {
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

    /// Gives the command that logs in, if one is needed.
    pub(super) async fn auth(&self) -> Result<Option<Cmd>, ConnectError> {
        let Login { user, password, password_source, .. } = &self.login;
        let password = match password_source {
            Some(source) => Some(
                source().await.map_err(|it| self.error(format!("there is no password: {it}")))?,
            ),
            None => password.clone(),
        };
        let is_needed = user.is_some() || password.is_some();
        Ok(is_needed.then(|| cmd("AUTH").arg(user).arg(password.unwrap_or_default()).clone()))
    }

    pub(super) fn error(&self, cause: impl Display) -> ConnectError {
        ConnectError::new(format!("Redis at {} cannot be used: {cause}", self.address))
    }

    pub(super) fn silence(&self, limit: Duration) -> ConnectError {
        self.error(format_args!("it gave no answer within {limit:?}")).unreachable_if(true)
    }

    pub(super) fn wrong_login(&self) -> ConnectError {
        self.error("the user name or password is wrong or missing")
    }

    /// Gives the server's own words, after what they mean here.
    pub(super) fn refusal(&self, error: &RedisError) -> ConnectError {
        let (code, detail) = (error.code().unwrap_or_default(), error.detail().unwrap_or_default());
        let meaning = match code {
            // TLS 1.3 refuses a client only after the handshake.
            #[cfg(feature = "redis-tls")]
            "" if error.is_io_error() && self.tls.is_some() => {
                return self.error(format_args!("{error}: it may want another client certificate"));
            }
            "" if error.is_io_error() => return self.error(error).unreachable_if(true),
            "" => return self.error("its answer was unexpected, so it may not be Redis"),
            "NOAUTH" => return self.wrong_login(),
            _ if code == "READONLY" || detail.contains("READONLY") => "it is a read-only replica",
            "NOPERM" => "the user lacks a permission",
            _ => "it refused a call",
        };
        self.error(format_args!("{meaning} ({code} {detail})"))
            .unreachable_if(matches!(code, "LOADING" | "BUSY" | "CLUSTERDOWN" | "TRYAGAIN"))
    }
}

async fn dial_tcp(host: &str, port: u16) -> io::Result<TcpStream> {
    let stream = TcpStream::connect((host, port)).await?;
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    Ok(stream)
}
