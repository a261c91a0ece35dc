//! Running users' destructors and listeners, which may panic or call back.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use crate::sync::per_thread;

/// Destructors may nest through this many tables.
const MOST_TABLES: usize = 4;

// This holds the addresses of the tables whose garbage the thread is dropping, innermost last.
per_thread!(static DISPOSING: Cell<[usize; MOST_TABLES]> = const { Cell::new([0; MOST_TABLES]) });

/// Says whether this call may drop the table's garbage. It may not inside one of that table's own
/// destructors, or calls would nest as deep as the garbage is long. The outer call drops what the
/// inner one leaves.
#[inline]
pub(crate) fn may_dispose(table: usize) -> bool {
    let outer = DISPOSING.with(Cell::get);
    outer[0] == 0 && !outer.contains(&table)
}

/// Drops a table's garbage, also while the thread unwinds.
#[inline]
pub(crate) fn dispose<T>(table: usize, garbage: T) {
    struct OuterTables([usize; MOST_TABLES]);
    impl Drop for OuterTables {
        #[inline]
        fn drop(&mut self) {
            DISPOSING.with(|tables| tables.set(self.0));
        }
    }

    let outer = OuterTables(DISPOSING.with(Cell::get));
    let [_, first, second, third] = outer.0;
    DISPOSING.with(|tables| tables.set([first, second, third, table]));
    each_despite_panics([garbage], drop);
}

/// Calls `visit` on every item, then passes on the first panic, if there was one.
#[inline]
pub(crate) fn each_despite_panics<T>(items: impl IntoIterator<Item = T>, mut visit: impl FnMut(T)) {
    let mut first_panic = None;
    for item in items {
        match catch_unwind(AssertUnwindSafe(|| visit(item))) {
            // A second panic during unwinding would abort the process.
            Err(panic) if first_panic.is_some() || std::thread::panicking() => discard(panic),
            Err(panic) => first_panic = Some(panic),
            Ok(()) => {}
        }
    }
    if let Some(panic) = first_panic {
        resume_unwind(panic);
    }
}

/// Drops what is left of a call before it returns. Rust leaks a result that is being returned when a
/// destructor panics.
pub(crate) fn after_dropping<R>(unused: impl Sized, result: R) -> R {
    drop(unused);
    result
}

/// Runs another task's code, whose panic is no concern of this caller. The panic hook reports it.
pub(crate) fn ignoring_panic(run: impl FnOnce()) {
    catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(discard);
}

/// Drops a panic's payload, which may itself panic.
#[cold]
fn discard(panic: Box<dyn Any + Send>) {
    _ = catch_unwind(AssertUnwindSafe(|| drop(panic))).map_err(std::mem::forget);
}
