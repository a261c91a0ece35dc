//! A quota in the form that the script takes, within the range that it computes exactly.

use std::time::Duration;

use crate::limit::algorithm::Plan;
use crate::{Algorithm, BuildError, Quota};

const MOST_TOKENS: u64 = 10_u64.pow(15);
/// Two such spans past any time before 2100 are below 2^53 microseconds.
const LONGEST_SPAN: Duration = Duration::from_secs(50 * 365 * 86_400);

#[derive(Debug)]
pub(super) struct Terms {
    pub(super) quota: Quota,
    pub(super) algorithm: Algorithm,
    /// The largest cost that can pass.
    pub(super) capacity: u64,
    /// Microseconds; zero for none.
    pub(super) lockout: u64,
    /// As it is sent and stored.
    pub(super) text: String,
}

impl Terms {
    pub(super) fn new(
        quota: Quota,
        algorithm: Algorithm,
        lockout: Duration,
    ) -> Result<Self, BuildError> {
        let capacity = Plan::new(quota, algorithm, Duration::ZERO)?.capacity();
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
        // A bucket that never refills would divide by zero.
        let stored = if count == 0 { Algorithm::FixedWindow } else { algorithm };
        let text = format!("{stored} {count} {period} {capacity}");
        let lockout = lockout.as_nanos().div_ceil(1000) as u64;
        Ok(Self { quota, algorithm, capacity, lockout, text })
    }
}
