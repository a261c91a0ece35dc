//! The command line.

use std::net::{AddrParseError, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, ValueEnum, value_parser};
use hyper::header::HeaderName;
use millpond::redis::{ConnectError, Outage, Store, StoreBuilder};

/// Answers nginx's auth_request, Traefik's forwardAuth or Caddy's forward_auth from a rules file.
#[derive(Parser)]
#[command(version)]
pub struct Options {
    /// The rules file, which is reloaded when it changes and on SIGHUP.
    #[arg(long, value_name = "FILE")]
    pub rules: PathBuf,
    /// Where proxies ask. A port alone is on loopback, and port 0 picks a free one.
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8429", value_parser = address)]
    pub listen: SocketAddr,
    /// Whose headers describe each request. Without it, the request itself is judged.
    #[arg(long, value_enum)]
    pub proxy: Option<Proxy>,
    /// The header in which the proxy names the user.
    #[arg(long, value_name = "NAME")]
    pub user_header: Option<HeaderName>,
    /// The header in which the proxy names the tier.
    #[arg(long, value_name = "NAME")]
    pub tier_header: Option<HeaderName>,
    /// Where to serve /health, /metrics, /rules, /throttled and /reset.
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    pub admin: Option<SocketAddr>,
    /// The file that holds the admin port's token. Without it, MILLPOND_ADMIN_TOKEN does.
    #[arg(long, value_name = "FILE", requires = "admin")]
    pub admin_token_file: Option<PathBuf>,
    /// Keep debts and lockouts in this file, and start from what it holds.
    #[arg(long, value_name = "FILE", conflicts_with = "redis")]
    pub state: Option<PathBuf>,
    #[command(flatten)]
    pub redis: RedisOptions,
    /// Validate the rules file, print its warnings and exit.
    #[arg(long)]
    pub check: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Proxy {
    Nginx,
    Traefik,
    Caddy,
}

#[derive(Args)]
pub struct RedisOptions {
    /// Share the limits with every server that uses this Redis or Valkey, or its cluster.
    #[arg(long, value_name = "URL", env = "MILLPOND_REDIS_URL", hide_env_values = true)]
    redis: Option<String>,
    /// What answers while Redis cannot.
    #[arg(long, value_name = "POLICY", value_enum, default_value = "local", requires = "redis")]
    on_outage: OutagePolicy,
    /// During an outage, admit one part in this many of each limit.
    #[arg(long, value_name = "SERVERS", default_value_t = 1, requires = "redis")]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    fallback_share: u64,
    /// How long Redis may be silent before that is an outage.
    #[arg(long, value_name = "TIME", default_value = "250ms", requires = "redis")]
    #[arg(value_parser = humantime::parse_duration)]
    redis_timeout: Duration,
}

#[derive(Clone, Copy, ValueEnum)]
enum OutagePolicy {
    Local,
    Allow,
    Deny,
}

impl RedisOptions {
    pub fn builder(&self) -> Option<StoreBuilder> {
        let outage = match self.on_outage {
            OutagePolicy::Local => Outage::Local,
            OutagePolicy::Allow => Outage::Allow,
            OutagePolicy::Deny => Outage::Deny,
        };
        let builder = Store::builder(self.redis.as_ref()?).on_outage(outage);
        Some(builder.fallback_share(self.fallback_share).timeout(self.redis_timeout))
    }

    /// A Redis that is down may come back, so the server starts without it. One that refuses us
    /// will go on refusing.
    pub async fn connect(&self) -> Result<Option<Store>, ConnectError> {
        let Some(builder) = self.builder() else { return Ok(None) };
        match builder.clone().connect().await {
            Err(error) if error.is_unreachable() => {
                tracing::warn!("starting under the outage policy: {error}");
                builder.connect_lazy().map(Some)
            }
            connected => connected.map(Some),
        }
    }
}

fn address(text: &str) -> Result<SocketAddr, AddrParseError> {
    match text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>() {
        Ok(port) => Ok((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => text.parse(),
    }
}
