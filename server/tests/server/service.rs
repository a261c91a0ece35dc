//! Stopping, the state file, and the limits on clients.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::client::Answer;
use crate::process::{PATIENCE, Site, wait_until};

const RULES: &str = "rule = [{ name = 'otp', path = '/otp', limit = '2/day', lockout = '9days' }]";
const STATE: &str = "--state state.json";

fn assert_locked_out(site: &Site) {
    let wait = site.start(STATE).client.send("POST /otp", &[]).retry_after();
    assert!((8 * 86_400..=9 * 86_400 + 1).contains(&wait), "{wait}");
}

#[test]
fn a_stop_drains_and_then_saves() {
    let site = Site::new(RULES);
    let mut server = site.start(STATE);
    let (idle, mut begun) = (server.client.connect(), server.client.connect());
    begun.write_all(b"POST /otp HTTP/1.1\r\n").unwrap();
    assert_eq!(server.client.statuses("POST /otp", &[]), [200, 200]);

    server.process.signal(Signal::TERM);
    wait_until(|| TcpStream::connect(server.client.server).is_err());
    assert_eq!((&idle).read(&mut [0]).unwrap(), 0);
    begun.write_all(b"Host: a\r\n\r\n").unwrap();
    assert_eq!(Answer::read(begun).status, 429);
    assert!(server.process.ends_well());
    assert_locked_out(&site);
}

#[test]
fn the_state_is_private_and_survives_a_kill_with_no_litter() {
    let site = Site::new(RULES);
    site.write("state.json.saving", "what a killed save left");
    let server = site.start(STATE);
    assert_eq!(server.client.statuses("POST /otp", &[]), [200, 200, 429]);
    let state = || fs::read(site.path("state.json")).unwrap();
    // The first of these saves may have begun before the lockout.
    for _ in 0..2 {
        let before = state();
        wait_until(|| state() != before);
    }
    drop(server);
    assert_eq!(fs::read_dir(site.folder()).unwrap().count(), 2);
    assert_eq!(fs::metadata(site.path("state.json")).unwrap().permissions().mode() & 0o777, 0o600);
    assert_locked_out(&site);
}

#[test]
fn a_linked_state_file_stays_a_link() {
    let site = Site::new(RULES);
    site.start("--state real.json").stop();
    symlink("real.json", site.path("state.json")).unwrap();
    let server = site.start(STATE);
    assert_eq!(server.client.statuses("POST /otp", &[]), [200, 200, 429]);
    server.stop();
    assert!(site.path("state.json").is_symlink());
    assert_locked_out(&site);
}

#[test]
fn a_state_file_that_cannot_be_used_stops_the_server_and_is_left_as_it_is() {
    let site = Site::new(RULES);
    for damaged in ["", "{\"version\": 1, \"rul", "{\"version\": 99, \"rules\": {}}"] {
        site.write("state.json", damaged);
        assert!(site.refusal(STATE).contains("cannot restore state.json"));
        assert_eq!(fs::read_to_string(site.path("state.json")).unwrap(), damaged);
    }
    assert!(site.refusal("--state no/folder.json").contains("cannot save"));
}

#[test]
fn a_head_past_its_limits_is_refused() {
    let site = Site::new(RULES);
    let server = site.start("");
    let header = |bytes| format!("Cookie: {}", "a".repeat(bytes));
    assert_eq!(server.client.status("GET /", &[&header(60 << 10)]), 200);
    assert_eq!(server.client.status("GET /", &[&header(66 << 10)]), 431);
    assert_eq!(server.client.status("GET /", &["A: b"; 90]), 200);
    assert_eq!(server.client.status("GET /", &["A: b"; 101]), 431);
}

#[test]
fn slow_clients_are_closed_and_make_room_for_those_that_wait() {
    let site = Site::new(RULES);
    let server = site.start("--admin 0");
    let start = Instant::now();
    let writes_until_closed = |bytes: &[u8], pause| {
        let mut stream = server.client.connect();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(b"GET /").unwrap();
        let error = loop {
            assert!(start.elapsed() < 2 * PATIENCE);
            match stream.write_all(bytes) {
                Ok(()) => std::thread::sleep(pause),
                Err(error) => break error,
            }
        };
        assert_ne!(error.kind(), ErrorKind::WouldBlock);
    };
    std::thread::scope(|scope| {
        scope.spawn(|| writes_until_closed(b"a", Duration::from_millis(100)));
        // This one asks and never reads.
        scope.spawn(|| writes_until_closed(b"otp HTTP/1.1\r\n\r\nGET /", Duration::ZERO));

        let _silent: Vec<_> = (0..64).map(|_| server.admin().connect()).collect();
        assert_eq!(server.client.status("GET /", &[]), 200);
        assert_eq!(server.admin().status("GET /health", &[]), 200);
        assert!(start.elapsed() >= Duration::from_secs(10));
    });
}
