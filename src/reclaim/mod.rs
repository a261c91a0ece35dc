//! Frees what other threads may still be reading.
//!
//! Nodes and the index's arrays are under [hazards](hazard), so a stalled thread holds back only
//! what it is looking at, and idle threads cost nothing. Epochs serve what is replaced rarely and
//! holds nothing of the user's, through [`Swap`]. Their collector is private to this crate.

mod arrays;
mod boxes;
mod hazard;
mod swap;
mod unwind;

use std::sync::LazyLock;

pub(crate) use arrays::{Array, Arrays, BRANCH_BITS, KEPT_BYTES};
pub(crate) use boxes::{BoxReclaimer, ProtectedBox};
pub(crate) use hazard::{Hazard, HazardPointer, Hazards, HeldHazard};
pub(crate) use swap::Swap;
pub(crate) use unwind::{
    after_dropping, dispose, each_despite_panics, ignoring_panic, may_dispose,
};

pub(crate) use crate::sync::epoch::Guard;
use crate::sync::epoch::{Collector, LocalHandle};
use crate::sync::{per_process, per_thread};

per_process!(static COLLECTOR: LazyLock<Collector> = LazyLock::new(Collector::new));
per_thread!(static HANDLE: LocalHandle = COLLECTOR.register());

/// Keeps everything that is reachable now from being freed while the guard lives. The first call
/// creates the collector while others wait, so a constructor has to make it.
#[inline]
pub(crate) fn pin() -> Guard {
    HANDLE.try_with(LocalHandle::pin).unwrap_or_else(|_| pin_during_thread_exit())
}

#[cold]
fn pin_during_thread_exit() -> Guard {
    COLLECTOR.register().pin()
}
