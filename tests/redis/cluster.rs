//! A cluster of three primaries.

use millpond::Quota;
use millpond::redis::{SharedLimiter, reserve_all, try_acquire_all};

use crate::outage::{fallback_passes, recovery};
use crate::server::Server;
use crate::{eventually, passes, sum_of_tasks, take};

const RANGES: [[u16; 2]; 3] = [[0, 5460], [5461, 10_922], [10_923, 16_383]];

pub fn node() -> Server {
    let options = "--cluster-enabled yes --cluster-require-full-coverage no \
                   --cluster-node-timeout 3000 --repl-diskless-sync-delay 0";
    Server::with_options(&options.split_whitespace().collect::<Vec<_>>())
}

pub fn id(node: &Server) -> String {
    node.run(&["CLUSTER", "MYID"])
}

fn meet(node: &Server, other: &Server) {
    let [port, bus_port] = [other.port, other.bus_port].map(|port| port.to_string());
    node.run::<()>(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus_port]);
}

pub async fn cluster() -> [Server; 3] {
    let nodes = [(); 3].map(|()| node());
    for (index, node) in nodes.iter().enumerate() {
        let [first, last] = RANGES[index].map(|slot| slot.to_string());
        node.run::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]);
        node.run::<()>(&["CLUSTER", "ADDSLOTSRANGE", &first, &last]);
        nodes[..index].iter().for_each(|other| meet(node, other));
    }
    let is_ready = |node: &Server| {
        let info: String = node.run(&["CLUSTER", "INFO"]);
        info.contains("cluster_state:ok") && info.contains("cluster_slots_ok:16384")
    };
    eventually("the cluster has formed", async || nodes.iter().all(is_ready)).await;
    nodes
}

pub fn slot(node: &Server, limiter: &SharedLimiter, key: &str) -> u16 {
    node.run(&["CLUSTER", "KEYSLOT", &limiter.redis_key(key)])
}

/// A key for each of the nodes.
pub fn spread_keys(node: &Server, limiter: &SharedLimiter) -> [String; 3] {
    RANGES.map(|[first, last]| {
        let mut keys = (0..).map(|number: u32| number.to_string());
        keys.find(|key| (first..=last).contains(&slot(node, limiter, key))).unwrap()
    })
}

/// A replica of the first node that the others know, so that they can promote it.
pub async fn replica_of_first(nodes: &[Server]) -> Server {
    let replica = node();
    nodes.iter().for_each(|node| meet(&replica, node));
    let (primary, replica_id) = (id(&nodes[0]), id(&replica));
    let follows = async || replica.try_run::<()>(&["CLUSTER", "REPLICATE", &primary]).is_ok();
    eventually("the replica knows its primary", follows).await;
    let knows_replica = |node: &Server| {
        let replicas = node.run::<Vec<String>>(&["CLUSTER", "REPLICAS", &primary]);
        replicas.concat().contains(&replica_id)
    };
    let is_linked = || replica.run::<String>(&["INFO"]).contains("master_link_status:up");
    eventually("the replica is known", async || is_linked() && nodes.iter().all(knows_replica))
        .await;
    replica
}

pub fn begin_migration(slot: u16, from: &Server, to: &Server) {
    to.run::<()>(&["CLUSTER", "SETSLOT", &slot.to_string(), "IMPORTING", &id(from)]);
    from.run::<()>(&["CLUSTER", "SETSLOT", &slot.to_string(), "MIGRATING", &id(to)]);
}

pub fn finish_migration(slot: u16, from: &Server, to: &Server) {
    let (slot, port) = (slot.to_string(), to.port.to_string());
    for key in from.run::<Vec<String>>(&["CLUSTER", "GETKEYSINSLOT", &slot, "1000"]) {
        from.run::<()>(&["MIGRATE", "127.0.0.1", &port, &key, "0", "60000"]);
    }
    for node in [to, from] {
        node.run::<()>(&["CLUSTER", "SETSLOT", &slot, "NODE", &id(to)]);
    }
}

