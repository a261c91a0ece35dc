//! Requests as the rows of a table with a header.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::fields::{DELIMITERS, Fields};
use crate::entry::{Entry, status, without_dash};
use crate::report::excerpt;
use crate::time;

/// The columns beside the time. The first is required.
const COLUMNS: [&str; 6] = ["client", "user", "tier", "status", "method", "path"];

/// The first of these that a table has gives its times.
const TIME_COLUMNS: [TimeColumn; 4] = [
    TimeColumn {
        name: "unix_seconds",
        read: |text| time::seconds(text).or_else(|| time::iso_8601(text)),
    },
    TimeColumn { name: "unix_millis", read: time::milliseconds },
    TimeColumn { name: "timestamp", read: time::any },
    TimeColumn { name: "time", read: time::any },
];

struct TimeColumn {
    name: &'static str,
    read: fn(&str) -> Option<Duration>,
}

pub struct Table {
    fields: Fields,
    width: usize,
    time: (TimeColumn, usize),
    /// Where each of [`COLUMNS`] is.
    places: [Option<usize>; 6],
}

impl Table {
    /// `None` if the line is not a header with the required columns.
    pub fn from_header(line: &str) -> Result<Option<Self>> {
        for delimiter in DELIMITERS {
            let mut fields = Fields::new(delimiter);
            let names = fields.names(line.as_bytes())?;
            let place = |column: &str| names.iter().position(|name| name == column);
            let time = (TIME_COLUMNS.into_iter())
                .find_map(|column| place(column.name).map(|place| (column, place)));
            let places = COLUMNS.map(place);
            if let (Some(time), [Some(_), ..]) = (time, places) {
                for column in COLUMNS.into_iter().chain([time.0.name]) {
                    let count = names.iter().filter(|name| *name == column).count();
                    ensure!(count <= 1, "the header has {count} columns named `{column}`");
                }
                return Ok(Some(Self { fields, width: names.len(), time, places }));
            }
        }
        Ok(None)
    }

    /// `None` for a comment or a row of empty cells.
    pub fn parse(&mut self, line: &str) -> Result<Option<Entry<'_>>> {
        let Some(row) = self.fields.row(line.as_bytes(), self.width)? else { return Ok(None) };
        let cell = |place| str::from_utf8(row.get(place)?).ok();
        let [client, user, tier, code, method, target] =
            self.places.map(|place| place.and_then(cell).unwrap_or_default());
        let (TimeColumn { name, read }, place) = self.time;
        let time = cell(place).unwrap_or_default();
        let time = read(time).with_context(|| {
            let examples = "807256800.25 or 1995-08-01T06:00:00Z";
            format!("`{name}` is {}: expected a time such as {examples}", excerpt(time))
        })?;
        ensure!(!client.is_empty(), "`client` is empty");
        let [user, tier, method, target] = [user, tier, method, target].map(without_dash);
        Ok(Some(Entry { time, client, user, tier, method, target, status: status(code) }))
    }
}
