//! A lock-free hash table whose items never move. The cache, keyed permits and queues use it;
//! `KeyedLimiter` has its own, in `limit/keyed/table.rs`.
//!
//! ```text
//!  hash --> segment --> bucket (32 bytes)                        chunk of nodes (8 KB)
//!           1 of 256    | counts | 6 tags | 6 node numbers |     | header | item | header | item | ...
//!                                                  '--------------^
//! ```
//!
//! A miss reads one bucket and no node. A hit reads the bucket, publishes a hazard on the node's
//! number, sees that the bucket still has it, and compares keys.
//!
//! | file | job |
//! |--|--|
//! | [`bucket`], [`index`] | which nodes are in the table; inserting once; resizing (rules I) |
//! | [`node`], [`column`], [`arena`] | where nodes live, and when a chunk goes back to the allocator (rules C) |
//! | [`guard`], [`owned`] | holding a node by a hazard (rules H in `reclaim`) or by a count (rules O) |
//! | [`pool`], [`writer`] | allocating, retiring and reusing nodes (rule P) |
//! | [`concurrent`], [`usage`] | the table, and how much it holds |
//! | [`location`] | finding, adding and removing the nodes of one hash |
//! | [`walk`], [`range`] | visiting items by hash, and nodes by number |
//!
//! ```text
//!   free --> new --> in the index --> removed --> retired --> (tombstone -->) free
//!            '-------------------- has an item -------------'
//! ```
//!
//! Rules:
//! - **T1** A node is in exactly one of those states. Except in the index, one thread or pool has
//!   it. The CAS that takes it out of the index gives it to the thread that won, and a pool's
//!   offer to the thread that clears it (P).
//! - **T2** An item is written before its node is published, and then only shared. It is moved out
//!   only after the node has been removed, and a later scan has found no hazard on it and no
//!   counted reference. So it stays while there is a [`NodeRef`] to it.
//! - **T3** A header is all atomics, and is valid for as long as its chunk, whatever the state.
//! - **T4** No removed item is dropped while a pool is claimed, and no item is dropped by another table's call.
//!
//! | what holds a node | what stays | rules |
//! |--|--|--|
//! | a hazard on its number, as in a [`Guard`] | its item | H, T2 |
//! | a counted reference, an [`OwnedGuard`] | its item, even after the table | O |
//! | being the thread that has it as [`NewNode`] or [`Removed`] | its item | T1 |
//! | a hazard on headers | its chunk, though the node may be reused | C2 |
//! | being a [`Tombstone`], or listed by a cache's shard | its header | O3, S3 |
//!
//! A node without an item is chained through its hash. A call that reads such a link as a hash finds
//! no lane with that node, and so changes nothing.
//!
//! Races:
//! - *A reader loads a number, and the node is removed, dropped and reused before its hazard is
//!   up.* It has not touched the node yet. Its second load of the lane finds something else, or
//!   finds that number with a new item, which is then protected like any other and is compared.
//! - *A reader's hazard goes up just as a scan passes its word.* The node left the index before
//!   the scan's fence, and the reader's fence came later, so its second load fails (H2).
//! - *A reader stalls for good.* Its node stays in one pool and is looked at by each scan. All the
//!   others are reused.
//! - *A thread stalls while it copies a segment, and reads the hash of a node that has been freed.*
//!   The chunk is still there (C2), and the copy is thrown away, since the segment has changed.
//! - Those between writers are in [`index`].

mod arena;
mod bucket;
mod column;
mod concurrent;
mod guard;
mod hasher;
mod index;
mod location;
mod node;
mod owned;
mod pool;
mod range;
#[cfg(all(test, not(millpond_loom)))]
mod tests;
mod usage;
mod walk;
mod writer;

pub(crate) use column::PAGES;
pub(crate) use concurrent::Table;
pub(crate) use guard::{Guard, NodeRef};
pub use hasher::{DefaultHashBuilder, DefaultHasher};
pub(crate) use hasher::{hash_of, top_half};
pub(crate) use location::Location;
pub(crate) use node::{Header, Number};
pub(crate) use owned::OwnedGuard;
pub(crate) use pool::MOST_POOLS;
pub(crate) use range::Range;
pub(crate) use usage::UsageChange;
pub(crate) use writer::{NewNode, Published, Removed, Tombstone, Writer};
