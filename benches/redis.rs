//! `millpond::redis` against what `redis-benchmark -c 50` gets from the same script call.
//!
//! `cargo bench -p millpond-benches --features redis --bench redis` starts a server of its own,
//! and needs `redis-server` and `redis-benchmark`.

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/redis/server.rs"]
mod server;

use std::process::Command;
use std::time::{Duration, Instant};

use millpond::Quota;
use millpond::redis::SharedLimiter;
use redis::Value;
use server::Server;

const TASKS: usize = 50;
const ROUNDS: usize = 7;
const PEER_CALLS: u64 = 50_000;

struct Workload {
    name: &'static str,
    limiter: SharedLimiter,
    requests: u64,
    is_allowed: bool,
}

impl Workload {
    /// Decisions a second.
    async fn run(&self) -> f64 {
        let (each, is_allowed, start) =
            (self.requests / TASKS as u64, self.is_allowed, Instant::now());
        let task = |limiter: SharedLimiter| async move {
            for _ in 0..each {
                let decision = limiter.try_acquire("192.0.2.7").await.unwrap();
                assert!(decision.is_allowed() == is_allowed && !decision.is_fallback());
            }
        };
        let tasks: tokio::task::JoinSet<()> =
            (0..TASKS).map(|_| task(self.limiter.clone())).collect();
        tasks.join_all().await;
        self.requests as f64 / start.elapsed().as_secs_f64()
    }
}

/// The very command that the limiter sends, as the server's slow log saw it.
async fn command_of(limiter: &SharedLimiter, server: &Server) -> Vec<String> {
    server.run::<()>(&["CONFIG", "SET", "slowlog-log-slower-than", "0"]);
    assert!(limiter.try_acquire("192.0.2.7").await.unwrap().is_allowed());
    server.run::<()>(&["CONFIG", "SET", "slowlog-log-slower-than", "-1"]);
    let entries: Vec<Vec<Value>> = server.run(&["SLOWLOG", "GET", "100"]);
    entries
        .iter()
        .map(|entry| redis::from_redis_value_ref::<Vec<String>>(&entry[3]).unwrap())
        .find(|words| words[0] == "EVALSHA")
        .unwrap()
}

/// Calls a second.
fn peer(server: &Server, command: &[String]) -> f64 {
    let options = format!("-h 127.0.0.1 -p {} -c {TASKS} -n {PEER_CALLS} --csv", server.port);
    let before = server.calls("set");
    let output = Command::new("redis-benchmark").args(options.split(' ')).args(command).output();
    let table = String::from_utf8(output.expect("redis-benchmark is installed").stdout).unwrap();
    assert_eq!(server.calls("set") - before, PEER_CALLS, "every call must be an admission");
    table.lines().last().unwrap().split("\",\"").nth(1).unwrap().parse().unwrap()
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

#[tokio::main]
async fn main() {
    let server = Server::start();
    let store = server.store().await;
    let plenty = Quota::per_hour(10_000_000_000);
    let leased = store.limiter("leased", plenty).lease(10_000, Duration::from_millis(100));
    let workloads = [
        ("every decision in Redis", store.limiter("plain", plenty), PEER_CALLS, true),
        (
            "a flood on a throttled key",
            store.limiter("flood", Quota::per_hour(1)),
            4_000_000,
            false,
        ),
        ("a hot key, leased by 10,000", leased, 4_000_000, true),
    ]
    .map(|(name, builder, requests, is_allowed)| Workload {
        name,
        limiter: builder.build().unwrap(),
        requests,
        is_allowed,
    });
    let command = command_of(&workloads[0].limiter, &server).await;
    assert!(workloads[1].limiter.try_acquire("192.0.2.7").await.unwrap().is_allowed());

    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let mut rates = vec![peer(&server, &command)];
        for workload in &workloads {
            rates.push(workload.run().await);
        }
        rounds.push(rates);
    }

    println!("| {TASKS} clients | decisions/s | ÷ redis-benchmark | ÷ every decision in Redis |");
    println!("|--|--|--|--|");
    let names = workloads.iter().map(|workload| workload.name);
    for (row, name) in ["redis-benchmark"].into_iter().chain(names).enumerate() {
        let rate = median(rounds.iter().map(|rates| rates[row]));
        let [to_peer, to_plain] =
            [0, 1].map(|base| median(rounds.iter().map(|rates| rates[row] / rates[base])));
        println!("| {name} | {rate:.0} | {to_peer:.2} | {to_plain:.2} |");
    }
}
