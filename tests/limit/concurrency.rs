//! Caps on work in flight.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use millpond::Algorithm::TokenBucket;
use millpond::{
    AcquirePermit, Composite, ConcurrencyLimiter, KeyedConcurrencyLimiter, Permit, PermitError,
    Quota, WaitError,
};

use crate::support::*;

#[derive(Default)]
struct Wakes(AtomicU64);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

/// A future that is polled only when it has been woken.
struct Task(AcquirePermit, Arc<Wakes>);

impl Task {
    fn new(future: AcquirePermit) -> Self {
        Self(future, Arc::new(Wakes(1.into())))
    }

    fn queued(future: AcquirePermit) -> Self {
        let mut task = Self::new(future);
        assert!(task.run().is_none());
        task
    }

    fn run(&mut self) -> Option<Result<Permit, WaitError>> {
        let waker = Waker::from(Arc::clone(&self.1));
        while self.1.0.swap(0, SeqCst) > 0 {
            if let Poll::Ready(end) = Pin::new(&mut self.0).poll(&mut Context::from_waker(&waker)) {
                return Some(end);
            }
        }
        None
    }

    fn error(mut self) -> Option<WaitError> {
        self.run()?.err()
    }
}

#[test]
fn a_waker_that_panics_keeps_no_other_waiter_asleep() {
    struct Panics;

    impl Wake for Panics {
        fn wake(self: Arc<Self>) {
            panic!("in a waker");
        }
    }

    for raises_the_limit in [false, true] {
        let limiter = ConcurrencyLimiter::new(2);
        let mut held = limiter.try_acquire_n(2);
        let (mut first, waker) = (limiter.acquire_n_async(1), Waker::from(Arc::new(Panics)));
        assert!(Pin::new(&mut first).poll(&mut Context::from_waker(&waker)).is_pending());
        let mut second = Task::queued(limiter.acquire_n_async(1));
        if raises_the_limit {
            limiter.set_limit(4)
        } else {
            drop(held.take())
        }
        assert!(second.run().is_some_and(|permit| permit.is_ok()));
    }
}

#[test]
fn permits_hold_their_cost_until_they_are_dropped() {
    fn is_owned<T: Send + Sync + Unpin + 'static>(value: T) -> T {
        value
    }

    let limiter = is_owned(ConcurrencyLimiter::new(5));
    let three = is_owned(limiter.try_acquire_n(3).unwrap());
    assert!(limiter.try_acquire_n(3).is_none() && limiter.try_acquire_n(u64::MAX).is_none());
    let two = Task::new(is_owned(limiter.clone().acquire_n_async(2))).run().unwrap().unwrap();
    assert_eq!((limiter.in_flight(), limiter.available(), three.cost()), (5, 0, 3));
    assert_eq!(limiter.try_acquire_n(0).map(|free| free.cost()), Some(0));
    drop(three);
    assert_eq!((limiter.in_flight(), limiter.available()), (2, 3));
    drop(limiter);
    drop(two);

    assert!(ConcurrencyLimiter::new(0).try_acquire().is_none());
    let huge = ConcurrencyLimiter::new(u64::MAX);
    let _all = huge.try_acquire_n(u64::MAX).unwrap();
    assert!(huge.try_acquire().is_none());
}

#[test]
fn a_key_is_stored_only_while_it_is_in_use() {
    let limiter = KeyedConcurrencyLimiter::<Arc<str>>::new(1, 2);
    let (a, b) = (limiter.try_acquire("a").unwrap(), limiter.try_acquire("b").unwrap());
    assert!(limiter.try_acquire("c").is_none());
    assert_eq!((limiter.available("c"), limiter.len(), limiter.total_in_flight()), (0, 2, 2));
    assert_eq!(Task::new(limiter.acquire_async("c")).error(), Some(WaitError::TooManyKeys));
    assert!(limiter.try_acquire_n("c", 0).is_some());

    // A waiter keeps its key's room between one permit and the next.
    let mut waiter = Task::queued(limiter.acquire_async("a"));
    drop(a);
    assert!(limiter.try_acquire("c").is_none());
    assert!(waiter.run().unwrap().is_ok());
    assert_eq!((limiter.len(), limiter.available("c")), (1, 1));

    assert!(limiter.try_acquire_n("c", 2).is_none());
    drop(b);
    assert!(limiter.is_empty());
}

