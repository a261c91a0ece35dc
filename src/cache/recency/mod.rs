//! The order in which entries were used. It is advice on what to evict: the table alone says what
//! is in the cache.

mod list;
mod probation;
mod shard;
mod ticks;

pub(super) use list::NO_TICK;
pub(super) use probation::Probation;
pub(super) use shard::{Departure, Oldest, ShardGuard, ShardState, ShardSummary};
pub(super) use ticks::{Stamp, Ticks};
