//! The layer and its settings.

use std::fmt;
use std::sync::Arc;

use http::HeaderValue;
use tower_layer::Layer;

use super::admission::Limits;
use super::{RateLimitService, RequestHead};
use crate::rules::{ClientKey, Outcome, RuleLimiter};
use crate::{BuildError, Quota};

/// Puts rate limits in front of a service. Clones, and every service that they wrap, share their
/// budgets. The inner service must be `Clone`.
///
/// ```
/// use axum::{Router, routing::get};
/// use millpond::Quota;
/// use millpond::http::RateLimitLayer;
///
/// let layer = RateLimitLayer::keyed(Quota::per_minute(100), |request| {
///     request.headers().get("x-api-key").cloned()
/// })?;
/// let app: Router = Router::new().route("/", get("hello")).layer(layer);
/// # Ok::<(), millpond::BuildError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct RateLimitLayer {
    settings: Arc<Settings>,
}

pub(super) type KeyOf = dyn Fn(&RequestHead<'_>) -> Option<ClientKey> + Send + Sync;
type TierOf = dyn for<'a> Fn(&RequestHead<'a>) -> Option<&'a str> + Send + Sync;
type BodyOf = dyn Fn(&Outcome<'_>) -> Vec<u8> + Send + Sync;
type Listener = dyn Fn(&RequestHead<'_>, &Outcome<'_>) + Send + Sync;

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) limits: Arc<Limits>,
    pub(super) user: Option<Arc<KeyOf>>,
    pub(super) tier: Option<Arc<TierOf>>,
    pub(super) denial_body: Option<(HeaderValue, Arc<BodyOf>)>,
    pub(super) on_denial: Option<Arc<Listener>>,
    pub(super) sends_fields: bool,
}

impl RateLimitLayer {
    /// Enforces a limiter's rules. Keep a clone of the limiter to reload them and read their counts.
    pub fn new(limiter: RuleLimiter) -> Self {
        Self::enforcing(Limits::Rules(limiter))
    }

    /// Enforces rules across every server on the same Redis. A request that a rule matches waits
    /// for its verdict with a clone of the inner service. If its key holds something else in
    /// Redis, the answer is a 500 that names the key.
    #[cfg(feature = "redis")]
    pub fn shared(limiter: crate::rules::SharedRuleLimiter) -> Self {
        Self::enforcing(Limits::Shared(limiter))
    }

    fn enforcing(limits: Limits) -> Self {
        let settings = Settings {
            limits: Arc::new(limits),
            user: None,
            tier: None,
            denial_body: None,
            on_denial: None,
            sends_fields: true,
        };
        Self { settings: Arc::new(settings) }
    }

    /// A token bucket for each peer address, with a `max_keys` of 100,000. Behind a proxy, use
    /// rules with `trusted_proxies`.
    ///
    /// # Errors
    /// If the quota cannot work.
    pub fn per_address(quota: Quota) -> Result<Self, BuildError> {
        Limits::fixed(quota, None).map(Self::enforcing)
    }

    /// A token bucket for each key, with a `max_keys` of 100,000. A request that has no key is
    /// limited by its peer address.
    ///
    /// # Errors
    /// If the quota cannot work.
    pub fn keyed<K: AsRef<[u8]>>(
        quota: Quota,
        key: impl Fn(&RequestHead<'_>) -> Option<K> + Send + Sync + 'static,
    ) -> Result<Self, BuildError> {
        Limits::fixed(quota, Some(key_of(key))).map(Self::enforcing)
    }

    /// Names a request's user, for rules with `key = "user"` and for exemptions. Read it from what
    /// your authentication, in an outer layer, left in the request's extensions.
    pub fn user<K: AsRef<[u8]>>(
        self,
        user: impl Fn(&RequestHead<'_>) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        self.set(|settings| settings.user = Some(key_of(user)))
    }

    /// Names a request's tier, for rules that have one.
    pub fn tier(
        self,
        tier: impl for<'a> Fn(&RequestHead<'a>) -> Option<&'a str> + Send + Sync + 'static,
    ) -> Self {
        self.set(|settings| settings.tier = Some(Arc::new(tier)))
    }

    /// Replaces the body of a 429. A gRPC denial has none.
    ///
    /// ```
    /// use axum::http::HeaderValue;
    /// use millpond::Quota;
    /// use millpond::http::RateLimitLayer;
    ///
    /// let layer = RateLimitLayer::per_address(Quota::per_second(10))?
    ///     .denial_body(HeaderValue::from_static("application/json"), |denial| {
    ///         serde_json::json!({ "error": "rate_limited", "rule": denial.rule() }).to_string()
    ///     });
    /// # Ok::<(), millpond::BuildError>(())
    /// ```
    pub fn denial_body<B: Into<Vec<u8>>>(
        self,
        content_type: HeaderValue,
        body: impl Fn(&Outcome<'_>) -> B + Send + Sync + 'static,
    ) -> Self {
        let body: Arc<BodyOf> = Arc::new(move |denial| body(denial).into());
        self.set(|settings| settings.denial_body = Some((content_type, body)))
    }

    /// Calls `listener` for each rule that denies a request, and each shadow rule that would have.
    /// It runs on the request's task.
    pub fn on_denial(
        self,
        listener: impl Fn(&RequestHead<'_>, &Outcome<'_>) + Send + Sync + 'static,
    ) -> Self {
        self.set(|settings| settings.on_denial = Some(Arc::new(listener)))
    }

    /// With `false`, leaves out `RateLimit` and `RateLimit-Policy`. A denial keeps `Retry-After`.
    pub fn rate_limit_headers(self, send: bool) -> Self {
        self.set(|settings| settings.sends_fields = send)
    }

    fn set(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.settings));
        self
    }
}

fn key_of<K: AsRef<[u8]>>(
    name: impl Fn(&RequestHead<'_>) -> Option<K> + Send + Sync + 'static,
) -> Arc<KeyOf> {
    Arc::new(move |head| ClientKey::user(name(head)?.as_ref()))
}

impl<S> Layer<S> for RateLimitLayer {
    type Service = RateLimitService<S>;

    fn layer(&self, inner: S) -> RateLimitService<S> {
        RateLimitService { inner, settings: Arc::clone(&self.settings) }
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings").finish_non_exhaustive()
    }
}
