//! Keeping a rule limiter's state across a restart.

use std::time::Duration;

use millpond::ManualClock;
use millpond::rules::{Request, RuleLimiter, RuleSet, RulesSnapshot};
use serde_json::{Value, json};

use crate::{admitted, request, stored};

const SAMPLE: &str = include_str!("snapshot-v1.json");
const RULES: &str = "rule = [
    { name = 'address', path = '/a', limit = '4/h' },
    { name = 'otp', path = '/otp', key = 'user', algorithm = 'sliding_log', limit = '3/h', lockout = '1day' },
    { name = 'posts', path = '/u/{id}', key = ['user', 'path:id'], algorithm = 'fixed_window', limit = '5/day' },
    { name = 'all', path = '/all', key = 'global', algorithm = 'sliding_counter', limit = '6/day' },
    { name = 'exports', path = '/export', in_flight = 1 },
]";
const SAVED_AT: Duration = Duration::from_secs(20_000 * 86_400);

fn started(rules: &str, later: u64) -> RuleLimiter {
    let clock = ManualClock::new();
    clock.advance(SAVED_AT + Duration::from_secs(later));
    RuleLimiter::with_clock(RuleSet::from_toml(rules).unwrap(), clock).unwrap()
}

/// A client with each kind of key, and how many requests it sends before the restart.
fn clients() -> [(Request<'static>, usize); 6] {
    [
        (request("GET", "/a"), 3),
        (request("GET", "/a").peer("2001:db8::7".parse().unwrap()), 4),
        (request("POST", "/otp").user("zoë \"100%\"\n"), 4),
        (request("POST", "/otp").user("a name that is too long to be kept as it is"), 1),
        (request("POST", "/u/7").user("alice"), 2),
        (request("GET", "/all"), 2),
    ]
}

fn saved() -> String {
    let limiter = started(RULES, 0);
    clients().iter().for_each(|(client, requests)| _ = admitted(&limiter, client, *requests));
    serde_json::to_string_pretty(&limiter.snapshot()).unwrap()
}

fn left_after_restoring(saved: &str, limiter: &RuleLimiter) -> [usize; 6] {
    limiter.restore(serde_json::from_str(saved).unwrap()).unwrap();
    clients().map(|(client, _)| admitted(limiter, &client, 20))
}

#[test]
fn a_restart_hands_nobody_a_fresh_quota_and_ends_no_lockout() {
    for saved in [&*saved(), SAMPLE] {
        assert_eq!(left_after_restoring(saved, &started(RULES, 0)), [1, 0, 0, 2, 3, 4]);
        assert_eq!(left_after_restoring(saved, &started(RULES, 900)), [2, 1, 0, 2, 3, 4]);
        assert_eq!(left_after_restoring(saved, &started(RULES, 7200)), [4, 4, 0, 3, 3, 4]);
    }
}

#[test]
fn debts_go_to_the_rule_of_the_same_name_whatever_its_limit() {
    let changed = RULES.replace("4/h", "10/h").replace("'all', path", "'renamed', path");
    assert_eq!(left_after_restoring(SAMPLE, &started(&changed, 0)), [7, 6, 0, 2, 3, 6]);
}

#[test]
fn a_rule_that_a_reload_has_just_dropped_is_saved_too() {
    let limiter = started(RULES, 0);
    limiter.restore(serde_json::from_str(SAMPLE).unwrap()).unwrap();
    limiter.reload(RuleSet::new()).unwrap();
    let saved = serde_json::to_string(&limiter.snapshot()).unwrap();
    assert_eq!(left_after_restoring(&saved, &started(RULES, 0)), [1, 0, 0, 2, 3, 4]);
}

#[test]
fn a_bad_snapshot_says_why_and_changes_nothing() {
    let with = |pointer: &str, value: Value| {
        let mut snapshot: Value = serde_json::from_str(SAMPLE).unwrap();
        *snapshot.pointer_mut(pointer).unwrap() = value;
        snapshot.to_string()
    };
    let cases = [
        (with("/version", json!(2)), "version 2"),
        (with("/rules/posts/version", json!(99)), "version 99"),
        (SAMPLE.replace("\"g\"", "\"4\""), "no client's key"),
        (SAMPLE[..SAMPLE.len() / 2].to_owned(), "EOF"),
        ("7".to_owned(), "a snapshot of a rule limiter"),
    ];
    for (text, cause) in cases {
        let limiter = started(RULES, 0);
        let read = serde_json::from_str::<RulesSnapshot>(&text).map_err(|error| error.to_string());
        let error = read.and_then(|it| limiter.restore(it).map_err(|error| error.to_string()));
        assert!(error.as_ref().is_err_and(|error| error.contains(cause)), "{cause}: {error:?}");
        assert_eq!(clients().map(|it| admitted(&limiter, &it.0, 20)), [4, 4, 3, 3, 5, 6]);
    }
}

#[test]
fn keys_stay_out_of_logs() {
    let shown = format!("{:?}", serde_json::from_str::<RulesSnapshot>(SAMPLE).unwrap());
    assert!(shown.contains("posts") && !shown.contains("alice"), "{shown}");
}

#[test]
fn old_snapshots_with_secrets_restore_from_any_format_and_are_saved_without_them() {
    let json = include_str!("snapshot-v1-secrets.json");
    assert!(json.contains("s3cret"));
    let from_postcard = postcard::from_bytes(include_bytes!("snapshot-v1-secrets.postcard"));
    for mut snapshot in [serde_json::from_str(json).unwrap(), from_postcard.unwrap()] {
        for _restart in 0..2 {
            let limiter = started(include_str!("stored-rules.toml"), 0);
            limiter.restore(snapshot).unwrap();
            let saved = postcard::to_allocvec(&limiter.snapshot()).unwrap();
            assert!(!String::from_utf8_lossy(&saved).contains("s3cret"));
            snapshot = postcard::from_bytes(&saved).unwrap();
            assert!(limiter.throttled()[0].is_locked_out());
            for (client, sent) in stored::clients() {
                assert_eq!(
                    admitted(&limiter, &client, 9),
                    4_usize.saturating_sub(sent),
                    "{client:?}"
                );
            }
        }
    }
}

#[test]
fn nothing_that_is_saved_listed_or_printed_holds_a_secret() {
    let limiter = RuleLimiter::new(stored::rules()).unwrap();
    let mut shown = String::new();
    for (client, _) in stored::clients() {
        admitted(&limiter, &client, 4);
        let verdict = limiter.check(&client).unwrap();
        shown += &format!("{client:?} {verdict:?} {}", verdict.binding().unwrap().client());
    }
    let error = limiter.reset_client("Bearer s3cret").unwrap_err();
    shown += &format!("{limiter:?} {:?} {error} {error:?}", limiter.throttled());
    shown += &serde_json::to_string(&limiter.snapshot()).unwrap();
    assert!(shown.contains("header:x-api-key=blake3:") && !shown.contains("s3cret"), "{shown}");
}

#[test]
fn failures_from_before_a_restart_still_lead_to_a_lockout() {
    let (before, after) = [(); 2].map(|()| started(include_str!("stored-rules.toml"), 0)).into();
    let login = request("POST", "/login").user("alice");
    (0..4).for_each(|_| before.check(&login).unwrap().finish(401));
    after.restore(before.snapshot()).unwrap();
    assert!(after.check(&login).unwrap().binding().unwrap().decision().is_locked_out());
}

#[test]
fn an_old_debt_under_an_unusual_spelling_goes_to_the_usual_one() {
    let json = include_str!("snapshot-v1-secrets.json");
    let odd = json.replace("ha.test", "hA.test:8080").replace("hBearer s", "hbearer  s");
    assert_eq!(odd.len(), json.len() + 6);
    let limiter = started(include_str!("stored-rules.toml"), 0);
    limiter.restore(serde_json::from_str(&odd).unwrap()).unwrap();
    for (client, sent) in stored::clients() {
        assert_eq!(admitted(&limiter, &client, 9), 4_usize.saturating_sub(sent), "{client:?}");
    }
}
