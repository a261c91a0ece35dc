//! Both jobs, on generated traffic that is the same on every run.

use std::io::Cursor;

use anyhow::Result;
use fastrand::Rng;
use millpond::{Algorithm, Quota};
use serde_json::json;

use crate::limit::Limits;
use crate::lines::Lines;
use crate::playback::Reading;
use crate::report::Report;
use crate::{cache, limit};

const START: u64 = 1_800_000_000;

pub fn run() -> Result<Report> {
    let mut rng = Rng::with_seed(1);
    let (capacity, policy) = (vec![1000, 10_000], cache::POLICIES.to_vec());
    let trace = Lines::new("the generated trace", Cursor::new(trace(&mut rng)))?;
    let options = cache::Options { capacity, policy, threads: 1, svg: None, column: None };
    let cache = cache::run(trace, &options)?;
    let log = Lines::new("the generated log", Cursor::new(log(&mut rng)))?;
    let limits = Limits::One {
        quota: Quota::per_minute(20),
        algorithms: Algorithm::ALL.iter().copied().map(Some).collect(),
    };
    let limit = limit::run(log, &limit::Options { limits, top: 0, reading: Reading::default() })?;
    let text = format!(
        "CACHE: popular keys, and now and then a scan\n{}\n\
         LIMITER: an hour of 500 visitors and 3 scrapers\n{}\n\
         To replay your own files: cargo run --release --example replay -- --help\n",
        cache.text, limit.text
    );
    Ok(Report { text, json: json!({ "cache": cache.json, "limit": limit.json }) })
}

fn trace(rng: &mut Rng) -> String {
    let request = |number: u32| match number % 50_000 {
        // A power of a uniform number is close to Zipf's law.
        ..45_000 => format!("page {}\n", 50_000f64.powf(rng.f64()) as u32),
        _ => format!("row {number}\n"),
    };
    (0..300_000).map(request).collect()
}

/// Visitors load a page's files at once and then read. Scrapers ask every second.
fn log(rng: &mut Rng) -> String {
    let mut table = String::from("unix_seconds,client\n");
    for second in START..START + 3600 {
        table += &format!("{second},visitor {}\n", rng.u32(..500)).repeat(rng.usize(1..=12));
        table.extend((1..=3).map(|scraper| format!("{second},scraper {scraper}\n")));
    }
    table
}
