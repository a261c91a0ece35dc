//! Frees what other threads may still be reading.
//!
//! Nodes and the index's arrays are under [hazards](hazard), so a stalled thread holds back only
//! what it is looking at, and idle threads cost nothing. Epochs serve what is replaced rarely and
//! holds nothing of the user's, through [`Swap`].

mod arrays;
mod boxes;
mod hazard;
mod swap;
mod unwind;

pub(crate) use arrays::{Array, Arrays, BRANCH_BITS, KEPT_BYTES};
pub(crate) use boxes::{BoxReclaimer, ProtectedBox};
pub(crate) use hazard::{Hazard, HazardPointer, Hazards, HeldHazard};
pub(crate) use swap::Swap;
#[cfg(millpond_loom)]
pub(crate) use swap::pin;
pub(crate) use unwind::{
    after_dropping, dispose, each_despite_panics, ignoring_panic, may_dispose,
};
