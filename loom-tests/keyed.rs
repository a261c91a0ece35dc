//! The keyed limiter, on both of its stores.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::fixtures::{ModelClock, SECOND, Sixteenths, Stopped, Watched};
use super::race::{SHALLOW, USUAL, model, race};
use crate::{Algorithm, Clock, KeyedLimiter, Limiter, Overflow, Quota, RateLimit};

type Keyed = KeyedLimiter<Watched, Sixteenths>;

/// Where a key's state is kept.
#[derive(Clone, Copy)]
enum Store {
    Slot,
    Account,
    Log,
}

const STORES: [Store; 3] = [Store::Slot, Store::Account, Store::Log];

fn keyed(count: u64, store: Store, max_keys: usize, clock: impl Clock) -> Keyed {
    let builder = Limiter::builder(Quota::per_second(count)).clock(clock);
    let builder = match store {
        Store::Slot => builder,
        Store::Account => builder.adjustable(),
        Store::Log => builder.algorithm(Algorithm::SlidingLog),
    };
    let limiter = builder
        .overflow(Overflow::Share(1))
        .build_keyed_with_hasher(max_keys, Sixteenths::default());
    limiter.unwrap()
}

fn take(limiter: &Keyed, key: u8) -> u8 {
    limiter.try_acquire(&Watched::new(key)).is_allowed().into()
}

fn left(limiter: &Keyed, key: u8) -> u64 {
    limiter.peek(&Watched::new(key)).remaining()
}

#[test]
fn two_threads_create_one_key() {
    for store in STORES {
        model(USUAL, move || {
            let limiter = keyed(3, store, 8, Stopped);
            assert_eq!(
                race(&limiter, |limiter| take(limiter, 1), |limiter| take(limiter, 1)),
                (1, 1)
            );
            assert_eq!((left(&limiter, 1), limiter.len()), (1, 1));
        });
    }
}

#[test]
fn two_threads_create_one_key_in_neighbouring_slots() {
    model(USUAL, || {
        let limiter = keyed(3, Store::Slot, 8, Stopped);
        // These leave an array with room for the claims of both threads.
        (8..13).for_each(|key| assert_eq!(take(&limiter, key), 1));
        assert_eq!(race(&limiter, |limiter| take(limiter, 1), |limiter| take(limiter, 1)), (1, 1));
        assert_eq!((left(&limiter, 1), limiter.len()), (1, 6));
    });
}

#[test]
fn a_key_is_reclaimed_while_it_is_used() {
    for store in STORES {
        model(USUAL, move || {
            let clock = ModelClock::default();
            let limiter = keyed(1, store, 1, clock.clone());
            take(&limiter, 1);
            clock.advance(SECOND);
            let (used, _) = race(&limiter, |limiter| take(limiter, 1), |limiter| take(limiter, 2));
            assert!(used + take(&limiter, 1) <= 1);
            assert_eq!(limiter.len(), 1);
        });
    }
}

#[test]
fn an_overflow_key_gets_its_entry() {
    for store in [Store::Slot, Store::Account] {
        model(USUAL, move || {
            let limiter = keyed(1, store, 1, Stopped);
            take(&limiter, 1);
            // One thread finds no room for key 2. The other finds room once key 1 is reset.
            let (first, second) = race(
                &limiter,
                |limiter| take(limiter, 2),
                |limiter| {
                    limiter.reset(&Watched::new(1));
                    take(limiter, 2)
                },
            );
            assert!(first + second + take(&limiter, 2) <= 1);
        });
    }
}

#[test]
fn a_key_is_charged_and_read_while_the_table_grows() {
    model(USUAL, || {
        let limiter = keyed(3, Store::Slot, 8, Stopped);
        take(&limiter, 1);
        let (new, old) = race(
            &limiter,
            |limiter| take(limiter, 9) + take(limiter, 5),
            |limiter| (take(limiter, 1), left(limiter, 1)),
        );
        assert_eq!((new, old), (2, (1, 1)));
        assert_eq!(([1, 5, 9].map(|key| left(&limiter, key)), limiter.len()), ([1, 2, 2], 3));
    });
}

#[test]
fn two_threads_move_one_table() {
    model(SHALLOW, || {
        let limiter = keyed(3, Store::Slot, 8, Stopped);
        [1, 9].into_iter().for_each(|key| assert_eq!(take(&limiter, key), 1));
        race(
            &limiter,
            |limiter| take(limiter, 3) + take(limiter, 5),
            |limiter| take(limiter, 3) + take(limiter, 1),
        );
        assert_eq!(([1, 3, 5, 9].map(|key| left(&limiter, key)), limiter.len()), ([1, 1, 2, 2], 4));
    });
}

#[test]
fn an_old_array_outlives_its_readers() {
    static FREED_EARLY: AtomicUsize = AtomicUsize::new(0);
    /// Counts the copies that the limiter drops.
    #[derive(PartialEq, Eq, Hash)]
    struct Key(Watched);
    impl Clone for Key {
        fn clone(&self) -> Self {
            Self(DROPS.with(|drops| Watched::counted(self.0.get(), drops)))
        }
    }
    thread_local!(static DROPS: Arc<AtomicUsize> = Arc::default());

    model(SHALLOW.with_epochs(), || {
        let builder = Limiter::builder(Quota::per_second(3)).clock(Stopped);
        let limiter = builder.build_keyed_with_hasher(16, Sixteenths::default()).unwrap();
        let take = |limiter: &KeyedLimiter<Key, Sixteenths>, key| {
            limiter.try_acquire(&Key(Watched::new(key))).remaining()
        };
        take(&limiter, 1);
        let before = DROPS.with(|drops| drops.load(Relaxed));
        let (left, ()) = race(
            &limiter,
            move |limiter| take(limiter, 1),
            |limiter| {
                for key in 2..7 {
                    take(limiter, key);
                    crate::reclaim::pin().flush();
                }
            },
        );
        assert_eq!(left, 1);
        FREED_EARLY.fetch_add(DROPS.with(|drops| drops.load(Relaxed)) - before, Relaxed);
    });
    assert!(FREED_EARLY.load(Relaxed) > 0);
}

#[test]
fn a_key_gets_its_own_quota_while_it_is_charged() {
    model(USUAL, || {
        let limiter = keyed(2, Store::Account, 8, Stopped);
        take(&limiter, 1);
        let (taken, ()) = race(
            &limiter,
            |limiter| take(limiter, 1),
            |limiter| limiter.set_key_quota(&Watched::new(1), Quota::per_second(5)).unwrap(),
        );
        assert_eq!((taken, left(&limiter, 1)), (1, 3));
    });
}

#[test]
fn a_receipt_does_not_revive_when_its_key_gives_up_its_own_quota() {
    model(USUAL, || {
        let limiter = keyed(2, Store::Account, 8, Stopped);
        let key = || Watched::new(1);
        let receipt = limiter.reserve(&key(), 1).unwrap();
        limiter.set_key_quota(&key(), Quota::per_second(3)).unwrap();
        race(
            &limiter,
            |limiter| limiter.refund(&key(), receipt),
            |limiter| limiter.clear_key_quota(&key()),
        );
        assert_eq!(left(&limiter, 1), 1);
    });
}
