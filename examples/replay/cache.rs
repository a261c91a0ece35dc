//! The `cache` job.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use millpond::{Cache, Policy};
use serde_json::json;

use crate::curves;
use crate::lines::{Lines, progress_bar};
use crate::report::{Report, columns, percent, with_results};
use crate::trace::Trace;

pub const POLICIES: [NamedPolicy; 3] = [
    ("lru", Policy::Lru),
    ("exact_lru", Policy::ExactLru),
    ("scan_resistant", Policy::ScanResistant),
];

/// Threads take this many requests at a time, which keeps them near the trace's order.
const TURN: usize = 64;

const UNNAMED_COLUMNS: &str = "the lines have several fields and no header, so each whole line is \
                               a key. To choose a field, add a header that names it `key`";

pub type NamedPolicy = (&'static str, Policy);

pub struct Options {
    pub capacity: Vec<usize>,
    pub policy: Vec<NamedPolicy>,
    pub threads: u16,
    pub svg: Option<PathBuf>,
    pub column: Option<String>,
}

pub struct Score {
    pub policy: &'static str,
    pub capacity: usize,
    pub hits: u64,
}

pub fn run(lines: Lines, options: &Options) -> Result<Report> {
    let trace = Trace::read(lines, options.column.as_deref())?;
    let (requests, distinct) = (trace.requests.len() as u64, trace.distinct());
    let runs = options.capacity.len() * options.policy.len();
    let progress = progress_bar("replaying", Some(requests * runs as u64));
    let mut scores = Vec::new();
    for &capacity in &options.capacity {
        for &(name, policy) in &options.policy {
            let cache = Cache::builder(capacity).policy(policy).build();
            let hits = count_hits(&cache, &trace.requests, options.threads, &progress);
            scores.push(Score { policy: name, capacity, hits });
        }
    }
    if let Some(path) = &options.svg {
        std::fs::write(path, curves::draw(&scores, requests)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }

    let rows = scores.iter().map(|&Score { policy, capacity, hits }| {
        let ratio = format!("{:.2} %", percent(hits, requests));
        [policy.to_owned(), capacity.to_string(), hits.to_string(), ratio]
    });
    let table = columns(["policy", "capacity", "hits", "hit ratio"], rows);
    let results = (scores.iter()).map(
        |score| json!({ "policy": score.policy, "capacity": score.capacity, "hits": score.hits }),
    );
    let warnings = Vec::from_iter(trace.has_unnamed_columns.then_some(UNNAMED_COLUMNS));
    warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    Ok(Report {
        text: format!("{requests} requests for {distinct} distinct keys\n\n{table}"),
        json: with_results(
            json!({ "requests": requests, "distinct": distinct, "warnings": warnings }),
            results.collect(),
        ),
    })
}

/// Gets each key, and inserts it on a miss.
fn count_hits(cache: &Cache<u32, ()>, trace: &[u32], threads: u16, progress: &ProgressBar) -> u64 {
    let turns = AtomicUsize::new(0);
    let work = || {
        let mut hits = 0;
        while let Some(keys) = trace.chunks(TURN).nth(turns.fetch_add(1, Relaxed)) {
            for &key in keys {
                match cache.get(&key) {
                    Some(()) => hits += 1,
                    None => _ = cache.insert(key, ()),
                }
            }
            progress.inc(keys.len() as u64);
        }
        hits
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        workers.into_iter().map(|worker| worker.join().expect("the cache does not panic")).sum()
    })
}
