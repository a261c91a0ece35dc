//! crossbeam-epoch, or for the models that are not about reclamation, a grace period that lasts
//! until the model ends. Real epochs multiply the executions by thousands.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};

// loom runs all of a model's threads on one real thread.
thread_local! {
    pub(super) static IS_REAL: Cell<bool> = const { Cell::new(false) };
    static DEFERRED: RefCell<Vec<Box<dyn FnOnce()>>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn end_grace() {
    while let Some(deferred) = DEFERRED.with_borrow_mut(Vec::pop) {
        deferred();
    }
}

/// After a failure, loom's objects must not be touched.
pub(super) fn forget_deferred() {
    std::mem::forget(DEFERRED.take());
}

pub(crate) struct Collector(Option<crossbeam_epoch::Collector>);
pub(crate) struct LocalHandle(Option<crossbeam_epoch::LocalHandle>);
pub(crate) struct Guard(Option<crossbeam_epoch::Guard>);

impl Collector {
    pub(crate) fn new() -> Self {
        Self(IS_REAL.get().then(crossbeam_epoch::Collector::new))
    }

    pub(crate) fn register(&self) -> LocalHandle {
        LocalHandle(self.0.as_ref().map(crossbeam_epoch::Collector::register))
    }
}

impl LocalHandle {
    pub(crate) fn pin(&self) -> Guard {
        Guard(self.0.as_ref().map(crossbeam_epoch::LocalHandle::pin))
    }
}

impl Guard {
    pub(crate) fn defer<R>(&self, call: impl FnOnce() -> R + Send + 'static) {
        // SAFETY: the call is `Send` and `'static`.
        unsafe { self.defer_unchecked(call) };
    }

    /// # Safety
    /// As for crossbeam's.
    pub(crate) unsafe fn defer_unchecked<R>(&self, call: impl FnOnce() -> R + 'static) {
        match &self.0 {
            // SAFETY: passed on to the caller.
            Some(guard) => unsafe { guard.defer_unchecked(call) },
            None => DEFERRED.with_borrow_mut(|deferred| deferred.push(Box::new(|| drop(call())))),
        }
    }

    pub(crate) fn flush(&self) {
        if let Some(guard) = &self.0 {
            guard.flush();
        }
    }
}
