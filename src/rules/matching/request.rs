//! What rules need to know about a request.

use std::net::IpAddr;

use smallvec::SmallVec;

use super::address::Address;
use super::client_key::ClientKey;
use super::path::split_target;
use crate::Quota;
use crate::debug::debug_fields;

/// The peer is the other end of the connection.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Peer<'a> {
    Address(Address),
    Name(&'a str),
}

/// A tier's name is trimmed and in lower case.
pub(crate) type Tier = SmallVec<[u8; 24]>;

/// Reads a tier's name, unless the text is blank.
pub(crate) fn tier(name: &[u8]) -> Option<Tier> {
    let mut tier = Tier::from_slice(name.trim_ascii());
    tier.make_ascii_lowercase();
    (!tier.is_empty()).then_some(tier)
}

/// A view is a request as it was sent, in whatever type its server has. Each part is read only if a
/// rule needs it. What the parts mean is decided in `headers`, `path`, `parameters` and
/// `forwarding`.
pub(crate) trait RequestView {
    fn method(&self) -> &str;
    /// Gives the path, perhaps with a host and a query.
    fn target(&self) -> &str;
    /// Gives the host in the target, or HTTP/2's `:authority`.
    fn authority(&self) -> Option<&str>;
    fn query(&self) -> &str;
    /// Gives the lines of the header whose lower-case name this is, in order.
    fn header(&self, name: &str) -> impl DoubleEndedIterator<Item = &[u8]>;
    fn header_names(&self) -> impl Iterator<Item = &str>;
    fn peer(&self) -> Option<Peer<'_>>;
    fn user(&self) -> Option<ClientKey>;
    fn tier(&self) -> Option<Tier>;
    /// Says what the application supplies under this lower-case name.
    fn value(&self, name: &str) -> Option<ClientKey>;
    fn cost(&self) -> Option<u64>;
    /// Says whether [`quota`](Self::quota) may give anything.
    fn has_quotas(&self) -> bool;
    /// Gives the client's own quota under the rule of this name.
    fn quota(&self, rule: &str) -> Option<Quota>;
}

/// A request to judge, in no server's types. With the feature `tower`, `Request::from` also makes
/// one from an `http::Request` or its parts.
///
/// ```
/// use millpond::rules::Request;
///
/// let request = Request::new("GET", "/api/orders?page=2")
///     .peer("192.0.2.7".parse()?)
///     .header("X-Api-Key", "k-123")
///     .tier("premium");
/// # Ok::<(), std::net::AddrParseError>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Request<'a> {
    method: &'a str,
    target: &'a str,
    authority: Option<&'a str>,
    /// If this is set, the authority stands in for the `Host` header too.
    replaces_host: bool,
    peer: Option<Peer<'a>>,
    user: Option<&'a str>,
    tier: Option<&'a str>,
    cost: Option<u64>,
    #[cfg(feature = "tower")]
    header_map: Option<&'a http::HeaderMap>,
    headers: Vec<(&'a str, &'a [u8])>,
    values: Vec<(&'a str, &'a [u8])>,
    quotas: SmallVec<[(&'a str, Quota); 1]>,
}

impl<'a> Request<'a> {
    /// `target` is as the client sent it: not decoded, and perhaps with a query or a host.
    #[inline]
    pub fn new(method: &'a str, target: &'a str) -> Self {
        Self {
            method,
            target,
            authority: None,
            replaces_host: false,
            peer: None,
            user: None,
            tier: None,
            cost: None,
            #[cfg(feature = "tower")]
            header_map: None,
            headers: Vec::new(),
            values: Vec::new(),
            quotas: SmallVec::new(),
        }
    }

    /// The address at the other end of the connection, which may be a proxy's.
    #[inline]
    pub fn peer(self, address: IpAddr) -> Self {
        Self { peer: Some(Peer::Address(address.into())), ..self }
    }

    /// The peer as an access log gives it: an address, or else a name that stands for one.
    pub fn peer_name(self, name: &'a str) -> Self {
        let address = Address::parse(name.as_bytes(), false);
        let named = (!name.trim().is_empty()).then_some(Peer::Name(name));
        Self { peer: address.map(Peer::Address).or(named), ..self }
    }

    /// The host that the client asked for, in place of any in the target or the `Host` header.
    pub fn host(self, host: &'a str) -> Self {
        Self { authority: Some(host), replaces_host: true, ..self }
    }

    /// Adds one header line.
    pub fn header(mut self, name: &'a str, value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.headers.push((name, value.as_ref()));
        self
    }

    /// Borrows all of these headers. They come before any single [lines](Self::header).
    #[cfg(feature = "tower")]
    pub fn headers(self, headers: &'a http::HeaderMap) -> Self {
        Self { header_map: Some(headers), ..self }
    }

    /// The user that the application has authenticated.
    #[inline]
    pub fn user(self, user: &'a str) -> Self {
        Self { user: Some(user), ..self }
    }

    /// The tier that the application puts this request in.
    #[inline]
    pub fn tier(self, tier: &'a str) -> Self {
        Self { tier: Some(tier), ..self }
    }

    /// Supplies the value that rules know as `app:NAME`.
    pub fn value(mut self, name: &'a str, value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.values.push((name, value.as_ref()));
        self
    }

    /// Supplies the cost, for rules with `cost = "app"`. A cost of 0 always passes, so make an
    /// estimate at least 1.
    #[inline]
    pub fn cost(self, cost: u64) -> Self {
        Self { cost: Some(cost), ..self }
    }

    /// Judges this client by `quota` in place of the `limit` of the named rule. What it has used
    /// still counts. If the quota cannot work, the rule's own applies, and that is
    /// [counted](crate::rules::RuleStats::unusable_quotas).
    pub fn quota(mut self, rule: &'a str, quota: Quota) -> Self {
        self.quotas.push((rule, quota));
        self
    }

    #[cfg(feature = "tower")]
    fn of_head(method: &'a http::Method, uri: &'a http::Uri, headers: &'a http::HeaderMap) -> Self {
        let target = uri.path_and_query().map_or("", |target| target.as_str());
        let authority = uri.authority().map(|authority| authority.as_str());
        Self { authority, ..Self::new(method.as_str(), target).headers(headers) }
    }
}

/// Takes the method, the target and the headers. Add the [peer](Request::peer).
#[cfg(feature = "tower")]
impl<'a, B> From<&'a http::Request<B>> for Request<'a> {
    fn from(request: &'a http::Request<B>) -> Self {
        Self::of_head(request.method(), request.uri(), request.headers())
    }
}

