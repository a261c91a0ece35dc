//! However a server resolves a request's path, the rule for the result applies.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use millpond::rules::{Request, Rule, RuleLimiter, RuleSet};
use millpond::{ManualClock, Quota};
use percent_encoding::percent_decode;

/// Short, so that the fuzzer spells them often.
const PATTERNS: [&str; 4] = ["/", "/a/*", "/b", "/b/c"];

/// A count of 0 keeps no state between inputs.
static LIMITER: LazyLock<RuleLimiter> = LazyLock::new(|| {
    let rules = PATTERNS.iter().enumerate().fold(RuleSet::new(), |rules, (index, pattern)| {
        rules.rule(Rule::new(index.to_string(), Quota::per_second(0)).path(*pattern))
    });
    RuleLimiter::with_clock(rules, ManualClock::new()).unwrap()
});

fn applied(target: &str) -> Vec<&'static str> {
    let verdict = LIMITER.check(&Request::new("GET", target).peer([192, 0, 2, 7].into())).unwrap();
    verdict.outcomes().map(|outcome| PATTERNS[outcome.rule().parse::<usize>().unwrap()]).collect()
}

type Step = fn(&[u8]) -> Vec<u8>;

/// What a server may do to a path, each at most once and in any order.
const STEPS: [Step; 6] = [
    |path| percent_decode(path).collect(),
    |path| path.to_ascii_lowercase(),
    |path| path.iter().map(|&byte| if byte == b'\\' { b'/' } else { byte }).collect(),
    |path| join(segments(path).filter_map(|name| name.split(|&byte| byte == b';').next())),
    |path| join(segments(path).filter(|name| !name.is_empty())),
    resolve_dots,
];

fn segments(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').skip(1)
}

fn join<'a>(segments: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    [b"/".to_vec(), Vec::from_iter(segments).join(&b'/')].concat()
}

fn resolve_dots(path: &[u8]) -> Vec<u8> {
    let mut kept = Vec::new();
    for name in segments(path) {
        match name {
            b"." => {}
            b".." => drop(kept.pop()),
            _ => kept.push(name),
        }
    }
    join(kept)
}

fn covers(pattern: &str, path: &[u8]) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => [path, b"/"].concat().starts_with(prefix.as_bytes()),
        None => path == pattern.as_bytes(),
    }
}

fuzz_target!(|input: ([u8; 6], &str)| {
    let (order, text) = input;
    let target = format!("/{text}");
    let rules = applied(&target);
    assert_eq!(applied(&format!("http://example.org{target}")), rules);
    assert_eq!(applied(&format!("{target}?/../b")), rules);
    assert_eq!(applied(&target.to_ascii_uppercase()), rules);

    let mut path = target.split(['?', '#']).next().unwrap().as_bytes().to_vec();
    let mut steps = STEPS.to_vec();
    for choice in order {
        path = steps.remove(usize::from(choice) % steps.len())(&path);
        for pattern in PATTERNS.iter().filter(|pattern| covers(pattern, &path)) {
            assert!(rules.contains(pattern), "{target:?} reaches {pattern}, and met {rules:?}");
        }
    }

    // Where servers cannot disagree, no other rule applies.
    if !target.contains(['%', '\\', ';', '.']) {
        assert!(rules.iter().all(|pattern| covers(pattern, &path)), "{target:?} met {rules:?}");
    }
});
