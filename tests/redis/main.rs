//! `millpond::redis` against real servers, which each test starts on free loopback ports.
//!
//! `MILLPOND_REDIS_SERVER` names the program; the default is `redis-server`.

#![cfg(all(feature = "redis", unix))]

mod bad_input;
mod changes;
mod cluster;
mod connecting;
mod debt;
mod decisions;
mod faults;
#[cfg(all(feature = "axum", feature = "metrics"))]
mod gateway;
mod local;
mod migration;
#[path = "../limit/model.rs"]
mod model;
mod operations;
mod order;
mod outage;
mod overload;
mod parity;
mod permits;
#[cfg(feature = "axum")]
#[path = "../programs/mod.rs"]
mod programs;
mod proxy;
mod recovery;
mod refusals;
#[cfg(feature = "rules")]
mod rule_forms;
#[cfg(feature = "rules")]
mod rule_scenarios;
#[cfg(feature = "tower")]
mod rules;
mod sentinel;
mod server;
mod storage;
#[cfg(feature = "redis-tls")]
mod tls;
mod upgrade;
mod waiting;

use std::time::Duration;

use millpond::Decision;
use millpond::redis::SharedLimiter;

const MICROSECOND: Duration = Duration::from_micros(1);
const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

/// A decision that must have come from Redis, or from what Redis said before.
async fn take(limiter: &SharedLimiter, key: &str, cost: u64) -> Decision {
    let decision = limiter.try_acquire_n(key, cost).await.unwrap();
    assert!(!decision.is_fallback(), "{limiter:?} fell back");
    decision
}

/// How many of so many requests in a row pass.
async fn passes(limiter: &SharedLimiter, key: &str, requests: u64) -> u64 {
    let mut passed = 0;
    for _ in 0..requests {
        passed += u64::from(take(limiter, key, 1).await.is_allowed());
    }
    passed
}

/// Runs `work` in so many tasks at once, and adds up what they return.
async fn sum_of_tasks<F>(tasks: usize, work: impl Fn(usize) -> F) -> u64
where
    F: Future<Output = u64> + Send + 'static,
{
    let tasks: tokio::task::JoinSet<u64> = (0..tasks).map(work).collect();
    tasks.join_all().await.iter().sum()
}

/// Waits for something that another process is about to do.
async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = std::time::Instant::now() + MINUTE;
    while !holds().await {
        assert!(std::time::Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(10 * MILLISECOND).await;
    }
}
