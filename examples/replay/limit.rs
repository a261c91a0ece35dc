//! The `limit` job.

use std::path::PathBuf;

use anyhow::Result;
use millpond::{Algorithm, KeyedLimiter, Limiter, ManualClock, Quota};

use crate::lines::Lines;
use crate::playback::{Reading, play};
use crate::report::{Denials, Report, columns, percent, with_results};

pub struct Options {
    pub limits: Limits,
    /// How many of the most denied clients to list.
    pub top: usize,
    pub reading: Reading,
}

pub enum Limits {
    /// An algorithm of `None` is the one that the quota implies.
    One {
        quota: Quota,
        algorithms: Vec<Option<Algorithm>>,
    },
    Rules(PathBuf),
}

struct Trial {
    limiter: KeyedLimiter<String>,
    denials: Denials,
}

pub fn run(lines: Lines, options: &Options) -> Result<Report> {
    match &options.limits {
        Limits::One { quota, algorithms } => one_limit(lines, *quota, algorithms, options),
        #[cfg(feature = "rules")]
        Limits::Rules(path) => crate::rules::run(lines, options.reading, path, options.top),
        #[cfg(not(feature = "rules"))]
        Limits::Rules(path) => anyhow::bail!(
            "{} needs the feature: cargo run --example replay --features rules",
            path.display()
        ),
    }
}

fn one_limit(
    lines: Lines,
    quota: Quota,
    algorithms: &[Option<Algorithm>],
    &Options { top, reading, .. }: &Options,
) -> Result<Report> {
    let build = |clock: ManualClock| -> Result<Vec<Trial>> {
        let trial = |algorithm: &Option<Algorithm>| {
            let mut builder = Limiter::builder(quota).clock(clock.clone());
            if let Some(algorithm) = *algorithm {
                builder = builder.algorithm(algorithm);
            }
            // With no bound on keys, no client ever shares a budget.
            Ok(Trial { limiter: builder.build_keyed(usize::MAX)?, denials: Denials::default() })
        };
        algorithms.iter().map(trial).collect()
    };
    let (trials, playback) = play(lines, reading, build, |trials, entry| {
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
    Ok(Report { text, json: with_results(playback.json(), results.collect()) })
}
