//! Windows that follow the calendar: multiples of a period in Unix time, or months.

use std::num::NonZeroU64;
use std::time::Duration;

use super::LAST_TIME;
use crate::clock::{Timeline, nanos};
use crate::limit::calendar::Calendar;

/// Even windows are numbered from the one in which the limiter was built, to keep the numbers short.
#[derive(Clone, Copy, Debug)]
pub(super) struct Aligned {
    calendar: Calendar,
    /// This much of window 0 had passed when the limiter was built.
    phase: u64,
}

impl Aligned {
    pub(super) fn new(calendar: Calendar, origin: Duration) -> Self {
        let origin = nanos(origin);
        Self {
            calendar,
            phase: (i128::from(origin) - calendar.start_of(calendar.number_at(origin))) as u64,
        }
    }

    /// Gives the number of the window of `now`, and the time until it ends. If a key has `seen` a
    /// later window, this gives that one, as an old window never reopens.
    #[inline(always)]
    pub(super) fn at(&self, timeline: &Timeline, now: u64, seen: u64) -> (u64, u64) {
        match self.calendar {
            Calendar::Even { period, .. } if timeline.stepped() == 0 => {
                even_window_at(now + self.phase, period, seen)
            }
            _ => self.by_calendar(timeline, now, seen),
        }
    }

    /// This is for months, or after a step of the system clock. Within a month it is one look at
    /// the calendar's table.
    #[inline(never)]
    fn by_calendar(&self, timeline: &Timeline, now: u64, seen: u64) -> (u64, u64) {
        let time = self.calendar.time(timeline, now);
        if let Calendar::Even { period, .. } = self.calendar {
            let since_start =
                i128::from(time) - i128::from(nanos(timeline.origin())) + i128::from(self.phase);
            let clamped = |time: i128| time.clamp(0, u64::MAX.into()) as u64;
            // A step back can lead to a time before window 0, which then lasts that much longer.
            let (number, left) = even_window_at(clamped(since_start), period, seen);
            return (number, left.saturating_add(clamped(-since_start)));
        }
        let left = |number: u64| self.calendar.start_of(number + 1) - i128::from(time);
        let number = if left(seen) > 0 { seen } else { self.calendar.number_at(time) };
        (number, left(number).max(1) as u64)
    }

    /// Says how long so many windows last that follow this one.
    pub(super) fn span_after(&self, number: u64, windows: u64) -> u64 {
        let end = |number: u64| self.calendar.start_of(number.saturating_add(1));
        (end(number.saturating_add(windows)) - end(number)).try_into().unwrap_or(u64::MAX)
    }

    /// Says how many numbers are used up in that time, whenever it starts.
    pub(super) fn numbers_for(&self, time: u64) -> u64 {
        match self.calendar {
            Calendar::Even { period, .. } => time / period + 2,
            Calendar::Monthly { .. } => self.calendar.number_at(u64::MAX) + 1,
        }
    }

    /// Gives the last time at which the window's number is sure to be below `numbers`.
    pub(super) fn horizon(&self, numbers: u64) -> u64 {
        let Calendar::Even { period, .. } = self.calendar else { return LAST_TIME };
        numbers.saturating_mul(period.get()).min(LAST_TIME).saturating_sub(self.phase + 1)
    }
}

#[inline]
fn even_window_at(time: u64, period: NonZeroU64, seen: u64) -> (u64, u64) {
    match seen.saturating_add(1).saturating_mul(period.get()).saturating_sub(time) {
        0 => (time / period, period.get() - time % period),
        left => (seen, left),
    }
}
