//! What a job found, for people and for programs.

use std::collections::HashMap;

use serde_json::{Value, json};

pub struct Report {
    pub text: String,
    pub json: Value,
}

/// One object: `totals`, a list of `results`, and the fields of the result if there is just one.
pub fn with_results(mut totals: Value, results: Vec<Value>) -> Value {
    if let [Value::Object(only)] = &results[..] {
        only.iter().for_each(|(name, value)| totals[name] = value.clone());
    }
    totals["results"] = results.into();
    totals
}

pub fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

/// Enough of a user's text to recognise it, quoted, and harmless to a terminal.
pub fn excerpt(text: &str) -> String {
    format!("{:?}", format!("{text:.120}"))
}

/// Aligned columns: the first to the left, the others to the right.
pub fn columns<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let lines: Vec<_> = [header.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        lines.iter().map(|line| line[column].len()).fold(0, usize::max)
    });
    let mut text = String::new();
    for line in &lines {
        text += &format!("{:1$}", line[0], widths[0]);
        text.extend(
            line.iter().zip(widths).skip(1).map(|(cell, width)| format!("  {cell:>width$}")),
        );
        text.push('\n');
    }
    text
}

/// Who was denied, and how often.
#[derive(Default)]
pub struct Denials(HashMap<String, u64>);

impl Denials {
    pub fn add(&mut self, client: String) {
        *self.0.entry(client).or_default() += 1;
    }

    pub fn total(&self) -> u64 {
        self.0.values().sum()
    }

    pub fn clients(&self) -> usize {
        self.0.len()
    }

    fn worst(&self, most: usize) -> impl Iterator<Item = (&String, &u64)> {
        let mut all: Vec<_> = self.0.iter().collect();
        all.sort_unstable_by_key(|&(client, &count)| (std::cmp::Reverse(count), client));
        all.into_iter().take(most)
    }

    /// A paragraph, or nothing if there is no one to list.
    pub fn text(&self, limit: &str, most: usize) -> String {
        if most.min(self.clients()) == 0 {
            return String::new();
        }
        let line = |(client, count): (&String, &u64)| {
            [client.escape_debug().to_string(), count.to_string()]
        };
        format!(
            "\n{}",
            columns([&format!("denied most by {limit}"), "times"], self.worst(most).map(line))
        )
    }

    pub fn json(&self, most: usize) -> Value {
        let worst =
            self.worst(most).map(|(client, count)| json!({ "client": client, "denied": count }));
        json!({ "denied": self.total(), "denied_clients": self.clients(), "most_denied": worst.collect::<Value>() })
    }
}
