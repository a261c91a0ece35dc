//! Several servers on one Redis.

use std::net::SocketAddr;
use std::process::Command;

use millpond::Algorithm;
use rustix::process::Signal;

use crate::process::{Process, Server, Site, TOKEN, free_address, wait_until};

const GLOBAL: &str = "rule = [{ name = 'all', key = 'global', limit = '40/year' }]";

fn redis(site: &Site, address: SocketAddr, options: &[&str]) -> Process {
    let mut command = Command::new("redis-server");
    command.current_dir(site.folder()).args(["--bind", "127.0.0.1", "--save", ""]).args(options);
    Process::listening(command.args(["--port", &address.port().to_string()]), address)
}

/// How many of 80 requests to each server pass, sent from several threads at once.
fn admitted(servers: &[Server], path: &str) -> usize {
    let request = &format!("GET {path}");
    let statuses: Vec<u16> = std::thread::scope(|scope| {
        let clients = servers.iter().flat_map(|server| [server.client; 4]);
        let threads: Vec<_> =
            clients.map(|it| scope.spawn(move || it.statuses::<20>(request, &[]))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert!(statuses.iter().all(|status| [200, 429].contains(status)), "{statuses:?}");
    statuses.iter().filter(|&&status| status == 200).count()
}

#[test]
#[ignore = "needs redis-server"]
fn two_processes_admit_exactly_the_limit_between_them() {
    let rule = |name| {
        format!(
            "[[rule]]\nname = '{name}'\npath = '/{name}'\nalgorithm = '{name}'\nlimit = '100/9years'\n"
        )
    };
    let (site, address) =
        (Site::new(&Algorithm::ALL.iter().map(rule).collect::<String>()), free_address());
    let _redis = redis(&site, address, &[]);
    let flags = format!("--redis redis://{address} --redis-timeout 1min --admin 0");
    let servers = [(); 2].map(|()| site.start(&flags));
    for &algorithm in Algorithm::ALL {
        let expected = if algorithm == Algorithm::LeakyBucket { 1 } else { 100 };
        assert_eq!(admitted(&servers, &format!("/{algorithm}")), expected, "{algorithm}");
    }
    let admin = servers[0].admin();
    assert_eq!(
        admin.send("GET /throttled", &[TOKEN]).json()["throttled"][0]["client"],
        "127.0.0.1"
    );
    let reset = admin.send("POST /reset?client=127.0.0.1", &[TOKEN]).json();
    assert_eq!(reset["reset"].as_array().unwrap().len(), Algorithm::ALL.len());
    assert_eq!(servers[0].client.status("GET /token_bucket", &[]), 200);
}

#[test]
#[ignore = "needs redis-server"]
fn an_outage_follows_the_flags_and_ends_by_itself() {
    let (site, address) = (Site::new(GLOBAL), free_address());
    let first = redis(&site, address, &[]);
    let servers =
        ["--fallback-share 2", "--fallback-share 2", "--on-outage allow", "--on-outage deny"]
            .map(|flags| site.start(&format!("--redis redis://{address} {flags}")));
    first.signal(Signal::STOP);
    assert_eq!(admitted(&servers[..2], "/"), 40);
    drop(first);
    assert_eq!((admitted(&servers[2..3], "/"), admitted(&servers[3..], "/")), (80, 0));
    let _second = redis(&site, address, &[]);
    wait_until(|| servers[3].client.status("GET /", &[]) == 200);
}

#[test]
#[ignore = "needs redis-server"]
fn the_server_starts_while_redis_is_down() {
    let (site, address) = (Site::new(GLOBAL), free_address());
    let mut command = site.command("--on-outage deny --admin 0");
    let server =
        Server::start(command.env("MILLPOND_REDIS_URL", format!("redis://:hunter2@{address}")));
    assert_eq!(server.client.status("GET /", &[]), 429);
    assert_eq!(server.admin().status("GET /health", &[]), 200);
    server.process.wait_for_log("the outage policy answers", 1);

    let _redis = redis(&site, address, &["--requirepass", "hunter2"]);
    wait_until(|| server.client.status("GET /", &[]) == 200);
    server.process.wait_for_log("Redis answers again", 1);
    assert!(!server.process.log().contains("hunter2"));
}

#[test]
#[ignore = "needs redis-server"]
fn a_wrong_password_stops_the_server_at_start() {
    let (site, address) = (Site::new(GLOBAL), free_address());
    let _redis = redis(&site, address, &["--requirepass", "right"]);
    let message = site.refusal(&format!("--redis redis://:hunter2@{address}"));
    assert!(message.contains("password is wrong") && !message.contains("hunter2"), "{message}");
}
