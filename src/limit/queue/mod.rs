//! The queues in which callers wait, for tokens or for permits.
//!
//! ```text
//! WaitQueues ─ key ─ WaitQueue ┬ ordered:  a WaitList of Tickets
//!                              └ aside:    another, of those that are out of the order
//! ```
//!
//! A queue is an immutable value, and one CAS replaces it. What the two lists mean for tokens is in
//! [`wait`](super::wait), and for permits in `concurrency/semaphore.rs`.

mod list;
mod peak;
mod position;
mod queues;
mod ticket;
mod turn;
mod waiters;

pub(crate) use peak::Peak;
pub use position::Positions;
pub(crate) use queues::{WaitKey, WaitQueue, WaitQueues};
pub(crate) use ticket::Ticket;
pub(crate) use waiters::RateWaiters;
