//! Splitting a table's lines into cells.

use std::io::{Cursor, SeekFrom};

use anyhow::{Result, ensure};
use csv::{ByteRecord, Position, Reader, ReaderBuilder, Trim};

pub const DELIMITERS: [u8; 4] = *b"\t,;|";

/// Splits a line at a time, so that a stray quote cannot swallow the lines after it.
pub struct Fields {
    reader: Reader<Cursor<Vec<u8>>>,
    record: ByteRecord,
    delimiter: u8,
}

impl Fields {
    pub fn new(delimiter: u8) -> Self {
        let mut format = ReaderBuilder::new();
        format.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
        Self { reader: format.from_reader(Cursor::default()), record: ByteRecord::new(), delimiter }
    }

    pub fn split(&mut self, line: &[u8]) -> Result<&ByteRecord> {
        let buffer = self.reader.get_mut().get_mut();
        line.clone_into(buffer);
        if self.delimiter == b' ' {
            // Columns that are lined up have several spaces between them.
            line.trim_ascii().clone_into(buffer);
            buffer.dedup_by(|next, previous| [*next, *previous] == *b"  ");
        }
        self.reader.seek_raw(SeekFrom::Start(0), Position::new())?;
        self.reader.read_byte_record(&mut self.record)?;
        Ok(&self.record)
    }

    /// A row under a header of `width` cells. `None` for a comment or a row of empty cells.
    pub fn row(&mut self, line: &[u8], width: usize) -> Result<Option<&ByteRecord>> {
        let row = self.split(line)?;
        // With more cells, `#` starts a client's name or a spreadsheet's `#N/A`.
        let is_comment = row.len() == 1 && row[0].starts_with(b"#");
        if is_comment || row.iter().all(<[u8]>::is_empty) {
            return Ok(None);
        }
        let count = row.len();
        let fits = row.iter().skip(width).all(<[u8]>::is_empty);
        ensure!(fits, "it has {count} fields, and the header has {width}");
        Ok(Some(row))
    }

    /// The line's cells, as the names of columns.
    pub fn names(&mut self, line: &[u8]) -> Result<Vec<String>> {
        let name = |cell| column_name(&String::from_utf8_lossy(cell));
        Ok(self.split(line)?.iter().map(name).collect())
    }
}

/// A name without what people vary: letter case, quotes, and how its words are joined.
pub fn column_name(text: &str) -> String {
    text.trim().trim_matches('"').to_lowercase().replace([' ', '-'], "_")
}
