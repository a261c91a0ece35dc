//! The Common and Combined Log Formats, with or without the virtual host first.

use std::net::IpAddr;

use crate::entry::{Entry, method_and_target, status, without_dash};
use crate::time;

/// Reads `[host] client ident user [time] "request" status size`, and ignores what follows, such
/// as the referrer and the user agent. The error is what was expected.
pub fn parse(line: &str) -> Result<Entry<'_>, &'static str> {
    const TIME: &str = "a time since 1970, such as [01/Aug/1995:02:00:00 -0400]";
    // A client chooses its user name, which may hold brackets, but servers escape its quotes.
    let (head, tail) = split_at_request(line).ok_or("a [time], and then a request in quotes")?;
    let (who, time) = head.rsplit_once('[').ok_or(TIME)?;
    let (client, user) = client_and_user(who.trim())
        .ok_or("just a client, an identity and a user before the time, or a host and those")?;
    let time = time::common_log(time).ok_or(TIME)?;
    // Old servers leave a request's quotes as they are, so only the status shows where it ends.
    let (end, code) = (tail.match_indices('"'))
        .find_map(|(at, _)| Some((at, status_before_size(&tail[at + 1..])?)))
        .ok_or("a closing quote, a status and a size after the request")?;
    let ((method, target), status) = (method_and_target(&tail[..end]), status(code));
    Ok(Entry { time, client, user: without_dash(user), method, target, status, tier: "" })
}

fn split_at_request(line: &str) -> Option<(&str, &str)> {
    line.match_indices('"')
        .find_map(|(at, _)| Some((line[..at].trim_end().strip_suffix(']')?, &line[at + 1..])))
}

/// A user's name may have spaces, so it is the identity, nearly always `-`, that shows the layout.
fn client_and_user(who: &str) -> Option<(&str, &str)> {
    let is_address = |field: &str| field.parse::<IpAddr>().is_ok();
    let (first, rest) = split_field(who)?;
    let (second, rest) = split_field(rest)?;
    match split_field(rest) {
        _ if second == "-" => Some((first, rest)),
        None if !is_address(second) => Some((first, rest)),
        // A server and its client, or a client and its proxy: the user has to say which.
        Some(("-", user)) if is_address(first) && is_address(second) => {
            Some((who[..who.len() - rest.len()].trim_end(), user))
        }
        Some(("-", user)) => Some((second, user)),
        _ => None,
    }
}

/// A space after a comma is within a list of addresses, and does not end the field.
fn split_field(text: &str) -> Option<(&str, &str)> {
    let mut spaces = text.match_indices([' ', '\t']);
    let (end, _) = spaces.find(|&(at, _)| !text[..at].ends_with([',', ' ']))?;
    Some((text[..end].trim_matches('"'), text[end..].trim_start()))
}

fn status_before_size(text: &str) -> Option<&str> {
    let is_number = |field: &&str| *field == "-" || field.bytes().all(|byte| byte.is_ascii_digit());
    let mut fields = text.strip_prefix([' ', '\t'])?.split_ascii_whitespace();
    let status = fields.next().filter(is_number)?;
    fields.next().filter(is_number).map(|_| status)
}
