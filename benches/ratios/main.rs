//! Prints the table of millpond's speed as ratios to its peers, in Markdown.

mod chart;
mod child;
mod measure;
mod report;
#[path = "../suite/mod.rs"]
mod suite;
mod traces;
mod turns;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;

use measure::{Effort, Measured};
use suite::is_selected;
use suite::row::{Row, Section};

/// Runs millpond beside its peers. Filters take lists with commas, and match parts of names.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench ratios --")]
struct Options {
    /// Only these sections
    #[arg(short, long, value_delimiter = ',')]
    section: Vec<Section>,
    /// Only these rows
    #[arg(short, long, value_delimiter = ',')]
    row: Vec<String>,
    /// Only these peers beside millpond. `millpond` runs it alone, for a profiler
    #[arg(short, long, value_delimiter = ',')]
    contender: Vec<String>,
    /// Thread counts [default: 1, 2, 8, and the powers of two up to every core]
    #[arg(short, long, value_delimiter = ',', value_parser = clap::value_parser!(u16).range(1..))]
    threads: Vec<u16>,
    /// Only the rows, peers and latencies that have a target, and only the summary
    #[arg(long)]
    targets: bool,
    /// No sizes above 10^6, and of the peers and latencies only those that have a target
    #[arg(short, long)]
    quick: bool,
    /// Samples of each contender
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Milliseconds a sample; four times that on large tables, or with more threads than cores
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..))]
    millis: u16,
    /// A folder of cache traces, with their capacities in lru-expected.tsv
    #[arg(long, value_name = "FOLDER")]
    traces: Option<PathBuf>,
    /// Draw the configured rows to docs/ratios.svg
    #[arg(long)]
    chart: bool,
    /// List the rows and their contenders, and run nothing
    #[arg(long)]
    list: bool,
    /// Takes turns for another process: the names of a row and of its contender
    #[arg(long, hide = true, num_args = 2)]
    child: Option<Vec<String>>,
    /// Cargo passes this under `cargo bench`, and not under `cargo test`
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    fn wants(&self, section: Section) -> bool {
        self.section.contains(&section) || self.section.is_empty() && self.row.is_empty()
    }

    fn is_brief(&self) -> bool {
        self.quick || self.targets
    }

    fn rows(&self) -> Vec<Row> {
        let mut rows = suite::rows();
        rows.retain(|row| {
            (self.section.is_empty() || self.section.contains(&row.section))
                && is_selected(&row.name, &self.row)
                && !(self.quick && row.preload > 1_000_000)
                && (!self.targets || row.contenders.iter().any(|peer| peer.target.is_some()))
        });
        for row in &mut rows {
            let mut places = 0..;
            row.contenders.retain(|contender| match places.next() {
                Some(0) => true,
                Some(1) if self.contender.is_empty() => true,
                _ if self.contender.is_empty() => !self.is_brief() || contender.target.is_some(),
                _ => is_selected(contender.name, &self.contender),
            });
        }
        rows
    }

    fn threads(&self, row: &Row) -> Vec<usize> {
        match &self.threads[..] {
            [] => row.thread_counts(),
            chosen => chosen.iter().copied().map(usize::from).collect(),
        }
    }

    fn effort(&self) -> Effort {
        Effort {
            rounds: self.rounds.into(),
            sample_time: Duration::from_millis(self.millis.into()),
            with_latencies: !self.is_brief(),
        }
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some([row, contender]) = options.child.as_deref() {
        let threads = options.threads.first().context("--child needs --threads")?;
        return child::serve(row, contender, (*threads).into(), options.effort().sample_time);
    }
    let rows = options.rows();
    if options.list || !options.bench && cfg!(debug_assertions) {
        rows.iter().for_each(report::list);
        return Ok(());
    }
    let (with_heap, with_traces) = (options.wants(Section::Heap), options.wants(Section::Traces));
    ensure!(!rows.is_empty() || with_heap || with_traces, "no row matches: see --list");
    ensure!(
        options.traces.is_some() || !options.section.contains(&Section::Traces),
        "the traces section needs --traces FOLDER"
    );

    let mut table = Vec::new();
    for row in &rows {
        let measure = |threads| measure::measure(row, threads, options.effort());
        let runs = options.threads(row).into_iter().map(measure).collect::<Result<_>>()?;
        let measured = Measured { row, runs };
        if !options.targets {
            report::details(&measured);
        }
        table.push(measured);
    }
    report::summary(&table);
    if !options.targets {
        report::latencies(&table);
    }
    if with_heap {
        heap(&options)?;
    }
    if let Some(folder) = options.traces.as_ref().filter(|_| with_traces) {
        if !cfg!(all(feature = "caches", feature = "slow-peers")) {
            bail!("the traces section needs the features caches and slow-peers");
        }
        traces::report(&project().join(folder))?;
    }
    let wrong = report::wrong_shares(&table);
    ensure!(wrong.is_empty(), "the wrong share of calls passed in: {}", wrong.join("; "));
    if options.chart {
        let path = project().join("docs/ratios.svg");
        std::fs::write(&path, chart::draw(&table)?).with_context(|| path.display().to_string())?;
    }
    Ok(())
}

fn project() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

/// Runs in a program of its own, because counting allocations would slow the ones timed here.
/// Its peaks are cut short here, as at full length they take two minutes.
fn heap(options: &Options) -> Result<()> {
    let status = Command::new(env!("CARGO"))
        .current_dir(project())
        .args(["bench", "--quiet", "--bench", "heap", "--", "--seconds=3"])
        .args(options.quick.then_some("--quick"))
        .args(options.targets.then_some("--targets"))
        .args(options.contender.iter().map(|name| format!("--contender={name}")))
        .status()
        .context("cannot run cargo")?;
    ensure!(status.success(), "the heap benchmark failed");
    Ok(())
}
