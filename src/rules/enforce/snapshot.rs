//! A rule limiter's state, for keeping across a restart.

use std::collections::BTreeMap;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

use super::active::ActiveRule;
use super::backend::Rate;
use super::reload::Versions;
use crate::debug::debug_fields;
use crate::restore::check_version;
use crate::rules::matching::{ClientKey, restored};
use crate::{LimiterSnapshot, RestoreError};

const VERSION: u32 = 1;

/// Every rule's debts and lockouts, in Unix time, for any serde format. It holds addresses and
/// users, but only digests of the keys from headers, queries and cookies.
///
/// ```
/// use millpond::Quota;
/// use millpond::rules::{Key, Request, Rule, RuleLimiter, RuleSet};
///
/// let rules = RuleSet::new().rule(Rule::new("all", Quota::per_day(1)).key(Key::Global));
/// let (before, request) = (RuleLimiter::new(rules.clone())?, Request::new("GET", "/"));
/// assert!(before.check(&request)?.is_allowed());
/// let saved = serde_json::to_string(&before.snapshot())?;
///
/// let after = RuleLimiter::new(rules)?;
/// after.restore(serde_json::from_str(&saved)?)?;
/// assert!(!after.check(&request)?.is_allowed());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a snapshot of a rule limiter")]
pub struct RulesSnapshot {
    #[serde(deserialize_with = "known_version")]
    version: u32,
    rules: BTreeMap<String, LimiterSnapshot<ClientKey>>,
}

fn known_version<'de, D: Deserializer<'de>>(from: D) -> Result<u32, D::Error> {
    check_version("rule limiter", u32::deserialize(from)?, VERSION).map_err(D::Error::custom)
}

impl RulesSnapshot {
    pub(super) fn of(versions: &Versions) -> Self {
        let known = versions.known().into_iter();
        let saved = |active: &ActiveRule| Some(active.rate()?.in_memory()?.snapshot());
        let rules = known.filter_map(|active| Some((active.rule.name.clone(), saved(&active)?)));
        Self { version: VERSION, rules: rules.collect() }
    }

    pub(super) fn add_to(mut self, versions: &Versions) -> Result<(), RestoreError> {
        for (name, saved) in &self.rules {
            saved.check().map_err(|error| RestoreError::new(format!("rule {name:?}: {error}")))?;
        }
        for active in versions.known() {
            let Some(mut saved) = self.rules.remove(&active.rule.name) else { continue };
            saved.keys_mut().for_each(|key| *key = restored(key, &active.rule.key));
            // A request that was in flight got no response, so all that was saved has counted.
            if let Some(Rate::Memory(counted)) = active.counted(None) {
                counted.restore(saved.clone())?;
            }
            if let Some(Rate::Memory(rate)) = active.rate() {
                rate.restore(saved)?;
            }
        }
        Ok(())
    }
}

// Keys stay out of logs.
debug_fields!(RulesSnapshot, |it| { rules: it.rules.keys() });
