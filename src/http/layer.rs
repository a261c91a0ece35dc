//! The layer, and how it is set up.

use std::sync::Arc;

use http::HeaderValue;
use tower_layer::Layer;

use super::HeaderDraft;
use super::fields::PLAIN_NAME;
use super::head::RequestHead;
use super::id::{Callback, IdOf, Inferred, Lend, reading};
use super::service::RateLimitService;
use super::settings::{BodyCallback, LayerSettings};
use crate::rules::{AnyRuleLimiter, ClientKey, Key, Outcome, Rule, RuleLimiter, RuleSet, tier};
use crate::{BuildError, Limiter, Quota};

/// Puts rate limits in front of a service. Clones, and every service that they wrap, share their
/// budgets. The inner service must be `Clone`. Closures that name a client give any
/// [`Id`](super::Id): text or an integer, owned or borrowed from the request.
///
/// ```
/// use axum::{Router, routing::get};
/// use millpond::Quota;
/// use millpond::http::RateLimitLayer;
///
/// let layer = RateLimitLayer::keyed(Quota::per_minute(100), |request| {
///     request.headers().get("x-api-key")
/// })?;
/// let app: Router = Router::new().route("/", get("hello")).layer(layer);
/// # Ok::<(), millpond::BuildError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct RateLimitLayer {
    settings: Arc<LayerSettings>,
}

impl RateLimitLayer {
    /// Enforces a limiter's rules, in memory or on Redis. Keep a clone of the limiter to reload them
    /// and read their counts.
    ///
    /// On Redis, a request waits for its verdict with a clone of the inner service. If its key holds
    /// something else there, the answer is a 500 that names the key.
    pub fn new(limiter: impl Into<AnyRuleLimiter>) -> Self {
        Self { settings: Arc::new(LayerSettings::new(limiter.into())) }
    }

    /// The same as [`new`](Self::new).
    #[cfg(feature = "redis")]
    pub fn shared(limiter: crate::rules::SharedRuleLimiter) -> Self {
        Self::new(limiter)
    }

    /// A token bucket for each peer address, with a `max_keys` of 100,000. Behind a proxy, use
    /// rules with `trusted_proxies`.
    ///
    /// # Errors
    /// If the quota cannot work.
    pub fn per_address(quota: Quota) -> Result<Self, BuildError> {
        Self::plain(quota, None)
    }

