//! What a Prometheus recorder shows after a report.

#![cfg(feature = "metrics")]

use std::time::Duration;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use millpond::metrics::Reporter;
use millpond::{
    Cache, ConcurrencyLimiter, KeyedConcurrencyLimiter, Limiter, ManualClock, Overflow, Quota,
};

fn recorder() -> PrometheusRecorder {
    PrometheusBuilder::new().build_recorder()
}

/// The sorted samples, without their common prefix.
fn scrape(reporter: &Reporter, recorder: &PrometheusRecorder) -> Vec<String> {
    metrics::with_local_recorder(recorder, || reporter.report());
    let text = recorder.handle().render();
    let samples = text.lines().filter_map(|line| line.strip_prefix("millpond_"));
    let mut samples: Vec<_> = samples.map(str::to_owned).collect();
    samples.sort();
    samples
}

#[test]
fn a_cache_reports_its_counts_and_a_second_report_adds_nothing() {
    let cache = Cache::builder(10).weigher(|_, _| 4).stats().build();
    (0..3).for_each(|key| _ = cache.insert(key, ()));
    assert_eq!([2, 2, 9].map(|key| cache.get(&key).is_some()), [true, true, false]);
    let (reporter, recorder) = (Reporter::new().cache("pages", &cache), recorder());
    let expected = [
        r#"cache_capacity{cache="pages"} 10"#,
        r#"cache_entries{cache="pages"} 2"#,
        r#"cache_evictions_total{cache="pages"} 1"#,
        r#"cache_expirations_total{cache="pages"} 0"#,
        r#"cache_hits_total{cache="pages"} 2"#,
        r#"cache_misses_total{cache="pages"} 1"#,
        r#"cache_weight{cache="pages"} 8"#,
    ];
    assert_eq!(scrape(&reporter, &recorder), expected);
    assert_eq!(scrape(&reporter, &recorder), expected);
}

#[test]
fn a_limiter_reports_overflow_and_lockouts_and_names_no_client() {
    let builder = Limiter::builder(Quota::per_hour(1)).clock(ManualClock::new()).stats();
    let builder = builder.lockout(Duration::from_secs(60)).overflow(Overflow::Allow);
    let limiter = builder.build_keyed::<String>(1).unwrap();
    let (reporter, recorder) = (Reporter::new().limiter("logins", &limiter), recorder());
    metrics::with_local_recorder(&recorder, || {
        for user in ["alice", "alice", "alice", "bob", "carol", "dave"] {
            let _ = limiter.try_acquire(user);
        }
    });
    assert_eq!(recorder.handle().render(), "", "a request reached the recorder");
    let expected = [
        r#"limiter_allowed_total{limiter="logins"} 4"#,
        r#"limiter_denied_total{limiter="logins"} 2"#,
        r#"limiter_keys{limiter="logins"} 1"#,
        r#"limiter_lockouts_total{limiter="logins"} 1"#,
        r#"limiter_overflowed_total{limiter="logins"} 3"#,
    ];
    assert_eq!(scrape(&reporter, &recorder), expected);
}

