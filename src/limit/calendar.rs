//! Where aligned windows begin and end, in nanoseconds of Unix time.

use std::num::NonZeroU64;

use crate::clock::{Timeline, nanos};

pub(super) const DAY: u64 = 86_400 * 1_000_000_000;

/// Two calendars are equal exactly if they have the same windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Calendar {
    /// A window starts `phase` after each multiple of `period`. The phase is less than the period.
    Even { period: NonZeroU64, phase: u64 },
    /// A window starts `shift` after midnight UTC on this `day` of each month, or on a shorter
    /// month's last day. The shift is the time of day less the UTC offset, so it may be negative.
    Monthly { day: u8, shift: i64 },
}

impl Calendar {
    /// Months that start `shift` after midnight UTC on this day. The shift is brought within the
    /// day where that moves no window, so that equal windows compare equal.
    pub(super) fn monthly(day: u8, shift: i64) -> Self {
        let (day, days) = match (day, shift.div_euclid(DAY as i64)) {
            (1, -1) => (31, -1),
            (31, 1) => (1, 1),
            (2..=28, -1) => (day - 1, -1),
            (1..=27, 1) => (day + 1, 1),
            _ => (day, 0),
        };
        Self::Monthly { day, shift: shift - days * DAY as i64 }
    }

    /// Gives the Unix time by which a window is chosen when the timeline reads `now`.
    ///
    /// It follows steps of the system clock, but leaves out whole periods of them. Those would move
    /// no boundary, and a step back would hold every key in its window until it was made up.
    #[inline]
    pub(crate) fn time(&self, timeline: &Timeline, now: u64) -> u64 {
        let shift = match (timeline.stepped(), self) {
            (0, _) => 0,
            (step, Self::Even { period, .. }) => step % period.get().try_into().unwrap_or(i64::MAX),
            (step, Self::Monthly { .. }) => step,
        };
        nanos(timeline.origin()).saturating_add(now).saturating_add_signed(shift)
    }

    /// Says when the window with this number starts, which may be before 1970. Consecutive windows
    /// have consecutive numbers.
    #[inline]
    pub(crate) fn start_of(&self, number: u64) -> i128 {
        match *self {
            Self::Even { period, phase } => (i128::from(number) - i128::from(phase > 0))
                .saturating_mul(period.get().into())
                .saturating_add(phase.into()),
            Self::Monthly { day, shift } => {
                let month = Month(number.min(Month::LAST.0 as u64) as usize);
                let day = month.first_day() + i32::from(day).min(month.days()) - 1;
                i128::from(day) * i128::from(DAY) + i128::from(shift)
            }
        }
    }

    /// Gives the number of the window that holds this time.
    pub(crate) fn number_at(&self, time: u64) -> u64 {
        match *self {
            Self::Even { period, phase } if phase > 0 && time % period >= phase => {
                time / period + 1
            }
            Self::Even { period, .. } => time / period,
            Self::Monthly { .. } => {
                // A shift moves a window's start by less than two days, so this takes a few steps.
                let mut number = Month::at(time).0 as u64 + 1;
                while self.start_of(number) > i128::from(time) {
                    number -= 1;
                }
                number
            }
        }
    }
}

/// This is a month of the Gregorian calendar, counted from January of `FIRST_YEAR`.
#[derive(Clone, Copy)]
pub(super) struct Month(usize);

/// The years surround all the times that 64 bits of nanoseconds can hold.
const FIRST_YEAR: usize = 1969;
const MONTHS: usize = 12 * (2556 - FIRST_YEAR);

