//! Addresses and networks, however they are spelled.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};

/// Reads an address as proxies write it: perhaps quoted, in brackets, or with a port or a zone.
pub(super) fn parse_forwarded(text: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(text).ok()?.trim_ascii().trim_matches('"');
    let host = match (text.strip_prefix('['), text.split_once(':')) {
        (Some(bracketed), _) => bracketed.split_once(']')?.0,
        (None, Some((host, port))) if !port.contains(':') => host,
        _ => text,
    };
    let address: IpAddr = host.split('%').next()?.parse().ok()?;
    Some(address.to_canonical())
}

/// Reads a network, or one address. A network of IPv4-mapped addresses becomes an IPv4 one.
pub(super) fn parse_network(text: &str) -> Option<IpNet> {
    const MAPPED_PREFIX: u8 = 96;
    let (address, prefix) = text.split_once('/').map_or((text, None), |(a, p)| (a, Some(p)));
    let address: IpAddr = address.trim().parse().ok()?;
    let network = match prefix {
        Some(prefix) => IpNet::new(address, prefix.trim().parse().ok()?).ok()?,
        None => address.into(),
    };
    match (address.to_canonical(), network.prefix_len().checked_sub(MAPPED_PREFIX)) {
        (IpAddr::V4(mapped), Some(prefix)) => Ipv4Net::new(mapped, prefix).ok().map(IpNet::V4),
        _ => Some(network),
    }
}

/// A set of addresses.
pub(super) struct Networks {
    /// In order, and disjoint.
    networks: Vec<IpNet>,
}

impl Networks {
    pub(super) fn new(mut networks: Vec<IpNet>) -> Self {
        // Two networks are either nested or disjoint, and the wider one sorts first.
        networks.sort_unstable_by_key(|network| (network.network(), network.prefix_len()));
        networks.dedup_by(|later, earlier| earlier.contains(&*later));
        Self { networks }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.networks.is_empty()
    }

    pub(super) fn contains(&self, address: IpAddr) -> bool {
        let after = self.networks.partition_point(|network| network.network() <= address);
        self.networks[..after].last().is_some_and(|network| network.contains(&address))
    }
}