#[test]
fn limiters_with_one_name_add_up_and_those_without_statistics_show_no_zeros() {
    let builder = || Limiter::builder(Quota::per_hour(9));
    let (one, two) =
        (builder().stats().build().unwrap(), builder().stats().build_striped().unwrap());
    assert!(one.try_acquire().is_allowed() && two.try_acquire().is_allowed());
    let silent = builder().build().unwrap();
    let reporter = Reporter::new().limiter("a", &one).limiter("a", &two).limiter("b", &silent);
    let samples = scrape(&reporter, &recorder());
    assert_eq!((&*samples[0], samples.len()), (r#"limiter_allowed_total{limiter="a"} 2"#, 4));
}

#[test]
fn work_in_flight_rises_and_falls() {
    let (all, each) = (ConcurrencyLimiter::new(9), KeyedConcurrencyLimiter::<u8>::new(3, 9));
    let reporter = Reporter::new().limiter("all", &all).limiter("each", &each);
    let recorder = recorder();
    let permits = [all.try_acquire_n(4), each.try_acquire_n(&1, 3), each.try_acquire_n(&2, 2)];
    let expected = [
        r#"limiter_in_flight{limiter="all"} 4"#,
        r#"limiter_in_flight{limiter="each"} 5"#,
        r#"limiter_keys{limiter="each"} 2"#,
        r#"limiter_max_in_flight{limiter="all"} 9"#,
        r#"limiter_max_in_flight{limiter="each"} 3"#,
    ];
    assert_eq!(scrape(&reporter, &recorder), expected);
    drop(permits);
    assert!(scrape(&reporter, &recorder)[..3].iter().all(|sample| sample.ends_with(" 0")));
}

#[test]
#[cfg(feature = "rules")]
fn rules_report_by_name_across_reloads() {
    use millpond::rules::{Key, Request, Rule, RuleLimiter, RuleSet};

    let rule = |name| Rule::new(name, Quota::per_hour(1)).key(Key::Global);
    let old = || rule("old").lockout(Duration::from_secs(60));
    let limiter = RuleLimiter::new(RuleSet::new().rule(old())).unwrap();
    let (reporter, recorder) = (Reporter::new().rules("edge", &limiter), recorder());
    let ask = || limiter.check(&Request::new("GET", "/")).unwrap().is_allowed();
    assert_eq!([ask(), ask(), ask()], [true, false, false]);
    let expected = [
        r#"rule_allowed_total{rules="edge",rule="old"} 1"#,
        r#"rule_denied_total{rules="edge",rule="old"} 2"#,
        r#"rule_fallbacks_total{rules="edge",rule="old"} 0"#,
        r#"rule_locked_out_total{rules="edge",rule="old"} 2"#,
        r#"rule_missing_costs_total{rules="edge",rule="old"} 0"#,
        r#"rule_missing_keys_total{rules="edge",rule="old"} 0"#,
        r#"rule_overflowed_total{rules="edge",rule="old"} 0"#,
        r#"rule_proxy_keys_total{rules="edge",rule="old"} 0"#,
        r#"rule_shadow{rules="edge",rule="old"} 0"#,
        r#"rule_unknown_tiers_total{rules="edge",rule="old"} 0"#,
        r#"rule_unusable_quotas_total{rules="edge",rule="old"} 0"#,
    ];
    assert_eq!(scrape(&reporter, &recorder), expected);

    limiter.reload(RuleSet::new().rule(old()).rule(rule("new").shadow(true))).unwrap();
    assert!(!ask());
    let samples = scrape(&reporter, &recorder);
    for sample in [
        r#"rule_denied_total{rules="edge",rule="old"} 3"#,
        r#"rule_shadow{rules="edge",rule="new"} 1"#,
    ] {
        assert!(samples.iter().any(|other| other == sample), "{samples:#?}");
    }
}

#[test]
#[cfg(feature = "rules")]
fn a_rule_reports_its_guesses_and_its_gauges_end_with_it() {
    use millpond::rules::{Request, RuleLimiter, RuleSet};

    let rules = || {
        let text = "rule = [{ name = 'a', key = 'user', limit = '9/h', shadow = true }]";
        RuleSet::from_toml(text).unwrap()
    };
    let clock = ManualClock::new();
    let limiter = RuleLimiter::with_clock(rules(), clock.clone()).unwrap();
    let (reporter, recorder) = (Reporter::new().rules("edge", &limiter), recorder());
    let proxied = Request::new("GET", "/").peer_name("10.0.0.1").header("x-real-ip", "192.0.2.7");
    let values = || {
        let samples = scrape(&reporter, &recorder);
        ["rule_shadow", "rule_missing_keys", "rule_proxy_keys"].map(|name| {
            let sample = samples.iter().find(|sample| sample.starts_with(name)).unwrap();
            sample.rsplit(' ').next().unwrap().parse::<u64>().unwrap()
        })
    };
    (0..3).for_each(|_| drop(limiter.check(&proxied)));
    assert_eq!(values(), [1, 3, 3]);
    limiter.reload(RuleSet::new()).unwrap();
    assert_eq!(values(), [0, 3, 3]);

    // It comes back too late to keep its counts, and the totals go on from where they were.
    clock.advance(Duration::from_secs(7200));
    limiter.reload(rules()).unwrap();
    drop(limiter.check(&proxied));
    assert_eq!(values(), [1, 4, 4]);
}

#[test]
fn totals_are_right_whatever_an_exporter_makes_of_an_absolute_value() {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    use metrics::{
        Counter, CounterFn, Gauge, Histogram, Key, KeyName, Metadata, SharedString, Unit,
    };

    /// The sum of all counters, in which an absolute value is added so many times.
    struct Sum(AtomicU64, u64);
    struct Exporter(Arc<Sum>);

    impl CounterFn for Sum {
        fn increment(&self, value: u64) {
            self.0.fetch_add(value, Relaxed);
        }
        fn absolute(&self, value: u64) {
            self.increment(value * self.1);
        }
    }

    impl metrics::Recorder for Exporter {
        fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
        fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
        fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
        fn register_counter(&self, _: &Key, _: &Metadata<'_>) -> Counter {
            Counter::from_arc(self.0.clone())
        }
        fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
            Gauge::noop()
        }
        fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
            Histogram::noop()
        }
    }

    for times in [0, 1] {
        let exporter = Exporter(Arc::new(Sum(AtomicU64::new(0), times)));
        let limiter = Limiter::builder(Quota::per_hour(9)).stats().build().unwrap();
        let reporter = Reporter::new().limiter("a", &limiter);
        for total in 1..=3 {
            assert!(limiter.try_acquire().is_allowed());
            metrics::with_local_recorder(&exporter, || reporter.report());
            assert_eq!(exporter.0.0.load(Relaxed), total);
        }
    }
}
