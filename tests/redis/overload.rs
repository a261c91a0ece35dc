//! This process's own backlog is no outage.

use std::time::Duration;

use futures_util::future::join_all;
use millpond::Quota;
use millpond::redis::Outage;

use crate::server::Server;
use crate::{MILLISECOND, MINUTE, SECOND, passes, sum_of_tasks, take};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_burst_on_drained_keys_admits_nothing_however_long_it_queues() {
    let server = Server::start();
    let other = server.store().await.limiter("api", Quota::per_day(1)).build().unwrap();
    assert!(join_all((0..1000).map(|key| other.try_acquire(key))).await.iter().all(Result::is_ok));

    let builder = server.builder().timeout(500 * MILLISECOND).on_outage(Outage::Allow);
    let store = builder.connect().await.unwrap();
    let limiter = store.limiter("api", Quota::per_day(1)).max_keys(0).build().unwrap();
    let passed = sum_of_tasks(25_000, |task| {
        let limiter = limiter.clone();
        async move { passes(&limiter, &(task % 1000).to_string(), 1).await }
    });
    assert_eq!((passed.await, store.stats().outages), (0, 0));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn calls_past_the_queues_bound_are_denied_at_once_and_never_charged() {
    let server = Server::start();
    let store = server.builder().timeout(MINUTE).on_outage(Outage::Allow).connect().await.unwrap();
    let limiter = store.limiter("api", Quota::new(40_000, 9999 * 1440 * MINUTE)).build().unwrap();
    server.run::<()>(&["SCRIPT", "FLUSH"]);
    let loads = server.calls("eval:");
    // On one thread and with no budget, nothing is sent until every call has been made.
    let calls =
        tokio::task::coop::unconstrained(join_all((0..33_000).map(|_| take(&limiter, "a", 1))));
    let (decisions, charged) = tokio::join!(calls, limiter.charge("a", 1000));
    let denials: Vec<_> = decisions.into_iter().filter(|it| !it.is_allowed()).collect();
    assert!(denials.iter().all(|denial| denial.retry_after() == Some(SECOND)));
    let (denied, stats) = (denials.len() as u64, store.stats());
    assert!((1..=33_000 - 32_768).contains(&denied), "{denied}");
    assert_eq!((stats.overloads, stats.fallbacks, stats.outages), (denied, 0, 0));
    assert_eq!(limiter.peek("a").await.unwrap().remaining(), 6000 + denied);
    assert!(charged.is_ok() && server.calls("eval:") - loads < 100);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_stall_of_this_process_is_no_outage() {
    let server = Server::start();
    let store = server.builder().timeout(400 * MILLISECOND).connect().await.unwrap();
    let limiter = store.limiter("api", Quota::per_day(9)).build().unwrap();
    for turns in [0, 2] {
        server.freeze();
        let stall = async {
            for _ in 0..turns {
                tokio::task::yield_now().await;
            }
            std::thread::sleep(Duration::from_millis(1700));
            tokio::time::sleep(MILLISECOND).await;
            server.thaw();
        };
        assert!(tokio::join!(take(&limiter, "alice", 1), stall).0.is_allowed());
    }
}
