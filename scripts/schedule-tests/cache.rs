//! The cache, with a random choice of all its options, under every kind of call.

use std::future::{pending, ready};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Waker};
use std::time::Duration;

use fastrand::Rng;

use super::scheduler::{FixedHashes, explore, moment, race, step};
use super::thread::block_on;
use crate::{Cache, Change, Clock, Policy};

const KEYS: usize = 8;
/// The keys below this are only ever loaded, from a source that has versions.
const SOURCED: usize = 3;
const LONGEST_LIFE: u64 = 8;

/// What the threads know of each other. These are std's atomics, and so add no steps.
#[derive(Default)]
struct World {
    seconds: AtomicU64,
    values: AtomicI64,
    versions: [AtomicU64; KEYS],
    /// No call that begins now may see an older version than this.
    least_versions: [AtomicU64; KEYS],
    is_racing: AtomicBool,
}

impl Clock for World {
    fn now(&self) -> Duration {
        Duration::from_secs(self.seconds.load(Relaxed))
    }
}

struct Value {
    world: Arc<World>,
    key: usize,
    version: u64,
    /// The moment at which the listener heard that it had left.
    left: OnceLock<u64>,
}

impl Drop for Value {
    fn drop(&mut self) {
        self.world.values.fetch_sub(1, Relaxed);
    }
}

type Values = Cache<usize, Arc<Value>, FixedHashes>;

fn read_source(world: &Arc<World>, key: usize) -> Arc<Value> {
    let version = world.versions[key].load(Relaxed);
    world.values.fetch_add(1, Relaxed);
    (0..3).for_each(|_| step());
    Arc::new(Value { world: Arc::clone(world), key, version, left: OnceLock::new() })
}

fn build(world: &Arc<World>, random: &mut Rng) -> Values {
    let policy = [Policy::Lru, Policy::ExactLru, Policy::ScanResistant][random.usize(..3)];
    let builder = Cache::builder(random.usize(1..=12)).policy(policy).clock(Arc::clone(world));
    let mut builder = builder.hasher(FixedHashes::with_seed(random.u64(..)));
    for option in (0..7).filter(|_| random.bool()) {
        builder = match option {
            0 => builder.weigher(|key, _| 1 + key % 3),
            1 => builder.time_to_live(Duration::from_secs(4)),
            2 => builder.time_to_idle(Duration::from_secs(3)),
            3 => builder.time_per_entry(|&key, _| Some(Duration::from_secs(key as u64))),
            4 => builder.refresh_after(Duration::from_secs(1)),
            5 => builder.stats(),
            _ => builder.listener(|&key, value: &Arc<Value>, _| {
                let now = if value.world.is_racing.load(Relaxed) { moment() } else { 0 };
                assert!(value.key == key && value.left.set(now).is_ok(), "it left twice");
            }),
        };
    }
    builder.build()
}

/// Makes one call, and returns how many lookups the statistics are to count for it.
fn call(cache: &Values, world: &Arc<World>, random: &mut Rng) -> u64 {
    let (key, start) = (random.usize(..KEYS), moment());
    let (least, free_key) = (world.least_versions[key].load(Relaxed), key.max(SOURCED));
    let (load, life) =
        (|key| read_source(world, key), Duration::from_secs(random.u64(..=LONGEST_LIFE)));
    let check = |value: &Arc<Value>| {
        assert!(value.key == key && value.version >= least, "a stale value");
        assert!(value.left.get().is_none_or(|&left| left > start), "a value that had left");
    };
    let mut lookups = 1;
    match random.u32(..24) {
        0..2 => _ = cache.get(&key).inspect(check),
        2 => {
            _ = cache.get_ref(&key).inspect(|value| (0..20).for_each(|_| (step(), check(value)).1))
        }
        3..7 => check(&cache.get_or_insert_with(key, || load(key))),
        7 => check(&block_on(cache.get_or_insert_with_async(key, async { load(key) }))),
        8 => _ = cache.try_get_or_load(&key, || (step(), Err(())).1).map(|it| it.inspect(check)),
        9 => _ = block_on(cache.get_or_load_async(&key, ready(None))).inspect(check),
        10 => {
            let mut cancelled = pin!(cache.get_or_insert_with_async(key, pending()));
            _ = cancelled.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            (0..random.u32(..30)).for_each(|_| step());
        }
        11 => {
            let many = |keys: &[usize]| Vec::from_iter(keys.iter().map(|&key| (key, load(key))));
            let pairs = cache.get_or_insert_many_with([key, (key + 3) % KEYS], many);
            pairs.iter().filter(|pair| pair.0 == key).for_each(|pair| check(&pair.1));
            lookups = 2;
        }
        other => {
            lookups = 0;
            match other {
                12..14 => _ = cache.insert(free_key, load(free_key)),
                14 => _ = cache.insert_for(free_key, load(free_key), life),
                15 => {
                    _ = cache.compute(free_key, |old| {
                        old.map_or_else(|| Change::Put(load(free_key)), |_| Change::Remove)
                    })
                }
                16 => _ = cache.set_time_to_live(&key, life),
                17..20 => {
                    let key = key % SOURCED;
                    let version = world.versions[key].fetch_add(1, Relaxed) + 1;
                    match other {
                        17 => cache.retain(|_, value| value.key != key || value.version >= version),
                        _ => _ = cache.invalidate(&key),
                    }
                    world.least_versions[key].fetch_max(version, Relaxed);
                }
                20 => _ = world.seconds.fetch_add(random.u64(1..3), Relaxed),
                21 => cache.maintain(),
                22 => _ = cache.pop_lru(),
                _ if random.bool() => cache.run_pending(),
                _ => cache.set_capacity(random.usize(1..=12)),
            }
        }
    }
    lookups
}

#[test]
fn every_option_at_once() {
    explore(600, |random| {
        let world = Arc::new(World::default());
        let cache = build(&world, random);
        for key in (0..KEYS).filter(|_| random.bool()) {
            cache.insert(key, read_source(&world, key));
        }
        random.bool().then(|| cache.keep_arrays());
        world.is_racing.store(true, Relaxed);
        let lookups =
            race(random, |_, random| (0..8).map(|_| call(&cache, &world, random)).sum::<u64>());
        world.is_racing.store(false, Relaxed);

        assert!(cache.weight() <= cache.capacity(), "it is over its capacity");
        let counted = cache.stats().map(|stats| stats.hits() + stats.misses());
        assert!(counted.is_none_or(|counted| counted == lookups.iter().sum()));
        for _ in 0..=LONGEST_LIFE {
            cache.run_pending();
            let (len, mut live) = (cache.len(), 0);
            cache.for_each(|&key, value| {
                assert!(value.version >= world.least_versions[key].load(Relaxed), "a stale value");
                live += 1;
            });
            assert_eq!([len, cache.filed(), world.values.load(Relaxed) as usize], [live; 3]);
            world.seconds.fetch_add(1, Relaxed);
        }
        drop(cache);
        assert_eq!(world.values.load(Relaxed), 0);
    });
}

/// Any later write would put an excess right, so each thread makes only one.
#[test]
fn the_last_insertions_leave_the_cache_within_its_capacity() {
    explore(300, |random| {
        let world = Arc::new(World::default());
        let cache = build(&world, random);
        let insert = |key| cache.insert(key, read_source(&world, key));
        for key in (0..KEYS).take_while(|_| cache.weight() + 2 < cache.capacity()) {
            insert(key);
        }
        race(random, |thread, _| insert(KEYS - 1 - thread));
        assert!(cache.weight() <= cache.capacity(), "it is over its capacity");
    });
}
