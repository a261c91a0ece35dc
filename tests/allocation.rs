//! What calls allocate, and what memory stays. `--nocapture` prints the figures.

mod heap;

use std::future::pending;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::{Arc, Barrier, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Waker};
use std::thread;
use std::time::Duration;

use foldhash::fast::FixedState;
use millpond::{
    Algorithm, Cache, Change, Composite, KeyedLimiter, Limiter, LimiterBuilder, ManualClock,
    Policy, Quota, RateLimit,
};

const POLICIES: [Policy; 3] = [Policy::Lru, Policy::ExactLru, Policy::ScanResistant];
const ONE_WORD_ALGORITHMS: [Algorithm; 5] = [
    Algorithm::TokenBucket,
    Algorithm::FixedWindow,
    Algorithm::FirstHitWindow,
    Algorithm::SlidingCounter,
    Algorithm::LeakyBucket,
];
/// One with inline states, and one with boxed ones.
const TABLES: [Algorithm; 2] = [Algorithm::TokenBucket, Algorithm::SlidingLog];
const SECOND: Duration = Duration::from_secs(1);

/// Grace periods are common to the process, so one test's calls would hold back another's garbage.
///
/// The turn lasts until the thread has ended, as a thread pins the collector once more on its way
/// out. It starts once the collector has caught up with what earlier tests left.
fn alone() {
    static TURNS: Mutex<()> = Mutex::new(());
    thread_local!(static TURN: MutexGuard<'static, ()> = TURNS.lock().unwrap_or_else(PoisonError::into_inner));
    TURN.with(|_| ());
    let (cache, value) = (Cache::new(1), Arc::new(()));
    cache.insert(0, Arc::clone(&value));
    cache.clear();
    while Arc::strong_count(&value) > 1 {
        cache.run_pending();
    }
}

/// The allocations of the second of two rounds. The first finishes any growth that is under way.
fn allocations_of(mut call: impl FnMut(usize)) -> u64 {
    let mut round = || {
        let before = heap::usage().allocations;
        (0..5000).for_each(&mut call);
        heap::usage().allocations - before
    };
    round();
    round()
}

fn limiter(algorithm: Algorithm, clock: &ManualClock) -> LimiterBuilder {
    Limiter::builder(Quota::per_second(1)).algorithm(algorithm).clock(clock.clone())
}

fn names() -> Vec<String> {
    (0..500).map(|number| format!("user {number}")).collect()
}

/// Holds the peak of the last quarter of a flood to that of the first.
fn assert_flat(name: &str, keys: u64, mut call: impl FnMut(u64)) {
    let start = heap::usage().bytes;
    let [first, _, _, last] = [0, 1, 2, 3].map(|quarter| {
        let sizes = (quarter * keys / 4..(quarter + 1) * keys / 4).map(|key| {
            call(key);
            heap::usage().bytes - start
        });
        sizes.max().unwrap()
    });
    println!("{name}: peaks of {first} bytes, then {last}");
    assert!(last <= first + first / 4 && last < 1 << 20);
}

#[test]
fn the_allocator_counts() {
    assert_eq!(allocations_of(|index| _ = std::hint::black_box(Box::new(index))), 5000);
}

#[test]
fn hits_and_misses_allocate_nothing() {
    alone();
    let names = names();
    for policy in POLICIES {
        let builder = || Cache::builder(1000).policy(policy).clock(ManualClock::new());
        let measured = builder().weigher(|_, _| 2).time_to_live(SECOND).time_to_idle(SECOND);
        for cache in [builder().build(), measured.stats().listener(|_, _, _| ()).build()] {
            names.iter().for_each(|name| _ = cache.insert(name.clone(), 1));
            let allocations = allocations_of(|index| {
                let name = names[index % names.len()].as_str();
                assert!(cache.get(name).is_some() && cache.peek(name).is_some());
                assert!(cache.get("nobody").is_none());
            });
            assert_eq!(allocations, 0, "{cache:?}");
        }
    }
}

#[test]
fn a_loading_call_that_hits_allocates_nothing() {
    alone();
    let cache = Cache::new(1000);
    let allocations = allocations_of(|index| {
        cache.get_or_insert_with(index % 500, || 1);
        let hit = pin!(cache.get_or_insert_with_async(index % 500, async { 2 }));
        assert!(hit.poll(&mut Context::from_waker(Waker::noop())).is_ready());
    });
    assert_eq!(allocations, 0);
}

#[test]
fn a_borrowed_key_that_hits_allocates_nothing() {
    alone();
    let names = names();
    let builder = || Cache::<String, u64>::builder(1000).clock(ManualClock::new());
    for cache in [builder().build(), builder().refresh_after(SECOND).stats().build()] {
        let allocations = allocations_of(|index| {
            let (name, context) =
                (names[index % 500].as_str(), &mut Context::from_waker(Waker::noop()));
            assert_eq!(cache.get_or_load(name, || Some(1)), Some(1));
            assert_eq!(cache.try_get_or_load(name, || Err(())), Ok(Some(1)));
            assert!(pin!(cache.get_or_load_async(name, pending())).poll(context).is_ready());
            #[cfg(feature = "tokio")]
            assert!(
                pin!(cache.try_get_or_load_spawning::<_, (), _>(name, pending))
                    .poll(context)
                    .is_ready()
            );
            assert!(cache.get_ref(name).is_some() && cache.time_left(name).is_some());
        });
        assert_eq!(allocations, 0);
    }
}

#[test]
fn a_walk_takes_no_more_memory_in_a_large_cache() {
    alone();
    for len in [100, 50_000] {
        let cache = Cache::new(len);
        (0..len).for_each(|key| _ = cache.insert(key, key));
        cache.run_pending();
        let (before, mut peak, mut visits) = (heap::usage().bytes, 0, 0);
        cache
            .for_each(|_, _| (peak, visits) = (peak.max(heap::usage().bytes - before), visits + 1));
        println!("{len} entries: {peak} bytes");
        assert!(visits == len && peak < 2048);
    }
}

/// The heap that a full cache of `u64` takes for each entry. The index's size varies with the hash
/// seed, so caches that are compared need the same one.
fn bytes_an_entry(len: u64, store: impl Fn(&Cache<u64, u64, FixedState>, u64)) -> f64 {
    let before = heap::usage().bytes;
    let builder = Cache::builder(len as usize).hasher(FixedState::default());
    let cache = builder.clock(ManualClock::new()).build();
    (0..len + 1000).for_each(|key| store(&cache, key));
    (heap::usage().bytes - before) as f64 / len as f64
}

#[test]
fn an_entry_takes_52_bytes_at_most_and_times_cost_only_the_cache_that_uses_them() {
    alone();
    for len in [10_000, 17_000] {
        let inserted = bytes_an_entry(len, |cache, key| _ = cache.insert(key, key));
        let computed = bytes_an_entry(len, |cache, key| {
            cache.compute(key, |_| Change::Put(key));
            assert!(cache.time_left(&key).is_some());
        });
        let loaded = bytes_an_entry(len, |cache, key| _ = cache.get_or_insert_with(key, || key));
        let timed = bytes_an_entry(len, |cache, key| _ = cache.insert_for(key, key, SECOND));
        println!(
            "{len}: {inserted:.1} bytes; {computed:.1} computed, {loaded:.1} loaded, {timed:.1} timed"
        );
        assert!(inserted.max(computed) <= 52.0 && (inserted + 8.0..=68.0).contains(&timed));
        assert!(loaded <= 52.0);
    }
}

#[test]
fn a_full_cache_allocates_nothing_for_an_entry_whatever_its_options() {
    alone();
    for policy in POLICIES {
        let builder = Cache::builder(1000).policy(policy).clock(ManualClock::new()).stats();
        let timed = builder.time_to_live(SECOND).time_to_idle(SECOND).refresh_after(SECOND);
        let cache = timed.weigher(|key: &usize, _| 1 + key % 3).listener(|_, _, _| ()).build();
        let mut keys = 0..;
        let allocations = allocations_of(|_| {
            cache.insert(keys.next().unwrap(), ());
            cache.get_or_insert_with(keys.next().unwrap(), || ());
        });
        // The index is still finding its size here and there.
        assert!(allocations < 100, "{policy:?}: {allocations}");
    }
}

#[test]
fn waiters_that_give_up_on_a_load_leave_nothing_behind() {
    struct Task;

    impl std::task::Wake for Task {
        fn wake(self: Arc<Self>) {}
    }

    alone();
    let (cache, task) = (Cache::<u64, u64>::new(10), Arc::new(Task));
    let start = || {
        let mut call = Box::pin(cache.get_or_insert_with_async(1, pending()));
        assert!(call.as_mut().poll(&mut Context::from_waker(&task.clone().into())).is_pending());
        call
    };
    let _loader = (start(), drop(start()));
    let before = heap::usage().bytes;
    drop(Vec::from_iter((0..20_000).map(|_| start())));
    assert_eq!(Arc::strong_count(&task), 1);
    assert!(heap::usage().bytes - before < 2000, "{}", heap::usage().bytes - before);

    let _patient = start();
    assert_flat("beside a waiter that stays", 40_000, |_| drop([start(), start()]));
    assert_eq!(Arc::strong_count(&task), 2);
}

#[test]
fn passing_calls_give_back_the_memory_of_a_cache_that_was_emptied() {
    const LEN: u64 = 400_000;
    alone();
    let before = heap::usage().bytes;
    let cache = Cache::builder(LEN as usize).policy(Policy::ScanResistant).build();
    (0..LEN + 5000).for_each(|key| _ = cache.insert(key, key));
    (0..LEN + 5000).for_each(|key| _ = cache.invalidate(&key));
    (0..LEN).for_each(|key| _ = cache.get(&key));
    // Up to 2 MB of the history may stay.
    assert!(heap::usage().bytes - before < 3 << 20, "{}", heap::usage().bytes - before);
}

/// Only a process's first count of its cores reads files, so this needs a process of its own.
#[cfg(target_os = "linux")]
#[test]
fn no_call_reads_a_file_though_it_is_the_first_to_need_hazards() {
    if std::env::var_os("MILLPOND_ALONE").is_none() {
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        let output = child.arg("no_call_reads_a_file").env("MILLPOND_ALONE", "1").output().unwrap();
        return assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    }
    let reads = || {
        let counts = std::fs::read_to_string("/proc/thread-self/io").unwrap();
        counts.lines().find_map(|line| line.strip_prefix("syscr: ")?.parse::<u64>().ok()).unwrap()
    };
    let limiter =
        limiter(Algorithm::TokenBucket, &ManualClock::new()).lockout(SECOND).build().unwrap();
    let (first, second) = (reads(), reads());
    assert!(limiter.try_acquire().is_allowed() && !limiter.try_acquire().is_allowed());
    assert_eq!(reads() - second, second - first);
}

#[test]
fn a_cache_that_is_cleared_gives_its_memory_back() {
    alone();
    for policy in POLICIES {
        let before = heap::usage().bytes;
        let cache = Cache::builder(50_000).policy(policy).build();
        (0..60_000_u64).for_each(|key| _ = cache.insert(key, key));
        let full = heap::usage().bytes - before;
        cache.clear();
        cache.run_pending();
        let left = heap::usage().bytes - before;
        println!("{policy:?}: {left} bytes of {full}");
        // An index or a history of up to 2 MB may stay.
        assert!(left < full / 3);
    }
}

#[test]
fn admissions_and_denials_allocate_nothing() {
    alone();
    let names = names();
    for algorithm in ONE_WORD_ALGORITHMS {
        let clock = ManualClock::new();
        let single = limiter(algorithm, &clock).build().unwrap();
        let striped = limiter(Algorithm::TokenBucket, &clock).build_striped().unwrap();
        let keyed: KeyedLimiter<String> = limiter(algorithm, &clock).build_keyed(1000).unwrap();
        let mut admitted = 0;
        let allocations = allocations_of(|index| {
            // Each key is asked several times a second, so it never goes idle and loses its entry.
            clock.advance(SECOND / 2000);
            let name = names[index % names.len()].as_str();
            let decisions = [single.try_acquire(), striped.try_acquire(), keyed.try_acquire(name)];
            admitted += decisions.iter().filter(|decision| decision.is_allowed()).count();
        });
        assert!((1000..4000).contains(&admitted), "{algorithm}: {admitted}");
        assert_eq!(allocations, 0, "{algorithm}");
    }
}

#[test]
fn a_denial_by_the_sliding_log_allocates_nothing() {
    alone();
    let keyed =
        limiter(Algorithm::SlidingLog, &ManualClock::new()).build_keyed::<String>(10).unwrap();
    assert!(keyed.try_acquire("alice").is_allowed());
    assert_eq!(allocations_of(|_| assert!(!keyed.try_acquire("alice").is_allowed())), 0);
}

#[test]
fn a_refund_or_a_lockout_copies_no_log() {
    alone();
    let clock = ManualClock::new();
    let builder = Limiter::builder(Quota::per_hour(6000)).algorithm(Algorithm::SlidingLog);
    let limiter = builder.lockout(SECOND).clock(clock.clone()).build().unwrap();
    let reserve = |_| {
        clock.advance(SECOND / 1000);
        limiter.reserve(1).unwrap()
    };
    let mut receipts: Vec<_> = (0..6000).map(reserve).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut receipts);
    // The first refund makes room to note them all.
    limiter.refund(receipts.pop().unwrap());
    let before = heap::usage().allocations;
    receipts.drain(..3000).for_each(|receipt| limiter.refund(receipt));
    assert_eq!(limiter.peek().remaining(), 3001);
    assert!(limiter.try_acquire_n(3002).is_locked_out());
    assert_eq!(heap::usage().allocations, before);
}

