//! Deciding on a request, and what the client is told.

use std::hash::RandomState;
use std::iter;
use std::sync::Arc;

use super::RequestHead;
use super::facts::HttpFacts;
use super::fields::Fields;
use super::layer::{KeyOf, Settings};
use super::refusal::{self, Refusal};
use crate::rules::{CheckError, ClientKey, Loaded, Outcome, Rule, RuleLimiter, RuleSet};
use crate::{BuildError, KeyedLimiter, Limiter, Quota};

pub(super) enum Limits {
    Rules(RuleLimiter),
    Fixed(Box<FixedRule>),
    #[cfg(feature = "redis")]
    Shared(crate::rules::SharedRuleLimiter),
}

/// One quota on every request. Nobody can reload it or read counts, so it pays for neither.
pub(super) struct FixedRule {
    loaded: Loaded,
    limiter: KeyedLimiter<ClientKey, RandomState>,
    key: Option<Arc<KeyOf>>,
}

impl Limits {
    pub(super) fn fixed(quota: Quota, key: Option<Arc<KeyOf>>) -> Result<Self, BuildError> {
        let rule = Rule::new("default", quota);
        let limiter =
            Limiter::builder(quota).build_keyed_with_hasher(rule.max_keys, RandomState::new())?;
        Ok(Self::Fixed(Box::new(FixedRule { loaded: Loaded::new(rule), limiter, key })))
    }
}

impl Settings {
    /// Gives the answer to a request that may not go ahead. For one that may, it sets `fields`,
    /// which is measurably quicker than returning them.
    pub(super) fn admit(
        &self,
        head: &RequestHead<'_>,
        fields: &mut Option<Fields>,
    ) -> Option<Box<Refusal>> {
        let facts = HttpFacts { head, settings: self };
        let refuse = |error| Some(refusal::no_peer_address(head, &error).into());
        match &*self.limits {
            Limits::Rules(limiter) => limiter
                .check_with(&facts, |ruling| {
                    self.act_on(head, ruling.binding(), ruling.outcomes(), fields)
                })
                .unwrap_or_else(refuse),
            #[cfg(feature = "redis")]
            Limits::Shared(_) => unreachable!("such a request waits for its verdict"),
            Limits::Fixed(fixed) => {
                let FixedRule { loaded, limiter, key } = &**fixed;
                let key = if let Some(key) = key.as_ref().and_then(|key| key(head)) {
                    key
                } else if let Some(peer) = head.peer() {
                    ClientKey::address(peer, RuleSet::DEFAULT_IPV6_PREFIX)
                } else {
                    return refuse(CheckError::no_peer_address(&loaded.rule));
                };
                let decision = limiter.try_acquire(&key);
                if decision.is_allowed() && !self.sends_fields {
                    return None;
                }
                // A copy, so that the original can stay in registers on the path above.
                let outcome = Outcome { loaded, key: &key, decision: &{ decision } };
                self.act_on(head, Some(outcome), iter::once(outcome), fields)
            }
        }
    }

    #[inline(always)]
    pub(super) fn act_on<'a>(
        &self,
        head: &RequestHead<'_>,
        binding: Option<Outcome<'a>>,
        outcomes: impl Iterator<Item = Outcome<'a>>,
        fields: &mut Option<Fields>,
    ) -> Option<Box<Refusal>> {
        if let Some(listener) = &self.on_denial {
            let denials = outcomes.filter(|outcome| !outcome.decision.is_allowed());
            denials.for_each(|denial| listener(head, &denial));
        }
        let binding = binding?;
        if !binding.decision.is_allowed() {
            return Some(refusal::denial(head, &binding, self).into());
        }
        if self.sends_fields {
            *fields = Some(Fields::new(&binding));
        }
        None
    }
}
