//! Finishing a batch of user code when some of it panics.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// Calls `visit` on every item, then passes on the first panic, if there was one.
pub(crate) fn each_despite_panics<T>(items: impl IntoIterator<Item = T>, mut visit: impl FnMut(T)) {
    let mut first_panic = None;
    for item in items {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| visit(item))) {
            first_panic.get_or_insert(panic);
        }
    }
    // A second panic during unwinding would abort the process.
    if let Some(panic) = first_panic.filter(|_| !std::thread::panicking()) {
        resume_unwind(panic);
    }
}
