//! Caches as servers configure them, and what each option costs.

use std::convert::Infallible;
use std::hint::black_box;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use millpond::{Cache, CacheBuilder, Policy};

use super::cache_rows::{Workload, churn_row, hits_row, mixed_row};
use super::caches::{Quick, numbers};
use super::drive::subject;
use super::loading;
use super::row::Section::{Configured, Options};
use super::row::{Contender, Expect, Row};

const HOUR: Duration = Duration::from_secs(3600);
/// So short that entries expire before they would be evicted.
const BRIEF: Duration = Duration::from_micros(500);
const WITH_MISSES: [f64; 3] = [0.75, 1.2, 1.2];
const PATHS: u32 = 1 << 18;
const RESPONSE_BYTES: usize = 5_000_000;
const BATCH: u64 = 8;

type Builder = CacheBuilder<u64, u64>;
type Configure = fn(Builder) -> Builder;

pub fn all() -> Vec<Row> {
    let timed = |(name, workload, target): (&str, Workload, [f64; 3])| {
        workload(Configured, "ttl", &format!("{name}, time to live and statistics"), &|capacity| {
            let ours = inserting(capacity, |builder| builder.time_to_live(HOUR).stats());
            vec![ours, quick_with_deadlines(capacity, HOUR).target(target)]
        })
    };
    let loaded = |(name, workload): (&str, Workload)| {
        workload(Configured, "load", &format!("{name}, get_or_insert_with"), &|capacity| {
            vec![loading::ours(capacity), loading::quick(capacity).target(WITH_MISSES)]
        })
    };
    let mut rows = vec![
        responses(),
        timed(("cache hits", hits_row, [1.0, 2.0, 2.0])),
        timed(("cache mixed", mixed_row, WITH_MISSES)),
        timed(("cache churn", churn_row, WITH_MISSES)),
        loaded(("cache mixed", mixed_row)),
        loaded(("cache churn", churn_row)),
        churn_row(Configured, "scan", "cache churn, ScanResistant", &|capacity| {
            let ours = inserting(capacity, |builder| builder.policy(Policy::ScanResistant));
            vec![ours, numbers::<Quick<_>>(capacity).target(WITH_MISSES)]
        }),
    ];
    rows.extend(options());
    rows
}

/// Churn with each option alone, and with all of them, beside churn with none.
fn options() -> [Row; 2] {
    let each: [(&str, Configure); 8] = [
        ("statistics", Builder::stats),
        ("a weigher", |builder| builder.weigher(|_, _| 1)),
        ("a listener", |builder| builder.listener(|_, _, cause| _ = black_box(cause))),
        ("a time to live", |builder| builder.time_to_live(HOUR)),
        ("a time to idle", |builder| builder.time_to_idle(HOUR)),
        ("a time for each entry", |builder| builder.time_per_entry(own_time)),
        ("refresh", |builder| builder.refresh_after(HOUR)),
        ("all of those", everything),
    ];
    let costs = churn_row(Options, "options", "cache churn, by option", &|capacity| {
        let mut contenders = vec![inserting(capacity, |builder| builder)];
        contenders.extend(each.map(|(name, option)| inserting(capacity, option).named(name)));
        contenders.extend([
            blocking(capacity, |builder| builder).named("loads"),
            asynchronous(capacity, |builder| builder).named("async loads"),
            batched(capacity, |builder| builder).named("loads in batches of 8"),
            blocking(capacity, everything).named("all, with loads"),
            asynchronous(capacity, everything).named("all, with async loads"),
            batched(capacity, everything).named("all, with batches of 8"),
        ]);
        contenders
    });
    let expiring = churn_row(Options, "expiring", "cache churn, entries expire", &|capacity| {
        let ours = inserting(capacity, |builder| builder.time_to_live(BRIEF));
        vec![ours, quick_with_deadlines(capacity, BRIEF)]
    });
    [costs, expiring.expect(Expect::Share(0.01..=0.28))]
}

fn own_time(key: &u64, _: &u64) -> Option<Duration> {
    Some(HOUR + Duration::from_secs(key % 3600))
}

fn everything(builder: Builder) -> Builder {
    let timed = builder.time_to_live(2 * HOUR).time_to_idle(HOUR).time_per_entry(own_time);
    let observed = timed.stats().listener(|_, _, cause| _ = black_box(cause));
    observed.refresh_after(HOUR).weigher(|_, _| 1)
}

fn build(capacity: u32, configure: Configure) -> Cache<u64, u64> {
    configure(Cache::builder(capacity as usize)).build()
}

fn inserting(capacity: u32, configure: Configure) -> Contender {
    Contender::new("millpond", move || {
        let cache = build(capacity, configure);
        subject(move |key| {
            let is_hit = cache.get(&u64::from(key)).map(black_box).is_some();
            if !is_hit {
                cache.insert(key.into(), 1);
            }
            is_hit
        })
    })
}

fn blocking(capacity: u32, configure: Configure) -> Contender {
    Contender::new("millpond", move || {
        let cache = build(capacity, configure);
        subject(move |key| {
            let mut is_hit = true;
            black_box(cache.get_or_insert_with(key.into(), || miss(&mut is_hit, 1)));
            is_hit
        })
    })
}

