//! A rule as it is written, with its defaults.

use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use toml::Value;

use super::cost::Cost;
use super::duration;
use super::key::Key;
use super::one_or_many::{OneOrMany, list};
use super::redacted::Redacted;
use super::rule::{LeaseConfig, Rule};
use crate::limit::Start;
use crate::rules::RulesError;
use crate::{Algorithm, Quota};

/// Formats without field names store these in order, so the order is that of [`Rule`] and is fixed.
#[derive(Default, Deserialize)]
#[serde(rename = "Rule", deny_unknown_fields, expecting = "a rule: a table under `[[rule]]`")]
pub(super) struct WrittenRule {
    name: String,
    path: Option<OneOrMany<String>>,
    method: Option<OneOrMany<String>>,
    tier: Option<OneOrMany<String>>,
    #[serde(default, deserialize_with = "given")]
    key: Option<OneOrMany<Key>>,
    limit: Option<Quota>,
    burst: Option<u64>,
    #[serde(default, deserialize_with = "given")]
    algorithm: Option<Algorithm>,
    #[serde(default, with = "duration")]
    lockout: Duration,
    #[serde(default)]
    cost: Cost,
    #[serde(default, deserialize_with = "given")]
    max_keys: Option<usize>,
    #[serde(default)]
    shadow: bool,
    #[serde(default, deserialize_with = "list")]
    exempt: Vec<Redacted>,
    lease: Option<LeaseConfig>,
    #[serde(default)]
    except: OneOrMany<String>,
    #[serde(default)]
    when: OneOrMany<Redacted>,
    when_any: Option<OneOrMany<Redacted>>,
    #[serde(default)]
    unless: OneOrMany<Redacted>,
    count_status: Option<OneOrMany<u16>>,
    in_flight: Option<u64>,
    #[serde(default, deserialize_with = "start")]
    starting_at: Option<Start>,
}

impl WrittenRule {
    pub(super) fn with_defaults(name: String, limit: Option<Quota>) -> Rule {
        Self { name, limit, ..Self::default() }.try_into().expect("it has no `starting_at`")
    }
}

impl TryFrom<WrittenRule> for Rule {
    type Error = &'static str;

    fn try_from(rule: WrittenRule) -> Result<Self, Self::Error> {
        let limit = match (rule.limit, rule.starting_at) {
            (limit, None) => limit,
            (Some(limit), Some(start)) if limit.start().is_none() => Some(limit.with_start(start)),
            _ => return Err("`starting_at` needs a `limit` that has no start of its own"),
        };
        let is_aligned = limit.is_some_and(|limit| limit.needs_fixed_window());
        let algorithm = if is_aligned { Algorithm::FixedWindow } else { Algorithm::default() };
        Ok(Self {
            name: rule.name,
            path: rule.path,
            method: rule.method,
            tier: rule.tier,
            key: rule.key.unwrap_or_else(|| Key::Ip.into()),
            limit,
            burst: rule.burst,
            algorithm: rule.algorithm.unwrap_or(algorithm),
            lockout: rule.lockout,
            cost: rule.cost,
            max_keys: rule.max_keys.unwrap_or(100_000),
            shadow: rule.shadow,
            exempt: rule.exempt,
            lease: rule.lease,
            except: rule.except,
            when: rule.when,
            when_any: rule.when_any,
            unless: rule.unless,
            count_status: rule.count_status,
            in_flight: rule.in_flight,
        })
    }
}

/// Reads a field that may be left out, but is always saved, and not as an `Option`.
fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

/// A rule is saved with its start inside its `limit`, so a binary format has no bytes for this.
fn start<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Start>, D::Error> {
    if !from.is_human_readable() {
        return <()>::deserialize(from).map(|()| None);
    }
    let text = match Value::deserialize(from)? {
        Value::String(text) => text,
        Value::Datetime(date) => date.to_string(),
        other => {
            let expected = "a time such as \"2027-01-01T00:00:00+09:00\"";
            return Err(Error::custom(RulesError::unexpected(&other.to_string(), expected)));
        }
    };
    text.parse()
        .map(Some)
        .map_err(|expected| Error::custom(RulesError::unexpected(&text, expected)))
}
