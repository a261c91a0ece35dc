//! What a builder passes on to every kind of limiter.

use super::algorithm::Config;
use super::state::Settings;
use super::wait::RateWaiters;

pub(super) struct Parts<K = ()> {
    pub(super) settings: Settings,
    pub(super) config: Config,
    pub(super) waiters: RateWaiters<K>,
}
