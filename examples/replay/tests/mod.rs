//! The jobs, run from their arguments as a user would.

mod cache;
mod limit;
mod recorded;

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use clap::Parser;
use flate2::write::GzEncoder;
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::{Arguments, run};

/// `command` is a job and its options, parted by spaces.
fn replay_path(command: &str, file: &Path) -> Result<String> {
    let words = ["replay"].into_iter().chain(command.split(' ')).chain(file.to_str());
    run(&Arguments::try_parse_from(words)?)
}

fn saved(content: impl AsRef<[u8]>) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(content.as_ref()).unwrap();
    file
}

fn json_of_path(command: &str, file: &Path) -> Value {
    serde_json::from_str(&replay_path(&format!("{command} --json"), file).unwrap()).unwrap()
}

fn json(command: &str, content: impl AsRef<[u8]>) -> Value {
    json_of_path(command, saved(content).path())
}

#[track_caller]
fn assert_refused(command: &str, content: impl AsRef<[u8]>, cause: &str) {
    let error = format!("{:#}", replay_path(command, saved(content).path()).unwrap_err());
    assert!(error.contains(cause), "{error:?} lacks {cause:?}");
}

fn gzipped(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// The same text, as editors and other tools save it.
fn resaved(text: &str) -> [Vec<u8>; 8] {
    let (start, end) = text.split_at(text.len() / 2);
    [
        text.replace('\n', "\r\n").into(),
        text.replace('\n', " \n\n").into(),
        text.trim_end().into(),
        format!("\u{feff}{text}").into(),
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        gzipped(text),
        gzipped(&format!("\u{feff}{text}")),
        [gzipped(start), gzipped(end)].concat(),
    ]
}

#[test]
fn with_no_arguments_both_jobs_run() {
    let output = run(&Arguments::parse_from(["replay", "--json"])).unwrap();
    let report: Value = serde_json::from_str(&output).unwrap();
    for (job, passed) in [("cache", "hits"), ("limit", "allowed")] {
        let results = report[job]["results"].as_array().unwrap();
        let some = 1..report[job]["requests"].as_u64().unwrap();
        assert_eq!(results.len(), 6);
        assert!(results.iter().all(|result| some.contains(&result[passed].as_u64().unwrap())));
    }
}
