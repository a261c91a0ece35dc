//! The access logs of AWS's Application and Classic Load Balancers.

use crate::entry::{Entry, method_and_target, status, without_port};
use crate::time;

/// Whether the line starts as one of theirs does.
pub fn is_recognised(line: &str) -> bool {
    let mut fields = line.split_ascii_whitespace();
    fields.by_ref().take(2).any(|field| time::iso_8601(field).is_some())
        && fields.nth(1).and_then(without_port).is_some()
}

/// Reads `[type] time balancer client:port target:port`, three durations, two statuses, two sizes
/// and `"request"`, and ignores what follows. The error is what was expected.
pub fn parse(line: &str) -> Result<Entry<'_>, &'static str> {
    const LAYOUT: &str = "a load balancer's fields, and then a request in quotes";
    let (head, tail) = line.split_once('"').ok_or(LAYOUT)?;
    let (request, _) = tail.split_once('"').ok_or(LAYOUT)?;
    let fields: Vec<&str> = head.split_ascii_whitespace().collect();
    // The Classic Load Balancer writes no type.
    let without_type = &fields[usize::from(fields.len() == 12)..];
    let [time, _, client, _, _, _, _, code, _, _, _] = *without_type else { return Err(LAYOUT) };
    let (method, url) = method_and_target(request);
    let after_scheme = url.split_once("://").map_or(url, |(_, rest)| rest);
    Ok(Entry {
        time: time::iso_8601(time).ok_or("a time such as 1995-08-01T06:00:00.000000Z")?,
        client: without_port(client).ok_or("the client's address and port")?,
        method,
        target: after_scheme.find('/').map_or("", |at| &after_scheme[at..]),
        status: status(code),
        ..Entry::default()
    })
}
