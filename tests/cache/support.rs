//! What several of these tests need.

use std::hash::{BuildHasherDefault, Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use millpond::{Cache, CacheBuilder, ManualClock, Policy, RemovalCause};

pub const POLICIES: [Policy; 3] = [Policy::Lru, Policy::ExactLru, Policy::ScanResistant];
pub const SECOND: Duration = Duration::from_secs(1);
pub const NANOSECOND: Duration = Duration::from_nanos(1);

pub type Removal = (u64, u64, RemovalCause);

/// What a cache's listener has been told.
#[derive(Clone, Default)]
pub struct Removals(Arc<Mutex<Vec<Removal>>>);

impl Removals {
    pub fn take(&self) -> Vec<Removal> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

/// Builds the cache with a manual clock and a listener.
pub fn observed(builder: CacheBuilder<u64, u64>) -> (Cache<u64, u64>, ManualClock, Removals) {
    let (clock, removals) = (ManualClock::new(), Removals::default());
    let log = removals.clone();
    let listener =
        move |&key: &u64, &value: &u64, cause| log.0.lock().unwrap().push((key, value, cause));
    (builder.clock(clock.clone()).listener(listener).build(), clock, removals)
}

/// Inserts each key as its own value.
pub fn fill(cache: &Cache<u64, u64>, keys: impl IntoIterator<Item = u64>) {
    keys.into_iter().for_each(|key| _ = cache.insert(key, key));
}

pub fn keys(cache: &Cache<u64, u64>) -> Vec<u64> {
    cache.iter().map(|(key, _)| key).collect()
}

pub fn count_present(cache: &Cache<u64, u64>, keys: impl IntoIterator<Item = u64>) -> usize {
    keys.into_iter().filter(|key| cache.contains_key(key)).count()
}

/// Checks that the counts match the table, and that every entry can still be evicted.
pub fn assert_whole<K, V>(cache: &Cache<K, V>)
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    cache.run_pending();
    assert!(cache.weight() <= cache.capacity(), "{cache:?}");
    assert_eq!(cache.iter().count(), cache.len());
    cache.set_capacity(0);
    assert_eq!((cache.iter().count(), cache.len(), cache.weight()), (0, 0, 0));
}

pub fn panics<R>(call: impl FnOnce() -> R) -> bool {
    catch_unwind(AssertUnwindSafe(call)).is_err()
}

/// Runs `work` on that many threads at once, and gives each its number.
pub fn on_threads<R: Send>(threads: u64, work: impl Fn(u64) -> R + Sync) -> Vec<R> {
    let work = &work;
    thread::scope(|scope| {
        let threads: Vec<_> = (0..threads).map(|index| scope.spawn(move || work(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Waits for another thread. A call in any other test can hold garbage back for a while too.
#[track_caller]
pub fn wait_until(mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < 60 * SECOND, "it never happened");
        thread::yield_now();
    }
}

pub type SameHash = BuildHasherDefault<Constant>;

#[derive(Default)]
pub struct Constant;

impl Hasher for Constant {
    fn write(&mut self, _: &[u8]) {}

    fn finish(&self) -> u64 {
        7
    }
}
