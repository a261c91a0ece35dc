//! A line that a server wrote reads back as it was meant, whatever the client put in it. Any
//! other line is refused, or gives parts that are really in it.

#![no_main]

#[path = "../../../examples/replay/formats/common_log.rs"]
mod common_log;
#[path = "../../../examples/replay/entry.rs"]
#[allow(dead_code, reason = "other formats use the rest")]
mod entry;
#[path = "../../../examples/replay/time.rs"]
#[allow(dead_code, reason = "other formats use the rest")]
mod time;

use std::time::Duration;

use common_log::parse;
use entry::Entry;
use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};
use libfuzzer_sys::fuzz_target;

/// As Apache logs a client's bytes. nginx differs in writing a quote as `\x22`.
fn escape(bytes: &[u8]) -> String {
    bytes.escape_ascii().to_string()
}

fn check_written(seconds: u32, quarters_east: i8, [user, target, agent]: [&[u8]; 3]) {
    let zone = TimeZone::fixed(Offset::from_seconds(i32::from(quarters_east % 57) * 900).unwrap());
    let time = Timestamp::from_second(seconds.into()).unwrap().to_zoned(zone);
    let time = time.strftime("%d/%b/%Y:%H:%M:%S %z");
    let (user, agent) = (format!("u{}", escape(user)), escape(agent));
    let target = format!("/{}", escape(target).replace(' ', "%20"));
    let line =
        format!(r#"192.0.2.7 - {user} [{time}] "GET {target} HTTP/1.1" 200 5 "-" "{agent}""#);
    let expected = Entry {
        time: Duration::from_secs(seconds.into()),
        client: "192.0.2.7",
        user: user.trim_end(),
        method: "GET",
        target: &target,
        status: Some(200),
        ..Entry::default()
    };
    assert_eq!(parse(&line), Ok(expected), "{line}");
}

fn check_damaged(line: &str) {
    let Ok(entry) = parse(line) else { return };
    let parts = [entry.client, entry.user, entry.method, entry.target];
    assert!(parts.iter().all(|part| line.contains(part)), "{line}");
    assert_eq!(parse(&format!(r#"{line} "x] " 404 0"#)), Ok(entry), "{line}");
}

fuzz_target!(|input: (u32, i8, [&[u8]; 3], u8, u8, &str)| {
    let (seconds, quarters_east, fields, start, len, damage) = input;
    check_written(seconds, quarters_east, fields);

    let mut line = r#"host - ann [01/Aug/1995:02:00:00 -0400] "GET /a HTTP/1.0" 200 5"#.to_owned();
    let start = usize::from(start) % line.len();
    line.replace_range(start..line.len().min(start + usize::from(len)), damage);
    check_damaged(&line);
});
