//! The one word that a key's state is, or points to. The layout is in the [parent](super) module.
//!
//! Invariant **V**: an address in a word comes from `Box::into_raw`, and the word owns that box
//! unless it is frozen. The thread whose CAS takes the address out retires the box, so it outlives
//! every [`Loaded`] that has it. For that, a word is only loaded with its own limiter's reclaimer.

#![allow(unsafe_code)]

use std::ptr::{self, NonNull};

use super::account::Account;
use super::boxed::BoxedState;
use super::settings::Version;
use super::slot::StateSlot;
use crate::limit::algorithm::{MAX_STATE, STATE_BITS};
use crate::reclaim::{BoxReclaimer, ProtectedBox};
use crate::sync::{Acquire, AtomicU64, Relaxed, SeqCst};

const REGULAR: u64 = 1 << STATE_BITS;
/// And above every inline word.
const FROZEN_INLINE: u64 = 2 << STATE_BITS;

const INDIRECT: u64 = 3 << STATE_BITS;
const INDIRECT_FROZEN: u64 = 1 << 61;
const INDIRECT_REGULAR: u64 = 1 << 60;
const UNSEEDED: u64 = INDIRECT;
/// An address is shifted down by this, out of the tag's way.
const ALIGNMENT_BITS: u32 = 4;
const _: () = assert!(align_of::<BoxedState>() >= 1 << ALIGNMENT_BITS);

/// These two have no key.
const DEAD: u64 = u64::MAX - 1;
const PENDING: u64 = u64::MAX;

/// Starts as an inline state that owes nothing.
#[derive(Default)]
pub(crate) struct StateWord(AtomicU64);

/// A word, and the version that it is under (D5).
#[derive(Clone, Copy)]
pub(crate) struct StateRef<'a> {
    pub(crate) word: &'a StateWord,
    pub(crate) version: &'a Version,
}

/// What a word says of its slot in a table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Occupancy {
    /// The slot has a key, and this is its state. It may be frozen.
    Entry,
    /// The key is not there yet.
    Pending,
    Dead,
}

/// A reading of the word. It keeps the box, if there is one, alive.
pub(super) struct Loaded<'a> {
    word: &'a AtomicU64,
    bits: u64,
    boxed: Option<ProtectedBox<'a, BoxedState>>,
    reclaimer: &'a BoxReclaimer<BoxedState>,
}

pub(super) enum Content<'a> {
    Inline(StateSlot<'a>),
    Boxed(&'a BoxedState),
    Unseeded,
    /// Dead or frozen.
    Gone,
}

#[inline(always)]
fn address(bits: u64) -> Option<NonNull<BoxedState>> {
    if bits & (INDIRECT | INDIRECT_FROZEN) != INDIRECT {
        return None;
    }
    NonNull::new(ptr::with_exposed_provenance_mut((bits << ALIGNMENT_BITS) as usize))
}

#[inline]
fn regular_mark(bits: u64) -> u64 {
    if bits < INDIRECT { REGULAR } else { INDIRECT_REGULAR }
}

#[inline]
fn is_regular(bits: u64) -> bool {
    bits & regular_mark(bits) != 0
}

#[inline(always)]
fn is_frozen(bits: u64) -> bool {
    (FROZEN_INLINE..INDIRECT).contains(&bits) || (INDIRECT | INDIRECT_FROZEN..DEAD).contains(&bits)
}

/// As a state.
impl StateWord {
    /// A private word that holds the account, inline if it can.
    pub(super) fn holding(account: Account<'_>) -> Self {
        let boxed = |account| {
            let address = Box::into_raw(Box::new(BoxedState::new(account))).expose_provenance();
            INDIRECT | (address as u64 >> ALIGNMENT_BITS)
        };
        let state = account.packed().map(|state| state & MAX_STATE);
        Self(AtomicU64::new(state.unwrap_or_else(|| boxed(account))))
    }

    /// Pairs with every CAS on the word. It publishes a key or a box, and it makes the clock, read
    /// after this, no earlier than the clock of whoever wrote the word.
    #[inline(always)]
    fn bits(&self) -> u64 {
        self.0.load(Acquire)
    }

    /// An inline state. Storing to the slot marks the key as regular.
    #[inline(always)]
    pub(super) fn inline(&self) -> Option<StateSlot<'_>> {
        let bits = self.bits();
        (bits < FROZEN_INLINE).then(|| StateSlot::new(&self.0, bits, bits & MAX_STATE, REGULAR))
    }

    /// The state of a new entry, which owes nothing.
    #[inline(always)]
    pub(super) fn unseeded(&self) -> Option<StateSlot<'_>> {
        (self.bits() == UNSEEDED).then(|| StateSlot::new(&self.0, UNSEEDED, 0, 0))
    }

    #[inline(always)]
    pub(super) fn load<'a>(&'a self, reclaimer: &'a BoxReclaimer<BoxedState>) -> Loaded<'a> {
        let (bits, boxed) = reclaimer.load(&self.0, address);
        Loaded { word: &self.0, bits, boxed, reclaimer }
    }

    /// The usage of an inline word that has been frozen.
    #[inline]
    pub(super) fn frozen_inline(&self) -> Option<u64> {
        Some(self.bits())
            .filter(|bits| (FROZEN_INLINE..INDIRECT).contains(bits))
            .map(|bits| bits & MAX_STATE)
    }

    /// This holds whether the word is frozen or not.
    #[inline]
    pub(crate) fn is_unseeded(&self) -> bool {
        self.bits() & !INDIRECT_FROZEN == UNSEEDED
    }

    #[inline]
    pub(crate) fn is_boxed(&self) -> bool {
        address(self.bits() & !INDIRECT_FROZEN).is_some() && self.occupancy() == Occupancy::Entry
    }

    /// Whether it has a mark of a regular key that freezing would lose.
    #[inline]
    pub(crate) fn is_inline_and_regular(&self) -> bool {
        (REGULAR..FROZEN_INLINE).contains(&self.bits())
    }

    #[inline]
    pub(crate) fn is_regular(&self) -> bool {
        is_regular(self.bits())
    }

    /// Losing a race only leaves this to the next admission.
    #[inline]
    pub(super) fn mark_regular(&self) {
        let bits = self.bits();
        if !is_regular(bits) && (bits < FROZEN_INLINE || address(bits).is_some()) {
            let _ = self.0.compare_exchange(bits, bits | regular_mark(bits), Relaxed, Relaxed);
        }
    }

    /// Kills the word if it is still as [`inline`](Self::inline) found it.
    #[inline]
    pub(super) fn kill_inline(&self, slot: StateSlot<'_>) -> bool {
        slot.found() < FROZEN_INLINE && self.swap_if(slot.found(), DEAD)
    }

    /// Kills the word if it never got a state.
    pub(crate) fn kill_unseeded(&self) -> bool {
        self.bits() == UNSEEDED && self.swap_if(UNSEEDED, DEAD)
    }

    #[inline(always)]
    fn swap_if(&self, current: u64, new: u64) -> bool {
        // Unmodelled (SeqCst, acquire): as for `StateSlot::store`.
        self.0.compare_exchange(current, new, SeqCst, Relaxed).is_ok()
    }
}

