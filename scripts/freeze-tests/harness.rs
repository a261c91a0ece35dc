//! Freezing a call at each of its steps in turn.

use std::cell::Cell;
use std::panic::resume_unwind;
use std::sync::mpsc::{self, RecvTimeoutError::Timeout};
use std::sync::{Mutex, OnceLock};
use std::thread;
use std::time::Duration;

use crate::sync::{AtomicBool, SeqCst, home, move_home};

/// The others are spinning if they take this many steps, and blocked if they take this long.
const MOST_STEPS: u64 = 10_000_000;
const PATIENCE: Duration = Duration::from_secs(60);

/// The same hashes in every run, so that step n is the same step.
pub(super) type FixedHashes = foldhash::quality::FixedState;

thread_local! {
    static STEPS_LEFT: Cell<Option<u64>> = const { Cell::new(None) };
    static ALARM: Cell<Option<Box<dyn FnOnce()>>> = const { Cell::new(None) };
}

pub(super) fn step() {
    let left = STEPS_LEFT.get();
    STEPS_LEFT.set(left.and_then(|left| left.checked_sub(1)));
    if left == Some(0) {
        ALARM.take().expect("set with the count")();
    }
}

/// Runs `call`, and in the midst of it `alarm`, if it wants more than `steps` steps.
fn with_alarm<R>(steps: u64, alarm: impl FnOnce() + 'static, call: impl FnOnce() -> R) -> R {
    ALARM.set(Some(Box::new(alarm)));
    STEPS_LEFT.set(Some(steps));
    let result = call();
    STEPS_LEFT.set(None);
    ALARM.take();
    result
}

/// How many steps the call takes.
pub(super) fn steps_of<R>(call: impl FnOnce() -> R) -> u64 {
    STEPS_LEFT.set(Some(u64::MAX));
    call();
    u64::MAX - STEPS_LEFT.take().expect("it has not run out")
}

/// Makes this thread use one shard of every cache. The frozen thread uses shard 0.
pub(super) fn make_home(shard: u8) {
    while home() as u8 != shard {
        move_home();
    }
}

/// For each step of `call`, on a new value: freezes it there, runs `others` to their end on another
/// thread, lets it finish, and checks both results.
pub(super) fn at_every_step<T: Send + Sync, A: Send, B: Send>(
    build: impl Fn() -> T + Sync,
    call: impl Fn(&T) -> A + Sync,
    others: impl Fn(&T) -> B + Sync,
    check: impl Fn(&T, A, B),
) {
    at_steps(0.., build, call, others, check);
}

/// The same at some of the steps, in rising order.
pub(super) fn at_steps<T: Send + Sync, A: Send, B: Send>(
    steps: impl Iterator<Item = u64>,
    build: impl Fn() -> T + Sync,
    call: impl Fn(&T) -> A + Sync,
    others: impl Fn(&T) -> B + Sync,
    check: impl Fn(&T, A, B),
) {
    let runs = steps.map_while(|step| freeze(step, PATIENCE, &build, &call, &others));
    let points = runs.map(|(value, frozen, others)| check(&value, frozen, others)).count();
    assert!(points > 1, "the call was never frozen halfway");
    println!("{points} freeze points");
}

/// Gives `None` if `call` ends within `steps`.
fn freeze<T: Send + Sync, A: Send, B: Send>(
    steps: u64,
    patience: Duration,
    build: impl FnOnce() -> T + Send,
    call: impl FnOnce(&T) -> A + Send,
    others: impl FnOnce(&T) -> B + Send,
) -> Option<(T, A, B)> {
    let value = OnceLock::new();
    let ((tell_frozen, frozen), (thaw, thawed)) = (mpsc::channel(), mpsc::channel::<()>());
    let wait = move || {
        tell_frozen.send(()).unwrap();
        assert_ne!(thawed.recv_timeout(patience), Err(Timeout), "the others block at step {steps}");
    };
    // New threads, so that no thread-local state passes from one run to the next.
    let (first, second) = thread::scope(|scope| {
        let first = scope.spawn(|| {
            make_home(0);
            let value = value.get_or_init(build);
            with_alarm(steps, wait, || call(value))
        });
        let second = frozen.recv().ok().map(|()| {
            let spin = move || panic!("the others spin at step {steps}");
            let value = value.wait();
            scope.spawn(move || with_alarm(MOST_STEPS, spin, || others(value))).join()
        });
        drop(thaw);
        (first.join(), second.transpose())
    });
    let (first, second) = first.and_then(|first| Ok((first, second?))).unwrap_or_else(|panic| {
        eprintln!("frozen at step {steps}");
        resume_unwind(panic)
    });
    Some((value.into_inner()?, first, second?))
}

#[test]
#[should_panic = "the others spin at step 1"]
fn a_spin_lock_is_caught() {
    let pass = |is_locked: &AtomicBool| {
        while is_locked.swap(true, SeqCst) {}
        is_locked.store(false, SeqCst);
    };
    at_every_step(AtomicBool::default, pass, pass, |_, (), ()| ());
}

#[test]
#[should_panic = "the others block at step 0"]
fn a_mutex_is_caught() {
    let pass = |flag: &Mutex<AtomicBool>| flag.lock().map(|flag| flag.load(SeqCst)).is_ok();
    freeze(0, Duration::from_millis(10), Mutex::default, pass, pass);
}