/// Takes the method, the target and the headers. Add the [peer](Request::peer).
#[cfg(feature = "tower")]
impl<'a> From<&'a http::request::Parts> for Request<'a> {
    fn from(head: &'a http::request::Parts) -> Self {
        Self::of_head(&head.method, &head.uri, &head.headers)
    }
}

impl RequestView for Request<'_> {
    #[inline]
    fn method(&self) -> &str {
        self.method
    }

    #[inline]
    fn target(&self) -> &str {
        self.target
    }

    fn authority(&self) -> Option<&str> {
        self.authority.or_else(|| split_target(self.target).0)
    }

    fn query(&self) -> &str {
        let before_fragment = self.target.split('#').next().unwrap_or_default();
        before_fragment.split_once('?').unwrap_or_default().1
    }

    fn header(&self, name: &str) -> impl DoubleEndedIterator<Item = &[u8]> {
        let lines = self.headers.iter().filter(move |line| line.0.eq_ignore_ascii_case(name));
        let lines = lines.map(|line| line.1);
        #[cfg(feature = "tower")]
        let lines = {
            let mapped = self.header_map.map(|map| map.get_all(name)).into_iter().flatten();
            mapped.map(http::HeaderValue::as_bytes).chain(lines)
        };
        let is_replaced = self.replaces_host && name == "host";
        lines.filter(move |_| !is_replaced)
    }

    fn header_names(&self) -> impl Iterator<Item = &str> {
        let names = self.headers.iter().map(|line| line.0);
        #[cfg(feature = "tower")]
        let names = names
            .chain(self.header_map.iter().flat_map(|map| map.keys()).map(|name| name.as_str()));
        names
    }

    #[inline]
    fn peer(&self) -> Option<Peer<'_>> {
        self.peer
    }

    #[inline]
    fn user(&self) -> Option<ClientKey> {
        ClientKey::user(self.user?.as_bytes())
    }

    fn tier(&self) -> Option<Tier> {
        tier(self.tier?.as_bytes())
    }

    fn value(&self, name: &str) -> Option<ClientKey> {
        ClientKey::app(self.values.iter().rfind(|value| value.0.eq_ignore_ascii_case(name))?.1)
    }

    #[inline]
    fn cost(&self) -> Option<u64> {
        self.cost
    }

    #[inline]
    fn has_quotas(&self) -> bool {
        !self.quotas.is_empty()
    }

    fn quota(&self, rule: &str) -> Option<Quota> {
        Some(self.quotas.iter().rfind(|quota| quota.0 == rule)?.1)
    }
}

// Headers and queries hold secrets, so they stay out of logs.
debug_fields!(Request<'_>, |it| {
    method: it.method,
    path: split_target(it.target).1,
    peer: it.peer,
});
