//! What rules need to know about a request.

use std::fmt;
use std::net::IpAddr;

use super::address::Address;
use super::client_key::ClientKey;

/// The other end of the connection.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Peer<'a> {
    Address(Address),
    Name(&'a str),
}

/// A request, in whatever type its server has. Each part is read only if a rule needs it.
pub(crate) trait Facts {
    fn method(&self) -> &str;
    fn target(&self) -> &str;
    fn peer(&self) -> Option<Peer<'_>>;
    fn user(&self) -> Option<ClientKey>;
    fn tier(&self) -> Option<&str>;
    /// The lines of the header whose lower-case name this is, in order.
    fn header(&self, name: &str) -> impl DoubleEndedIterator<Item = &[u8]>;

    /// The first line counts, as that is the one which applications read.
    fn header_key(&self, name: &str) -> Option<ClientKey> {
        ClientKey::header(self.header(name).next()?)
    }
}

/// A request to judge, in no server's types.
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
    peer: Option<Peer<'a>>,
    user: Option<&'a str>,
    tier: Option<&'a str>,
    headers: Vec<(&'a str, &'a [u8])>,
}

impl<'a> Request<'a> {
    /// `target` is as the client sent it: not decoded, and perhaps with a query or a host.
    pub fn new(method: &'a str, target: &'a str) -> Self {
        Self { method, target, peer: None, user: None, tier: None, headers: Vec::new() }
    }

    /// The address at the other end of the connection, which may be a proxy's.
    pub fn peer(self, address: IpAddr) -> Self {
        Self { peer: Some(Peer::Address(address.into())), ..self }
    }

    /// The peer as an access log gives it: an address, or else a name that stands for one.
    pub fn peer_name(self, name: &'a str) -> Self {
        let address = Address::parse(name.as_bytes());
        let named = (!name.trim().is_empty()).then_some(Peer::Name(name));
        Self { peer: address.map(Peer::Address).or(named), ..self }
    }

    /// Adds one header line.
    pub fn header(mut self, name: &'a str, value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.headers.push((name, value.as_ref()));
        self
    }

    /// The user that the application has authenticated.
    pub fn user(self, user: &'a str) -> Self {
        Self { user: Some(user), ..self }
    }

    /// The tier that the application puts this request in.
    pub fn tier(self, tier: &'a str) -> Self {
        Self { tier: Some(tier), ..self }
    }
}

impl Facts for Request<'_> {
    fn method(&self) -> &str {
        self.method
    }

    fn target(&self) -> &str {
        self.target
    }

    fn peer(&self) -> Option<Peer<'_>> {
        self.peer
    }

    fn user(&self) -> Option<ClientKey> {
        ClientKey::user(self.user?.as_bytes())
    }

    fn tier(&self) -> Option<&str> {
        self.tier
    }

    fn header(&self, name: &str) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.headers.iter().filter(move |line| line.0.eq_ignore_ascii_case(name)).map(|line| line.1)
    }
}

// Headers hold secrets, so they stay out of logs.
impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("method", &self.method)
            .field("target", &self.target)
            .field("peer", &self.peer)
            .finish_non_exhaustive()
    }
}