/// As a part of a table's slot.
impl StateWord {
    #[inline]
    pub(crate) fn pending() -> Self {
        Self(AtomicU64::new(PENDING))
    }

    #[inline(always)]
    pub(crate) fn occupancy(&self) -> Occupancy {
        match self.bits() {
            ..DEAD => Occupancy::Entry,
            DEAD => Occupancy::Dead,
            PENDING => Occupancy::Pending,
        }
    }

    #[inline]
    pub(crate) fn is_frozen(&self) -> bool {
        is_frozen(self.bits())
    }

    /// Turns a pending word into an unseeded entry, unless freezing has killed it.
    #[inline]
    pub(crate) fn publish(&self) -> bool {
        self.swap_if(PENDING, UNSEEDED)
    }

    /// Closes the word to change. A frozen inline word has no room for the mark of a regular key.
    #[inline]
    pub(crate) fn freeze(&self) {
        loop {
            let bits = self.bits();
            let frozen = match bits {
                ..FROZEN_INLINE => FROZEN_INLINE | (bits & MAX_STATE),
                FROZEN_INLINE..INDIRECT | DEAD => return,
                INDIRECT..DEAD => bits | INDIRECT_FROZEN,
                PENDING => DEAD,
            };
            if frozen == bits || self.swap_if(bits, frozen) {
                return;
            }
        }
    }

    /// Gives a pending word that no other thread can see yet the state of a frozen or private
    /// one, or with `None` makes it unseeded.
    ///
    /// # Safety
    /// Of all the words that take over one state, at most one is ever loaded or dropped (V).
    #[inline]
    pub(crate) unsafe fn take_over(&self, frozen: Option<&Self>, is_regular: bool) {
        let bits = match frozen.map_or(UNSEEDED, Self::bits) {
            inline @ ..INDIRECT => (inline & MAX_STATE) | if is_regular { REGULAR } else { 0 },
            indirect => {
                (indirect & !INDIRECT_FROZEN) | if is_regular { INDIRECT_REGULAR } else { 0 }
            }
        };
        self.0.store(bits, Relaxed);
    }
}

impl Drop for StateWord {
    fn drop(&mut self) {
        if let Some(boxed) = address(self.0.load(Relaxed)) {
            // SAFETY: by V the word owns the box, and every `Loaded` that read it has borrowed the word.
            drop(unsafe { Box::from_raw(boxed.as_ptr()) });
        }
    }
}

impl Loaded<'_> {
    #[inline(always)]
    pub(super) fn boxed(&self) -> Option<&BoxedState> {
        // SAFETY: by V the box is not freed while this reading holds its hazard.
        self.boxed.as_ref().map(|boxed| unsafe { boxed.pointer.as_ref() })
    }

    #[inline(always)]
    pub(super) fn content(&self) -> Content<'_> {
        let (word, bits) = (self.word, self.bits);
        match self.boxed() {
            Some(boxed) => Content::Boxed(boxed),
            None if bits < FROZEN_INLINE => {
                Content::Inline(StateSlot::new(word, bits, bits & MAX_STATE, bits & REGULAR))
            }
            None if bits == UNSEEDED => Content::Unseeded,
            None => Content::Gone,
        }
    }

    /// Moves a private word's state in. This gives false if the word has changed since its loading.
    pub(super) fn replace(self, new: StateWord) -> bool {
        let bits = new.0.load(Relaxed);
        let regular = if is_regular(self.bits) { regular_mark(bits) } else { 0 };
        let is_replaced = self.swap(bits | regular);
        if is_replaced {
            std::mem::forget(new);
        }
        is_replaced
    }

    pub(super) fn kill(self) -> bool {
        self.swap(DEAD)
    }

    fn swap(self, new: u64) -> bool {
        // Unmodelled (SeqCst, acquire): as for `StateSlot::store`.
        let is_replaced = self.word.compare_exchange(self.bits, new, SeqCst, Relaxed).is_ok();
        if is_replaced && let Some(old) = self.boxed {
            // SAFETY: this CAS took the box out, and by V the word is read only with this reclaimer.
            unsafe { self.reclaimer.retire(old) };
        }
        is_replaced
    }
}
