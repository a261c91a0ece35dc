//! How much may pass, and how people write that.

use std::fmt;
use std::num::NonZeroU64;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use super::Start;
use super::calendar::Calendar;

/// A count per period. It is plain data, checked when a limiter is built.
///
/// ```
/// use millpond::Quota;
/// use std::time::Duration;
///
/// assert_eq!("100/min".parse(), Ok(Quota::per_minute(100)));
/// assert_eq!("5 per second".parse(), Ok(Quota::per_second(5)));
/// assert_eq!("10/30s".parse(), Ok(Quota::new(10, Duration::from_secs(30))));
/// assert_eq!("10000/month".parse(), Ok(Quota::per_month(10_000)));
/// assert_eq!("9/day with a burst of 2".parse(), Ok(Quota::per_day(9).with_burst(2)));
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Quota {
    // The fields are flat because a `Duration` and two `Option`s would add 24 bytes of padding.
    count: u64,
    seconds: u64,
    nanos: u32,
    is_monthly: bool,
    burst: u64,
    has_burst: bool,
    start: Start,
}

const _: () = assert!(size_of::<Quota>() <= 40);

impl Quota {
    /// `count` per `period`. A count of 0 denies everything.
    pub const fn new(count: u64, period: Duration) -> Self {
        Self {
            count,
            seconds: period.as_secs(),
            nanos: period.subsec_nanos(),
            is_monthly: false,
            burst: count,
            has_burst: false,
            start: Start::NONE,
        }
    }

    /// `count` a second.
    pub const fn per_second(count: u64) -> Self {
        Self::new(count, Duration::from_secs(1))
    }

    /// `count` a minute.
    pub const fn per_minute(count: u64) -> Self {
        Self::new(count, Duration::from_secs(60))
    }

    /// `count` an hour.
    pub const fn per_hour(count: u64) -> Self {
        Self::new(count, Duration::from_secs(3600))
    }

    /// `count` a day.
    pub const fn per_day(count: u64) -> Self {
        Self::new(count, Duration::from_secs(86_400))
    }

    /// `count` in each calendar month of UTC. This implies the fixed window, and any other
    /// algorithm refuses it.
    pub const fn per_month(count: u64) -> Self {
        Self { is_monthly: true, ..Self::new(count, Duration::from_secs(31 * 86_400)) }
    }

    /// Aligns the windows so that one of them starts at `start`, which may be past or future. This
    /// implies the fixed window, and any other algorithm refuses it.
    ///
    /// A monthly quota renews on that day and time in UTC, or on a shorter month's last day. To
    /// count days at another UTC offset, parse the quota from text. Named time zones, and so
    /// daylight saving time, are not supported.
    ///
    /// ```
    /// use millpond::Quota;
    /// use std::time::{Duration, UNIX_EPOCH};
    ///
    /// let signed_up = UNIX_EPOCH + Duration::from_secs(1_801_387_800);
    /// let billed = Quota::per_month(500).starting_at(signed_up);
    /// assert_eq!(billed.to_string(), "500/month starting at 2027-01-31T09:30:00Z");
    ///
    /// // This renews at midnight in Tokyo on the first of every month.
    /// let tokyo: Quota = "500/month starting at 2027-03-01T00:00:00+09:00".parse()?;
    /// # Ok::<(), millpond::ParseQuotaError>(())
    /// ```
    #[must_use]
    pub fn starting_at(self, start: SystemTime) -> Self {
        self.with_start(Start::aligned_with(start, (!self.is_monthly).then(|| self.period())))
    }

    /// Sets how many tokens a token bucket holds. Any other algorithm refuses a quota with this.
    #[must_use]
    pub const fn with_burst(self, burst: u64) -> Self {
        Self { burst, has_burst: true, ..self }
    }

    /// How much passes in one period.
    pub const fn count(&self) -> u64 {
        self.count
    }

    /// The period. For a [monthly](Self::is_monthly) quota this is the longest month, 31 days.
    #[inline]
    pub const fn period(&self) -> Duration {
        Duration::new(self.seconds, self.nanos)
    }

    /// Whether the quota counts in calendar months.
    pub const fn is_monthly(&self) -> bool {
        self.is_monthly
    }

    /// The burst if one was set, or else the count.
    pub const fn burst(&self) -> u64 {
        self.burst
    }

    pub(crate) const fn has_burst(&self) -> bool {
        self.has_burst
    }

    /// Gives the same windows and burst, with another count.
    pub(crate) const fn with_count(self, count: u64) -> Self {
        Self { count, burst: if self.has_burst { self.burst } else { count }, ..self }
    }

    pub(crate) const fn with_start(self, start: Start) -> Self {
        Self { start, ..self }
    }

    pub(crate) fn start(&self) -> Option<Start> {
        (self.start != Start::NONE).then_some(self.start)
    }

    /// Says whether the quota has months or a start, which only the fixed window can follow.
    pub(crate) fn needs_fixed_window(&self) -> bool {
        self.is_monthly || self.start().is_some()
    }

    /// Gives the quota's aligned windows, unless its period is zero or above 584 years.
    pub(crate) fn calendar(&self) -> Option<Calendar> {
        let start = self.start().unwrap_or_default();
        if self.is_monthly {
            return Some(start.months());
        }
        Some(start.periods(NonZeroU64::new(self.period().as_nanos().try_into().ok()?)?))
    }
}

const SECOND: u128 = 1_000_000_000;

