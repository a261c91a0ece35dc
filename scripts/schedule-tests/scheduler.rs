//! Runs real threads one at a time, and lets a seed choose who runs next.
//!
//! A step is one atomic access. A thread runs for a random number of steps and then hands over. Now
//! and then it is also held back for many turns, as most faults need one thread to stall halfway
//! while others finish whole calls.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;

use fastrand::Rng;

use crate::sync::{AtomicU64, SeqCst, home, move_home};

const MOST_THREADS: usize = 5;
/// Threads that take this many steps in all are spinning.
const MOST_STEPS: u64 = 300_000;

/// The same hashes in every run, so that a seed means one schedule.
pub(super) type FixedHashes = foldhash::quality::FixedState;

/// Runs `test` once for each of the first `schedules` seeds. `MILLPOND_SEED` picks one seed instead,
/// and `MILLPOND_SOAK` multiplies their number.
pub(super) fn explore(schedules: u64, test: impl Fn(&mut Rng) + Sync) {
    let setting = |name| Some(std::env::var(name).ok()?.parse::<u64>().expect(name));
    let seeds = match setting("MILLPOND_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..schedules * setting("MILLPOND_SOAK").unwrap_or(1),
    };
    for seed in seeds.clone() {
        // The seed comes first, as the sanitizer ends the process without unwinding.
        println!("seed {seed}");
        // On a new thread, no thread-local state passes from one seed to the next.
        let run = || {
            make_home(0);
            test(&mut Rng::with_seed(seed));
        };
        thread::scope(|scope| scope.spawn(run).join()).unwrap_or_else(|panic| resume_unwind(panic));
    }
    println!("{} schedules", seeds.count());
}

/// Runs `program` on three to five threads in one random schedule, and gives their results. Each
/// gets its number and random numbers of its own.
///
/// It panics if the threads spin, or if all that are left are parked. A program must not hold a
/// lock across a call into the crate, since the next thread to run could block on it.
pub(super) fn race<R: Send>(
    random: &mut Rng,
    program: impl Fn(usize, &mut Rng) -> R + Sync,
) -> Vec<R> {
    let threads = random.usize(3..=MOST_THREADS);
    let scheduler = Scheduler::new(threads, random.fork());
    let results: Vec<_> = thread::scope(|scope| {
        let spawn = |number| {
            let me = Runner { scheduler: Arc::clone(&scheduler), number };
            let (program, mut random) = (&program, random.fork());
            scope.spawn(move || me.run(|| program(number, &mut random)))
        };
        let handles: Vec<_> = (0..threads).map(spawn).collect();
        scheduler.hand_over(&mut scheduler.state());
        handles.into_iter().map(|handle| handle.join().and_then(|result| result)).collect()
    });
    results.into_iter().map(|result| result.unwrap_or_else(|panic| resume_unwind(panic))).collect()
}

/// Within a race, a number that grows with each call. It dates the events of a history.
pub(super) fn moment() -> u64 {
    let me = Runner::current().expect("only a race has moments");
    let mut state = me.scheduler.state();
    state.moments += 1;
    state.moments
}

thread_local! {
    static RUNNER: RefCell<Option<Runner>> = const { RefCell::new(None) };
    static STEPS_LEFT: Cell<Option<u64>> = const { Cell::new(None) };
    static LOADS_ARE_STEPS: Cell<bool> = const { Cell::new(false) };
    static LOADS: Cell<u32> = const { Cell::new(0) };
}

/// Most races are between a check and a write, but most accesses are loads. So half of the turns
/// count only one load in 64, which is enough to end a spin.
pub(super) fn load_is_a_step() -> bool {
    LOADS.set(LOADS.get().wrapping_add(1));
    LOADS_ARE_STEPS.get() || LOADS.get().is_multiple_of(64)
}

/// A point at which another thread may run.
pub(super) fn step() {
    if STEPS_LEFT.get() == Some(0) {
        Runner::current().expect("it has steps").give_way();
    }
    STEPS_LEFT.set(STEPS_LEFT.get().map(|left| left - 1));
}

fn make_home(shard: u8) {
    while home() as u8 != shard {
        move_home();
    }
}

struct Scheduler {
    state: Mutex<State>,
    /// Each thread waits on its own.
    turns: [Condvar; MOST_THREADS],
}

struct State {
    random: Rng,
    threads: Vec<Status>,
    running: Option<usize>,
    /// A turn has at most two to this power of steps.
    longest_turn: u32,
    steps: u64,
    moments: u64,
    is_deadlocked: bool,
}

#[derive(Clone, Copy, Default)]
struct Status {
    /// The turns that others get before this thread has a chance.
    held_for: u32,
    is_parked: bool,
    is_unparked: bool,
    is_done: bool,
}

