//! What more matching rules add to a request.

use std::net::Ipv4Addr;

use millpond::Quota;
use millpond::rules::{Request, Rule, RuleLimiter, RuleSet};

use super::drive::subject;
use super::row::{Contender, Row, Section};

const CLIENTS: u32 = 10_000;

pub fn all() -> [Row; 2] {
    let row = |section, name, title, narrow: fn(Rule) -> Rule| {
        let one = matching(1, narrow).named("the same with one rule").target([0.4; 3]);
        Row::new(section, name, title, vec![matching(3, narrow), one]).zipf(CLIENTS, 1.0)
    };
    [
        row(Section::Configured, "rules", "three rules that match", |rule| rule.path("/api/*")),
        row(Section::More, "rules-everywhere", "three rules on every path", |rule| rule),
    ]
}

/// So many rules by address, all of which match and admit every request.
fn matching(count: usize, narrow: fn(Rule) -> Rule) -> Contender {
    Contender::new("millpond", move || {
        let rule = |n| narrow(Rule::new(format!("rule{n}"), Quota::per_second(1_000_000_000)));
        let rules = (0..count).map(rule).fold(RuleSet::new(), RuleSet::rule);
        let limiter = RuleLimiter::new(rules).expect("the rules work");
        subject(move |client| {
            let request = Request::new("GET", "/api/orders").peer(Ipv4Addr::from(client).into());
            limiter.check(&request).is_ok_and(|verdict| verdict.is_allowed())
        })
    })
}
