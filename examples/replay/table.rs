//! Requests as the rows of a table with a header.

use std::io::{Cursor, SeekFrom};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use csv::{Position, Reader, ReaderBuilder, StringRecord, Trim};

use crate::log_line::Entry;
use crate::report::excerpt;

/// The first two are required.
const COLUMNS: [&str; 6] = ["unix_seconds", "client", "user", "tier", "method", "path"];

pub struct Table {
    fields: Fields,
    width: usize,
    /// Where each of [`COLUMNS`] is.
    places: [Option<usize>; 6],
}

impl Table {
    /// `None` if the line is not a header with the required columns.
    pub fn from_header(line: &str) -> Result<Option<Self>> {
        for delimiter in *b"\t,;|" {
            let mut fields = Fields::new(delimiter);
            let plain = |name: &str| name.to_lowercase().replace([' ', '-'], "_");
            let names: Vec<String> = fields.split(line)?.iter().map(plain).collect();
            let places = COLUMNS.map(|column| names.iter().position(|name| name == column));
            if let [Some(_), Some(_), ..] = places {
                for column in COLUMNS {
                    let count = names.iter().filter(|name| *name == column).count();
                    ensure!(count <= 1, "the header has {count} columns named `{column}`");
                }
                return Ok(Some(Self { fields, width: names.len(), places }));
            }
        }
        Ok(None)
    }

    /// Those that rules match on.
    pub fn missing_columns(&self) -> Vec<&'static str> {
        let routing = COLUMNS.into_iter().zip(self.places).skip(4);
        routing.filter(|(_, place)| place.is_none()).map(|(name, _)| name).collect()
    }

    /// `None` for a comment or a row of empty cells.
    pub fn parse(&mut self, line: &str) -> Result<Option<Entry<'_>>> {
        let (row, width) = (self.fields.split(line)?, self.width);
        // With more cells, `#` starts a client's name or a spreadsheet's `#N/A`.
        let is_comment = row.len() == 1 && row[0].starts_with('#');
        if is_comment || row.iter().all(str::is_empty) {
            return Ok(None);
        }
        ensure!(
            row.iter().skip(width).all(str::is_empty),
            "it has {} fields, and the header has {width}",
            row.len()
        );
        let [time, client, user, tier, method, target] =
            self.places.map(|place| place.and_then(|place| row.get(place)).unwrap_or_default());
        let time = parse_seconds(time).with_context(|| {
            format!("`unix_seconds` is {}: expected digits, such as 807256800.25", excerpt(time))
        })?;
        ensure!(!client.is_empty(), "`client` is empty");
        Ok(Some(Entry { time, client, user, tier, method, target }))
    }
}

/// Exact, where a float is not. It takes no exponent, as a spreadsheet that writes one has rounded.
fn parse_seconds(text: &str) -> Option<Duration> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    Some(Duration::new(whole.parse().ok()?, format!("{fraction:0<9.9}").parse().ok()?))
}

/// Splits a line at a time, so that a stray quote cannot swallow the lines after it.
struct Fields {
    reader: Reader<Cursor<Vec<u8>>>,
    record: StringRecord,
}

impl Fields {
    fn new(delimiter: u8) -> Self {
        let mut format = ReaderBuilder::new();
        format.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
        Self { reader: format.from_reader(Cursor::default()), record: StringRecord::new() }
    }

    fn split(&mut self, line: &str) -> Result<&StringRecord> {
        line.as_bytes().clone_into(self.reader.get_mut().get_mut());
        self.reader.seek_raw(SeekFrom::Start(0), Position::new())?;
        self.reader.read_record(&mut self.record)?;
        Ok(&self.record)
    }
}
