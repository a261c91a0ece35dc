//! A limit per key, in bounded memory.

mod budgets;
mod call;
mod changes;
pub(super) mod count;
mod group;
mod limiter;
mod room;
#[cfg(feature = "serde")]
mod snapshot;
mod table;

pub use budgets::Overflow;
pub use limiter::KeyedLimiter;
