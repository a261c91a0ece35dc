//! Quotas with months and starts, as text.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chrono::{DateTime, FixedOffset};
use millpond::Quota;

fn parse(text: &str) -> Quota {
    text.parse().unwrap_or_else(|error| panic!("{error}"))
}

fn at(seconds: i64) -> SystemTime {
    let distance = Duration::from_secs(seconds.unsigned_abs());
    if seconds < 0 { UNIX_EPOCH - distance } else { UNIX_EPOCH + distance }
}

#[test]
fn a_month_is_read_however_it_is_typed() {
    for text in ["9/month", "9 per Month", " 9 / 1 MONTH ", "9/mo", "9/1months"] {
        assert_eq!(parse(text), Quota::per_month(9), "{text}");
    }
    assert_ne!(Quota::per_month(9), parse("9/31days"));
    assert_eq!(parse("9/m"), Quota::per_minute(9));
    let billed = Quota::per_month(9).starting_at(at(1_801_353_600));
    for start in ["2027-01-31", "2027-01-31t00:00z", "2027-01-31  00:00:00.000 -00:00"] {
        assert_eq!(parse(&format!("9/month  Starting\tat {start}")), billed, "{start}");
    }
}

#[test]
fn what_is_ambiguous_or_impossible_is_refused_with_its_cause() {
    let start = |text| format!("9/month starting at {text}");
    for (cause, texts) in [
        ("ambiguous", ["10/M", "10 per 5 M", "10/M with a burst of 2"].map(String::from)),
        ("one month", ["1/3months", "1/0month", "1/12mo"].map(String::from)),
        (
            "a UTC offset",
            ["2027-01-01T00:00", "2027-01-01 09:00:00", "2027-01-01T09:00:00.5"].map(start),
        ),
        ("a day that exists", ["2027-02-29", "2100-02-29", "2027-13-01"].map(start)),
        ("a day that exists", ["1969-12-31", "2555-01-01", "01/02/2027"].map(start)),
        ("a day that exists", ["2027-01-00", "2027-+1-01", "monday"].map(start)),
        (
            "a start such as",
            ["2027-01-01T24:00Z", "2027-01-01T00:00+9", "2027-01-01Té0:0é"].map(start),
        ),
        (
            "a start such as",
            ["2027-01-01T00:00:60Z", "2027-01-01T00:00Zz", "2027-01-01 Asia/Tokyo"].map(start),
        ),
    ] {
        for text in texts {
            let error = text.parse::<Quota>().unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}

#[test]
fn a_start_is_shown_as_a_date_library_reads_it_and_parses_back() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let nanos = random.u32(..1_000_000_000) * random.u32(..2);
        let offset =
            FixedOffset::east_opt(60 * random.i32(-1439..=1439) * random.i32(0..2)).unwrap();
        let utc = DateTime::from_timestamp(random.i64(86_400..18_000_000_000), nanos).unwrap();
        let start = utc.with_timezone(&offset);
        let quota = parse(&format!("9/week starting at {} with a burst of 2", start.to_rfc3339()));
        let shown = quota.to_string();
        let read = DateTime::parse_from_rfc3339(shown.split(' ').nth(3).unwrap()).unwrap();
        assert_eq!((read, read.offset(), parse(&shown)), (start, &offset, quota));

        let time = at(utc.timestamp()) + Duration::from_nanos(nanos.into());
        let text = format!("9/month starting at {}", utc.to_rfc3339());
        assert_eq!(Quota::per_month(9).starting_at(time), parse(&text));
    }
}

#[test]
fn a_start_before_1970_keeps_its_day_and_time() {
    let monday = at(-3 * 86_400 + 60);
    let shown = |quota: Quota| quota.starting_at(monday).to_string();
    assert_eq!(shown(parse("9/week")), "9/week starting at 1970-01-05T00:01:00Z");
    assert_eq!(shown(parse("9/month")), "9/month starting at 2369-12-29T00:01:00Z");
}

#[cfg(feature = "serde")]
#[test]
fn serde_writes_and_reads_the_same_text() {
    for text in
        ["100/min", "9/day with a burst of 2", "9/month starting at 2027-03-01T00:00:00+09:00"]
    {
        let json = format!("{text:?}");
        assert_eq!(serde_json::to_string(&parse(text)).unwrap(), json);
        assert_eq!(serde_json::from_str::<Quota>(&json).unwrap(), parse(text));
    }
}
