//! All of a server's rules, as plain data.

use std::collections::HashMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::one_or_many::list;
use super::redacted::Redacted;
use super::rule::Rule;
use crate::rules::error::ErrorLocation;

/// The contents of a rules file. It is plain data, checked when it is loaded.
///
/// Through serde it has the file's fields in any format, so it can come from a database.
///
/// ```
/// use millpond::Quota;
/// use millpond::rules::{Rule, RuleSet};
///
/// let in_code = RuleSet::new()
///     .trusted_proxy("10.0.0.0/8")
///     .rule(Rule::new("api", Quota::per_minute(100)).path("/api/*"));
/// let from_json: RuleSet = serde_json::from_str(r#"{
///     "trusted_proxies": ["10.0.0.0/8"],
///     "rule": [{"name": "api", "path": "/api/*", "limit": "100/min"}]
/// }"#)?;
/// assert_eq!(in_code, from_json);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct RuleSet {
    #[serde(deserialize_with = "list")]
    pub(crate) trusted_proxies: Vec<String>,
    pub(crate) forwarding_header: String,
    pub(crate) ipv6_prefix: u8,
    pub(crate) default_tier: Option<String>,
    #[serde(deserialize_with = "list")]
    pub(crate) exempt: Vec<Redacted>,
    #[serde(rename = "rule")]
    pub(crate) rules: Vec<Rule>,
    pub(crate) forwarding_port: bool,
    #[serde(skip)]
    pub(crate) source: SourceLines,
}

/// A set's warnings stand on these lines of its file. It is no part of the set's value.
#[derive(Clone, Debug, Default, Eq)]
pub(crate) struct SourceLines {
    pub(crate) file: Option<PathBuf>,
    pub(crate) lines: HashMap<ErrorLocation, usize>,
}

impl PartialEq for SourceLines {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl RuleSet {
    /// The most rules in a set.
    pub const MAX_RULES: usize = 10_000;

    /// No rules yet: everything passes.
    pub fn new() -> Self {
        Self {
            trusted_proxies: Vec::new(),
            forwarding_header: "X-Forwarded-For".to_owned(),
            ipv6_prefix: 56,
            default_tier: None,
            exempt: Vec::new(),
            rules: Vec::new(),
            forwarding_port: false,
            source: SourceLines::default(),
        }
    }

    /// Adds a rule. Every rule that matches a request applies, all or nothing.
    pub fn rule(mut self, rule: Rule) -> Self {
        self.rules.push(rule);
        self
    }

    /// Believes the forwarding header from this address or network, such as `10.0.0.0/8`.
    pub fn trusted_proxy(mut self, network: impl Into<String>) -> Self {
        self.trusted_proxies.push(network.into());
        self
    }

    /// The one header in which trusted proxies name the client: `X-Forwarded-For` (the default),
    /// `Forwarded`, or any header that holds one address, such as `X-Real-IP`.
    pub fn forwarding_header(self, name: impl Into<String>) -> Self {
        Self { forwarding_header: name.into(), ..self }
    }

    /// With `true`, every address in the forwarding header ends in a port, so `2001:db8::1:443` is
    /// `2001:db8::1`. `CloudFront-Viewer-Address` is always read in that way.
    pub fn forwarding_port(self, is_written: bool) -> Self {
        Self { forwarding_port: is_written, ..self }
    }

    /// IPv6 addresses that share this many leading bits are one client. The default is 56.
    pub fn ipv6_prefix(self, bits: u8) -> Self {
        Self { ipv6_prefix: bits, ..self }
    }

    /// The tier of a request that has none, or one that no rule names. Some rule must name it.
    pub fn default_tier(self, tier: impl Into<String>) -> Self {
        Self { default_tier: Some(tier.into()), ..self }
    }

    /// Exempts a client from every rule: an address, a network, `user:NAME`, `tier:NAME` or
    /// `header:NAME=VALUE`.
    pub fn exempt(mut self, client: impl Into<String>) -> Self {
        self.exempt.push(Redacted(client.into()));
        self
    }
}

impl Default for RuleSet {
    fn default() -> Self {
        Self::new()
    }
}
