//! Reads a cache's trace: one key a line, or one column of a table.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};

use crate::formats::fields::{DELIMITERS, Fields, column_name};
use crate::lines::Lines;
use crate::report::excerpt;

/// This many lines decide whether the file is a table.
const SAMPLE: usize = 20;
/// This many lines of titles and comments may stand above a header.
const MOST_TITLES: usize = 10;

#[derive(Default)]
pub struct Trace {
    /// Keys are numbered, so that a request takes four bytes.
    pub requests: Vec<u32>,
    numbers: HashMap<Box<[u8]>, u32>,
    /// Whether whole lines were the keys, though they look like the rows of a table.
    pub has_unnamed_columns: bool,
}

impl Trace {
    /// `column` names the column of keys. Without it, a table must have one named `key`.
    pub fn read(mut lines: Lines, column: Option<&str>) -> Result<Self> {
        let mut sample = Vec::new();
        while sample.len() < SAMPLE
            && let Some((number, line)) = lines.next_line()?
        {
            let line = line.map(Vec::from);
            sample.push((number, line.with_context(|| lines.place(number))?));
        }
        let texts: Vec<&[u8]> = sample.iter().map(|(_, line)| &line[..]).collect();
        let mut table = KeyColumn::find(&texts, column).context(lines.name().to_owned())?;
        let has_unnamed_columns = table.is_none() && are_rows(&texts)?;
        let first_row = table.as_ref().map_or(0, |table| table.first_row);

        let mut trace = Self { has_unnamed_columns, ..Self::default() };
        let mut add = |line: &[u8]| match &mut table {
            Some(table) => table.key(line)?.map_or(Ok(()), |key| trace.add(key)),
            None => trace.add(line.trim_ascii()),
        };
        for (number, line) in &sample[first_row..] {
            add(line).with_context(|| lines.place(*number))?;
        }
        lines.for_each(add)?;
        ensure!(!trace.requests.is_empty(), "{} has no keys", lines.name());
        Ok(trace)
    }

    pub fn distinct(&self) -> usize {
        self.numbers.len()
    }

    fn add(&mut self, key: &[u8]) -> Result<()> {
        let next = u32::try_from(self.distinct()).context("there are over 2^32 distinct keys")?;
        let known = self.numbers.get(key).copied();
        let number = known.unwrap_or_else(|| *self.numbers.entry(key.into()).or_insert(next));
        self.requests.push(number);
        Ok(())
    }
}

/// Where a table has its keys.
struct KeyColumn {
    fields: Fields,
    header: Vec<u8>,
    first_row: usize,
    place: usize,
    width: usize,
}

impl KeyColumn {
    /// `None` if the sample has no header, and none is asked for.
    fn find(sample: &[&[u8]], column: Option<&str>) -> Result<Option<Self>> {
        let wanted = column_name(column.unwrap_or("key"));
        let mut other_header = None;
        for (at, line) in sample.iter().enumerate().take(MOST_TITLES + 1) {
            for delimiter in DELIMITERS.into_iter().chain([b' ']) {
                let mut fields = Fields::new(delimiter);
                let header = line.strip_prefix(b"#").unwrap_or(line);
                let names = fields.names(header)?;
                let count = names.iter().filter(|name| **name == wanted).count();
                let is_header = is_header(&mut fields, &names, &sample[..at], &sample[at + 1..])?;
                // A line that has the name is taken at its word if it is the first, unless only
                // spaces part it, as they do a key such as `key 1`.
                let is_plain = at == 0 && (delimiter != b' ' || column.is_some());
                let is_found = is_header || is_plain && !line.starts_with(b"#");
                match names.iter().position(|name| *name == wanted) {
                    Some(place) if is_found => {
                        ensure!(count == 1, "the header has {count} columns named `{wanted}`");
                        let (header, width) = (line.to_vec(), names.len());
                        return Ok(Some(Self { fields, header, first_row: at + 1, place, width }));
                    }
                    _ if is_header && (delimiter != b' ' || column.is_some()) => {
                        other_header.get_or_insert(names.join(", "));
                    }
                    _ => {}
                }
            }
        }
        match (other_header, column) {
            (Some(names), _) => bail!(
                "it has no column `{wanted}`. Its columns are {}: choose with --column NAME. If whole \
                 lines are the keys, put the line `key` above them",
                excerpt(&names)
            ),
            (None, Some(_)) => {
                let first = String::from_utf8_lossy(sample.first().copied().unwrap_or_default());
                bail!("it has no header with a column `{wanted}`: it starts {}", excerpt(&first))
            }
            (None, None) => Ok(None),
        }
    }

    /// `None` for a comment, a row of empty cells, or the header of a file that was joined on.
    fn key<'a>(&'a mut self, line: &'a [u8]) -> Result<Option<&'a [u8]>> {
        if self.width == 1 && !line.starts_with(b"\"") {
            return Ok(Some(line.trim_ascii()));
        }
        let Some(row) = self.fields.row(line, self.width)?.filter(|_| line != self.header) else {
            return Ok(None);
        };
        let is_open =
            row.len() < self.width && line.iter().filter(|&&it| it == b'"').count() % 2 == 1;
        ensure!(!is_open, "a quote is not closed: a row is one line");
        let key = row.get(self.place).filter(|key| !key.is_empty());
        key.map(Some).context("its key is empty")
    }
}

/// Whether these are several names, below shorter titles and above rows of as many cells. Keys that
/// only look like names, such as `user,ann`, show themselves by coming again in their column.
fn is_header(
    fields: &mut Fields,
    names: &[String],
    titles: &[&[u8]],
    rows: &[&[u8]],
) -> Result<bool> {
    let filled = |cells: &[String]| cells.iter().filter(|cell| !cell.is_empty()).count();
    let is_name = |cell: &&String| cell.starts_with(char::is_alphabetic) && !cell.contains('=');
    if filled(names) < 2 || names.iter().filter(is_name).count() < filled(names) {
        return Ok(false);
    }
    for title in titles.iter().filter(|title| !title.starts_with(b"#")) {
        if filled(&fields.names(title)?) >= filled(names) {
            return Ok(false);
        }
    }
    let mut alike = 0;
    for row in rows {
        let cells = fields.names(row)?;
        if cells.iter().zip(names).any(|(cell, name)| cell == name && !name.is_empty()) {
            return Ok(false);
        }
        alike += usize::from(cells.len() == names.len());
    }
    Ok(2 * alike > rows.len())
}

/// Whether every line has the same number of cells, and several.
fn are_rows(sample: &[&[u8]]) -> Result<bool> {
    for (delimiter, least) in DELIMITERS.map(|it| (it, 2)).into_iter().chain([(b' ', 3)]) {
        let mut fields = Fields::new(delimiter);
        let widths = sample.iter().map(|line| Ok(fields.split(line)?.len()));
        let widths = widths.collect::<Result<Vec<usize>>>()?;
        if widths.iter().all(|&width| width >= least && width == widths[0]) {
            return Ok(true);
        }
    }
    Ok(false)
}
