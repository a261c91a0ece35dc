//! Concurrent histories, recorded and then checked against a sequential model by Porcupine.
//!
//! Each key's history is checked alone, as that is what the cache and the limiter promise.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Barrier;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use millpond::{Algorithm, Cache, Limiter, ManualClock, Policy, Quota, RemovalCause};
use porcupine_rs::{Model, Operation, check_operations};

const THREADS: u64 = 4;

/// Gives up the core now and then in the middle of a call, so that calls overlap on any machine.
fn dawdle() {
    if fastrand::u8(..4) == 0 {
        thread::yield_now();
    }
}

#[derive(Clone, Copy, Eq)]
struct Key(u64);

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        dawdle();
        self.0 == other.0
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.0 / 2);
    }
}

/// One thread's calls, each with its key.
struct Recorder<'a, M: Model> {
    time: &'a AtomicI64,
    calls: Vec<(u64, Operation<M>)>,
}

impl<M: Model> Recorder<'_, M> {
    /// `call` says what it did to which keys.
    fn record<I: IntoIterator<Item = (u64, M::Op)>>(&mut self, call: impl FnOnce() -> I) {
        let call_time = self.time.fetch_add(1, SeqCst);
        let effects = call();
        let return_time = self.time.fetch_add(1, SeqCst);
        self.calls.extend(
            effects.into_iter().map(|(key, op)| (key, operation(call_time, return_time, op))),
        );
    }
}

fn operation<M: Model>(call_time: i64, return_time: i64, op: M::Op) -> Operation<M> {
    Operation { client_id: None, call_time, return_time, op, metadata: None }
}

