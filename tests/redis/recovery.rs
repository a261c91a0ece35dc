//! Outages begin and end whatever becomes of the runtimes and callers that saw them.

use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use millpond::Quota;
use millpond::redis::{SharedLimiter, Store, StoreStats};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

use crate::cluster::{cluster, replica_of_first, spread_keys};
use crate::outage::fallback_passes;
use crate::server::Server;
use crate::{MILLISECOND, MINUTE, SECOND, eventually, passes};

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// How a program that is not async runs each call.
enum Driver {
    SameRuntime(Runtime),
    NewRuntime,
}

impl Driver {
    fn both() -> [Self; 2] {
        [Self::SameRuntime(runtime()), Self::NewRuntime]
    }

    fn run<T>(&self, call: impl Future<Output = T>) -> T {
        match self {
            Self::SameRuntime(runtime) => runtime.block_on(call),
            Self::NewRuntime => runtime().block_on(call),
        }
    }

    fn until(&self, what: &str, holds: impl AsyncFn() -> bool) {
        let deadline = Instant::now() + MINUTE;
        while !self.run(holds()) {
            assert!(Instant::now() < deadline, "gave up waiting until {what}");
            std::thread::sleep(10 * MILLISECOND);
        }
    }
}

fn limiter(store: &Store) -> SharedLimiter {
    store.limiter("api", Quota::per_day(1_000_000)).build().unwrap()
}

async fn is_shared(limiter: &SharedLimiter, key: &str) -> bool {
    !limiter.try_acquire(key).await.unwrap().is_fallback()
}

/// Whether the outage policy answers within `patience`.
async fn falls_back_within(limiter: &SharedLimiter, patience: Duration) -> bool {
    timeout(patience, is_shared(limiter, "alice")).await == Ok(false)
}

