//! What a builder passes on to every kind of limiter.

use super::algorithm::Config;
use super::queue::RateWaiters;
use super::state::Settings;

pub(super) struct Parts<K = ()> {
    pub(super) settings: Settings,
    pub(super) config: Config,
    pub(super) waiters: RateWaiters<K>,
}
