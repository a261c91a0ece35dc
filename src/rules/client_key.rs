//! A client's identity under a rule, in a fixed number of bytes.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::{Ipv4Addr, Ipv6Addr};

use super::address::Address;

const LONGEST_TEXT: usize = 38;
const DIGEST_BYTES: usize = 16;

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
pub(crate) enum ClientKey {
    Everybody,
    /// The commonest kind has nothing to pad, copy or compare beyond its four bytes.
    Ipv4([u8; 4]),
    Other {
        tag: u8,
        len: u8,
        name: [u8; LONGEST_TEXT],
    },
}

impl ClientKey {
    fn new(tag: u8, text: &[u8]) -> Self {
        let mut name = [0; LONGEST_TEXT];
        name[..text.len()].copy_from_slice(text);
        Self::Other { tag, len: text.len() as u8, name }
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

    pub(super) fn header(value: &[u8]) -> Option<Self> {
        Self::text(b'h', value)
    }

    pub(crate) fn user(name: &[u8]) -> Option<Self> {
        Self::text(b'u', name)
    }

    pub(super) fn peer_name(name: &str) -> Self {
        Self::text(b'n', name.to_ascii_lowercase().as_bytes()).unwrap_or(Self::new(b'n', &[]))
    }

    #[inline]
    pub(crate) fn address(address: Address, ipv6_prefix: u8) -> Self {
        address.ipv4().map_or_else(|| Self::ipv6(address, ipv6_prefix), Self::Ipv4)
    }

    fn ipv6(address: Address, prefix: u8) -> Self {
        let mut name = [prefix; 17];
        name[..16].copy_from_slice(&address.prefix(prefix));
        Self::new(b'6', &name)
    }

    /// The tag, and what follows it.
    pub(crate) fn parts(&self) -> (u8, &[u8]) {
        match self {
            Self::Everybody => (b'g', &[]),
            Self::Ipv4(octets) => (b'4', octets),
            Self::Other { tag, len, name } => (*tag, &name[..usize::from(*len)]),
        }
    }
}

/// Leaves the tag out, so at most a few keys, of different kinds, can be made to collide.
impl Hash for ClientKey {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Ipv4(octets) => state.write(octets),
            _ => state.write(self.parts().1),
        }
    }
}

/// One line of printable ASCII, whatever the client sent.
impl fmt::Display for ClientKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (tag, name) = self.parts();
        let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, &byte| sum << 8 | u128::from(byte));
        match tag {
            b'g' => f.write_str("everybody"),
            b'4' => Ipv4Addr::from(number(name) as u32).fmt(f),
            b'6' => write!(f, "{}/{}", Ipv6Addr::from(number(&name[..16])), name[16]),
            b'H' | b'U' | b'N' => write!(f, "blake3:{:032x}", number(name)),
            _ => name.escape_ascii().fmt(f),
        }
    }
}
