//! Which rules apply to a request.

use millpond::Quota;
use millpond::rules::{Rule, RuleLimiter, RuleSet};

use crate::{applied, limiter, request};

const PATHS: &str = "rule = [
    { name = 'otp', path = '/auth/otp', limit = '1/s' },
    { name = 'api', path = '/api/*', limit = '1/s' },
    { name = 'home', path = '/', limit = '1/s' },
]";

#[test]
fn every_spelling_of_a_path_meets_its_rule() {
    let (limiter, _) = limiter(PATHS);
    let otp = [
        "/auth/otp",
        "/auth/otp/",
        "//auth///otp",
        "/AUTH/Otp",
        "/auth/%6ftp",
        "/auth%2Fotp",
        "/auth\\otp",
        "/auth/./otp",
        "/auth/otp?next=/home",
        "/auth/otp#top",
        "/auth;v=1/otp;jsessionid=7",
        "/x/../auth/otp",
        "/../auth/x/%2E%2e/otp",
        "/auth/x/..;/otp",
        "/auth//../otp",
        "/a%2Fb/../auth/otp",
        "/auth;a%2Fb/otp",
        "/auth%3Ba\\b/otp\\",
        "/auth%3ba%5Cb%2F%5cotp",
        "http://example.com/auth/otp",
    ];
    let api = ["/api", "/api/", "/api/a/b", "/%41pi/x", "/api/../x", "/api/%2e%2e", "/api/%ff%"];
    for (name, targets) in [("otp", &otp[..]), ("api", &api), ("home", &["/", "/?q", "/x/.."])] {
        for target in targets {
            assert!(applied(&limiter, &request("GET", target)).contains(&name.into()), "{target}");
        }
    }
}

#[test]
fn other_paths_meet_no_rule() {
    let (limiter, _) = limiter(PATHS);
    for target in ["/apix", "/auth", "/auth/otp/x", "/auth/otpx", "/x/api", "/x?/api", "/%2561pi"] {
        assert_eq!(applied(&limiter, &request("GET", target)), [""; 0], "{target}");
    }
}

#[test]
fn a_rule_s_own_path_is_read_like_a_request_s() {
    let (limiter, _) = limiter("rule = [{ name = 'a', path = '/Café/Menu/', limit = '1/s' }]");
    assert_eq!(applied(&limiter, &request("GET", "/caf%C3%A9/menu")), ["a"]);
}

#[test]
fn methods_match_in_any_case_and_get_covers_head() {
    let (limiter, _) = limiter(
        "rule = [{ name = 'post', method = 'post', limit = '1/s' },
                 { name = 'get', method = 'GET', limit = '1/s' }]",
    );
    for (method, rules) in
        [("POST", &["post"][..]), ("Post", &["post"]), ("HEAD", &["get"]), ("PUT", &[])]
    {
        assert_eq!(applied(&limiter, &request(method, "/")), rules, "{method}");
    }
}

#[test]
fn a_request_without_a_tier_is_in_the_default_one() {
    let rules = "rule = [{ name = 'free', tier = 'free', limit = '1/s' },
                         { name = 'premium', tier = 'premium', limit = '1/s' }]";
    assert_eq!(applied(&limiter(rules).0, &request("GET", "/")), [""; 0]);
    let (limiter, _) = limiter(&format!("default_tier = 'Free'\n{rules}"));
    assert_eq!(applied(&limiter, &request("GET", "/")), ["free"]);
    assert_eq!(applied(&limiter, &request("GET", "/").tier("PREMIUM")), ["premium"]);
}

#[test]
fn random_rules_match_as_a_plain_scan_does() {
    let mut rng = fastrand::Rng::with_seed(6);
    let draw = |rng: &mut fastrand::Rng| {
        let path: String = (0..rng.usize(..4)).map(|_| ["/a", "/b"][rng.usize(..2)]).collect();
        (path, ["POST", "PUT"][rng.usize(..2)], ["free", "paid"][rng.usize(..2)])
    };
    for _ in 0..50 {
        let specs: Vec<_> =
            (0..20).map(|_| (draw(&mut rng), [rng.bool(), rng.bool(), rng.bool()])).collect();
        let mut rules = RuleSet::new();
        for (n, ((path, method, tier), [is_prefix, has_method, has_tier])) in
            specs.iter().enumerate()
        {
            let mut rule = Rule::new(n.to_string(), Quota::per_second(1))
                .path(format!("{path}{}", if *is_prefix { "/*" } else { "/" }));
            rule = if *has_method { rule.method(*method) } else { rule };
            rules = rules.rule(if *has_tier { rule.tier(*tier) } else { rule });
        }
        let limiter = RuleLimiter::new(rules).unwrap();
        for _ in 0..50 {
            let (path, method, tier) = draw(&mut rng);
            let fits = |&n: &usize| {
                let (rule, [is_prefix, has_method, has_tier]) = &specs[n];
                (path == rule.0 || *is_prefix && path.starts_with(&rule.0))
                    && (!has_method || method == rule.1)
                    && (!has_tier || tier == rule.2)
            };
            let expected: Vec<_> = (0..specs.len()).filter(fits).map(|n| n.to_string()).collect();
            assert_eq!(applied(&limiter, &request(method, &path).tier(tier)), expected);
        }
    }
}