#[test]
fn a_permit_outlives_its_keyed_limiter_and_then_frees_the_key() {
    let (limiter, name) = (KeyedConcurrencyLimiter::<Arc<str>>::new(1, 9), Arc::<str>::from("a"));
    let permit = limiter.try_acquire(&name).unwrap();
    let mut waiter = Task::queued(limiter.acquire_async(&name));
    drop(limiter);
    drop(permit);
    assert!(waiter.run().unwrap().is_ok());
    assert_eq!(Arc::strong_count(&name), 1);
}

#[test]
fn a_key_that_panics_takes_no_room() {
    #[derive(PartialEq, Eq, Hash)]
    struct Key(bool);

    impl Clone for Key {
        fn clone(&self) -> Self {
            assert!(self.0, "a planned panic");
            Self(true)
        }
    }

    let limiter = KeyedConcurrencyLimiter::new(1, 1);
    assert!(catch_unwind(AssertUnwindSafe(|| limiter.try_acquire(&Key(false)))).is_err());
    assert!(limiter.try_acquire(&Key(true)).is_some());
}

#[test]
fn a_wait_that_cannot_succeed_fails() {
    let limiter = ConcurrencyLimiter::new(2);
    assert_eq!(Task::new(limiter.acquire_n_async(3)).error(), Some(WaitError::NeverPasses));
    let _held = limiter.acquire_within(2, Duration::MAX).unwrap();
    assert_eq!(limiter.acquire_within(1, ms(2)).err(), Some(WaitError::Deadline));

    limiter.set_max_waiters(1);
    let large = Task::queued(limiter.acquire_n_async(2));
    assert_eq!(Task::new(limiter.acquire_async()).error(), Some(WaitError::QueueFull));
    limiter.set_limit(1);
    assert_eq!(large.error(), Some(WaitError::NeverPasses));
    Task::queued(limiter.acquire_async());
}

#[test]
fn a_called_waiter_that_is_not_polled_holds_back_only_its_own_cost() {
    let limiter = ConcurrencyLimiter::new(3);
    let all = limiter.try_acquire_n(3);
    let [mut idle, mut next] = [(); 2].map(|()| Task::queued(limiter.acquire_async()));
    drop(all);
    let _held = (next.run().unwrap().unwrap(), limiter.try_acquire().unwrap());
    assert!(limiter.try_acquire().is_none());

    // Its place is gone once the limit has fallen, but it is still the first.
    let mut last = Task::queued(limiter.acquire_async());
    limiter.set_limit(2);
    assert!(last.run().is_none() && idle.run().is_none());
    limiter.set_limit(3);
    assert!(last.run().is_none());
    assert!(idle.run().unwrap().is_ok());
}

#[test]
fn a_release_wakes_only_those_who_fit() {
    let limiter = ConcurrencyLimiter::new(1);
    let held = limiter.try_acquire();
    let tasks: Vec<_> = (0..1000).map(|_| Task::queued(limiter.acquire_async())).collect();
    drop(held);
    assert_eq!(tasks.iter().map(|task| task.1.0.load(SeqCst)).sum::<u64>(), 1);
}

