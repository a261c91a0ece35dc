//! A client's identity under a rule, in a fixed number of bytes.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::iter;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::num::NonZeroU8;

use ipnet::IpNet;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

use super::address::{Address, Network};
use super::headers::respelled;
use super::parameters::fold;
use crate::limit::serde::from_text;
use crate::rules::Key;

const LONGEST_TEXT: usize = 38;
const DIGEST_BYTES: usize = 16;
/// A digest is shown after this.
pub(super) const DIGEST: &str = "blake3:";
/// Any bytes may follow these tags of the table below. A snapshot may hold no other.
const NAME_TAGS: &[u8] = b"6hunpqkacHUNPQKAC";

/// A key is a tag for the kind of client, then what names it. It is the same in every process, and
/// keys of different kinds never collide.
///
/// | tag | followed by |
/// |--|--|
/// | `g` | nothing: everybody |
/// | `4` | an IPv4 address |
/// | `6` | an IPv6 network's address, and the length of its prefix |
/// | `h`, `u`, `n` | a header's value, a user, or a peer's name |
/// | `p`, `q`, `k`, `a` | a path's segment, a query parameter, a cookie, or an application's value |
/// | `c` | several of these, each as its tag, its length and its bytes; the tag of a missing one is `-` |
/// | a capital | the first 128 bits of the BLAKE3 digest of a longer one, or of a secret |
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ClientKey {
    /// The commonest kind has nothing to pad, copy or compare beyond its four bytes.
    Ipv4([u8; 4]),
    Other {
        tag: NonZeroU8,
        len: u8,
        name: [u8; LONGEST_TEXT],
    },
}

// A tag is never zero, which leaves room to tell the two forms apart.
const _: () = assert!(size_of::<ClientKey>() == 40);

impl ClientKey {
    pub(crate) const EVERYBODY: Self = Self::new(b'g', &[]);

    const fn new(tag: u8, text: &[u8]) -> Self {
        let mut name = [0; LONGEST_TEXT];
        name.split_at_mut(text.len()).0.copy_from_slice(text);
        let tag = NonZeroU8::new(tag).expect("a tag is a letter or a digit");
        Self::Other { tag, len: text.len() as u8, name }
    }

    /// Makes a key of the text, unless that is blank and so names nobody.
    fn text(tag: u8, text: &[u8]) -> Option<Self> {
        match text.trim_ascii() {
            [] => None,
            text => Some(Self::of_any_length(tag, text)),
        }
    }

    fn of_any_length(tag: u8, text: &[u8]) -> Self {
        debug_assert!([tag, tag.to_ascii_uppercase()].iter().all(|tag| NAME_TAGS.contains(tag)));
        if text.len() <= LONGEST_TEXT {
            return Self::new(tag, text);
        }
        Self::digest(tag, text)
    }

    fn digest(tag: u8, text: &[u8]) -> Self {
        Self::new(tag.to_ascii_uppercase(), &blake3::hash(text).as_bytes()[..DIGEST_BYTES])
    }

    /// This key with a digest in place of each value from a header, a query or a cookie, as those
    /// may be secrets. Only this form is kept in memory's tables, saved or shown.
    pub(crate) fn concealed(&self) -> Self {
        match self.tagged() {
            _ if !self.may_be_secret() => *self,
            (b'c', _) => {
                let parts = self.parts().map(|part| part.as_ref().map(Self::concealed));
                Self::compound(&parts.collect::<SmallVec<[_; 4]>>()).unwrap_or(*self)
            }
            (tag, name) => Self::digest(tag, name),
        }
    }

    #[inline]
    pub(crate) fn may_be_secret(&self) -> bool {
        matches!(self, Self::Other { tag, .. } if matches!(tag.get(), b'h' | b'q' | b'k' | b'c'))
    }

    /// Joins the parts into one key, unless every one is missing.
    pub(super) fn compound(parts: &[Option<Self>]) -> Option<Self> {
        if let [only] = parts {
            return *only;
        }
        let mut text = SmallVec::<[u8; 128]>::new();
        for part in parts {
            let (tag, name) = part.as_ref().map_or((b'-', &[][..]), Self::tagged);
            text.extend_from_slice(&[tag, name.len() as u8]);
            text.extend_from_slice(name);
        }
        parts.iter().any(Option::is_some).then(|| Self::of_any_length(b'c', &text))
    }

    /// Gives the parts of a compound key, of which some may be missing, or else the key itself.
    pub(super) fn parts(&self) -> impl Iterator<Item = Option<Self>> {
        let (mut whole, mut rest) = match self.tagged() {
            (b'c', parts) => (None, parts),
            _ => (Some(*self), &[][..]),
        };
        iter::from_fn(move || {
            let [tag, len, after @ ..] = rest else { return whole.take().map(Some) };
            let name;
            (name, rest) = after.split_at_checked(usize::from(*len))?;
            Some(Self::from_tagged(*tag, name))
        })
    }

