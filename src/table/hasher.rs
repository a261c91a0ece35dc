//! Hashing, with the default hash function kept out of the public types.

use std::hash::{BuildHasher, Hash, Hasher};

use crate::debug::debug_fields;

/// The default hash function: fast, and seeded at random for each table.
///
/// It is not cryptographic. Where hostile clients choose the keys and can time the answers, use
/// [`std::hash::RandomState`] instead.
///
/// ```
/// use millpond::DefaultHashBuilder;
/// use std::hash::BuildHasher;
///
/// let hasher = DefaultHashBuilder::default();
/// assert_eq!(hasher.hash_one("key"), hasher.hash_one(String::from("key")));
/// ```
#[derive(Clone, Default)]
pub struct DefaultHashBuilder(foldhash::fast::RandomState);

impl BuildHasher for DefaultHashBuilder {
    type Hasher = DefaultHasher;

    #[inline]
    fn build_hasher(&self) -> DefaultHasher {
        DefaultHasher(self.0.build_hasher())
    }
}

/// The hasher that a [`DefaultHashBuilder`] builds.
///
/// ```
/// use millpond::{DefaultHashBuilder, DefaultHasher};
/// use std::hash::{BuildHasher, Hasher};
///
/// let mut hasher: DefaultHasher = DefaultHashBuilder::default().build_hasher();
/// hasher.write(b"key");
/// println!("{:x}", hasher.finish());
/// ```
#[derive(Clone)]
pub struct DefaultHasher(foldhash::fast::FoldHasher<'static>);

macro_rules! forward_writes {
    ($($method:ident: $type:ty),*) => {$(
        #[inline]
        fn $method(&mut self, value: $type) {
            self.0.$method(value);
        }
    )*};
}

impl Hasher for DefaultHasher {
    forward_writes!(
        write: &[u8], write_u8: u8, write_u16: u16, write_u32: u32, write_u64: u64,
        write_u128: u128, write_usize: usize
    );

    #[inline]
    fn finish(&self) -> u64 {
        self.0.finish()
    }
}

// The seed stays out of logs.
debug_fields!(DefaultHashBuilder);

debug_fields!(DefaultHasher);

/// Returns the key's hash, mixed so that its top bits are good even if the hasher's are not.
pub(crate) fn hash_of<Q: Hash + ?Sized>(hasher: &impl BuildHasher, key: &Q) -> u64 {
    hasher.hash_one(key).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

#[inline]
pub(crate) fn top_half(hash: u64) -> u32 {
    (hash >> 32) as u32
}
