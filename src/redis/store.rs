//! The connection, and the settings that its limiters share.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

#[cfg(feature = "redis-tls")]
use super::cluster::Certificates;
use super::cluster::{PasswordSource, Router, SendError, ServerUrl};
use super::error::{ConnectError, KeyError};
use super::outage::Outage;
use super::pending::PendingUpdates;
use super::script::{KeyAnswer, KeyArguments, Operation, ScriptCall};
use super::stats::StoreStats;
use crate::Clock;
use crate::clock::Timeline;
use crate::debug::debug_fields;

const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);

/// A Redis or Valkey server, a cluster, or a primary that sentinels watch. Clones share their
/// connections.
///
/// Calls can come from any tokio runtime that has time and I/O enabled. Each has its own connections.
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
    router: Arc<Router>,
    pub(super) settings: Arc<StoreSettings>,
    pub(super) pending: Arc<PendingUpdates>,
    pub(super) time: Timeline,
}

#[derive(Clone)]
pub(super) struct StoreSettings {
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
    /// of its nodes, with commas between them.
    /// Sentinels are `redis+sentinel://[[USER]:PASSWORD@]HOST[:PORT],.../NAME[/DATABASE]`.
    /// With the feature `redis-tls`, `rediss` in place of `redis` turns on TLS.
    pub fn builder(url: impl Into<String>) -> StoreBuilder {
        let settings = StoreSettings {
            prefix: "millpond".into(),
            outage: Outage::default(),
            processes: 1,
            clock: None,
            timeout: Duration::from_millis(250),
        };
        StoreBuilder {
            url: url.into(),
            password_source: None,
            settings,
            #[cfg(feature = "redis-tls")]
            certificates: Certificates::default(),
        }
    }

    /// Why the server, or a node or slot of the cluster, cannot be used. `None` if all can.
    /// It never waits. During an outage it starts a probe if one is due, as a decision does.
    pub fn outage_cause(&self) -> Option<ConnectError> {
        self.router.outage_causes().into_iter().next()
    }

    /// This store's counts since it connected. It probes as
    /// [`outage_cause`](Self::outage_cause) does.
    pub fn stats(&self) -> StoreStats {
        let counts = &self.router.counts;
        StoreStats {
            calls: counts.calls.load(Relaxed),
            failures: counts.failures.load(Relaxed),
            fallbacks: counts.fallbacks.load(Relaxed),
            overloads: counts.overloads.load(Relaxed),
            outages: counts.outages.load(Relaxed),
            ongoing_outages: self.router.outage_causes().len() as u64,
        }
    }

    /// Unix time on the store's clock.
    #[cfg(feature = "rules")]
    pub(crate) fn now(&self) -> Duration {
        self.time.unix(self.time.now())
    }

    pub(super) fn count_fallback(&self) {
        self.router.counts.fallbacks.fetch_add(1, Relaxed);
    }

    /// Keys can be decided in one call if this is the same for them.
    pub(super) fn location(&self, redis_key: &str) -> impl PartialEq + use<> {
        (Arc::as_ptr(&self.router).addr(), self.router.slot(redis_key))
    }

    /// Gives an answer for each key. A decision first waits for this process's updates of its keys.
    /// A test's clock is read at once, even if the call is made later.
    pub(super) fn call(
        &self,
        operation: Operation,
        keys: Vec<KeyArguments>,
    ) -> impl Future<Output = Result<Result<Vec<KeyAnswer>, SendError>, KeyError>> + use<> {
        let time = self.settings.clock.as_ref().map(|clock| clock.now().as_micros() as u64);
        let call = ScriptCall { operation, time, keys };
        let Self { router, pending, time: timeline, .. } = self.clone();
        async move {
            for arguments in call.keys.iter().filter(|_| operation.is_decision()) {
                pending.wait(arguments.key).await;
            }
            let changes: Vec<_> = call.keys.iter().map(|it| pending.changes(it.key)).collect();
            let sent = timeline.now();
            let (reply, received) = (router.send(&call).await, timeline.now());
            if let Ok(&[position]) = reply.as_deref() {
                return Err(KeyError::foreign(call.keys[position as usize].redis_key.clone()));
            }
            let answer = |(numbers, changes)| KeyAnswer::new(numbers, sent, received, changes);
            Ok(reply
                .map(|all| all.as_chunks().0.iter().copied().zip(changes).map(answer).collect()))
        }
    }
}

