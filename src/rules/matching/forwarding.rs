//! Finding the client behind trusted proxies.
//!
//! A client writes the left end of a forwarding header, so everything here reads from the right,
//! and stops at the first address that is not a trusted proxy's.

use std::iter;

use super::address::{Address, Networks, parse_network};
use super::request::RequestView;
use crate::rules::config::{header_name, read_items};
use crate::rules::{RuleSet, RulesError};

/// Proxies usually name their client in these headers.
pub(crate) const FORWARDING_HEADERS: [&str; 3] = ["x-forwarded-for", "forwarded", "x-real-ip"];

pub(crate) struct Proxies {
    trusted: Networks,
    header: String,
    has_port: bool,
}

/// An origin says where a request came from.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub(super) address: Address,
    /// False if this is a trusted proxy that named its client in a way that is no address.
    pub(super) is_client: bool,
    /// This is set if it seems to be a proxy, so that all who are behind it share its budget.
    pub(super) is_proxy: bool,
}

impl Proxies {
    pub(super) fn new(rules: &RuleSet) -> Result<Self, RulesError> {
        let trusted =
            Networks::new(read_items("trusted_proxies", &rules.trusted_proxies, |text| {
                let expected = "an address or a network, such as \"10.0.0.0/8\"";
                parse_network(text).ok_or_else(|| RulesError::unexpected(text, expected))
            })?);
        let header = header_name(&rules.forwarding_header)
            .map_err(|error| error.in_field("forwarding_header"))?;
        let has_port = rules.forwarding_port || header == "cloudfront-viewer-address";
        Ok(Self { trusted, header, has_port })
    }

    #[inline]
    pub(crate) fn is_trusted(&self, address: Address) -> bool {
        self.trusted.contains(address)
    }

    #[inline(always)]
    pub(super) fn origin(&self, peer: Address, request: &impl RequestView) -> Origin {
        if self.is_trusted(peer) {
            return self.forwarded_by(peer, request);
        }
        let is_proxy = peer.is_private() && self.is_forwarded(request);
        Origin { address: peer, is_client: true, is_proxy }
    }

    #[inline(never)]
    fn is_forwarded(&self, request: &impl RequestView) -> bool {
        request.header_names().any(|name| {
            let is_named = |header: &str| header.eq_ignore_ascii_case(name);
            FORWARDING_HEADERS.into_iter().any(is_named) || is_named(&self.header)
        })
    }

    #[inline(never)]
    fn forwarded_by(&self, proxy: Address, request: &impl RequestView) -> Origin {
        let hops = request
            .header(&self.header)
            .rev()
            .flat_map(|line| split_from_right(line, b','))
            .filter(|hop| !hop.is_empty());
        let address = |text| Address::parse(text, self.has_port);
        match self.header.as_str() {
            "x-forwarded-for" => self.follow(proxy, hops.map(address)),
            "forwarded" => self.follow(proxy, hops.map(|hop| for_parameter(hop).and_then(address))),
            _ => self.follow(proxy, hops.take(1).map(address)),
        }
    }

    fn follow(&self, mut nearest: Address, hops: impl Iterator<Item = Option<Address>>) -> Origin {
        for hop in hops {
            match hop {
                None => return Origin { address: nearest, is_client: false, is_proxy: true },
                Some(address) if self.is_trusted(address) => nearest = address,
                Some(address) => return Origin { address, is_client: true, is_proxy: false },
            }
        }
        Origin { address: nearest, is_client: true, is_proxy: true }
    }
}

/// Gives the address in one element of a `Forwarded` header (RFC 7239).
fn for_parameter(element: &[u8]) -> Option<&[u8]> {
    split_from_right(element, b';')
        .filter_map(|pair| pair.split_at_checked("for=".len()))
        .find(|(name, _)| name.eq_ignore_ascii_case(b"for="))
        .map(|(_, value)| value)
}

/// Gives the trimmed parts between separators that are not in a quoted string, last first.
fn split_from_right(mut text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    iter::from_fn(move || {
        let whole = Some(text).filter(|text| !text.is_empty())?;
        let is_escaped = |at: usize| {
            whole[..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1
        };
        let mut is_quoted = false;
        let split = (0..whole.len()).rfind(|&at| {
            is_quoted ^= whole[at] == b'"' && !is_escaped(at);
            whole[at] == separator && !is_quoted
        });
        text = &whole[..split.unwrap_or(0)];
        Some(whole[split.map_or(0, |at| at + 1)..].trim_ascii())
    })
}
