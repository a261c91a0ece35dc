//! What is read of a question, and what is answered.

use crate::process::Site;

const RULES: &str = "trusted_proxies = ['127.0.0.1']
    rule = [
        { name = 'otp', method = 'POST', path = '/otp', limit = '1/day' },
        { name = 'host', when = 'header:host=shop.test', limit = '1/day' },
    ]";
const ORIGINAL: [&str; 2] = ["X-Original-Method: POST", "X-Original-URI: /otp?a=1"];
const FORWARDED: [&str; 2] = ["X-Forwarded-Method: POST", "X-Forwarded-Uri: /otp?a=1"];
/// Each proxy, its headers, another proxy's, and its status for a denial.
const PROXIES: [(&str, [&str; 2], [&str; 2], u16); 3] = [
    ("nginx", ORIGINAL, FORWARDED, 403),
    ("traefik", FORWARDED, ORIGINAL, 429),
    ("caddy", FORWARDED, ORIGINAL, 429),
];

#[test]
fn with_no_proxy_the_request_itself_is_judged() {
    let site = Site::new(RULES);
    let server = site.start("");
    assert_eq!(server.client.statuses("GET /", &[ORIGINAL, FORWARDED].concat()), [200, 200]);
    assert_eq!(server.client.statuses("GET /", &["X-Forwarded-Host: shop.test"]), [200, 200]);
    assert_eq!(server.client.statuses("GET /", &["Host: shop.test"]), [200, 429]);

    let [admission, denial] = [(); 2].map(|()| server.client.send("POST /otp", &[]));
    assert_eq!((admission.status, admission.header("retry-after")), (200, None));
    assert_eq!(admission.header("ratelimit-policy"), Some("\"otp\";q=1;w=86400"));
    assert_eq!((denial.status, &denial.body[..]), (429, "Too many requests\n"));
    assert!((86_000..=86_401).contains(&denial.retry_after()));
}

#[test]
fn only_the_chosen_proxys_headers_count() {
    let site = Site::new(RULES);
    for (proxy, own, other, denial) in PROXIES {
        let server = site.start(&format!("--proxy {proxy}"));
        let forged = other.map(|line| line.replace("POST", "GET").replace("/otp", "/free"));
        let headers = [own[0], own[1], &forged[0], &forged[1]];
        assert_eq!(server.client.statuses("GET /free?b=2", &headers), [200, denial]);
        let another_client = [own[0], own[1], "X-Forwarded-For: 192.0.2.1"];
        assert_eq!(server.client.statuses("GET /", &another_client), [200, denial]);

        let get = own[0].replace("POST", "GET");
        assert_eq!(server.client.statuses("POST /otp", &[&get, own[1]]), [200, 200]);
        let host = [&get, own[1], "X-Forwarded-Host: shop.test"];
        assert_eq!(server.client.statuses("GET /", &host), [200, denial]);
    }
}

#[test]
fn a_question_that_cannot_be_believed_is_an_error_that_is_logged_once() {
    let site = Site::new(RULES);
    for (proxy, own, other, _) in PROXIES {
        let server = site.start(&format!("--proxy {proxy} --user-header X-User --admin 0"));
        let [method, target] = own.map(|line| line.split_once(':').unwrap().0);
        for (headers, cause) in [
            (&other[..], method),
            (&own[..1], target),
            (&own[1..], method),
            (&[own[0], &format!("{target}:")], target),
            (&[own[0], own[1], own[1]], "is repeated"),
            (&[own[0], own[1], "X-User: ann", "X-User: bo"], "x-user is repeated"),
        ] {
            let answer = server.client.send("POST /otp", headers);
            assert!(answer.status == 400 && answer.body.contains(cause), "{answer:?}");
        }
        assert_eq!(server.process.log().matches("cannot judge").count(), 2);
        assert_eq!(server.metric(&["millpond_server_errors_total"]), 6);
        assert_eq!(server.client.status("GET /", &own), 200);
    }
}

#[test]
fn an_untrusted_peer_is_not_believed() {
    for (trusted, is_warned) in [("['192.0.2.1']", false), ("[]", true)] {
        let site = Site::new(&RULES.replace("['127.0.0.1']", trusted));
        let server = site.start("--proxy nginx");
        let answer = server.client.send("GET /", &ORIGINAL);
        assert!(answer.status == 400 && answer.body.contains("trusted_proxies"), "{answer:?}");
        assert_eq!(server.process.log().contains("every question is refused"), is_warned);
    }
}

#[test]
fn the_user_and_the_tier_come_only_from_headers_that_flags_name() {
    let site = Site::new(
        "default_tier = 'free'
        rule = [
            { name = 'free', tier = 'free', key = 'user', limit = '1/day' },
            { name = 'paid', tier = 'paid', key = 'user', limit = '2/day' },
        ]",
    );
    let (ann, bo) = (["X-User: ann", "X-Tier: paid"], ["X-User: bo"]);
    let server = site.start("");
    assert_eq!(server.client.statuses("GET /", &ann), [200, 429]);
    assert_eq!(server.client.status("GET /", &bo), 429);
    server.process.wait_for_log("lacked its key", 1);
    assert!(["--user-header", "--tier-header"].iter().all(|it| server.process.log().contains(it)));

    let server = site.start("--user-header X-User --tier-header X-Tier");
    assert_eq!(server.client.statuses("GET /", &ann), [200, 200, 429]);
    assert_eq!(server.client.statuses("GET /", &bo), [200, 429]);
    assert_eq!(server.process.log(), "");
}

#[test]
fn rules_that_need_the_response_are_refused() {
    for field in ["count_status = 401", "in_flight = 2", "cost = \"app\""] {
        let site = Site::new(&format!("[[rule]]\nname = 'x'\nlimit = '5/s'\n{field}"));
        for flags in ["", "--check"] {
            let message = site.refusal(flags);
            let parts =
                ["rule \"x\"", field.split(' ').next().unwrap(), "never reports the response"];
            assert!(parts.iter().all(|part| message.contains(part)), "{message}");
        }
    }
}

#[test]
fn check_prints_warnings_and_touches_nothing() {
    let site = Site::new("[[rule]]\nname = 'x'\npath = '/u/<id>'\nlimit = '5/s'");
    let output = site.command("--check --state state.json").output().unwrap();
    let warnings = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && !site.path("state.json").exists());
    assert!(warnings.starts_with("warning: rules.toml: line 3: ") && warnings.contains("/u/{id}"));

    site.write("rules.toml", "[[rule]]\nname = 'x'\nlimit = 'lots'");
    assert!(site.refusal("--check").contains("line 3"));
}
