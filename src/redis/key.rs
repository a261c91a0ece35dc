//! What a client's key becomes, here and in Redis.

use std::hash::RandomState;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::Cache;

/// These are the kinds of key in Redis, as their names spell them.
pub(super) const RATES: &str = "";
pub(super) const PERMITS: &str = "permits:";

/// What a limit on Redis can be keyed by: text, bytes, an integer or an IP address.
///
/// An integer or an address is the same key as its text, so `42_u32`, `42_i64` and `"42"` share a
/// budget. `Kind` is always inferred.
///
/// ```no_run
/// # async fn example(limiter: millpond::redis::SharedLimiter) -> Result<(), millpond::redis::KeyError> {
/// let by_name = limiter.try_acquire("alice").await?;
/// let by_id = limiter.try_acquire(42_u64).await?;
/// let by_address = limiter.try_acquire(std::net::Ipv4Addr::new(192, 0, 2, 7)).await?;
/// # Ok(())
/// # }
/// ```
pub trait SharedKey<Kind> {
    /// Gives the bytes that name the key in every process.
    fn key_bytes(&self) -> impl AsRef<[u8]>;
}

/// The kind of a key that is its own bytes.
#[derive(Debug)]
pub enum AsBytes {}

/// The kind of a key that is written out. Two kinds keep the implementations from overlapping.
#[derive(Debug)]
pub enum AsText {}

impl<T: AsRef<[u8]>> SharedKey<AsBytes> for T {
    #[inline]
    fn key_bytes(&self) -> impl AsRef<[u8]> {
        self
    }
}

macro_rules! keys_as_text {
    ($($type:ty),* => $text:expr) => {$(
        impl SharedKey<AsText> for $type {
            fn key_bytes(&self) -> impl AsRef<[u8]> {
                $text(*self)
            }
        }

        impl SharedKey<AsText> for &$type {
            fn key_bytes(&self) -> impl AsRef<[u8]> {
                $text(**self)
            }
        }
    )*};
}
keys_as_text!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize => |it| format!("{it}"));
keys_as_text!(IpAddr, Ipv4Addr, Ipv6Addr => address_text);

/// A socket that takes both families shows an IPv4 client as an IPv6 address.
fn address_text(address: impl Into<IpAddr>) -> String {
    address.into().to_canonical().to_string()
}

/// Clients can compute digests, so these are hashed again with a secret key.
pub(super) type ByDigest<V> = Cache<KeyDigest, V, RandomState>;

pub(super) fn by_digest<V: Send + Sync + 'static>(max_keys: usize) -> ByDigest<V> {
    Cache::builder(max_keys).hasher(RandomState::new()).build()
}

/// The first 128 bits of the BLAKE3 hash of a client's text. Whatever that is, the key has a fixed
/// size, holds no secret and no brace, and cannot be made to equal another's.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Debug)]
pub(super) struct KeyDigest([u8; 16]);

impl KeyDigest {
    #[inline]
    pub(super) fn of<K>(key: impl SharedKey<K>) -> Self {
        let hash = blake3::hash(key.key_bytes().as_ref());
        Self(std::array::from_fn(|index| hash.as_bytes()[index]))
    }

    #[inline]
    pub(super) fn first_bits(self) -> u16 {
        u16::from_be_bytes([self.0[0], self.0[1]])
    }

    /// The braces put all of one client's limits in one slot of a cluster.
    pub(super) fn redis_key(self, prefix: &str, kind: &str, limit: &str) -> String {
        format!("{prefix}:v1:{kind}{{{:032x}}}:{limit}", u128::from_be_bytes(self.0))
    }
}