#[test]
#[ignore = "needs redis-server"]
fn decisions_return_to_redis_when_each_call_has_its_own_block_on() {
    for driver in Driver::both() {
        let mut server = Server::start();
        let store = driver.run(server.store());
        let limiter = limiter(&store);
        assert_eq!(driver.run(passes(&limiter, "alice", 1)), 1);
        server.kill();
        assert_eq!(driver.run(fallback_passes(&limiter, "alice", 5)), 5);
        server.restart();
        driver.until("Redis answers", async || is_shared(&limiter, "alice").await);
        assert_eq!(store.outage_cause(), None);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn the_next_call_recovers_after_the_runtime_that_saw_the_outage_is_gone() {
    let (mut server, first) = (Server::start(), Runtime::new().unwrap());
    let limiter = limiter(&first.block_on(server.store()));
    server.kill();
    assert_eq!(first.block_on(fallback_passes(&limiter, "alice", 1)), 1);
    drop(first);
    server.restart();
    std::thread::sleep(SECOND);
    assert_eq!(runtime().block_on(passes(&limiter, "alice", 1)), 1);
}

#[test]
#[ignore = "needs redis-server"]
fn a_call_that_is_made_as_its_runtime_shuts_down_ends_and_starts_no_outage() {
    let server = Server::start();
    let runtime = Builder::new_multi_thread().worker_threads(2).enable_all().build();
    let runtime = runtime.unwrap();
    let store = runtime.block_on(server.store());
    let limiter = store.limiter("api", Quota::per_day(3)).build().unwrap();
    let [(started, has_started), (running, shutdown), (ended, has_ended)] =
        [(); 3].map(|()| channel());
    runtime.spawn(async move {
        let _until_shutdown = running;
        std::future::pending::<()>().await;
    });
    runtime.spawn(async move {
        // The runtime is dropped during this one poll.
        started.send(()).unwrap();
        shutdown.recv().unwrap_err();
        let _ = limiter.try_acquire("alice").await;
    });
    has_started.recv().unwrap();
    std::thread::spawn(move || {
        drop(runtime);
        ended.send(())
    });
    has_ended
        .recv_timeout(Duration::from_secs(10))
        .expect("the call keeps its runtime from ending");
    assert_eq!(store.stats().outages, 0);
}

#[test]
#[ignore = "needs redis-server"]
fn runtimes_that_take_turns_do_not_wait_for_each_other() {
    let (server, runtimes) = (Server::start(), [runtime(), runtime()]);
    let store = runtimes[0].block_on(server.store());
    let limiter = limiter(&store);
    for turn in 0..20 {
        assert_eq!(runtimes[turn % 2].block_on(passes(&limiter, "alice", 1)), 1);
        assert_eq!(runtime().block_on(passes(&limiter, "alice", 1)), 1);
    }
    assert_eq!(store.stats().outages, 0);
    let has_one_each = async || server.run::<String>(&["INFO"]).contains("connected_clients:3\r");
    Driver::NewRuntime.until("the others have closed", has_one_each);
}

#[test]
#[ignore = "needs redis-server"]
fn a_clusters_slots_are_refreshed_when_each_call_has_its_own_block_on() {
    let mut nodes = runtime().block_on(cluster());
    let replica = runtime().block_on(replica_of_first(&nodes));
    let drivers = Driver::both();
    let limiters = drivers.each_ref().map(|driver| limiter(&driver.run(nodes[0].store())));
    let [key, ..] = spread_keys(&nodes[0], &limiters[0]);
    nodes[0].kill();
    for (driver, limiter) in drivers.iter().zip(&limiters) {
        assert_eq!(driver.run(fallback_passes(limiter, &key, 1)), 1);
    }
    replica.run::<()>(&["CLUSTER", "FAILOVER", "TAKEOVER"]);
    for (driver, limiter) in drivers.iter().zip(&limiters) {
        driver.until("the replica answers", async || is_shared(limiter, &key).await);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_hung_server_is_an_outage_though_every_caller_gives_up_first() {
    for driver in Driver::both() {
        let server = Server::start();
        let store = driver.run(server.builder().timeout(SECOND).connect()).unwrap();
        let limiter = limiter(&store);
        server.freeze();
        driver.until("the policy answers", async || {
            falls_back_within(&limiter, 5 * MILLISECOND).await
        });
        assert!(store.outage_cause().unwrap().to_string().contains("no answer"));
        server.thaw();
        driver.until("Redis answers", async || is_shared(&limiter, "alice").await);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn one_abandoned_call_is_enough_to_find_that_the_server_hangs() {
    let server = Server::start();
    let store = server.builder().timeout(SECOND).connect().await.unwrap();
    server.freeze();
    let limiter = limiter(&store);
    let _ = timeout(MILLISECOND, limiter.try_acquire("alice")).await;
    eventually("the outage has begun", async || store.outage_cause().is_some()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn callers_who_give_up_on_a_working_server_start_no_outage() {
    let server = Server::start();
    let store = server.store().await;
    let limiter = limiter(&store);
    for _ in 0..50 {
        tokio::select! {
            biased;
            _ = limiter.try_acquire("alice") => panic!("an answer needs a trip"),
            () = std::future::ready(()) => {}
        }
        assert_eq!(passes(&limiter, "alice", 1).await, 1);
    }
    assert_eq!(store.stats().outages, 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_statistics_count_calls_fallbacks_and_outages() {
    let mut server = Server::start();
    let store = server.store().await;
    let counts = || {
        let StoreStats { calls, failures, fallbacks, outages, ongoing_outages, .. } = store.stats();
        [calls, failures, fallbacks, outages, ongoing_outages]
    };
    let limiter = limiter(&store);
    assert_eq!(passes(&limiter, "alice", 3).await, 3);
    server.kill();
    assert_eq!(fallback_passes(&limiter, "alice", 4).await, 4);
    assert!(limiter.reset("alice").await.is_err());
    assert_eq!(counts(), [3, 5, 4, 1, 1]);
    server.restart();
    eventually("the outage is over", async || store.outage_cause().is_none()).await;
    assert_eq!(counts(), [3, 5, 4, 1, 0]);
}
