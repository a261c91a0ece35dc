//! Capacity as a total weight. Each value here is its own weight.

use millpond::RemovalCause::{Evicted, Replaced};
use millpond::{Cache, Policy};

use crate::support::*;

fn weighted(capacity: usize, policy: Policy) -> (Cache<u64, u64>, Removals) {
    let builder = Cache::builder(capacity).policy(policy);
    let (cache, _, removals) = observed(builder.weigher(|_, &value| value as usize));
    (cache, removals)
}

#[test]
fn an_entry_as_heavy_as_the_capacity_fits() {
    for policy in POLICIES {
        let (cache, _) = weighted(10_000, policy);
        on_threads(3, |thread| (0..300).for_each(|key| _ = cache.insert(thread * 300 + key, 10)));
        assert_eq!((cache.len(), cache.weight()), (900, 9000));
        cache.insert(5000, 10_000);
        assert_eq!((keys(&cache), cache.weight()), (vec![5000], 10_000));
    }
}

#[test]
fn a_heavier_entry_evicts_no_other_and_leaves_no_stale_value() {
    for policy in POLICIES {
        for weight in [101, u64::MAX] {
            let (cache, removals) = weighted(100, policy);
            fill(&cache, [10, 20, 30]);
            assert!(cache.insert(10, weight));
            assert_eq!(cache.update(20, |_| weight), weight);
            assert_eq!(cache.get_or_insert_with(40, || weight), weight);
            assert!(!cache.insert_if_absent(30, weight));
            assert_eq!((keys(&cache), cache.weight()), (vec![30], 30));
            let refused = |key| (key, weight, Evicted);
            assert_eq!(
                removals.take(),
                [(10, 10, Replaced), refused(10), (20, 20, Replaced), refused(20), refused(40)]
            );
        }
    }
}

#[test]
fn a_weight_of_zero_counts_as_one() {
    for policy in POLICIES {
        let (cache, _) = weighted(10, policy);
        (0..100).for_each(|key| _ = cache.insert(key, 0));
        assert_eq!((cache.len(), cache.weight()), (10, 10));
    }
}

#[test]
fn the_largest_weights_do_not_overflow() {
    for policy in POLICIES {
        let (cache, _) = weighted(usize::MAX, policy);
        on_threads(4, |thread| (0..500).for_each(|key| _ = cache.insert(key, u64::MAX - thread)));
        cache.insert(1000, u64::MAX);
        assert_eq!((keys(&cache), cache.weight()), (vec![1000], usize::MAX));
        cache.insert(1001, 1);
        assert_eq!((keys(&cache), cache.weight()), (vec![1001], 1));
    }
}

#[test]
fn a_replacement_needs_room_only_for_the_difference() {
    let (cache, removals) = weighted(100, Policy::Lru);
    fill(&cache, [10, 20, 60]);
    cache.insert(60, 70);
    cache.insert(60, 80);
    assert_eq!(removals.take(), [(60, 60, Replaced), (60, 70, Replaced), (10, 10, Evicted)]);
}
