//! Many threads on one cache.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::SeqCst};

use millpond::{Cache, ManualClock, Policy, RemovalCause};

use crate::support::*;

const THREADS: u64 = 6;
const CALLS: u64 = 2500;

/// How often one value was reported to the listener, and dropped.
#[derive(Default)]
struct Fate {
    reports: AtomicU8,
    drops: AtomicU8,
}

struct Value {
    key: u64,
    fate: Arc<Fate>,
}

impl Drop for Value {
    fn drop(&mut self) {
        self.fate.drops.fetch_add(1, SeqCst);
    }
}

/// Returns the fate of each value, and whether the listener must hear of it.
fn call_at_random(
    cache: &Cache<u64, Arc<Value>>,
    clock: &ManualClock,
    keys: u64,
    seed: u64,
) -> Vec<(Arc<Fate>, bool)> {
    let (mut random, mut fates) = (fastrand::Rng::with_seed(seed), Vec::new());
    for _ in 0..CALLS {
        let key = random.u64(..keys);
        let mut value = |is_stored| {
            let fate = Arc::new(Fate::default());
            fates.push((Arc::clone(&fate), is_stored));
            Arc::new(Value { key, fate })
        };
        let check =
            |value: &Arc<Value>| assert_eq!((value.key, value.fate.drops.load(SeqCst)), (key, 0));
        match random.u16(..1000) {
            0..250 => _ = cache.read(&key, check),
            250..650 => _ = cache.insert(key, value(true)),
            650..700 => _ = cache.insert_if_absent(key, value(false)),
            700..750 => check(&cache.update(key, |_| value(false))),
            750..850 => check(&cache.get_or_insert_with(key, || value(false))),
            850..930 => _ = cache.remove(&key).inspect(check),
            930..950 => _ = cache.pop_lru(),
            950..994 => clock.advance(SECOND),
            994 | 995 => {
                cache.set_capacity(random.usize(keys as usize / 4..=keys as usize / 2 + 1))
            }
            996 => assert!(cache.iter().all(|(key, value)| key == value.key)),
            997 => cache.retain(|key, _| key % 8 != 0),
            998 => cache.run_pending(),
            _ => cache.clear(),
        }
    }
    fates
}

fn every_value_is_reported_and_dropped_once(policy: Policy) {
    for (keys, is_measured) in [(1, false), (6, true), (1200, false), (1200, true)] {
        let clock = ManualClock::new();
        let mut builder = Cache::builder(keys as usize / 2 + 1)
            .policy(policy)
            .clock(clock.clone())
            .listener(|_, value: &Arc<Value>, _| _ = value.fate.reports.fetch_add(1, SeqCst));
        if is_measured {
            builder = builder
                .weigher(|key, _| *key as usize % 4)
                .time_to_live(60 * SECOND)
                .time_to_idle(20 * SECOND);
        }
        let cache = builder.build();
        let fates = on_threads(THREADS, |seed| call_at_random(&cache, &clock, keys, seed));
        assert_whole(&cache);
        drop(cache);
        for (fate, is_stored) in fates.into_iter().flatten() {
            assert_eq!(fate.drops.load(SeqCst), 1);
            assert!((u8::from(is_stored)..=1).contains(&fate.reports.load(SeqCst)));
        }
    }
}

#[test]
fn mixed_calls_under_lru() {
    every_value_is_reported_and_dropped_once(Policy::Lru);
}

#[test]
fn mixed_calls_under_exact_lru() {
    every_value_is_reported_and_dropped_once(Policy::ExactLru);
}

#[test]
fn mixed_calls_under_the_scan_resistant_policy() {
    every_value_is_reported_and_dropped_once(Policy::ScanResistant);
}

#[test]
fn after_races_on_one_key_the_list_agrees_with_the_table() {
    let cache = Cache::new(3);
    for _ in 0..20 {
        on_threads(3, |thread| {
            for round in 0..300 {
                match thread {
                    0 => fill(&cache, [0]),
                    1 => _ = cache.invalidate(&0),
                    _ => fill(&cache, [1 + round % 4]),
                }
            }
        });
        cache.run_pending();
        fill(&cache, 10..13);
        assert_eq!(keys(&cache), [12, 11, 10]);
    }
}

#[test]
fn a_flood_overshoots_by_at_most_one_entry_a_call() {
    for policy in POLICIES {
        let (cache, _, removals) = observed(Cache::builder(500).policy(policy).stats());
        on_threads(THREADS, |thread| {
            for key in thread * CALLS..(thread + 1) * CALLS {
                cache.insert(key, key);
                assert!(cache.len() <= 500 + THREADS as usize);
            }
        });
        let evicted =
            removals.take().iter().filter(|removal| removal.2 == RemovalCause::Evicted).count();
        assert!((500 - THREADS as usize..=500).contains(&cache.len()), "{cache:?}");
        assert_eq!(evicted + cache.len(), (THREADS * CALLS) as usize);
        assert_eq!(cache.stats().unwrap().evictions(), evicted as u64);
    }
}

#[test]
fn no_update_and_no_count_is_lost() {
    let cache = Cache::builder(1000).stats().build();
    on_threads(THREADS, |_| {
        for call in 0..CALLS {
            cache.update(call % 2, |old| old.map_or(1, |old| old + 1));
            assert!(cache.get(&(call % 2)).is_some() && cache.get(&2).is_none());
        }
    });
    let (stats, calls) = (cache.stats().unwrap(), THREADS * CALLS);
    assert_eq!((cache.peek(&0), cache.peek(&1)), (Some(calls / 2), Some(calls / 2)));
    assert_eq!((stats.hits(), stats.misses()), (calls, calls));
}

#[test]
fn a_walk_sees_each_lasting_key_once_while_the_table_grows_and_values_change() {
    let (cache, writers) = (Cache::new(usize::MAX), AtomicUsize::new(2));
    fill(&cache, 0..600);
    on_threads(3, |thread| {
        if thread > 0 {
            (0..5000).for_each(|key| fill(&cache, [key % 600, thread * 10_000 + key]));
            writers.fetch_sub(1, SeqCst);
        }
        while thread == 0 && writers.load(SeqCst) > 0 {
            let mut lasting: Vec<_> = keys(&cache).into_iter().filter(|&key| key < 600).collect();
            lasting.sort_unstable();
            assert!(lasting.into_iter().eq(0..600));
        }
    });
    assert_eq!(cache.len(), 10_600);
}
