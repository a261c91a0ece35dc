//! The lines of a file, with a progress bar and errors that say where.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub const LONGEST_LINE: usize = 1 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Draws only on a terminal, and leaves nothing behind.
pub fn progress_bar(verb: &'static str, length: Option<u64>) -> ProgressBar {
    let (bar, template) = match length {
        Some(length) => (ProgressBar::new(length), "{msg} {wide_bar} {percent} %, {eta} left"),
        None => (ProgressBar::no_length(), "{msg} {spinner} {bytes}"),
    };
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    bar.with_style(style).with_message(verb).with_finish(ProgressFinish::AndClear)
}

pub struct Lines {
    name: String,
    reader: Box<dyn BufRead>,
}

impl Lines {
    /// `-` is standard input.
    pub fn open(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            return Self::new(
                "standard input",
                progress_bar("reading", None).wrap_read(io::stdin()),
            );
        }
        let name = path.display().to_string();
        let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
        let length = file.metadata().ok().filter(|about| about.is_file()).map(|about| about.len());
        Self::new(&name, progress_bar("reading", length).wrap_read(file))
    }

    pub fn new(name: &str, mut source: impl Read + 'static) -> Result<Self> {
        let mut start = Vec::new();
        (source.by_ref().take(2).read_to_end(&mut start))
            .with_context(|| format!("cannot read {name}"))?;
        let is_gzipped = start == GZIP_MAGIC;
        let whole = Cursor::new(start).chain(source);
        let plain: Box<dyn Read> =
            if is_gzipped { Box::new(MultiGzDecoder::new(whole)) } else { Box::new(whole) };
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(plain);
        Ok(Self {
            name: name.to_owned(),
            reader: Box::new(BufReader::with_capacity(1 << 16, text)),
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Visits each line that is not blank, without its ending. Lines are bytes, so that keys in
    /// any encoding stay distinct.
    pub fn for_each(&mut self, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut buffer = Vec::new();
        for number in 1u64.. {
            let mut step = || -> Result<bool> {
                let Some(line) = read_line(&mut self.reader, &mut buffer)? else {
                    return Ok(false);
                };
                if !line.trim_ascii().is_empty() {
                    visit(line)?;
                }
                Ok(true)
            };
            if !step().with_context(|| format!("{}, line {number}", self.name))? {
                break;
            }
        }
        Ok(())
    }
}

fn read_line<'b>(reader: &mut impl BufRead, buffer: &'b mut Vec<u8>) -> Result<Option<&'b [u8]>> {
    buffer.clear();
    if reader.take(LONGEST_LINE as u64 + 1).read_until(b'\n', buffer)? == 0 {
        return Ok(None);
    }
    let end = buffer.iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |last| last + 1);
    // Files that were joined have a byte-order mark at each seam.
    let line = buffer[..end].strip_prefix("\u{feff}".as_bytes()).unwrap_or(&buffer[..end]);
    ensure!(!line.contains(&0), "it has a NUL byte: expected UTF-8 text, plain or gzipped");
    ensure!(!line.contains(&b'\r'), "it has a lone carriage return: end lines with LF or CRLF");
    ensure!(buffer.len() <= LONGEST_LINE, "it is longer than the limit of {LONGEST_LINE} bytes");
    Ok(Some(line))
}
