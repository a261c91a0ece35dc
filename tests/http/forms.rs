//! Lists, `{name}` segments, exceptions, conditions and compound keys.

use millpond::Quota;
use millpond::rules::{Key, Request, Rule, RuleLimiter, RuleSet};

use crate::{admitted, applied, counts, limiter, request};

fn one_rule(fields: &str) -> RuleLimiter {
    limiter(&format!("[[rule]]\nname = 'a'\nlimit = '1/h'\n{fields}")).0
}

fn applies(limiter: &RuleLimiter, request: &Request<'_>) -> bool {
    !applied(limiter, request).is_empty()
}

fn passes(limiter: &RuleLimiter, request: &Request<'_>) -> bool {
    admitted(limiter, request, 1) == 1
}

const WRITES: &str = r#"[[rule]]
name = "writes"
method = ["POST", "PUT"]
path = ["/users/{id}/posts", "/media/*"]
except = ["/media/health"]
key = ["user", "path:id"]
limit = "3/min"
"#;

#[test]
fn one_budget_covers_every_method_path_and_tier_of_a_rule() {
    let limiter = limiter(
        "rule = [{ name = 'a', method = ['POST', 'put'], path = ['/a', '/a/*', '/b/*'],
                   tier = ['free', 'Trial'], limit = '3/h' }]",
    )
    .0;
    let ask = |method, path, tier| passes(&limiter, &request(method, path).tier(tier));
    assert!(ask("POST", "/a", "free") && ask("PUT", "/b/c", "trial") && ask("PUT", "/a/x", "free"));
    assert!(!ask("POST", "/b", "trial"));
    assert!(ask("GET", "/a", "free") && ask("POST", "/c", "free") && ask("POST", "/a", "pro"));
    assert_eq!(counts(&limiter), [(3, 1)]);
}

#[test]
fn a_compound_key_has_a_budget_for_each_combination() {
    let (limiter, _) = limiter(WRITES);
    let ask = |user, path| admitted(&limiter, &request("POST", path).user(user), 5);
    assert_eq!(ask("alice", "/users/1/posts"), 3);
    assert_eq!(ask("alice", "/users/2/posts"), 3);
    assert_eq!(ask("bob", "/users/1/posts"), 3);
    assert_eq!(ask("alice", "/media/a"), 3);
    assert_eq!(ask("alice", "/media/b"), 0);
    assert_eq!(ask("alice", "/media/health"), 5);
    assert_eq!((ask("a", "/users/bc/posts"), ask("ab", "/users/c/posts")), (3, 3));

    let verdict = limiter.check(&request("PUT", "/users/7/posts").user("carol")).unwrap();
    assert_eq!(verdict.binding().unwrap().client().to_string(), "carol 7");
}

#[test]
fn the_new_forms_are_the_same_in_a_file_in_code_and_through_serde() {
    let writes = Rule::new("writes", Quota::per_minute(3))
        .method(["POST", "PUT"])
        .path(["/users/{id}/posts", "/media/*"])
        .except("/media/health")
        .key([Key::User, Key::Path("id".into())]);
    let rules = RuleSet::new().rule(writes);
    assert_eq!(RuleSet::from_toml(WRITES).unwrap(), rules);

    let other = Rule::new("b", Quota::per_minute(9)).when("user").unless("query:a=1");
    let other = other.when_any(["header:a", "cookie:b"]).app_cost().count_status([401]);
    let rules = rules.rule(other).rule(Rule::concurrency("c", 2));
    let json = serde_json::to_string(&rules).unwrap();
    assert_eq!(serde_json::from_str::<RuleSet>(&json).unwrap(), rules);
    assert_eq!(RuleSet::from_toml(&toml::to_string(&rules).unwrap()).unwrap(), rules);
}

