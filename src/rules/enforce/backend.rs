//! What the enforcer needs from the place where state is kept.

use std::time::Duration;

use super::acquired::Acquired;
use super::active::Limits;
use super::answers::Answer;
use crate::limit::algorithm::{Availability, Figures};
use crate::rules::matching::{ClientKey, Match};
use crate::rules::{CheckError, Rule, RulesError};
use crate::{Algorithm, Clock, Decision, Quota};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Take,
    /// For a request that has been denied: takes nothing, but going over starts a lockout.
    Check,
    /// Writes nothing.
    Peek,
}

/// Its clock gives the Unix time by which its limiters go.
pub(crate) trait Backend: Clock + Clone {
    /// Enforces `limit`.
    type Rate: Rate;
    /// Enforces `in_flight`.
    type Cap: Clone + Send + Sync;

    /// Turns a request's key into the one that its state is kept under.
    fn store_as(key: &mut ClientKey);

    fn rate(&self, rule: &Rule, quota: Quota) -> Result<Self::Rate, RulesError>;

    fn cap(&self, rule: &Rule, limit: u64) -> Result<Self::Cap, RulesError>;

    /// A limiter with the settings of `new`, just built for `rule`, and the state of `old`.
    fn carry_rate(new: Self::Rate, old: &Self::Rate, rule: &Rule) -> Self::Rate;

    fn carry_cap(new: Self::Cap, old: &Self::Cap, rule: &Rule) -> Self::Cap;

    /// Fills in `answers`, all or nothing, and says whether all allow the request. If not, some
    /// may stay undecided, and `acquired` gains nothing.
    fn decide(
        limits: &Limits<'_, Self>,
        answers: &mut [Answer],
        mode: Mode,
        acquired: &mut Acquired,
    ) -> impl Future<Output = Result<bool, CheckError>> + Send;
}

/// A rate limiter by client. Clones share their state.
pub(crate) trait Rate: Clone + Send + Sync + 'static {
    /// A handle on the same state whose calls bring this quota, if that can work.
    fn with_plan(&self, quota: Quota) -> Option<Self>;

    /// What the request would be told, if that can be found out.
    fn ask(&self, found: &Match) -> impl Future<Output = Option<Decision>> + Send;

    /// Takes a cost, whether it is there or not, before this process's next decision.
    fn record(&self, key: &ClientKey, cost: u64);

    fn lock_out(&self, key: &ClientKey, time: Duration) -> impl Future<Output = ()> + Send;

    /// Whether the key owed anything or was locked out.
    fn forgive(&self, key: &ClientKey) -> impl Future<Output = Result<bool, CheckError>> + Send;

    /// Hears of each denial, for a backend that cannot list its keys.
    fn note_denial(&self, _key: &ClientKey, _denial: &Decision) {}

    /// The keys that are known to owe, each with what a request of this cost would be told.
    fn owing(&self, cost: u64) -> Vec<(ClientKey, Decision)>;
}

/// A decision that depends on requests in flight. Nobody knows when they will end, so a denial says
/// to retry in a second.
pub(super) fn while_in_flight(algorithm: Algorithm, is_allowed: bool, remaining: u64) -> Decision {
    const SECOND: u64 = 1_000_000_000;
    let availability = if is_allowed { Availability::Allowed } else { Availability::Later };
    let figures = Figures { remaining, wait: SECOND, refill: SECOND, reset: SECOND };
    Decision::new(algorithm, availability, figures.into())
}