    /// A token bucket for each key, with a `max_keys` of 100,000. A request that has no key is
    /// limited by its peer address.
    ///
    /// # Errors
    /// If the quota cannot work.
    pub fn keyed<K, D: for<'a> Lend<'a, K>>(
        quota: Quota,
        key: impl Inferred<D> + for<'a> Fn(&RequestHead<'a>) -> Option<IdOf<'a, K, D>>,
    ) -> Result<Self, BuildError> {
        Self::plain(quota, Some(reading::<K, D, _>(key, ClientKey::user)))
    }

    /// Makes a layer with one rule on every request, to which the key is the user.
    fn plain(quota: Quota, key: Option<Callback<ClientKey>>) -> Result<Self, BuildError> {
        Limiter::builder(quota).build()?;
        let rule =
            Rule::new(PLAIN_NAME, quota).key(if key.is_some() { Key::User } else { Key::Ip });
        let limiter = RuleLimiter::new(RuleSet::new().rule(rule)).expect("its quota works");
        Ok(Self::new(limiter).set(|settings| {
            settings.user = key;
            settings.plain = Some(Arc::default());
        }))
    }

    /// Names a request's user, for rules with `key = "user"` and for exemptions. Read it from what
    /// your authentication, in an outer layer, left in the request's extensions.
    ///
    /// A layer that was made from a quota limits each user, and goes by its key or the address
    /// only for a request that has none.
    pub fn user<K, D: for<'a> Lend<'a, K>>(
        self,
        user: impl Inferred<D> + for<'a> Fn(&RequestHead<'a>) -> Option<IdOf<'a, K, D>>,
    ) -> Self {
        let user: Callback<_> = match self.settings.plain {
            None => reading::<K, D, _>(user, ClientKey::user),
            Some(_) => {
                self.settings.limiter.change_only_rule(|rule| rule.key(Key::User));
                // A client may choose its key, so a user's budget is of a kind that no key can name.
                let (user, key) =
                    (reading::<K, D, _>(user, ClientKey::app), self.settings.user.clone());
                Arc::new(move |head| user(head).or_else(|| key.as_ref()?(head)))
            }
        };
        self.set(|settings| settings.user = Some(user))
    }

    /// Names a request's tier, for rules that have one.
    ///
    /// # Panics
    /// If the layer was made from a quota, as that has no tiers. Use [`quota`](Self::quota).
    pub fn tier<K, D: for<'a> Lend<'a, K>>(
        self,
        name: impl Inferred<D> + for<'a> Fn(&RequestHead<'a>) -> Option<IdOf<'a, K, D>>,
    ) -> Self {
        assert!(self.settings.plain.is_none(), "a layer from a quota has no tiers: use rules");
        self.set(|settings| settings.tier = Some(reading::<K, D, _>(name, tier)))
    }

    /// Supplies the value that rules know as `app:NAME`.
    ///
    /// # Panics
    /// If the layer was made from a quota, as that reads no values.
    pub fn value<K, D: for<'a> Lend<'a, K>>(
        self,
        name: &str,
        value: impl Inferred<D> + for<'a> Fn(&RequestHead<'a>) -> Option<IdOf<'a, K, D>>,
    ) -> Self {
        assert!(self.settings.plain.is_none(), "a layer from a quota reads no values: use rules");
        let value = (name.trim().to_ascii_lowercase(), reading::<K, D, _>(value, ClientKey::app));
        self.set(|settings| settings.values.push(value))
    }

    /// Supplies a client's own quota under the named rule, as
    /// [`Request::quota`](crate::rules::Request::quota) does. `None` is the rule's `limit`. The one
    /// rule of a layer that was made from a quota is named `default`.
    pub fn quota(
        self,
        rule: &str,
        quota: impl Fn(&RequestHead<'_>) -> Option<Quota> + Send + Sync + 'static,
    ) -> Self {
        self.set(|settings| settings.quotas.push((rule.to_owned(), Arc::new(quota))))
    }

    /// Supplies a request's cost, for rules with `cost = "app"` or a layer that was made from a
    /// quota; `None` is 1. The handler finds the
    /// [`Verdict`](crate::rules::Verdict) in the request's extensions, and can settle the cost there.
    pub fn cost(
        self,
        cost: impl Fn(&RequestHead<'_>) -> Option<u64> + Send + Sync + 'static,
    ) -> Self {
        if self.settings.plain.is_some() {
            self.settings.limiter.change_only_rule(Rule::app_cost);
        }
        self.attach_verdict(true).set(|settings| settings.cost = Some(Arc::new(cost)))
    }

    /// With `true`, puts the [`Verdict`](crate::rules::Verdict) in every admitted request's
    /// extensions. Otherwise it is there only if a rule has `cost = "app"` or `count_status`, or
    /// if the request asks for an upgrade and holds a place in flight.
    pub fn attach_verdict(self, attach: bool) -> Self {
        self.set(|settings| settings.attaches_verdict = attach)
    }

    /// With `true`, a CORS preflight passes uncharged. A browser takes its denial for a broken
    /// server. Any client can send one, so do this only if what answers them is cheap.
    pub fn skip_preflights(self, skip: bool) -> Self {
        self.set(|settings| settings.skips_preflights = skip)
    }

    /// Lets a request wait up to `max_wait` for room, in order of arrival, instead of refusing it.
    /// It is still refused if the room cannot come in time, or if `max_waiters` others wait for the
    /// same key of the same rule. In a client's stack, this paces what is sent.
    ///
    /// ```
    /// use millpond::Quota;
    /// use millpond::http::RateLimitLayer;
    /// use std::time::Duration;
    ///
    /// let per_host = RateLimitLayer::keyed(Quota::per_second(5), |request| {
    ///     request.uri().host()
    /// })?
    /// .wait_up_to(Duration::from_secs(30), 1000);
    /// # Ok::<(), millpond::BuildError>(())
    /// ```
    #[cfg(feature = "tokio")]
    pub fn wait_up_to(self, max_wait: std::time::Duration, max_waiters: usize) -> Self {
        let waiting = Arc::new(super::waiting::Waiting::new(max_wait, max_waiters));
        self.set(|settings| settings.waiting = Some(waiting))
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
        let body: Arc<BodyCallback> = Arc::new(move |denial| body(denial).into());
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

    /// Which draft those two fields follow. The default is [`HeaderDraft::Draft11`].
    pub fn header_draft(self, draft: HeaderDraft) -> Self {
        self.set(|settings| settings.draft = draft)
    }

    fn set(mut self, change: impl FnOnce(&mut LayerSettings)) -> Self {
        change(Arc::make_mut(&mut self.settings));
        self
    }
}

impl<S> Layer<S> for RateLimitLayer {
    type Service = RateLimitService<S>;

    fn layer(&self, inner: S) -> RateLimitService<S> {
        RateLimitService { inner, settings: Arc::clone(&self.settings) }
    }
}
