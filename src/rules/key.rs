//! What a rule tells clients apart by.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::RulesError;
use crate::limit::serde::from_text;

const EXPECTED: &str = "\"ip\", \"global\", \"user\" or \"header:NAME\"";

/// Who shares one of a rule's budgets. A request that lacks the header or the user is limited by
/// its address.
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
}

impl FromStr for Key {
    type Err = RulesError;

    fn from_str(text: &str) -> Result<Self, RulesError> {
        let lower = text.trim().to_ascii_lowercase();
        match (lower.as_str(), lower.split_once(':')) {
            ("ip", _) => Ok(Self::Ip),
            ("global", _) => Ok(Self::Global),
            ("user", _) => Ok(Self::User),
            (_, Some((kind, name))) if kind.trim() == "header" => {
                header_name(name).map(Self::Header)
            }
            _ => Err(RulesError::unexpected(text, EXPECTED)),
        }
    }
}

/// The name in lower case, if a header can have it.
pub(super) fn header_name(text: &str) -> Result<String, RulesError> {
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
