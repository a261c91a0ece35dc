//! What a request takes from a rule.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use toml::Value;

use crate::limit::excerpt;

const EXPECTED: &str = "a whole number with no quotes, or \"app\"";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cost {
    Fixed(u64),
    /// The application supplies the cost, and may settle it afterwards.
    App,
}

impl Cost {
    /// Says what a request takes if the application supplies nothing.
    pub(crate) fn or_one(self) -> u64 {
        if let Self::Fixed(cost) = self { cost } else { 1 }
    }
}

impl Default for Cost {
    fn default() -> Self {
        Self::Fixed(1)
    }
}

/// A binary format cannot tell a number from a word, so there it is an optional number.
impl Serialize for Cost {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match (self, to.is_human_readable()) {
            (Self::Fixed(cost), true) => cost.serialize(to),
            (Self::App, true) => "app".serialize(to),
            (Self::Fixed(cost), false) => to.serialize_some(cost),
            (Self::App, false) => to.serialize_none(),
        }
    }
}

impl<'de> Deserialize<'de> for Cost {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        if !from.is_human_readable() {
            return Ok(Option::deserialize(from)?.map_or(Self::App, Self::Fixed));
        }
        match Value::deserialize(from)? {
            Value::Integer(cost @ 0..) => Ok(Self::Fixed(cost as u64)),
            Value::String(text) if text.trim().eq_ignore_ascii_case("app") => Ok(Self::App),
            other => Err(Error::custom(format_args!(
                "expected {EXPECTED}, found {}",
                excerpt(&other.to_string())
            ))),
        }
    }
}
