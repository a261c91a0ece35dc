//! Caps on work in flight.
//!
//! [`semaphore`] is the protocol for one count. [`single`] has one such count, and [`keyed`] has
//! one for each of its [`keys`]. A [`permit`] or a [`future`] keeps its count alive through a [`handle`].

mod combine;
mod future;
mod handle;
mod keyed;
mod keys;
mod permit;
mod semaphore;
mod single;
pub(super) mod stripes;

pub use combine::PermitError;
pub use future::AcquirePermit;
pub use keyed::KeyedConcurrencyLimiter;
pub use permit::Permit;
pub use single::ConcurrencyLimiter;
