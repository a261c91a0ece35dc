//! The header fields that tell a client about its limit, after draft-ietf-httpapi-ratelimit-headers.

use std::time::Duration;

use super::outcome::Outcome;
use crate::clock::nanos;

/// A structured field's integer has at most 15 digits (RFC 9651).
const LARGEST_INTEGER: u64 = 999_999_999_999_999;

/// A revision of draft-ietf-httpapi-ratelimit-headers.
///
/// ```
/// use millpond::Quota;
/// # #[cfg(feature = "tower")]
/// use millpond::http::{HeaderDraft, RateLimitLayer};
///
/// # #[cfg(feature = "tower")]
/// let layer = RateLimitLayer::per_address(Quota::per_second(10))?.header_draft(HeaderDraft::Draft12);
/// # Ok::<(), millpond::BuildError>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum HeaderDraft {
    /// `RateLimit: "api";r=7;t=1`, as in drafts 10 and 11.
    #[default]
    Draft11,
    /// `RateLimit: "api";a=7;w=1`, with `c` for a cost other than 1, and nothing on a redirection.
    #[cfg_attr(
        not(feature = "tower"),
        expect(dead_code, reason = "only the layer has the setting")
    )]
    Draft12,
}

impl Outcome<'_> {
    /// Gives the values of `RateLimit-Policy` and `RateLimit`, in plain ASCII.
    pub(crate) fn fields(&self, draft: HeaderDraft) -> [String; 2] {
        let is_draft_11 = draft == HeaderDraft::Draft11;
        let (left, until) = if is_draft_11 { ('r', 't') } else { ('a', 'w') };
        let (name, remaining) = (self.rule(), self.remaining());
        if self.is_in_flight() {
            // A rule's two limits are two policies.
            let name = [name, self.rule.limit.map_or("", |_| ":in_flight")].concat();
            let policy = item(&name, [('q', self.quota().count())]) + ";qu=\"concurrent-requests\"";
            return [policy, item(&name, [(left, remaining)])];
        }
        let (count, window) = self.in_whole_seconds();
        let is_full_again = self.cost < self.answer.found.cost && remaining >= self.quota().burst();
        let refill = if is_full_again { 0 } else { seconds_up(self.decision.refill_after()) };
        let state = if is_draft_11 || self.cost == 1 {
            item(name, [(left, remaining), (until, refill)])
        } else {
            item(name, [(left, remaining), (until, refill), ('c', self.cost)])
        };
        [item(name, [('q', count), ('w', window)]), state]
    }

    /// Gives the seconds for `Retry-After`: never 0, and never less than `t`. For a cost that can
    /// never pass, as under a quota of zero, it is one period.
    pub(crate) fn retry_after_seconds(&self) -> u64 {
        let wait = self.decision.retry_after().unwrap_or_else(|| self.period());
        seconds_up(wait.max(self.decision.refill_after())).max(1)
    }

    /// Gives the quota's period, or the length of the present month.
    fn period(&self) -> Duration {
        let quota = self.quota();
        match quota.is_monthly().then(|| quota.calendar()).flatten() {
            Some(months) => {
                let month = months.number_at(nanos(self.backend.now()));
                Duration::from_nanos((months.start_of(month + 1) - months.start_of(month)) as u64)
            }
            None => quota.period(),
        }
    }

    /// Gives the same rate over a window of whole seconds, rounded down.
    fn in_whole_seconds(&self) -> (u64, u64) {
        let (count, period) = (self.quota().count(), self.period());
        let window = seconds_up(period);
        if period.subsec_nanos() == 0 {
            return (count, window);
        }
        let count = u128::from(count) * Duration::from_secs(window).as_nanos() / period.as_nanos();
        (count.try_into().unwrap_or(u64::MAX), window)
    }
}

fn seconds_up(time: Duration) -> u64 {
    time.as_secs() + u64::from(time.subsec_nanos() > 0)
}

/// `"name";a=1;b=2`
#[inline]
fn item<const N: usize>(name: &str, parameters: [(char, u64); N]) -> String {
    let parameters = parameters.map(|(key, number)| (key, number.min(LARGEST_INTEGER)));
    let length = |(_, number): &(char, u64)| ";a=0".len() + number.max(&1).ilog10() as usize;
    // With no spare capacity, the string becomes a header's value without another allocation.
    let mut text =
        String::with_capacity(name.len() + 2 + parameters.iter().map(length).sum::<usize>());
    text.push('"');
    text.push_str(name);
    text.push('"');
    for (key, number) in parameters {
        text.push(';');
        text.push(key);
        text.push('=');
        text.push_str(itoa::Buffer::new().format(number));
    }
    text
}
