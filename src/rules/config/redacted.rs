//! Text that may hold a secret.

use std::fmt;

use serde::{Deserialize, Serialize};

/// This is an exemption or a condition, as it was written. Its value stays out of logs and errors.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Redacted(pub(crate) String);

impl Redacted {
    pub(crate) fn shown(&self) -> String {
        // A value may also be written after a colon or a space, by mistake.
        let is_in_name = |letter: char| letter.is_alphanumeric() || "-_.".contains(letter);
        let end = match self.0.split_once(':') {
            Some((kind, rest))
                if ["header", "query", "cookie"].contains(&&*kind.trim().to_lowercase()) =>
            {
                let after_name = rest.trim_start().trim_start_matches(is_in_name);
                Some(self.0.len() - after_name.len()).filter(|_| !after_name.is_empty())
            }
            _ => self.0.find('='),
        };
        end.map_or_else(|| self.0.clone(), |end| format!("{}=...", &self.0[..end]))
    }
}

impl fmt::Debug for Redacted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shown().fmt(f)
    }
}
