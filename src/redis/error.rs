//! Why a store cannot be reached, or a key cannot be used or changed.

use std::fmt;
use std::sync::Arc;

use crate::BuildError;

/// Why Redis cannot be used. The message never holds the password.
///
/// ```
/// # tokio::runtime::Runtime::new().unwrap().block_on(async {
/// let error = millpond::redis::Store::connect("not a URL").await.unwrap_err();
/// assert!(error.to_string().contains("redis://"));
/// # });
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConnectError {
    message: Arc<str>,
    is_unreachable: bool,
}

impl ConnectError {
    /// Whether Redis is down, silent or still loading, which may pass by itself. It is false for a
    /// mistake in the set-up, such as a wrong URL, password or certificate.
    pub fn is_unreachable(&self) -> bool {
        self.is_unreachable
    }

    pub(super) fn unreachable_if(self, is_unreachable: bool) -> Self {
        Self { is_unreachable, ..self }
    }

    pub(super) fn new(message: impl Into<Arc<str>>) -> Self {
        Self { message: message.into(), is_unreachable: false }
    }

    pub(super) fn not_found() -> Self {
        Self::new("Redis cannot be used: no server of the URL has answered yet")
            .unreachable_if(true)
    }

    /// Says whether the server refused a write for want of memory. No code tells that in a script.
    pub(super) fn is_full(&self) -> bool {
        self.message.contains("'maxmemory'")
    }
}

impl fmt::Display for ConnectError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for ConnectError {}

/// A key on which nothing can be decided: it holds something that millpond did not write, or one
/// decision claims it twice. The key is left as it is, and other keys are not affected.
///
/// ```no_run
/// # async fn example(limiter: millpond::redis::SharedLimiter) {
/// if let Err(error) = limiter.try_acquire("alice").await {
///     assert_eq!(error.redis_key(), limiter.redis_key("alice"));
/// }
/// # }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyError {
    redis_key: String,
    cause: &'static str,
}

impl KeyError {
    pub(super) fn foreign(redis_key: String) -> Self {
        Self { redis_key, cause: "has the wrong type or an unknown format, and was left as it is" }
    }

    pub(super) fn repeated(redis_key: String) -> Self {
        Self { redis_key, cause: "is claimed twice in one decision: claim it once, for the sum" }
    }

    /// The key's name in Redis.
    pub fn redis_key(&self) -> &str {
        &self.redis_key
    }
}

impl fmt::Display for KeyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the Redis key {:?} {}", self.redis_key, self.cause)
    }
}

impl std::error::Error for KeyError {}

/// Why a key may not have been changed in Redis.
///
/// ```no_run
/// use millpond::redis::StoreError;
///
/// # async fn example(limiter: millpond::redis::SharedLimiter) {
/// if let Err(StoreError::Outage(cause)) = limiter.reset("alice").await {
///     println!("try again later: {cause}");
/// }
/// # }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreError {
    /// The key holds something else.
    Key(KeyError),
    /// Redis gave no answer. The change may still have been made, and is safe to repeat.
    Outage(ConnectError),
    /// The quota cannot work.
    Quota(BuildError),
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key(error) => error.fmt(f),
            Self::Outage(error) => error.fmt(f),
            Self::Quota(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for StoreError {}
