//! The workloads and contenders, and the loop that drives them. Every benchmark mounts this.

#![allow(dead_code, reason = "no one benchmark uses all of it")]

pub mod cache_rows;
pub mod caches;
pub mod configured;
pub mod drive;
pub mod idle;
pub mod keys;
pub mod limiter_rows;
pub mod limiters;
pub mod loading;
pub mod markdown;
pub mod permits;
pub mod references;
pub mod row;
#[cfg(feature = "rules")]
pub mod rules;

/// The entry counts at which time and memory are measured.
pub const SIZES: [u32; 4] = [10_000, 100_000, 1_000_000, 10_000_000];

/// Every workload of the features that are on. What is never called is never compiled.
pub fn rows() -> Vec<row::Row> {
    let mut rows = Vec::new();
    if cfg!(feature = "limiters") {
        rows.extend(limiter_rows::all());
        rows.extend(permits::rows());
    }
    if cfg!(feature = "caches") {
        rows.extend(cache_rows::all());
    }
    #[cfg(feature = "rules")]
    rows.extend(rules::all());
    rows.sort_by_key(|row| row.section);
    rows
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Whether `name` contains one of `wanted`, in any letter case. No filter selects everything.
pub fn is_selected(name: &str, wanted: &[String]) -> bool {
    let name = name.to_lowercase();
    wanted.is_empty() || wanted.iter().any(|part| name.contains(&part.to_lowercase()))
}
