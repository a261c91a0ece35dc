//! The connection, and the settings that its limiters share.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use redis::io::tcp::TcpSettings;
use redis::{ConnectionInfo, IntoConnectionInfo, ProtocolVersion};
use tokio::time::Instant;

use super::script::{Answer, Call, Mode, Question, Reply};
use super::servers::Servers;
use super::{ConnectError, KeyError, Outage, SharedLimiterBuilder};
use crate::clock::Timeline;
use crate::{Clock, Quota};

const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);

/// A Redis or Valkey server, or a cluster of them. Clones share their connections.
///
/// It needs a tokio runtime with time and I/O enabled.
///
/// ```no_run
/// use millpond::Quota;
/// use millpond::redis::Store;
///
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let store = Store::connect("redis://:password@127.0.0.1:6379").await?;
/// let logins = store.limiter("login", Quota::per_minute(5)).build()?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Store {
    servers: Arc<Servers>,
    pub(super) settings: Arc<Settings>,
    pub(super) time: Timeline,
}

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) prefix: String,
    pub(super) outage: Outage,
    pub(super) processes: u64,
    pub(super) clock: Option<Arc<dyn Clock>>,
    timeout: Duration,
}

impl Store {
    /// Connects with the default settings.
    ///
    /// # Errors
    /// As for [`StoreBuilder::connect`].
    pub async fn connect(url: impl Into<String>) -> Result<Self, ConnectError> {
        Self::builder(url).connect().await
    }

    /// The URL is `redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]`. For a cluster, it names any
    /// one node.
    pub fn builder(url: impl Into<String>) -> StoreBuilder {
        let settings = Settings {
            prefix: "millpond".into(),
            outage: Outage::default(),
            processes: 1,
            clock: None,
            timeout: Duration::from_millis(250),
        };
        StoreBuilder { url: url.into(), settings }
    }

    /// Starts on a limiter. Every process that uses this name under this prefix shares its limit.
    pub fn limiter(&self, name: impl Into<String>, quota: Quota) -> SharedLimiterBuilder {
        SharedLimiterBuilder::new(self.clone(), name.into(), quota)
    }

    /// Why the server, or a node of the cluster, is held to be down. `None` if none is.
    pub fn outage_cause(&self) -> Option<ConnectError> {
        self.servers.failure()
    }

    /// Keys can be decided in one call if this is the same for them.
    pub(super) fn place(&self, redis_key: &str) -> impl PartialEq + use<> {
        (Arc::as_ptr(&self.servers).addr(), self.servers.slot(redis_key))
    }

    /// For a decision that began at `start`. `None` if Redis cannot answer in time.
    pub(super) async fn ask(
        &self,
        questions: &[Question<'_>],
        mode: Mode,
        start: Instant,
    ) -> Result<Option<Vec<Answer>>, KeyError> {
        let time = self.settings.clock.as_ref().map(|clock| clock.now().as_micros() as u64);
        let call = Call { mode, time, questions };
        match self.servers.send(&call, start + self.servers.timeout).await {
            Some(Reply::Answers(answers)) => Ok(Some(answers)),
            Some(Reply::Foreign(at)) => Err(KeyError::foreign(questions[at].redis_key.clone())),
            None => Ok(None),
        }
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("prefix", &self.settings.prefix).finish_non_exhaustive()
    }
}

/// Sets up a [`Store`].
///
/// ```no_run
/// use millpond::redis::Store;
/// use std::time::Duration;
///
/// # async fn example() -> Result<(), millpond::redis::ConnectError> {
/// let store = Store::builder("redis://127.0.0.1:6379")
///     .prefix("shop")
///     .timeout(Duration::from_millis(50))
///     .fallback_share(8)
///     .connect()
///     .await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct StoreBuilder {
    url: String,
    settings: Settings,
}

impl StoreBuilder {
    /// What every key's name starts with. The default is `millpond`. One in braces, such as
    /// `{shop}`, puts all keys in one slot of a cluster.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.settings.prefix = prefix.into();
        self
    }

    /// How long a decision waits for Redis before the [`Outage`] policy answers. The default is
    /// 250 ms.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// The policy for limiters that set none of their own.
    pub fn on_outage(mut self, outage: Outage) -> Self {
        self.settings.outage = outage;
        self
    }

    /// Under [`Outage::Local`], gives this process one part in `processes` of each count and
    /// burst, rounded up. The default is the whole.
    pub fn fallback_share(mut self, processes: u64) -> Self {
        self.settings.processes = processes;
        self
    }

    /// For tests: sends this clock's time, in whole microseconds, in place of the server's. Keys
    /// still expire by the server's clock, an hour later than they need to.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.settings.clock = Some(Arc::new(clock));
        self
    }

    /// Connects, finds out whether the server is part of a cluster, and tries the script.
    ///
    /// # Errors
    /// If a setting or the URL is wrong, or the server refuses or gives no answer within 2 s.
    pub async fn connect(self) -> Result<Store, ConnectError> {
        let Self { url, settings } = self;
        if settings.timeout.is_zero() || settings.timeout > LONGEST_TIMEOUT {
            return Err(ConnectError::new("the timeout must be above zero, and at most an hour"));
        }
        if settings.processes == 0 {
            return Err(ConnectError::new("the fallback share needs at least 1 process"));
        }
        let servers = Servers::connect(parse_url(&url)?, settings.timeout).await?;
        let time = Timeline::start(settings.clock.clone());
        Ok(Store { servers, settings: Arc::new(settings), time })
    }
}

/// No error quotes the URL, as it may hold a password in any place.
fn parse_url(text: &str) -> Result<ConnectionInfo, ConnectError> {
    const FORM: &str = "expected redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], \
                        with any / ? # or @ in the password percent-encoded";
    let refuse = |cause: &str| ConnectError::new(format!("the Redis URL is wrong: {cause}"));
    let url = redis::parse_redis_url(text).ok_or_else(|| refuse(FORM))?;
    // Part of such a password would be taken for the host, and be sent out and shown.
    let after_host = [Some(url.path()), url.query(), url.fragment()];
    if url.has_host() && after_host.iter().flatten().any(|part| part.contains('@')) {
        return Err(refuse(FORM));
    }
    let is_tls = url.scheme().ends_with("ss") || url.scheme() == "valkeys";
    let info = url.into_connection_info().map_err(|_| {
        let tls = "; TLS also needs a feature of the `redis` crate, such as tokio-rustls-comp";
        refuse(&format!("{FORM}{}", if is_tls { tls } else { "" }))
    })?;
    // Only under RESP3 does a connection report that it has closed.
    let greeting = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
    Ok(info.set_redis_settings(greeting).set_tcp_settings(TcpSettings::default().set_nodelay(true)))
}

impl fmt::Debug for StoreBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { prefix, timeout, outage, .. } = &self.settings;
        f.debug_struct("StoreBuilder")
            .field("prefix", prefix)
            .field("timeout", timeout)
            .field("outage", outage)
            .finish_non_exhaustive()
    }
}
