//! Real traces, against results that were worked out independently.
//!
//!     MILLPOND_TRACES=FOLDER cargo test --release --example replay -- --ignored
//!
//! The folder holds the traces and two tab-separated tables, each with a header.
//! `lru-expected.tsv` has file, capacity, requests and hits. `limiter-expected.tsv` has file,
//! algorithm, count, period in seconds, requests and allowed.

use std::path::PathBuf;

use super::json_of_path;
use crate::report::percent;

/// Each row of a table of expected results: the file that it names, and its other cells.
fn expected<const N: usize>(table: &str) -> Vec<(PathBuf, [String; N])> {
    let folder = std::env::var_os("MILLPOND_TRACES").expect("MILLPOND_TRACES names the folder");
    let folder = PathBuf::from(folder);
    let row = |line: &str| {
        let mut cells: Vec<String> = line.split('\t').map(String::from).collect();
        (folder.join(cells.remove(0)), cells.try_into().unwrap())
    };
    let text = std::fs::read_to_string(folder.join(table)).unwrap();
    let rows: Vec<_> = text.lines().skip(1).map(row).collect();
    assert!(!rows.is_empty(), "{table} has no rows");
    rows
}

#[test]
#[ignore = "needs the folder of traces that MILLPOND_TRACES names"]
fn policies_keep_close_to_an_exact_lru() {
    let mut faults = Vec::new();
    for (file, [capacity, requests, hits]) in expected("lru-expected.tsv") {
        let command = format!("cache --capacity {capacity} --policy exact_lru,lru,scan_resistant");
        let report = json_of_path(&command, &file);
        let (requests, hits) = (requests.parse().unwrap(), hits.parse().unwrap());
        assert_eq!(report["requests"], requests);
        for (place, points) in [0.0..=0.0, -0.3..=0.3, -3.0..=100.0].into_iter().enumerate() {
            let result = &report["results"][place];
            let gain =
                percent(result["hits"].as_u64().unwrap(), requests) - percent(hits, requests);
            if !points.contains(&gain) {
                faults.push(format!("{}: {result} is off by {gain:+.3} points", file.display()));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
#[ignore = "needs the folder of traces that MILLPOND_TRACES names"]
fn algorithms_allow_exactly_what_their_definitions_do() {
    for (file, [algorithm, count, period, requests, allowed]) in expected("limiter-expected.tsv") {
        let command = format!("limit --limit {count}/{period}s --algorithm {algorithm}");
        let report = json_of_path(&command, &file);
        let found = ["requests", "allowed"].map(|field| report[field].to_string());
        assert_eq!(found, [requests, allowed], "{command} {}", file.display());
    }
}
