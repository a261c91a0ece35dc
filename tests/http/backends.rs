//! What rules do alike in memory and on Redis. The tests of each run all of these.

use std::time::Duration;

use millpond::rules::{AnyRuleLimiter, CheckError, Request, RuleSet, Verdict};
use millpond::{Clock, ManualClock, Quota};

const SECOND: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_secs(86_400);
/// 1 January 2027, at midnight UTC.
const NEW_YEAR: Duration = Duration::from_secs(20_819 * 86_400);

/// Calls the macro with the name of every scenario.
macro_rules! with_scenarios {
    ($tests:ident) => {
        $tests!(
            a_client_that_never_fails_is_never_denied,
            only_counted_responses_lead_to_a_lockout,
            good_logins_in_a_row_leave_the_fields_as_they_were,
            a_month_has_exact_fields_and_starts_where_the_file_says,
            an_upgrade_keeps_what_was_used_and_a_bad_quota_falls_back,
            a_monthly_plan_works_under_a_rule_of_any_algorithm,
            throttled_clients_are_listed_until_they_are_reset_or_have_waited,
            a_client_is_reset_under_every_rule_however_it_is_named
        );
    };
}
pub(crate) use with_scenarios;

pub struct Backend {
    pub clock: ManualClock,
    /// It goes by that clock.
    pub build: Box<dyn Fn(RuleSet) -> AnyRuleLimiter>,
}

impl Backend {
    fn start(&self, toml: &str) -> AnyRuleLimiter {
        self.clock.advance(NEW_YEAR.saturating_sub(self.clock.now()));
        (self.build)(RuleSet::from_toml(toml).unwrap())
    }
}

fn from<'a>(user: &'a str, target: &'a str) -> Request<'a> {
    Request::new("POST", target).peer([192, 0, 2, 7].into()).user(user)
}

async fn overlapping(
    limiter: &AnyRuleLimiter,
    request: &Request<'_>,
    count: usize,
) -> Vec<Verdict> {
    futures_util::future::try_join_all((0..count).map(|_| limiter.check(request))).await.unwrap()
}

async fn admitted(limiter: &AnyRuleLimiter, request: &Request<'_>, tries: usize) -> usize {
    overlapping(limiter, request, tries).await.iter().filter(|it| it.is_allowed()).count()
}

/// The status and the fields' values, with no rule's name.
fn answer(verdict: &Verdict) -> String {
    let values =
        verdict.headers().map(|(_, value)| format!(" {}", value.rsplit("\";").next().unwrap()));
    format!("{}{}", verdict.status(), values.collect::<String>())
}

async fn ask(limiter: &AnyRuleLimiter, request: &Request<'_>) -> String {
    answer(&limiter.check(request).await.unwrap())
}

fn listed(limiter: &AnyRuleLimiter) -> Vec<String> {
    let line = |it: &millpond::rules::Throttled| {
        let wait = it.retry_after().unwrap().as_secs();
        format!(
            "{} {} {wait}{}",
            it.rule(),
            it.client(),
            if it.is_locked_out() { " out" } else { "" }
        )
    };
    limiter.throttled().iter().map(line).collect()
}

pub async fn a_client_that_never_fails_is_never_denied(backend: Backend) {
    let limiter = backend.start("rule = [{ name = 'a', limit = '60/min', count_status = 404 }]");
    for second in 0..120 {
        let verdicts = overlapping(&limiter, &from("a", "/"), 5).await;
        assert!(verdicts.iter().all(Verdict::is_allowed), "second {second}");
        backend.clock.advance(SECOND);
        verdicts.iter().for_each(|verdict| verdict.finish(200));
    }
}

pub async fn only_counted_responses_lead_to_a_lockout(backend: Backend) {
    for algorithm in ["token_bucket", "sliding_log", "fixed_window", "first_hit_window"] {
        let limiter = backend.start(&format!(
            "rule = [{{ name = '{algorithm}', algorithm = '{algorithm}', key = 'user', \
                        limit = '5/15min', count_status = 401, lockout = '30min' }}]"
        ));
        let login = from("a", "/");
        // Each round has one real failure, and more good logins at once than there is room for.
        for room in (1..=5).rev() {
            let (allowed, denied): (Vec<_>, Vec<_>) =
                overlapping(&limiter, &login, 6).await.into_iter().partition(Verdict::is_allowed);
            assert_eq!(allowed.len(), room, "{algorithm}");
            assert!(denied.iter().all(|it| answer(it) == "429 1 q=5;w=900 r=0;t=1"), "{denied:?}");
            allowed[0].finish(401);
            allowed.iter().for_each(|verdict| verdict.finish(200));
        }
        assert_eq!(limiter.stats()[0].locked_out(), 0, "{algorithm}");
        assert_eq!(ask(&limiter, &login).await, "429 1800 q=5;w=900 r=0;t=1800", "{algorithm}");

        // A request that gets no response counts as a failure.
        assert_eq!(admitted(&limiter, &from("b", "/"), 5).await, 5);
        assert!(ask(&limiter, &from("b", "/")).await.starts_with("429 1800"), "{algorithm}");

        // A reset forgets the failures too.
        assert_eq!(limiter.reset_client("user:a").await.unwrap(), [algorithm]);
        let verdicts = overlapping(&limiter, &login, 6).await;
        assert!(!verdicts.iter().any(|it| it.binding().unwrap().decision().is_locked_out()));
    }
}

