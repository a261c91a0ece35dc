//! Parsing, and quotas and clocks that cannot work.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use millpond::{Algorithm, BuildError, Clock, Limiter, Overflow, Quota};

use crate::support::*;

fn refusal(algorithm: Algorithm, quota: Quota) -> Option<String> {
    builder(algorithm, quota).0.build().err().as_ref().map(BuildError::to_string)
}

#[test]
fn quotas_parse_as_people_type_them() {
    let rows = [
        ("100/min", Quota::per_minute(100)),
        (" 100 / Minute\r\n", Quota::per_minute(100)),
        ("100\u{a0}per\tMINUTE", Quota::per_minute(100)),
        ("5 per second", Quota::per_second(5)),
        ("1000/Hour", Quota::per_hour(1000)),
        ("0/day", Quota::per_day(0)),
        ("10/30s", Quota::new(10, secs(30))),
        ("3 per 10 minutes", Quota::new(3, secs(600))),
        ("1/250ms", Quota::new(1, ms(250))),
        ("1/5µs", Quota::new(1, 5000 * NANO)),
        ("18446744073709551615/year", Quota::new(u64::MAX, YEAR)),
    ];
    for (text, quota) in rows {
        assert_eq!(text.parse(), Ok(quota), "{text:?}");
        assert_eq!(quota.to_string().parse(), Ok(quota));
    }
}

#[test]
fn other_text_is_refused_with_its_cause() {
    let rows: [(&str, &[&str]); 4] = [
        ("a count and a period", &["", "100", "fast"]),
        ("a whole count", &["/s", "-1/s", "1.5/s", "1,000/h", "1k/s", "18446744073709551616/s"]),
        ("a period such as", &["1/", "1/30", "1/1.5s", "1/1h30m", "1/s/s", "1/-1s"]),
        ("a shorter period", &["1/18446744073709551616s", "1/18446744073709551615year"]),
    ];
    for (cause, texts) in rows {
        for text in texts {
            let message = text.parse::<Quota>().unwrap_err().to_string();
            assert!(message.contains(cause) && message.contains(text), "{message}");
        }
    }
    let long = "é".repeat(100_000);
    assert!(long.parse::<Quota>().unwrap_err().to_string().len() < 300);
    assert!(long.parse::<Algorithm>().unwrap_err().to_string().len() < 300);
}

#[test]
fn algorithm_names_parse_in_any_spelling() {
    let unknown = "gcra".parse::<Algorithm>().unwrap_err().to_string();
    for algorithm in algorithms() {
        let name = algorithm.to_string();
        for text in [name.to_uppercase(), name.replace('_', "-"), format!(" {algorithm:?}\n")] {
            assert_eq!(text.parse(), Ok(algorithm));
        }
        assert!(unknown.contains(&name) && unknown.contains("gcra"));
    }
    assert_eq!("Sliding-Window".parse(), Ok(Algorithm::SlidingLog));
    assert!("".parse::<Algorithm>().is_err());
}

#[test]
fn a_quota_that_cannot_work_is_named_with_its_cause() {
    for algorithm in algorithms() {
        let burst =
            if algorithm == Algorithm::TokenBucket { "burst is zero" } else { "takes a burst" };
        for (quota, cause) in [
            (Quota::new(5, Duration::ZERO), "period is zero"),
            (Quota::new(0, Duration::ZERO), "period is zero"),
            (Quota::new(5, Duration::MAX), "limit of 100 years"),
            (Quota::per_second(5).with_burst(0), burst),
        ] {
            let message = refusal(algorithm, quota).unwrap();
            assert!(message.contains(cause) && message.contains(&quota.to_string()), "{message}");
        }
    }
}

