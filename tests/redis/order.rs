//! What a process gives back comes before its next decision.

use millpond::Quota;
use tokio::runtime::Runtime;

use crate::server::Server;
use crate::take;

#[test]
#[ignore = "needs redis-server"]
fn a_dropped_permit_is_free_for_the_next_call_on_any_runtime() {
    let (server, runtimes) = (Server::start(), [(); 2].map(|()| Runtime::new().unwrap()));
    let store = runtimes[0].block_on(server.store());
    let limiter = store.concurrency_limiter("export", 1).build().unwrap();
    for turn in 0..400 {
        if turn % 50 == 0 {
            server.run::<()>(&["SCRIPT", "FLUSH"]);
        }
        let acquire = async || limiter.try_acquire("alice").await.unwrap().expect("it is free");
        // The first is dropped inside the runtime, and the second outside any.
        let _permit = runtimes[turn % 2].block_on(async {
            drop(acquire().await);
            acquire().await
        });
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_denial_that_overlaps_a_refund_is_not_remembered_after_it() {
    let server = Server::start();
    let (store, _) = server.timed_store().await;
    let limiter = store.limiter("api", Quota::per_day(1)).build().unwrap();
    for _ in 0..100 {
        let receipt = limiter.reserve("alice", 1).await.unwrap().expect("it was refunded");
        let mut overlapping = Box::pin(take(&limiter, "alice", 1));
        let early = futures_util::FutureExt::now_or_never(&mut overlapping);
        receipt.refund().await.unwrap();
        assert!(early.is_some() || !overlapping.await.is_allowed());
    }
}

#[tokio::test(flavor = "multi_thread")]
#[cfg(feature = "rules")]
#[ignore = "needs redis-server"]
async fn good_requests_one_after_another_are_never_denied() {
    use millpond::rules::{Request, RuleSet, SharedRuleLimiter};

    let server = Server::start();
    let rules = "rule = [
        { name = 'one', key = 'user', in_flight = 1 },
        { name = 'logins', key = 'user', limit = '1/h', count_status = 401, lockout = '1h' },
    ]";
    let rules = SharedRuleLimiter::new(RuleSet::from_toml(rules).unwrap(), server.store().await);
    let (rules, request) = (rules.unwrap(), Request::new("POST", "/login").user("alice"));
    for status in std::iter::repeat_n(200, 500).chain([401]) {
        let verdict = rules.check(&request).await.unwrap();
        assert!(verdict.is_allowed(), "{verdict:?}");
        verdict.finish(status);
    }
    let verdict = rules.check(&request).await.unwrap();
    assert!(verdict.binding().unwrap().decision().is_locked_out(), "{verdict:?}");
}
