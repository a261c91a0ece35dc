//! Two lock-free hash tables that grow a little with each insertion.
//!
//! - [`chained`] links nodes that never move, for entries that other structures point to.
//! - [`inline`] keeps a key and one word of state in the slot itself, so a lookup is one cache miss.
//!
//! Both place a key by the top bits of its hash, and compare keys, never only hashes.

pub(crate) mod chained;
mod cursor;
mod hasher;
pub(crate) mod inline;
mod map;
mod word;

pub(crate) use cursor::Cursor;
pub use hasher::{DefaultHashBuilder, DefaultHasher};
pub(crate) use hasher::{hash_of, top_half};
pub(crate) use map::Map;
pub(crate) use word::{AtomicWord, Word};
