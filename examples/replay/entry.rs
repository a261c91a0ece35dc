//! One request, whatever the format that it came in.

use std::time::Duration;

/// A part that the log does not give is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Entry<'line> {
    /// Since the Unix epoch.
    pub time: Duration,
    pub client: &'line str,
    pub user: &'line str,
    pub tier: &'line str,
    pub method: &'line str,
    pub target: &'line str,
    pub status: Option<u16>,
}

/// Logs write a dash for a part that is missing.
pub fn without_dash(field: &str) -> &str {
    if field == "-" { "" } else { field }
}

/// The address in `192.0.2.1:80`, `[2001:db8::1]:80` or `2001:db8::1:80`.
pub fn without_port(socket: &str) -> Option<&str> {
    let (address, port) = socket.rsplit_once(':')?;
    port.parse::<u16>().is_ok().then(|| address.trim_matches(['[', ']']))
}

/// Reads `200`, `200.0` or `200 OK`. Servers write `0`, `-1` or `-` if there was no response.
pub fn status(field: &str) -> Option<u16> {
    let number: f64 = field.split(' ').next()?.parse().ok()?;
    ((100.0..1000.0).contains(&number) && number.fract() == 0.0).then_some(number as u16)
}

/// The method and the target in `GET /path HTTP/1.1`.
pub fn method_and_target(request: &str) -> (&str, &str) {
    let mut words = request.split_ascii_whitespace();
    (words.next().unwrap_or_default(), words.next().unwrap_or_default())
}
