use serde_json::json;

use crate::process::{Server, Site, TOKEN};

const RULES: &str = "exempt = ['header:x-monitor=hunter2']
    rule = [
        { name = 'users', path = '/u', key = 'user', limit = '1/day' },
        { name = 'keys', path = '/k', key = 'header:x-key', limit = '1/h', unless = 'query:pass=hunter2' },
    ]";
const GUARDED: [&str; 3] = ["GET /rules", "GET /throttled", "POST /reset?client=user:ann"];

#[test]
fn all_but_health_and_metrics_need_the_token() {
    let site = Site::new(RULES);
    site.write("token", "\u{feff}fr0m-file\r\n");
    let mut without = site.command("--admin 0");
    let servers = [
        (site.start("--admin 0"), Some(TOKEN)),
        (site.start("--admin 0 --admin-token-file token"), Some("Authorization: bearer fr0m-file")),
        (Server::start(without.env_clear()), None),
    ];
    for (server, right) in servers {
        let admin = server.admin();
        assert_eq!(["GET /health", "GET /metrics"].map(|it| admin.status(it, &[])), [200; 2]);
        for series in ["errors_total", "reload_failed", "save_failed"] {
            assert_eq!(server.metric(&[series]), 0);
        }
        let wrong = ["Bearer", "Bearer t0ke", "Bearer t0kens", "Basic t0ken", "Bearer t0ken"];
        let wrong = wrong.map(|value| format!("Authorization: {value}"));
        for header in wrong.iter().map(String::as_str).chain(["A: b"]).chain(right) {
            let expected = if Some(header) == right { 200 } else { 401 };
            assert_eq!(GUARDED.map(|it| admin.status(it, &[header])), [expected; 3], "{header}");
        }
        assert_eq!(server.client.send("GET /rules", &[TOKEN]).body, "");
    }
    site.write("token", "\n");
    assert!(
        site.refusal("--admin 0 --admin-token-file token").contains("must hold the admin token")
    );
}

#[test]
fn an_operator_finds_a_throttled_client_and_resets_it() {
    let site = Site::new(RULES);
    let server = site.start("--admin 0 --user-header X-User");
    let admin = server.admin();
    let requests = [("GET /u", "X-User: ann+1"), ("GET /k", "X-Key: hunter2")];
    for (request, header) in requests {
        assert_eq!(server.client.statuses(request, &[header]), [200, 429]);
    }
    assert_eq!(server.metric(&["rule=\"users\"", "denied"]), 1);

    let list = admin.send("GET /throttled", &[TOKEN]);
    assert!(!list.body.contains("hunter2"));
    let list = list.json();
    assert_eq!(
        (&list["total"], &list["throttled"][0]["client"]),
        (&json!(2), &json!("user:ann+1"))
    );
    assert!((86_000..=86_401).contains(&list["throttled"][0]["retry_after"].as_u64().unwrap()));
    for (row, (request, header)) in list["throttled"].as_array().unwrap().iter().zip(requests) {
        let client: String =
            form_urlencoded::byte_serialize(row["client"].as_str().unwrap().as_bytes()).collect();
        assert_eq!(admin.status(&format!("GET /reset?client={client}"), &[TOKEN]), 405);
        let reset = admin.send(&format!("POST /reset?client={client}"), &[TOKEN]);
        assert_eq!(reset.json(), json!({ "reset": [row["rule"]] }));
        assert_eq!(server.client.statuses(request, &[header]), [200, 429]);
    }
    for query in ["", "?client=nonsense", "?user=ann"] {
        assert_eq!(admin.status(&format!("POST /reset{query}"), &[TOKEN]), 400);
    }
    assert_eq!(
        admin.send("POST /reset?client=header:x-key=hunter2", &[TOKEN]).json()["reset"][0],
        "keys"
    );
    assert!(["hunter2", "t0ken"].iter().all(|secret| !server.process.log().contains(secret)));
}

#[test]
fn the_rules_in_force_are_listed_without_their_secrets() {
    let site = Site::new(RULES);
    let server = site.start("--admin 0");
    let rules = || server.admin().send("GET /rules", &[TOKEN]);
    assert!(rules().body.contains("header:x-monitor=") && !rules().body.contains("hunter2"));
    site.write("rules.toml", &RULES.replace("'users'", "'people'"));
    server.process.wait_for_log("reloaded", 1);
    assert_eq!(rules().json()["rule"][0]["name"], "people");
}