#[test]
fn a_new_limit_wakes_only_those_who_fit_or_never_will() {
    let (all, each) = (ConcurrencyLimiter::new(2), KeyedConcurrencyLimiter::<u64>::new(2, 1000));
    let _held =
        (all.try_acquire_n(2), Vec::from_iter((0..100).map(|key| each.try_acquire_n(&key, 2))));
    let cost = |index: u64| if index == 999 { 2 } else { 1 };
    let plain = Vec::from_iter((0..1000).map(|it| Task::queued(all.acquire_n_async(cost(it)))));
    let keyed = (0..1000).map(|it| Task::queued(each.acquire_n_async(&(it % 100), cost(it))));
    let keyed = Vec::from_iter(keyed);
    let woken = |tasks: &Vec<Task>| tasks.iter().map(|task| task.1.0.swap(0, SeqCst)).sum::<u64>();
    for (limit, expected) in [(2, [0, 0]), (1, [1, 1]), (5, [3, 300])] {
        all.set_limit(limit);
        each.set_limit(limit);
        assert_eq!([&plain, &keyed].map(woken), expected, "a limit of {limit}");
    }
}

/// An adaptive limit is set after each response. If that walked the queue, this would take minutes.
#[test]
fn the_same_limit_wakes_none_of_a_hundred_thousand_waiters() {
    let limiter = ConcurrencyLimiter::new(1);
    let held = limiter.try_acquire();
    let tasks = Vec::from_iter((0..100_000).map(|_| Task::queued(limiter.acquire_async())));
    let woken = || tasks.iter().map(|task| task.1.0.load(SeqCst)).sum::<u64>();
    (0..5000).for_each(|_| limiter.set_limit(1));
    assert_eq!(woken(), 0);
    drop(held);
    assert_eq!(woken(), 1);
}

#[test]
fn every_place_for_a_key_can_be_used_whichever_threads_freed_it() {
    let limiter = KeyedConcurrencyLimiter::<u64>::new(1, 5000);
    let fill = || Vec::from_iter((0..6000).filter_map(|key| limiter.try_acquire(&key)));
    on_threads(|_| fill().len() as u64);
    assert!(limiter.is_empty());
    let mut permits = fill();
    assert_eq!((permits.len(), limiter.len()), (5000, 5000));

    limiter.set_max_keys(100);
    permits.truncate(100);
    assert!(limiter.try_acquire(&9999).is_none());
    permits.clear();
    assert_eq!(fill().len(), 100);
}

#[test]
fn a_permit_and_tokens_are_taken_together_or_not_at_all() {
    let (rate, _) = single(TokenBucket, Quota::per_hour(5));
    let rates = Composite::<str>::new().limit("hour", rate.clone());
    let each = KeyedConcurrencyLimiter::<String>::new(1, 9);
    let ask = |cost| each.try_acquire_with("alice", &rates, "alice", cost);

    let (permit, decision) = ask(2).unwrap();
    assert_eq!(decision.remaining(), 3);
    assert!(matches!(ask(2), Err(PermitError::Busy)));
    drop(permit);
    assert!(matches!(ask(4), Err(PermitError::Rate(denial)) if denial.retry_after().is_some()));
    assert_eq!((rate.peek().remaining(), each.len()), (3, 0));
}

#[test]
fn threads_that_combine_limits_lose_no_token_and_no_place() {
    let (rate, _) = single(TokenBucket, Quota::per_hour(1000));
    let limiter = ConcurrencyLimiter::new(2);
    let served = on_threads(|_| {
        let calls = std::iter::repeat_with(|| limiter.try_acquire_with(&rate, &(), 1));
        let calls = calls.take_while(|call| !matches!(call, Err(PermitError::Rate(_))));
        calls.filter(Result::is_ok).count() as u64
    });
    assert_eq!((served, limiter.in_flight()), (1000, 0));
}

/// One key of the model: the costs in flight, and a plain queue.
#[derive(Default)]
struct Plain {
    permits: Vec<Permit>,
    queue: VecDeque<(u64, Task)>,
}

impl Plain {
    fn in_flight(&self) -> u64 {
        self.permits.iter().map(Permit::cost).sum()
    }

    fn is_in_use(&self) -> bool {
        !self.permits.is_empty() || !self.queue.is_empty()
    }

