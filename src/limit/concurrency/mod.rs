//! Caps on work in flight.
//!
//! [`semaphore`] is the protocol for one count. [`single`] has one such count, and [`keyed`] has
//! one for each of its [`keys`]. A [`permit`] keeps its count alive, and a [`future`] is a permit
//! that has no places yet.

mod future;
mod keyed;
mod keys;
mod permit;
mod semaphore;
mod single;

pub use future::AcquirePermit;
pub use keyed::KeyedConcurrencyLimiter;
pub use permit::{Permit, PermitError};
pub use single::ConcurrencyLimiter;
