//! The traffic behind the samples that version 0.1 stored: the files `stored-*` and
//! `snapshot-v1-secrets.*`.

use millpond::rules::{Request, RuleSet};

pub fn rules() -> RuleSet {
    RuleSet::from_toml(include_str!("stored-rules.toml")).unwrap()
}

/// A client with each kind of key, and how many requests it sent. Each was answered with a 401.
pub fn clients() -> [(Request<'static>, usize); 11] {
    let to = |target| Request::new("GET", target).peer([192, 0, 2, 7].into()).user("alice");
    [
        (to("/a"), 1),
        (to("/h").header("x-api-key", "s3cret-h"), 2),
        (to("/h").header("x-api-key", "s3cret-that-is-longer-than-thirty-eight-bytes"), 3),
        (to("/b").header("authorization", "Bearer s3cret-b"), 1),
        (to("/host").header("host", "a.test"), 2),
        (to("/q?token=s3cret-q"), 3),
        (to("/c").header("cookie", "a=b; session=s3cret-c"), 1),
        (to("/p").header("x-api-key", "s3cret-p"), 2),
        (to("/u/7"), 3),
        (to("/t").value("team", "red"), 1),
        (to("/login"), 5),
    ]
}
