use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use rustix::process::Signal;

use crate::process::{Server, Site, wait_until};

fn rules(count: u32) -> String {
    format!("[[rule]]\nname = 'all'\nlimit = '{count}/day'\n")
}

fn has_quota(server: &Server, count: u32) -> bool {
    let answer = server.client.send("GET /", &[]);
    answer.header("ratelimit-policy").unwrap().contains(&format!(";q={count};"))
}

#[test]
fn a_changed_file_is_reloaded_and_debts_stay() {
    let site = Site::new(&rules(1));
    let server = site.start("");
    assert_eq!(server.client.statuses("GET /", &[]), [200, 429]);
    site.write("rules.toml", &(rules(2) + "path = ['/', '/u/<id>']"));
    server.process.wait_for_log("reloaded", 1);
    assert_eq!(server.client.statuses("GET /", &[]), [200, 429]);
    assert!(server.process.log().contains("rules.toml: line 4: "));
}

#[test]
fn wrong_rules_leave_the_old_in_force() {
    let site = Site::new(&rules(1));
    let server = site.start("--admin 0");
    let wrong =
        [Some(String::new()), Some(rules(2) + "in_flight = 1"), Some(rules(2).repeat(2)), None];
    for (before, text) in wrong.iter().enumerate() {
        match text {
            Some(text) => site.write("rules.toml", text),
            None => fs::remove_file(site.path("rules.toml")).unwrap(),
        }
        server.process.wait_for_log("the old rules stay in force", before + 1);
        assert!(has_quota(&server, 1));
        assert_eq!(server.metric(&["reload_failed"]), 1);
    }
    site.write("rules.toml", &rules(3));
    server.process.wait_for_log("reloaded", 1);
    assert!(has_quota(&server, 3));
    assert_eq!(server.metric(&["reload_failed"]), 0);
}

/// Kubernetes links the file through `..data`, and renames a new link over that.
#[test]
fn a_swapped_link_is_followed() {
    let site = Site::new("");
    let publish = |count: u32| {
        site.write(&format!("..{count}/rules.toml"), &rules(count));
        symlink(format!("..{count}"), site.path("..next")).unwrap();
        fs::rename(site.path("..next"), site.path("..data")).unwrap();
    };
    publish(1);
    fs::remove_file(site.path("rules.toml")).unwrap();
    symlink("..data/rules.toml", site.path("rules.toml")).unwrap();
    let server = site.start("");
    for count in [2, 3] {
        publish(count);
        wait_until(|| has_quota(&server, count));
    }
}

#[test]
fn a_hangup_reloads() {
    let site = Site::new(&rules(1));
    let server = site.start("");
    server.process.signal(Signal::HUP);
    server.process.wait_for_log("reloaded", 1);
    assert!(has_quota(&server, 1));
}

#[test]
fn a_reload_that_hangs_delays_no_connection_and_no_stop() {
    let site = Site::new(&rules(1));
    let server = site.start("");
    assert!(Command::new("mkfifo").arg(site.path("pipe")).status().unwrap().success());
    fs::rename(site.path("pipe"), site.path("rules.toml")).unwrap();
    server.process.signal(Signal::HUP);
    // This returns once the server has opened the pipe, whose end it then waits for.
    let _writer = fs::File::create(site.path("rules.toml")).unwrap();
    assert_eq!(server.client.statuses("GET /", &[]), [200, 429]);
    server.stop();
}
