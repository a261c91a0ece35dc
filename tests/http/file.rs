//! Reading rules, and refusing wrong ones.

use std::time::Duration;

use millpond::rules::{Key, Rule, RuleLimiter, RuleSet};
use millpond::{Algorithm, Quota};

const CLEAN: &str = r#"trusted_proxies = ["127.0.0.1/32"]

[[rule]]
name = "api"
path = "/api/*"
key = "header:x-api-key"
tier = "free"
limit = "100/min"
burst = 20

[[rule]]
name = "otp"
method = "POST"
path = "/otp"
algorithm = "sliding_log"
limit = "3/10min"
lockout = "30min"
shadow = false
"#;

fn clean_in_code() -> RuleSet {
    let api = Rule::new("api", Quota::per_minute(100).with_burst(20))
        .path("/api/*")
        .key(Key::Header("x-api-key".into()))
        .tier("free");
    let otp = Rule::new("otp", Quota::new(3, Duration::from_secs(600)))
        .method("POST")
        .path("/otp")
        .algorithm(Algorithm::SlidingLog)
        .lockout(Duration::from_secs(1800));
    RuleSet::new().trusted_proxy("127.0.0.1/32").rule(api).rule(otp)
}

#[test]
fn a_file_code_and_serde_give_the_same_rules() {
    let rules = clean_in_code();
    assert_eq!(RuleSet::from_toml(CLEAN).unwrap(), rules);
    let rules = rules.exempt("user:monitor").default_tier("free").ipv6_prefix(64);
    let json = serde_json::to_string(&rules).unwrap();
    assert_eq!(serde_json::from_str::<RuleSet>(&json).unwrap(), rules);
    assert_eq!(RuleSet::from_toml(&toml::to_string(&rules).unwrap()).unwrap(), rules);
}

#[test]
fn quotas_and_algorithms_are_strings() {
    let value = (Quota::per_minute(5), Quota::per_day(9).with_burst(2), Algorithm::LeakyBucket);
    let json = r#"["5/min","9/day with a burst of 2","leaky_bucket"]"#;
    assert_eq!(serde_json::to_string(&value).unwrap(), json);
    assert_eq!(serde_json::from_str::<(Quota, Quota, Algorithm)>(json).unwrap(), value);
}

#[test]
fn files_as_people_save_them_give_the_clean_rules() {
    let variants = [
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', " \t\n  "),
        CLEAN.trim_end().replace('"', "'"),
        CLEAN.replace("100/min", "100 / Minute").replace("3/10min", "3 per 10 minutes"),
        CLEAN.replace("header:x-api-key", "Header: X-API-Key"),
        CLEAN.replace("sliding_log", "Sliding-Log").replace("30min", "30 Minutes"),
    ];
    for variant in variants {
        assert_eq!(RuleSet::from_toml(&variant), Ok(clean_in_code()), "{variant}");
    }
}

