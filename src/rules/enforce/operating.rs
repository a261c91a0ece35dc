//! Listing the clients that are denied, and forgiving them.

use std::cmp::Reverse;
use std::time::Duration;

use super::reload::RulesVersion;
use crate::rules::CheckError;
use crate::rules::matching::{Client, ClientKey, is_spelled, spelled};

/// A client that a rule is denying now.
///
/// ```
/// use millpond::Quota;
/// use millpond::rules::{Key, Request, Rule, RuleLimiter, RuleSet};
///
/// let rules = RuleLimiter::new(RuleSet::new().rule(Rule::new("api", Quota::per_day(1)).key(Key::User)))?;
/// assert!(rules.check(&Request::new("GET", "/").user("acme"))?.is_allowed());
///
/// let throttled = &rules.throttled()[0];
/// assert_eq!((throttled.rule(), throttled.client()), ("api", "user:acme"));
/// assert_eq!(rules.reset_client(throttled.client())?, ["api"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Throttled {
    rule: String,
    client: String,
    retry_after: Option<Duration>,
    is_locked_out: bool,
}

impl Throttled {
    /// The rule's name.
    pub fn rule(&self) -> &str {
        &self.rule
    }

    /// Who it is, as `reset_client` takes it: `192.0.2.7`, `user:acme` or `global`. A value from a
    /// header, a query or a cookie is shown as its digest. It is one line of printable text.
    pub fn client(&self) -> &str {
        &self.client
    }

    /// The time until its next request would pass. `None` if that is never, as under a quota of 0.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// Whether it is serving a lockout.
    pub fn is_locked_out(&self) -> bool {
        self.is_locked_out
    }
}

impl RulesVersion {
    pub(super) fn throttled(&self) -> Vec<Throttled> {
        let mut list = Vec::new();
        for (index, active) in self.rules.iter().enumerate() {
            let Some(rate) = active.rate().filter(|_| !active.rule.shadow) else { continue };
            let cost = active.rule.cost.or_one();
            let denied = rate.debtors(cost).into_iter().filter(|(_, it)| !it.is_allowed());
            list.extend(denied.map(|(key, denial)| Throttled {
                rule: active.rule.name.clone(),
                client: spelled(&key, self.matcher.key_parts(index)),
                retry_after: denial.retry_after(),
                is_locked_out: denial.is_locked_out(),
            }));
        }
        let wait = |it: &Throttled| Reverse(it.retry_after.unwrap_or(Duration::MAX));
        list.sort_by(|a, b| (wait(a), &a.client).cmp(&(wait(b), &b.client)));
        list
    }

    pub(super) async fn reset_client(&self, text: &str) -> Result<Vec<String>, CheckError> {
        let (client, mut budgets) = (Client::parse(text), Vec::new());
        for (index, active) in self.rules.iter().enumerate() {
            let (Some(rate), parts) = (active.rate(), self.matcher.key_parts(index)) else {
                continue;
            };
            let mut only =
                client.as_ref().and_then(|it| it.only_key(parts, self.matcher.ipv6_prefix));
            only.iter_mut().for_each(|key| self.backend.store_as(key));
            // A network, a part of a longer key and a digest can only be searched for.
            let is_wanted = |key: &ClientKey| {
                client.as_ref().is_some_and(|client| client.is_in(key, parts))
                    || spelled(key, parts) == text.trim()
            };
            let known = rate.debtors(1).into_iter().map(|(key, _)| key);
            let others = known.filter(|key| Some(*key) != only && is_wanted(key));
            budgets.extend(only.into_iter().chain(others).map(|key| (index, key)));
        }
        if client.is_none() && budgets.is_empty() && !is_spelled(text) {
            return Err(CheckError::UnknownClient);
        }
        self.reset(budgets).await
    }

    /// Resets budgets, which are in the order of their rules. Gives the rules under which any owed.
    pub(super) async fn reset(
        &self,
        budgets: Vec<(usize, ClientKey)>,
    ) -> Result<Vec<String>, CheckError> {
        let mut names = Vec::new();
        for (rule, key) in budgets {
            let active = &self.rules[rule];
            if let Some(counted) = active.counted(None) {
                counted.reset(&key).await?;
            }
            if let Some(rate) = active.rate()
                && rate.reset(&key).await?
            {
                names.push(active.rule.name.clone());
            }
        }
        names.dedup();
        Ok(names)
    }
}
