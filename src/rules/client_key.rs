//! A client's identity under a rule, in a fixed number of bytes.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::Ipv6Net;

const LONGEST_TEXT: usize = 38;
const DIGEST_BYTES: usize = 16;
/// Translators put a whole IPv4 internet in this /96 (RFC 6052).
const NAT64: [u16; 6] = [0x64, 0xff9b, 0, 0, 0, 0];

/// A tag for the kind of client, then what names it. It is the same in every process, and keys of
/// different kinds never collide.
///
/// | tag | followed by |
/// |--|--|
/// | `g` | nothing: everybody |
/// | `4` | an IPv4 address |
/// | `6` | an IPv6 network's address, and the length of its prefix |
/// | `h`, `u`, `n` | a header's value, a user, or a peer's name |
/// | `H`, `U`, `N` | the first 128 bits of the BLAKE3 digest of a longer one |
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ClientKey {
    bytes: [u8; 1 + LONGEST_TEXT],
    len: u8,
}

impl ClientKey {
    #[inline]
    fn new(tag: u8, name: &[u8]) -> Self {
        let mut bytes = [0; 1 + LONGEST_TEXT];
        bytes[0] = tag;
        bytes[1..=name.len()].copy_from_slice(name);
        Self { bytes, len: 1 + name.len() as u8 }
    }

    /// `None` for blank text, which names nobody.
    fn text(tag: u8, text: &[u8]) -> Option<Self> {
        match text.trim_ascii() {
            [] => None,
            text if text.len() <= LONGEST_TEXT => Some(Self::new(tag, text)),
            text => {
                let digest = blake3::hash(text);
                Some(Self::new(tag.to_ascii_uppercase(), &digest.as_bytes()[..DIGEST_BYTES]))
            }
        }
    }

    #[inline]
    pub(super) fn global() -> Self {
        Self::new(b'g', &[])
    }

    pub(super) fn header(value: &[u8]) -> Option<Self> {
        Self::text(b'h', value)
    }

    pub(crate) fn user(name: &[u8]) -> Option<Self> {
        Self::text(b'u', name)
    }

    pub(super) fn peer_name(name: &str) -> Option<Self> {
        Self::text(b'n', name.to_ascii_lowercase().as_bytes())
    }

    /// `address` is canonical, and `ipv6_prefix` at most 128.
    #[inline]
    pub(super) fn address(address: IpAddr, ipv6_prefix: u8) -> Self {
        match address {
            IpAddr::V4(address) => Self::new(b'4', &address.octets()),
            IpAddr::V6(address) if address.segments().starts_with(&NAT64) => {
                Self::new(b'4', &address.octets()[12..])
            }
            IpAddr::V6(address) => {
                let mut name = [ipv6_prefix; 17];
                let network = Ipv6Net::new_assert(address, ipv6_prefix).network();
                name[..16].copy_from_slice(&network.octets());
                Self::new(b'6', &name)
            }
        }
    }

    #[inline]
    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.bytes[..usize::from(self.len)]
    }
}

impl Hash for ClientKey {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(self.as_bytes());
    }
}

/// One line of printable ASCII, whatever the client sent.
impl fmt::Display for ClientKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.as_bytes()[1..];
        let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, &byte| sum << 8 | u128::from(byte));
        match self.bytes[0] {
            b'g' => f.write_str("everybody"),
            b'4' => Ipv4Addr::from(number(name) as u32).fmt(f),
            b'6' => write!(f, "{}/{}", Ipv6Addr::from(number(&name[..16])), name[16]),
            b'H' | b'U' | b'N' => write!(f, "blake3:{:032x}", number(name)),
            _ => name.escape_ascii().fmt(f),
        }
    }
}
