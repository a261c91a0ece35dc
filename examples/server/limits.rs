//! The rules in force, in this process alone or on Redis.

use millpond::http::RateLimitLayer;
use millpond::rules::{RuleLimiter, RuleSet, RuleStats, RulesError};

pub trait Limits: Send + Sync {
    fn layer(&self) -> RateLimitLayer;
    fn reload(&self, rules: RuleSet) -> Result<(), RulesError>;
    fn stats(&self) -> Vec<RuleStats>;
}

impl Limits for RuleLimiter {
    fn layer(&self) -> RateLimitLayer {
        RateLimitLayer::new(self.clone())
    }

    fn reload(&self, rules: RuleSet) -> Result<(), RulesError> {
        Self::reload(self, rules)
    }

    fn stats(&self) -> Vec<RuleStats> {
        Self::stats(self)
    }
}