pub async fn good_logins_in_a_row_leave_the_fields_as_they_were(backend: Backend) {
    let limiter = backend.start(
        "rule = [{ name = 'a', algorithm = 'sliding_log', limit = '3/15min', count_status = 401,
                   lockout = '1h', in_flight = 1 }]",
    );
    let steps = [(200, "r=3;t=0"), (401, "r=2;t=900"), (401, "r=1;t=900")];
    for (status, state) in steps.into_iter().chain([(200, "r=1;t=900"); 50]) {
        let verdict = limiter.check(&from("a", "/")).await.unwrap();
        verdict.finish(status);
        assert_eq!(answer(&verdict), format!("200 q=3;w=900 {state}"));
    }
}

pub async fn a_month_has_exact_fields_and_starts_where_the_file_says(backend: Backend) {
    let limiter = backend.start(
        "rule = [{ name = 'utc', path = '/utc', limit = '1/month' },
                 { name = 'tokyo', path = '/tokyo', limit = '1/month', starting_at = 2026-03-01T00:00:00+09:00 },
                 { name = 'last', path = '/last', limit = '1/month', starting_at = '2026-01-31T00:00:00Z' },
                 { name = 'week', path = '/week', limit = '1/week', starting_at = 2027-01-04 }]",
    );
    // It is Wednesday, 10 February.
    backend.clock.advance(40 * DAY);
    let (day, hour) = (86_400, 3600);
    let windows = [
        ("/utc", 28 * day, 19 * day),
        ("/tokyo", 28 * day, 19 * day - 9 * hour),
        ("/last", 28 * day, 18 * day),
        ("/week", 7 * day, 5 * day),
    ];
    for (path, length, left) in windows {
        let fields = format!("q=1;w={length} r=0;t={left}");
        assert_eq!(ask(&limiter, &from("a", path)).await, format!("200 {fields}"));
        assert_eq!(ask(&limiter, &from("a", path)).await, format!("429 {left} {fields}"));
    }
    backend.clock.advance(19 * DAY - SECOND);
    assert_eq!(admitted(&limiter, &from("a", "/utc"), 2).await, 0);
    backend.clock.advance(SECOND);
    assert_eq!(
        ask(&limiter, &from("a", "/utc")).await,
        format!("200 q=1;w={0} r=0;t={0}", 31 * day)
    );
}

pub async fn an_upgrade_keeps_what_was_used_and_a_bad_quota_falls_back(backend: Backend) {
    let limiter = backend.start(
        "rule = [{ name = 'api', key = 'user', limit = '3/month' }, { name = 'all', key = 'global', limit = '999/s' }]",
    );
    let on_plan = |user, count| from(user, "/").quota("api", Quota::per_month(count));
    assert_eq!(admitted(&limiter, &on_plan("acme", 5), 9).await, 5);
    assert_eq!(listed(&limiter), ["api user:acme 2678400"]);
    backend.clock.advance(15 * DAY);
    assert_eq!(ask(&limiter, &on_plan("acme", 20)).await, "200 q=20;w=2678400 r=14;t=1382400");
    assert_eq!(listed(&limiter), [""; 0], "it is over the rule's limit, but not over its own");
    assert_eq!(admitted(&limiter, &on_plan("acme", 20), 30).await, 14);
    assert_eq!(admitted(&limiter, &from("bolt", "/"), 9).await, 3);

    let broken = from("cody", "/").quota("api", Quota::new(1000, Duration::ZERO));
    assert_eq!(ask(&limiter, &broken).await, "200 q=3;w=2678400 r=2;t=1382400");
    assert_eq!(admitted(&limiter, &broken, 9).await, 2);
    assert!(!limiter.peek(&broken).await.unwrap().is_allowed());
    assert_eq!(Vec::from_iter(limiter.stats().iter().map(|it| it.unusable_quotas())), [10, 0]);
}

