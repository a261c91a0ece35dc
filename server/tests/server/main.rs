//! The program, as a process on loopback. `.ci/run redis proxies` runs the ignored tests.

mod admin;
mod client;
mod process;
mod proxies;
mod questions;
mod redis;
mod reloading;
mod service;
