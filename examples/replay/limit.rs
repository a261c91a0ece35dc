//! The `limit` job.

use std::path::PathBuf;

use anyhow::{Result, bail};
use millpond::{Algorithm, KeyedLimiter, Limiter, ManualClock, Quota};
use serde_json::json;

use crate::lines::Lines;
use crate::playback::play;
use crate::report::{Denials, Report, columns, percent, with_results};

#[derive(clap::Args)]
pub struct Options {
    /// The quota of each client, such as 7/min
    #[arg(long, value_name = "QUOTA", required_unless_present = "rules")]
    pub limit: Option<Quota>,
    /// One or more, with commas: token_bucket, fixed_window, first_hit_window, sliding_log,
    /// sliding_counter, leaky_bucket
    #[arg(long, value_name = "NAME", value_delimiter = ',', default_value = "token_bucket")]
    pub algorithm: Vec<Algorithm>,
    /// How many tokens a token bucket holds [default: the quota's count]
    #[arg(long, value_name = "N")]
    pub burst: Option<u64>,
    /// A rules file to try instead of one limit; needs `--features rules`
    #[arg(long, value_name = "RULES.toml", conflicts_with_all = ["limit", "algorithm", "burst"])]
    pub rules: Option<PathBuf>,
    /// How many of the most denied clients to list
    #[arg(long, value_name = "N", default_value_t = 5)]
    pub top: usize,
}

struct Trial {
    limiter: KeyedLimiter<String>,
    denials: Denials,
}

pub fn run(lines: Lines, options: &Options) -> Result<Report> {
    match (options.limit, &options.rules) {
        (Some(quota), _) => {
            let quota = options.burst.map_or(quota, |burst| quota.with_burst(burst));
            one_limit(lines, quota, &options.algorithm, options.top)
        }
        #[cfg(feature = "rules")]
        (None, Some(path)) => crate::rules::run(lines, path, options.top),
        _ => bail!("--rules needs the feature: cargo run --example replay --features rules"),
    }
}

pub fn one_limit(
    lines: Lines,
    quota: Quota,
    algorithms: &[Algorithm],
    top: usize,
) -> Result<Report> {
    let build = |clock: ManualClock| -> Result<Vec<Trial>> {
        let trial = |&algorithm| {
            let builder = Limiter::builder(quota).algorithm(algorithm).clock(clock.clone());
            // With no bound on keys, no client ever shares a budget.
            Ok(Trial { limiter: builder.build_keyed(usize::MAX)?, denials: Denials::default() })
        };
        algorithms.iter().map(trial).collect()
    };
    let (trials, playback) = play(lines, build, |trials, entry| {
        for Trial { limiter, denials } in trials {
            if !limiter.try_acquire(entry.client).is_allowed() {
                denials.add(entry.client.to_owned());
            }
        }
        Ok(())
    })?;

    let requests = playback.requests;
    let named =
        || trials.iter().map(|trial| (trial.limiter.algorithm().to_string(), &trial.denials));
    let rows = named().map(|(name, denials)| {
        let allowed = requests - denials.total();
        let share = format!("{:.2} %", percent(allowed, requests));
        [
            name,
            allowed.to_string(),
            share,
            denials.total().to_string(),
            denials.clients().to_string(),
        ]
    });
    let mut text =
        format!("{requests} requests, limited to {quota} for each client\n{}\n", playback.note());
    text += &columns(["algorithm", "allowed", "share", "denied", "clients denied"], rows);
    text.extend(named().map(|(name, denials)| denials.text(&name, top)));

    let results = named().map(|(name, denials)| {
        let mut result = denials.json(top);
        result["algorithm"] = name.into();
        result["allowed"] = (requests - denials.total()).into();
        result
    });
    let totals = json!({ "requests": requests, "out_of_order": playback.late });
    Ok(Report { text, json: with_results(totals, results.collect()) })
}
