//! Waiting for tokens.
//!
//! A waiter takes nothing until it leaves, so giving up wastes nothing and a late waiter cannot
//! break the pace. It has a ticket in its key's [queue](super::queue) with each limit that it has to
//! pass. The algorithms know nothing of this. [`waiter`] is the caller's side, and [`limiter`] the
//! limiter's.
//!
//! Rules:
//! - **Q1** Only the limiter admits, so no fault in a queue can over-admit.
//! - **Q2** A request goes to a limit only if that has room for it and for the waiters in order
//!   ahead of it. For a caller that is not queued, that is all of them.
//! - **Q3** The first waiter in order sleeps until the limiter's `retry_after`.
//! - **Q4** Whoever takes the first waiter out of the order wakes the next. A refund wakes the
//!   first. So does a change, which also wakes those that can now pass or must now fail.
//! - **Q5** A waiter joins, fences, stores its waker, and then asks. Whoever makes room does so,
//!   fences, and then looks for waiters.
//! - **Q6** A waiter that does not come for its turn is moved aside, and takes its old place again
//!   when it does come. The waiters behind it set a timer, a little after their own turns, to see
//!   to that.
//! - **Q7** A composition's waiter stands aside at a limit that has room for it, while other limits
//!   make it wait longer than this one takes to refill its cost. So a client that is over its own
//!   limit holds back nobody at a shared one, and yet a large cost is not starved.
//!
//! Races:
//! - *A refund lands as a waiter joins.* By Q5, the waiter's request sees the tokens, or the refund
//!   sees the ticket.
//! - *The first waiter leaves as the second joins.* Both replace one queue. The second finds itself
//!   first, or the first finds it there and wakes it.
//! - *A waiter has taken its tokens and is still queued.* Its cost counts twice for that moment, so
//!   another caller may be denied. Its leaving wakes the next waiter, who asks again.
//! - *Two callers both see room for one of them beside the waiters.* Both may pass, and delay a
//!   waiter. Callers that come later see the room that is left.
//! - *The runtime stalls, and every waiter is late.* Whichever runs first finds the others overdue.
//!   It gives them one more grace period, counted from then, so the order survives.

mod error;
#[cfg(feature = "tokio")]
mod future;
mod limiter;
mod position;
mod turn;
mod waiter;

pub use error::WaitError;
#[cfg(feature = "tokio")]
pub use future::{Acquire, AcquireOwned};
pub(crate) use limiter::RateWaiters;
pub use position::Positions;
pub(crate) use waiter::Wait;
#[cfg(feature = "redis")]
pub(crate) use waiter::wait_within;