impl Scheduler {
    fn new(threads: usize, mut random: Rng) -> Arc<Self> {
        let state = State {
            longest_turn: random.u32(3..=8),
            random,
            threads: vec![Status::default(); threads],
            running: None,
            steps: 0,
            moments: 0,
            is_deadlocked: false,
        };
        Arc::new(Self { state: Mutex::new(state), turns: Default::default() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics under the lock")
    }

    /// Chooses the next thread to run. Once all are done, it lets them exit.
    fn hand_over(&self, state: &mut State) {
        let State { threads, random, running, is_deadlocked, .. } = state;
        *is_deadlocked |= threads.iter().all(|it| it.is_done || it.is_parked);
        let can_run = |it: &Status| !it.is_done && (!it.is_parked || *is_deadlocked);
        let least = threads.iter().filter(|it| can_run(it)).map(|it| it.held_for).min();
        let is_next = |&it: &usize| can_run(&threads[it]) && Some(threads[it].held_for) == least;
        *running = random.choice(Vec::from_iter((0..threads.len()).filter(is_next)));
        threads.iter_mut().for_each(|it| it.held_for = it.held_for.saturating_sub(1));
        match *running {
            Some(next) => self.turns[next].notify_one(),
            None => self.turns.iter().for_each(Condvar::notify_one),
        }
    }
}

/// One thread of a race.
#[derive(Clone)]
pub(super) struct Runner {
    scheduler: Arc<Scheduler>,
    number: usize,
}

impl Runner {
    pub(super) fn current() -> Option<Self> {
        RUNNER.with_borrow(Clone::clone)
    }

    pub(super) fn park(&self) {
        let mut state = self.scheduler.state();
        let status = &mut state.threads[self.number];
        status.is_parked = !status.is_unparked;
        self.scheduler.hand_over(&mut state);
        let mut state = self.wait_for_turn(state);
        let status = std::mem::take(&mut state.threads[self.number]);
        drop(state);
        assert!(status.is_unparked, "a wake-up was lost: every thread that is left is parked");
    }

    pub(super) fn unpark(&self) {
        let status = &mut self.scheduler.state().threads[self.number];
        (status.is_parked, status.is_unparked) = (false, true);
    }

    fn run<R>(self, program: impl FnOnce() -> R) -> thread::Result<R> {
        make_home(self.number as u8);
        RUNNER.set(Some(self.clone()));
        drop(self.wait_for_turn(self.scheduler.state()));
        let result = catch_unwind(AssertUnwindSafe(program));
        STEPS_LEFT.set(None);
        let mut state = self.scheduler.state();
        state.threads[self.number].is_done = true;
        self.scheduler.hand_over(&mut state);
        // Its thread-locals' destructors would otherwise run beside the others, outside the schedule.
        drop(self.scheduler.turns[self.number].wait_while(state, |it| it.running.is_some()));
        result
    }

    fn give_way(&self) {
        let mut state = self.scheduler.state();
        if state.random.u32(..4) == 0 {
            state.threads[self.number].held_for = 1 << state.random.u32(1..=7);
        }
        self.scheduler.hand_over(&mut state);
        let steps = self.wait_for_turn(state).steps;
        assert!(steps < MOST_STEPS || thread::panicking(), "the threads spin");
    }

    fn wait_for_turn<'a>(&self, state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
        let turn = &self.scheduler.turns[self.number];
        let mut state = turn.wait_while(state, |it| it.running != Some(self.number)).unwrap();
        let State { random, longest_turn, steps, .. } = &mut *state;
        let most = 1 << random.u32(1..=*longest_turn);
        let length = random.u64(1..=most);
        *steps += length;
        STEPS_LEFT.set(Some(length));
        LOADS_ARE_STEPS.set(random.bool());
        state
    }
}

#[test]
fn a_seed_gives_one_schedule_and_other_seeds_give_others() {
    let order = |seed| {
        let counter = AtomicU64::new(0);
        let count = |_| (counter.fetch_add(1, SeqCst), moment());
        race(&mut Rng::with_seed(seed), |_, _| Vec::from_iter((0..200).map(count)))
    };
    assert!((0..20).all(|seed| order(seed) == order(seed) && order(seed) != order(seed + 1)));
}

#[test]
#[should_panic = "three threads overlapped"]
fn a_race_that_needs_three_threads_is_found() {
    explore(100, |random| {
        let inside = AtomicU64::new(0);
        race(random, |_, _| {
            for _ in 0..10 {
                assert!(inside.fetch_add(1, SeqCst) < 2, "three threads overlapped");
                inside.fetch_sub(1, SeqCst);
            }
        });
    });
}

#[test]
#[should_panic = "a wake-up was lost"]
fn a_lost_wake_up_is_found() {
    race(&mut Rng::with_seed(0), |_, _| super::thread::block_on(std::future::pending::<()>()));
}

#[test]
#[should_panic = "the threads spin"]
fn an_endless_spin_is_found() {
    let never = AtomicU64::new(0);
    race(&mut Rng::with_seed(0), |number, _| while number == 0 && never.load(SeqCst) == 0 {});
}
