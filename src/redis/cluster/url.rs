//! What a URL names. No error quotes it, as it may hold a password in any place.

use redis::{ConnectionAddr, IntoConnectionInfo};

use super::endpoint::{Endpoint, Login, PasswordSource};
use crate::redis::error::ConnectError;

const FORM: &str = "redis://[[USER]:PASSWORD@]HOST[:PORT][,HOST[:PORT]...][/DATABASE]";
const SENTINEL_FORM: &str = "redis+sentinel://[[USER]:PASSWORD@]HOST[:PORT][,HOST[:PORT]...]/NAME\
                             [/DATABASE][?sentinel_user=USER&sentinel_password=PASSWORD]";
/// This is the advice when no part of the URL is safe to show.
const ENCODE: &str = "percent-encode any / ? # or @ in a password";
const SENTINEL_PORT: u16 = 26379;

pub(in crate::redis) struct ServerUrl {
    /// These are the server, a cluster's seeds, or the sentinels.
    pub(super) hosts: Vec<Endpoint>,
    /// Under sentinels, this is their name for the primary, and the login there.
    pub(super) primary: Option<(String, Login)>,
    is_tls: bool,
}

impl ServerUrl {
    pub(in crate::redis) fn parse(
        text: &str,
        password_source: Option<PasswordSource>,
    ) -> Result<Self, ConnectError> {
        let (scheme, rest) = text.trim().split_once(':').unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        let (scheme, has_sentinels) =
            scheme.strip_suffix("+sentinel").map_or((&*scheme, false), |scheme| (scheme, true));
        let login = Login { password_source, ..Login::default() };
        let form = if has_sentinels { SENTINEL_FORM } else { FORM };
        let url = Self::parse_parts(scheme, rest, has_sentinels, login).map_err(|advice| {
            ConnectError::new(format!("the Redis URL is wrong: expected {form}; {advice}"))
        })?;
        if url.is_tls && !cfg!(feature = "redis-tls") {
            return Err(ConnectError::new("a rediss URL needs the feature `redis-tls`"));
        }
        Ok(url)
    }

    /// The error is advice on mending the URL.
    fn parse_parts(
        scheme: &str,
        rest: &str,
        has_sentinels: bool,
        mut login: Login,
    ) -> Result<Self, String> {
        let is_tls = matches!(scheme, "rediss" | "valkeys");
        let (scheme, is_unix) = (if is_tls { "redis" } else { scheme }, scheme.ends_with("unix"));
        let rest = rest.strip_prefix("//").unwrap_or(rest);
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (user_info, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        // Part of such a password would be taken for the host, and be sent out and shown.
        if tail.contains('@') && !is_unix {
            return Err(ENCODE.into());
        }

        let parse = |host: &str| {
            redis::parse_redis_url(&format!("{scheme}://{user_info}{}{tail}", host.trim()))
        };
        let urls: Vec<_> = hosts.split(',').map(parse).collect::<Option<_>>().ok_or(ENCODE)?;
        if let Some(fragment) = urls[0].fragment() {
            return Err(unknown('#', fragment));
        }
        let path = if is_unix { "" } else { urls[0].path().trim_matches('/') };
        let (name, database) =
            if has_sentinels { path.split_once('/').unwrap_or((path, "")) } else { ("", path) };
        let mut databases: Vec<_> = [database.to_owned()].into();
        let mut at_sentinels = Login::default();
        for (option, value) in urls[0].query_pairs().into_owned() {
            match &*option {
                "db" => databases.push(value),
                "user" if is_unix => login.user = Some(value),
                "pass" if is_unix => login.password = Some(value),
                "sentinel_user" if has_sentinels => at_sentinels.user = Some(value),
                "sentinel_password" if has_sentinels => at_sentinels.password = Some(value),
                _ => return Err(unknown('?', &option)),
            }
        }
        databases.retain(|database| !database.is_empty());
        login.database = match &databases[..] {
            [] => 0,
            [only] => only.parse::<u32>().map_err(|_| ENCODE)?.into(),
            _ => return Err("it names the database twice".into()),
        };
        if has_sentinels && name.is_empty() {
            return Err("it lacks the primary's NAME".into());
        }

        let (name, mut addresses) = (name.to_owned(), Vec::<ConnectionAddr>::new());
        for mut url in urls {
            url.set_query(None);
            if !is_unix {
                url.set_path("");
            }
            if has_sentinels {
                url.set_port(url.port().or(Some(SENTINEL_PORT))).map_err(|()| ENCODE)?;
            }
            let info = url.into_connection_info().map_err(|_| ENCODE)?;
            let settings = info.redis_settings();
            login.user = settings.username().map(str::to_owned).or(login.user);
            login.password = settings.password().map(str::to_owned).or(login.password);
            addresses.push(info.addr().clone());
        }
        let (login, primary) =
            if has_sentinels { (at_sentinels, Some((name, login))) } else { (login, None) };
        let endpoint = |address| Endpoint::new(address, login.clone());
        Ok(Self { hosts: addresses.into_iter().map(endpoint).collect(), primary, is_tls })
    }

    #[cfg(feature = "redis-tls")]
    pub(in crate::redis) fn secured(
        mut self,
        certificates: &super::tls::Certificates,
    ) -> Result<Self, ConnectError> {
        if self.is_tls {
            let connector = certificates.connector()?;
            for endpoint in &mut self.hosts {
                if let ConnectionAddr::Tcp(host, _) = &endpoint.address {
                    let (connector, host_in_url) = (connector.clone(), host.clone());
                    endpoint.tls = Some(super::tls::Tls { connector, host_in_url });
                }
            }
        } else if !certificates.is_empty() {
            return Err(ConnectError::new("certificates need a URL that starts with rediss"));
        }
        Ok(self)
    }
}

/// Only a plain word is shown, as anything else may be a secret that was put in the wrong place.
fn unknown(mark: char, name: &str) -> String {
    let is_word = name.len() <= 32 && name.chars().all(|it| it.is_ascii_alphabetic() || it == '_');
    let shown = if is_word { name } else { "..." };
    let is_about_tls = ["ssl", "tls", "insecure"].iter().any(|it| name.to_lowercase().contains(it));
    let advice =
        if is_about_tls { "; for TLS, which is always verified, write rediss" } else { "" };
    format!("`{mark}{shown}` is not supported{advice}")
}
