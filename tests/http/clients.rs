//! Whose budget a request is charged to, and who is exempt.

use millpond::rules::{Request, RuleLimiter};

use crate::{admitted, applied, counts, limiter, request};

fn client(limiter: &RuleLimiter, request: &Request<'_>) -> String {
    limiter.check(request).unwrap().binding().unwrap().client().to_string()
}

fn one_rule(settings: &str, key: &str) -> RuleLimiter {
    limiter(&format!("{settings}\nrule = [{{ name = 'a', key = '{key}', limit = '1/h' }}]")).0
}

/// The client that proxy 10.0.0.1 names with these lines of `header`.
fn forwarded(header: &str, lines: &[&str]) -> String {
    let settings = format!(
        "trusted_proxies = ['10.0.0.0/8', '10.0.0.0/24', '::ffff:172.16.0.0/108', 'fd00::1']
         forwarding_header = '{header}'"
    );
    let request =
        Request::new("GET", "/").peer_name("::ffff:10.0.0.1").header("True-Client-IP", "6.6.6.6");
    client(
        &one_rule(&settings, "ip"),
        &lines.iter().fold(request, |r, line| r.header(header, *line)),
    )
}

#[test]
fn x_forwarded_for_gives_the_rightmost_address_that_is_not_trusted() {
    let cases: [(&[&str], _); 10] = [
        (&[], "10.0.0.1"),
        (&["6.6.6.6, 192.0.2.7"], "192.0.2.7"),
        (&["6.6.6.6", "192.0.2.7"], "192.0.2.7"),
        (&["6.6.6.6,192.0.2.7, 10.9.9.9", "172.16.0.5, [fd00::1]:80"], "192.0.2.7"),
        (&["\"junk, 192.0.2.7 ,, "], "192.0.2.7"),
        (&["10.1.1.1, 10.2.2.2"], "10.1.1.1"),
        (&["6.6.6.6, unknown, 10.2.2.2"], "10.2.2.2"),
        (&["6.6.6.6, 192.0.2.007"], "10.0.0.1"),
        (&["6.6.6.6, fd00::2"], "fd00::/56"),
        (&["6.6.6.6, 11.0.0.0"], "11.0.0.0"),
    ];
    for (lines, expected) in cases {
        assert_eq!(forwarded("X-Forwarded-For", lines), expected, "{lines:?}");
    }
}

#[test]
fn every_spelling_of_an_address_is_one_client() {
    let ipv4 = ["192.0.2.7:4711", "::ffff:192.0.2.7", "[::FFFF:c000:207]:80", "64:ff9b::192.0.2.7"];
    let ipv6 = ["2001:db8::1", "2001:0DB8:0:ff::2", "[2001:db8::3]:4711", "2001:db8::4%eth0"];
    for (spellings, expected) in [(ipv4, "192.0.2.7"), (ipv6, "2001:db8::/56")] {
        for spelling in spellings {
            assert_eq!(forwarded("x-forwarded-for", &[spelling]), expected, "{spelling}");
        }
    }
    assert_eq!(forwarded("x-forwarded-for", &["2001:db8:0:100::"]), "2001:db8:0:100::/56");
    let request = Request::new("GET", "/").peer_name("2001:db8:0:ff::2");
    assert_eq!(client(&one_rule("ipv6_prefix = 64", "ip"), &request), "2001:db8:0:ff::/64");
}

