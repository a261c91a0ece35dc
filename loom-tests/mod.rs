//! loom models of the shipped code. They reach it through the `sync` shim, never through a copy.

pub(crate) mod epoch;
mod harness;
pub(crate) mod primitives;

mod cache;
mod clock;
mod handover;
mod keyed;
mod limiter;
mod table;