#[test]
fn the_limit_that_an_error_names_is_the_true_one() {
    let mut rng = fastrand::Rng::with_seed(2);
    let mut any_size = |bits: u32| (rng.u64(..) >> rng.u32(64 - bits..64)).max(1);
    for algorithm in algorithms().cycle().take(3000) {
        let mut quota = Quota::new(any_size(64), Duration::from_nanos(any_size(61)));
        if algorithm == Algorithm::TokenBucket && any_size(64) % 2 == 0 {
            quota = quota.with_burst(any_size(64));
        }
        let Some(message) = refusal(algorithm, quota) else { continue };
        let (cause, rest) = message.split_once(" is above the limit of ").unwrap();
        let most: u64 = rest.split(' ').next().unwrap().parse().unwrap();
        let with = |value| match cause.rsplit(' ').next().unwrap() {
            "rate" => Quota::per_second(value),
            "burst" => quota.with_burst(value),
            _ => Quota::new(value, quota.period()),
        };
        assert_eq!(refusal(algorithm, with(most)), None, "after: {message}");
        assert!(refusal(algorithm, with(most + 1)).is_some(), "after: {message}");

        let (limiter, clock) = single(algorithm, with(most));
        clock.advance(10 * YEAR);
        assert!(limiter.try_acquire_n(with(most).burst()).is_allowed(), "after: {message}");
        assert!(!limiter.try_acquire().is_allowed(), "after: {message}");
        if algorithm == Algorithm::TokenBucket {
            builder(algorithm, with(most)).0.build_striped().expect(&message);
        }
    }
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let plain = || builder(Algorithm::TokenBucket, Quota::per_second(5)).0;
    for budgets in [0, (1 << 24) + 1, usize::MAX] {
        let error = plain().overflow(Overflow::Share(budgets)).build_keyed::<u64>(1).unwrap_err();
        assert!(error.to_string().contains("1 to 16777216"), "{error}");
    }
    for other in [plain().lockout(secs(1)), plain().algorithm(Algorithm::SlidingLog)] {
        assert!(other.build_striped().unwrap_err().to_string().contains("striped"));
    }
}

#[derive(Default)]
struct WildClock(Mutex<Duration>);

impl Clock for WildClock {
    fn now(&self) -> Duration {
        *self.0.lock().unwrap()
    }
}

/// A clock must not go back, but one that does must not cause a panic either.
#[test]
fn no_clock_reading_causes_a_panic() {
    let mut rng = fastrand::Rng::with_seed(3);
    for algorithm in algorithms().cycle().take(240) {
        let clock = Arc::new(WildClock::default());
        let quota = Quota::new(rng.u64(1..1000), [secs(1), 100 * YEAR][rng.usize(..2)]);
        let builder = Limiter::builder(quota).clock(Arc::clone(&clock));
        *clock.0.lock().unwrap() = [Duration::ZERO, Duration::MAX - 1000 * YEAR][rng.usize(..2)];
        let (origin, striped) = (clock.now(), builder.clone().build_striped().unwrap());
        let builder =
            builder.algorithm(algorithm).lockout([secs(0), secs(9), Duration::MAX][rng.usize(..3)]);
        let crowded = builder.clone().build_keyed::<u64>(1).unwrap();
        let limiters = [
            Box::new(builder.build().unwrap()) as AnyLimiter,
            Box::new(crowded),
            Box::new(striped),
        ];
        let mut receipts = [None, None, None];
        for _ in 0..40 {
            let age = Duration::from_nanos(u64::MAX >> rng.u32(..40));
            *clock.0.lock().unwrap() = [origin + age, origin + age, Duration::MAX][rng.usize(..3)];
            for (limiter, receipt) in limiters.iter().zip(&mut receipts) {
                let (key, cost) = (rng.u64(..3), rng.u64(..=quota.count()));
                let decision = limiter.try_acquire_n(&key, cost / 4);
                assert!(decision.remaining() <= quota.count());
                let _ = (decision.retry_after(), decision.refill_after(), decision.reset_after());
                if let Some(old) = std::mem::replace(receipt, limiter.reserve(KEY, cost).ok()) {
                    limiter.refund(KEY, old);
                }
            }
        }
    }
}
