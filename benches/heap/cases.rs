//! What is measured, and its targets.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use millpond::Algorithm::{
    FirstHitWindow, FixedWindow, LeakyBucket, SlidingCounter, SlidingLog, TokenBucket,
};
use millpond::{Cache, Limiter, Quota};
use peak_alloc::PeakAlloc;

use crate::suite::caches::{Moka, OneLock, Ours, OursExpiring, Quick, Scc, numbers};
use crate::suite::limiters::{Sip, governor_keyed, keyed, keyed_on_plan};
use crate::suite::row::Contender;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

pub const THREADS: u64 = 64;
const MEGABYTE: usize = 1_000_000;
/// No key's debt drains during the run, so none can be reclaimed.
const LASTING: Quota = Quota::per_day(1);
/// Debts drain soon, so that new keys keep replacing old ones.
const BRIEF: Quota = Quota::new(10, Duration::from_millis(10));

pub struct Line {
    pub name: String,
    pub contender: &'static str,
    pub case: Case,
}

pub enum Case {
    /// With `u64` keys and values. Both functions take the number of entries.
    PerEntry { sized: fn(u32) -> Contender, most: Option<fn(u32) -> f64> },
    /// `flood` gives the peaks of the first and the second half of its time.
    Peak {
        title: &'static str,
        flood: Box<dyn Fn(Duration) -> [usize; 2]>,
        most_megabytes: f64,
        must_be_flat: bool,
    },
    /// What a cache keeps after `clear` and `run_pending`.
    Cleared,
}

impl Line {
    fn ours(name: &str, case: Case) -> Self {
        Self { name: name.to_owned(), contender: "millpond", case }
    }

    fn per_entry(name: &str, sized: fn(u32) -> Contender, most: Option<fn(u32) -> f64>) -> Self {
        Self { contender: sized(1).name, ..Self::ours(name, Case::PerEntry { sized, most }) }
    }
}

pub fn all() -> Vec<Line> {
    let mut lines = Vec::new();
    if cfg!(feature = "caches") {
        lines.extend(cache_lines());
    }
    if cfg!(feature = "limiters") {
        lines.extend(limiter_lines());
    }
    lines
}

fn cache_lines() -> Vec<Line> {
    let mut lines = vec![
        Line::per_entry("cache-bytes", numbers::<Ours<_>>, Some(|_| 52.0)),
        Line::per_entry("cache-ttl-bytes", numbers::<OursExpiring<_>>, Some(|_| 68.0)),
        Line::per_entry("cache-bytes", numbers::<OneLock<_>>, None),
        Line::per_entry("cache-bytes", numbers::<Quick<_>>, None),
        Line::per_entry("cache-bytes", numbers::<Scc<_>>, None),
    ];
    if cfg!(feature = "slow-peers") {
        lines.push(Line::per_entry("cache-bytes", numbers::<Moka<_>>, None));
    }
    let small = Case::Peak {
        title: "a cache of 10,000",
        flood: Box::new(|time| {
            peaks(time, || Cache::new(10_000), |cache, key| _ = cache.insert(key, key))
        }),
        most_megabytes: 8.0,
        must_be_flat: true,
    };
    let weighted = Case::Peak {
        title: "a cache weighing 64 MB, with values of 1 MB",
        flood: Box::new(|time| {
            let build =
                || Cache::<u64, Vec<u8>>::builder(64 * MEGABYTE).weigher(|_, v| v.len()).build();
            peaks(time, build, |cache, key| _ = cache.insert(key, vec![1; MEGABYTE]))
        }),
        // The capacity, and three values a thread.
        most_megabytes: (64 + 3 * THREADS) as f64,
        must_be_flat: false,
    };
    lines.push(Line::ours("cache-peak", small));
    lines.push(Line::ours("cache-weighted-peak", weighted));
    lines.push(Line::ours("cache-clear", Case::Cleared));
    lines
}

fn limiter_lines() -> Vec<Line> {
    let most = |size| if size == 1_000_000 { 36.0 } else { 48.0 };
    let mut lines = vec![
        Line::per_entry("keyed-bytes", |size| keyed(TokenBucket, LASTING, 2 * size), Some(most)),
        Line::per_entry("keyed-bytes", |_| governor_keyed::<Sip>(LASTING), None),
        Line::per_entry(
            "keyed-plan-bytes",
            |size| keyed_on_plan(LASTING, 2 * size),
            Some(|_| 128.0),
        ),
    ];
    let algorithms =
        [TokenBucket, LeakyBucket, FixedWindow, FirstHitWindow, SlidingCounter, SlidingLog];
    lines.extend(algorithms.map(|algorithm| {
        let flood = Box::new(move |time| {
            let builder = Limiter::builder(BRIEF).algorithm(algorithm);
            let build = || builder.clone().build_keyed::<String>(10_000).expect("the quota fits");
            peaks(time, build, |limiter, key| {
                _ = limiter.try_acquire(&format!("customer:{key:011}"));
            })
        });
        let title = "a limiter of 10,000 `String` keys";
        let case = Case::Peak { title, flood, most_megabytes: 16.0, must_be_flat: true };
        Line::ours(&format!("keyed-peak-{algorithm}"), case)
    }));
    lines
}

/// The bytes in use once `size` keys have gone in, over `size`.
pub fn bytes_per_entry(contender: &Contender, size: u32) -> f64 {
    let keys: Vec<u32> = (0..size).collect();
    let before = HEAP.current_usage();
    let subject = (contender.build)();
    subject.call_each(&keys);
    (HEAP.current_usage() - before) as f64 / f64::from(size)
}

pub fn share_left_after_clear(size: u32) -> f64 {
    let before = HEAP.current_usage();
    let cache = Cache::new(size as usize);
    (0..size.into()).for_each(|key: u64| _ = cache.insert(key, key));
    let held = HEAP.current_usage() - before;
    cache.clear();
    cache.run_pending();
    (HEAP.current_usage() - before) as f64 / held as f64
}

/// The most bytes in use in each half of `time`, while every thread calls with keys of its own.
fn peaks<T: Sync>(
    time: Duration,
    build: impl Fn() -> T,
    call: impl Fn(&T, u64) + Sync,
) -> [usize; 2] {
    let before = HEAP.current_usage();
    let (subject, start, is_over) =
        (build(), Barrier::new(THREADS as usize + 1), AtomicBool::new(false));
    thread::scope(|scope| {
        for first in 0..THREADS {
            let (subject, start, is_over, call) = (&subject, &start, &is_over, &call);
            scope.spawn(move || {
                start.wait();
                let keys = (first..).step_by(THREADS as usize);
                keys.take_while(|_| !is_over.load(Ordering::Relaxed))
                    .for_each(|key| call(subject, key));
            });
        }
        start.wait();
        let halves = [(); 2].map(|()| {
            thread::sleep(time / 2);
            let peak = HEAP.peak_usage();
            HEAP.reset_peak_usage();
            peak - before
        });
        is_over.store(true, Ordering::Relaxed);
        halves
    })
}
