//! The cache, through its public API.

mod async_loading;
mod basics;
mod callbacks;
mod expiry;
mod loading;
mod model;
mod properties;
mod quality;
mod reclamation;
mod stress;
mod support;
mod weights;
