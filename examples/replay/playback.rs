//! Plays a log or a table at its own times.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use millpond::{Clock, ManualClock};

use crate::lines::Lines;
use crate::log_line::{self, Entry};
use crate::report::excerpt;
use crate::table::Table;

const YEAR: u64 = 365 * 86_400;
/// Any later time is likely to be in milliseconds, and is near the end of the clock's range.
const LATEST: Duration = Duration::from_secs(500 * YEAR);
/// Every limiter works for at least this long.
const LONGEST_SPAN: Duration = Duration::from_secs(10 * YEAR);
/// One slow download is logged far behind its neighbours. Many in a row mean an unsorted file.
const FAR_BEHIND: Duration = Duration::from_secs(300);
const MOST_FAR_BEHIND_IN_A_ROW: u32 = 100;

#[derive(Default)]
pub struct Playback {
    pub requests: u64,
    /// Requests with an earlier time than one before them.
    pub late: u64,
    pub greatest_lag: Duration,
    /// Those of `method` and `path` that a table lacks.
    pub missing_columns: Vec<&'static str>,
    far_behind_in_a_row: u32,
}

enum Format {
    Log,
    Table(Box<Table>),
}

/// Calls `build` once the clock is at the first request's time, then `judge` for each request.
pub fn play<Judge>(
    mut lines: Lines,
    build: impl Fn(ManualClock) -> Result<Judge>,
    mut judge: impl FnMut(&mut Judge, &Entry) -> Result<()>,
) -> Result<(Judge, Playback)> {
    // A trial, so that a bad limit is not reported as the fault of a line.
    build(ManualClock::new())?;
    let (clock, mut playback) = (ManualClock::new(), Playback::default());
    let (mut format, mut started) = (None, None);
    lines.for_each(|line| {
        let line = String::from_utf8_lossy(line);
        let Some(entry) = parse(&line, &mut format)? else { return Ok(()) };
        playback.keep_time(entry.time, &clock)?;
        let (start, state) = match &mut started {
            Some(started) => started,
            None => started.insert((entry.time, build(clock.clone())?)),
        };
        ensure!(
            clock.now() - *start <= LONGEST_SPAN,
            "it is over ten years after the first request"
        );
        judge(state, &entry)
    })?;
    let (_, state) = started.ok_or_else(|| anyhow!("{} has no requests", lines.name()))?;
    if let Some(Format::Table(table)) = format {
        playback.missing_columns = table.missing_columns();
    }
    Ok((state, playback))
}

/// The first line that is not a comment decides the format.
fn parse<'a>(line: &'a str, format: &'a mut Option<Format>) -> Result<Option<Entry<'a>>> {
    let is_comment = line.trim_start().starts_with('#');
    match format {
        Some(Format::Table(table)) => table.parse(line),
        Some(Format::Log) if is_comment => Ok(None),
        Some(Format::Log) => (log_line::parse(line).map(Some))
            .map_err(|expected| anyhow!("expected {expected}, in {}", excerpt(line))),
        None => {
            if let Some(table) = Table::from_header(line)? {
                *format = Some(Format::Table(Box::new(table)));
                return Ok(None);
            }
            if is_comment {
                return Ok(None);
            }
            *format = Some(Format::Log);
            log_line::parse(line).map(Some).map_err(|expected| {
                anyhow!(
                    "{} is neither a header with the columns `unix_seconds` and `client`, nor a \
                     line of an access log, which has {expected}",
                    excerpt(line)
                )
            })
        }
    }
}

impl Playback {
    /// Moves the clock on to `time`, or holds it if that is past.
    fn keep_time(&mut self, time: Duration, clock: &ManualClock) -> Result<()> {
        ensure!(time <= LATEST, "its time is centuries away: {} is not in seconds", time.as_secs());
        clock.advance_to(time);
        let lag = clock.now() - time;
        self.requests += 1;
        self.late += u64::from(!lag.is_zero());
        self.greatest_lag = self.greatest_lag.max(lag);
        self.far_behind_in_a_row = if lag > FAR_BEHIND { self.far_behind_in_a_row + 1 } else { 0 };
        ensure!(
            self.far_behind_in_a_row < MOST_FAR_BEHIND_IN_A_ROW,
            "{MOST_FAR_BEHIND_IN_A_ROW} requests in a row are over {FAR_BEHIND:?} older than one \
             before them: sort the file by time"
        );
        Ok(())
    }

    /// A line for the report, or nothing if the log was in order.
    pub fn note(&self) -> String {
        let Self { late, greatest_lag, .. } = self;
        match late {
            0 => String::new(),
            _ => format!(
                "Out of order by up to {greatest_lag:?}, and judged at the latest time so far: {late}\n"
            ),
        }
    }
}