/// Longest first. A unit is shown by its first name.
const UNITS: [(u128, &[&str]); 9] = [
    (365 * 86_400 * SECOND, &["year", "years", "y", "yr"]),
    (7 * 86_400 * SECOND, &["week", "weeks", "w"]),
    (86_400 * SECOND, &["day", "days", "d"]),
    (3600 * SECOND, &["h", "hr", "hrs", "hour", "hours"]),
    (60 * SECOND, &["min", "mins", "m", "minute", "minutes"]),
    (SECOND, &["s", "sec", "secs", "second", "seconds"]),
    (1_000_000, &["ms", "millisecond", "milliseconds"]),
    (1_000, &["us", "µs", "microsecond", "microseconds"]),
    (1, &["ns", "nanosecond", "nanoseconds"]),
];

const MONTH: [&str; 3] = ["month", "months", "mo"];
const STARTING_AT: &str = " starting at ";
const WITH_BURST: &str = " with a burst of ";

/// Shows the quota as it parses.
impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nanos = self.period().as_nanos();
        let unit = UNITS.iter().find(|(unit, _)| nanos >= *unit && nanos.is_multiple_of(*unit));
        match unit.map(|(unit, names)| (nanos / unit, names[0])) {
            _ if self.is_monthly => write!(f, "{}/{}", self.count, MONTH[0])?,
            Some((1, name)) => write!(f, "{}/{name}", self.count)?,
            Some((multiple, name)) => write!(f, "{}/{multiple}{name}", self.count)?,
            None => write!(f, "{}/0s", self.count)?,
        }
        if let Some(start) = self.start() {
            write!(f, "{STARTING_AT}{start}")?;
        }
        if self.has_burst {
            write!(f, "{WITH_BURST}{}", self.burst)?;
        }
        Ok(())
    }
}

impl fmt::Debug for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Quota({self})")
    }
}

/// Reads `COUNT/PERIOD` or `COUNT per PERIOD`, in any letter case and with any spacing.
///
/// A period is `month`, or an optional whole number and a unit from `ns` to `year` (365 days). A
/// capital `M` is refused, as it could mean minutes or months. `with a burst of N` may follow, or
/// `starting at` and a date, such as `2027-01-31` (in UTC) or `2027-01-01T00:00:00+09:00`.
impl FromStr for Quota {
    type Err = ParseQuotaError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse(text).map_err(|expected| ParseQuotaError { text: excerpt(text), expected })
    }
}

/// An error says what was expected.
fn parse(text: &str) -> Result<Quota, &'static str> {
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    let (text, burst) = split_at_word(&text, WITH_BURST);
    let (text, start) = split_at_word(text, STARTING_AT);
    let (count, Some(period)) = split_at_word(text, if text.contains('/') { "/" } else { "per" })
    else {
        return Err("a count and a period, such as \"100/min\" or \"5 per second\"");
    };
    let count = count.parse().map_err(|_| "a whole count below 2^64, in digits alone")?;
    let mut quota = parse_period(period)?.with_count(count);
    if let Some(start) = start {
        quota = quota.with_start(start.parse()?);
    }
    if let Some(burst) = burst {
        let burst = burst.parse().map_err(|_| "a whole burst below 2^64, in digits alone")?;
        quota = quota.with_burst(burst);
    }
    Ok(quota)
}

/// Says what comes before `word`, and what comes after it if it is there, in any letter case.
fn split_at_word<'a>(text: &'a str, word: &str) -> (&'a str, Option<&'a str>) {
    match text.to_ascii_lowercase().find(word) {
        Some(at) => (text[..at].trim(), Some(text[at + word.len()..].trim())),
        None => (text, None),
    }
}

/// Gives a quota of nothing in that period.
fn parse_period(text: &str) -> Result<Quota, &'static str> {
    const TOO_LONG: &str = "a shorter period";
    let name = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let multiple = match &text[..text.len() - name.len()] {
        "" => 1,
        digits => digits.parse::<u64>().map_err(|_| TOO_LONG)?,
    };
    if name.trim_start() == "M" {
        return Err("\"min\" or \"month\", as \"M\" is ambiguous");
    }
    let name = name.trim_start().to_lowercase();
    if MONTH.contains(&&*name) {
        return (multiple == 1)
            .then_some(Quota::per_month(0))
            .ok_or("one month, or a period in days");
    }
    let (unit, _) = UNITS
        .iter()
        .find(|(_, names)| names.contains(&&*name))
        .ok_or("a period such as \"min\", \"30s\" or \"month\"; the units are ns, us, ms, s, min, h, day, week and year")?;
    let nanos = u128::from(multiple) * unit;
    let seconds = (nanos / SECOND).try_into().map_err(|_| TOO_LONG)?;
    Ok(Quota::new(0, Duration::new(seconds, (nanos % SECOND) as u32)))
}

/// Enough of a user's text to recognise it in an error.
pub(crate) fn excerpt(text: &str) -> String {
    text.chars().take(64).collect()
}

/// Text that is not a [`Quota`].
///
/// ```
/// let error = "100/fortnight".parse::<millpond::Quota>().unwrap_err();
/// assert!(error.to_string().contains("fortnight"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseQuotaError {
    text: String,
    expected: &'static str,
}

impl fmt::Display for ParseQuotaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} is not a quota: expected {}", self.text, self.expected)
    }
}

impl std::error::Error for ParseQuotaError {}
