//! Putting the RateLimit fields on a response.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::HeaderDraft;
use crate::rules::Outcome;

const RATE_LIMIT: HeaderName = HeaderName::from_static("ratelimit");
const RATE_LIMIT_POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
/// A layer that was made from a quota has one rule, with this name.
pub(super) const PLAIN_NAME: &str = "default";

/// This counts the layers made from quotas that were seen inside this one. Each needs a name of its
/// own.
#[derive(Default)]
pub(super) struct PlainName(AtomicU32);

pub(super) struct Fields {
    /// These are the values of `RateLimit-Policy` and `RateLimit`.
    values: [String; 2],
    draft: HeaderDraft,
    plain: Option<Arc<PlainName>>,
}

impl Fields {
    pub(super) fn new(
        outcome: &Outcome<'_>,
        draft: HeaderDraft,
        plain: Option<&Arc<PlainName>>,
    ) -> Self {
        Self { values: outcome.fields(draft), draft, plain: plain.cloned() }
    }

    /// Says what is left now that the request has been settled or refunded.
    pub(super) fn update(&mut self, outcome: &Outcome<'_>) {
        self.values = outcome.fields(self.draft);
    }

    /// Both fields are lists, so what an inner layer has said is kept.
    #[inline]
    pub(super) fn add_to(mut self, status: StatusCode, headers: &mut HeaderMap) {
        // A client that is told that it has nothing left might not follow.
        if self.draft == HeaderDraft::Draft12 && status.is_redirection() {
            return;
        }
        if let Some(plain) = self.plain.take()
            && (plain.0.load(Relaxed) > 0 || headers.contains_key(RATE_LIMIT_POLICY))
        {
            self.rename(&plain, headers);
        }
        let value = |text: String| HeaderValue::try_from(text).expect("the fields are plain ASCII");
        let [policy, state] = self.values;
        headers.append(RATE_LIMIT_POLICY, value(policy));
        headers.append(RATE_LIMIT, value(state));
    }

    /// From the inside out, stacked layers are `default`, `default-2` and so on. A layer remembers
    /// its place, as its own denials pass no inner layer.
    #[cold]
    fn rename(&mut self, plain: &PlainName, headers: &HeaderMap) {
        let quoted = |inside: u32| match inside {
            0 => format!("\"{PLAIN_NAME}\""),
            _ => format!("\"{PLAIN_NAME}-{}\"", inside + 1),
        };
        let policies = || headers.get_all(RATE_LIMIT_POLICY).iter().flat_map(HeaderValue::to_str);
        let known = plain.0.load(Relaxed);
        let mut inside = known;
        while policies().any(|policy| policy.contains(&quoted(inside))) {
            inside += 1;
        }
        if known == 0 {
            plain.0.store(inside, Relaxed);
        }
        for value in &mut self.values {
            value.replace_range(..quoted(0).len(), &quoted(inside));
        }
    }
}
