//! Whether a rule's name and limits can work.

use std::time::Duration;

use super::cost::Cost;
use super::rule::Rule;
use crate::limit::algorithm::Config;
use crate::rules::RulesError;
use crate::{Algorithm, Quota};

const LONGEST_NAME: usize = 64;

fn refuse(field: &str, message: &str) -> Result<(), RulesError> {
    Err(RulesError::new(message).in_field(field))
}

impl Rule {
    /// Names go into header fields as they are, so they hold nothing that would need an escape.
    pub(crate) fn check_name(&self) -> Result<(), RulesError> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b" -_.:/".contains(&byte);
        let name = &self.name;
        if name.trim().is_empty() || name.len() > LONGEST_NAME || !name.bytes().all(is_plain) {
            let expected = format!("1 to {LONGEST_NAME} ASCII letters, digits, spaces or `-_.:/`");
            return Err(RulesError::unexpected(name, &expected).in_field("name"));
        }
        Ok(())
    }

    /// Says whether limiters can enforce this rule.
    pub(crate) fn check_limits(&self) -> Result<(), RulesError> {
        if self.max_keys == 0 {
            return refuse("max_keys", "expected 1 or more");
        }
        match (self.limit, self.in_flight) {
            (Some(limit), _) => self.check_rate(limit).and_then(|()| self.check_lease()),
            (None, Some(_)) => self.check_has_no_rate_fields(),
            (None, None) => Err(RulesError::new("missing field `limit`, or `in_flight`")),
        }
    }

    fn check_rate(&self, limit: Quota) -> Result<(), RulesError> {
        let capacity = |quota, field| {
            let config = Config::new(quota, self.algorithm, Duration::ZERO);
            config
                .map(|config| config.capacity())
                .map_err(|error| RulesError::new(error).in_field(field))
        };
        if limit.needs_fixed_window() && self.algorithm != Algorithm::FixedWindow {
            let message = "a month or a `starting_at` is a fixed window: expected no other";
            return refuse("algorithm", message);
        }
        if limit.has_burst() && self.burst.is_some() {
            return refuse("burst", "`limit` sets a burst too: expected only one");
        }
        let capacity = match capacity(self.quota().unwrap_or(limit), "burst") {
            Ok(capacity) => capacity,
            // The burst is at fault only if the limit works without it.
            Err(error) => return capacity(limit, "limit").and(Err(error)),
        };
        let is_status = |status: &u16| (100..600).contains(status);
        match (self.cost, &self.count_status) {
            (Cost::Fixed(0), _) => refuse("cost", "expected 1 or more"),
            (Cost::Fixed(cost), _) if capacity > 0 && cost > capacity => {
                refuse("cost", &format!("no request could pass: expected at most {capacity}"))
            }
            (_, Some(statuses)) if statuses.is_empty() || !statuses.iter().all(is_status) => {
                refuse("count_status", "expected one or more statuses from 100 to 599")
            }
            _ => Ok(()),
        }
    }

    fn check_lease(&self) -> Result<(), RulesError> {
        let Some(lease) = self.lease else { return Ok(()) };
        if lease.batch == 0 || lease.lifetime.is_zero() {
            refuse("lease", "expected a batch and a lifetime above zero")
        } else if self.algorithm == Algorithm::LeakyBucket || !self.lockout.is_zero() {
            refuse("lease", "expected none beside a lockout or a leaky_bucket")
        } else if self.is_settled_later() {
            refuse("lease", "expected none beside `count_status` or `cost = \"app\"`")
        } else {
            Ok(())
        }
    }

    fn check_has_no_rate_fields(&self) -> Result<(), RulesError> {
        let fields = [
            ("burst", self.burst.is_some()),
            ("algorithm", self.algorithm != Algorithm::default()),
            ("lockout", !self.lockout.is_zero()),
            ("cost", self.cost != Cost::default()),
            ("lease", self.lease.is_some()),
            ("count_status", self.count_status.is_some()),
        ];
        match fields.iter().find(|(_, is_set)| *is_set) {
            Some((field, _)) => {
                refuse(field, "it has no effect on `in_flight`: expected a `limit`")
            }
            None => Ok(()),
        }
    }
}
