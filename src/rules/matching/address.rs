//! Addresses and networks, however they are spelled.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;

use ipnet::IpNet;

/// This is an IPv6 address as a number. An IPv4 address and its IPv4-mapped form are the same one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Address(u128);

impl Address {
    /// An IPv4-mapped address starts with these 96 bits.
    const MAPPED: u128 = 0xffff;
    /// Translators put the whole IPv4 internet under these 96 bits (RFC 6052).
    const NAT64: u128 = 0x64_ff9b << 64;

    /// Reads an address as proxies write it: perhaps quoted, in brackets, or with a port or a zone.
    /// `2001:db8::1:443` can be read with a port or without, and `has_port` says which.
    pub(super) fn parse(text: &[u8], has_port: bool) -> Option<Self> {
        let text = str::from_utf8(text).ok()?.trim_ascii().trim_matches('"');
        let host = |text: &str| text.split('%').next()?.parse::<IpAddr>().ok().map(Self::from);
        if let Some(bracketed) = text.strip_prefix('[') {
            return host(bracketed.split_once(']')?.0);
        }
        let before_port = || host(text.rsplit_once(':')?.0);
        if has_port {
            before_port().or_else(|| host(text))
        } else {
            host(text).or_else(before_port)
        }
    }

    #[inline]
    fn mapped(ipv4: u32) -> Self {
        Self(Self::MAPPED << 32 | u128::from(ipv4))
    }

    /// Gives the IPv4 address that this stands for, if any.
    #[inline]
    pub(super) fn ipv4(self) -> Option<[u8; 4]> {
        matches!(self.0 >> 32, Self::MAPPED | Self::NAT64).then(|| (self.0 as u32).to_be_bytes())
    }

    /// Says whether no client on the internet has this address, though a proxy may.
    #[inline]
    pub(super) fn is_private(self) -> bool {
        match self.ipv4() {
            Some(octets) => matches!(
                octets,
                [10 | 127, ..]
                    | [172, 16..32, ..]
                    | [192, 168, ..]
                    | [100, 64..128, ..]
                    | [169, 254, ..]
            ),
            None => {
                let address = Ipv6Addr::from_bits(self.0);
                address.is_loopback()
                    || address.is_unique_local()
                    || address.is_unicast_link_local()
            }
        }
    }

    /// Gives the first `bits`, from 1 to 128, and then zeros.
    pub(super) fn prefix(self, bits: u8) -> [u8; 16] {
        (self.0 & (u128::MAX << (128 - bits))).to_be_bytes()
    }
}

impl From<IpAddr> for Address {
    #[inline]
    fn from(address: IpAddr) -> Self {
        Self::from(&SocketAddr::new(address, 0))
    }
}

impl From<&SocketAddr> for Address {
    #[inline]
    fn from(socket: &SocketAddr) -> Self {
        match socket {
            SocketAddr::V4(socket) => Self::mapped(socket.ip().to_bits()),
            SocketAddr::V6(socket) => Self(socket.ip().to_bits()),
        }
    }
}

impl std::fmt::Debug for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Ipv6Addr::from_bits(self.0).to_canonical().fmt(f)
    }
}

pub(crate) type Network = RangeInclusive<Address>;

/// Reads a network, or one address.
pub(crate) fn parse_network(text: &str) -> Option<Network> {
    let text = text.trim();
    let network = text.parse::<IpNet>().or(text.parse::<IpAddr>().map(IpNet::from)).ok()?;
    Some(network.network().into()..=network.broadcast().into())
}

/// This is a set of addresses.
#[derive(Default)]
pub(super) struct Networks {
    /// In order, and disjoint.
    networks: Vec<Network>,
}

impl Networks {
    pub(super) fn new(mut networks: Vec<Network>) -> Self {
        // Two networks are either nested or disjoint, and the wider one sorts first.
        networks.sort_unstable_by(|a, b| a.start().cmp(b.start()).then(b.end().cmp(a.end())));
        networks.dedup_by(|later, earlier| earlier.contains(later.start()));
        Self { networks }
    }

    /// An IPv4 address is in the set also when it comes through NAT64.
    #[inline]
    pub(super) fn contains(&self, address: Address) -> bool {
        let is_translated = address.0 >> 32 == Address::NAT64;
        !self.networks.is_empty()
            && (self.has(address) || is_translated && self.has(Address::mapped(address.0 as u32)))
    }

    fn has(&self, address: Address) -> bool {
        let after = self.networks.partition_point(|network| *network.start() <= address);
        self.networks[..after].last().is_some_and(|network| address <= *network.end())
    }
}
