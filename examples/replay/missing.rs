//! What the rules read of a request, and a log does not give.

use anyhow::Result;
use millpond::rules::RuleSet;
use serde_json::Value;

use crate::entry::Entry;

struct Field {
    name: &'static str,
    is_missing: fn(&Entry) -> bool,
    effect: &'static str,
}

const FIELDS: [Field; 5] = [
    Field {
        name: "method",
        is_missing: |it| !is_method(it.method),
        effect: "rules with a method cannot match",
    },
    Field {
        name: "path",
        is_missing: |it| !(it.target.starts_with(['/', '*']) || it.target.contains("://")),
        effect: "rules with a path cannot match",
    },
    Field {
        name: "status",
        is_missing: |it| it.status.is_none(),
        effect: "`count_status` counts them all",
    },
    Field { name: "user", is_missing: |it| it.user.is_empty(), effect: "their address stands in" },
    Field {
        name: "tier",
        is_missing: |it| it.tier.is_empty(),
        effect: "they get `default_tier`, if there is one",
    },
];

fn is_method(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-')
}

pub struct Missing {
    /// The fields that the rules read, and how many requests lacked each, or had nonsense there.
    counts: Vec<(Field, u64)>,
    /// What the rules read that no log gives, such as `header:x-api-key`.
    never_logged: Vec<String>,
}

impl Missing {
    pub fn for_rules(rules: &RuleSet) -> Result<Self> {
        let mut read = parts_read(&serde_json::to_value(rules)?);
        let is_read = |field: &Field| read.iter().any(|part| part == field.name);
        let counts = FIELDS.into_iter().filter(is_read).map(|field| (field, 0)).collect();
        read.retain(|part| ["header:", "cookie:", "app:"].iter().any(|it| part.starts_with(it)));
        read.sort();
        read.dedup();
        Ok(Self { counts, never_logged: read })
    }

    pub fn count(&mut self, entry: &Entry) {
        for (field, count) in &mut self.counts {
            *count += u64::from((field.is_missing)(entry));
        }
    }

    /// What is missing in every request.
    pub fn in_all(&self, requests: u64) -> Vec<&str> {
        let fields = self.counts.iter().filter(|(_, count)| *count == requests);
        let never_logged = self.never_logged.iter().map(String::as_str);
        fields.map(|(field, _)| field.name).chain(never_logged).collect()
    }

    /// Lines for the report, or nothing if the log gave all that the rules read.
    pub fn note(&self, requests: u64) -> String {
        let fields = self.lacking().map(|(Field { name, effect, .. }, count)| {
            format!("`{name}` is missing in {count} of {requests} requests, so {effect}\n")
        });
        let line = |part| format!("`{part}` is missing in every request, as it is not replayed\n");
        fields.chain(self.never_logged.iter().map(line)).collect()
    }

    pub fn json(&self) -> Value {
        self.lacking().map(|(field, count)| (field.name, *count)).collect()
    }

    fn lacking(&self) -> impl Iterator<Item = &(Field, u64)> {
        self.counts.iter().filter(|(_, count)| *count > 0)
    }
}

/// Every part of a request that a file names, without the values that it compares them with.
fn parts_read(file: &Value) -> Vec<String> {
    let mut parts = vec!["method".to_owned(), "path".to_owned()];
    for table in file["rule"].as_array().into_iter().flatten().chain([file]) {
        let implied = [
            ("status", !table["count_status"].is_null()),
            ("tier", !table["tier"].is_null()),
            ("app:cost", table["cost"] == "app"),
        ];
        parts.extend(implied.iter().filter(|(_, is_read)| *is_read).map(|it| it.0.to_owned()));
        for field in ["key", "when", "when_any", "unless", "exempt"] {
            let one = std::slice::from_ref(&table[field]);
            let values = table[field].as_array().map_or(one, Vec::as_slice);
            parts.extend(values.iter().filter_map(Value::as_str).map(without_value));
        }
    }
    parts
}

fn without_value(text: &str) -> String {
    let name = text.split('=').next().unwrap_or(text).trim().to_lowercase();
    let kind = ["user", "tier"].into_iter().find(|kind| name.starts_with(kind));
    kind.map_or(name, String::from)
}