#[test]
fn no_option_of_a_limiter_allocates_for_a_key_that_is_copy() {
    alone();
    for algorithm in ONE_WORD_ALGORITHMS {
        let clock = ManualClock::new();
        let builder = limiter(algorithm, &clock).stats();
        let keyed = || builder.clone().build_keyed::<(IpAddr, u64)>(100).unwrap();
        let (plain, on_plans) = (keyed(), keyed());
        let five = (0..4).fold(Composite::new(), |limits, _| limits.limit("keyed", keyed()));
        let five = five.limit("all", builder.clone().build().unwrap());
        let allocations = allocations_of(|call| {
            let key = (IpAddr::from([10, 0, 0, 1]), call as u64 % 50);
            let plan = on_plans.with_quota(Quota::per_second(2 + key.1)).unwrap();
            for limiter in [&plain as &dyn RateLimit<_>, &plan, &five] {
                clock.advance(2 * SECOND);
                limiter.settle(&key, limiter.reserve(&key, 1).unwrap(), 0);
                assert!(limiter.peek(&key).is_allowed() && limiter.try_acquire(&key).is_allowed());
                let _ = limiter.try_acquire(&key);
            }
        });
        assert_eq!(allocations, 0, "{algorithm}");
    }
}

#[test]
fn threads_that_overflow_at_once_build_few_of_the_budgets() {
    alone();
    let builder = limiter(Algorithm::TokenBucket, &ManualClock::new());
    let before = heap::usage().bytes;
    let keyed = builder.overflow(millpond::Overflow::Share(1 << 24)).build_keyed::<u64>(0).unwrap();
    assert!(heap::usage().bytes - before < 1 << 18);
    let start = Barrier::new(64);
    let overflow = |key| {
        start.wait();
        let before = heap::usage();
        assert!(keyed.try_acquire(&key).is_overflow());
        let after = heap::usage();
        assert!(after.allocations - before.allocations <= 8);
        // A call may also free the quotas that earlier tests replaced.
        (after.bytes - before.bytes).max(0)
    };
    let bytes: i64 = thread::scope(|scope| {
        let threads: Vec<_> = (0..64).map(|key| scope.spawn(move || overflow(key % 8))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert!((1..1 << 18).contains(&bytes), "{bytes}");
}

#[test]
fn a_flood_of_large_keys_takes_little_more_than_those_that_are_held() {
    const KEY_BYTES: usize = 8192;
    alone();
    let (clock, before) = (ManualClock::new(), heap::usage().bytes);
    let keyed = limiter(Algorithm::TokenBucket, &clock).build_keyed::<Vec<u64>>(2000).unwrap();
    for number in 0..10_000 {
        clock.advance(SECOND / 1000);
        assert!(!keyed.try_acquire(&vec![number; KEY_BYTES / 8]).is_overflow());
        assert!(heap::usage().bytes - before < 2600 * KEY_BYTES as i64);
    }
}

#[test]
fn the_largest_capacity_takes_little_memory() {
    alone();
    let shards = (4 * thread::available_parallelism().unwrap().get().next_power_of_two()).min(256);
    for policy in POLICIES {
        let before = heap::usage().bytes;
        let cache = Cache::builder(usize::MAX).policy(policy).build();
        (0..10).for_each(|key| _ = cache.insert(key, key));
        let bytes = heap::usage().bytes - before;
        println!("{policy:?}: {bytes} bytes");
        assert!(bytes < 16_384 + 4096 * shards as i64);
    }
}

#[test]
fn the_largest_max_keys_takes_little_memory() {
    alone();
    for algorithm in TABLES {
        let before = heap::usage().bytes;
        let keyed = limiter(algorithm, &ManualClock::new()).build_keyed::<u64>(usize::MAX).unwrap();
        assert!((0..10).all(|key| keyed.try_acquire(&key).is_allowed()));
        let bytes = heap::usage().bytes - before;
        println!("{algorithm}: {bytes} bytes");
        assert!(bytes < 65_536);
    }
}

#[test]
fn a_cache_stays_flat_under_a_key_flood() {
    alone();
    for policy in POLICIES {
        let cache = Cache::builder(1000).policy(policy).build();
        assert_flat(&format!("{policy:?}"), 40_000, |key| _ = cache.insert(key, key));
    }
    let clock = ManualClock::new();
    let expiring = Cache::builder(usize::MAX).time_to_live(SECOND).clock(clock.clone()).build();
    assert_flat("expiry alone", 40_000, |key| {
        clock.advance(SECOND / 1000);
        expiring.insert(key, key);
    });
    let failing = Cache::<u64, u64>::new(1000);
    assert_flat("failed loads", 40_000, |key| _ = failing.try_get_or_insert_with(key, || Err(())));
    assert_flat("keys with no value", 40_000, |key| _ = failing.get_or_load(&key, || None));
    let reloading = Cache::builder(1000).refresh_after(Duration::ZERO).clock(clock).build();
    assert_flat("batches and reloads", 20_000, |key| {
        reloading.get_or_insert_many_with([key, key + 1], |_| [(key, 0), (key + 1, 0)]);
    });
}

#[test]
fn a_keyed_limiter_stays_flat_under_a_key_flood() {
    alone();
    for algorithm in TABLES {
        // The first overflows, and the second has only reclaiming to bound it.
        for (max_keys, keys_a_second) in [(200, 1000), (usize::MAX, 100)] {
            let clock = ManualClock::new();
            let builder = limiter(algorithm, &clock).overflow(millpond::Overflow::Share(256));
            // Seeded, as the number of entries is near a size at which the table doubles.
            let hasher = std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::default();
            let keyed = builder.hasher(hasher).build_keyed::<u64>(max_keys).unwrap();
            assert_flat(&format!("{algorithm}, {max_keys} keys"), 40_000, |key| {
                clock.advance(SECOND / keys_a_second);
                let _ = keyed.try_acquire(&key);
                assert!(keyed.len() <= max_keys);
            });
        }
    }
}

/// The values that have left the cache and are not dropped yet.
fn garbage(cache: &Cache<u64, Arc<()>>, value: &Arc<()>) -> usize {
    Arc::strong_count(value) - 1 - cache.len()
}

#[test]
fn an_idle_cache_keeps_few_removed_values() {
    alone();
    for capacity in [1, 100, 1000, 10_000] {
        let (cache, value) = (Cache::new(capacity), Arc::new(()));
        let kept_after_each_call = (0..30_000).map(|key| {
            cache.insert(key, Arc::clone(&value));
            garbage(&cache, &value)
        });
        let kept = kept_after_each_call.max().unwrap();
        println!("capacity {capacity}: at most {kept} removed values");
        assert!(kept <= (capacity / 64).clamp(1, 32));
        cache.clear();
        assert_eq!(garbage(&cache, &value), 0);
    }
}

#[test]
fn removed_values_weigh_little_beside_the_capacity() {
    alone();
    let value = Arc::new(());
    let cache = Cache::builder(2 << 20).weigher(|_, _| 1 << 20).build();
    for key in 0..1000 {
        cache.insert(key, Arc::clone(&value));
        assert_eq!(garbage(&cache, &value), 0);
    }
}

#[test]
fn a_stalled_reader_holds_back_only_its_own_entry() {
    alone();
    let (cache, value, read) = (Cache::new(1000), Arc::new(()), Arc::new(()));
    let insert =
        |keys: std::ops::Range<u64>| keys.for_each(|key| _ = cache.insert(key, Arc::clone(&value)));
    cache.insert(0, Arc::clone(&read));
    let pause = Barrier::new(2);
    let held = thread::scope(|scope| {
        scope.spawn(|| cache.read(&0, |_| (pause.wait(), pause.wait())));
        pause.wait();
        insert(1..20_000);
        let in_passing = garbage(&cache, &value);
        cache.run_pending();
        let held = (in_passing <= 16, garbage(&cache, &value), Arc::strong_count(&read));
        pause.wait();
        held
    });
    assert_eq!(held, (true, 0, 2));
    cache.run_pending();
    assert_eq!(Arc::strong_count(&read), 1);
}

/// If it did not, each load would have to walk past all the others.
#[test]
fn the_table_grows_for_loads_in_progress() {
    const LOADS: u64 = 4000;
    alone();
    let cache = Cache::<u64, u64>::new(usize::MAX);
    let start = |key| {
        let mut load = Box::pin(cache.get_or_insert_with_async(key, pending()));
        assert!(load.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        load
    };
    let [growing, grown] = [(); 2].map(|()| {
        let before = heap::usage().bytes;
        let _loads: Vec<_> = (0..LOADS).map(start).collect();
        heap::usage().bytes - before
    });
    assert!(growing - grown >= LOADS as i64, "{growing} bytes, then {grown}");
}

#[test]
fn an_idle_thread_keeps_no_old_quotas_alive() {
    alone();
    let pause = Barrier::new(2);
    let builder = limiter(Algorithm::TokenBucket, &ManualClock::new());
    let limiter = builder.build().unwrap();
    let growth = thread::scope(|scope| {
        let idler = scope.spawn(|| {
            limiter.refund(limiter.reserve(1).unwrap());
            limiter.set_quota(Quota::per_second(1)).unwrap();
            (pause.wait(), pause.wait())
        });
        pause.wait();
        let start = heap::usage().bytes;
        (1..20_000).for_each(|count| limiter.set_quota(Quota::per_second(count)).unwrap());
        let growth = heap::usage().bytes - start;
        pause.wait();
        idler.join().unwrap();
        growth
    });
    assert!(growth < 100_000, "{growth}");
}

#[test]
fn keys_go_back_to_one_word_after_a_change_or_once_a_lockout_has_ended() {
    alone();
    for algorithm in ONE_WORD_ALGORITHMS {
        let (clock, start) = (ManualClock::new(), heap::usage().bytes);
        let builder = limiter(algorithm, &clock).lockout(SECOND);
        let limiter = builder.build_keyed::<u64>(10_000).unwrap();
        let bytes_after_a_round = || {
            (0..5000).for_each(|key| _ = limiter.try_acquire(&key));
            heap::usage().bytes - start
        };
        let (plain, locked_out) = (bytes_after_a_round(), bytes_after_a_round());
        clock.advance(3 * SECOND);
        let unlocked = bytes_after_a_round();
        limiter.set_quota(Quota::per_second(2)).unwrap();
        clock.advance(3 * SECOND);
        let changed = bytes_after_a_round();
        let sizes = format!("{algorithm}: {plain}, {locked_out}, {unlocked}, {changed}");
        assert!(locked_out > 3 * plain && unlocked < plain + plain / 4, "{sizes}");
        // The small arrays that were replaced are kept.
        assert!(changed < 2 * plain, "{sizes}");
    }
}

#[test]
fn arrays_that_are_kept_keep_no_later_quotas_alive() {
    alone();
    let clock = ManualClock::new();
    let builder = limiter(Algorithm::TokenBucket, &clock);
    let limiter = builder.build_keyed::<u64>(10).unwrap();
    for count in [1_000_000, 2_000_000] {
        limiter.set_quota(Quota::per_second(count)).unwrap();
        clock.advance(SECOND);
        assert!((0..10_000).all(|_| limiter.try_acquire(&0).is_allowed()));
    }
    let start = heap::usage().bytes;
    (1..20_000).for_each(|count| limiter.set_quota(Quota::per_second(count)).unwrap());
    let growth = heap::usage().bytes - start;
    assert!(growth < 100_000, "{growth}");
}

#[test]
fn keys_with_no_permit_or_waiter_take_no_memory() {
    alone();
    let limiter = millpond::KeyedConcurrencyLimiter::<u64>::new(1, usize::MAX);
    let before = heap::usage().bytes;
    let hold = |key| {
        let (permit, mut waiter) = (limiter.try_acquire(&key), limiter.acquire_async(&key));
        let context = &mut Context::from_waker(Waker::noop());
        assert!(std::pin::Pin::new(&mut waiter).poll(context).is_pending());
        (waiter, permit)
    };
    let mut held: Vec<_> = (0..20_000).map(hold).collect();
    assert!(heap::usage().bytes - before > 2_000_000);
    fastrand::Rng::with_seed(1).shuffle(&mut held);
    drop(held);
    let kept = heap::usage().bytes - before;
    assert!(kept < 100_000, "{kept} bytes");
}

#[test]
#[cfg(feature = "rules")]
fn rules_decide_with_no_allocation() {
    use millpond::rules::{Request, RuleLimiter, RuleSet};

    alone();
    let rules = RuleSet::from_toml(
        "default_tier = 'free'
         rule = [{ name = 'address', limit = '9/s', lockout = '1s' },
                 { name = 'plan', path = '/u/*', tier = 'free', key = 'user', limit = '9/month' },
                 { name = 'posts', path = '/u/{id}', key = ['user', 'path:id'], limit = '5/s' },
                 { name = 'trial', when = 'query:k', key = 'query:k', limit = '1/s', shadow = true }]",
    );
    let clock = ManualClock::new();
    let limiter = RuleLimiter::with_clock(rules.unwrap(), clock.clone()).unwrap();
    let (names, mut allowed) = (names(), 0);
    let allocations = allocations_of(|call| {
        let request = Request::new("GET", "/u/7?k=a").peer([192, 0, 2, call as u8 % 50].into());
        let request = request.user(&names[call % 50]).quota("plan", Quota::per_month(150));
        assert_eq!(limiter.peek(&request).unwrap().outcomes().count(), 4);
        allowed += usize::from(limiter.check(&request).unwrap().is_allowed());
        clock.advance(SECOND / 50);
    });
    assert_eq!((allocations, allowed), (0, 50 * 150));
}

#[test]
#[cfg(feature = "rules")]
fn rules_hold_places_and_charges_with_no_allocation() {
    use millpond::rules::{Request, RuleLimiter, RuleSet};

    alone();
    let rules = RuleSet::from_toml(
        "rule = [{ name = 'exports', in_flight = 2 },
                 { name = 'tokens', limit = '100/s', cost = 'app', in_flight = 3 },
                 { name = 'logins', limit = '9/s', count_status = 401, lockout = '1s' }]",
    );
    let clock = ManualClock::new();
    let limiter = RuleLimiter::with_clock(rules.unwrap(), clock.clone()).unwrap();
    let allocations = allocations_of(|call| {
        let request = Request::new("GET", "/").peer([192, 0, 2, call as u8 % 50].into()).cost(5);
        let verdicts = [(); 3].map(|()| limiter.check(&request).unwrap());
        assert_eq!(verdicts.each_ref().map(|it| it.is_allowed()), [true, true, false]);
        verdicts[0].settle(7);
        verdicts[1].finish(200);
        clock.advance(SECOND / 50);
    });
    assert_eq!(allocations, 0);
}

#[test]
fn a_keyed_permit_allocates_nothing_however_many_are_in_flight() {
    alone();
    for in_flight in [1, 100, 1000] {
        let limiter = millpond::KeyedConcurrencyLimiter::<usize>::new(2, 100_000);
        let mut permits = Vec::from_iter((0..in_flight).map(|_| None));
        let mut replace_one = |call| {
            permits[call % in_flight] = [call, call].map(|key| limiter.try_acquire(&key)).into();
            assert!(limiter.try_acquire(&call).is_none());
        };
        (0..4 * 5000).for_each(|call| replace_one(call % 5000));
        assert_eq!(allocations_of(replace_one), 0, "{in_flight} in flight");
    }
}
