//! Why a limiter cannot be built or changed.

use std::fmt;

use super::{Algorithm, Quota};

/// A quota or setting that cannot work. The message names the value and the limit.
///
/// ```
/// use millpond::{Limiter, Quota};
/// use std::time::Duration;
///
/// let error = Limiter::builder(Quota::new(5, Duration::ZERO)).build().unwrap_err();
/// assert!(error.to_string().contains("period is zero"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BuildError {
    message: String,
}

impl BuildError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into() }
    }

    pub(crate) fn quota(quota: Quota, algorithm: Algorithm, cause: impl fmt::Display) -> Self {
        Self::new(format!("{algorithm} cannot hold the quota {quota}: {cause}"))
    }
}

impl fmt::Display for BuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for BuildError {}

/// Why a running limiter was left as it was.
///
/// ```
/// use millpond::{ChangeError, Limiter, Quota};
///
/// let limiter = Limiter::builder(Quota::per_second(5)).build()?;
/// let error = limiter.set_quota(Quota::per_second(9).with_burst(0));
/// assert!(matches!(error, Err(ChangeError::Quota(_))));
/// # Ok::<(), millpond::BuildError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ChangeError {
    /// The new quota cannot work.
    Quota(BuildError),
    /// A key with a pause or a quota of its own needs an entry, and all `max_keys` are in use.
    Full,
}

impl From<BuildError> for ChangeError {
    fn from(error: BuildError) -> Self {
        Self::Quota(error)
    }
}

impl fmt::Display for ChangeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Quota(error) => error.fmt(f),
            Self::Full => f.write_str("the limiter has no room for another key: raise `max_keys`"),
        }
    }
}

impl std::error::Error for ChangeError {}
