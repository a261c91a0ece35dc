//! The command line.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use bpaf::{OptionParser, Parser, construct, long, positional};
use millpond::{Algorithm, Quota};

use crate::cache::{self, NamedPolicy, POLICIES};
use crate::limit::{self, Limits};
use crate::playback::{End, Reading};

pub struct Arguments {
    pub json: bool,
    pub job: Option<Job>,
}

pub enum Job {
    Cache(cache::Options, PathBuf),
    Limit(limit::Options, PathBuf),
}

pub fn parser() -> OptionParser<Arguments> {
    let json = long("json").help("Print one JSON object").switch();
    let job = construct!([cache_job(), limit_job()]).optional();
    construct!(Arguments { json, job }).to_options().descr(
        "Replays traffic through millpond. With no arguments, shows both jobs on generated traffic.",
    )
}

fn cache_job() -> impl Parser<Job> {
    let capacity = list("capacity", "N", "Numbers of entries, with commas", capacity)
        .guard(|all| !all.is_empty(), "--capacity is required");
    let help = "With commas: lru (the default), exact_lru, scan_resistant";
    let policy = list("policy", "NAME", help, policy).map(or_just(POLICIES[0]));
    let threads = value("threads", "N", "How many threads share the cache and the trace")
        .guard(|count| (1..=1024).contains(count), "expected 1 to 1024 threads")
        .fallback(1);
    let help = "Draw the hit ratio by capacity, a curve for each policy";
    let svg = value("svg", "FILE.svg", help).optional();
    let column = value("column", "NAME", "A table's column of keys, if not `key`").optional();
    let options = construct!(cache::Options { capacity, policy, threads, svg, column });
    let file = positional("FILE").help(
        "One key a line, or a table with a header. It may be gzipped, or `-` for standard input",
    );
    construct!(Job::Cache(options, file))
        .to_options()
        .descr("Count a cache's hits on a trace")
        .command("cache")
}

fn limit_job() -> impl Parser<Job> {
    let quota =
        value("limit", "QUOTA", "The quota of each client, such as 7/min or 1000/month").optional();
    let help = "With commas: token_bucket (the default), fixed_window (that for months), \
                first_hit_window, sliding_log, sliding_counter, leaky_bucket";
    let algorithms = list("algorithm", "NAME", help, |name| Ok(name.parse()?));
    let burst = value("burst", "N", "How many tokens a token bucket holds").optional();
    let help = "A rules file to try instead of one limit; needs `--features rules`";
    let rules = value("rules", "RULES.toml", help).optional();
    let limits = construct!(quota, algorithms, burst, rules).parse(limits);
    let top = value("top", "N", "How many of the most denied clients to list").fallback(5);

    let help = "Count the lines that cannot be read, and go on";
    let skip_bad_lines = long("skip-bad-lines").help(help).switch();
    let help = "Which is the client, where a line has a list of addresses";
    let address = value("address", "first|last", help).parse(end).optional();
    let reading = construct!(Reading { skip_bad_lines, address });

    let options = construct!(limit::Options { limits, top, reading });
    let file = positional("FILE").help(
        "An access log (Common or Combined Log Format, JSON lines, W3C extended, HAProxy's, \
         Envoy's, an AWS load balancer's), or a table with the columns `unix_seconds` \
         and `client`. \
         It may be gzipped, or `-` for standard input",
    );
    construct!(Job::Limit(options, file))
        .to_options()
        .descr("Count what a limit for each client lets through, at the log's own times")
        .command("limit")
}

fn value<T: FromStr<Err: Display> + 'static>(
    name: &'static str,
    meta: &'static str,
    help: &'static str,
) -> impl Parser<T> {
    long(name).help(help).argument(meta)
}

/// Values with commas, of an option that may be given any number of times.
fn list<T: 'static>(
    name: &'static str,
    meta: &'static str,
    help: &'static str,
    read: fn(&str) -> Result<T>,
) -> impl Parser<Vec<T>> {
    let items = move |text: String| text.split(',').map(read).collect::<Result<Vec<T>>>();
    value(name, meta, help).parse(items).many().map(|lists| lists.into_iter().flatten().collect())
}

fn or_just<T: Copy>(default: T) -> impl Fn(Vec<T>) -> Vec<T> {
    move |given| if given.is_empty() { vec![default] } else { given }
}

fn capacity(text: &str) -> Result<usize> {
    let text = text.trim();
    ensure!(
        text == "0" || !text.starts_with('0'),
        "commas part capacities: write 10000, not 10,000"
    );
    text.parse().context("expected a whole number of entries")
}

fn policy(text: &str) -> Result<NamedPolicy> {
    let letters = |name: &str| name.replace(['-', '_', ' '], "").to_lowercase();
    (POLICIES.into_iter().find(|(name, _)| letters(name) == letters(text)))
        .context("expected lru, exact_lru or scan_resistant")
}

fn end(text: String) -> Result<End> {
    match &text[..] {
        "first" => Ok(End::First),
        "last" => Ok(End::Last),
        _ => bail!("expected first or last"),
    }
}

fn limits(given: (Option<Quota>, Vec<Algorithm>, Option<u64>, Option<PathBuf>)) -> Result<Limits> {
    match given {
        (Some(quota), algorithms, burst, None) => Ok(Limits::One {
            quota: burst.map_or(quota, |burst| quota.with_burst(burst)),
            algorithms: or_just(None)(algorithms.into_iter().map(Some).collect()),
        }),
        (None, algorithms, None, Some(path)) if algorithms.is_empty() => Ok(Limits::Rules(path)),
        (.., Some(_)) => bail!("--rules cannot be used with --limit, --algorithm or --burst"),
        (.., None) => bail!("--limit or --rules is required"),
    }
}
