//! One line of an access log. It needs nothing from the rest of the example.

use std::time::Duration;

use jiff::Timestamp;

/// One request. A part that the log does not give is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Entry<'line> {
    /// Since the Unix epoch.
    pub time: Duration,
    pub client: &'line str,
    pub user: &'line str,
    pub tier: &'line str,
    pub method: &'line str,
    pub target: &'line str,
}

/// Reads `client ident user [time] "request" status size`, and ignores what follows, such as the
/// Combined Log Format's referrer and user agent. The error is what was expected.
pub fn parse(line: &str) -> Result<Entry<'_>, &'static str> {
    const TIME: &str = "a time since 1970, such as [01/Aug/1995:02:00:00 -0400]";
    // A client chooses its user name, which may hold brackets, but servers escape its quotes.
    let (head, tail) = split_at_request(line).ok_or("a [time], and then a request in quotes")?;
    let (who, time) = head.rsplit_once('[').ok_or(TIME)?;
    let (client, user) =
        client_and_user(who).ok_or("just a client, an identity and a user before the time")?;
    let time = Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", time).map_err(|_| TIME)?;
    let time = time.as_duration().try_into().map_err(|_| TIME)?;
    // Old servers leave a request's quotes as they are, so only the status shows where it ends.
    let (end, _) = (tail.match_indices('"'))
        .find(|&(at, _)| starts_with_status_and_size(&tail[at + 1..]))
        .ok_or("a closing quote, a status and a size after the request")?;
    let mut request = tail[..end].split_ascii_whitespace();
    let (method, target) = (request.next().unwrap_or_default(), request.next().unwrap_or_default());
    Ok(Entry { time, client, user, method, target, ..Entry::default() })
}

fn split_at_request(line: &str) -> Option<(&str, &str)> {
    line.match_indices('"')
        .find_map(|(at, _)| Some((line[..at].trim_end().strip_suffix(']')?, &line[at + 1..])))
}

fn client_and_user(who: &str) -> Option<(&str, &str)> {
    let (client, rest) = who.trim().split_once(char::is_whitespace)?;
    let (identity, user) = rest.trim_start().split_once(char::is_whitespace)?;
    let user = user.trim_start();
    // A user's name may have spaces. Otherwise, more fields mean that the first is not the client.
    (identity == "-" || !user.contains(char::is_whitespace))
        .then_some((client, if user == "-" { "" } else { user }))
}

fn starts_with_status_and_size(text: &str) -> bool {
    let is_number = |field: &&str| *field == "-" || field.bytes().all(|byte| byte.is_ascii_digit());
    text.starts_with([' ', '\t'])
        && text.split_ascii_whitespace().take(2).filter(is_number).count() == 2
}
