//! Envoy's default access log, and Istio's, which adds fields to it.

use std::time::Duration;

use crate::entry::{Entry, method_and_target, status, without_dash, without_port};
use crate::time;

/// Whether the line starts as one of its requests or one of its messages does.
pub fn is_recognised(line: &str) -> bool {
    split_time(line).is_some_and(|(_, rest)| rest.starts_with(" \"") || rest.starts_with('['))
}

/// Reads `[time] "request" status`, flags, sizes and durations, and `"X-Forwarded-For"`. It gives
/// `None` for a message. The error is what was expected.
pub fn parse(line: &str) -> Result<Option<Entry<'_>>, &'static str> {
    const LAYOUT: &str = "Envoy's fields: a [time], a request in quotes, a status and a client";
    let (time, rest) = split_time(line).ok_or(LAYOUT)?;
    if rest.starts_with('[') {
        return Ok(None);
    }
    // A target may hold quotes but no spaces, so the request is three words.
    let words: Vec<&str> = rest.splitn(6, ' ').collect();
    let ["", _, _, protocol, code, tail] = words[..] else { return Err(LAYOUT) };
    let request = rest.strip_prefix(" \"").filter(|_| protocol.ends_with('"')).ok_or(LAYOUT)?;
    let (method, target) = method_and_target(request);

    let (forwarded, tail) = quoted_after_numbers(tail).ok_or(LAYOUT)?;
    let client = Some(without_dash(forwarded)).filter(|client| !client.is_empty());
    let client = client.or_else(|| istio_peer(tail)).ok_or(
        "a client in the X-Forwarded-For field, which Envoy fills under `use_remote_address`",
    )?;
    let (method, target, status) = (without_dash(method), without_dash(target), status(code));
    Ok(Some(Entry { time, client, method, target, status, ..Entry::default() }))
}

fn split_time(line: &str) -> Option<(Duration, &str)> {
    let (time, rest) = line.trim_start().strip_prefix('[')?.split_once(']')?;
    Some((time::iso_8601(time)?, rest))
}

/// The quoted field that follows two sizes and two durations, and the rest of the line.
fn quoted_after_numbers(text: &str) -> Option<(&str, &str)> {
    let is_number = |field: &&str| field.parse::<u64>().is_ok();
    let (at, _) = (text.match_indices(" \""))
        .take(2)
        .find(|&(at, _)| text[..at].rsplit(' ').skip(1).take(3).filter(is_number).count() == 3)?;
    text[at + 2..].split_once('"')
}

/// Istio's line ends in the peer's address, the server's name and the route's name.
fn istio_peer(tail: &str) -> Option<&str> {
    without_port(tail.rsplit('"').next()?.split_ascii_whitespace().nth_back(2)?)
}
