//! Paths, reduced so that every spelling that some server treats as one path is one path.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use super::RulesError;

/// A path without its host and query, decoded once, in lower case, and with no `;parameters`.
pub(super) struct Path<'a> {
    /// Segments between slashes. Empty ones mean nothing.
    text: Cow<'a, [u8]>,
    /// Servers disagree on which of the segments count. `/api/../x` is `/x` to one, and reaches
    /// the handler of `/api/*` in another.
    pub(super) is_ambiguous: bool,
}

impl<'a> Path<'a> {
    #[inline]
    pub(super) fn new(target: &'a str) -> Self {
        let is_plain = |byte: u8| matches!(byte, b'a'..=b'z' | b'/'..=b'9' | b'-' | b'_');
        // A fold has no early exit, so it compiles to vector instructions.
        if target.bytes().fold(true, |all, byte| all & is_plain(byte)) {
            return Self { text: target.as_bytes().into(), is_ambiguous: false };
        }
        Self::reduce(target)
    }

    fn reduce(target: &str) -> Self {
        let target = target.split(['?', '#']).next().unwrap_or_default();
        let path = match target.split_once("://") {
            Some((scheme, rest)) if !scheme.contains('/') => {
                rest.split_once('/').unwrap_or_default().1
            }
            _ => target,
        };
        // Whether an escaped slash ends a parameter depends on which is dealt with first.
        let mut is_ambiguous = path.contains(';') && path.contains(['%', '\\']);
        let mut text = Vec::with_capacity(path.len() + 1);
        for segment in Cow::from(percent_decode_str(path)).split(|byte| b"/\\".contains(byte)) {
            match segment.split(|&byte| byte == b';').next().unwrap_or_default() {
                b"." => {}
                b".." => is_ambiguous = true,
                name => text.extend(name.iter().map(u8::to_ascii_lowercase).chain([b'/'])),
            }
        }
        Self { text: text.into(), is_ambiguous }
    }

    #[inline]
    pub(super) fn segments(&self) -> impl Iterator<Item = &[u8]> {
        self.text.split(|&byte| byte == b'/').filter(|segment| !segment.is_empty())
    }
}

/// The paths that a rule applies to.
pub(super) struct Pattern<'a> {
    pub(super) path: Path<'a>,
    pub(super) is_prefix: bool,
}

impl<'a> Pattern<'a> {
    pub(super) fn parse(text: &'a str) -> Result<Self, RulesError> {
        const DEEPEST: usize = 64;
        let trimmed = text.trim();
        let prefix = trimmed.strip_suffix("/*");
        let literal = prefix.unwrap_or(trimmed);
        let path = Path::new(literal);
        let expected = if !trimmed.starts_with('/') {
            "a path that starts with \"/\""
        } else if literal.contains(['*', '{']) || literal.contains("/:") {
            "an exact path, or a prefix with \"/*\" at its end, and no other wildcard"
        } else if literal.contains(['?', '#', ';']) || path.is_ambiguous {
            "a path with no \"?\", \"#\", \";\" or \"..\""
        } else if path.segments().count() > DEEPEST {
            &format!("a path of at most {DEEPEST} segments")
        } else {
            return Ok(Self { path, is_prefix: prefix.is_some() });
        };
        Err(RulesError::unexpected(text, expected))
    }
}
