//! The order in which entries were used. It is advice on what to evict: the table alone says what
//! is in the cache.

mod list;
mod probation;
mod shard;
mod ticks;

pub(crate) use list::NO_TICK;
pub(crate) use probation::Probation;
pub(crate) use shard::{Departure, Oldest, ShardGuard, ShardState, ShardSummary};
pub(crate) use ticks::{Stamp, TICKS_PER_TURNOVER, Ticks};
