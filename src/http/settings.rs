//! A layer's settings, and a request as rules see it under them.

use std::sync::Arc;

use http::HeaderValue;

use super::HeaderDraft;
use super::fields::{Fields, PlainName};
use super::head::RequestHead;
use super::id::Callback;
use crate::Quota;
use crate::debug::debug_fields;
use crate::rules::{Address, AnyRuleLimiter, ClientKey, Outcome, Peer, RequestView, Tier};

pub(super) type BodyCallback = dyn Fn(&Outcome<'_>) -> Vec<u8> + Send + Sync;
type DenialCallback = dyn Fn(&RequestHead<'_>, &Outcome<'_>) + Send + Sync;

#[derive(Clone)]
pub(super) struct LayerSettings {
    pub(super) limiter: AnyRuleLimiter,
    /// Only a layer that was made from a quota has this.
    pub(super) plain: Option<Arc<PlainName>>,
    pub(super) user: Option<Callback<ClientKey>>,
    pub(super) tier: Option<Callback<Tier>>,
    pub(super) cost: Option<Callback<u64>>,
    pub(super) values: Vec<(String, Callback<ClientKey>)>,
    pub(super) quotas: Vec<(String, Callback<Quota>)>,
    pub(super) denial_body: Option<(HeaderValue, Arc<BodyCallback>)>,
    pub(super) on_denial: Option<Arc<DenialCallback>>,
    #[cfg(feature = "tokio")]
    pub(super) waiting: Option<Arc<super::waiting::Waiting>>,
    pub(super) draft: HeaderDraft,
    pub(super) sends_fields: bool,
    pub(super) attaches_verdict: bool,
    pub(super) skips_preflights: bool,
}

impl LayerSettings {
    pub(super) fn new(limiter: AnyRuleLimiter) -> Self {
        Self {
            limiter,
            plain: None,
            user: None,
            tier: None,
            cost: None,
            values: Vec::new(),
            quotas: Vec::new(),
            denial_body: None,
            on_denial: None,
            #[cfg(feature = "tokio")]
            waiting: None,
            draft: HeaderDraft::default(),
            sends_fields: true,
            attaches_verdict: false,
            skips_preflights: false,
        }
    }

    #[inline]
    pub(super) fn may_sleep(&self) -> bool {
        #[cfg(feature = "tokio")]
        if self.waiting.is_some() {
            return true;
        }
        false
    }

    #[inline]
    pub(super) fn fields(&self, outcome: &Outcome<'_>) -> Option<Fields> {
        self.sends_fields.then(|| Fields::new(outcome, self.draft, self.plain.as_ref()))
    }
}

debug_fields!(LayerSettings);

pub(super) struct HttpRequest<'a> {
    pub(super) head: &'a RequestHead<'a>,
    pub(super) settings: &'a LayerSettings,
    pub(super) peer: Option<Address>,
}

impl RequestView for HttpRequest<'_> {
    #[inline]
    fn method(&self) -> &str {
        self.head.method().as_str()
    }

    #[inline]
    fn target(&self) -> &str {
        self.head.uri().path()
    }

    fn authority(&self) -> Option<&str> {
        Some(self.head.uri().authority()?.as_str())
    }

    fn query(&self) -> &str {
        self.head.uri().query().unwrap_or_default()
    }

    #[inline]
    fn peer(&self) -> Option<Peer<'_>> {
        self.peer.map(Peer::Address)
    }

    fn user(&self) -> Option<ClientKey> {
        self.settings.user.as_ref()?(self.head)
    }

    fn tier(&self) -> Option<Tier> {
        self.settings.tier.as_ref()?(self.head)
    }

    fn value(&self, name: &str) -> Option<ClientKey> {
        self.settings.values.iter().rfind(|(known, _)| known == name)?.1(self.head)
    }

    fn cost(&self) -> Option<u64> {
        self.settings.cost.as_ref()?(self.head)
    }

    #[inline]
    fn has_quotas(&self) -> bool {
        !self.settings.quotas.is_empty()
    }

    fn quota(&self, rule: &str) -> Option<Quota> {
        self.settings.quotas.iter().rfind(|(known, _)| known == rule)?.1(self.head)
    }

    fn header_names(&self) -> impl Iterator<Item = &str> {
        self.head.headers().keys().map(http::HeaderName::as_str)
    }

    fn header(&self, name: &str) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.head.headers().get_all(name).into_iter().map(HeaderValue::as_bytes)
    }
}
