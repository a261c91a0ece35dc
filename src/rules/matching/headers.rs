//! What a request's method, host and headers are, whichever version of HTTP brought them.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::request::RequestView;

/// These schemes of `Authorization` are not usually written with one capital at the start.
const SCHEMES: [&str; 9] =
    ["ApiKey", "AWS", "AWS4-HMAC-SHA256", "DPoP", "HOBA", "JWT", "NTLM", "OAuth", "SCRAM-SHA-256"];

pub(super) type HeaderValues<'a> = SmallVec<[Cow<'a, [u8]>; 2]>;

/// A WebSocket opens with `GET` over HTTP/1.1, and with `CONNECT` and a path over HTTP/2.
#[inline]
pub(super) fn method(request: &impl RequestView) -> &str {
    if opens_websocket(request) { "GET" } else { request.method() }
}

#[inline]
fn opens_websocket(request: &impl RequestView) -> bool {
    request.method() == "CONNECT" && request.target().contains('/')
}

/// Every value of the header with this lower-case name, each in its one spelling.
pub(super) fn all<'a>(request: &'a impl RequestView, name: &str) -> HeaderValues<'a> {
    let lines = request.header(name).map(|line| respelled(name, line));
    match name {
        "host" => {
            request.authority().map(|it| host(it.as_bytes())).into_iter().chain(lines).collect()
        }
        // HTTP/2 may send each cookie on a line of its own.
        "cookie" => {
            lines.reduce(|all, line| [&*all, b"; ", &line].concat().into()).into_iter().collect()
        }
        "upgrade" if opens_websocket(request) => [b"websocket".into()].into_iter().collect(),
        _ => lines.collect(),
    }
}

/// Gives the values that applications read: the first line. If the target names one host and `Host`
/// another, some read the one and some the other.
pub(super) fn read<'a>(request: &'a impl RequestView, name: &str) -> HeaderValues<'a> {
    let mut values = all(request, name);
    values.truncate(if name == "host" { 2 } else { 1 });
    values
}

/// Gives one spelling for all the values of this header that mean the same.
pub(super) fn respelled<'a>(name: &str, value: &'a [u8]) -> Cow<'a, [u8]> {
    match name {
        "host" => host(value),
        "authorization" | "proxy-authorization" => credentials(value),
        _ => value.into(),
    }
}

/// Gives the host in lower case, with no user, port or final dot.
fn host(authority: &[u8]) -> Cow<'_, [u8]> {
    let host = authority.trim_ascii().rsplit(|&byte| byte == b'@').next().unwrap_or_default();
    let end = match host {
        [b'[', ..] => host.iter().position(|&byte| byte == b']').map(|at| at + 1),
        _ => host.iter().position(|&byte| byte == b':'),
    };
    let mut host = &host[..end.unwrap_or(host.len())];
    while let [name @ .., b'.'] = host {
        host = name;
    }
    if host.iter().any(u8::is_ascii_uppercase) {
        host.to_ascii_lowercase().into()
    } else {
        host.into()
    }
}

/// Gives the scheme as clients usually write it, one space, and the rest. Keys on Redis are stored
/// under this spelling.
fn credentials(value: &[u8]) -> Cow<'_, [u8]> {
    let value = value.trim_ascii();
    let Some(at) = value.iter().position(u8::is_ascii_whitespace) else { return value.into() };
    let (scheme, rest) = (&value[..at], value[at..].trim_ascii());
    let mut usual = SmallVec::<[u8; 24]>::from_slice(scheme);
    match SCHEMES.iter().find(|known| known.as_bytes().eq_ignore_ascii_case(scheme)) {
        Some(known) => usual.copy_from_slice(known.as_bytes()),
        None => {
            usual.make_ascii_lowercase();
            usual[0].make_ascii_uppercase();
        }
    }
    usual.push(b' ');
    if value.strip_prefix(&*usual) == Some(rest) {
        value.into()
    } else {
        [&usual, rest].concat().into()
    }
}
