//! The jobs, run from their arguments as a user would.

mod cache;
mod formats;
mod limit;
mod recorded;

use std::io::Write;
use std::path::Path;

use anyhow::{Result, anyhow};
use flate2::write::GzEncoder;
use serde_json::Value;
use temp_file::TempFile;

use crate::{arguments, run};

/// `command` is a job and its options, parted by spaces. A `~` is a space within a word.
fn replay_path(command: &str, file: &Path) -> Result<String> {
    let words: Vec<String> = command.split(' ').map(|word| word.replace('~', " ")).collect();
    replay(&words.iter().map(String::as_str).chain(file.to_str()).collect::<Vec<_>>())
}

fn replay(words: &[&str]) -> Result<String> {
    let parsed = arguments::parser().run_inner(words);
    run(&parsed.map_err(|failure| anyhow!(failure.unwrap_stderr()))?)
}

fn saved(content: impl AsRef<[u8]>) -> TempFile {
    temp_file::with_contents(content.as_ref())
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
fn options_may_stand_anywhere_and_mistakes_are_named() {
    arguments::parser().check_invariants(false);
    let file = saved("a\na\n");
    let path = file.path().to_str().unwrap();
    let expected = replay(&["cache", path, "--capacity", "1,2", "--json"]).unwrap();
    let words = ["--json", "cache", "--capacity=1", path, "--capacity", "2"];
    assert_eq!(replay(&words).unwrap(), expected);
    for (command, cause) in [
        ("cache", "--capacity is required"),
        ("cache --capacity 1 --threads 0", "1 to 1024"),
        ("limit", "--limit or --rules is required"),
        ("limit --limit 1/fortnight", "fortnight"),
        ("limit --limit 1/s --algorithm best", "token_bucket"),
        ("limit --limit 1/s --address middle", "first or last"),
        ("limit --rules a.toml --burst 2", "cannot be used with"),
    ] {
        assert_refused(command, "a\n", cause);
    }
}

#[test]
fn with_no_arguments_both_jobs_run() {
    let output = replay(&["--json"]).unwrap();
    let report: Value = serde_json::from_str(&output).unwrap();
    for (job, passed) in [("cache", "hits"), ("limit", "allowed")] {
        let results = report[job]["results"].as_array().unwrap();
        let some = 1..report[job]["requests"].as_u64().unwrap();
        assert_eq!(results.len(), 6);
        assert!(results.iter().all(|result| some.contains(&result[passed].as_u64().unwrap())));
    }
}
