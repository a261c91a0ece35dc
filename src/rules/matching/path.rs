//! A request's path, and the ways in which servers read it.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use smallvec::SmallVec;

/// These are a path's segments as one server sees them: decoded once, and in lower case.
pub(super) type Segments = Vec<Vec<u8>>;

/// Steps that some servers take before they route, and others do not.
const SPLIT_AT_ESCAPED_SLASH: u8 = 1;
const SPLIT_AT_BACKSLASH: u8 = 2;
const DROP_PARAMETERS: u8 = 4;
const DROP_DOTS: u8 = 8;
const DROP_EMPTY: u8 = 16;
const EVERY_STEP: u8 = 31;

/// A rule's path has at most this many segments.
pub(super) const DEEPEST: usize = 64;

/// This is a path as it was sent, without its host, its query and its first slash.
#[derive(Clone, Copy)]
pub(super) struct Path<'a> {
    text: &'a str,
}

impl<'a> Path<'a> {
    pub(super) fn new(target: &'a str) -> Self {
        let text = split_target(target).1;
        Self { text: text.strip_prefix('/').unwrap_or(text) }
    }

    /// Says whether the target is already its only reading, as most are.
    #[inline]
    pub(super) fn is_plain(target: &[u8]) -> bool {
        let is_plain = |byte: u8| matches!(byte, b'a'..=b'z' | b'/'..=b'9' | b'-' | b'_');
        // A fold has no early exit, so it compiles to vector instructions.
        target.iter().fold(true, |all, &byte| all & is_plain(byte))
            && !target.windows(2).fold(false, |any, pair| any | (pair == b"//"))
    }

    /// Gives the text of the only reading, if that takes no more than a change of case.
    pub(super) fn lower_case(self) -> Option<SmallVec<[u8; 128]>> {
        let text = self.text.strip_suffix('/').unwrap_or(self.text);
        let is_simple = !text.contains(['%', ';', '\\'])
            && text.split('/').all(|segment| !matches!(segment, "" | "." | ".."));
        is_simple.then(|| text.bytes().map(|byte| byte.to_ascii_lowercase()).collect())
    }

    /// Gives the segments, byte for byte.
    pub(super) fn as_sent(self) -> impl Iterator<Item = &'a str> {
        self.text.split('/')
    }

    pub(super) fn decoded(self) -> Cow<'a, [u8]> {
        percent_decode_str(self.text).into()
    }

    /// Gives the reading that takes every step.
    pub(super) fn reduced(self) -> Segments {
        self.reading(EVERY_STEP, usize::MAX)
    }

    /// Every distinct reading, cut off below any rule's path. They matter where a pattern has a
    /// `{name}`: `/u/a%2Fb/x` has three segments for one server, and four for another.
    pub(super) fn readings(self) -> Vec<Segments> {
        let decoded = self.decoded();
        let is_separator = |byte: &u8| b"/\\;".contains(byte);
        let pieces = || decoded.strip_suffix(b"/").unwrap_or(&decoded).split(is_separator);
        let slashes = |text: &[u8]| text.iter().filter(|&&byte| byte == b'/').count();
        let that_matter = [
            (SPLIT_AT_ESCAPED_SLASH, slashes(&decoded) != slashes(self.text.as_bytes())),
            (SPLIT_AT_BACKSLASH, decoded.contains(&b'\\')),
            (DROP_PARAMETERS, decoded.contains(&b';')),
            (DROP_DOTS, pieces().any(|piece| piece == b".")),
            (DROP_EMPTY, pieces().any(<[u8]>::is_empty)),
        ];
        let optional: u8 = that_matter.iter().filter(|step| step.1).map(|step| step.0).sum();
        let choices = (0..=EVERY_STEP).filter(|steps| steps | optional == EVERY_STEP);
        let mut readings: Vec<_> = choices.map(|steps| self.reading(steps, DEEPEST + 1)).collect();
        readings.sort_unstable();
        readings.dedup();
        readings
    }

    /// Says whether a server may end up with any of the segments. Whether an escaped slash or a
    /// backslash ends a `;parameter` depends on which is dealt with first.
    pub(super) fn is_ambiguous(self) -> bool {
        let decoded = self.decoded();
        self.text.contains(';') && self.text.contains('%')
            || decoded.contains(&b';') && decoded.contains(&b'\\')
            || has_double_dot(&decoded)
    }

    fn reading(self, steps: u8, most: usize) -> Segments {
        let takes = |step: u8| steps & step != 0;
        let is_separator = |&byte: &u8| match byte {
            b'/' => takes(SPLIT_AT_ESCAPED_SLASH),
            byte => byte == b'\\' && takes(SPLIT_AT_BACKSLASH),
        };
        let mut segments = Segments::new();
        for sent in self.text.strip_suffix('/').unwrap_or(self.text).split('/') {
            for whole in Cow::from(percent_decode_str(sent)).split(is_separator) {
                match if takes(DROP_PARAMETERS) { without_parameters(whole) } else { whole } {
                    b"." if takes(DROP_DOTS) => {}
                    b"" if takes(DROP_EMPTY) || self.text.is_empty() => {}
                    _ if segments.len() == most => return segments,
                    segment => segments.push(segment.to_ascii_lowercase()),
                }
            }
        }
        segments
    }
}

/// `/api/../x` is `/x` to one server, and reaches the handler of `/api/*` in another.
pub(super) fn has_double_dot(decoded: &[u8]) -> bool {
    let mut segments = decoded.split(|byte| b"/\\".contains(byte));
    segments.any(|segment| without_parameters(segment) == b"..")
}

fn without_parameters(segment: &[u8]) -> &[u8] {
    segment.split(|&byte| byte == b';').next().unwrap_or_default()
}

/// Gives the target's authority, if it has one, and its path.
pub(super) fn split_target(target: &str) -> (Option<&str>, &str) {
    let target = target.split(['?', '#']).next().unwrap_or_default();
    match target.split_once("://") {
        Some((scheme, rest)) if !scheme.contains('/') => {
            let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            (Some(authority), path)
        }
        _ => (None, target),
    }
}

/// Gives a segment up to its extension.
#[inline]
pub(super) fn stem(segment: &[u8]) -> &[u8] {
    segment.split(|&byte| byte == b'.').next().unwrap_or_default()
}