    /// Gives the key that has this tag and these bytes, if there is one.
    fn from_tagged(tag: u8, name: &[u8]) -> Option<Self> {
        match (tag, name) {
            (b'g', []) => Some(Self::EVERYBODY),
            (b'4', &[a, b, c, d]) => Some(Self::Ipv4([a, b, c, d])),
            _ => (NAME_TAGS.contains(&tag) && name.len() <= LONGEST_TEXT)
                .then(|| Self::new(tag, name)),
        }
    }

    /// Says whether it is one value of a request, as against an address or the digest of several
    /// parts.
    pub(super) fn is_value(&self) -> bool {
        b"hupqka".contains(&self.tagged().0.to_ascii_lowercase())
    }

    /// Gives the addresses that have this key.
    pub(super) fn network(&self) -> Option<Network> {
        let network = match (self, self.tagged()) {
            (Self::Ipv4(octets), _) => IpAddr::from(*octets).into(),
            (_, (b'6', [address @ .., bits])) => {
                IpNet::new(<[u8; 16]>::try_from(address).ok()?.into(), *bits).ok()?
            }
            _ => return None,
        };
        Some(network.network().into()..=network.broadcast().into())
    }

    /// The key of whoever has this value under this kind of key, however the value is spelled.
    pub(super) fn of(kind: &Key, value: &[u8]) -> Option<Self> {
        match kind {
            Key::Ip => None,
            Key::Global => value.is_empty().then_some(Self::EVERYBODY),
            Key::User => Self::user(value),
            Key::App(_) => Self::app(value),
            Key::Header(name) => Self::header(&respelled(name, value)),
            Key::Path(_) => Self::text(b'p', &fold(value)),
            Key::Query(_) => Self::text(b'q', &fold(value)),
            Key::Cookie(_) => Self::text(b'k', &fold(value)),
        }
    }

    pub(crate) fn app(value: &[u8]) -> Option<Self> {
        Self::text(b'a', value)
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

    /// Gives the bytes whose digest names it on Redis. They are a stored format.
    #[cfg(feature = "redis")]
    pub(crate) fn to_bytes(self) -> SmallVec<[u8; 64]> {
        let (tag, name) = self.tagged();
        [tag].iter().chain(name).copied().collect()
    }

    /// Gives the tag, and what follows it.
    #[inline]
    pub(super) fn tagged(&self) -> (u8, &[u8]) {
        match self {
            Self::Ipv4(octets) => (b'4', octets),
            Self::Other { tag, len, name } => (tag.get(), &name[..usize::from(*len)]),
        }
    }
}

/// Leaves the tag out, so at most a few keys, of different kinds, can be made to collide.
impl Hash for ClientKey {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Ipv4(octets) => state.write(octets),
            _ => state.write(self.tagged().1),
        }
    }
}

/// A key is saved as a string: the tag and the bytes of its concealed form, percent-encoded.
impl Serialize for ClientKey {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
        let concealed = self.concealed();
        let (tag, name) = concealed.tagged();
        to.collect_str(&format_args!("{}{}", char::from(tag), percent_encode(name, ESCAPED)))
    }
}

impl<'de> Deserialize<'de> for ClientKey {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from_text(from, "a client's key", |text| {
            let bytes = Vec::from_iter(percent_decode_str(text));
            let key = bytes.split_first().and_then(|(tag, name)| Self::from_tagged(*tag, name));
            key.ok_or("the snapshot is damaged: this is no client's key")
        })
    }
}

/// A key shows as one line of printable ASCII, whatever the client sent, with no secret in it.
impl fmt::Display for ClientKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, &byte| sum << 8 | u128::from(byte));
        for (index, part) in self.concealed().parts().enumerate() {
            f.write_str(if index > 0 { " " } else { "" })?;
            match part.as_ref().map(Self::tagged) {
                None => f.write_str("-"),
                Some((b'g', _)) => f.write_str("everybody"),
                Some((b'4', name)) => write!(f, "{}", Ipv4Addr::from(number(name) as u32)),
                Some((b'6', [network @ .., bits])) => {
                    write!(f, "{}/{bits}", Ipv6Addr::from(number(network)))
                }
                Some((b'A'..=b'Z', name)) => write!(f, "{DIGEST}{:032x}", number(name)),
                Some((_, name)) => write!(f, "{}", name.escape_ascii()),
            }?;
        }
        Ok(())
    }
}