/// Runs `work` on each thread, and returns each key's history in order of call.
fn histories<M: Model>(
    work: impl Fn(&mut Recorder<'_, M>, &mut Rng) + Sync,
) -> Vec<Vec<Operation<M>>> {
    let (time, start) = (AtomicI64::new(0), Barrier::new(THREADS as usize));
    let run = |seed| {
        let mut recorder = Recorder { time: &time, calls: Vec::new() };
        start.wait();
        work(&mut recorder, &mut Rng::with_seed(seed));
        recorder.calls
    };
    let mut calls: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|seed| scope.spawn(move || run(seed))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    calls.sort_by_key(|(_, call)| call.call_time);
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    calls.into_iter().for_each(|(key, call)| by_key.entry(key).or_default().push(call));
    by_key.into_values().collect()
}

/// Returns how many calls began while the one before them, on their key, was running.
fn assert_linearizable<M: Model + std::fmt::Debug>(histories: &[Vec<Operation<M>>]) -> usize {
    histories.iter().for_each(|history| assert!(check_operations(history), "{history:?}"));
    let pairs = histories.iter().flat_map(|history| history.windows(2));
    pairs.filter(|pair| pair[1].call_time < pair[0].return_time).count()
}

/// Checks new histories until enough of their calls have overlapped.
fn check_overlapping<M: Model + std::fmt::Debug>(record: impl Fn() -> Vec<Vec<Operation<M>>>) {
    let mut overlaps = 0;
    let is_enough = (0..200).any(|_| {
        overlaps += assert_linearizable(&record());
        overlaps >= 1000
    });
    assert!(is_enough, "only {overlaps} calls overlapped");
}

/// One key of a cache.
#[derive(Clone, Debug)]
struct Entry;

#[derive(Clone, Copy, Debug)]
enum Access {
    Get(Option<u64>),
    Insert {
        new: u64,
        has_replaced: bool,
    },
    InsertIfAbsent {
        new: u64,
        is_inserted: bool,
    },
    /// An update, a removal or an eviction.
    Swap {
        old: Option<u64>,
        new: Option<u64>,
    },
    Clear,
}

impl Model for Entry {
    type State = Option<u64>;
    type Op = Access;
    type Metadata = ();

    fn init() -> Option<u64> {
        None
    }

    fn step(&value: &Option<u64>, access: &Access) -> (bool, Option<u64>) {
        match *access {
            Access::Get(seen) => (seen == value, value),
            Access::Insert { new, has_replaced } => (has_replaced == value.is_some(), Some(new)),
            Access::InsertIfAbsent { new, is_inserted } => {
                (is_inserted == value.is_none(), value.or(Some(new)))
            }
            Access::Swap { old, new } => (old == value, new),
            Access::Clear => (true, None),
        }
    }
}

fn access(cache: &Cache<Key, u64>, key: Key, random: &mut Rng) -> Access {
    let new = random.u64(..);
    match random.u8(..10) {
        0..3 => Access::Get(cache.get(&key)),
        3..6 => Access::Insert { new, has_replaced: cache.insert(key, new) },
        6 => Access::InsertIfAbsent { new, is_inserted: cache.insert_if_absent(key, new) },
        7 => Access::Swap { old: cache.remove(&key), new: None },
        _ => {
            let mut old = None;
            cache.update(key, |seen| {
                old = seen.copied();
                new
            });
            Access::Swap { old, new: Some(new) }
        }
    }
}

/// Half of the calls are on four keys. The others make the table grow, and then evict.
fn cache_histories(policy: Policy, capacity: usize) -> Vec<Vec<Operation<Entry>>> {
    // The listener runs inside the call that evicts, so the eviction is one of that call's effects.
    thread_local!(static EVICTIONS: RefCell<Vec<(u64, Access)>> = const { RefCell::new(Vec::new()) });
    let listener = |key: &Key, &value: &u64, cause| {
        if cause == RemovalCause::Evicted {
            EVICTIONS.with_borrow_mut(|all| {
                all.push((key.0, Access::Swap { old: Some(value), new: None }))
            });
        }
    };
    let cache = Cache::builder(capacity).policy(policy).listener(listener).build();
    histories(|recorder, random| {
        for _ in 0..1000 {
            let key =
                if random.bool() { random.u64(..4) } else { random.u64(..=3 * capacity as u64) };
            recorder.record(|| {
                [(key, access(&cache, Key(key), random))].into_iter().chain(EVICTIONS.take())
            });
        }
    })
}

#[test]
fn the_cache_is_linearizable_while_it_grows_and_evicts() {
    for policy in [Policy::Lru, Policy::ExactLru, Policy::ScanResistant] {
        for capacity in [2, 300] {
            check_overlapping(|| cache_histories(policy, capacity));
        }
    }
}

#[test]
fn clear_is_linearizable_for_each_key() {
    check_overlapping(|| {
        // With a clock, `clear` runs user code between finding an entry and removing it.
        let cache =
            Cache::builder(10).time_to_live(Duration::MAX).clock(DawdlingClock::default()).build();
        histories::<Entry>(|recorder, random| {
            for key in (0..2).cycle().take(1000) {
                if random.u8(..8) > 0 {
                    recorder.record(|| [(key, access(&cache, Key(key), random))]);
                } else {
                    recorder.record(|| {
                        cache.clear();
                        [(0, Access::Clear), (1, Access::Clear)]
                    });
                }
            }
        })
    });
}

#[derive(Clone, Default)]
struct DawdlingClock(ManualClock);

impl millpond::Clock for DawdlingClock {
    fn now(&self) -> Duration {
        let now = self.0.now();
        dawdle();
        now
    }
}

/// One key of a limiter, whose clock moves only by whole periods. The state is what it has used.
#[derive(Clone, Debug)]
struct Budget;

const LIMIT: u64 = 6;

#[derive(Clone, Copy, Debug)]
enum Event {
    Request { cost: u64, is_allowed: bool, remaining: u64 },
    Peek { remaining: u64 },
    Refill,
}

impl Model for Budget {
    type State = u64;
    type Op = Event;
    type Metadata = ();

    fn init() -> u64 {
        0
    }

    fn step(&used: &u64, event: &Event) -> (bool, u64) {
        match *event {
            Event::Request { cost, is_allowed, remaining } => {
                let fits = used + cost <= LIMIT;
                let used = if fits { used + cost } else { used };
                ((is_allowed, remaining) == (fits, LIMIT - used), used)
            }
            Event::Peek { remaining } => (remaining == LIMIT - used, used),
            Event::Refill => (true, 0),
        }
    }
}

/// The clock moves between rounds, so each round finds the last one's entries idle. New keys
/// reclaim them while they are being used again, and make the table move.
fn limiter_histories(algorithm: Algorithm) -> Vec<Vec<Operation<Budget>>> {
    const ROUNDS: u64 = 20;
    const LASTING_KEYS: u64 = 24;
    const NEW_KEYS_A_ROUND: u64 = 64;
    let (clock, pause) = (DawdlingClock::default(), Barrier::new(THREADS as usize));
    let builder =
        Limiter::builder(Quota::per_second(LIMIT)).algorithm(algorithm).clock(clock.clone());
    let limiter = builder.build_keyed::<Key>(usize::MAX).unwrap();
    let histories = histories(|recorder, random| {
        for round in 1..=ROUNDS {
            for step in 0..2 * NEW_KEYS_A_ROUND {
                let key = match step % 2 {
                    0 => {
                        (step * LASTING_KEYS / (2 * NEW_KEYS_A_ROUND) + random.u64(..2))
                            % LASTING_KEYS
                    }
                    _ => round * NEW_KEYS_A_ROUND + step / 2,
                };
                let mut event = || match random.u64(..4) {
                    0 => Event::Peek { remaining: limiter.peek(&Key(key)).remaining() },
                    cost => {
                        let decision = limiter.try_acquire_n(&Key(key), cost);
                        Event::Request {
                            cost,
                            is_allowed: decision.is_allowed(),
                            remaining: decision.remaining(),
                        }
                    }
                };
                recorder.record(|| [(key, event())]);
            }
            if pause.wait().is_leader() {
                clock.0.advance(Duration::from_secs(3));
                recorder.record(|| (0..LASTING_KEYS).map(|key| (key, Event::Refill)));
            }
            pause.wait();
        }
    });
    assert!(limiter.len() < histories.len() / 2, "entries were not reclaimed");
    histories
}

#[test]
fn the_keyed_token_bucket_is_linearizable_while_it_grows_and_reclaims() {
    check_overlapping(|| limiter_histories(Algorithm::TokenBucket));
}

#[test]
fn the_keyed_sliding_log_is_linearizable_while_it_grows_and_reclaims() {
    check_overlapping(|| limiter_histories(Algorithm::SlidingLog));
}

#[test]
fn a_stale_read_is_refused_unless_it_overlaps_the_write() {
    let history = |read_at| {
        let insert = Access::Insert { new: 1, has_replaced: false };
        [operation::<Entry>(0, 2, insert), operation(read_at, 4, Access::Get(None))]
    };
    assert!(check_operations(&history(1)) && !check_operations(&history(3)));
}

#[test]
fn a_recorded_history_is_refused_once_an_admission_is_doubled() {
    let mut history = limiter_histories(Algorithm::TokenBucket).swap_remove(0);
    assert!(check_operations(&history));
    let admission =
        history.iter().find(|call| matches!(call.op, Event::Request { is_allowed: true, .. }));
    history.push(admission.unwrap().clone());
    assert!(!check_operations(&history));
}

#[test]
fn an_update_that_is_not_atomic_is_refused() {
    let (cache, pause) = (Cache::new(1), Barrier::new(THREADS as usize));
    let histories = histories::<Entry>(|recorder, random| {
        recorder.record(|| {
            let (old, new) = (cache.get(&0), random.u64(..));
            pause.wait();
            cache.insert(0, new);
            [(0, Access::Swap { old, new: Some(new) })]
        });
    });
    assert!(!check_operations(&histories[0]));
}
