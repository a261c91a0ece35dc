//! Why rules cannot be loaded, or a request cannot be judged.

use std::fmt;
use std::path::PathBuf;

use crate::limit::excerpt;

/// Rules that cannot work. The message gives the file and line where there are any, the field,
/// and what was expected.
///
/// ```
/// use millpond::rules::RuleSet;
///
/// let error = RuleSet::from_toml("[[rule]]\nname = 'api'\nlimit = 'lots'").unwrap_err();
/// assert_eq!((error.line(), error.field()), (Some(3), Some("limit")));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RulesError {
    pub(super) location: Box<ErrorLocation>,
    message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ErrorLocation {
    pub(super) file: Option<PathBuf>,
    pub(super) line: Option<usize>,
    /// Counted from zero.
    pub(super) rule: Option<usize>,
    pub(super) field: Option<String>,
    /// This is the position in a field that is a list.
    pub(super) item: Option<usize>,
}

impl RulesError {
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        Self { location: Box::default(), message: message.to_string() }
    }

    /// `text` is not what was `expected`.
    pub(super) fn unexpected(text: &str, expected: &str) -> Self {
        Self::new(format_args!("expected {expected}, found {:?}", excerpt(text)))
    }

    pub(crate) fn in_field(mut self, field: &str) -> Self {
        self.location.field = Some(field.to_owned());
        self
    }

    pub(crate) fn in_rule(mut self, index: usize) -> Self {
        self.location.rule = Some(index);
        self
    }

    pub(super) fn in_item(mut self, index: usize) -> Self {
        self.location.item = Some(index);
        self
    }

    /// The line, counted from 1, if the rules came from TOML.
    pub fn line(&self) -> Option<usize> {
        self.location.line
    }

    /// The field at fault, if there is one.
    pub fn field(&self) -> Option<&str> {
        self.location.field.as_deref()
    }
}

impl fmt::Display for RulesError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ErrorLocation { file, line, rule, field, .. } = &*self.location;
        if let Some(file) = file {
            write!(f, "{}: ", file.display())?;
        }
        match (line, rule) {
            (Some(line), _) => write!(f, "line {line}: ")?,
            (None, Some(index)) => write!(f, "rule {}: ", index + 1)?,
            (None, None) => {}
        }
        if let Some(field) = field {
            write!(f, "`{field}`: ")?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for RulesError {}

/// Why a request could not be judged, or a client reset. Nothing was charged.
///
/// ```
/// use millpond::Quota;
/// use millpond::rules::{CheckError, Request, Rule, RuleLimiter, RuleSet};
///
/// let limiter = RuleLimiter::new(RuleSet::new().rule(Rule::new("api", Quota::per_second(5))))?;
/// let error = limiter.check(&Request::new("GET", "/")).unwrap_err();
/// assert!(matches!(error, CheckError::NoPeerAddress { rule, .. } if rule == "api"));
/// # Ok::<(), millpond::rules::RulesError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CheckError {
    /// A rule limits by address, and the request has none.
    #[non_exhaustive]
    NoPeerAddress {
        /// The rule's name.
        rule: String,
    },
    /// The text that was given to `reset_client` names no client.
    UnknownClient,
    /// The request's key holds something else in Redis.
    #[cfg(feature = "redis")]
    Key(crate::redis::KeyError),
    /// Redis could not be reached for a reset. A check never fails in this way.
    #[cfg(feature = "redis")]
    Outage,
}

impl fmt::Display for CheckError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoPeerAddress { rule } => {
                write!(f, "rule {rule:?} limits by address, but the request has no peer address")
            }
            // The text is left out, as it may be a secret.
            Self::UnknownClient => f.write_str(
                "expected a client: an address, a network, \"user:NAME\", \"header:NAME=VALUE\", \
                 or one that `throttled` lists",
            ),
            #[cfg(feature = "redis")]
            Self::Key(error) => error.fmt(f),
            #[cfg(feature = "redis")]
            Self::Outage => f.write_str("Redis cannot be reached"),
        }
    }
}

impl std::error::Error for CheckError {}
