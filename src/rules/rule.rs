//! One rule, as plain data.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::exempt::Exemption;
use super::{Key, RulesError};
use crate::limit::algorithm::Plan;
use crate::{Algorithm, Quota};

const LONGEST_NAME: usize = 64;

/// A limit, and the requests that it applies to. It is plain data, checked when it is loaded.
///
/// ```
/// use millpond::rules::{Key, Rule};
/// use millpond::{Algorithm, Quota};
/// use std::time::Duration;
///
/// let otp = Rule::new("otp", Quota::new(3, Duration::from_secs(600)))
///     .method("POST")
///     .path("/otp")
///     .key(Key::User)
///     .algorithm(Algorithm::SlidingLog)
///     .lockout(Duration::from_secs(1800));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a rule: a table under `[[rule]]`")]
#[must_use]
pub struct Rule {
    pub(crate) name: String,
    pub(super) path: Option<String>,
    pub(super) method: Option<String>,
    pub(super) tier: Option<String>,
    #[serde(default)]
    pub(super) key: Key,
    limit: Quota,
    burst: Option<u64>,
    #[serde(default)]
    pub(crate) algorithm: Algorithm,
    #[serde(default, with = "duration_text")]
    pub(crate) lockout: Duration,
    #[serde(default = "default_cost")]
    pub(crate) cost: u64,
    #[serde(default = "default_max_keys")]
    pub(crate) max_keys: usize,
    #[serde(default)]
    pub(crate) shadow: bool,
    #[serde(default)]
    pub(super) exempt: Vec<Exemption>,
    pub(super) lease: Option<Lease>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as `{ batch = 100, lifetime = \"1s\" }`")]
pub(super) struct Lease {
    pub(super) batch: u64,
    #[serde(with = "duration_text")]
    pub(super) lifetime: Duration,
}

fn default_cost() -> u64 {
    1
}

fn default_max_keys() -> usize {
    100_000
}

impl Rule {
    /// A token bucket for each address, on every request. The name has up to 64 ASCII letters,
    /// digits, spaces and `-_.:/`.
    pub fn new(name: impl Into<String>, quota: Quota) -> Self {
        Self {
            name: name.into(),
            path: None,
            method: None,
            tier: None,
            key: Key::default(),
            limit: Quota::new(quota.count(), quota.period()),
            burst: quota.has_burst().then(|| quota.burst()),
            algorithm: Algorithm::default(),
            lockout: Duration::ZERO,
            cost: default_cost(),
            max_keys: default_max_keys(),
            shadow: false,
            exempt: Vec::new(),
            lease: None,
        }
    }

    /// Applies only to one path, such as `/otp`, or to a prefix and all below it, such as `/api/*`.
    pub fn path(self, path: impl Into<String>) -> Self {
        Self { path: Some(path.into()), ..self }
    }

    /// Applies only to this method, in any letter case. `GET` covers `HEAD`.
    pub fn method(self, method: impl Into<String>) -> Self {
        Self { method: Some(method.into()), ..self }
    }

    /// Applies only to requests that the application puts in this tier, in any letter case.
    pub fn tier(self, tier: impl Into<String>) -> Self {
        Self { tier: Some(tier.into()), ..self }
    }

    /// Who shares a budget. The default is [`Key::Ip`].
    pub fn key(self, key: Key) -> Self {
        Self { key, ..self }
    }

    /// The default is the token bucket.
    pub fn algorithm(self, algorithm: Algorithm) -> Self {
        Self { algorithm, ..self }
    }

    /// Blocks a key for this long once it goes over.
    pub fn lockout(self, lockout: Duration) -> Self {
        Self { lockout, ..self }
    }

    /// What each request takes. The default is 1.
    pub fn cost(self, cost: u64) -> Self {
        Self { cost, ..self }
    }

    /// How many keys get an entry of their own. The default is 100,000. The rest share budgets, as
    /// [`Overflow`](crate::Overflow) describes.
    pub fn max_keys(self, max_keys: usize) -> Self {
        Self { max_keys, ..self }
    }

    /// With `true`, the rule counts and reports, but lets every request through.
    pub fn shadow(self, shadow: bool) -> Self {
        Self { shadow, ..self }
    }

    /// Exempts a client from this rule, written as for [`RuleSet::exempt`](super::RuleSet::exempt).
    pub fn exempt(mut self, client: impl Into<String>) -> Self {
        self.exempt.push(Exemption(client.into()));
        self
    }

    /// On Redis, lets each process take up to `batch` tokens at once and spend them for up to
    /// `lifetime`. In memory it has no effect.
    pub fn lease(self, batch: u64, lifetime: Duration) -> Self {
        Self { lease: Some(Lease { batch, lifetime }), ..self }
    }

    pub(crate) fn quota(&self) -> Quota {
        self.burst.map_or(self.limit, |burst| self.limit.with_burst(burst))
    }

    /// Names go into header fields as they are, so they hold nothing that would need an escape.
    pub(super) fn check_name(&self) -> Result<(), RulesError> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b" -_.:/".contains(&byte);
        let name = &self.name;
        if name.trim().is_empty() || name.len() > LONGEST_NAME || !name.bytes().all(is_plain) {
            let expected = format!("1 to {LONGEST_NAME} ASCII letters, digits, spaces or `-_.:/`");
            return Err(RulesError::unexpected(name, &expected).in_field("name"));
        }
        Ok(())
    }

    /// Whether a limiter can enforce this rule.
    pub(super) fn check_limit(&self) -> Result<(), RulesError> {
        let refuse = |field, message: &str| Err(RulesError::new(message).in_field(field));
        let plan = |quota, field| {
            Plan::new(quota, self.algorithm, Duration::ZERO)
                .map_err(|error| RulesError::new(error).in_field(field))
        };
        if self.limit.has_burst() && self.burst.is_some() {
            return refuse("burst", "`limit` sets a burst too: expected only one");
        }
        let capacity = match plan(self.quota(), "burst") {
            Ok(plan) => plan.capacity(),
            // The burst is at fault only if the limit works without it.
            Err(error) => return plan(self.limit, "limit").and(Err(error)),
        };
        if self.cost == 0 {
            return refuse("cost", "expected 1 or more");
        }
        if capacity > 0 && self.cost > capacity {
            return refuse("cost", &format!("no request could pass: expected at most {capacity}"));
        }
        if let Some(lease) = self.lease {
            if lease.batch == 0 || lease.lifetime.is_zero() {
                return refuse("lease", "expected a batch and a lifetime above zero");
            }
            if self.algorithm == Algorithm::LeakyBucket || !self.lockout.is_zero() {
                return refuse("lease", "expected none beside a lockout or a leaky_bucket");
            }
        }
        if self.max_keys == 0 {
            return refuse("max_keys", "expected 1 or more");
        }
        Ok(())
    }
}

mod duration_text {
    use std::time::Duration;

    use serde::{Deserializer, Serializer};

    use crate::limit::serde::from_text;
    use crate::rules::RulesError;

    const EXPECTED: &str = "a duration such as \"30min\" or \"1h 30min\"";

    pub(super) fn serialize<S: Serializer>(time: &Duration, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(&humantime::format_duration(*time))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        from_text(from, EXPECTED, |text| {
            humantime::parse_duration(&text.to_lowercase())
                .map_err(|_| RulesError::unexpected(text, EXPECTED))
        })
    }
}
