//! Logging what only the statistics show.

use std::collections::HashSet;
use std::time::Duration;

use millpond::redis::Store;
use millpond::rules::AnyRuleLimiter;
use tokio::time::sleep;

const INTERVAL: Duration = Duration::from_secs(1);

/// Logs when an outage of Redis starts and ends, and the first time that each rule has to guess.
pub async fn log_trouble(limiter: AnyRuleLimiter, store: Option<Store>) {
    let (mut was_down, mut logged) = (false, HashSet::new());
    loop {
        sleep(INTERVAL).await;
        let outage = store.as_ref().and_then(Store::outage_cause);
        match &outage {
            Some(cause) if !was_down => tracing::error!("the outage policy answers: {cause}"),
            None if was_down => tracing::info!("Redis answers again"),
            _ => {}
        }
        was_down = outage.is_some();

        for rule in limiter.stats() {
            for (count, trouble) in [
                (rule.missing_keys(), "a request lacked its key, so its address stood in"),
                (
                    rule.proxy_keys(),
                    "a request went by what may be a proxy's address: check `trusted_proxies`",
                ),
                (rule.unknown_tiers(), "a request had a tier that no rule names"),
                (rule.overflowed(), "a client did not fit in `max_keys`, and shared a budget"),
            ] {
                if count > 0 && logged.insert((rule.name().to_owned(), trouble)) {
                    tracing::warn!("rule {:?}: {trouble}", rule.name());
                }
            }
        }
    }
}
