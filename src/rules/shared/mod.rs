//! Enforcing rules on Redis, for every server that loads them.

mod budget;

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use arc_swap::ArcSwap;

pub(super) use budget::SharedBudgets;

use super::request::Facts;
use super::selector::Matches;
use super::{CheckError, Request, RuleSet, RuleStats, RulesError, Verdict};
use crate::redis::{KeyError, Store};

/// Enforces a [`RuleSet`] across every process that uses the same [`Store`]. Each rule is a
/// [`SharedLimiter`](crate::redis::SharedLimiter) under the rule's name. Clones share their rules.
///
/// ```no_run
/// use millpond::redis::Store;
/// use millpond::rules::{Request, RuleSet, SharedRuleLimiter};
///
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let store = Store::connect("redis://127.0.0.1:6379").await?;
/// let limiter = SharedRuleLimiter::new(RuleSet::from_file("rules.toml")?, store)?;
/// let verdict = limiter.check(&Request::new("GET", "/").peer("192.0.2.7".parse()?)).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct SharedRuleLimiter {
    state: Arc<State>,
}

struct State {
    current: ArcSwap<SharedBudgets>,
    store: Store,
    /// Taken only by reloads, as each adjusts the fallbacks that it takes over.
    reloading: Mutex<()>,
}

impl SharedRuleLimiter {
    /// Redis is not asked.
    ///
    /// # Errors
    /// If a name is repeated, or a value cannot work on Redis.
    pub fn new(rules: RuleSet, store: Store) -> Result<Self, RulesError> {
        let current = ArcSwap::from_pointee(SharedBudgets::new(&rules, None, &store)?);
        Ok(Self { state: Arc::new(State { current, store, reloading: Mutex::new(()) }) })
    }

    /// Charges the request to every rule that matches it or to none, as
    /// [`try_acquire_all`](crate::redis::try_acquire_all) does. The verdict on a denied request
    /// leaves out the rules that did not have to be asked, shadow rules among them.
    ///
    /// # Errors
    /// If a matching rule needs the request's address and it has none, or if the key of a rule
    /// that is no shadow holds something else in Redis. An outage is no error.
    pub async fn check(&self, request: &Request<'_>) -> Result<Verdict, CheckError> {
        self.select(request)?.decide().await.map_err(CheckError::Key)
    }

    pub(crate) fn select(&self, request: &impl Facts) -> Result<Selection, CheckError> {
        let (rules, mut matches) = (self.state.current.load_full(), Matches::new());
        rules.selector.select(request, &mut matches)?;
        Ok(Selection { rules, matches })
    }

    /// Replaces this process's rules. A rule that keeps its name keeps its keys' debts, their
    /// lockouts and its counts. Requests never wait for a reload.
    ///
    /// # Errors
    /// As for [`new`](Self::new). Nothing has changed then.
    pub fn reload(&self, rules: RuleSet) -> Result<(), RulesError> {
        let State { current, store, reloading } = &*self.state;
        let _alone = reloading.lock().unwrap_or_else(PoisonError::into_inner);
        current.store(Arc::new(SharedBudgets::new(&rules, Some(&current.load()), store)?));
        Ok(())
    }

    /// This process's counts of every rule in force, in the order of the set.
    pub fn stats(&self) -> Vec<RuleStats> {
        self.state.current.load().stats()
    }
}

impl fmt::Debug for SharedRuleLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedRuleLimiter").field("rules", &self.stats()).finish_non_exhaustive()
    }
}

/// The rules that a request must pass. It does not borrow the request.
pub(crate) struct Selection {
    rules: Arc<SharedBudgets>,
    matches: Matches,
}

impl Selection {
    #[cfg(feature = "tower")]
    pub(crate) fn is_empty(&self) -> bool {
        self.matches.is_empty()
    }

    pub(crate) async fn decide(self) -> Result<Verdict, KeyError> {
        self.rules.decide(&self.matches).await
    }
}
