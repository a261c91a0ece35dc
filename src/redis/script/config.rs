//! A quota in the form that the script takes, within the range that it computes exactly.

use std::time::Duration;

use crate::limit::algorithm::{Config, Terms};
use crate::limit::calendar::Calendar;
use crate::{Algorithm, BuildError, Quota};

pub(in crate::redis) const MOST_TOKENS: u64 = 10_u64.pow(15);
/// Two such spans past any time before 2100 are below 2^53 microseconds.
pub(in crate::redis) const LONGEST_SPAN: Duration = Duration::from_secs(50 * 365 * 86_400);

#[derive(Debug)]
pub(in crate::redis) struct ScriptConfig {
    pub(in crate::redis) quota: Quota,
    pub(in crate::redis) algorithm: Algorithm,
    /// No larger cost can pass.
    pub(in crate::redis) capacity: u64,
    /// The lockout is in microseconds, and zero means none.
    pub(in crate::redis) lockout: u64,
    /// This is what is sent. It starts with `+` if the quota is a plan.
    pub(in crate::redis) text: String,
}

impl ScriptConfig {
    pub(in crate::redis) fn new(
        quota: Quota,
        algorithm: Algorithm,
        lockout: Duration,
    ) -> Result<Self, BuildError> {
        let capacity = Config::new(quota, algorithm, Duration::ZERO)?.capacity();
        let (count, period) = (quota.count(), quota.period().as_micros());
        let refuse = |cause: &str| {
            Err(BuildError::quota(quota, algorithm, format_args!("on Redis, {cause}")))
        };
        if count.max(capacity) > MOST_TOKENS {
            return refuse("the count and the burst are exact only up to 10^15");
        }
        if !quota.period().subsec_nanos().is_multiple_of(1000) {
            return refuse("the period must be a whole number of microseconds");
        }
        if quota.period().max(lockout) > LONGEST_SPAN {
            return refuse("the period and the lockout are exact only up to 50 years");
        }
        if u128::from(capacity) * period > u128::from(count) * LONGEST_SPAN.as_micros() {
            return refuse("the burst must refill within 50 years");
        }
        // Times are whole microseconds, so rounding a start up moves none into another window.
        let start = match quota.calendar() {
            Some(Calendar::Monthly { day, shift }) => {
                format!("@{day}/{}", (shift + 999).div_euclid(1000))
            }
            Some(Calendar::Even { phase: phase @ 1.., .. }) => format!("@{}", phase.div_ceil(1000)),
            _ => String::new(),
        };
        // The algorithm's name is part of the stored format.
        let text = format!("{algorithm}{start} {count} {period} {capacity}");
        Ok(Self { quota, algorithm, capacity, lockout: micros(lockout), text })
    }

    /// Makes the config of a plan, which goes before a key's own quota.
    pub(in crate::redis) fn plan(&self, terms: Terms) -> Result<Self, BuildError> {
        let plan = Self::new(terms.quota, terms.algorithm, Duration::from_micros(self.lockout))?;
        Ok(Self { text: format!("+{}", plan.text), ..plan })
    }
}

/// Gives the microseconds, rounded up, of at most the longest span.
pub(in crate::redis) fn micros(span: Duration) -> u64 {
    span.min(LONGEST_SPAN).as_nanos().div_ceil(1000) as u64
}
