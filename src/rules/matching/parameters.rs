//! Query parameters and cookies, however they are spelled.

use std::borrow::Cow;

use percent_encoding::percent_decode;
use smallvec::SmallVec;

/// Some server takes this value to be the parameter's.
pub(super) struct Occurrence<'a> {
    /// Decoded once.
    pub(super) value: Cow<'a, [u8]>,
    /// This is set if every server takes it so.
    pub(super) is_certain: bool,
}

/// Some servers ignore a name's letter case, split at `;` too, or read `name[]` as `name`.
pub(super) fn in_query<'a>(query: &'a str, name: &str) -> impl Iterator<Item = Occurrence<'a>> {
    query.split('&').flat_map(move |whole| {
        let pieces = whole.contains(';').then(|| whole.split(';')).into_iter().flatten();
        let pairs = pieces.map(|piece| (piece, false)).chain([(whole, true)]);
        pairs.filter_map(move |(pair, is_whole)| {
            let (sent_name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let sent_name = decode(sent_name.as_bytes());
            is_spelling_of(&sent_name, name).then(|| Occurrence {
                value: decode(value.as_bytes()),
                is_certain: is_whole && *sent_name == *name.as_bytes(),
            })
        })
    })
}

/// Some servers also decode a cookie's name, and most take the quotes off its value.
pub(super) fn in_cookies<'a>(
    lines: impl Iterator<Item = &'a [u8]>,
    name: &str,
) -> impl Iterator<Item = Occurrence<'a>> {
    lines.flat_map(|line| line.split(|&byte| byte == b';')).filter_map(move |pair| {
        let (sent_name, value) = pair.split_at(pair.iter().position(|&byte| byte == b'=')?);
        let value = value[1..].trim_ascii();
        let unquoted = value.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\""));
        is_spelling_of(&decode(sent_name), name).then(|| Occurrence {
            value: decode(unquoted.unwrap_or(value)),
            is_certain: sent_name.trim_ascii() == name.as_bytes(),
        })
    })
}

fn is_spelling_of(sent: &[u8], name: &str) -> bool {
    sent.trim_ascii().split_at_checked(name.len()).is_some_and(|(start, rest)| {
        start.eq_ignore_ascii_case(name.as_bytes()) && matches!(rest, [] | [b'[', ..])
    })
}

fn decode(text: &[u8]) -> Cow<'_, [u8]> {
    if !text.contains(&b'+') {
        return percent_decode(text).into();
    }
    let spaced: Vec<_> = text.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
    Cow::Owned(percent_decode(&spaced).collect())
}

/// Gives one spelling for all that differ in letter case, in surrounding space, in `+` for a space,
/// or in a number's leading zeros.
pub(super) fn fold(value: &[u8]) -> SmallVec<[u8; 64]> {
    let mut folded: SmallVec<[u8; 64]> = match str::from_utf8(value) {
        Ok(text) if !text.is_ascii() => text.to_lowercase().into_bytes().into(),
        _ => value.iter().map(u8::to_ascii_lowercase).collect(),
    };
    folded.iter_mut().filter(|byte| **byte == b'+').for_each(|byte| *byte = b' ');
    let mut text = folded.trim_ascii();
    if text.iter().all(u8::is_ascii_digit) {
        while let [b'0', rest @ ..] = text
            && !rest.is_empty()
        {
            text = rest;
        }
    }
    text.into()
}
