//! A rule as it is written, with its defaults.

use std::fmt;
use std::time::Duration;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::cost::Cost;
use super::duration;
use super::key::Key;
use super::one_or_many::{OneOrMany, list};
use super::redacted::Redacted;
use super::rule::{LeaseConfig, Rule, default_algorithm, default_key, default_max_keys};
use crate::limit::Start;
use crate::rules::RulesError;
use crate::{Algorithm, Quota};

/// Formats without field names store these in order, so the order is that of [`Rule`] and is fixed.
#[derive(Deserialize)]
#[serde(rename = "Rule", deny_unknown_fields, expecting = "a rule: a table under `[[rule]]`")]
pub(super) struct WrittenRule {
    name: String,
    path: Option<OneOrMany<String>>,
    method: Option<OneOrMany<String>>,
    tier: Option<OneOrMany<String>>,
    #[serde(default = "default_key")]
    key: OneOrMany<Key>,
    limit: Option<Quota>,
    burst: Option<u64>,
    #[serde(default, deserialize_with = "given")]
    algorithm: Option<Algorithm>,
    #[serde(default, with = "duration")]
    lockout: Duration,
    #[serde(default)]
    cost: Cost,
    #[serde(default = "default_max_keys")]
    max_keys: usize,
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

impl TryFrom<WrittenRule> for Rule {
    type Error = &'static str;

    fn try_from(rule: WrittenRule) -> Result<Self, Self::Error> {
        let limit = match (rule.limit, rule.starting_at) {
            (limit, None) => limit,
            (Some(limit), Some(start)) if limit.start().is_none() => Some(limit.with_start(start)),
            _ => return Err("`starting_at` needs a `limit` that has no start of its own"),
        };
        let algorithm = rule.algorithm.unwrap_or(default_algorithm(limit));
        Ok(Self {
            name: rule.name,
            path: rule.path,
            method: rule.method,
            tier: rule.tier,
            key: rule.key,
            limit,
            burst: rule.burst,
            algorithm,
            lockout: rule.lockout,
            cost: rule.cost,
            max_keys: rule.max_keys,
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

fn given<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Algorithm>, D::Error> {
    Algorithm::deserialize(from).map(Some)
}

/// A rule is saved with its start inside its `limit`, so a binary format has no bytes for this.
fn start<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Start>, D::Error> {
    if from.is_human_readable() {
        from.deserialize_any(TextOrDate).map(Some)
    } else {
        <()>::deserialize(from).map(|()| None)
    }
}

struct TextOrDate;

impl<'de> Visitor<'de> for TextOrDate {
    type Value = Start;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a time such as \"2027-01-01T00:00:00+09:00\"")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Start, E> {
        text.parse().map_err(|expected| E::custom(RulesError::unexpected(text, expected)))
    }

    fn visit_map<A: MapAccess<'de>>(self, date: A) -> Result<Start, A::Error> {
        let date = toml::value::Datetime::deserialize(MapAccessDeserializer::new(date))?;
        self.visit_str(&date.to_string())
    }
}
