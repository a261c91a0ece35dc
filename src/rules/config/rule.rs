//! One rule, as plain data.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::cost::Cost;
use super::duration;
use super::key::Key;
use super::one_or_many::OneOrMany;
use super::redacted::Redacted;
use super::written::WrittenRule;
use crate::{Algorithm, Quota};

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
#[serde(try_from = "WrittenRule")]
#[must_use]
pub struct Rule {
    pub(crate) name: String,
    pub(crate) path: Option<OneOrMany<String>>,
    pub(crate) method: Option<OneOrMany<String>>,
    pub(crate) tier: Option<OneOrMany<String>>,
    pub(crate) key: OneOrMany<Key>,
    pub(crate) limit: Option<Quota>,
    pub(crate) burst: Option<u64>,
    pub(crate) algorithm: Algorithm,
    #[serde(serialize_with = "duration::serialize")]
    pub(crate) lockout: Duration,
    pub(crate) cost: Cost,
    pub(crate) max_keys: usize,
    pub(crate) shadow: bool,
    pub(crate) exempt: Vec<Redacted>,
    pub(crate) lease: Option<LeaseConfig>,
    pub(crate) except: OneOrMany<String>,
    pub(crate) when: OneOrMany<Redacted>,
    pub(crate) when_any: Option<OneOrMany<Redacted>>,
    pub(crate) unless: OneOrMany<Redacted>,
    pub(crate) count_status: Option<OneOrMany<u16>>,
    pub(crate) in_flight: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as `{ batch = 100, lifetime = \"1s\" }`")]
pub(crate) struct LeaseConfig {
    pub(crate) batch: u64,
    #[serde(with = "duration")]
    pub(crate) lifetime: Duration,
}

impl Rule {
    /// A limit for each address, on every request. The name has up to 64 ASCII letters, digits,
    /// spaces and `-_.:/`.
    pub fn new(name: impl Into<String>, quota: Quota) -> Self {
        let (limit, burst) = if quota.has_burst() && !quota.needs_fixed_window() {
            (Quota::new(quota.count(), quota.period()), Some(quota.burst()))
        } else {
            (quota, None)
        };
        Self { burst, ..WrittenRule::with_defaults(name.into(), Some(limit)) }
    }

    /// A rule with no rate, only a limit on the requests [in flight](Self::in_flight).
    pub fn concurrency(name: impl Into<String>, in_flight: u64) -> Self {
        WrittenRule::with_defaults(name.into(), None).in_flight(in_flight)
    }

    /// Applies only to a path, such as `/otp` or `/users/{id}`, or to a prefix and all below it,
    /// such as `/api/*`. A method may go first: `POST /otp`. A list of them shares one budget.
    pub fn path(self, path: impl Into<OneOrMany<String>>) -> Self {
        Self { path: Some(path.into()), ..self }
    }

    /// Skips a [path](Self::path), when it is spelled just as it is here.
    pub fn except(mut self, path: impl Into<String>) -> Self {
        self.except.0.push(path.into());
        self
    }

    /// Applies only to this method or these, in any letter case. `GET` covers `HEAD`.
    pub fn method(self, method: impl Into<OneOrMany<String>>) -> Self {
        Self { method: Some(method.into()), ..self }
    }

    /// Applies only to requests that the application puts in this tier or these, in any letter case.
    pub fn tier(self, tier: impl Into<OneOrMany<String>>) -> Self {
        Self { tier: Some(tier.into()), ..self }
    }

    /// Adds a condition that must hold: `user`, `header:NAME`, `query:NAME`, `cookie:NAME` or
    /// `app:NAME`, which is there or, with `=VALUE` after it, has that value.
    pub fn when(mut self, condition: impl Into<String>) -> Self {
        self.when.0.push(Redacted(condition.into()));
        self
    }

    /// Applies only if at least one of these [conditions](Self::when) holds.
    pub fn when_any(self, conditions: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let conditions = conditions.into_iter().map(|condition| Redacted(condition.into()));
        Self { when_any: Some(OneOrMany::of(conditions)), ..self }
    }

    /// Adds a [condition](Self::when) under which the rule is skipped.
    pub fn unless(mut self, condition: impl Into<String>) -> Self {
        self.unless.0.push(Redacted(condition.into()));
        self
    }

    /// Who shares a budget. The default is [`Key::Ip`]. A list has a budget for each combination.
    pub fn key(self, key: impl Into<OneOrMany<Key>>) -> Self {
        Self { key: key.into(), ..self }
    }

    /// The default is the token bucket, or the fixed window for a month or a quota with a start.
    pub fn algorithm(self, algorithm: Algorithm) -> Self {
        Self { algorithm, ..self }
    }

    /// Blocks a key for this long once it goes over.
    pub fn lockout(self, lockout: Duration) -> Self {
        Self { lockout, ..self }
    }

    /// What each request takes. The default is 1.
    pub fn cost(self, cost: u64) -> Self {
        Self { cost: Cost::Fixed(cost), ..self }
    }

    /// Takes the cost that the application supplies, or else 1, and lets it be
    /// [settled](crate::rules::Verdict::settle) afterwards. In a file, `cost = "app"`.
    pub fn app_cost(self) -> Self {
        Self { cost: Cost::App, ..self }
    }

    /// Counts only the requests whose response has one of these statuses. Each is charged first,
    /// and refunded if it has another.
    pub fn count_status(self, statuses: impl IntoIterator<Item = u16>) -> Self {
        Self { count_status: Some(OneOrMany::of(statuses)), ..self }
    }

    /// Lets each key have at most this many requests in flight.
    pub fn in_flight(self, most: u64) -> Self {
        Self { in_flight: Some(most), ..self }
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
        self.exempt.push(Redacted(client.into()));
        self
    }

    /// On Redis, lets each process take up to `batch` tokens at once and spend them for up to
    /// `lifetime`. In memory it has no effect.
    pub fn lease(self, batch: u64, lifetime: Duration) -> Self {
        Self { lease: Some(LeaseConfig { batch, lifetime }), ..self }
    }

    #[inline]
    pub(crate) fn quota(&self) -> Option<Quota> {
        self.limit.map(|limit| self.burst.map_or(limit, |burst| limit.with_burst(burst)))
    }

    /// Says whether the lockout is only for those whose responses were counted. A denial cannot
    /// tell that by itself, as requests are charged before their status is known.
    pub(crate) fn locks_out_by_status(&self) -> bool {
        self.count_status.is_some() && !self.lockout.is_zero()
    }

    /// Gives the lockout that the rule's limiter starts by itself, on any denial.
    pub(crate) fn lockout_on_denial(&self) -> Duration {
        if self.locks_out_by_status() { Duration::ZERO } else { self.lockout }
    }

    /// Says whether what a request is charged may change once it has been served.
    #[inline]
    pub(crate) fn is_settled_later(&self) -> bool {
        self.cost == Cost::App || self.count_status.is_some()
    }
}
