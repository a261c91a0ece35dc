//! Text is a quota exactly if a second reader says so, and a limiter enforces what was written.

#![no_main]

use libfuzzer_sys::fuzz_target;
use millpond::{Algorithm, Limiter, ManualClock, Quota};

fn nanos_in(unit: &str) -> Option<u128> {
    let seconds = match unit {
        "ns" | "nanosecond" | "nanoseconds" => return Some(1),
        "us" | "µs" | "microsecond" | "microseconds" => return Some(1_000),
        "ms" | "millisecond" | "milliseconds" => return Some(1_000_000),
        "s" | "sec" | "secs" | "second" | "seconds" => 1,
        "m" | "min" | "mins" | "minute" | "minutes" => 60,
        "h" | "hr" | "hrs" | "hour" | "hours" => 3_600,
        "d" | "day" | "days" => 86_400,
        "w" | "week" | "weeks" => 604_800,
        "mo" | "month" | "months" => 2_678_400,
        "y" | "yr" | "year" | "years" => 31_536_000,
        _ => return None,
    };
    Some(seconds * 1_000_000_000)
}

/// The leading digits, and what follows them and any space.
fn split_digits(text: &str) -> (&str, &str) {
    let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    (digits, rest.trim_start())
}

/// The count and the period in nanoseconds, read from left to right.
fn read(text: &str) -> Option<(u64, u128)> {
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    let (lower, spelled) = (text.to_ascii_lowercase(), text);
    let text = lower.as_str();
    let text = match text.split_once(" with a burst of ") {
        Some((rate, burst)) => burst.trim().parse::<u64>().ok().and(Some(rate.trim()))?,
        None => text.trim(),
    };
    let text = text.split_once(" starting at ").map_or(text, |(rate, _)| rate);
    let (count, rest) = split_digits(text.strip_prefix('+').unwrap_or(text));
    let period = rest.strip_prefix('/').or(rest.strip_prefix("per"))?;
    let (multiple, unit) = split_digits(period.trim_start());
    let multiple: u64 = if multiple.is_empty() { 1 } else { multiple.parse().ok()? };
    let unit = unit.to_lowercase();
    let is_ambiguous = unit == "m" && spelled[..text.len()].ends_with('M');
    if is_ambiguous || (unit.starts_with("mo") && multiple != 1) {
        return None;
    }
    let nanos = u128::from(multiple) * nanos_in(&unit)?;
    (nanos / 1_000_000_000 < 1 << 64).then_some((count.parse().ok()?, nanos))
}

fuzz_target!(|text: &str| {
    let parsed = text.parse::<Quota>();
    let figures = parsed.as_ref().ok().map(|quota| (quota.count(), quota.period().as_nanos()));
    // The second reader skips a start, which is checked by showing it and reading it again.
    let has_bad_start = parsed.is_err() && text.to_lowercase().contains("starting");
    assert!(has_bad_start || figures == read(text));
    let Ok(quota) = parsed else { return };
    assert_eq!(quota.to_string().parse(), Ok(quota));

    for &algorithm in Algorithm::ALL {
        let clock = ManualClock::new();
        let builder = Limiter::builder(quota).algorithm(algorithm).clock(clock.clone());
        let Ok(limiter) = builder.build() else { continue };
        let whole = if quota.count() == 0 { 0 } else { quota.burst() };
        assert!(limiter.try_acquire_n(whole).is_allowed(), "{algorithm}");
        let denial = limiter.try_acquire();
        assert!(!denial.is_allowed(), "{algorithm}");
        assert_eq!(denial.retry_after().is_some(), quota.count() > 0, "{algorithm}");
    }
});
