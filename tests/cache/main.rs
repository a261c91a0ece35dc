//! The cache, through its public API.

mod async_loading;
mod basics;
mod batches;
mod callbacks;
mod compute;
mod expiry;
mod leaks;
mod lifetimes;
mod loading;
mod model;
mod phases;
mod properties;
mod quality;
mod reclamation;
mod references;
mod refresh;
#[cfg(feature = "serde")]
mod snapshots;
mod statistics;
mod stress;
mod support;
mod task;
mod walking;
mod weights;