#[test]
fn a_wrong_file_gives_the_line_the_field_and_what_was_expected() {
    let cases = [
        ("\"100/min\"", "\"100/fortnight\"", 8, "limit", "expected a period"),
        ("\"100/min\"", "100", 8, "limit", "expected a quota such as"),
        ("\"100/min\"", "100/min", 8, "limit", "quoted"),
        ("\"100/min\"", "\"100/0s\"", 8, "limit", "period is zero"),
        ("burst = 20", "brust = 20", 9, "brust", "expected one of `name`"),
        ("burst = 20", "burst = -1", 9, "burst", "expected u64"),
        ("burst = 20", "burst = 0", 9, "burst", "the least is 1"),
        ("burst = 20", "cost = 101", 9, "cost", "at most 100"),
        ("burst = 20", "cost = 0", 9, "cost", "1 or more"),
        ("burst = 20", "max_keys = 0", 9, "max_keys", "1 or more"),
        ("burst = 20", "limit = \"1/s\"", 9, "limit", "duplicate"),
        ("shadow = false", "burst = 2", 18, "burst", "only token_bucket"),
        ("shadow = false", "shadow = \"no\"", 18, "shadow", "expected a boolean"),
        ("shadow = false", "exempt = [\n'::1',\n'bob']", 20, "exempt", "\"user:NAME\""),
        ("\"otp\"", "\"api\"", 12, "name", "repeated"),
        ("\"otp\"", "\"a\\r\\nb\"", 12, "name", "ASCII letters"),
        ("\"otp\"", "'a\";q=1'", 12, "name", "ASCII letters"),
        ("\"otp\"", "\"\"", 12, "name", "1 to 64"),
        ("\"POST\"", "\"GET, POST\"", 13, "method", "one method"),
        ("\"POST\"", "\"any\"", 13, "method", "leave the field out"),
        ("\"/otp\"", "\"otp\"", 14, "path", "starts with"),
        ("\"/otp\"", "\"/*/otp\"", 14, "path", "no other wildcard"),
        ("\"/otp\"", "\"/otp/:id\"", 14, "path", "no other wildcard"),
        ("\"/otp\"", "\"/otp?a=1\"", 14, "path", "no \"?\""),
        ("sliding_log", "gcra", 15, "algorithm", "token_bucket"),
        ("\"30min\"", "30", 17, "lockout", "a duration such as"),
        ("\"30min\"", "\"30\"", 17, "lockout", "a duration such as"),
        ("header:x-api-key", "cookie", 6, "key", "\"header:NAME\""),
        ("header:x-api-key", "header:api key", 6, "key", "a header's name"),
        ("127.0.0.1/32", "127.0.0.1/33", 1, "trusted_proxies", "a network"),
        ("trusted_proxies", "ipv6_prefix = 129\ntrusted_proxies", 1, "ipv6_prefix", "1 to 128"),
        ("trusted_", "default_tier = 'fre'\ntrusted_", 1, "default_tier", "some rule has"),
        ("[[rule]]", "[[rules]]", 3, "rules", "`rule`"),
    ];
    for (right, wrong, line, field, expected) in cases {
        for ending in ["\n", "\r\n"] {
            let text = CLEAN.replace(right, wrong).replace('\n', ending);
            let error = RuleSet::from_toml(&text).unwrap_err();
            let message = error.to_string();
            assert_eq!((error.line(), error.field()), (Some(line), Some(field)), "{message}");
            assert!(message.starts_with(&format!("line {line}: `{field}`: ")), "{message}");
            assert!(message.contains(expected), "{message}");
        }
    }
}

#[test]
fn a_missing_field_is_reported_at_its_rule() {
    let error = RuleSet::from_toml(&CLEAN.replace("limit = \"3/10min\"", "")).unwrap_err();
    assert_eq!(error.line(), Some(11));
    assert!(error.to_string().contains("missing field `limit`"), "{error}");
}

#[test]
fn rules_from_code_are_checked_too() {
    let rules = clean_in_code().rule(Rule::new("bad\r\n", Quota::per_second(1)));
    assert!(RuleLimiter::new(rules).unwrap_err().to_string().starts_with("rule 3: `name`: "));
}

#[test]
fn a_file_that_cannot_be_read_is_named_with_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rules.toml");
    assert!(RuleSet::from_file(&path).unwrap_err().to_string().contains("rules.toml: "));
    let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let cases: [(Vec<u8>, _); 3] = [
        (utf16, "line 1: the file is not UTF-8"),
        (Vec::new(), "the file is empty"),
        (vec![b'#'; RuleSet::MAX_FILE_BYTES + 1], "limit of 1048576 bytes"),
    ];
    for (bytes, cause) in cases {
        std::fs::write(&path, bytes).unwrap();
        let message = RuleSet::from_file(&path).unwrap_err().to_string();
        assert!(message.contains("rules.toml: ") && message.contains(cause), "{message}");
    }
    assert_eq!(RuleSet::from_toml("rule = []"), Ok(RuleSet::new()));
}

#[test]
fn too_many_rules_and_deep_nesting_are_refused() {
    let rules = (0..RuleSet::MAX_RULES).map(|n| Rule::new(n.to_string(), Quota::per_second(1)));
    let most = rules.fold(RuleSet::new(), RuleSet::rule);
    assert_eq!(RuleLimiter::new(most.clone()).unwrap().stats().len(), 10_000);
    let error = RuleLimiter::new(most.rule(Rule::new("more", Quota::per_second(1)))).unwrap_err();
    assert!(error.to_string().contains("at most 10000 rules"), "{error}");

    let error = RuleSet::from_toml(&format!("rule = {}", "[".repeat(100_000))).unwrap_err();
    assert_eq!(error.line(), Some(1));
}

