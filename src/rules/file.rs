//! Reading a rules file, and finding the line at fault.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::error::ErrorLocation;
use super::matching::Matcher;
use super::{RuleSet, RulesError};

const ONE_TABLE: &str = "expected `[[rule]]`, with two pairs of brackets, above each rule";

impl RuleSet {
    /// The largest rules file, in bytes.
    pub const MAX_FILE_BYTES: usize = 1 << 20;

    /// Reads and checks a rules file.
    ///
    /// # Errors
    /// If the file cannot be read or is not UTF-8, and as for [`from_toml`](Self::from_toml).
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, RulesError> {
        let path = path.as_ref();
        let loaded = read(path).and_then(|text| Self::from_toml(&text));
        let mut rules = loaded.map_err(|mut error| {
            error.location.file = Some(path.to_owned());
            error
        })?;
        rules.source.file = Some(path.to_owned());
        Ok(rules)
    }

    /// Reads and checks the text of a rules file.
    ///
    /// # Errors
    /// If the text has only comments, is too long or not TOML, a field is unknown, a name is repeated, or a
    /// value cannot work.
    pub fn from_toml(text: &str) -> Result<Self, RulesError> {
        check_size(text.len())?;
        let text = text.trim_start_matches('\u{feff}');
        let lines = LineEnds::of(text.as_bytes());
        let at = |mut error: RulesError, offset: Option<usize>| {
            error.location.line = offset.map(|offset| lines.line_at(offset));
            error
        };
        let start = |error: &toml::de::Error| error.span().map(|span| span.start);

        let document = DeTable::parse(text).map_err(|error| {
            let line = start(&error).and_then(|at| text.lines().nth(lines.line_at(at) - 1));
            let is_table = line.is_some_and(|line| line.trim() == "[rule]");
            let message = if is_table { ONE_TABLE } else { error.message() };
            let mut located = at(RulesError::new(message), start(&error));
            located.location.field = line.and_then(field_on_line);
            located
        })?;
        // A file says nothing for a moment while it is saved. Loading that would lift every limit.
        if document.get_ref().is_empty() {
            return Err(RulesError::new("the file is empty: for no rules, write `rule = []`"));
        }
        if let Some(rule) = document.get_ref().get("rule").filter(|rule| rule.get_ref().is_table())
        {
            return Err(at(RulesError::new(ONE_TABLE).in_field("rule"), Some(rule.span().start)));
        }
        let mut rules =
            Self::deserialize(Deserializer::from(document.clone())).map_err(|error| {
                let mut located = at(RulesError::new(error.message()), start(&error));
                located.location.field =
                    start(&error).and_then(|at| field_at(document.get_ref(), at));
                located
            })?;
        Matcher::new(&rules).map_err(|error| {
            let offset = offset_of(document.get_ref(), &error.location);
            at(error, offset)
        })?;
        for warning in rules.warnings() {
            let location = warning.into_location();
            let offset = offset_of(document.get_ref(), &location);
            rules.source.lines.extend(offset.map(|offset| (location, lines.line_at(offset))));
        }
        Ok(rules)
    }
}

fn read(path: &Path) -> Result<String, RulesError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(RuleSet::MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(RulesError::new)?;
    check_size(bytes.len())?;
    String::from_utf8(bytes).map_err(|cause| {
        let mut error = RulesError::new("the file is not UTF-8: save it in that encoding");
        error.location.line =
            Some(LineEnds::of(cause.as_bytes()).line_at(cause.utf8_error().valid_up_to()));
        error
    })
}

fn check_size(bytes: usize) -> Result<(), RulesError> {
    if bytes > RuleSet::MAX_FILE_BYTES {
        let most = RuleSet::MAX_FILE_BYTES;
        return Err(RulesError::new(format_args!("the file is above the limit of {most} bytes")));
    }
    Ok(())
}

struct LineEnds(Vec<usize>);

impl LineEnds {
    fn of(text: &[u8]) -> Self {
        Self((0..text.len()).filter(|&at| text[at] == b'\n').collect())
    }

    fn line_at(&self, offset: usize) -> usize {
        1 + self.0.partition_point(|&end| end < offset)
    }
}

/// Finds the field of a syntax error, where there is no document to look in.
fn field_on_line(line: &str) -> Option<String> {
    let field = line.split_once('=')?.0.trim();
    let is_word = field.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    (is_word && !field.is_empty()).then(|| field.to_owned())
}

/// Gives the innermost field whose name or value covers `offset`.
fn field_at(table: &DeTable<'_>, offset: usize) -> Option<String> {
    table.iter().find_map(|(name, value)| {
        let items = value.get_ref().as_array().into_iter().flatten();
        let inner = items.filter_map(|item| field_at(item.get_ref().as_table()?, offset)).next();
        let covers = name.span().contains(&offset) || value.span().contains(&offset);
        inner.or_else(|| covers.then(|| name.get_ref().to_string()))
    })
}

/// Says where the text at `location` starts, or else that of its rule.
fn offset_of(document: &DeTable<'_>, location: &ErrorLocation) -> Option<usize> {
    fn item<'a, 'i>(
        list: Option<&'a Spanned<DeValue<'i>>>,
        index: Option<usize>,
    ) -> Option<&'a Spanned<DeValue<'i>>> {
        list?.get_ref().get(index?)
    }
    let rule = item(document.get("rule"), location.rule);
    let table = rule.and_then(|rule| rule.get_ref().as_table()).unwrap_or(document);
    let field = location.field.as_deref().and_then(|field| table.get(field));
    item(field, location.item).or(field).or(rule).map(|value| value.span().start)
}
