//! Inputs that are missing or unknown: each gets the safe reading, and is counted.

use millpond::rules::{Request, RuleLimiter, RuleStats};

use crate::{admitted, applied, limiter, request};

fn each(limiter: &RuleLimiter, count: fn(&RuleStats) -> u64) -> Vec<u64> {
    limiter.stats().iter().map(count).collect()
}

const TIERS: &str = "rule = [
    { name = 'free', tier = 'free', path = ['/a', '/a/*'], limit = '9/s' },
    { name = 'pro', tier = 'pro', limit = '9/s' },
    { name = 'all', limit = '99/s', exempt = 'tier:Enterprise' },
]";

#[test]
fn a_tier_that_no_rule_names_is_the_default_tier() {
    let (limiter, _) = limiter(&format!("default_tier = 'free'\nexempt = 'tier:staff'\n{TIERS}"));
    let cases: [(_, &[&str]); 7] = [
        ("trial", &["free", "all"]),
        ("", &["free", "all"]),
        ("free,pro", &["free", "all"]),
        ("Free", &["free", "all"]),
        (" PRO ", &["pro", "all"]),
        ("enterprise", &[]),
        ("staff", &[]),
    ];
    for (tier, rules) in cases {
        assert_eq!(applied(&limiter, &request("GET", "/a").tier(tier)), rules, "{tier}");
    }
    assert_eq!(applied(&limiter, &request("GET", "/a")), ["free", "all"]);
    assert_eq!(each(&limiter, RuleStats::unknown_tiers), [2, 0, 0]);
}

#[test]
fn with_no_default_tier_each_rule_counts_the_requests_that_skip_it() {
    let (limiter, _) = limiter(TIERS);
    assert_eq!(applied(&limiter, &request("GET", "/a")), ["all"]);
    assert_eq!(applied(&limiter, &request("GET", "/b").tier("trial")), ["all"]);
    assert_eq!(applied(&limiter, &request("GET", "/a").tier("pro")), ["pro", "all"]);
    assert!(limiter.peek(&request("GET", "/a")).unwrap().is_allowed());
    assert_eq!(each(&limiter, RuleStats::unknown_tiers), [1, 2, 0]);
}

#[test]
fn a_missing_key_or_cost_is_counted_under_one_rule_or_several() {
    let keys = ["'user'", "'header:k'", "'app:k'", "'cookie:k'", "'query:k'", "['user', 'ip']"];
    for (key, other) in
        keys.iter().flat_map(|key| [(key, ""), (key, "{ name = 'b', limit = '9/s' }")])
    {
        let (limiter, _) =
            limiter(&format!("rule = [{{ name = 'a', key = {key}, limit = '9/s' }}, {other}]"));
        let whole = request("GET", "/?k=1").user("a").header("k", "1").header("cookie", "k=1");
        admitted(&limiter, &whole.value("k", "1"), 3);
        admitted(&limiter, &request("GET", "/"), 2);
        let missing = each(&limiter, RuleStats::missing_keys);
        assert_eq!((missing[0], missing.iter().sum()), (2, 2), "{key} {other}");
    }
    let (limiter, _) = limiter("rule = [{ name = 'a', limit = '9/s', cost = 'app' }]");
    admitted(&limiter, &request("GET", "/").cost(1), 3);
    admitted(&limiter, &request("GET", "/"), 2);
    assert_eq!(each(&limiter, RuleStats::missing_costs), [2]);
}

#[test]
fn a_proxy_that_is_taken_for_the_client_is_counted_by_the_rules_that_go_by_address() {
    let cases = [
        ("172.17.0.1", "X-Forwarded-For", "198.51.100.1", 1),
        ("127.0.0.1", "Forwarded", "for=198.51.100.1", 1),
        ("fd00::1", "x-real-ip", "198.51.100.1", 1),
        ("172.17.0.1", "accept", "*/*", 0),
        ("192.0.2.7", "x-forwarded-for", "198.51.100.1", 0),
        ("10.0.0.1", "x-forwarded-for", "198.51.100.1", 0),
        ("10.0.0.1", "x-forwarded-for", "unknown", 1),
        ("10.0.0.1", "x-real-ip", "198.51.100.1", 1),
    ];
    for (peer, header, value, count) in cases {
        let (limiter, _) = limiter(
            "trusted_proxies = '10.0.0.1'
             rule = [{ name = 'ip', limit = '9/s' }, { name = 'user', path = '/u', key = 'user', limit = '9/s' }]",
        );
        for path in ["/", "/u"] {
            admitted(
                &limiter,
                &Request::new("GET", path).peer_name(peer).header(header, value).user("a"),
                1,
            );
        }
        assert_eq!(each(&limiter, RuleStats::proxy_keys), [2 * count, 0], "{peer} {header}");
    }
}
