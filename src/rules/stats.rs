//! How many requests each rule has allowed and denied.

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
    allowed: u64,
    denied: u64,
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
}

/// The denied and the allowed.
pub(super) struct Counters(Tally<2>);

impl Counters {
    pub(super) fn new() -> Self {
        Self(Tally::new(MOST_STRIPES))
    }

    #[inline]
    pub(super) fn count(&self, is_allowed: bool) {
        self.0.add_one(is_allowed.into());
    }

    /// Counts one rule's decision on a request that `passes` every rule, or does not. Room that
    /// went unused because another rule denied is in neither count.
    pub(super) fn note(&self, decision: &crate::Decision, passes: bool) {
        if passes || !decision.is_allowed() {
            self.count(decision.is_allowed());
        }
    }

    pub(super) fn read(&self, rule: &super::Rule) -> RuleStats {
        let [denied, allowed] = self.0.sums();
        RuleStats { name: rule.name.clone(), is_shadow: rule.shadow, allowed, denied }
    }
}
