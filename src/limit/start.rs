//! The date and time with which a quota's windows are aligned, and how people write it.

use std::fmt;
use std::num::NonZeroU64;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::calendar::{Calendar, DAY, Month};

const SECOND: u64 = 1_000_000_000;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;

/// A start is a local date and time with its UTC offset. The default is the Unix epoch.
///
/// The offset is kept because it decides the day of the month. Midnight on 1 March at +09:00 is on
/// 28 February in UTC, yet it stands for the first of every month.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C, packed(2))]
pub(crate) struct Start {
    /// This counts nanoseconds since 1970 began at that offset.
    local: u64,
    /// Minutes ahead of UTC.
    offset: i16,
}

impl Start {
    /// Stands for no start in a `Quota`, which has no room for an `Option`.
    pub(super) const NONE: Self = Self { local: 0, offset: i16::MIN };

    /// Gives the start at `time`. If that is before 1970 or after 2554, it is another that gives
    /// the same windows of `period`, or the same months if there is no period.
    pub(super) fn aligned_with(time: SystemTime, period: Option<Duration>) -> Self {
        /// The Gregorian calendar repeats after 400 years.
        const CYCLE: Duration = Duration::from_secs(146_097 * 86_400);
        let unix = match time.duration_since(UNIX_EPOCH) {
            Ok(after) => after.as_nanos() as i128,
            Err(before) => -(before.duration().as_nanos() as i128),
        };
        let cycle = period.unwrap_or(CYCLE).as_nanos().max(1) as i128;
        Self { local: unix.try_into().unwrap_or(unix.rem_euclid(cycle) as u64), offset: 0 }
    }

    pub(super) fn months(self) -> Calendar {
        Calendar::monthly(self.day(), (self.local % DAY) as i64 - self.offset_nanos())
    }

    pub(super) fn periods(self, period: NonZeroU64) -> Calendar {
        let unix = i128::from(self.local) - i128::from(self.offset_nanos());
        Calendar::Even { period, phase: unix.rem_euclid(period.get().into()) as u64 }
    }

    fn day(self) -> u8 {
        ((self.local / DAY) as i32 - Month::at(self.local).first_day() + 1) as u8
    }

    fn offset_nanos(self) -> i64 {
        i64::from(self.offset) * MINUTE as i64
    }
}

/// Shows the start as RFC 3339 does.
impl fmt::Display for Start {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { local, offset } = *self;
        let ((year, month), day) = (Month::at(local).year_and_month(), self.day());
        let (hour, minute, second) = (local % DAY / HOUR, local / MINUTE % 60, local / SECOND % 60);
        write!(f, "{year}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}")?;
        f.write_str(format!(".{:09}", local % SECOND).trim_end_matches('0').trim_end_matches('.'))?;
        match offset.unsigned_abs() {
            0 => f.write_str("Z"),
            minutes => {
                let sign = if offset < 0 { '-' } else { '+' };
                write!(f, "{sign}{:02}:{:02}", minutes / 60, minutes % 60)
            }
        }
    }
}

/// Reads RFC 3339, with or without seconds, or a date alone, which means midnight UTC. An error
/// says what was expected.
impl FromStr for Start {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "a start such as 2027-01-31 or 2027-01-01T00:00:00+09:00";
        const DATE: &str = "a start on a day that exists, written as 2027-01-31, from 1970 to 2554";
        let text = text.trim().to_ascii_uppercase();
        let (date, time) = text.split_once(['T', ' ']).unwrap_or((&text, "00:00Z"));
        let midnight = parse_date(date).ok_or(DATE)?;
        let Some(zone) = time.find(['Z', '+', '-']) else {
            parse_time(time).ok_or(FORM)?;
            return Err("a UTC offset after the start's time, such as Z or +09:00");
        };
        let since_midnight = parse_time(time[..zone].trim()).ok_or(FORM)?;
        let local = midnight.checked_add(since_midnight).ok_or(DATE)?;
        Ok(Self { local, offset: parse_offset(&time[zone..]).ok_or(FORM)? })
    }
}

fn parse_date(text: &str) -> Option<u64> {
    let (year, rest) = text.split_once('-')?;
    let (month, day) = rest.split_once('-')?;
    let month = Month::new(digits(year, 4..=4)? as usize, digits(month, 2..=2)? as usize)?;
    let day = Some(digits(day, 2..=2)? as i32).filter(|day| (1..=month.days()).contains(day))?;
    u64::try_from(month.first_day() + day - 1).ok()?.checked_mul(DAY)
}

fn parse_time(text: &str) -> Option<u64> {
    let (minutes, rest) = text.split_at_checked("00:00".len())?;
    let seconds = if rest.is_empty() { "00" } else { rest.strip_prefix(':')? };
    let (seconds, fraction) = seconds.split_once('.').unwrap_or((seconds, "0"));
    let nanos = digits(fraction, 1..=9)? * 10_u64.pow(9 - fraction.len() as u32);
    let seconds = digits(seconds, 2..=2).filter(|&seconds| seconds < 60)?;
    Some(parse_minutes(minutes)? * MINUTE + seconds * SECOND + nanos)
}

fn parse_offset(text: &str) -> Option<i16> {
    match text.split_at(1) {
        ("Z", "") => Some(0),
        ("+", minutes) => Some(parse_minutes(minutes)? as i16),
        ("-", minutes) => Some(-(parse_minutes(minutes)? as i16)),
        _ => None,
    }
}

/// Reads `HH:MM` as minutes.
fn parse_minutes(text: &str) -> Option<u64> {
    let (hours, minutes) = text.split_once(':')?;
    let (hours, minutes) = (digits(hours, 2..=2)?, digits(minutes, 2..=2)?);
    (hours < 24 && minutes < 60).then_some(hours * 60 + minutes)
}

fn digits(text: &str, len: RangeInclusive<usize>) -> Option<u64> {
    let is_plain = len.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse().ok().filter(|_| is_plain)
}
