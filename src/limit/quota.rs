//! How much may pass, and how people write that.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

/// A count per period. It is plain data, checked when a limiter is built.
///
/// ```
/// use millpond::Quota;
/// use std::time::Duration;
///
/// assert_eq!("100/min".parse(), Ok(Quota::per_minute(100)));
/// assert_eq!("5 per second".parse(), Ok(Quota::per_second(5)));
/// assert_eq!("10/30s".parse(), Ok(Quota::new(10, Duration::from_secs(30))));
/// assert_eq!("9/day with a burst of 2".parse(), Ok(Quota::per_day(9).with_burst(2)));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Quota {
    count: u64,
    period: Duration,
    burst: Option<u64>,
}

impl Quota {
    /// `count` per `period`. A count of 0 denies everything.
    pub const fn new(count: u64, period: Duration) -> Self {
        Self { count, period, burst: None }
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

    /// Sets how many tokens a token bucket holds. Any other algorithm refuses a quota with this.
    #[must_use]
    pub const fn with_burst(self, burst: u64) -> Self {
        Self { burst: Some(burst), ..self }
    }

    /// How much passes in one period.
    pub const fn count(&self) -> u64 {
        self.count
    }

    /// The period.
    pub const fn period(&self) -> Duration {
        self.period
    }

    /// The burst if one was set, or else the count.
    pub const fn burst(&self) -> u64 {
        match self.burst {
            Some(burst) => burst,
            None => self.count,
        }
    }

    pub(crate) const fn has_burst(&self) -> bool {
        self.burst.is_some()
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

const WITH_BURST: &str = " with a burst of ";

/// Shows the quota as it parses.
impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nanos = self.period.as_nanos();
        let unit = UNITS.iter().find(|(unit, _)| nanos >= *unit && nanos.is_multiple_of(*unit));
        match unit.map(|(unit, names)| (nanos / unit, names[0])) {
            Some((1, name)) => write!(f, "{}/{name}", self.count)?,
            Some((multiple, name)) => write!(f, "{}/{multiple}{name}", self.count)?,
            None => write!(f, "{}/0s", self.count)?,
        }
        self.burst.map_or(Ok(()), |burst| write!(f, "{WITH_BURST}{burst}"))
    }
}

/// Reads `COUNT/PERIOD` or `COUNT per PERIOD`, in any letter case and with any spacing. A period
/// is an optional whole number and a unit, from `ns` to `year` (365 days). `with a burst of N`
/// may follow.
impl FromStr for Quota {
    type Err = ParseQuotaError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let refuse = |expected| ParseQuotaError { text: excerpt(text), expected };
        let lower = text.to_lowercase();
        let (rate, burst) = lower.split_once(WITH_BURST).unzip();
        let rate = rate.unwrap_or(&lower);
        let (count, period) =
            rate.split_once('/').or_else(|| rate.split_once("per")).ok_or_else(|| {
                refuse("a count and a period, such as \"100/min\" or \"5 per second\"")
            })?;
        let count = count
            .trim()
            .parse()
            .map_err(|_| refuse("a whole count below 2^64, in digits alone"))?;
        let burst = burst.map(|burst| burst.trim().parse()).transpose();
        let burst = burst.map_err(|_| refuse("a whole burst below 2^64, in digits alone"))?;
        Ok(Self { count, period: parse_period(period.trim()).map_err(refuse)?, burst })
    }
}

fn parse_period(text: &str) -> Result<Duration, &'static str> {
    const TOO_LONG: &str = "a shorter period";
    let name = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let multiple = match &text[..text.len() - name.len()] {
        "" => 1,
        digits => digits.parse::<u64>().map_err(|_| TOO_LONG)?,
    };
    let (unit, _) = UNITS
        .iter()
        .find(|(_, names)| names.contains(&name.trim_start()))
        .ok_or("a period such as \"min\" or \"30s\": a whole number of ns, us, ms, s, min, h, day, week or year")?;
    let nanos = u128::from(multiple) * unit;
    Ok(Duration::new((nanos / SECOND).try_into().map_err(|_| TOO_LONG)?, (nanos % SECOND) as u32))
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