    fn settle(&mut self, limit: u64) {
        self.queue.retain_mut(|(cost, task)| {
            let is_hopeless = *cost > limit;
            assert!(!is_hopeless || matches!(task.run(), Some(Err(WaitError::NeverPasses))));
            !is_hopeless
        });
        while self.queue.front().is_some_and(|(cost, _)| self.in_flight() + cost <= limit) {
            let (_, mut task) = self.queue.pop_front().unwrap();
            self.permits.push(task.run().expect("it waits in vain").unwrap());
        }
        assert!(self.queue.iter_mut().all(|(_, task)| task.run().is_none()), "out of turn");
    }
}

#[test]
fn it_agrees_with_a_plain_queue_for_each_key() {
    const MAX_KEYS: usize = 3;
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let limiter = KeyedConcurrencyLimiter::<usize>::new(4, MAX_KEYS);
        let mut keys: [Plain; 4] = Default::default();
        for _ in 0..1000 {
            let (key, cost, limit) = (random.usize(..4), random.u64(1..4), limiter.limit());
            let len = keys.iter().filter(|plain| plain.is_in_use()).count();
            let plain = &mut keys[key];
            let fits = plain.is_in_use() || len < MAX_KEYS;
            let queued: u64 = plain.queue.iter().map(|(cost, _)| cost).sum();
            let room = if fits { limit.saturating_sub(plain.in_flight() + queued) } else { 0 };
            let seen = (limiter.len(), limiter.in_flight(&key), limiter.available(&key));
            assert_eq!(seen, (len, plain.in_flight(), room), "seed {seed}");

            match random.u32(..20) {
                0..3 => {
                    let permit = limiter.try_acquire_n(&key, cost);
                    assert_eq!(permit.is_some(), cost <= room, "seed {seed}");
                    plain.permits.extend(permit);
                }
                3..9 if fits => {
                    plain.queue.push_back((cost, Task::new(limiter.acquire_n_async(&key, cost))));
                }
                9..16 if !plain.permits.is_empty() => {
                    drop(plain.permits.swap_remove(random.usize(..plain.permits.len())));
                }
                16..19 if !plain.queue.is_empty() => {
                    plain.queue.remove(random.usize(..plain.queue.len()));
                }
                19 => limiter.set_limit(random.u64(..7)),
                _ => {}
            }
            keys.iter_mut().for_each(|plain| plain.settle(limiter.limit()));
        }
    }
}

#[test]
fn busy_threads_never_exceed_a_limit_and_all_get_through() {
    const LIMIT: u64 = 3;
    let all = ConcurrencyLimiter::new(LIMIT);
    let each = KeyedConcurrencyLimiter::<usize>::new(LIMIT, usize::MAX);
    // The last counts for `all`.
    let running = [0; 5].map(AtomicU64::new);
    let work = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..100 {
            let (key, cost) = (random.usize(..5), random.u64(1..=LIMIT));
            let is_patient = random.bool();
            let timeout = if is_patient { secs(300) } else { Duration::ZERO };
            let permit = match (key, random.u8(..4)) {
                (4, 0) => all.try_acquire_n(cost),
                (_, 0) => each.try_acquire_n(&key, cost),
                _ => {
                    let start = std::time::Instant::now();
                    let result = match key {
                        4 => all.acquire_within(cost, timeout),
                        _ => each.acquire_within(&key, cost, timeout),
                    };
                    assert!(!is_patient || start.elapsed() < timeout, "a wake-up was lost");
                    result.ok()
                }
            };
            if let Some(_permit) = permit {
                assert!(running[key].fetch_add(cost, SeqCst) + cost <= LIMIT);
                std::thread::yield_now();
                running[key].fetch_sub(cost, SeqCst);
            }
        }
    };
    std::thread::scope(|scope| (0..64).for_each(|seed| drop(scope.spawn(move || work(seed)))));
    assert_eq!((all.available(), each.len()), (LIMIT, 0));
}
