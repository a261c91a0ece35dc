//! What the benchmarks' workloads write. A denial must write nothing, and a hit little but its hazard.

use fastrand::Rng;

use super::lines::writes_per_call;
use crate::{Algorithm, Cache, Composite, Limiter, LimiterBuilder, ManualClock, Policy, Quota};

const FEW: u32 = 1600;
const MANY: u32 = 80_000;
const AMPLE: Quota = Quota::per_day(1_000_000);

/// A key below `keys`, by the continuous form of Zipf's law.
fn zipf(random: &mut Rng, keys: u32, exponent: f64) -> u64 {
    let power = (1.0 - exponent).max(1e-9);
    (1.0 + random.f64() * (f64::from(keys + 1).powf(power) - 1.0)).powf(1.0 / power) as u64 - 1
}

fn stopped(quota: Quota) -> LimiterBuilder {
    Limiter::builder(quota).clock(ManualClock::new())
}

#[test]
fn a_denial_writes_nothing() {
    for &algorithm in Algorithm::ALL {
        for count in [2, 3] {
            let builder = stopped(Quota::per_second(2)).algorithm(algorithm);
            let single = builder.clone().build().unwrap();
            let keyed = builder.clone().build_keyed::<u64>(4).unwrap();
            keyed.set_quota(Quota::per_second(count)).unwrap();
            let ample = stopped(AMPLE).build().unwrap();
            let both = Composite::<()>::new().limit("a", ample).limit("b", single.clone());
            let deny = |random: &mut Rng| {
                let _ = (single.try_acquire(), keyed.try_acquire(&random.u64(..4)));
                let _ = (keyed.peek(&random.u64(..)), both.try_acquire(&()));
            };
            // Busy arrays come to be kept, and then need no hazard. A log always needs one.
            let mut random = Rng::with_seed(0);
            (0..20_000).for_each(|_| deny(&mut random));
            let writes = writes_per_call(algorithm.name(), FEW, deny);
            let counted =
                if algorithm == Algorithm::SlidingLog { writes.shared } else { writes.all };
            assert_eq!(counted, 0.0, "{builder:?}");

            // These keys overflow, and a shared budget is read under a hazard.
            let overflow = |random: &mut Rng| _ = keyed.try_acquire(&random.u64(4..8));
            (0..100).for_each(|_| overflow(&mut random));
            assert_eq!(writes_per_call("overflow", FEW, overflow).shared, 0.0, "{builder:?}");
        }
    }
    let paused = stopped(AMPLE).build_keyed::<u64>(4).unwrap();
    (0..20_000).for_each(|_| _ = paused.try_acquire(&0));
    paused.pause_all(std::time::Duration::MAX);
    assert_eq!(writes_per_call("paused", FEW, |_| _ = paused.try_acquire(&0)).all, 0.0);
    let striped = stopped(Quota::per_second(256)).build_striped().unwrap();
    assert_eq!(writes_per_call("striped", FEW, |_| _ = striped.try_acquire()).all, 0.0);
}

#[test]
fn an_admission_writes_one_line() {
    let single = stopped(AMPLE).build().unwrap();
    let writes = writes_per_call("one bucket", FEW, |_| _ = single.try_acquire());
    assert_eq!((writes.all, writes.shared), (1.0, 1.0));

    let keyed = stopped(AMPLE).build_keyed::<u64>(20_000).unwrap();
    (0..400_000).for_each(|call| _ = keyed.try_acquire(&(call % 10_000)));
    let take = |random: &mut Rng| _ = keyed.try_acquire(&zipf(random, 10_000, 1.0));
    assert!(writes_per_call("10,000 keys", MANY, take).all < 1.05);
}

#[test]
fn a_cache_writes_on_a_miss() {
    let visits = |name, policy, capacity, keys, exponent| {
        let cache = Cache::builder(capacity).policy(policy).build();
        let hottest = (0..u64::from(keys).min(capacity as u64)).rev();
        hottest.clone().for_each(|key| _ = cache.insert(key, ()));
        hottest.for_each(|key| _ = cache.get(&key));
        cache.run_pending();
        cache.keep_arrays();
        writes_per_call(name, MANY, |random| {
            let key = zipf(random, keys, exponent);
            cache.get(&key).unwrap_or_else(|| _ = cache.insert(key, ()));
        })
    };
    // A hit sets and clears its own hazard word, and stamps its entry once a tick.
    for (name, policy) in [("hits", Policy::Lru), ("scan-resistant hits", Policy::ScanResistant)] {
        let writes = visits(name, policy, 32_768, 16_384, 1.0);
        assert!(writes.all < 2.5 && writes.shared < 0.25);
    }
    assert!(visits("mixed", Policy::Lru, 100_000, 1_000_000, 1.0).shared < 2.0);
    assert!(visits("churn", Policy::Lru, 10_000, 1_000_000, 0.7).shared < 4.0);
}

#[test]
fn keyed_permits_share_no_count_and_a_refusal_writes_no_shared_line() {
    let limiter = crate::KeyedConcurrencyLimiter::<u64>::new(1, 100_000);
    let take = |random: &mut Rng| assert!(limiter.try_acquire(&random.u64(1..)).is_some());
    let mut random = Rng::with_seed(9);
    (0..MANY).for_each(|_| take(&mut random));
    // The one shared line is the key's bucket in the index.
    assert!(writes_per_call("keyed permits", 4 * FEW, take).shared < 1.1);
    let _held = limiter.try_acquire(&0);
    let refuse = |_: &mut Rng| assert!(limiter.try_acquire(&0).is_none());
    assert!(writes_per_call("refused permits", FEW, refuse).shared < 0.05);
}
