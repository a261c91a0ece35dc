//! Rules that load, but cannot mean what they say.

use std::time::Duration;

use millpond::Quota;
use millpond::rules::{Rule, RuleSet};

use crate::{admitted, applied, limiter, request};

fn file(fields: &str) -> String {
    format!(
        "[[rule]]\nname = 'first'\nlimit = '9/s'\n\n[[rule]]\nname = 'a'\nlimit = '1/min'\n{fields}"
    )
}

fn warnings(toml: &str) -> Vec<String> {
    RuleSet::from_toml(toml).unwrap().warnings().iter().map(ToString::to_string).collect()
}

#[test]
fn another_router_s_pattern_gets_the_spelling_that_works() {
    let cases = [
        ("/u/<id>/x", "/u/{id}/x", "/u/7/x"),
        ("/u/<int:id>/x", "/u/{id}/x", "/u/7/x"),
        ("/u/[id]", "/u/{id}", "/u/7"),
        ("/u/[...rest]", "/u/*", "/u/7/8"),
        ("/u/\\d+", "/u/{id}", "/u/7"),
        ("/u/[0-9]+/x", "/u/{id}/x", "/u/7/x"),
        ("^/u/.+$", "/u/*", "/u/7/8"),
        ("^/u/[^/]+/?$", "/u/{id}", "/u/7"),
    ];
    for (written, works, target) in cases {
        let found = warnings(&file(&format!("path = '{written}'")));
        let [warning] = &found[..] else { panic!("{written}: {found:?}") };
        assert!(warning.starts_with("line 8: `path`: "), "{warning}");
        assert!(warning.ends_with(&format!("write \"{works}\"")), "{warning}");

        let mended = file(&format!("path = '{works}'"));
        assert_eq!(warnings(&mended), [""; 0]);
        assert_eq!(applied(&limiter(&mended).0, &request("GET", target)), ["first", "a"]);
    }
}

#[test]
fn each_kind_of_warning_names_its_line_and_its_cure() {
    let cases = [
        ("tier = 'free,pro'", "line 8: `tier`: ", r#"["free", "pro"]"#),
        ("path = '/a, /b'", "line 8: `path`: ", r#"["/a", "/b"]"#),
        ("path = [\n'/a',\n'/b/<id>']", "line 10: `path`: ", "/b/{id}"),
        ("path = '/media/*'\nexcept = '/health'", "line 9: `except`: ", "the whole path"),
        ("path = '/(login|signin)'", "line 8: `path`: ", r#"["/login", "/signin"]"#),
        ("path = 'PUT /(a|b)/c'", "line 8: `path`: ", r#"["PUT /a/c", "PUT /b/c"]"#),
        ("exempt = 'user:a, user:b'", "line 8: `exempt`: ", r#"["user:a", "user:b"]"#),
        ("method = 'PSOT'", "line 8: `method`: ", "POST"),
        ("key = 'header:X-Forwarded-For'", "line 8: `key`: ", "trusted_proxies"),
        ("algorithm = 'sliding_counter'", "line 8: `algorithm`: ", "sliding_log"),
    ];
    for (fields, start, cure) in cases {
        for ending in ["\n", "\r\n"] {
            let found = warnings(&file(fields).replace('\n', ending));
            let [warning] = &found[..] else { panic!("{fields}: {found:?}") };
            assert!(warning.starts_with(start) && warning.contains(cure), "{warning}");
        }
    }
    assert!(warnings("trusted_proxies = ['0.0.0.0/0']")[0].starts_with("line 1: "));
    assert!(warnings("forwarding_header = 'X-Real-IP'")[0].contains("never read"));
}

#[test]
fn a_sliding_counter_of_one_does_deny_a_client_that_keeps_to_it() {
    let passed = |algorithm| {
        let (limiter, clock) = limiter(&file(&format!("algorithm = '{algorithm}'")));
        let ask = |_| {
            clock.advance(Duration::from_secs(70));
            admitted(&limiter, &request("GET", "/"), 1)
        };
        (0..60).map(ask).sum::<usize>()
    };
    assert!((25..40).contains(&passed("sliding_counter")));
    assert_eq!(passed("sliding_log"), 60);
}

#[test]
fn a_warning_names_the_file_or_else_the_rule() {
    let saved = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&saved, file("tier = 'a,b'")).unwrap();
    let warning = RuleSet::from_file(&saved).unwrap().warnings()[0].to_string();
    assert!(warning.starts_with(&format!("{}: line 8: ", saved.path().display())), "{warning}");

    let in_code = RuleSet::new().rule(Rule::new("a", Quota::per_second(1)).tier("a,b"));
    assert!(in_code.warnings()[0].to_string().starts_with("rule 1: `tier`: "));
}

#[test]
fn ordinary_paths_get_no_warning() {
    for path in ["/", "/a.b/c+d", "/odata/$metadata", "/Café", "/a,b", "/~me/@you", "/u/{id}/*"] {
        assert_eq!(warnings(&file(&format!("path = '{path}'"))), [""; 0], "{path}");
    }
}

#[test]
fn a_condition_with_an_operator_a_wildcard_or_a_list_gets_a_spelling_that_works() {
    let cases = [
        ("when = 'query:a==1'", r#"when = "query:a=1""#, "/?a=1", "/?a=2"),
        ("when = 'query:a!=2'", r#"unless = "query:a=2""#, "/?a=1", "/?a=2"),
        ("unless = 'query:a != 2'", r#"when = "query:a=2""#, "/?a=2", "/?a=1"),
        ("when = 'query:a=*'", r#"when = "query:a""#, "/?a=1", "/"),
        ("when = 'query:a>=3'", r#"when = "query:a""#, "/?a=3", "/"),
        ("when = 'query:a=1,2'", r#"when_any = ["query:a=1", "query:a=2"]"#, "/?a=2", "/?a=3"),
        ("unless = 'query:a=1|2'", r#"unless = ["query:a=1", "query:a=2"]"#, "/?a=3", "/?a=2"),
    ];
    for (written, works, meets, skips) in cases {
        let found = warnings(&file(written));
        let [warning] = &found[..] else { panic!("{written}: {found:?}") };
        assert!(
            warning.starts_with("line 8: ") && warning.ends_with(&format!("`{works}`")),
            "{warning}"
        );
        assert_eq!(warnings(&file(works)), [""; 0]);
        let (mended, _) = limiter(&file(works));
        assert_eq!([meets, skips].map(|it| applied(&mended, &request("GET", it)).len()), [2, 1]);
    }
    assert!(!warnings(&file("when = 'header:k==s3cret-key'"))[0].contains("s3cret"));
    assert_eq!(warnings(&file("when = ['header:accept=text/*', 'cookie:a=YQ==']")), [""; 0]);
}

#[test]
fn tiers_with_no_default_get_a_warning() {
    let found = warnings(&file("tier = ['free', 'pro']"));
    let [warning] = &found[..] else { panic!("{found:?}") };
    assert!(warning.starts_with("line 8: ") && warning.contains(r#"`default_tier = "free"`"#));
    assert_eq!(warnings(&format!("default_tier = 'free'\n{}", file("tier = 'free'"))), [""; 0]);
}
