//! What a builder passes on to every kind of limiter.

use super::algorithm::Config;
use super::queue::RateWaiters;
use super::state::Settings;
use super::stats::DecisionCounts;

pub(super) struct Parts<K = ()> {
    pub(super) settings: Settings,
    pub(super) config: Config,
    pub(super) waiters: RateWaiters<K>,
    pub(super) counts: DecisionCounts,
}
