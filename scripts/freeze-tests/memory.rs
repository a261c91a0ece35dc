//! What a frozen call keeps a cache from freeing.

use std::sync::Arc;
use std::time::Duration;

use super::harness::{FixedHashes, at_every_step, make_home};
use crate::{Cache, ManualClock};

/// Each value is a count on the token.
type Counted = (Cache<usize, Arc<()>, FixedHashes>, Arc<()>);

const LEN: usize = 640;
/// A pool keeps this many removed values of such a cache, and this much of its weight.
const POOL_LEN: usize = LEN / 64;
const POOL_WEIGHT_SHARE: usize = 128;
/// The frozen call's own value, and the one that it reads or has removed.
const IN_HAND: usize = 2;

fn fill((cache, token): &Counted, keys: std::ops::Range<usize>) {
    keys.for_each(|key| _ = cache.insert(key, Arc::clone(token)));
}

fn values((_, token): &Counted) -> usize {
    Arc::strong_count(token) - 1
}

fn assert_bounded_during(call: impl Fn(&Counted) + Sync) {
    for (weight, most_in_pool) in [(None, POOL_LEN), (Some(1 << 20), LEN / POOL_WEIGHT_SHARE)] {
        let build = || {
            let builder = Cache::builder(LEN * weight.unwrap_or(1)).hasher(FixedHashes::default());
            let counted = match weight {
                Some(weight) => (builder.weigher(move |_, _| weight).build(), Arc::default()),
                None => (builder.build(), Arc::default()),
            };
            fill(&counted, 0..LEN + POOL_LEN - 1);
            counted.0.keep_arrays();
            counted
        };
        let churn = |counted: &Counted| {
            for key in 2 * LEN..5 * LEN {
                fill(counted, key..key + 1);
                assert!(values(counted) <= LEN + IN_HAND + 3 * most_in_pool);
            }
            counted.0.run_pending();
            assert!(values(counted) <= LEN + IN_HAND);
            counted.0.clear();
            assert!(values(counted) <= IN_HAND);
        };
        at_every_step(build, &call, churn, |counted, (), ()| {
            counted.0.run_pending();
            assert_eq!(values(counted), counted.0.len());
        });
    }
}

#[test]
fn an_insertion_holds_back_its_own_entry_and_its_victim() {
    assert_bounded_during(|counted| fill(counted, 5 * LEN..5 * LEN + 1));
}

#[test]
fn a_replacement_holds_back_the_old_and_the_new_entry() {
    assert_bounded_during(|counted| fill(counted, LEN..LEN + 1));
}

#[test]
fn a_reader_holds_back_what_it_reads() {
    assert_bounded_during(|(cache, _)| _ = cache.get_ref(&LEN));
}

#[test]
fn entries_in_other_shards_still_expire_in_passing() {
    const LIFE: Duration = Duration::from_secs(1);
    let build = || {
        let clock = ManualClock::new();
        let builder = Cache::builder(LEN).hasher(FixedHashes::default());
        let counted = (builder.time_to_live(LIFE).clock(clock.clone()).build(), Arc::default());
        fill(&counted, 0..1);
        clock.advance(LIFE);
        (counted, clock)
    };
    at_every_step(
        build,
        |(counted, _)| fill(counted, 1..2),
        |(counted, clock)| {
            make_home(1);
            fill(counted, 2..50);
            clock.advance(LIFE);
            assert!((0..2000).all(|_| counted.0.get(&LEN).is_none()));
            assert!(counted.0.len() <= 2);
        },
        |_, (), ()| (),
    );
}

/// Otherwise each thread that stalls in turn would hold back a whole cache of nodes.
#[test]
fn what_replaces_stalled_shards_is_spread_over_others() {
    for policy in [crate::Policy::Lru, crate::Policy::ExactLru] {
        let cache = Cache::builder(10_000).policy(policy).build();
        let fill = |keys: std::ops::Range<u32>| keys.for_each(|key| _ = cache.insert(key, ()));
        fill(0..10_000);
        let stalled = cache.shard_lens().len();
        cache.while_all_shards_are_owned(|| fill(10_000..20_000));
        let added = &cache.shard_lens()[stalled..];
        assert!(added.iter().filter(|&&len| len > 0).count() > 1, "{policy:?}: {added:?}");
        assert!(added.iter().all(|&len| len < 5000), "{policy:?}: {added:?}");
    }
}