#[test]
fn forwarded_is_read_with_its_quoting() {
    let cases = [
        ("for=6.6.6.6, proto=https;For=192.0.2.7;by=10.0.0.1", "192.0.2.7"),
        ("for=\"[2001:db8::1]:4711\", for=10.0.0.2", "2001:db8::/56"),
        ("for=\"6.6.6.6, for=192.0.2.7", "192.0.2.7"),
        (r#"for=192.0.2.7;host="a\",for=6.6.6.6;for=6.6.6.6;\\""#, "192.0.2.7"),
        ("for=6.6.6.6, for=_hidden", "10.0.0.1"),
        ("for=6.6.6.6, proto=https", "10.0.0.1"),
    ];
    for (line, expected) in cases {
        assert_eq!(forwarded("Forwarded", &[line]), expected, "{line}");
    }
}

#[test]
fn a_one_address_header_is_not_followed_further() {
    assert_eq!(forwarded("X-Real-IP", &["6.6.6.6", "192.0.2.7"]), "192.0.2.7");
    assert_eq!(forwarded("X-Real-IP", &["6.6.6.6", "10.0.0.2"]), "10.0.0.2");
}

#[test]
fn a_request_without_the_header_or_user_is_limited_by_its_address() {
    let plain = request("GET", "/");
    let by_header = plain.clone().header("X-Key", "192.0.2.7").header("x-key", "second");
    for (key, named) in [("header:x-key", by_header), ("user", plain.clone().user("192.0.2.7"))] {
        let limiter = one_rule("", key);
        assert_eq!(admitted(&limiter, &plain, 2), 1);
        assert_eq!(admitted(&limiter, &plain.clone().header("x-key", " ").user(""), 1), 0);
        assert_eq!(admitted(&limiter, &named, 2), 1, "text never takes an address's budget");
        assert_eq!(limiter.stats()[0].missing_keys(), 3);
    }
}

#[test]
fn a_value_of_any_length_or_bytes_is_its_own_client() {
    let limiter = one_rule("", "header:x-key");
    for length in (1..80).chain([1 << 20]) {
        for last in [0, 0xff] {
            let mut value = vec![0xfe; length];
            value[length - 1] = last;
            assert_eq!(admitted(&limiter, &request("GET", "/").header("x-key", &value), 2), 1);
        }
    }
    let by_value = request("GET", "/").value("key", b"a\n\xff");
    assert_eq!(client(&one_rule("", "app:key"), &by_value), "a\\n\\xff");
}

#[test]
fn a_long_value_becomes_its_blake3_digest() {
    let value = "k".repeat(39);
    let shown = client(&one_rule("", "user"), &request("GET", "/").user(&value));
    assert_eq!(shown, format!("blake3:{}", &blake3::hash(value.as_bytes()).to_hex()[..32]));
}

#[test]
fn a_log_s_host_name_stands_for_an_address() {
    let limiter = one_rule("", "ip");
    let from = |name| admitted(&limiter, &Request::new("GET", "/").peer_name(name), 1);
    assert_eq!([from("a.example"), from("A.Example"), from("b.example")], [1, 0, 1]);
}

#[test]
fn a_missing_address_is_an_error_only_where_it_is_needed() {
    let (limiter, _) = limiter(
        "rule = [{ name = 'all', key = 'global', limit = '9/h' },
                 { name = 'user', key = 'user', limit = '9/h' }]",
    );
    let error = limiter.check(&Request::new("GET", "/")).unwrap_err();
    assert!(
        matches!(error, millpond::rules::CheckError::NoPeerAddress { rule, .. } if rule == "user")
    );
    assert_eq!(counts(&limiter), [(0, 0); 2]);
    assert_eq!(admitted(&limiter, &Request::new("GET", "/").user("alice"), 1), 1);
}

#[test]
fn named_clients_are_exempt_from_all_rules_or_from_one() {
    let (limiter, _) = limiter(
        "trusted_proxies = ['10.0.0.1']
         exempt = ['10.0.0.0/8', '2001:db8::1', 'user:monitor', 'header:X-Key=a=b']
         rule = [{ name = 'a', limit = '1/h', exempt = ['user:bob'] }, { name = 'b', limit = '1/h' }]",
    );
    let from = |peer| Request::new("GET", "/").peer_name(peer);
    let cases: [(_, &[&str]); 10] = [
        (from("10.0.0.1"), &[]),
        (from("2001:db8::1"), &[]),
        (from("192.0.2.7").user("monitor"), &[]),
        (from("192.0.2.7").header("x-key", "a=b"), &[]),
        (from("192.0.2.7").user("bob"), &["b"]),
        (from("2001:db8::2"), &["a", "b"]),
        (from("192.0.2.7").header("x-key", "monitor"), &["a", "b"]),
        (from("192.0.2.7").header("x-forwarded-for", "10.0.0.2"), &["a", "b"]),
        (from("10.0.0.1").header("x-forwarded-for", "192.0.2.7"), &["a", "b"]),
        (from("10.0.0.1").header("x-forwarded-for", "unknown"), &["a", "b"]),
    ];
    for (request, rules) in cases {
        assert_eq!(applied(&limiter, &request), rules, "{request:?}");
    }
}
