//! Running a model: two calls at once, in every way that its bounds allow.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::Arc;

use loom::thread::{Builder, JoinHandle};

use super::{epoch, sites};

// loom runs all of a model's threads on one real thread.
thread_local! {
    static EXECUTIONS: Cell<usize> = const { Cell::new(0) };
    static SWAPS_SIDES: Cell<bool> = const { Cell::new(false) };
    static IS_RACING: Cell<bool> = const { Cell::new(false) };
    static STALE_LOADS_LEFT: Cell<usize> = const { Cell::new(0) };
}
loom::thread_local!(static SIDE: Cell<Side> = Cell::new(Side::Main));

/// How far a model is explored.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    /// How often a thread that could go on is stopped.
    preemptions: usize,
    /// After this many loads of an old value, a load that follows a write sees it.
    stale_loads: usize,
    has_real_epochs: bool,
}

/// For a few accesses.
pub(super) const DEEP: Bounds = Bounds { preemptions: 3, stale_loads: 3, has_real_epochs: false };
/// For whole operations.
pub(super) const USUAL: Bounds = Bounds { preemptions: 2, stale_loads: 2, ..DEEP };
/// For hundreds of accesses.
pub(super) const SHALLOW: Bounds = Bounds { preemptions: 1, stale_loads: 1, ..DEEP };

impl Bounds {
    /// Memory is then freed while the threads run.
    pub(super) fn with_epochs(self) -> Self {
        Self { has_real_epochs: true, ..self }
    }
}

/// Checks every execution within the bounds, with each side of the [`race`] going first.
/// Setting `MILLPOND_DEEPER` raises both bounds by one.
pub(super) fn model(bounds: Bounds, body: impl Fn() + Send + Sync + 'static) {
    struct Cleanup;
    impl Drop for Cleanup {
        fn drop(&mut self) {
            epoch::abandon();
        }
    }

    let extra = usize::from(std::env::var_os("MILLPOND_DEEPER").is_some());
    let (preemptions, stale_loads) = (bounds.preemptions + extra, bounds.stale_loads + extra);
    let (_cleanup, body) = (Cleanup, Arc::new(body));
    let mut builder = loom::model::Builder::new();
    // A model that hit one of these limits would pass.
    (builder.max_duration, builder.max_permutations) = (None, None);
    (builder.preemption_bound, builder.max_branches) = (Some(preemptions), 100_000);
    for swaps_sides in [false, true] {
        SWAPS_SIDES.set(swaps_sides);
        let body = Arc::clone(&body);
        builder.check(move || {
            EXECUTIONS.set(EXECUTIONS.get() + 1);
            STALE_LOADS_LEFT.set(stale_loads);
            let body = Arc::clone(&body);
            let main = spawn(move || {
                epoch::begin(bounds.has_real_epochs);
                body();
                epoch::end();
            });
            main.join().unwrap();
        });
        let executions = EXECUTIONS.take();
        assert!(executions > 1, "the threads never met");
        println!("{executions} executions");
    }
    sites::print_reached();
}

/// Runs two calls on one value at once.
pub(super) fn race<T, A, B>(
    shared: &T,
    first: impl FnOnce(&T) -> A,
    second: impl FnOnce(&T) -> B,
) -> (A, B) {
    let (mut a, mut b) = (None, None);
    let first: Box<dyn FnOnce()> = Box::new(|| a = Some(first(shared)));
    let second: Box<dyn FnOnce()> = Box::new(|| b = Some(second(shared)));
    if SWAPS_SIDES.get() {
        run_both(second, first)
    } else {
        run_both(first, second)
    }
    a.zip(b).expect("both have run")
}

fn run_both(main: Box<dyn FnOnce() + '_>, spawned: Box<dyn FnOnce() + '_>) {
    // SAFETY: the thread is joined below. If `main` panics, loom never runs it again.
    let spawned: Box<dyn FnOnce()> = unsafe { std::mem::transmute(spawned) };
    IS_RACING.set(true);
    let thread = spawn(|| {
        SIDE.with(|side| side.set(Side::Spawned));
        spawned();
        epoch::leave();
    });
    main();
    thread.join().unwrap();
    IS_RACING.set(false);
}

/// loom's own stacks, the first thread's included, are too small for some calls.
fn spawn(call: impl FnOnce() + 'static) -> JoinHandle<()> {
    struct OnOneThread<F>(F);
    // SAFETY: loom runs all of a model's threads on one real thread.
    unsafe impl<F> Send for OnOneThread<F> {}

    const STACK_WORDS: usize = 1 << 15;
    let call = OnOneThread(call);
    Builder::new().stack_size(STACK_WORDS).spawn(move || { call }.0()).unwrap()
}

#[derive(Clone, Copy)]
pub(super) enum Side {
    Main,
    Spawned,
}

impl Side {
    pub(super) fn index(self) -> usize {
        self as usize
    }

    pub(super) fn other(self) -> Self {
        match self {
            Self::Main => Self::Spawned,
            Self::Spawned => Self::Main,
        }
    }
}

/// The side that is running, during a race.
pub(super) fn side() -> Option<Side> {
    IS_RACING.get().then(|| SIDE.with(Cell::get))
}

pub(super) fn has_stale_loads_left() -> bool {
    STALE_LOADS_LEFT.get() > 0
}

pub(super) fn count_stale_load() {
    STALE_LOADS_LEFT.set(STALE_LOADS_LEFT.get().saturating_sub(1));
}
