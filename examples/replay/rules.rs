//! The `limit --rules` job.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use millpond::rules::{Request, RuleLimiter, RuleSet, RuleStats};
use serde_json::Value;

use crate::entry::Entry;
use crate::lines::Lines;
use crate::missing::Missing;
use crate::playback::{Reading, play};
use crate::report::{Denials, Report, columns, percent};

#[derive(Default)]
struct Tally {
    matched: u64,
    denials: Denials,
}

pub fn run(lines: Lines, reading: Reading, path: &Path, top: usize) -> Result<Report> {
    let rules = RuleSet::from_file(path)?;
    let warnings: Vec<String> = rules.warnings().iter().map(ToString::to_string).collect();
    // At once, as a long log takes a while.
    warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    let (mut allowed, mut tallies) = (0, HashMap::<String, Tally>::new());
    let mut missing = Missing::for_rules(&rules)?;
    let build = |clock| Ok(RuleLimiter::with_clock(rules.clone(), clock)?);
    let (limiter, playback) = play(lines, reading, build, |limiter, entry| {
        missing.count(entry);
        let verdict = limiter.check(&request(entry))?;
        allowed += u64::from(verdict.is_allowed());
        for outcome in verdict.outcomes() {
            let tally = tallies.entry(outcome.rule().to_owned()).or_default();
            tally.matched += 1;
            if !outcome.decision().is_allowed() {
                tally.denials.add(outcome.client().to_string());
            }
        }
        if let Some(status) = entry.status {
            verdict.finish(status);
        }
        Ok(())
    })?;
    let with_tally = |rule: RuleStats| (tallies.remove(rule.name()).unwrap_or_default(), rule);
    let results: Vec<_> = limiter.stats().into_iter().map(with_tally).collect();

    let (requests, share) = (playback.requests, percent(allowed, playback.requests));
    let mut text =
        format!("{requests} requests, {allowed} allowed ({share:.2} %)\n{}", playback.note());
    text += &missing.note(requests);
    let rows = results.iter().map(|(Tally { matched, denials }, rule)| {
        let name = format!("{}{}", rule.name(), if rule.is_shadow() { " (shadow)" } else { "" });
        [name, matched.to_string(), denials.total().to_string(), denials.clients().to_string()]
    });
    text += &format!("\n{}", columns(["rule", "matched", "denied", "clients denied"], rows));
    text.extend(results.iter().map(|(tally, rule)| tally.denials.text(rule.name(), top)));

    let each = results.iter().map(|(tally, rule)| {
        let mut result = tally.denials.json(top);
        result["name"] = rule.name().into();
        result["shadow"] = rule.is_shadow().into();
        result["matched"] = tally.matched.into();
        result
    });
    let mut json = playback.json();
    json["allowed"] = allowed.into();
    json["missing_columns"] = missing.in_all(requests).into();
    json["missing"] = missing.json();
    json["warnings"] = warnings.into();
    json["rules"] = each.collect::<Value>();
    Ok(Report { text, json })
}

fn request<'a>(entry: &Entry<'a>) -> Request<'a> {
    let mut request = Request::new(entry.method, entry.target).peer_name(entry.client);
    if !entry.user.is_empty() {
        request = request.user(entry.user);
    }
    if !entry.tier.is_empty() {
        request = request.tier(entry.tier);
    }
    request
}