fn asynchronous(capacity: u32, configure: Configure) -> Contender {
    Contender::new("millpond", move || {
        let cache = build(capacity, configure);
        subject(move |key| {
            let mut is_hit = true;
            finish(cache.get_or_insert_with_async(key.into(), async { miss(&mut is_hit, 1) }));
            is_hit
        })
    })
}

/// One call in eight loads eight keys, so a call stands for one key here too.
fn batched(capacity: u32, configure: Configure) -> Contender {
    thread_local!(static KEYS: std::cell::RefCell<(Vec<u64>, usize)> = Default::default());
    Contender::new("millpond", move || {
        let cache = build(capacity, configure);
        subject(move |key| {
            KEYS.with_borrow_mut(|(keys, hits)| {
                keys.push(key.into());
                if keys.len() as u64 == BATCH {
                    *hits += keys.len();
                    black_box(cache.get_or_insert_many_with(keys.drain(..), |missing| {
                        *hits -= missing.len();
                        missing.iter().map(|&key| (key, 1)).collect::<Vec<_>>()
                    }));
                }
                hits.checked_sub(1).map(|left| *hits = left).is_some()
            })
        })
    })
}

fn miss<T>(is_hit: &mut bool, value: T) -> T {
    *is_hit = false;
    value
}

/// Polls a future that is pending only while another thread loads its key.
fn finish(future: impl Future) {
    let mut future = pin!(future);
    while black_box(future.as_mut().poll(&mut Context::from_waker(Waker::noop()))).is_pending() {
        std::thread::yield_now();
    }
}

/// The CPU's counter, which is the cheapest clock that a peer without expiry can be given.
struct Deadlines {
    #[cfg(not(target_arch = "x86_64"))]
    clock: quanta::Clock,
    counts_to_live: u64,
}

impl Deadlines {
    fn new(time_to_live: Duration) -> Self {
        let clock = quanta::Clock::new();
        let counts = (time_to_live.as_nanos() << 32) / u128::from(clock.delta_as_nanos(0, 1 << 32));
        Self {
            #[cfg(not(target_arch = "x86_64"))]
            clock,
            counts_to_live: counts as u64,
        }
    }

    #[inline(always)]
    fn now(&self) -> u64 {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 has the instruction, and it touches no memory.
        return unsafe { std::arch::x86_64::_rdtsc() };
        #[cfg(not(target_arch = "x86_64"))]
        self.clock.raw()
    }
}

fn quick_with_deadlines(capacity: u32, time_to_live: Duration) -> Contender {
    Contender::new("quick_cache", move || {
        let cache = quick_cache::sync::Cache::<u64, (u64, u64)>::new(capacity as usize);
        let time = Deadlines::new(time_to_live);
        subject(move |key| {
            let (found, now) = (cache.get(&u64::from(key)), time.now());
            let is_hit = found.filter(|&(_, end)| now < end).map(black_box).is_some();
            if !is_hit {
                cache.insert(key.into(), (1, now + time.counts_to_live));
            }
            is_hit
        })
    })
}

fn responses() -> Row {
    let contenders = vec![our_responses(), quick_responses().target([0.75, 1.0, 1.0])];
    Row::new(Configured, "cache-responses", "cache of responses, 5 MB", contenders)
        .zipf(PATHS, 0.9)
        .preload(20_000)
        .expect(Expect::Share(0.55..=0.75))
}

fn paths() -> Vec<String> {
    (0..PATHS).map(|key| format!("/api/v1/products/{key}")).collect()
}

/// From 64 to 424 bytes.
fn body(key: u32) -> Arc<[u8]> {
    static TEXT: [u8; 424] = [b'x'; 424];
    TEXT[..64 + key as usize * 7 % 361].into()
}

fn our_responses() -> Contender {
    Contender::new("millpond", || {
        let builder = Cache::<String, Arc<[u8]>>::builder(RESPONSE_BYTES).time_to_live(HOUR);
        let cache = builder.weigher(|path, body| path.len() + body.len()).stats().build();
        let paths = paths();
        subject(move |key| {
            let (mut is_hit, path) = (true, paths[key as usize].as_str());
            black_box(cache.get_or_load(path, || Some(miss(&mut is_hit, body(key)))));
            is_hit
        })
    })
}

fn quick_responses() -> Contender {
    #[derive(Clone)]
    struct Bytes;

    impl quick_cache::Weighter<String, (Arc<[u8]>, u64)> for Bytes {
        fn weight(&self, path: &String, (body, _): &(Arc<[u8]>, u64)) -> u64 {
            (path.len() + body.len()) as u64
        }
    }

    Contender::new("quick_cache", || {
        let cache = quick_cache::sync::Cache::with_weighter(20_000, RESPONSE_BYTES as u64, Bytes);
        let (paths, time) = (paths(), Deadlines::new(HOUR));
        subject(move |key| {
            let (mut is_hit, path, now) = (true, paths[key as usize].as_str(), time.now());
            let end = now + time.counts_to_live;
            let load = || Ok::<_, Infallible>((miss(&mut is_hit, body(key)), end));
            let Ok((body, end)) = cache.get_or_insert_with(path, load);
            if now >= end {
                cache.remove(path);
            }
            black_box(body);
            is_hit
        })
    })
}
