//! Runs a recorded trace through the cache, or an access log through a limiter. With no arguments
//! it does both, on generated traffic. `docs/replay.md` is the manual.

mod cache;
mod curves;
mod demo;
mod limit;
mod lines;
mod log_line;
mod playback;
mod report;
#[cfg(feature = "rules")]
mod rules;
mod table;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use lines::Lines;

/// Replays traffic through millpond. With no arguments, shows both jobs on generated traffic.
#[derive(Parser)]
#[command(name = "replay")]
struct Arguments {
    #[command(subcommand)]
    job: Option<Job>,
    /// Print one JSON object
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Job {
    /// Count a cache's hits on a trace
    Cache {
        /// One key a line. It may be gzipped, or `-` for standard input
        file: PathBuf,
        #[command(flatten)]
        options: cache::Options,
    },
    /// Count what a limit for each client lets through, at the log's own times
    Limit {
        /// An access log (Common or Combined Log Format), or a table with the columns
        /// `unix_seconds` and `client`. It may be gzipped, or `-` for standard input
        file: PathBuf,
        #[command(flatten)]
        options: limit::Options,
    },
}

fn run(arguments: &Arguments) -> Result<String> {
    let report = match &arguments.job {
        None => demo::run()?,
        Some(Job::Cache { file, options }) => cache::run(Lines::open(file)?, options)?,
        Some(Job::Limit { file, options }) => limit::run(Lines::open(file)?, options)?,
    };
    Ok(if arguments.json { format!("{}\n", report.json) } else { report.text })
}

fn main() -> ExitCode {
    match run(&Arguments::parse()).and_then(|text| Ok(io::stdout().write_all(text.as_bytes())?)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
