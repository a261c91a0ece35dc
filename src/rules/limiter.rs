//! Enforcing rules in memory, and replacing them while requests flow.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use arc_swap::ArcSwap;

use super::budget::Budgets;
use super::{CheckError, Request, RuleSet, RuleStats, RulesError, Verdict};
use crate::Clock;

/// Enforces a [`RuleSet`] in this process's memory. Clones share their rules and their state.
///
/// ```
/// use millpond::rules::{Request, Rule, RuleLimiter, RuleSet};
/// use millpond::{ManualClock, Quota};
///
/// let rules = |count| RuleSet::new().rule(Rule::new("api", Quota::per_minute(count)));
/// let limiter = RuleLimiter::with_clock(rules(1), ManualClock::new())?;
/// let request = Request::new("GET", "/").peer("192.0.2.7".parse()?);
/// assert!(limiter.check(&request)?.is_allowed());
///
/// limiter.reload(rules(2))?; // the client has still spent one
/// assert!(limiter.check(&request)?.is_allowed());
/// assert!(!limiter.check(&request)?.is_allowed());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct RuleLimiter {
    shared: Arc<Shared>,
}

struct Shared {
    current: ArcSwap<Budgets>,
    clock: Option<Arc<dyn Clock>>,
    /// Taken only by reloads. Two at once could leave one's paths with the other's quotas.
    reloading: Mutex<()>,
}

impl RuleLimiter {
    /// Enforces `rules` on the default clock.
    ///
    /// # Errors
    /// If a name is repeated or a value cannot work.
    pub fn new(rules: RuleSet) -> Result<Self, RulesError> {
        Self::start(&rules, None)
    }

    /// Enforces `rules` on another clock.
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    pub fn with_clock(rules: RuleSet, clock: impl Clock) -> Result<Self, RulesError> {
        Self::start(&rules, Some(Arc::new(clock)))
    }

    fn start(rules: &RuleSet, clock: Option<Arc<dyn Clock>>) -> Result<Self, RulesError> {
        let current = ArcSwap::from_pointee(Budgets::new(rules, None, clock.as_ref())?);
        Ok(Self { shared: Arc::new(Shared { current, clock, reloading: Mutex::new(()) }) })
    }

    /// Charges the request to every rule that matches it or, if one denies it, to none. It takes
    /// no lock.
    ///
    /// # Errors
    /// If a matching rule needs the request's address, and it has none.
    pub fn check(&self, request: &Request<'_>) -> Result<Verdict, CheckError> {
        Verdict::judge(self.shared.current.load(), request)
    }

    /// [`check`](Self::check) for any type of request, without the copying that a verdict takes.
    #[cfg(feature = "tower")]
    #[inline]
    pub(crate) fn check_with<R>(
        &self,
        request: &impl super::Facts,
        answer: impl FnOnce(super::Ruling<'_>) -> R,
    ) -> Result<R, CheckError> {
        let rules = self.shared.current.load();
        let mut matches = super::selector::Matches::new();
        rules.selector.select(request, &mut matches)?;
        Ok(rules.decide(&matches, answer))
    }

    /// Replaces the rules. A rule that keeps its name keeps its keys' debts, their lockouts and
    /// its counts, whatever else about it changes.
    ///
    /// Requests never wait for a reload. One that overlaps it matches the old rules or the new,
    /// and meets each rule's old quota or its new one. Reloads wait for each other.
    ///
    /// # Errors
    /// As for [`new`](Self::new). Nothing has changed then.
    pub fn reload(&self, rules: RuleSet) -> Result<(), RulesError> {
        let Shared { current, clock, reloading } = &*self.shared;
        let _alone = reloading.lock().unwrap_or_else(PoisonError::into_inner);
        let next = Budgets::new(&rules, Some(&current.load()), clock.as_ref())?;
        current.store(Arc::new(next));
        Ok(())
    }

    /// The counts of every rule in force, in the order of the set.
    pub fn stats(&self) -> Vec<RuleStats> {
        self.shared.current.load().stats()
    }
}

impl fmt::Debug for RuleLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RuleLimiter").field("rules", &self.stats()).finish_non_exhaustive()
    }
}
