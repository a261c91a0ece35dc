//! Plays a log or a table at its own times.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use millpond::{Clock, ManualClock};
use serde_json::{Value, json};

use crate::entry::Entry;
use crate::formats::Format;
use crate::lines::Lines;
use crate::reorder::{MOST_BYTES, OwnedEntry, ReorderBuffer, WINDOW};
use crate::report::excerpt;

const YEAR: u64 = 365 * 86_400;
/// Any later time is likely to be in milliseconds, and is near the end of the clock's range.
const LATEST: Duration = Duration::from_secs(500 * YEAR);
/// Every limiter works for at least this long.
const LONGEST_SPAN: Duration = Duration::from_secs(10 * YEAR);
/// One slow download is logged far behind its neighbours. Many in a row mean an unsorted file.
const MOST_FAR_BEHIND_IN_A_ROW: u32 = 100;

/// How to read what a log leaves open.
#[derive(Clone, Copy, Default)]
pub struct Reading {
    pub skip_bad_lines: bool,
    /// Which is the client, where a line has a list of addresses.
    pub address: Option<End>,
}

#[derive(Clone, Copy)]
pub enum End {
    First,
    Last,
}

impl Reading {
    fn client(self, field: &str) -> Result<&str> {
        let Some((first, _)) = field.split_once([',', ' ']) else { return Ok(field) };
        let last = field.trim_end_matches(',').rsplit([',', ' ']).next().unwrap_or(first);
        match self.address {
            _ if [first, last].iter().all(|end| end.parse::<IpAddr>().is_err()) => Ok(field),
            Some(End::First) => Ok(first),
            Some(End::Last) => Ok(last),
            None => bail!(
                "its client is a list of addresses, {}: choose with --address first or last",
                excerpt(field)
            ),
        }
    }
}

#[derive(Default)]
pub struct Playback {
    pub requests: u64,
    /// The earliest time so far, and the latest.
    span: Option<(Duration, Duration)>,
    /// Requests with an earlier time than one before them.
    out_of_order: u64,
    greatest_lag: Duration,
    far_behind_in_a_row: u32,
    /// Requests that came after a later one had been judged.
    too_late: u64,
    skipped: u64,
    first_bad_line: Option<Error>,
}

/// Calls `build` once the clock is at the earliest request's time, then `judge` for each request.
pub fn play<Judge>(
    mut lines: Lines,
    reading: Reading,
    build: impl Fn(ManualClock) -> Result<Judge>,
    mut judge: impl FnMut(&mut Judge, &Entry) -> Result<()>,
) -> Result<(Judge, Playback)> {
    // A trial, so that a bad limit is reported before a long file is read.
    build(ManualClock::new())?;
    let (clock, mut playback, mut state) = (ManualClock::new(), Playback::default(), None);
    let (mut format, mut buffer) = (Format::default(), ReorderBuffer::new(MOST_BYTES));
    let mut has_more = true;
    while has_more {
        has_more = playback.read_line(&mut lines, reading, &mut format, &mut buffer)?;
        while let Some(owned) = if has_more { buffer.pop_due() } else { buffer.pop() } {
            let entry = owned.entry();
            clock.advance_to(entry.time);
            playback.too_late += u64::from(clock.now() > entry.time);
            let state = match &mut state {
                Some(state) => state,
                None => state.insert(build(clock.clone())?),
            };
            judge(state, &entry).with_context(|| lines.place(owned.line_number))?;
        }
    }
    if playback.skipped > playback.requests
        && let Some(first) = playback.first_bad_line
    {
        return Err(first.context("most lines are bad, and this is the first"));
    }
    Ok((state.ok_or_else(|| anyhow!("{} has no requests", lines.name()))?, playback))
}

impl Playback {
    /// Puts the next line's request in the buffer. False at the end of the file.
    fn read_line(
        &mut self,
        lines: &mut Lines,
        reading: Reading,
        format: &mut Format,
        buffer: &mut ReorderBuffer,
    ) -> Result<bool> {
        let Some((number, line)) = lines.next_line()? else { return Ok(false) };
        let outcome = line.and_then(|line| {
            let line = String::from_utf8_lossy(line);
            if let Some(mut entry) = format.parse(&line)? {
                entry.client = reading.client(entry.client)?;
                self.count(entry.time)?;
                buffer.push(OwnedEntry::new(&entry, number));
            }
            Ok(())
        });
        if let Err(error) = outcome.with_context(|| lines.place(number)) {
            match reading.skip_bad_lines {
                true => self.first_bad_line.get_or_insert(error),
                false if self.requests == 0 => return Err(error),
                false => bail!("{error:#} (--skip-bad-lines goes on past such lines)"),
            };
            self.skipped += 1;
        }
        ensure!(
            self.far_behind_in_a_row < MOST_FAR_BEHIND_IN_A_ROW,
            "{}: {MOST_FAR_BEHIND_IN_A_ROW} requests in a row are over {WINDOW:?} older than one \
             before them: sort the file by time",
            lines.place(number)
        );
        Ok(true)
    }

    /// Counts a request, unless its time cannot be right.
    fn count(&mut self, time: Duration) -> Result<()> {
        ensure!(
            time <= LATEST,
            "its time is centuries away: {} is not in seconds. If a table's times are in \
             milliseconds, name their column `unix_millis`",
            time.as_secs()
        );
        let (earliest, latest) = self.span.unwrap_or((time, time));
        let (earliest, latest) = (earliest.min(time), latest.max(time));
        ensure!(latest - earliest <= LONGEST_SPAN, "it is over ten years from another request");
        self.span = Some((earliest, latest));
        let lag = latest - time;
        self.requests += 1;
        self.out_of_order += u64::from(!lag.is_zero());
        self.greatest_lag = self.greatest_lag.max(lag);
        self.far_behind_in_a_row = if lag > WINDOW { self.far_behind_in_a_row + 1 } else { 0 };
        Ok(())
    }

    /// Lines for the report, or nothing if the log was clean and in order.
    pub fn note(&self) -> String {
        let Self { out_of_order, greatest_lag, too_late, skipped, .. } = self;
        let mut note = String::new();
        if *out_of_order > 0 {
            note += &format!("Out of order, by up to {greatest_lag:?}: {out_of_order}\n");
        }
        if *too_late > 0 {
            note += &format!("Too late to put in order, and judged at a later time: {too_late}\n");
        }
        if let Some(first) = &self.first_bad_line {
            note += &format!("Bad lines skipped: {skipped}. The first is {first:#}\n");
        }
        note
    }

    pub fn json(&self) -> Value {
        json!({
            "requests": self.requests,
            "out_of_order": self.out_of_order,
            "too_late": self.too_late,
            "skipped": self.skipped,
        })
    }
}
