//! How many requests each rule has allowed and denied.

use std::sync::Arc;

use crate::Decision;
use crate::rules::Rule;
use crate::rules::matching::Guess;
use crate::sync::Tally;

const MOST_STRIPES: usize = 16;

/// A rule's counts since it was first loaded. A request that this rule had room for, but another
/// rule denied, is in neither.
///
/// ```
/// use millpond::Quota;
/// use millpond::rules::{Key, Request, Rule, RuleLimiter, RuleSet};
///
/// let rule = Rule::new("all", Quota::per_hour(1)).key(Key::Global).shadow(true);
/// let limiter = RuleLimiter::new(RuleSet::new().rule(rule))?;
/// for _ in 0..3 {
///     assert!(limiter.check(&Request::new("GET", "/"))?.is_allowed());
/// }
/// let stats = &limiter.stats()[0];
/// assert_eq!((stats.name(), stats.allowed(), stats.denied()), ("all", 1, 2));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuleStats {
    name: String,
    is_shadow: bool,
    denied: u64,
    allowed: u64,
    overflowed: u64,
    locked_out: u64,
    fallbacks: u64,
    missing_keys: u64,
    missing_costs: u64,
    proxy_keys: u64,
    unknown_tiers: u64,
    unusable_quotas: u64,
}

impl RuleStats {
    /// The rule's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it is a shadow rule now.
    pub fn is_shadow(&self) -> bool {
        self.is_shadow
    }

    /// The requests that it was charged for.
    pub fn allowed(&self) -> u64 {
        self.allowed
    }

    /// The requests that it denied or, as a shadow rule, would have.
    pub fn denied(&self) -> u64 {
        self.denied
    }

    /// Those of either count whose key did not fit in `max_keys`.
    pub fn overflowed(&self) -> u64 {
        self.overflowed
    }

    /// The denials that started a lockout or met one.
    pub fn locked_out(&self) -> u64 {
        self.locked_out
    }

    /// Those of either count that the outage policy decided, as Redis could not.
    pub fn fallbacks(&self) -> u64 {
        self.fallbacks
    }

    /// The requests that lacked the rule's user, header or other key, and went by their address.
    pub fn missing_keys(&self) -> u64 {
        self.missing_keys
    }

    /// The requests that brought no cost to a rule with `cost = "app"`, and were charged 1.
    pub fn missing_costs(&self) -> u64 {
        self.missing_costs
    }

    /// The requests that went by what seems to be a proxy's address: a private peer that sent a
    /// forwarding header but is not in `trusted_proxies`, or a trusted one that named no client.
    pub fn proxy_keys(&self) -> u64 {
        self.proxy_keys
    }

    /// The requests whose tier no rule names, and which met this rule as the default tier's. With
    /// no `default_tier`, those that skipped this rule for want of a known tier.
    pub fn unknown_tiers(&self) -> u64 {
        self.unknown_tiers
    }

    /// The requests that brought a quota which cannot work here, and went by the rule's own.
    pub fn unusable_quotas(&self) -> u64 {
        self.unusable_quotas
    }
}

/// The counts in the order of [`RuleStats`]: five of decisions, and then one for each [`Guess`].
#[derive(Clone)]
pub(super) struct RuleCounters(Arc<Tally<10>>);

impl RuleCounters {
    pub(super) fn new() -> Self {
        Self(Arc::new(Tally::new(MOST_STRIPES)))
    }

    #[inline]
    pub(super) fn count(&self, decision: &Decision) {
        self.0.add_one(decision.is_allowed().into());
        let flags = [decision.is_overflow(), decision.is_locked_out(), decision.is_fallback()];
        if flags != [false; 3] {
            self.count_flags(flags);
        }
    }

    #[cold]
    fn count_flags(&self, flags: [bool; 3]) {
        (2..).zip(flags).filter(|(_, is_set)| *is_set).for_each(|(at, _)| self.0.add_one(at));
    }

    #[cold]
    pub(super) fn count_guess(&self, guess: Guess) {
        self.0.add_one(5 + guess as usize);
    }

    pub(super) fn read(&self, rule: &Rule) -> RuleStats {
        let [denied, allowed, overflowed, locked_out, fallbacks, guesses @ ..] = self.0.sums();
        let [missing_keys, missing_costs, proxy_keys, unknown_tiers, unusable_quotas] = guesses;
        RuleStats {
            name: rule.name.clone(),
            is_shadow: rule.shadow,
            denied,
            allowed,
            overflowed,
            locked_out,
            fallbacks,
            missing_keys,
            missing_costs,
            proxy_keys,
            unknown_tiers,
            unusable_quotas,
        }
    }
}
