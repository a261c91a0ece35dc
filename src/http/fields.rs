//! The header fields that tell a client about its limit, after
//! draft-ietf-httpapi-ratelimit-headers-10.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::Quota;
use crate::rules::Outcome;

const RATE_LIMIT: HeaderName = HeaderName::from_static("ratelimit");
const RATE_LIMIT_POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
/// A structured field's integer has at most 15 digits (RFC 9651).
const LARGEST_INTEGER: u64 = 999_999_999_999_999;

pub(super) struct Fields {
    policy: HeaderValue,
    state: HeaderValue,
}

impl Fields {
    pub(super) fn new(outcome: &Outcome<'_>) -> Self {
        let policy = outcome.loaded.policy.get_or_init(|| {
            let (count, window) = in_whole_seconds(outcome.quota());
            item(outcome.rule(), [(b'q', count), (b'w', window)])
        });
        let decision = outcome.decision;
        let refill = seconds_up(decision.refill_after());
        let state = item(outcome.rule(), [(b'r', decision.remaining()), (b't', refill)]);
        // A copy, as threads would fight over the reference count of a shared value.
        let value = |text: Vec<u8>| text.try_into().expect("a rule's name is plain ASCII");
        Self { policy: value(policy.clone()), state: value(state) }
    }

    /// Both fields are lists, so what an inner layer has said is kept.
    #[inline]
    pub(super) fn add_to(self, headers: &mut HeaderMap) {
        headers.append(RATE_LIMIT_POLICY, self.policy);
        headers.append(RATE_LIMIT, self.state);
    }
}

/// The seconds for `Retry-After`: never 0, and never less than `t`. Under a quota of zero, which
/// only a reload can lift, it is one period.
pub(super) fn retry_after(denial: &Outcome<'_>) -> u64 {
    let decision = denial.decision();
    let wait = decision.retry_after().unwrap_or(denial.quota().period());
    seconds_up(wait.max(decision.refill_after())).max(1)
}

fn seconds_up(time: Duration) -> u64 {
    time.as_secs() + u64::from(time.subsec_nanos() > 0)
}

/// The same rate over a window of whole seconds, rounded down.
fn in_whole_seconds(quota: Quota) -> (u64, u64) {
    let (period, window) = (quota.period(), seconds_up(quota.period()));
    if period.subsec_nanos() == 0 {
        return (quota.count(), window);
    }
    let count =
        u128::from(quota.count()) * Duration::from_secs(window).as_nanos() / period.as_nanos();
    (count.try_into().unwrap_or(u64::MAX), window)
}

/// `"name";a=1;b=2`
#[inline(always)]
fn item(name: &str, parameters: [(u8, u64); 2]) -> Vec<u8> {
    let [(a, first), (b, second)] = parameters;
    let mut digits = (itoa::Buffer::new(), itoa::Buffer::new());
    let first = digits.0.format(first.min(LARGEST_INTEGER)).as_bytes();
    let second = digits.1.format(second.min(LARGEST_INTEGER)).as_bytes();
    // With no spare capacity, the vector becomes the value without another allocation.
    let mut text = Vec::with_capacity(name.len() + first.len() + second.len() + "\"\";a=;b=".len());
    text.push(b'"');
    text.extend_from_slice(name.as_bytes());
    text.extend_from_slice(&[b'"', b';', a, b'=']);
    text.extend_from_slice(first);
    text.extend_from_slice(&[b';', b, b'=']);
    text.extend_from_slice(second);
    text
}
