//! HAProxy's HTTP log (`option httplog`), with or without what syslog puts before each line.

use std::time::Duration;

use crate::entry::{Entry, method_and_target, status, without_port};
use crate::time;

/// HAProxy cuts a line at 1,024 bytes, of which syslog's own header takes a few.
const CUT_LINE: usize = 960;

/// Whether the line is one of its requests or one of its messages.
pub fn is_recognised(line: &str) -> bool {
    split(line).is_some() || is_message(line)
}

/// Reads `client:port [time] frontend backend/server timers status ... "request"`, and gives `None`
/// for a message. The error is what was expected.
pub fn parse(line: &str) -> Result<Option<Entry<'_>>, &'static str> {
    const LAYOUT: &str = "HAProxy's fields under `option httplog`, and then a request in quotes";
    let Some((client, time, rest)) = split(line) else {
        return if is_message(line) { Ok(None) } else { Err(LAYOUT) };
    };
    let mut fields = rest.split_ascii_whitespace();
    // A connection that failed before any request has `frontend/bind:` and a reason.
    if fields.next().is_some_and(|frontend| frontend.ends_with(':')) {
        return Ok(None);
    }
    fields.nth(1).filter(|timers| timers.split('/').count() == 5).ok_or(LAYOUT)?;
    // It escapes the quotes in captured headers and in the request.
    let (_, quoted) = rest.split_once('"').ok_or(LAYOUT)?;
    let whole = quoted.split_once('"').map(|(request, _)| request);
    let request = whole.or((line.len() >= CUT_LINE).then_some(quoted)).ok_or(LAYOUT)?;
    let (method, target) = method_and_target(request);
    let status = fields.next().and_then(status);
    Ok(Some(Entry { time, client, method, target, status, ..Entry::default() }))
}

/// The client, the time, and what follows them.
fn split(line: &str) -> Option<(&str, Duration, &str)> {
    line.match_indices(" [").take(2).find_map(|(at, _)| {
        let (time, rest) = line[at + 2..].split_once(']')?;
        let client = without_port(line[..at].rsplit(' ').next()?)?;
        Some((client, time::common_log(&format!("{time} +0000"))?, rest))
    })
}

/// A message starts with a word, as in `Proxy web started.`, or a level, as in `[NOTICE]`.
/// `Connect from` is no message: it is all that is logged without `option httplog`.
fn is_message(line: &str) -> bool {
    let after_tag = line.split_once("haproxy[").and_then(|(_, rest)| rest.split_once("]: "));
    let text = after_tag.map_or(line, |(_, text)| text);
    let word = text.split(' ').next().unwrap_or_default();
    let is_word = word.bytes().all(|byte| byte.is_ascii_alphabetic()) && word != "Connect";
    let is_level = ["[NOTICE]", "[WARNING]", "[ALERT]"].contains(&word);
    is_level || is_word && (after_tag.is_some() || ["Proxy", "Server"].contains(&word))
}
