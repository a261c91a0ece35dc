//! One key's state, and the one loop that changes it.
//!
//! A [`Limiter`](super::Limiter), a key's entry and a shared budget each hold one [`StateWord`]. A
//! [`Decider`] pairs it with the limiter's [`Settings`], and drives an algorithm's step over it.
//!
//! # Layout
//! ```text
//!  63 .................................... 2  1   0
//! [ a packed usage, below 1 1 0 … 0         | r | f ]  inline, under its word's version (D5)
//! [ 1 1 | address of a BoxedState, inverted | r | f ]  boxed ─▶ terms, lockout, a usage or a log
//! [ all ones                                | 0 | f ]  unseeded: an entry with no state yet
//! [ all ones                                | 1 | f ]  no entry: pending, or dead if it is frozen
//! ```
//! `f` marks a word that is frozen, so that the keyed limiter's table can move it to a new array.
//! `r` marks a regular key: one that has been admitted more than once.
//!
//! A state is boxed only while a word cannot say it all. A box names the terms that its usage is
//! under, so any call can move its debt to other terms, in one step however many changes it missed.
//!
//! # Rules
//! - **D1** The clock is read after the word, on every try. So the time is no earlier than any that
//!   went into the state, and a thread that sleeps in between loses its CAS or changes nothing.
//! - **D2** What cannot be done in place is done on an [`Account`]: freeze, copy, change, and CAS
//!   the word. A thread that meets a frozen state does the same with its own step, so every such
//!   CAS that succeeds completes somebody's call. An inline state needs no freezing, as the CAS
//!   covers it.
//! - **D3** A word is unseeded only at first, and dead for good. It is killed only while it equals
//!   a new one, so no debt is ever forgotten.
//! - **D4** A receipt is good while its era is at least the state's. A reset or a change of terms
//!   raises the state's era, and keeps it boxed until the debt of that time would have aged out.
//! - **D5** A word's [`Version`] never changes, so the same inline bits mean the same all its life.
//!   A key comes under a new version by moving to a new array.
//!
//! # Races
//! - *A request sleeps through a change, and the state is inline again with the same bits.* Those
//!   are in another array (D5). Its own word is frozen, so its CAS fails.
//! - *A refund sleeps through a reset.* The word is an address by then (D4), so its CAS fails.
//! - *A request and a copy of its box.* Freezing sets a bit in the word that the request would CAS,
//!   or seals the record that it would append. Either its charge is in the copy, or it fails.
//! - *A copier stalls after freezing.* The next caller makes its own copy. The first one's CAS then
//!   fails, since the box that it holds cannot be freed, and so its address cannot come back.
//! - *A request and a sweep.* The sweep freezes a box, checks again that nothing is owed, and kills.
//!   A request that finds the word dead looks its key up again.
//! - *Two denials start a lockout.* One CAS on the lockout wins. The other finds the key locked out.

mod account;
mod boxed;
mod decider;
mod found;
mod log;
mod log_refunds;
mod settings;
mod view;
mod word;

#[cfg(feature = "serde")]
pub(crate) use account::Account;
pub(crate) use decider::{Decider, Proof, apart};
pub use found::FoundWord;
pub(crate) use settings::{Settings, Version};
pub(crate) use view::View;
pub(crate) use word::{Occupancy, StateWord};

/// This says why a step has to be tried again. As a byte, it would have the decision with which it
/// shares a `Result` written in pieces, and the next load would wait for those.
#[derive(Clone, Copy, Debug)]
#[repr(u64)]
pub(crate) enum Retry {
    /// Another thread changed the state first.
    Lost,
    /// The state cannot take this step in place: it is frozen, full, inline or out of date.
    OnCopy,
    /// The word is dead or frozen, or needs a seed, so the caller has to look its key up again.
    Elsewhere,
}
