//! Windows that follow the calendar: multiples of a period in Unix time, or months.

use std::time::Duration;

use crate::clock::{Timeline, nanos};
use crate::limit::calendar::Calendar;

/// Even windows are numbered from the one in which the limiter was built, to keep the numbers short.
#[derive(Clone, Copy, Debug)]
pub(super) struct Aligned {
    calendar: Calendar,
    /// Window 0 starts at this Unix time, less `lead` if that is before 1970.
    start: u64,
    lead: u64,
}

impl Aligned {
    pub(super) fn new(calendar: Calendar, origin: Duration) -> Self {
        let start = calendar.start_of(calendar.number_at(nanos(origin)));
        Self { calendar, start: start.max(0) as u64, lead: (-start).max(0) as u64 }
    }

    /// The number of the window of `now`, and the nanoseconds until it ends. If a key has `seen` a
    /// later window, this gives that one, as an old window never reopens.
    #[inline(always)]
    pub(super) fn at(&self, timeline: &Timeline, now: u64, seen: u64) -> (u64, u64) {
        let time = self.calendar.time(timeline, now);
        let Calendar::Even { period, .. } = self.calendar else { return self.month_at(time, seen) };
        let time = time.saturating_sub(self.start).saturating_add(self.lead);
        match seen.saturating_add(1).saturating_mul(period.get()).saturating_sub(time) {
            0 => (time / period, period.get() - time % period),
            left => (seen, left),
        }
    }

    /// Within a month this is one look at the calendar's table.
    fn month_at(&self, time: u64, seen: u64) -> (u64, u64) {
        let left = |number: u64| self.calendar.start_of(number + 1) - i128::from(time);
        let number = if left(seen) > 0 { seen } else { self.calendar.number_at(time) };
        (number, left(number).max(1) as u64)
    }

    /// How long so many windows last that follow this one.
    pub(super) fn span_after(&self, number: u64, windows: u64) -> u64 {
        let end = |number: u64| self.calendar.start_of(number.saturating_add(1));
        match self.calendar {
            Calendar::Even { period, .. } => windows.saturating_mul(period.get()),
            Calendar::Monthly { .. } => {
                (end(number.saturating_add(windows)) - end(number)).try_into().unwrap_or(u64::MAX)
            }
        }
    }

    /// How many numbers are used up in that time, whenever it starts.
    pub(super) fn numbers_for(&self, time: u64) -> u64 {
        match self.calendar {
            Calendar::Even { period, .. } => time / period + 2,
            Calendar::Monthly { .. } => self.calendar.number_at(u64::MAX) + 1,
        }
    }

    /// The last time at which the window's number is sure to be below `numbers`.
    pub(super) fn horizon(&self, origin: Duration, numbers: u64) -> u64 {
        let Calendar::Even { period, .. } = self.calendar else { return u64::MAX / 2 };
        let passed = nanos(origin) - self.start + self.lead;
        numbers.saturating_mul(period.get()).min(u64::MAX / 2).saturating_sub(passed + 1)
    }
}
