//! What a rule tells clients apart by.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::redacted::Redacted;
use crate::limit::serde::from_text;
use crate::rules::RulesError;

const EXPECTED: &str = "\"ip\", \"global\", \"user\", \"header:NAME\", \"path:NAME\", \
                        \"query:NAME\", \"cookie:NAME\" or \"app:NAME\"";

/// Who shares one of a rule's budgets. A request that lacks the value is limited by its address.
///
/// ```
/// use millpond::rules::Key;
///
/// assert_eq!("header:X-Api-Key".parse(), Ok(Key::Header("x-api-key".into())));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Key {
    /// One budget for each IPv4 address or IPv6 prefix.
    #[default]
    Ip,
    /// One budget for everybody.
    Global,
    /// One budget for each value of the named header.
    Header(String),
    /// One budget for each user that the application names.
    User,
    /// One budget for each value of the path's `{name}` segment.
    Path(String),
    /// One budget for each value of the named query parameter.
    Query(String),
    /// One budget for each value of the named cookie.
    Cookie(String),
    /// One budget for each value that the application supplies under this name.
    App(String),
}

impl FromStr for Key {
    type Err = RulesError;

    fn from_str(text: &str) -> Result<Self, RulesError> {
        // What follows may be a secret, which the errors below would quote.
        if text.contains('=') {
            return Err(RulesError::unexpected(&Redacted(text.to_owned()).shown(), EXPECTED));
        }
        let (kind, name) = text.split_once(':').map_or((text, None), |(a, b)| (a, Some(b)));
        match (kind.trim().to_ascii_lowercase().as_str(), name) {
            ("ip", None) => Ok(Self::Ip),
            ("global", None) => Ok(Self::Global),
            ("user", None) => Ok(Self::User),
            ("header", Some(name)) => header_name(name).map(Self::Header),
            ("path", Some(name)) => value_name(name).map(Self::Path),
            ("query", Some(name)) => parameter_name(name).map(Self::Query),
            ("cookie", Some(name)) => parameter_name(name).map(Self::Cookie),
            ("app", Some(name)) => value_name(name).map(Self::App),
            _ => Err(RulesError::unexpected(text, EXPECTED)),
        }
    }
}

/// Gives the name in lower case, if a path's segment or an application's value can have it.
pub(crate) fn value_name(text: &str) -> Result<String, RulesError> {
    let name = text.trim();
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    if name.is_empty() || !name.bytes().all(is_plain) {
        return Err(RulesError::unexpected(text, "a name of letters, digits, `_` and `-`"));
    }
    Ok(name.to_ascii_lowercase())
}

fn parameter_name(text: &str) -> Result<String, RulesError> {
    let name = text.trim();
    if name.is_empty() || name.contains(['&', ';', ',', '?', '%', '+']) {
        return Err(RulesError::unexpected(text, "one name with no escapes, such as \"page\""));
    }
    Ok(name.to_owned())
}

/// Gives the name in lower case, if a header can have it.
pub(crate) fn header_name(text: &str) -> Result<String, RulesError> {
    let name = text.trim();
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    if name.is_empty() || !name.bytes().all(is_token) {
        return Err(RulesError::unexpected(text, "a header's name, such as \"x-api-key\""));
    }
    Ok(name.to_ascii_lowercase())
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip => f.write_str("ip"),
            Self::Global => f.write_str("global"),
            Self::Header(name) => write!(f, "header:{name}"),
            Self::User => f.write_str("user"),
            Self::Path(name) => write!(f, "path:{name}"),
            Self::Query(name) => write!(f, "query:{name}"),
            Self::Cookie(name) => write!(f, "cookie:{name}"),
            Self::App(name) => write!(f, "app:{name}"),
        }
    }
}

impl Serialize for Key {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer, EXPECTED, str::parse)
    }
}
