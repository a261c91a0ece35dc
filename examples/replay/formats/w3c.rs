//! The W3C Extended Log File Format, as IIS and CloudFront write it.

use anyhow::{Context, Result, ensure};

use crate::entry::{Entry, status, without_dash};
use crate::report::excerpt;
use crate::time;

/// The first three are required.
const FIELDS: [&str; 8] = [
    "date",
    "time",
    "c-ip",
    "cs-username",
    "cs-method",
    "cs-uri-stem",
    "cs-uri-query",
    "sc-status",
];

pub struct W3c {
    width: usize,
    /// Where each of [`FIELDS`] is.
    places: [Option<usize>; 8],
    /// The last line's path and query, joined.
    target: String,
}

impl W3c {
    /// `None` if the line is not a `#Fields:` directive.
    pub fn from_directive(line: &str) -> Result<Option<Self>> {
        let Some(names) = line.trim_start().strip_prefix("#Fields:") else { return Ok(None) };
        let names: Vec<&str> = names.split_ascii_whitespace().collect();
        let places =
            FIELDS.map(|field| names.iter().position(|name| name.eq_ignore_ascii_case(field)));
        for (field, place) in FIELDS.iter().zip(places).take(3) {
            ensure!(place.is_some(), "`#Fields:` lacks `{field}`");
        }
        Ok(Some(Self { width: names.len(), places, target: String::new() }))
    }

    pub fn parse<'a>(&'a mut self, line: &'a str) -> Result<Entry<'a>> {
        let line = line.trim_ascii();
        let cells: Vec<&str> = match line.contains('\t') {
            true => line.split('\t').collect(),
            false => line.split_ascii_whitespace().collect(),
        };
        let (count, width) = (cells.len(), self.width);
        ensure!(count == width, "it has {count} fields, and `#Fields:` has {width}");
        let [date, time, client, user, method, path, query, code] =
            self.places.map(|place| place.map_or("", |place| without_dash(cells[place])));
        let time = format!("{date} {time}");
        let time = time::iso_8601(&time).with_context(|| {
            format!("its time is {}: expected one such as 1995-08-01 06:00:00", excerpt(&time))
        })?;
        ensure!(!client.is_empty(), "`c-ip` is empty");
        self.target = [path, if query.is_empty() { "" } else { "?" }, query].concat();
        let (target, status) = (&self.target, status(code));
        Ok(Entry { time, client, user, method, target, status, tier: "" })
    }
}
