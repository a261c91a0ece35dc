//! Every form in the rules file, on Redis.

use millpond::rules::{CheckError, Request, RuleLimiter, RuleSet, SharedRuleLimiter, Verdict};

use crate::server::Server;
use crate::{MINUTE, SECOND};

const RULES: &str = "rule = [
    { name = 'posts', path = ['/u/{id}', '/media/*'], except = '/media/health', key = ['user', 'path:id'], limit = '3/min' },
    { name = 'mail', when = 'query:to', key = 'query:to', algorithm = 'fixed_window', limit = '2/min' },
    { name = 'logins', path = '/login', algorithm = 'sliding_log', limit = '2/min', count_status = 401 },
    { name = 'tokens', path = '/chat', key = 'user', limit = '600/min', cost = 'app', in_flight = 1 },
    { name = 'exports', path = ['/export', '/chat'], key = 'global', in_flight = 2 },
    { name = 'crowd', path = '/crowd', key = 'query:a', in_flight = 9 },
]";

fn request<'a>(target: &'a str, user: &'a str) -> Request<'a> {
    Request::new("POST", target).peer([192, 0, 2, 7].into()).user(user).cost(200)
}

fn summary(verdict: &Verdict) -> Option<(String, bool, u64)> {
    let binding = verdict.binding()?;
    Some((binding.rule().to_owned(), verdict.is_allowed(), binding.decision().remaining()))
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn every_form_is_decided_as_in_memory() {
    let server = Server::start();
    let (store, clock) = server.timed_store().await;
    let rules = RuleSet::from_toml(RULES).unwrap();
    let memory = RuleLimiter::with_clock(rules.clone(), clock.clone()).unwrap();
    let shared = SharedRuleLimiter::new(rules, store).unwrap();
    let crowd = "/crowd?a=1&a=2&a=3&a=4&a=5&a=6&a=7&a=8&a=9";
    let targets = [
        "/u/1",
        "/U/01",
        "/media/health",
        "/?to=a",
        "/?to=a&to=b",
        "/login",
        "/chat",
        "/export",
        crowd,
    ];
    let (mut random, mut serving, mut denied) = (fastrand::Rng::with_seed(5), Vec::new(), 0);
    for step in 0..400 {
        let ask = request(random.choice(targets).unwrap(), random.choice(["a", "b"]).unwrap());
        let peeked = [memory.peek(&ask).unwrap(), shared.peek(&ask).await.unwrap()];
        assert_eq!(summary(&peeked[1]), summary(&peeked[0]), "step {step}: {ask:?}");
        let verdicts = [memory.check(&ask).unwrap(), shared.check(&ask).await.unwrap()];
        assert_eq!(summary(&verdicts[1]), summary(&verdicts[0]), "step {step}: {ask:?}");
        denied += u32::from(!verdicts[0].is_allowed());
        serving.push(verdicts);
        // Requests overlap and end in any order, and the next follows with no pause.
        if random.u8(..3) == 0 {
            let (cost, status) =
                (random.choice([50, 700]).unwrap(), random.choice([200, 401]).unwrap());
            random.shuffle(&mut serving);
            for verdict in serving.drain(random.usize(..2)..).flatten() {
                verdict.settle(cost);
                verdict.finish(status);
            }
            clock.advance(random.u32(..9).saturating_sub(3) * SECOND);
        }
    }
    assert!((100..350).contains(&denied), "{denied}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_reset_forgives_one_client_or_says_that_redis_is_away() {
    let mut server = Server::start();
    let (store, clock) = server.timed_store().await;
    let rules = RuleSet::from_toml(
        "rule = [{ name = 'a', key = 'user', limit = '1/h', lockout = '1day' }]",
    );
    let limiter = SharedRuleLimiter::new(rules.unwrap(), store).unwrap();
    let passes = async |user| limiter.check(&request("/", user)).await.unwrap().is_allowed();
    for user in ["a", "b"] {
        assert_eq!([passes(user).await, passes(user).await], [true, false]);
    }
    clock.advance(MINUTE);
    limiter.reset(&request("/", "a")).await.unwrap();
    assert_eq!([passes("a").await, passes("b").await], [true, false]);
    server.kill();
    assert_eq!(limiter.reset(&request("/", "b")).await, Err(CheckError::Outage));
}
