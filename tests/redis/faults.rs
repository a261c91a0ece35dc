//! Three processes share one limit for each outage policy, through four faults of a cluster.
//!
//! The test starts itself three times. At each tick it tells the processes the time, and each makes
//! more requests than the limit allows. A fault strikes while a tick's requests are on their way.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use millpond::redis::{Outage, Store, try_acquire_all};
use millpond::{ManualClock, Quota};
use tokio::task::JoinSet;

use crate::cluster::{begin_migration, cluster, finish_migration, replica_of_first};
use crate::server::START;
use crate::{SECOND, eventually};

const TEST: &str = "faults::every_policy_keeps_its_bound_and_every_process_returns";
const URL: &str = "MILLPOND_FAULT_URL";
/// Its slot is on the first node.
const PREFIX: &str = "{b}";
const POLICIES: [Outage; 3] = [Outage::Deny, Outage::Local, Outage::Allow];
const PROCESSES: u64 = 3;
const REQUESTS: u64 = 8;
const RATE: u64 = 6;
const BURST: u64 = 12;

/// For each policy: admissions by Redis, admissions by the policy, and answers by the policy.
type Report = [[u64; 3]; 3];

async fn be_a_process(url: String) {
    let clock = ManualClock::new();
    clock.advance(START);
    let builder = Store::builder(url).prefix(PREFIX).timeout(SECOND).fallback_share(PROCESSES);
    let store = builder.clock(clock.clone()).connect().await.unwrap();
    let limiter = |name: String, outage| {
        store.limiter(name, Quota::per_second(RATE).with_burst(BURST)).on_outage(outage).build()
    };
    let limiters = POLICIES.map(|outage| limiter(format!("{outage:?}"), outage).unwrap());
    // A second key, which is never stored, makes a migrating slot refuse the call for both.
    let free = limiter("free".into(), Outage::Allow).unwrap();
    for _tick in std::io::stdin().lines() {
        clock.advance(SECOND);
        let mut requests = JoinSet::new();
        for (policy, limiter) in (0..REQUESTS).flat_map(|_| limiters.iter().cloned().enumerate()) {
            let free = free.clone();
            requests.spawn(async move {
                let claims = [limiter.claim("alice"), free.claim("alice").cost(0)];
                (policy, try_acquire_all(&claims).await.unwrap().decision())
            });
        }
        let mut report = Report::default();
        for (policy, decision) in requests.join_all().await {
            report[policy][usize::from(decision.is_fallback())] += u64::from(decision.is_allowed());
            report[policy][2] += u64::from(decision.is_fallback());
        }
        eprintln!("{}", serde_json::json!((report, store.outage_cause().map(|it| it.to_string()))));
    }
}

struct Fleet {
    /// Each ends when its input does.
    processes: Vec<Child>,
    /// For each tick, each process's report.
    history: Vec<Vec<Report>>,
}

impl Fleet {
    fn start(url: &str) -> Self {
        let start = |_| {
            let mut command = Command::new(std::env::current_exe().unwrap());
            command.args([TEST, "--exact", "--ignored", "--nocapture"]).env(URL, url);
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap()
        };
        Self { processes: (0..PROCESSES).map(start).collect(), history: Vec::new() }
    }

    /// Gives each process's outage cause.
    fn tick(&mut self, meanwhile: impl FnOnce()) -> Vec<Option<String>> {
        self.processes.iter_mut().for_each(|it| writeln!(it.stdin.as_mut().unwrap()).unwrap());
        meanwhile();
        let read = |process: &mut Child| {
            let mut lines = BufReader::new(process.stderr.as_mut().unwrap()).lines();
            let line = lines.find(|line| !line.as_ref().unwrap().is_empty()).unwrap().unwrap();
            serde_json::from_str::<(Report, Option<String>)>(&line).expect(&line)
        };
        let (reports, causes) = self.processes.iter_mut().map(read).unzip();
        self.history.push(reports);
        causes
    }

    async fn see_outage(&mut self, cause: &str, fault: impl FnOnce()) {
        self.tick(fault);
        let names_it = |seen: &Option<String>| seen.as_ref().is_some_and(|it| it.contains(cause));
        eventually(cause, async || self.tick(|| ()).iter().all(names_it)).await;
        (0..5).for_each(|_| drop(self.tick(|| ())));
    }

    async fn see_recovery(&mut self, repair: impl FnOnce()) {
        self.tick(repair);
        let mut good_ticks = 0;
        eventually("every process is back, and Redis admits the rate", async || {
            let has_no_cause = self.tick(|| ()).iter().all(Option::is_none);
            let total = |policy, column| self.total(self.history.len() - 1.., policy, column);
            let is_shared = (0..3).all(|policy| total(policy, 2) == 0 && total(policy, 0) >= RATE);
            good_ticks = if has_no_cause && is_shared { good_ticks + 1 } else { 0 };
            good_ticks == 3
        })
        .await;
    }

    fn total(&self, ticks: std::ops::RangeFrom<usize>, policy: usize, column: usize) -> u64 {
        self.history[ticks].iter().flatten().map(|report| report[policy][column]).sum()
    }
}

/// Whether every span of ticks keeps to one part in `share` of the bucket.
fn fits_bucket(mut admitted: impl Iterator<Item = u64>, share: u64) -> bool {
    let (rate, burst) = (RATE / share, BURST / share);
    admitted
        .try_fold(burst, |tokens, taken| (tokens + rate).min(burst).checked_sub(taken))
        .is_some()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs redis-server"]
async fn every_policy_keeps_its_bound_and_every_process_returns() {
    if let Ok(url) = std::env::var(URL) {
        return be_a_process(url).await;
    }
    let mut nodes = cluster().await;
    let replica = replica_of_first(&nodes).await;
    let slot = replica.run(&["CLUSTER", "KEYSLOT", PREFIX]);
    let mut fleet = Fleet::start(&nodes[0].url());
    fleet.see_recovery(|| ()).await;

    fleet.see_outage("cannot be used", || nodes[0].kill()).await;
    fleet.see_recovery(|| ()).await;
    // A migration is no outage, however long it lasts.
    fleet.see_recovery(|| begin_migration(slot, &replica, &nodes[1])).await;
    fleet.see_recovery(|| finish_migration(slot, &replica, &nodes[1])).await;
    fleet.see_outage("maxmemory", || nodes[1].set("maxmemory", "1")).await;
    fleet.see_recovery(|| nodes[1].set("maxmemory", "0")).await;
    fleet.see_outage("no answer", || nodes[1].freeze()).await;
    fleet.see_recovery(|| nodes[1].thaw()).await;
    for process in &mut fleet.processes {
        assert!(process.wait().unwrap().success());
    }

    for (policy, outage) in POLICIES.into_iter().enumerate() {
        let (history, [_, admitted, answered]) =
            (&fleet.history, [0, 1, 2].map(|column| fleet.total(0.., policy, column)));
        // The failover took longer than a refill, so writes that it lost forgive nothing more.
        let by_redis = history.iter().map(|tick| tick.iter().map(|it| it[policy][0]).sum());
        assert!(fits_bucket(by_redis, 1), "{outage:?}: {history:?}");
        let keeps_share = |process: usize| {
            fits_bucket(history.iter().map(|tick| tick[process][policy][1]), PROCESSES)
        };
        assert!(answered >= 3 * 5 * PROCESSES * REQUESTS);
        match outage {
            Outage::Deny => assert_eq!(admitted, 0),
            Outage::Allow => assert_eq!(admitted, answered),
            _ => assert!(admitted > 0 && (0..PROCESSES as usize).all(keeps_share), "{history:?}"),
        }
    }
}
