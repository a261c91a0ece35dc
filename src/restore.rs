//! What caches, limiters and rules say of a bad snapshot.

use std::fmt;

/// Why a snapshot was not restored. The message names the cause.
///
/// ```
/// use millpond::{Limiter, Quota};
///
/// let limiter = Limiter::builder(Quota::per_day(1)).build()?;
/// let saved = r#"{"version": 9, "paused_until": 0, "keys": [], "overflow": null}"#;
/// let error = limiter.restore(serde_json::from_str(saved)?).unwrap_err();
/// assert!(error.to_string().contains("version 9"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RestoreError {
    message: String,
}

impl RestoreError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into() }
    }
}

impl fmt::Display for RestoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for RestoreError {}

/// Call this as a version is read, before a difference in the rest can confuse the error.
pub(crate) fn check_version(kind: &str, version: u32, latest: u32) -> Result<u32, RestoreError> {
    if (1..=latest).contains(&version) {
        return Ok(version);
    }
    Err(RestoreError::new(format!(
        "this is not a snapshot of a millpond {kind}, or is a newer one: it has version {version}, \
         and this release reads up to {latest}"
    )))
}
