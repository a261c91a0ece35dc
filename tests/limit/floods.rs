//! Who keeps an entry when there are too many keys, or when the user's code panics.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use millpond::{Clock, Limiter, Overflow, Quota};

use crate::support::*;

#[test]
fn a_flood_that_swamps_the_budgets_pushes_out_no_regular_client() {
    const REGULARS: u64 = 100;
    for (algorithm, builder, clock) in builders(Quota::per_second(4)) {
        let limiter = builder.overflow(Overflow::Share(4)).build_keyed::<u64>(200).unwrap();
        let (mut flood, mut flood_denied) = (REGULARS.., 0);
        // Each asks every five seconds, so it owes nothing for most of the time.
        for tick in 0..8 * REGULARS {
            clock.advance(ms(50));
            let decision = limiter.try_acquire(&(tick % REGULARS));
            assert!(decision.is_allowed() && !decision.is_overflow(), "{algorithm}, {tick}");
            if tick >= 2 * REGULARS {
                flood_denied += 30 - passed(30, || limiter.try_acquire(&flood.next().unwrap()));
            }
        }
        assert!(flood_denied > 1000, "{algorithm}: {flood_denied}");
    }
}

#[test]
fn a_flood_from_64_threads_keeps_few_more_keys_alive_than_fit() {
    const MAX_KEYS: usize = 10_000;
    let (builder, clock) = builder(millpond::Algorithm::TokenBucket, Quota::per_second(1));
    let (limiter, witness) = (builder.build_keyed(MAX_KEYS).unwrap(), Arc::new(()));
    let flood = |thread: u32| {
        let alive_after = |number: u32| {
            clock.advance(ms(1));
            let _ = limiter.try_acquire(&(thread, number, Arc::clone(&witness)));
            Arc::strong_count(&witness)
        };
        (0..1000).map(alive_after).max()
    };
    let peak = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..64).map(|thread| scope.spawn(move || flood(thread))).collect();
        threads.into_iter().filter_map(|thread| thread.join().unwrap()).max().unwrap()
    });
    // Dead keys add a quarter. Each thread may hold one old array, and a copy that it is making.
    let most = MAX_KEYS + MAX_KEYS / 4 + 64 * 2 * (MAX_KEYS / 256 + 10);
    println!("{peak} keys were alive");
    assert!((MAX_KEYS..most).contains(&peak), "{peak}");
}

#[test]
fn nothing_is_reclaimed_while_there_is_room_until_a_key_has_lapsed() {
    for (algorithm, builder, clock) in builders(Quota::per_second(4)) {
        let limiter = builder.build_keyed::<u64>(5000).unwrap();
        for key in 0..2000 {
            clock.advance(ms(100));
            assert!(limiter.try_acquire(&key).is_allowed());
        }
        assert_eq!(limiter.len(), 2000, "{algorithm}");
        clock.advance(secs(600));
        (2000..4000).for_each(|key| assert!(limiter.try_acquire(&key).is_allowed()));
        assert!(limiter.len() < 2200, "{algorithm}: {}", limiter.len());
    }
}

#[test]
fn a_table_that_is_full_of_regulars_still_takes_a_new_key() {
    for (algorithm, builder, clock) in builders(Quota::per_second(4)) {
        let limiter = builder.build_keyed::<u64>(200).unwrap();
        for _ in 0..3 {
            (0..200).for_each(|key| assert!(limiter.try_acquire(&key).is_allowed()));
            clock.advance(secs(2));
        }
        assert!(!limiter.try_acquire(&200).is_overflow(), "{algorithm}");
        assert_eq!(limiter.len(), 200);
    }
}

/// Counts down the calls of the user's code, and panics at zero.
#[derive(Clone, Default)]
struct Fuse(Arc<AtomicU32>);

impl Fuse {
    fn burn(&self) {
        if self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)) == Ok(1) {
            std::panic::resume_unwind(Box::new(()));
        }
    }
}

impl Clock for Fuse {
    fn now(&self) -> Duration {
        self.burn();
        Duration::ZERO
    }
}

struct FusedKey(u32, Fuse);

impl std::hash::Hash for FusedKey {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        (self.0 % 2).hash(hasher);
    }
}

impl PartialEq for FusedKey {
    fn eq(&self, other: &Self) -> bool {
        self.1.burn();
        self.0 == other.0
    }
}

impl Eq for FusedKey {}

impl Clone for FusedKey {
    fn clone(&self) -> Self {
        self.1.burn();
        Self(self.0, self.1.clone())
    }
}

#[test]
fn a_panic_while_a_key_is_added_costs_no_place() {
    for (algorithm, calls) in algorithms().flat_map(|each| (1..12).map(move |calls| (each, calls)))
    {
        let fuse = Fuse::default();
        let builder = Limiter::builder(Quota::per_hour(2)).algorithm(algorithm).clock(fuse.clone());
        let limiter = builder.build_keyed::<FusedKey>(4).unwrap();
        let take = |key| limiter.try_acquire(&FusedKey(key, fuse.clone()));
        assert!(take(100).is_allowed());
        let added = (0..3).filter(|&key| {
            fuse.0.store(calls, Relaxed);
            catch_unwind(AssertUnwindSafe(|| take(key))).is_ok()
        });
        let room = 3 - added.count() as u32;
        fuse.0.store(0, Relaxed);
        assert!((10..10 + room).all(|key| !take(key).is_overflow()), "{algorithm}, {calls}");
        assert!(limiter.len() == 4 && (calls > 1 || room == 3));
    }
}

#[test]
fn a_receipt_is_no_good_for_another_key_with_the_same_hash() {
    for (algorithm, builder, clock) in builders(Quota::per_hour(1)) {
        for builder in [builder.clone(), builder] {
            let limiter = builder.build_keyed::<FusedKey>(2).unwrap();
            let key = |number: u32| FusedKey(2 * number, Fuse::default());
            let [first, second] = [0, 1].map(|number| limiter.reserve(&key(number), 1).unwrap());
            limiter.refund(&key(1), first);
            assert!(!limiter.peek(&key(0)).is_allowed() && !limiter.peek(&key(1)).is_allowed());

            // Nor for one that takes over the memory of its key's entry.
            let mut receipts = vec![second];
            for number in 2..40 {
                clock.advance(secs(2 * 3600));
                let own = limiter.reserve(&key(number), 1).unwrap();
                receipts.push(own);
                if number >= 20 {
                    limiter.refund(&key(number), receipts.swap_remove(0));
                    assert!(!limiter.peek(&key(number)).is_allowed(), "{algorithm}, {number}");
                }
            }
        }
    }
}
