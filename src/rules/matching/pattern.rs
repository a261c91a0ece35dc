//! The methods and paths that a rule names.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::path::{DEEPEST, Path, has_double_dot, stem};
use crate::rules::RulesError;
use crate::rules::config::value_name;

/// No client can send these unescaped, nor anything that is not ASCII.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ');

/// This is a method, in upper case.
pub(super) struct MethodPattern(String);

impl MethodPattern {
    pub(super) fn parse(text: &str) -> Result<Self, RulesError> {
        let method = text.trim().to_ascii_uppercase();
        let is_word = method.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-');
        if !is_word || ["", "ANY", "ALL"].contains(&method.as_str()) {
            let expected = "one method, such as \"POST\", or a list, such as [\"POST\", \"PUT\"] \
                            (leave the field out for every method)";
            return Err(RulesError::unexpected(text, expected));
        }
        Ok(Self(method))
    }

    /// Servers answer `HEAD` with their `GET` handler, so it must not get round a rule on `GET`.
    #[inline]
    pub(super) fn covers(&self, method: &str) -> bool {
        method.eq_ignore_ascii_case(&self.0)
            || self.0 == "GET" && method.eq_ignore_ascii_case("HEAD")
    }
}

pub(super) enum SegmentPattern {
    Literal(Vec<u8>),
    /// `name.*`: that name, with any extension or none.
    Stem(Vec<u8>),
    /// `{name}`: any one segment.
    Named(String),
}

impl SegmentPattern {
    fn covers(&self, segment: &[u8]) -> bool {
        match self {
            Self::Literal(literal) => segment == literal,
            Self::Stem(name) => stem(segment) == name,
            Self::Named(_) => true,
        }
    }
}

/// A pattern is one item of `path` or `except`, such as `POST /users/{id}/*`.
pub(crate) struct Pattern {
    pub(super) method: Option<MethodPattern>,
    pub(super) segments: Vec<SegmentPattern>,
    pub(super) is_prefix: bool,
    /// A client sends these segments if it spells them as the rule does.
    as_sent: Vec<String>,
}

impl Pattern {
    pub(crate) fn split_method(text: &str) -> (Option<&str>, &str) {
        match text.trim().split_once(' ') {
            Some((method, path)) if !method.contains('/') => (Some(method), path.trim_start()),
            _ => (None, text.trim()),
        }
    }

    pub(crate) fn parse(text: &str) -> Result<Self, RulesError> {
        let refuse = |expected: &str| Err(RulesError::unexpected(text, expected));
        let (method, path) = Self::split_method(text);
        // A regular expression is plain text that no request has, and gets a warning.
        if path.starts_with("^/") {
            let segments = vec![SegmentPattern::Literal(path.into())];
            return Ok(Self {
                method: None,
                segments,
                is_prefix: false,
                as_sent: vec![path.into()],
            });
        }
        let prefix = path.strip_suffix("/*");
        let literal = prefix.unwrap_or(path);
        if !path.starts_with('/') {
            return refuse("a path that starts with \"/\"");
        }
        if literal.contains(['?', '#', ';']) || has_double_dot(&Path::new(literal).decoded()) {
            return refuse(
                "a path with no \"?\", \"#\", \";\" or \"..\" (for a query, use `when`)",
            );
        }
        let mut segments = Vec::new();
        for written in literal.split('/') {
            let Some(parsed) = parse_segment(written) else {
                return refuse(
                    "\"{name}\" for one whole segment, \"name.*\" for any extension, or \"/*\" at \
                     the end, and no other wildcard",
                );
            };
            segments.extend(parsed);
        }
        if segments.len() > DEEPEST {
            return refuse(&format!("a path of at most {DEEPEST} segments"));
        }
        let escape = |segment| utf8_percent_encode(segment, ESCAPED).to_string();
        Ok(Self {
            method: method.map(MethodPattern::parse).transpose()?,
            segments,
            is_prefix: prefix.is_some(),
            as_sent: literal.split('/').skip(1).map(escape).collect(),
        })
    }

    #[inline]
    pub(super) fn covers_method(&self, method: &str) -> bool {
        self.method.as_ref().is_none_or(|only| only.covers(method))
    }

    pub(super) fn covers(&self, reading: &[impl AsRef<[u8]>]) -> bool {
        self.fits_length(self.segments.len(), reading.len())
            && self.segments.iter().zip(reading).all(|(ours, theirs)| ours.covers(theirs.as_ref()))
    }

    /// Says whether every server takes the path to be this one. To one that minds letter case,
    /// `/media/HEALTH` is not `/media/health`, but some other file under `/media/*`.
    pub(super) fn surely_covers(&self, path: Path<'_>) -> bool {
        let is_same = |(ours, theirs): (&String, &str)| match ours.strip_suffix(".*") {
            Some(name) => stem(theirs.as_bytes()) == name.as_bytes(),
            None => ours == theirs || ours.starts_with('{') && !theirs.is_empty(),
        };
        self.fits_length(self.as_sent.len(), path.as_sent().count())
            && self.as_sent.iter().zip(path.as_sent()).all(is_same)
            && !path.is_ambiguous()
            && path.readings().iter().all(|reading| self.covers(reading))
    }

    /// Says whether some path meets both.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let meet = |pair: (&SegmentPattern, &SegmentPattern)| match pair {
            (SegmentPattern::Literal(text), any) | (any, SegmentPattern::Literal(text)) => {
                any.covers(text)
            }
            (SegmentPattern::Stem(first), SegmentPattern::Stem(second)) => first == second,
            _ => true,
        };
        let (ours, theirs) = (self.segments.len(), other.segments.len());
        (self.fits_length(ours, theirs) || other.fits_length(theirs, ours))
            && self.segments.iter().zip(&other.segments).all(meet)
    }

    /// Says where `{name}` stands.
    pub(super) fn position_of(&self, name: &str) -> Option<usize> {
        self.segments
            .iter()
            .position(|segment| matches!(segment, SegmentPattern::Named(it) if it == name))
    }

    fn fits_length(&self, ours: usize, theirs: usize) -> bool {
        ours == theirs || self.is_prefix && ours < theirs
    }
}

/// A rule's own text is reduced as a request's is, so it can come to any number of segments.
fn parse_segment(written: &str) -> Option<Vec<SegmentPattern>> {
    if let Some(name) = written.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
        return Some(vec![SegmentPattern::Named(value_name(name).ok()?)]);
    }
    let name = written.strip_suffix(".*");
    let literal = name.unwrap_or(written);
    if literal.contains(['*', '{']) || literal.starts_with(':') {
        return None;
    }
    match (name, Path::new(literal).reduced()) {
        (None, reduced) => Some(reduced.into_iter().map(SegmentPattern::Literal).collect()),
        (Some(_), reduced) => match <[_; 1]>::try_from(reduced) {
            Ok([name]) if !name.contains(&b'.') => Some(vec![SegmentPattern::Stem(name)]),
            _ => None,
        },
    }
}
