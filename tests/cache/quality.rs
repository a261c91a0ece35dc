//! How well the inexact policies choose their victims.

use std::hash::{BuildHasherDefault, DefaultHasher};
use std::sync::Mutex;

use millpond::{Cache, Policy};

use crate::support::*;

const CAPACITY: u64 = 1024;

fn cache(policy: Policy) -> Cache<u64, u64> {
    Cache::builder(CAPACITY as usize).policy(policy).build()
}

/// Keys whose popularity falls as 1/rank.
fn skewed_trace(len: usize) -> Vec<u64> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..len).map(|_| 50_000_f64.powf(random.f64()) as u64).collect()
}

/// The hit ratio in percent, when the threads take the keys from one queue.
fn hit_ratio(policy: Policy, trace: &[u64], threads: u64) -> f64 {
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    let cache = Cache::builder(CAPACITY as usize).policy(policy).hasher(hasher).stats().build();
    let batches = Mutex::new(trace.chunks(16));
    on_threads(threads, |_| {
        let batches = std::iter::from_fn(|| batches.lock().unwrap().next());
        batches.flatten().for_each(|&key| _ = cache.get_or_insert_with(key, || key));
    });
    100.0 * cache.stats().unwrap().hits() as f64 / trace.len() as f64
}

/// Uses the keys often enough for any policy to know that they matter.
fn warm(cache: &Cache<u64, u64>, hot: std::ops::Range<u64>) {
    for round in 1..=4 {
        hot.clone().for_each(|key| _ = cache.get_or_insert_with(key, || key));
        fill(cache, (0..CAPACITY / 8).map(|key| (round << 32) + key));
    }
}

#[test]
fn skewed_traffic_hits_about_as_often_as_under_exact_lru() {
    let trace = skewed_trace(40_000);
    let exact = hit_ratio(Policy::ExactLru, &trace, 1);
    for (threads, tolerance) in [(1, 0.3), (4, 1.5)] {
        let [lru, resistant] =
            [Policy::Lru, Policy::ScanResistant].map(|policy| hit_ratio(policy, &trace, threads));
        println!("{threads} threads: exact {exact}, lru {lru}, scan-resistant {resistant}");
        assert!((lru - exact).abs() < tolerance && resistant > exact + 2.0);
    }
}

#[test]
fn the_oldest_entries_go_first_though_an_idle_thread_stored_them() {
    for idle_threads in [1, 5] {
        let (cache, half) = (cache(Policy::Lru), CAPACITY / 2);
        for first in 0..idle_threads {
            on_threads(1, |_| fill(&cache, (first..half).step_by(idle_threads as usize)));
        }
        fill(&cache, half..CAPACITY + half);
        let stale = count_present(&cache, 0..half);
        assert!(stale <= CAPACITY as usize / 8, "{stale} of the oldest entries stayed");
        fill(&cache, CAPACITY + half..2 * CAPACITY);
        assert_eq!(count_present(&cache, 0..half), 0);
    }
}

#[test]
fn entries_in_use_stay_though_an_idle_thread_stored_them() {
    for (policy, most_lost) in [(Policy::Lru, 2), (Policy::ScanResistant, 8)] {
        let (cache, hot) = (cache(policy), 0..CAPACITY / 4);
        on_threads(1, |_| warm(&cache, hot.clone()));
        for round in 1..=40 {
            fill(&cache, round * CAPACITY..round * CAPACITY + CAPACITY / 4);
            hot.clone().for_each(|key| _ = cache.get(&key));
        }
        // An eviction looks at a bounded number of entries, so it may have to guess.
        let lost = CAPACITY as usize / 4 - count_present(&cache, hot);
        println!("{policy:?} lost {lost}");
        assert!(lost <= most_lost);
    }
}

#[test]
fn a_scan_flushes_lru_but_not_the_scan_resistant_policy() {
    // With no scanning threads, the thread that stored the hot keys scans.
    for scanners in [0, 1, 3] {
        let [lru, resistant] = [Policy::Lru, Policy::ScanResistant].map(|policy| {
            let (cache, hot) = (cache(policy), 0..CAPACITY / 2);
            warm(&cache, hot.clone());
            let scan =
                |thread: u64| fill(&cache, (0..8 * CAPACITY).map(|key| ((thread + 1) << 40) + key));
            if scanners == 0 {
                scan(0)
            } else {
                _ = on_threads(scanners, scan)
            }
            100 * count_present(&cache, hot) / (CAPACITY as usize / 2)
        });
        println!("{scanners} scanners: lru keeps {lru} %, scan-resistant {resistant} %");
        assert!(lru < 5 && resistant >= 90);
    }
}

#[test]
fn a_loop_larger_than_the_cache_still_hits_under_the_scan_resistant_policy() {
    let trace: Vec<_> = (0..CAPACITY * 3 / 2).cycle().take(15 * CAPACITY as usize).collect();
    assert_eq!(hit_ratio(Policy::Lru, &trace, 1), 0.0);
    let resistant = hit_ratio(Policy::ScanResistant, &trace, 1);
    assert!(resistant > 45.0, "{resistant}");
}

#[test]
fn the_scan_resistant_policy_follows_a_working_set_that_moves() {
    let cache = cache(Policy::ScanResistant);
    for phase in 0..4 {
        let hot = phase * CAPACITY..phase * CAPACITY + CAPACITY * 3 / 4;
        on_threads(1, |_| {
            (0..5)
                .for_each(|_| hot.clone().for_each(|key| _ = cache.get_or_insert_with(key, || key)))
        });
        let present = count_present(&cache, hot);
        assert!(present as u64 >= CAPACITY * 6 / 10, "phase {phase}: {present}");
    }
}