debug_fields!(Store, |it| { prefix: it.settings.prefix });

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
    password_source: Option<PasswordSource>,
    #[cfg(feature = "redis-tls")]
    certificates: Certificates,
    settings: StoreSettings,
}

impl StoreBuilder {
    /// What every key's name starts with. The default is `millpond`. One in braces, such as
    /// `{shop}`, puts all keys in one slot of a cluster.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.settings.prefix = prefix.into();
        self
    }

    /// How long Redis may be silent before the [`Outage`] policy answers. The default is 250 ms.
    /// While Redis answers, a decision waits behind this process's others for up to four times as
    /// long, and is then denied.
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

    /// Asks `source` for the password whenever a connection is opened, as tokens that expire need.
    /// It takes the place of the URL's password. It must answer within 2 s, and within the
    /// [`timeout`](Self::timeout) to cause no outage, so keep a token ready.
    ///
    /// ```no_run
    /// # async fn example() -> Result<(), millpond::redis::ConnectError> {
    /// let store = millpond::redis::Store::builder("redis://limits@127.0.0.1")
    ///     .password_from(|| async { std::fs::read_to_string("/run/secrets/redis") })
    ///     .connect()
    ///     .await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn password_from<F, E>(mut self, source: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: fmt::Display,
    {
        self.password_source = Some(Arc::new(move || {
            let password = source();
            Box::pin(async { password.await.map_err(|error| error.to_string()) })
        }));
        self
    }

    /// For tests: sends this clock's time, in whole microseconds, in place of the server's. Keys
    /// still expire by the server's clock, an hour later than they need to.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.settings.clock = Some(Arc::new(clock));
        self
    }

    /// Trusts the certificates in these contents of a PEM file, in place of the system's.
    #[cfg(feature = "redis-tls")]
    pub fn ca_certificate(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.certificates.authority = Some(pem.into());
        self
    }

    /// Shows servers this certificate chain. It and its private key are the contents of PEM files.
    #[cfg(feature = "redis-tls")]
    pub fn client_certificate(
        mut self,
        chain: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Self {
        self.certificates.client = Some((chain.into(), key.into()));
        self
    }

    /// Connects, finds out whether the server is part of a cluster, and tries the script.
    ///
    /// # Errors
    /// If a setting or the URL is wrong, the server is a replica, the user lacks a permission, or
    /// the server refuses or gives no answer within 2 s.
    pub async fn connect(self) -> Result<Store, ConnectError> {
        let store = self.build()?;
        store.router.connect().await?;
        Ok(store)
    }

    /// Gives the store at once, so that a process can start while Redis is down. The first calls
    /// wait for the connection, up to the [`timeout`](Self::timeout). Whatever would make
    /// [`connect`](Self::connect) fail is an outage, and [`Store::outage_cause`] names it.
    ///
    /// # Errors
    /// If a setting or the URL is wrong.
    pub fn connect_lazy(self) -> Result<Store, ConnectError> {
        let store = self.build()?;
        store.router.start_refresh(Duration::ZERO);
        Ok(store)
    }

    fn build(self) -> Result<Store, ConnectError> {
        let settings = self.settings;
        if settings.timeout.is_zero() || settings.timeout > LONGEST_TIMEOUT {
            return Err(ConnectError::new("the timeout must be above zero, and at most an hour"));
        }
        if settings.processes == 0 {
            return Err(ConnectError::new("the fallback share needs at least 1 process"));
        }
        let url = ServerUrl::parse(&self.url, self.password_source)?;
        #[cfg(feature = "redis-tls")]
        let url = url.secured(&self.certificates)?;
        let router = Router::new(url, &settings.prefix, settings.timeout);
        let time = Timeline::start(settings.clock.clone());
        let pending = Arc::new(PendingUpdates::new(settings.timeout));
        Ok(Store { router, pending, settings: Arc::new(settings), time })
    }
}

debug_fields!(StoreBuilder, |it| {
    prefix: it.settings.prefix,
    timeout: it.settings.timeout,
    outage: it.settings.outage,
});
