//! Reading the rules, and holding them to what a proxy can tell us.

use anyhow::{Result, bail};
use millpond::rules::RuleSet;
use serde_json::Value;

use crate::options::Options;

/// The fields whose values name parts of a request, and may compare them with secrets.
const REQUEST_FIELDS: [&str; 5] = ["key", "when", "when_any", "unless", "exempt"];

pub struct RulesFile {
    pub rules: RuleSet,
    pub warnings: Vec<String>,
    /// The file's fields, without the values that headers, cookies and queries are compared with.
    pub listing: Value,
}

impl RulesFile {
    pub fn read(options: &Options) -> Result<Self> {
        let rules = RuleSet::from_file(&options.rules)?;
        let (mut listing, path) = (serde_json::to_value(&rules)?, options.rules.display());
        hide_secrets(&mut listing);
        listing["rule"].as_array_mut().into_iter().flatten().for_each(hide_secrets);

        for rule in items(&listing["rule"]) {
            if let Some((field, need)) = unenforceable(rule) {
                bail!(
                    "{path}: rule {}: `{field}` needs {need}, and a proxy never reports the \
                     response. Use the HTTP layer in the application for this rule",
                    rule["name"]
                );
            }
        }
        let own = unmet_needs(&listing, options).map(|warning| format!("{path}: {warning}"));
        let warnings = rules.warnings().iter().map(ToString::to_string).chain(own).collect();
        Ok(Self { rules, warnings, listing })
    }

    pub fn log_warnings(&self) {
        self.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    }
}

/// A field that cannot be enforced here, and what it needs.
fn unenforceable(rule: &Value) -> Option<(&'static str, &'static str)> {
    if !rule["count_status"].is_null() {
        Some(("count_status", "the response's status"))
    } else if !rule["in_flight"].is_null() {
        Some(("in_flight", "to know when the response ends"))
    } else {
        (rule["cost"] == "app").then_some(("cost = \"app\"", "the application's cost"))
    }
}

/// Warnings about what the rules read, and these flags do not supply.
fn unmet_needs(file: &Value, options: &Options) -> impl Iterator<Item = &'static str> {
    let tables = || items(&file["rule"]).iter().chain([file]);
    let reads = |kind: &str| {
        let values = tables().flat_map(|table| REQUEST_FIELDS.map(|field| items(&table[field])));
        values.flatten().filter_map(Value::as_str).any(|text| is_kind(text, kind))
    };
    let reads_tier = reads("tier") || tables().any(|table| !table["tier"].is_null());
    let header = file["forwarding_header"].as_str().unwrap_or_default();
    [
        (
            options.proxy.is_some() && items(&file["trusted_proxies"]).is_empty(),
            "`trusted_proxies` is empty, so every question is refused: list the proxy's address",
        ),
        (
            options.proxy.is_some() && !header.eq_ignore_ascii_case("x-forwarded-for"),
            "clients can forge this `forwarding_header`, unless your proxy replaces it",
        ),
        (
            reads("user") && options.user_header.is_none(),
            "the rules read the user, and no request has one without --user-header",
        ),
        (
            reads_tier && options.tier_header.is_none(),
            "the rules read the tier, and no request has one without --tier-header",
        ),
        (
            reads("app"),
            "no request has an `app:` value here: pass it in a header, and use `header:`",
        ),
    ]
    .into_iter()
    .filter_map(|(applies, warning)| applies.then_some(warning))
}

fn hide_secrets(table: &mut Value) {
    for field in REQUEST_FIELDS {
        let values = match table.get_mut(field) {
            Some(Value::Array(values)) => &mut values[..],
            Some(value) => std::slice::from_mut(value),
            None => continue,
        };
        for value in values {
            if let Some((name, _)) = value.as_str().and_then(|text| text.split_once('='))
                && !is_kind(name, "user")
            {
                *value = format!("{name}=(hidden)").into();
            }
        }
    }
}

/// Whether `text`, such as `user:ann` or `app:team=a`, is about this kind of value.
fn is_kind(text: &str, kind: &str) -> bool {
    text.split([':', '=']).next().is_some_and(|word| word.trim().eq_ignore_ascii_case(kind))
}

/// A field holds nothing, one value or a list.
fn items(field: &Value) -> &[Value] {
    match field {
        Value::Null => &[],
        Value::Array(values) => values,
        value => std::slice::from_ref(value),
    }
}
