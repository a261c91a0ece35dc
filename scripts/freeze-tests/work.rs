//! No call on a cache does more work, in atomic accesses, because the cache is large.

use std::time::Duration;

use super::harness::{FixedHashes, steps_of};
use crate::{Cache, ManualClock, Policy};

const MINUTE: Duration = Duration::from_secs(60);
const SIZES: [usize; 2] = [20_000, 400_000];

fn most_steps(keys: std::ops::Range<usize>, call: impl Fn(usize)) -> u64 {
    let most = keys.map(|key| steps_of(|| call(key))).max().unwrap();
    println!("at most {most} steps");
    most
}

#[test]
fn idle_times_that_were_put_off_and_a_storm_of_expiries_are_worked_off_a_little_at_a_time() {
    for (len, policy) in SIZES.into_iter().zip([Policy::ScanResistant, Policy::Lru]) {
        let clock = ManualClock::new();
        let builder = Cache::builder(len).policy(policy).hasher(FixedHashes::default());
        let cache = builder.time_to_idle(MINUTE).clock(clock.clone()).build();
        (0..len).for_each(|key| _ = cache.insert(key, key));
        clock.advance(MINUTE * 5 / 6);
        assert!((0..len).all(|key| cache.get(&key).is_some()));
        clock.advance(MINUTE / 3);
        assert!(most_steps(len..len + len / 8, |key| _ = cache.insert(key, key)) < 40_000);
        clock.advance(MINUTE);
        assert!(most_steps(0..len / 8, |key| _ = cache.insert(key, key)) < 40_000);
        assert_eq!(cache.len(), len / 8);
    }
}

#[test]
fn the_index_grows_by_short_copies_that_are_spread_out() {
    const COPY: u64 = 10_000;
    let cache = Cache::builder(usize::MAX).hasher(FixedHashes::default()).build();
    // Segments are split at about a million entries, and their parts grow at two.
    let steps = Vec::from_iter((0..2_400_000).map(|key| steps_of(|| cache.insert(key, ()))));
    let most = steps.iter().max().unwrap();
    let copies = |calls: &[u64]| calls.iter().filter(|&&steps| steps > COPY).count();
    let densest = steps.chunks(2000).map(copies).max().unwrap();
    println!("at most {most} steps, and {densest} long copies in 2,000 calls");
    // Without the stagger, most of the 256 segments grow within the same 2,000 calls.
    assert!(*most < 10 * COPY && (1..256 / 8).contains(&densest));
}