#[test]
fn a_name_is_any_one_segment() {
    let limiter = one_rule("path = ['/u/{id}/x', 'DELETE /v/{id}', '/auth.*']");
    for target in
        ["/u/7/x", "/U/a.b/X/", "/u/a%2Fb/x", "/u//7/x", "/u/7;a=1/x", "/auth", "/auth.json"]
    {
        assert!(applies(&limiter, &request("GET", target)), "{target}");
    }
    for target in ["/u/x", "/u/7/8/x", "/u/7/x/y", "/v/7", "/authx", "/auth/x"] {
        assert!(!applies(&limiter, &request("GET", target)), "{target}");
    }
    assert!(applies(&limiter, &request("DELETE", "/v/7")));
}

#[test]
fn no_respelling_of_a_segment_or_a_parameter_earns_a_new_budget() {
    let cases: [(_, &[_]); 4] = [
        (
            "path = '/u/{id}/x'\nkey = 'path:id'",
            &["/u/ab/x", "/u/AB/x", "/u/%61b/x", "//u/./ab/x/", "/u/ab;v=2/x", "/u/z/../ab/x"],
        ),
        ("path = '/u/{id}'\nkey = 'path:id'", &["/u/7", "/u/007", "/u/+7", "/u/%37", "/u/7?x"]),
        (
            "key = 'query:to'",
            &["/?to=a+b", "/?to=A%20B", "/?%74o=a+b", "/?TO=a+b", "/?x=1;to=a+b", "/?to[]=a+b"],
        ),
        ("key = 'query:to'", &["/?to=a", "/?to=new&to=a", "/?to=a&to=newer", "/?to=&to=a"]),
    ];
    for (fields, targets) in cases {
        let limiter = one_rule(fields);
        for (n, target) in targets.iter().enumerate() {
            let from = request("GET", target).peer([198, 51, 100, n as u8].into());
            assert_eq!(passes(&limiter, &from), n == 0, "{target}");
        }
        assert_eq!(counts(&limiter), [(1, targets.len() as u64 - 1)]);
    }
}

#[test]
fn no_respelling_of_a_cookie_earns_a_new_budget() {
    let limiter = one_rule("key = 'cookie:sid'");
    let with = |line| request("GET", "/").header("Cookie", line);
    assert!(passes(&limiter, &with("sid=abc")));
    for line in ["a=1; sid=abc", "sid=\"abc\"", "sid=%61bc", "sid=new; sid=abc", " sid = abc "] {
        assert!(!passes(&limiter, &with(line)), "{line}");
    }
    assert!(!passes(&limiter, &with("a=1").header("cookie", "sid=abc")));
    assert!(passes(&limiter, &with("sid=new")), "the denials took nothing from it");
    assert!(passes(&limiter, &with("xsid=abc")) && !passes(&limiter, &with("")), "by address");
}

#[test]
fn a_request_that_names_too_many_keys_is_denied() {
    let limiter = one_rule("key = 'query:a'");
    let target =
        |values| format!("/?{}", (0..values).map(|n| format!("a={n}&")).collect::<String>());
    assert!(!passes(&limiter, &request("GET", &target(9))));
    assert!(!passes(&limiter, &request("GET", &target(10_000))));
    assert!(passes(&limiter, &request("GET", &target(8))));
}

#[test]
fn an_exception_holds_only_as_it_is_spelled() {
    let limiter = one_rule("path = '/media/*'\nexcept = ['/media/health', '/media/{id}/size']");
    for target in ["/media/health", "/media/health?x=1", "/media/7/size"] {
        assert!(!applies(&limiter, &request("GET", target)), "{target}");
    }
    let others = ["/media/HEALTH", "/media/health/../big", "/media/health/x", "/media/a%2Fb/size"];
    for target in others.into_iter().chain(["/media/../size", "/media/health;/../big"]) {
        assert!(applies(&limiter, &request("GET", target)), "{target}");
    }
}

