//! Killing, freezing and restarting Redis.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Instant;

use millpond::redis::{Outage, SharedLimiter, try_acquire_all};
use millpond::{Algorithm, ManualClock, Quota};
use tokio::task::block_in_place;

use crate::server::Server;
use crate::{MILLISECOND, MINUTE, SECOND, eventually, passes, take};

/// How many of so many requests in a row pass, all of them by fallback.
pub async fn fallback_passes(limiter: &SharedLimiter, key: &str, requests: u64) -> u64 {
    let mut passed = 0;
    for _ in 0..requests {
        let decision = limiter.try_acquire(key).await.unwrap();
        assert!(decision.is_fallback());
        passed += u64::from(decision.is_allowed());
    }
    passed
}

pub async fn recovery(limiter: &SharedLimiter, key: &str) {
    eventually("Redis answers", async || !limiter.peek(key).await.unwrap().is_fallback()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn the_call_after_a_script_flush_or_a_restart_works() {
    let mut server = Server::start();
    let store = server.store().await;
    let limiter = store.limiter("api", Quota::per_day(10)).build().unwrap();
    assert_eq!(take(&limiter, "alice", 1).await.remaining(), 9);
    server.run::<()>(&["SCRIPT", "FLUSH"]);
    assert_eq!(take(&limiter, "alice", 1).await.remaining(), 8);
    server.run::<()>(&["SAVE"]);
    block_in_place(|| server.restart());
    assert_eq!(take(&limiter, "alice", 1).await.remaining(), 7);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_silent_server_costs_one_timeout_and_the_call_is_not_sent_twice() {
    let (server, timeout) = (Server::start(), 2 * SECOND);
    let store = server.builder().timeout(timeout).connect().await.unwrap();
    let limiter = store.limiter("api", Quota::per_day(100)).build().unwrap();
    server.freeze();
    let start = Instant::now();
    assert_eq!(fallback_passes(&limiter, "alice", 1000).await, 100);
    assert!((timeout..2 * timeout).contains(&start.elapsed()), "{:?}", start.elapsed());
    assert!(store.outage_cause().unwrap().to_string().contains("no answer within 2s"));

    server.thaw();
    recovery(&limiter, "alice").await;
    assert_eq!(store.outage_cause(), None);
    // The server may or may not run what it finds on a connection that has since closed.
    assert!(limiter.peek("alice").await.unwrap().remaining() >= 99);
    assert!(server.calls("set") <= 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_call_that_is_cut_off_is_not_sent_again() {
    let server = Server::start();
    let limiter = server.store().await.limiter("api", Quota::per_day(100)).build().unwrap();
    server.run::<()>(&["CLIENT", "PAUSE", "60000", "WRITE"]);
    let cut_off = async {
        let is_held = async || server.run::<String>(&["INFO"]).contains("\nblocked_clients:1");
        eventually("the call has arrived", is_held).await;
        server.run::<()>(&["CLIENT", "KILL", "TYPE", "normal"]);
        server.run::<()>(&["CLIENT", "UNPAUSE"]);
    };
    assert_eq!(tokio::join!(fallback_passes(&limiter, "alice", 1), cut_off).0, 1);
    recovery(&limiter, "alice").await;
    assert_eq!(limiter.peek("alice").await.unwrap().remaining(), 100);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_local_limiter_knows_what_this_process_admitted_and_keeps_to_its_share() {
    let mut server = Server::start();
    let whole = server.store().await.limiter("whole", Quota::per_day(10)).build().unwrap();
    let store = server.builder().fallback_share(4).connect().await.unwrap();
    let share = store.limiter("share", Quota::per_day(10)).build().unwrap();
    assert_eq!(passes(&whole, "alice", 6).await, 6);
    server.kill();
    assert_eq!(fallback_passes(&whole, "alice", 20).await, 4);
    assert_eq!(fallback_passes(&share, "alice", 20).await, 3);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_fallback_starts_from_what_redis_last_said() {
    for &algorithm in Algorithm::ALL.iter().filter(|&&each| each != Algorithm::LeakyBucket) {
        let mut server = Server::start();
        let (store, clock) = server.timed_store().await;
        let builder = store.limiter("api", Quota::per_hour(10)).algorithm(algorithm);
        let [here, there] = [(); 2].map(|()| builder.clone().build().unwrap());
        there.pause("locked", 90 * MINUTE).await.unwrap();
        for (key, cost) in [("drained", 10), ("last", 9), ("half", 4), ("forgiven", 10)] {
            assert!(take(&there, key, cost).await.is_allowed());
        }
        for key in ["locked", "drained", "last", "half", "forgiven"] {
            passes(&here, key, 1).await;
        }
        there.reset("forgiven").await.unwrap();
        clock.advance(2 * SECOND);
        assert_eq!(passes(&here, "forgiven", 1).await, 1);

        server.kill();
        clock.advance(2 * SECOND);
        for (key, left) in
            [("locked", 0), ("drained", 0), ("last", 0), ("half", 5), ("forgiven", 9)]
        {
            assert_eq!(fallback_passes(&here, key, 20).await, left, "{algorithm} {key}");
        }
        assert!(here.peek("locked").await.unwrap().is_locked_out());
        if algorithm == Algorithm::TokenBucket {
            clock.advance(12 * MINUTE);
            assert_eq!(fallback_passes(&here, "drained", 20).await, 2);
        }
        clock.advance(120 * MINUTE);
        for key in ["locked", "drained"] {
            assert_eq!(fallback_passes(&here, key, 20).await, 10, "{algorithm} {key}");
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_composition_on_fallback_is_still_all_or_nothing() {
    let mut server = Server::start();
    let store = server.store().await;
    let user = store.limiter("user", Quota::per_day(1)).lockout(MINUTE).build().unwrap();
    let global = store.limiter("global", Quota::per_day(10)).lease(5, SECOND).build().unwrap();
    server.kill();
    for request in 0..20 {
        let answer = try_acquire_all(&[global.claim(""), user.claim("alice")]).await.unwrap();
        let decision = answer.decision();
        assert_eq!((decision.is_allowed(), decision.is_locked_out()), (request == 0, request > 0));
        assert!(decision.is_fallback());
    }
    assert_eq!(fallback_passes(&global, "", 20).await, 9);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_server_that_refuses_writes_is_an_outage() {
    let server = Server::start();
    let store = server.builder().on_outage(Outage::Deny).connect().await.unwrap();
    let limiter = store.limiter("api", Quota::per_day(10)).build().unwrap();
    server.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    let decision = limiter.try_acquire("alice").await.unwrap();
    assert_eq!((decision.is_fallback(), decision.retry_after()), (true, Some(SECOND)));
    assert!(
        store.outage_cause().unwrap().to_string().contains("maxmemory"),
        "{:?}",
        store.outage_cause()
    );
    server.run::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
    recovery(&limiter, "alice").await;
    assert_eq!(passes(&limiter, "alice", 20).await, 10);
}

/// Counts of decisions, by whether they were fallbacks and whether they allowed.
#[derive(Default)]
struct Tally {
    counts: [[AtomicU64; 2]; 2],
    is_over: AtomicBool,
}

impl Tally {
    fn count(&self, is_fallback: bool, is_allowed: bool) -> u64 {
        self.counts[usize::from(is_fallback)][usize::from(is_allowed)].load(SeqCst)
    }

    async fn see_more(&self, is_fallback: bool) {
        let answers = || self.count(is_fallback, false) + self.count(is_fallback, true);
        let enough = answers() + 2 * LIMIT;
        eventually("the other side answers", async || answers() >= enough).await;
    }

    async fn load(self: Arc<Self>, limiter: SharedLimiter) {
        while !self.is_over.load(SeqCst) {
            let decision = limiter.try_acquire("alice").await.unwrap();
            let row = &self.counts[usize::from(decision.is_fallback())];
            row[usize::from(decision.is_allowed())].fetch_add(1, SeqCst);
            tokio::time::sleep(MILLISECOND).await;
        }
    }
}

const LIMIT: u64 = 100;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn under_load_each_policy_answers_until_redis_is_back() {
    for outage in [Outage::Local, Outage::Allow, Outage::Deny] {
        let mut server = Server::with_options(&["--appendonly", "yes", "--appendfsync", "always"]);
        let clock = ManualClock::new();
        let store = server.builder().timeout(SECOND).clock(clock).on_outage(outage).connect();
        let builder = store.await.unwrap().limiter("api", Quota::per_day(LIMIT));
        // With no memory of denials, every request needs Redis.
        let (limiter, tally) = (builder.max_keys(0).build().unwrap(), Arc::<Tally>::default());
        let tasks: tokio::task::JoinSet<()> =
            (0..10).map(|_| Arc::clone(&tally).load(limiter.clone())).collect();

        tally.see_more(false).await;
        server.freeze();
        tally.see_more(true).await;
        server.thaw();
        tally.see_more(false).await;
        server.kill();
        tally.see_more(true).await;
        block_in_place(|| server.restart());
        tally.see_more(false).await;
        tally.is_over.store(true, SeqCst);
        tasks.join_all().await;

        assert_eq!(tally.count(false, true), LIMIT, "{outage:?}");
        assert_eq!(tally.count(true, outage != Outage::Allow), 0, "{outage:?}");
    }
}

#[tokio::test]
#[cfg(feature = "metrics")]
#[ignore = "needs redis-server"]
async fn an_outage_shows_in_the_metrics() {
    let server = Server::start();
    let store = server.builder().timeout(SECOND).connect().await.unwrap();
    let limiter = store.limiter("api", Quota::per_day(100)).build().unwrap();
    let reporter = millpond::metrics::Reporter::new().redis("main", &store);
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let value = |name: &str| -> u64 {
        metrics::with_local_recorder(&recorder, || reporter.report());
        let series = format!("millpond_redis_{name}{{store=\"main\"}} ");
        let text = recorder.handle().render();
        text.lines().find_map(|line| line.strip_prefix(&series)).unwrap().parse().unwrap()
    };
    server.freeze();
    assert_eq!(fallback_passes(&limiter, "alice", 3).await, 3);
    assert_eq!(["outages_total", "ongoing_outages", "fallbacks_total"].map(value), [1, 1, 3]);
    server.thaw();
    recovery(&limiter, "alice").await;
    assert_eq!(["outages_total", "ongoing_outages"].map(value), [1, 0]);
    assert!(value("calls_total") > 0 && value("failures_total") > 0);
}