/// This holds the first day of each month, counted from 1 January 1970. With it, a decision looks
/// up the end of its month and works out no date.
static FIRST_DAYS: [i32; MONTHS + 1] = {
    let mut first_days = [-365; MONTHS + 1];
    let mut month = 0;
    while month < MONTHS {
        let year = FIRST_YEAR + month / 12;
        let is_leap = year.is_multiple_of(if year.is_multiple_of(100) { 400 } else { 4 });
        let days = [31, 28 + is_leap as i32, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
        first_days[month + 1] = first_days[month] + days[month % 12];
        month += 1;
    }
    first_days
};

impl Month {
    const LAST: Self = Self(MONTHS - 1);

    /// January is month 1.
    pub(super) fn new(year: usize, month: usize) -> Option<Self> {
        let index = year.checked_sub(FIRST_YEAR)? * 12 + month.checked_sub(1)?;
        (month <= 12 && index < MONTHS).then_some(Self(index))
    }

    /// Gives the month that holds this time in UTC.
    pub(super) fn at(time: u64) -> Self {
        Self(FIRST_DAYS.partition_point(|&first| first <= (time / DAY) as i32) - 1)
    }

    pub(super) fn year_and_month(self) -> (usize, usize) {
        (FIRST_YEAR + self.0 / 12, self.0 % 12 + 1)
    }

    #[inline]
    pub(super) fn first_day(self) -> i32 {
        FIRST_DAYS[self.0]
    }

    #[inline]
    pub(super) fn days(self) -> i32 {
        FIRST_DAYS[self.0 + 1] - self.first_day()
    }
}

#[cfg(all(test, not(any(millpond_loom, millpond_freeze))))]
mod tests {
    use chrono::{DateTime, FixedOffset, Months, NaiveDate, TimeDelta};

    use super::*;
    use crate::Quota;

    fn unix(time: DateTime<FixedOffset>) -> i128 {
        i128::from(time.timestamp()) * 1_000_000_000 + i128::from(time.timestamp_subsec_nanos())
    }

    /// A start in 2028, which is a leap year. Half are within three days of a month's end.
    fn random_start(random: &mut fastrand::Rng) -> DateTime<FixedOffset> {
        let first = NaiveDate::from_ymd_opt(2028, random.u32(2..=12), 1).unwrap();
        let days = if random.bool() { random.i64(-3..=0) } else { random.i64(0..28) };
        let time = TimeDelta::nanoseconds(random.i64(0..DAY as i64) * random.i64(0..=1));
        let offset = FixedOffset::east_opt(60 * random.i32(-1439..=1439)).unwrap();
        let local = first.and_hms_opt(0, 0, 0).unwrap() + TimeDelta::days(days) + time;
        local.and_local_timezone(offset).unwrap()
    }

    fn calendar(period: &str, start: DateTime<FixedOffset>) -> Calendar {
        let text = format!("1/{period} starting at {}", start.to_rfc3339());
        text.parse::<Quota>().unwrap().calendar().unwrap()
    }

    /// Checks every window between consecutive `starts`, at its two ends.
    fn assert_windows(calendar: Calendar, starts: impl Iterator<Item = i128>) {
        let (starts, mut last) = (Vec::from_iter(starts), None);
        for pair in starts.windows(2).filter(|pair| pair[1] > 0 && pair[0] <= u64::MAX.into()) {
            let [first, end] = [pair[0], pair[1] - 1].map(|it| it.clamp(0, u64::MAX.into()) as u64);
            let number = last.map_or(calendar.number_at(first), |last| last + 1);
            assert_eq!([first, end].map(|it| calendar.number_at(it)), [number; 2], "{calendar:?}");
            assert_eq!(calendar.start_of(number), pair[0], "{calendar:?}");
            last = Some(number);
        }
        assert!(last.is_some());
    }

    #[test]
    fn every_month_that_a_clock_can_reach_agrees_with_a_date_library() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..200 {
            let start = random_start(&mut random);
            let later = if round < 10 { 12 * 530 } else { 60 };
            let before = (1..12 * 60).rev().map(|months| start - Months::new(months));
            let after = (0..later).map(|months| start + Months::new(months));
            assert_windows(calendar("month", start), before.chain(after).map(unix));
        }
    }

    #[test]
    fn even_windows_are_whole_periods_from_their_start() {
        let mut random = fastrand::Rng::with_seed(2);
        for (name, period) in [("ns", 1), ("7ms", 7_000_000), ("day", DAY), ("year", 365 * DAY)] {
            for start in (0..50).map(|_| random_start(&mut random)) {
                let starts = (-70..70).map(|periods| unix(start) + periods * i128::from(period));
                assert_windows(calendar(name, start), starts);
            }
        }
    }

    #[test]
    fn calendars_with_the_same_windows_are_equal() {
        let of = |text: &str| text.parse::<Quota>().unwrap().calendar();
        assert_eq!(of("1/month"), of("2/month starting at 2031-07-01"));
        assert_eq!(of("1/day"), of("1/day starting at 2031-07-05T09:00+09:00"));
        for (one, other, are_equal) in [
            ("2027-01-15T00:00+09:00", "2030-06-14T15:00Z", true),
            ("2027-01-01T00:00+09:00", "2026-12-31T15:00Z", true),
            ("2027-03-01T00:00+09:00", "2027-02-28T15:00Z", false),
            ("2027-01-29T00:00+09:00", "2027-01-28T15:00Z", false),
        ] {
            let [one, other] =
                [one, other].map(|start| of(&format!("1/month starting at {start}")));
            assert_eq!(one == other, are_equal, "{one:?} and {other:?}");
        }
    }
}
