//! Several rules at once, shadow rules, and the counts.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use millpond::Clock;
use millpond::rules::{RuleLimiter, RuleSet};

use crate::{admitted, counts, limiter, request};

#[test]
fn random_traffic_is_decided_and_counted_as_by_plain_counters() {
    let mut rng = fastrand::Rng::with_seed(7);
    for _ in 0..100 {
        let draw = |_| (rng.u64(3..12), rng.u64(1..4), rng.bool(), rng.u8(..3) == 0);
        let rules: Vec<_> = (0..4).map(draw).collect();
        let table = |(n, &(count, cost, is_global, is_shadow)): (usize, _)| {
            let key = if is_global { "global" } else { "user" };
            format!(
                "[[rule]]\nname = '{n}'\nalgorithm = 'fixed_window'\nlimit = '{count}/s'\n\
                 cost = {cost}\nkey = '{key}'\nshadow = {is_shadow}\n"
            )
        };
        let (limiter, clock) = limiter(&rules.iter().enumerate().map(table).collect::<String>());
        let (mut used, mut expected) = ([[0; 3]; 4], vec![(0, 0); 4]);
        for _ in 0..100 {
            if rng.u8(..10) == 0 {
                clock.advance(Duration::from_secs(1));
                used = [[0; 3]; 4];
            }
            let user = rng.usize(..3);
            let slot = |n: usize| if rules[n].2 { 0 } else { user };
            let fits = [0, 1, 2, 3].map(|n| used[n][slot(n)] + rules[n].1 <= rules[n].0);
            let passes = (0..4).all(|n| fits[n] || rules[n].3);
            for n in 0..4 {
                used[n][slot(n)] += u64::from(passes && fits[n]) * rules[n].1;
                expected[n].0 += u64::from(passes && fits[n]);
                expected[n].1 += u64::from(!fits[n]);
            }
            let verdict = limiter.check(&request("GET", "/").user(["a", "b", "c"][user])).unwrap();
            assert_eq!((verdict.is_allowed(), verdict.outcomes().count()), (passes, 4));
            for outcome in verdict.outcomes() {
                let n: usize = outcome.rule().parse().unwrap();
                assert_eq!(
                    (outcome.decision().is_allowed(), outcome.is_shadow()),
                    (fits[n], rules[n].3)
                );
            }
        }
        assert_eq!(counts(&limiter), expected);
    }
}

#[test]
fn threads_on_a_stopped_clock_get_exactly_the_limit() {
    let (limiter, _) = limiter(
        "rule = [{ name = 'user', key = 'user', limit = '400/h' },
                 { name = 'all', key = 'global', limit = '1000/h' }]",
    );
    let passed: usize = thread::scope(|scope| {
        let limiter = &limiter;
        let send =
            |user| scope.spawn(move || admitted(limiter, &request("GET", "/").user(user), 500));
        ["a", "b", "c", "d"].map(send).map(|thread| thread.join().unwrap()).iter().sum()
    });
    assert_eq!((passed, counts(&limiter)[0].0, counts(&limiter)[1].0), (1000, 1000, 1000));
}

/// A stopped clock that sends a rival's request in the middle of another: at its nth reading.
#[derive(Default)]
struct Interrupter {
    readings_left: AtomicUsize,
    limiter: OnceLock<RuleLimiter>,
}

impl Clock for Interrupter {
    fn now(&self) -> Duration {
        if self.readings_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)) == Ok(1) {
            admitted(self.limiter.get().unwrap(), &request("GET", "/both").user("rival"), 1);
        }
        Duration::ZERO
    }
}

#[test]
fn a_request_that_loses_a_race_gets_its_earlier_charges_back() {
    let rules = RuleSet::from_toml(
        "rule = [{ name = 'user', key = 'user', limit = '4/h', cost = 2 },
                 { name = 'last', key = 'global', path = '/both', limit = '1/h' }]",
    );
    let mut losses = 0;
    for reading in 1..30 {
        let clock = Arc::new(Interrupter::default());
        let limiter = RuleLimiter::with_clock(rules.clone().unwrap(), Arc::clone(&clock)).unwrap();
        let limiter = clock.limiter.get_or_init(|| limiter);
        clock.readings_left.store(reading, Relaxed);
        let won = admitted(limiter, &request("GET", "/both").user("alice"), 1);
        clock.readings_left.store(0, Relaxed);
        assert_eq!(won + admitted(limiter, &request("GET", "/").user("alice"), 5), 2);
        losses += 1 - won;
    }
    assert!((2..29).contains(&losses), "the rival came at every step: {losses}");
}

#[test]
fn a_flood_past_max_keys_frees_no_throttled_key() {
    let (limiter, _) =
        limiter("rule = [{ name = 'a', key = 'user', limit = '1/h', max_keys = 10 }]");
    let ask = |user: &str| {
        limiter.check(&request("GET", "/").user(user)).unwrap().binding().unwrap().decision()
    };
    assert!(ask("alice").is_allowed());
    assert_eq!((0..1000).filter(|n| !ask(&n.to_string()).is_overflow()).count(), 9);
    assert!(!ask("alice").is_allowed());
}
