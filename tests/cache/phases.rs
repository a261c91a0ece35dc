//! Eviction under traffic that changes phase, compared with exact LRU.

use std::hash::{BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use fastrand::Rng;
use millpond::{Cache, ManualClock, Policy};

use crate::support::*;

const CAPACITY: u64 = 1000;

type Seeded = Cache<u64, u64, BuildHasherDefault<DefaultHasher>>;

fn seeded(policy: Policy, capacity: u64) -> Seeded {
    Cache::builder(capacity as usize).policy(policy).hasher(Default::default()).build()
}

#[derive(Clone, Debug)]
enum Phase {
    /// This many lookups of keys from the range, skewed towards its start. A miss stores nothing.
    Reads(Range<u64>, usize),
    /// The same, but a miss stores the key.
    Loads(Range<u64>, usize),
    /// Each key is inserted once.
    Burst(Range<u64>),
    /// The keys in order, this many times. A miss stores the key.
    Loop(Range<u64>, usize),
}

use Phase::{Burst, Loads, Loop, Reads};

impl Phase {
    /// Returns the hit ratio in percent.
    fn run(&self, cache: &Seeded) -> f64 {
        let mut random = Rng::with_seed(1);
        let keys: Vec<_> = match self.clone() {
            Reads(keys, calls) | Loads(keys, calls) => {
                let span = (keys.end - keys.start) as f64;
                (0..calls).map(|_| keys.start + (span * random.f64().powi(3)) as u64).collect()
            }
            Burst(keys) => keys.collect(),
            Loop(keys, rounds) => (0..rounds).flat_map(|_| keys.clone()).collect(),
        };
        let is_hit = |&key: &u64| match self {
            Reads(..) => cache.get(&key).is_some(),
            Burst(_) => cache.insert(key, key),
            Loads(..) | Loop(..) => cache.get(&key).is_some() || cache.insert(key, key),
        };
        100.0 * keys.iter().copied().filter(is_hit).count() as f64 / keys.len() as f64
    }
}

fn traces() -> [Vec<Phase>; 4] {
    let new = |burst: u64, len: u64| Burst(burst << 20..(burst << 20) + len);
    [
        // A hot set that is only read, between bursts.
        vec![
            Burst(0..1000),
            Loop(0..1000, 1),
            Reads(0..250, 20_000),
            new(1, 500),
            Reads(0..250, 5000),
            new(2, 600),
            Loads(0..250, 1000),
        ],
        // The hot set changes while nothing is inserted.
        vec![
            Burst(0..1000),
            Reads(0..400, 10_000),
            Reads(600..1000, 30_000),
            new(1, 550),
            Loads(600..1000, 1000),
        ],
        // Loops that fit, and one that does not.
        vec![
            Loop(0..800, 5),
            Loop(500..1400, 5),
            Loop(0..1500, 3),
            Loop(0..700, 5),
            new(1, 200),
            Loop(0..700, 1),
        ],
        // Skewed traffic that is interrupted, and then moves.
        vec![
            Loads(0..5000, 10_000),
            Reads(0..5000, 10_000),
            new(1, 400),
            Loads(0..5000, 3000),
            Loads(10_000..15_000, 10_000),
        ],
    ]
}

/// Each phase's hit ratio. With `moves`, each runs on a new thread.
fn hit_ratios(cache: &Seeded, trace: &[Phase], moves: bool) -> Vec<f64> {
    let run = |phase: &Phase| {
        if moves { on_threads(1, |_| phase.run(cache))[0] } else { phase.run(cache) }
    };
    trace.iter().map(run).collect()
}

#[test]
fn the_default_policy_hits_as_often_as_exact_lru_in_every_phase() {
    for trace in traces() {
        let exact = hit_ratios(&seeded(Policy::ExactLru, CAPACITY), &trace, false);
        for moves in [false, true] {
            let lazy = hit_ratios(&seeded(Policy::Lru, CAPACITY), &trace, moves);
            println!("exact {exact:.1?}\n  lru {lazy:.1?}");
            assert!(lazy.iter().zip(&exact).all(|(lazy, exact)| *lazy > exact - 2.0), "{trace:?}");
        }
    }
}

/// It gives up some hits just after the traffic changes, for others later.
#[test]
fn the_scan_resistant_policy_keeps_up_with_exact_lru_over_all_phases() {
    for trace in traces() {
        let [exact, resistant] = [Policy::ExactLru, Policy::ScanResistant]
            .map(|policy| hit_ratios(&seeded(policy, CAPACITY), &trace, false));
        println!("exact {exact:.1?}\n scan {resistant:.1?}");
        let mean = |ratios: Vec<f64>| ratios.iter().sum::<f64>() / trace.len() as f64;
        assert!(mean(resistant) > mean(exact) - 3.0, "{trace:?}");
    }
}

#[test]
fn a_capacity_that_was_raised_works_as_well_as_one_that_was_built() {
    let trace = [Loads(0..5000, 10_000), Burst(10_000..10_400), Loads(0..5000, 3000)];
    for policy in POLICIES {
        let built = hit_ratios(&seeded(policy, CAPACITY), &trace, false);
        for first_capacity in [0, 1, 100, 300] {
            let cache = seeded(policy, first_capacity);
            Burst(20_000..21_000).run(&cache);
            cache.set_capacity(CAPACITY as usize);
            let raised = hit_ratios(&cache, &trace, false);
            println!("{policy:?}: built {built:.1?}, raised from {first_capacity} {raised:.1?}");
            assert!(raised.iter().zip(&built).all(|(raised, built)| *raised > built - 1.5));
            assert_eq!(cache.len() as u64, CAPACITY);
        }
    }
}

/// Fills the cache, reads it all, reads a quarter again and again, and inserts half as many new keys.
fn assert_hot_keys_stay(cache: &Cache<u64, u64>, rounds: u64, read: impl Fn(u64) + Sync) {
    let capacity = cache.capacity() as u64;
    fill(cache, 0..capacity);
    (0..capacity).for_each(&read);
    on_threads(2, |_| (0..rounds / 2).for_each(|_| (0..capacity / 4).for_each(&read)));
    fill(cache, capacity..capacity * 3 / 2);
    assert_eq!(count_present(cache, 0..capacity / 4), capacity as usize / 4, "{cache:?}");
}

#[test]
fn keys_that_were_hot_while_nothing_was_inserted_outlast_a_burst() {
    for (capacity, rounds) in [(10_000, 100), (257, 100), (1000, 20), (1000, 400)] {
        for policy in POLICIES {
            let cache = Cache::builder(capacity).policy(policy).build();
            assert_hot_keys_stay(&cache, rounds, |key| _ = cache.get(&key));
        }
    }
}

#[test]
fn every_kind_of_hit_shows_which_keys_are_hot() {
    type Read = fn(&Cache<u64, u64>, u64);
    let reads: [Read; 3] = [
        |cache, key| _ = cache.get_ref(&key),
        |cache, key| _ = cache.get_or_insert_with(key, || key),
        |cache, key| _ = cache.get_or_insert_many_with([key], |_| []),
    ];
    for read in reads {
        let builder = || Cache::builder(600).clock(ManualClock::new());
        let weighted = builder().weigher(|_, _| 1).stats();
        for builder in [builder(), builder().refresh_after(SECOND), weighted] {
            let cache = builder.build();
            assert_hot_keys_stay(&cache, 40, |key| read(&cache, key));
        }
    }
}

#[test]
fn keys_that_other_threads_read_stay_while_one_thread_fills() {
    let hot = 0..CAPACITY / 4;
    for policy in POLICIES {
        let cache = Cache::builder(CAPACITY as usize).policy(policy).build();
        fill(&cache, hot.clone());
        // The rounds keep the filler from getting a whole turnover ahead of the readers.
        for round in 1..=20 {
            on_threads(3, |thread| match thread {
                0 => fill(&cache, round * CAPACITY..round * CAPACITY + CAPACITY / 4),
                _ => hot.clone().for_each(|key| _ = cache.get(&key)),
            });
        }
        // Under `ExactLru` a reader owns the list. While one is descheduled, victims are sampled.
        let most_lost = if policy == Policy::ExactLru { CAPACITY / 16 } else { 0 };
        let lost = CAPACITY / 4 - count_present(&cache, hot.clone()) as u64;
        assert!(lost <= most_lost, "{policy:?} lost {lost}");
    }
}

#[test]
fn hot_keys_stay_in_whichever_order_the_filler_and_the_readers_run() {
    let (hot, mut random) = (0..CAPACITY / 4, Rng::with_seed(1));
    for _ in 0..40 {
        let cache = Cache::new(CAPACITY as usize);
        fill(&cache, hot.clone());
        for round in 1..=20 {
            // The threads run in turn but all stay alive, so that each has a shard of its own.
            let (filler, turns) = (random.u64(..3), std::sync::Barrier::new(3));
            on_threads(3, |thread| {
                for turn in 0..3 {
                    if turn == thread && thread == filler {
                        fill(&cache, round * CAPACITY..round * CAPACITY + CAPACITY / 4);
                    } else if turn == thread {
                        hot.clone().for_each(|key| _ = cache.get(&key));
                    }
                    turns.wait();
                }
            });
        }
        assert_eq!(count_present(&cache, hot.clone()) as u64, CAPACITY / 4);
    }
}

/// A thread's first entry is alone in its shard, and no other shard is much older.
#[test]
fn a_scan_that_moves_between_threads_displaces_only_itself() {
    let cache = seeded(Policy::ScanResistant, CAPACITY);
    Burst(0..CAPACITY + 100).run(&cache);
    let kept: Vec<_> = (0..CAPACITY).filter(|key| cache.contains_key(key)).collect();
    let turns = std::sync::Barrier::new(4);
    on_threads(4, |thread| {
        for turn in 0..12 {
            if turn % 4 == thread {
                Burst((turn + 2) * CAPACITY..(turn + 2) * CAPACITY + 100).run(&cache);
            }
            turns.wait();
        }
    });
    assert!(kept.len() > 900);
    assert_eq!(kept.iter().filter(|&key| !cache.contains_key(key)).count(), 0);
}

#[test]
fn a_small_scan_resistant_cache_has_room_for_two_new_keys_at_a_time() {
    for capacity in (2..=40).chain([100, 300]) {
        let cache = Cache::builder(capacity as usize).policy(Policy::ScanResistant).build();
        fill(&cache, 0..capacity);
        for first in (capacity..capacity + 200).step_by(2) {
            fill(&cache, [first, first + 1]);
            let values = [cache.get(&first), cache.get(&(first + 1))];
            assert_eq!(values, [Some(first), Some(first + 1)], "capacity {capacity}");
        }
    }
}
