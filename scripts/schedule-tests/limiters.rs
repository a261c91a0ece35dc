//! Rate limiters, while their quotas change, their keys come and go, and their charges are undone.

use std::time::Duration;

use fastrand::Rng;

use super::scheduler::{FixedHashes, explore, race};
use crate::Algorithm::{FirstHitWindow, FixedWindow, SlidingCounter, SlidingLog, TokenBucket};
use crate::{
    Algorithm, Clock, Composite, KeyedLimiter, Limiter, LimiterBuilder, ManualClock, Overflow,
    Quota, RateLimit,
};

const KEYS: usize = 5;
const MOST: u64 = 6;
const PERIOD: Duration = Duration::from_secs(3600);

fn any_algorithm(random: &mut Rng) -> Algorithm {
    random.choice([TokenBucket, FixedWindow, FirstHitWindow, SlidingLog, SlidingCounter]).unwrap()
}

fn any_quota(random: &mut Rng) -> Quota {
    Quota::new(random.u64(2..=MOST), PERIOD)
}

fn builder(algorithm: Algorithm, count: u64, clock: &ManualClock) -> LimiterBuilder {
    Limiter::builder(Quota::new(count, PERIOD)).algorithm(algorithm).clock(clock.clone())
}

fn keyed(builder: LimiterBuilder, max_keys: usize) -> KeyedLimiter<usize, FixedHashes> {
    let builder = builder.overflow(Overflow::Share(1)).hasher(FixedHashes::default());
    builder.build_keyed(max_keys).unwrap()
}

/// Asks for a token, and sometimes gives it back. It says how many were kept, and how many were not.
fn take(limiter: &dyn RateLimit<usize>, key: usize, random: &mut Rng) -> [u64; 2] {
    match limiter.reserve(&key, 1) {
        Ok(receipt) if random.u8(..4) == 0 => {
            limiter.refund(&key, receipt);
            [0, 1]
        }
        receipt => [receipt.is_ok().into(), 0],
    }
}

/// The clock stands still, so a large quota at the end shows all that each key owes. A refund that
/// crosses a change may give nothing.
#[test]
fn changes_and_plans_neither_lose_a_token_nor_invent_one() {
    explore(300, |random| {
        let builder = builder(any_algorithm(random), MOST, &ManualClock::new());
        let (one, keyed) = (builder.clone().build().unwrap(), keyed(builder, KEYS + 9));
        let results = race(random, |_, random| {
            let mut counts = [[0; 2]; KEYS + 1];
            for _ in 0..6 {
                let (key, quota) = (random.usize(..KEYS), any_quota(random));
                let (key, taken) = match random.u8(..12) {
                    0 | 1 => {
                        (key, keyed.set_algorithm(any_algorithm(random), quota).map(|()| [0; 2]))
                    }
                    2 => (key, keyed.set_key_quota(&key, quota).map(|()| [0; 2])),
                    3 => (key, one.set_algorithm(any_algorithm(random), quota).map(|()| [0; 2])),
                    4 | 5 => (KEYS, Ok(take(&one, key, random))),
                    6 => (key, keyed.with_quota(quota).map(|plan| take(&plan, key, random))),
                    _ => (key, Ok(take(&keyed, key, random))),
                };
                let [kept, refunded] = taken.unwrap();
                counts[key] = [counts[key][0] + kept, counts[key][1] + refunded];
            }
            counts
        });
        (0..KEYS).for_each(|key| keyed.clear_key_quota(&key));
        for key in 0..KEYS {
            assert_eq!(keyed.peek(&key).algorithm(), keyed.algorithm(), "a change is unfinished");
        }
        one.set_algorithm(FixedWindow, Quota::new(99, PERIOD)).unwrap();
        keyed.set_algorithm(FixedWindow, Quota::new(99, PERIOD)).unwrap();
        for key in 0..=KEYS {
            let [kept, refunded] = [0, 1].map(|part| results.iter().map(|it| it[key][part]).sum());
            let owed = 99 - if key == KEYS { one.peek() } else { keyed.peek(&key) }.remaining();
            assert!(kept <= MOST && (kept..=kept + refunded).contains(&owed), "{kept}, {owed}");
        }
    });
}

/// The clock moves two periods at a time, so every debt of an earlier time has aged out.
#[test]
fn no_key_exceeds_its_quota_between_entries_and_budgets() {
    explore(300, |random| {
        let (clock, max_keys) = (ManualClock::new(), random.usize(1..=2));
        let limiter = keyed(builder(any_algorithm(random), 2, &clock), max_keys);
        assert!((KEYS..KEYS + max_keys).all(|key| limiter.try_acquire(&key).is_allowed()));
        let results = race(random, |_, random| {
            let mut admitted = Vec::new();
            for _ in 0..6 {
                match random.u8(..12) {
                    0 => clock.advance(2 * PERIOD),
                    1 | 2 => limiter.reset(&(KEYS + random.usize(..max_keys))),
                    3 => limiter.set_quota(Quota::new(random.u64(1..=2), PERIOD)).unwrap(),
                    _ => {
                        let (key, before) = (random.usize(..3), clock.now());
                        if limiter.try_acquire(&key).is_allowed() && clock.now() == before {
                            admitted.push((key, before));
                        }
                    }
                }
            }
            admitted
        });
        let mut admitted = results.concat();
        admitted.sort();
        assert!(admitted.chunk_by(|a, b| a == b).all(|same| same.len() <= 2), "{admitted:?}");
        assert!(limiter.len() <= max_keys);
    });
}

#[test]
fn a_composition_takes_from_all_of_its_limits_or_from_none() {
    explore(300, |random| {
        let (clock, mut limits) = (ManualClock::new(), Vec::new());
        let mut all = Composite::<usize>::new();
        for _ in 0..3 {
            let (algorithm, count) = (any_algorithm(random), random.u64(4..12));
            let builder = builder(algorithm, count, &clock);
            let limiter: std::sync::Arc<dyn RateLimit<usize>> = match (random.u8(..3), algorithm) {
                (0, TokenBucket) => std::sync::Arc::new(builder.build_striped().unwrap()),
                (0, _) => std::sync::Arc::new(builder.build().unwrap()),
                _ => std::sync::Arc::new(keyed(builder, 9)),
            };
            all = all.limit("limit", limiter.clone());
            limits.push((limiter, count));
        }
        let results =
            race(random, |_, random| (0..4).map(|_| take(&all, 0, random)[0]).sum::<u64>());
        for (limiter, count) in limits {
            assert_eq!(limiter.peek(&0).remaining() + results.iter().sum::<u64>(), count);
        }
    });
}