fn script_calls(nodes: &[Server]) -> u64 {
    nodes.iter().map(|node| node.calls("eval")).sum()
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn keys_spread_over_the_nodes_whatever_their_text() {
    let nodes = cluster().await;
    let limiter = nodes[0].store().await.limiter("{api}", Quota::per_day(2)).build().unwrap();
    for number in 0..90 {
        assert_eq!(passes(&limiter, &format!("{{tag}}{number}"), 3).await, 2);
    }
    for node in &nodes {
        assert!(node.run::<u64>(&["DBSIZE"]) > 15);
        assert!(!node.run::<String>(&["INFO", "errorstats"]).contains("MOVED"));
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn limits_on_one_key_or_under_a_tagged_prefix_take_one_call() {
    let nodes = cluster().await;
    for (prefix, other_key) in [("millpond", "alice"), ("{shop}", "everyone")] {
        let store = nodes[1].builder().prefix(prefix).connect().await.unwrap();
        let hourly = store.limiter("hourly", Quota::per_hour(5)).build().unwrap();
        let daily = store.limiter("daily", Quota::per_day(3)).build().unwrap();
        let before = script_calls(&nodes);
        for request in 0..4 {
            let claims = [hourly.claim("alice"), daily.claim(other_key)];
            let decision = try_acquire_all(&claims).await.unwrap().decision();
            assert_eq!((decision.is_allowed(), decision.is_fallback()), (request < 3, false));
        }
        assert_eq!(script_calls(&nodes) - before, 4);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn limits_in_different_slots_are_decided_together_without_crossslot() {
    let nodes = cluster().await;
    let store = nodes[0].store().await;
    let user = store.limiter("user", Quota::per_day(1)).build().unwrap();
    let global = store.limiter("global", Quota::per_day(10)).build().unwrap();
    let race = |key_of: fn(usize) -> String| {
        let (user, global) = (user.clone(), global.clone());
        sum_of_tasks(20, move |task| {
            let (user, global) = (user.clone(), global.clone());
            async move {
                let mut claims = [user.claim(key_of(task)), global.claim("")];
                claims.rotate_left(task % 2);
                let decision = try_acquire_all(&claims).await.unwrap().decision();
                assert!(!decision.is_fallback());
                u64::from(decision.is_allowed())
            }
        })
    };
    assert_ne!(slot(&nodes[0], &user, "alice"), slot(&nodes[0], &global, ""));
    assert_eq!(race(|_| "alice".into()).await, 1);
    assert_eq!(global.peek("").await.unwrap().remaining(), 9);
    assert_eq!(race(|task| task.to_string()).await, 9);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_key_is_followed_while_its_slot_moves() {
    let nodes = cluster().await;
    let limiter = nodes[0].store().await.limiter("api", Quota::per_day(10)).build().unwrap();
    let [key, ..] = spread_keys(&nodes[0], &limiter);
    let (from, to, slot) = (&nodes[0], &nodes[1], slot(&nodes[0], &limiter, &key).to_string());
    assert_eq!(take(&limiter, &key, 1).await.remaining(), 9);

    to.run::<()>(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id(from)]);
    from.run::<()>(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &id(to)]);
    assert_eq!(take(&limiter, &key, 1).await.remaining(), 8);
    let (port, name) = (to.port.to_string(), limiter.redis_key(&key));
    from.run::<()>(&["MIGRATE", "127.0.0.1", &port, &name, "0", "60000"]);
    assert_eq!(take(&limiter, &key, 1).await.remaining(), 7);
    for node in [to, from] {
        node.run::<()>(&["CLUSTER", "SETSLOT", &slot, "NODE", &id(to)]);
    }
    assert_eq!(take(&limiter, &key, 1).await.remaining(), 6);
    let errors: String = from.run(&["INFO", "errorstats"]);
    assert!(errors.contains("ASK") && errors.contains("MOVED"), "{errors}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_dead_node_affects_only_its_keys_until_its_replica_takes_over() {
    let mut nodes = cluster().await;
    let replica = replica_of_first(&nodes).await;
    let limiter = nodes[0].store().await.limiter("api", Quota::per_day(10)).build().unwrap();
    let keys = spread_keys(&nodes[0], &limiter);
    assert_eq!(passes(&limiter, &keys[0], 4).await, 4);
    eventually("the replica has the key", async || replica.run::<u64>(&["DBSIZE"]) == 1).await;

    nodes[0].kill();
    assert_eq!(fallback_passes(&limiter, &keys[0], 1).await, 1);
    assert_eq!(passes(&limiter, &keys[1], 12).await + passes(&limiter, &keys[2], 12).await, 20);
    recovery(&limiter, &keys[0]).await;
    assert_eq!(passes(&limiter, &keys[0], 12).await, 6);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_decision_over_keys_on_both_sides_of_a_migration_is_made_by_redis() {
    let nodes = cluster().await;
    let store = nodes[0].store().await;
    let build = |name, count| store.limiter(name, Quota::per_day(count)).max_keys(0).build();
    let (old, new) = (build("old", 20).unwrap(), build("new", 5).unwrap());
    let places = store.concurrency_limiter("places", 9).build().unwrap();
    let [key, ..] = spread_keys(&nodes[0], &old);
    assert_eq!(passes(&old, &key, 1).await, 1);

    let slot = slot(&nodes[0], &old, &key);
    begin_migration(slot, &nodes[0], &nodes[1]);
    let mut held = Vec::new();
    for request in 0..8 {
        let answer = reserve_all(&[old.claim(&key), places.claim(&key), new.claim(&key)]).await;
        match answer.unwrap() {
            Ok((receipts, permits)) => held.push((receipts, permits)),
            Err(denial) => assert_eq!((request >= 5, denial.limit()), (true, Some("new"))),
        }
    }
    assert_eq!((held.len(), places.in_flight(&key).await.unwrap()), (5, 5));
    assert_eq!((store.outage_cause(), store.stats().fallbacks), (None, 0));

    finish_migration(slot, &nodes[0], &nodes[1]);
    assert_eq!((passes(&old, &key, 20).await, passes(&new, &key, 1).await), (14, 0));
    assert_eq!(store.stats().outages, 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_unserved_slot_takes_every_key_down_only_if_the_cluster_needs_full_coverage() {
    let nodes = cluster().await;
    let store = nodes[0].store().await;
    let limiter = store.limiter("api", Quota::per_day(1_000_000)).build().unwrap();
    let [lost, ..] = spread_keys(&nodes[0], &limiter);
    let lost_slot = slot(&nodes[0], &limiter, &lost);
    let is_neighbour = |key: &String| {
        let slot = slot(&nodes[0], &limiter, key);
        slot != lost_slot && slot <= RANGES[0][1]
    };
    let neighbour = (0..).map(|number: u32| number.to_string()).find(is_neighbour).unwrap();
    let says_why = || store.outage_cause().unwrap().to_string().contains("CLUSTERDOWN");

    nodes[0].run::<()>(&["CLUSTER", "DELSLOTS", &lost_slot.to_string()]);
    assert_eq!(fallback_passes(&limiter, &lost, 3).await, 3);
    assert!(says_why());
    assert_eq!(passes(&limiter, &neighbour, 3).await, 3);

    nodes[0].set("cluster-require-full-coverage", "yes");
    // The node looks at its coverage only when a slot changes.
    for change in ["ADDSLOTS", "DELSLOTS"] {
        nodes[0].run::<()>(&["CLUSTER", change, &lost_slot.to_string()]);
    }
    let is_down = async || limiter.peek(&neighbour).await.unwrap().is_fallback();
    eventually("the cluster is down", is_down).await;
    assert!(says_why());

    nodes[0].run::<()>(&["CLUSTER", "ADDSLOTS", &lost_slot.to_string()]);
    recovery(&limiter, &lost).await;
    eventually("the outage is over", async || store.outage_cause().is_none()).await;
}