pub async fn a_monthly_plan_works_under_a_rule_of_any_algorithm(backend: Backend) {
    let limiter = backend.start("rule = [{ name = 'api', key = 'user', limit = '1/min' }]");
    let billed = Quota::per_month(4).starting_at(std::time::UNIX_EPOCH + NEW_YEAR - 17 * DAY);
    let request = from("acme", "/").quota("api", billed);
    assert_eq!(admitted(&limiter, &request, 9).await, 4);
    backend.clock.advance(13 * DAY);
    assert_eq!(ask(&limiter, &request).await, "429 86400 q=4;w=2678400 r=0;t=86400");
    backend.clock.advance(DAY);
    assert_eq!(admitted(&limiter, &request, 9).await, 4);
}

pub async fn throttled_clients_are_listed_until_they_are_reset_or_have_waited(backend: Backend) {
    let limiter = backend.start(
        "rule = [{ name = 'otp', path = '/otp', key = 'user', limit = '2/min', lockout = '1h' },
                 { name = 'big', path = '/big', limit = '12/min', cost = 5 },
                 { name = 'all', path = '/all', key = 'global', limit = '1/2h' },
                 { name = 'trial', limit = '1/day', shadow = true }]",
    );
    for (user, path, tries) in
        [("a", "/otp", 3), ("b", "/otp", 1), ("c", "/big", 3), ("d", "/all", 2)]
    {
        admitted(&limiter, &from(user, path), tries).await;
    }
    assert_eq!(listed(&limiter), ["all global 7200", "otp user:a 3600 out", "big 192.0.2.7 15"]);
    backend.clock.advance(20 * SECOND);
    assert_eq!(listed(&limiter), ["all global 7180", "otp user:a 3580 out"]);
    assert_eq!(limiter.reset(&from("a", "/all")).await.unwrap(), ["trial"]);
    assert_eq!(limiter.reset(&from("a", "/otp")).await.unwrap(), ["otp"]);
    assert_eq!(limiter.reset_client("global").await.unwrap(), ["all"]);
    assert_eq!(listed(&limiter), [""; 0]);
    assert_eq!(admitted(&limiter, &from("a", "/otp"), 2).await, 2);
}

pub async fn a_client_is_reset_under_every_rule_however_it_is_named(backend: Backend) {
    let limiter = backend.start(
        "default_tier = 'free'
         rule = [{ name = 'free', path = '/a', tier = 'free', key = 'user', limit = '1/h' },
                 { name = 'pro', path = '/a', tier = 'pro', method = 'POST', key = 'user', limit = '1/h' },
                 { name = 'posts', path = '/u/{id}', key = ['user', 'path:id'], limit = '1/h' },
                 { name = 'token', path = '/t', key = 'header:authorization', limit = '1/h' },
                 { name = 'query', path = '/q', key = ['ip', 'query:k'], limit = '1/h' },
                 { name = 'address', path = '/ip', limit = '1/h' }]",
    );
    let long = "a-user-whose-name-is-longer-than-a-key-can-hold";
    let acme = [from("acme", "/a"), from("acme", "/a").tier("pro"), from("acme", "/u/1")];
    let ipv6 = from("", "/ip").peer("2001:db8::7".parse().unwrap());
    let cases: [(_, &[_], &[_]); 7] = [
        ("user:acme", &acme, &["free", "pro", "posts"]),
        (&format!("User: {long}"), &[from(long, "/a")], &["free"]),
        (
            "header:Authorization=bearer s3cret",
            &[from("", "/t").header("authorization", "Bearer s3cret")],
            &["token"],
        ),
        ("query:k=S3CRET", &[from("", "/q?k=s3cret")], &["query"]),
        ("192.0.2.7", &[from("", "/ip"), from("", "/a")], &["free", "address"]),
        ("192.0.0.0/16", &[from("", "/ip")], &["address"]),
        ("2001:db8::8", &[ipv6], &["address"]),
    ];
    let bystander = from("bolt", "/u/1");
    assert_eq!(admitted(&limiter, &bystander, 2).await, 1);
    for (client, requests, rules) in cases {
        for by_listing in [false, true] {
            for request in requests {
                assert_eq!(admitted(&limiter, request, 2).await, 1, "{client}: {request:?}");
            }
            let listed = limiter.throttled();
            assert!(!format!("{listed:?}").contains("s3cret"), "{listed:?}");
            let mut reset = Vec::new();
            if by_listing {
                for it in listed.iter().filter(|it| !it.client().contains("bolt")) {
                    reset.extend(limiter.reset_client(it.client()).await.unwrap());
                }
                assert_eq!(reset.len(), rules.len(), "{listed:?}");
            } else {
                assert_eq!(limiter.reset_client(client).await.unwrap(), rules, "{client}");
            }
        }
        assert_eq!(limiter.reset_client(client).await.unwrap(), [""; 0], "{client}");
    }
    assert_eq!(listed(&limiter), ["posts user:bolt path:id=1 3600"]);
    for text in ["acme", "", "tier:free", "user:", "header:authorization"] {
        assert_eq!(limiter.reset_client(text).await, Err(CheckError::UnknownClient), "{text}");
    }
}