#[test]
fn an_exempt_secret_stays_out_of_logs_and_errors() {
    for text in ["header:x-key name=s3cret", "header:x-key: s3cret", "Cookie:x-key s3cret=="] {
        let rules = RuleSet::new().exempt(text);
        let shown = format!("{rules:?} {}", RuleLimiter::new(rules.clone()).unwrap_err());
        assert!(shown.contains("x-key") && !shown.contains("s3cret"), "{shown}");
    }
    let error = RuleSet::from_toml(&CLEAN.replace("x-api-key", "x-api-key=s3cret")).unwrap_err();
    assert!(error.field() == Some("key") && !error.to_string().contains("s3cret"), "{error}");
}

#[test]
fn the_example_and_the_manual_have_valid_rules() {
    let manual = include_str!("../../docs/rules.md").split("```toml").skip(1);
    let samples: Vec<_> = manual.filter_map(|rest| rest.split("```").next()).collect();
    assert!(!samples.is_empty());
    for sample in samples.into_iter().chain([include_str!("../../examples/server/rules.toml")]) {
        assert_eq!(RuleSet::from_toml(sample).err(), None);
    }
}

#[test]
fn a_file_of_comments_and_a_rule_in_single_brackets_are_refused_with_the_right_form() {
    let cases = [
        ("# nothing yet\n\n  # at all\r\n", None, "`rule = []`"),
        ("\n[rule]\nname = 'a'\nlimit = '1/s'", Some(2), "`[[rule]]`"),
        ("[rule]\nname = 'a'\n[rule]\nname = 'b'", Some(3), "`[[rule]]`"),
        ("[rule.api]\nlimit = '1/s'", Some(1), "`[[rule]]`"),
    ];
    for (text, line, form) in cases {
        let error = RuleSet::from_toml(text).unwrap_err();
        assert!(error.line() == line && error.to_string().contains(form), "{error}");
    }
}

#[test]
fn one_value_is_a_list_of_one() {
    let text = "trusted_proxies = ['::1']\nexempt = ['user:a']\n\
                rule = [{ name = 'a', limit = '1/s', exempt = ['user:b'] }]";
    let bare = text.replace("['", "'").replace("']", "'");
    assert_eq!(RuleSet::from_toml(&bare).unwrap(), RuleSet::from_toml(text).unwrap());
}

const MONTHLY: &str = "[[rule]]\nname = 'a'\nlimit = '9/month'\n";

#[test]
fn a_start_is_the_same_quoted_as_a_date_in_code_and_through_serde() {
    let start = std::time::UNIX_EPOCH + Duration::from_secs(20_819 * 86_400);
    let rules = RuleSet::new().rule(Rule::new("a", Quota::per_month(9).starting_at(start)));
    for written in
        ["'2027-01-01T00:00:00Z'", "2027-01-01T00:00:00Z", "2027-01-01 00:00:00Z", "2027-01-01"]
    {
        assert_eq!(
            RuleSet::from_toml(&format!("{MONTHLY}starting_at = {written}")),
            Ok(rules.clone())
        );
    }
    let rules =
        RuleSet::from_toml(&format!("{MONTHLY}starting_at = 2027-03-01T00:00:00+09:00")).unwrap();
    assert_eq!(RuleSet::from_toml(&toml::to_string(&rules).unwrap()).unwrap(), rules);
    assert_eq!(postcard::from_bytes(&postcard::to_allocvec(&rules).unwrap()), Ok(rules));
}

#[test]
fn a_month_or_a_start_that_cannot_work_says_why() {
    let cases = [
        (format!("{MONTHLY}algorithm = 'token_bucket'"), "line 4: `algorithm`: ", "fixed window"),
        (format!("{MONTHLY}burst = 3"), "line 4: `burst`: ", "token_bucket"),
        (format!("{MONTHLY}starting_at = '1 March'"), "line 4: `starting_at`: ", "expected"),
        (format!("{MONTHLY}starting_at = 15"), "line 4: `starting_at`: ", "a time such as"),
        (MONTHLY.replace("month", "M"), "line 3: `limit`: ", "month"),
        (
            "\n[[rule]]\nname = 'a'\nin_flight = 1\nstarting_at = 2027-01-01".into(),
            "line 2: ",
            "needs a `limit`",
        ),
    ];
    for (text, start, cause) in cases {
        let message = RuleSet::from_toml(&text).unwrap_err().to_string();
        assert!(message.starts_with(start) && message.contains(cause), "{message}");
    }
}

#[test]
fn rules_that_an_old_version_stored_without_field_names_are_read() {
    let stored = postcard::from_bytes(include_bytes!("stored-rules.postcard"));
    assert_eq!(stored, Ok(crate::stored::rules()));
}