#[test]
fn a_condition_applies_a_rule_if_any_server_would_see_it() {
    let limiter = one_rule("when = ['query:format=csv', 'header:x-mode=bulk']");
    let ask = |target, mode| applies(&limiter, &request("GET", target).header("X-Mode", mode));
    for target in ["/?format=csv", "/?Format=CSV", "/?format=%63sv", "/?format=x&format=csv"] {
        assert!(ask(target, "bulk") && ask(target, "fast, BULK"), "{target}");
        assert!(!ask(target, "fast"), "{target}");
    }
    assert!(!ask("/?format=json", "bulk") && !ask("/?xformat=csv", "bulk") && !ask("/", "bulk"));
}

#[test]
fn a_condition_skips_a_rule_only_if_every_server_would_see_it() {
    let limiter = one_rule("unless = ['query:dry=1', 'user']");
    assert!(!applies(&limiter, &request("GET", "/?dry=1")));
    assert!(!applies(&limiter, &request("GET", "/").user("alice")));
    for target in ["/", "/?dry=0", "/?dry=1&dry=0", "/?DRY=1", "/?x=1;dry=1", "/?dry=01"] {
        assert!(applies(&limiter, &request("GET", target)), "{target}");
    }
}

#[test]
fn a_wrong_form_gives_the_line_the_field_and_what_was_expected() {
    let cases = [
        ("path = []", "path", "empty list"),
        ("method = ['GET', 'GET POST']", "method", "one method"),
        ("path = '/u/{id}x'", "path", "one whole segment"),
        ("key = 'path:id'", "key", "\"{id}\" segment"),
        ("key = ['global', 'ip']", "key", "alone"),
        ("key = []", "key", "1 to 8"),
        ("when = 'ip'", "when", "\"query:NAME\""),
        ("count_status = [4010]", "count_status", "100 to 599"),
        ("count_status = []", "count_status", "one or more"),
        ("cost = 'ap'", "cost", "\"app\""),
        ("in_flight = -1", "in_flight", "u64"),
    ];
    for (fields, field, expected) in cases {
        let error = RuleSet::from_toml(&format!("[[rule]]\nname = 'a'\nlimit = '1/s'\n{fields}"));
        let error = error.unwrap_err();
        assert_eq!((error.line(), error.field()), (Some(4), Some(field)), "{error}");
        assert!(error.to_string().contains(expected), "{error}");
    }
    let error = RuleSet::from_toml("[[rule]]\nname = 'a'\nin_flight = 1\nlockout = '1h'");
    assert_eq!(error.unwrap_err().field(), Some("lockout"));
}

#[test]
fn random_patterns_match_as_a_plain_scan_does() {
    let mut rng = fastrand::Rng::with_seed(11);
    let mut draw = |choices: &[&'static str]| -> Vec<&str> {
        (0..rng.usize(1..5)).map(|_| choices[rng.usize(..choices.len())]).collect()
    };
    for _ in 0..50 {
        let patterns: Vec<_> = (0..20).map(|_| draw(&["a", "b", "{x}"])).collect();
        let rule = |(n, pattern): (usize, &Vec<_>)| {
            let path = format!("/{}{}", pattern.join("/"), ["", "/*"][n % 2]);
            Rule::new(n.to_string(), Quota::per_second(1)).path(path)
        };
        let rules = patterns.iter().enumerate().map(rule).fold(RuleSet::new(), RuleSet::rule);
        let limiter = RuleLimiter::new(rules).unwrap();
        for _ in 0..50 {
            let path = draw(&["a", "B", "%61", "c"]);
            let is_same =
                |pair| matches!(pair, (&"{x}", _) | (&"a", &("a" | "%61")) | (&"b", &"B"));
            let fits = |&n: &usize| {
                (patterns[n].len() == path.len() || n % 2 == 1 && patterns[n].len() < path.len())
                    && patterns[n].iter().zip(&path).all(is_same)
            };
            let expected: Vec<_> = (0..20).filter(fits).map(|n| n.to_string()).collect();
            assert_eq!(
                applied(&limiter, &request("GET", &format!("/{}", path.join("/")))),
                expected
            );
        }
    }
}
