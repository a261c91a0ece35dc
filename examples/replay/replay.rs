//! Runs a recorded trace through the cache, or an access log through a limiter. With no arguments
//! it does both, on generated traffic. `docs/replay.md` is the manual.

mod arguments;
mod cache;
mod curves;
mod demo;
mod entry;
mod formats;
mod limit;
mod lines;
#[cfg(feature = "rules")]
mod missing;
mod playback;
mod reorder;
mod report;
#[cfg(feature = "rules")]
mod rules;
#[cfg(test)]
mod tests;
mod time;
mod trace;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use bpaf::Args;

use arguments::{Arguments, Job};
use lines::Lines;

fn run(arguments: &Arguments) -> Result<String> {
    let report = match &arguments.job {
        None => demo::run()?,
        Some(Job::Cache(options, file)) => cache::run(Lines::open(file)?, options)?,
        Some(Job::Limit(options, file)) => limit::run(Lines::open(file)?, options)?,
    };
    Ok(if arguments.json { format!("{}\n", report.json) } else { report.text })
}

fn main() -> ExitCode {
    let arguments = match arguments::parser().run_inner(Args::current_args()) {
        Ok(arguments) => arguments,
        Err(help_or_error) => {
            help_or_error.print_message(100);
            return ExitCode::from(if help_or_error.exit_code() == 0 { 0 } else { 2 });
        }
    };
    match run(&arguments).and_then(|text| Ok(io::stdout().write_all(text.as_bytes())?)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
