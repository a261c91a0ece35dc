//! The one word that a key's state is, or points to. The layout is in the [parent](super) module.
//!
//! Invariant **V**: an address in a word comes from `Box::into_raw`, and the word owns that box
//! unless it is frozen. The thread whose CAS takes the address out retires the box, so it outlives
//! every [`Loaded`] that has it. For that, a word is only loaded with its own limiter's reclaimer.

#![allow(unsafe_code)]

use std::ptr::{self, NonNull};

use super::Retry;
use super::boxed::BoxedState;
use crate::limit::algorithm::STATE_BITS;
use crate::reclaim::{BoxReclaimer, ProtectedBox};
use crate::sync::{Acquire, AtomicU64, Relaxed, SeqCst};

// The marks are the lowest bits and the words without an entry the highest values, so that a
// request tests for both with short constants.
const FROZEN: u64 = 1;
const REGULAR: u64 = 1 << 1;
const MARKS: u64 = FROZEN | REGULAR;
const MARK_BITS: u32 = u64::BITS - STATE_BITS;
/// Every inline word is below this. A larger usage comes only late in a limiter's life, or from a
/// vast overdraft, and is boxed.
const BOXED: u64 = 0b11 << STATE_BITS;
/// An address is shifted down by this, to lie between `BOXED` and the marks.
const ADDRESS_SHIFT: u32 = BOXED.leading_ones();
const _: () = assert!(align_of::<BoxedState>() >= 1 << (ADDRESS_SHIFT + MARK_BITS));

const UNSEEDED: u64 = !MARKS;
const PENDING: u64 = UNSEEDED | REGULAR;
const DEAD: u64 = PENDING | FROZEN;

/// A word starts as an inline state that owes nothing.
#[derive(Default)]
pub(crate) struct StateWord(AtomicU64);

/// A word says this much about its slot in a table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Occupancy {
    /// The slot has a key, and this is its state. It may be frozen.
    Entry,
    /// The key is not there yet.
    Pending,
    Dead,
}

/// This is one reading of a word that holds a usage, for the CAS that follows it.
#[derive(Clone, Copy)]
pub(super) struct Packed<'a> {
    word: &'a StateWord,
    found: u64,
    pub(super) usage: u64,
    /// Any store but an entry's first marks the key as regular.
    mark: u64,
}

/// This is one reading of any word. It keeps the box, if there is one, alive.
pub(super) struct Loaded<'a> {
    word: &'a StateWord,
    bits: u64,
    boxed: Option<ProtectedBox<'a, BoxedState>>,
    reclaimer: &'a BoxReclaimer<BoxedState>,
}

#[inline]
fn inline_bits(usage: u64) -> Option<u64> {
    (usage < BOXED >> MARK_BITS).then_some(usage << MARK_BITS)
}

#[inline]
fn address(bits: u64) -> Option<NonNull<BoxedState>> {
    if bits < BOXED || bits & FROZEN != 0 {
        return None;
    }
    NonNull::new(ptr::with_exposed_provenance_mut((!(bits | MARKS) << ADDRESS_SHIFT) as usize))
}

impl StateWord {
    /// Makes a private word, if the usage fits one.
    pub(super) fn inline(usage: u64) -> Option<Self> {
        inline_bits(usage).map(|bits| Self(AtomicU64::new(bits)))
    }

    pub(super) fn boxed(state: BoxedState) -> Self {
        let address = Box::into_raw(Box::new(state)).expose_provenance() as u64;
        Self(AtomicU64::new(UNSEEDED ^ (address >> ADDRESS_SHIFT)))
    }

    #[inline]
    pub(crate) fn pending() -> Self {
        Self(AtomicU64::new(PENDING))
    }

    /// Pairs with every CAS on the word. It publishes a key or a box, and it makes the clock, read
    /// after this, no earlier than the clock of whoever wrote the word.
    #[inline]
    fn bits(&self) -> u64 {
        self.0.load(Acquire)
    }

    #[inline]
    fn swap_if(&self, found: u64, new: u64) -> bool {
        // Unmodelled (SeqCst): a call's change is in place before the call returns, which
        // linearizability needs on weak hardware. loom has no real time to check that by.
        self.0.compare_exchange(found, new, SeqCst, Relaxed).is_ok()
    }

    /// Reads an inline usage that is not frozen.
    #[inline]
    pub(super) fn packed(&self) -> Option<Packed<'_>> {
        self.packed_in(self.bits())
    }

    #[inline]
    fn packed_in(&self, found: u64) -> Option<Packed<'_>> {
        let (usage, is_open) = (found >> MARK_BITS, found & FROZEN == 0 && found < BOXED);
        is_open.then_some(Packed { word: self, found, usage, mark: REGULAR })
    }

    /// Reads an unseeded word as a usage that owes nothing.
    #[inline]
    pub(super) fn unseeded(&self) -> Option<Packed<'_>> {
        self.is_unseeded().then_some(Packed { word: self, found: UNSEEDED, usage: 0, mark: 0 })
    }

    /// Gives an inline usage, frozen or not.
    #[inline]
    pub(super) fn usage(&self) -> Option<u64> {
        let bits = self.bits();
        (bits < BOXED).then_some(bits >> MARK_BITS)
    }

    #[inline(always)]
    pub(super) fn load<'a>(&'a self, reclaimer: &'a BoxReclaimer<BoxedState>) -> Loaded<'a> {
        let (bits, boxed) = reclaimer.load(&self.0, address);
        Loaded { word: self, bits, boxed, reclaimer }
    }

    #[inline]
    pub(crate) fn occupancy(&self) -> Occupancy {
        match self.bits() {
            bits if bits < PENDING => Occupancy::Entry,
            DEAD => Occupancy::Dead,
            _ => Occupancy::Pending,
        }
    }

    /// This holds whether the word is frozen or not.
    #[inline]
    pub(crate) fn is_unseeded(&self) -> bool {
        // Unmodelled (SeqCst): see `fence_after_update`, which `Budgets::seed_for` calls next.
        self.0.load(SeqCst) & !FROZEN == UNSEEDED
    }

    /// This holds whether the word is frozen or not.
    #[inline]
    pub(crate) fn is_boxed(&self) -> bool {
        (BOXED..UNSEEDED).contains(&self.bits())
    }

    #[inline]
    pub(crate) fn is_frozen(&self) -> bool {
        let bits = self.bits();
        bits & FROZEN != 0 && bits != DEAD
    }

    #[inline]
    pub(crate) fn is_regular(&self) -> bool {
        self.bits() & REGULAR != 0
    }

    /// The word must have been seeded.
    #[inline]
    pub(super) fn mark_regular(&self) {
        if !self.is_regular() {
            self.0.fetch_or(REGULAR, Relaxed);
        }
    }

    /// Turns a pending word into an unseeded entry, unless freezing has killed it.
    #[inline]
    pub(crate) fn publish(&self) -> bool {
        self.swap_if(PENDING, UNSEEDED)
    }

    /// Closes the word to change, and so kills a pending one.
    #[inline]
    pub(crate) fn freeze(&self) {
        // Unmodelled (SeqCst): as for `swap_if`.
        self.0.fetch_or(FROZEN, SeqCst);
    }

    /// Kills the word if it never got a state.
    pub(crate) fn kill_unseeded(&self) -> bool {
        self.unseeded().is_some_and(Packed::kill)
    }

    /// Gives a pending word that no other thread can see yet the state of a frozen or private
    /// one, or with `None` makes it unseeded.
    ///
    /// # Safety
    /// Of all the words that take over one state, at most one is ever loaded or dropped (V).
    #[inline]
    pub(crate) unsafe fn take_over(&self, old: Option<&Self>) {
        self.0.store(old.map_or(UNSEEDED, |old| old.bits() & !FROZEN), Relaxed);
    }
}

impl Drop for StateWord {
    #[inline]
    fn drop(&mut self) {
        if let Some(boxed) = address(self.0.load(Relaxed)) {
            // SAFETY: by V the word owns the box, and any `Loaded` that read it borrowed the word.
            drop(unsafe { Box::from_raw(boxed.as_ptr()) });
        }
    }
}

impl Packed<'_> {
    #[inline]
    pub(super) fn store(self, usage: u64) -> Result<(), Retry> {
        let bits = inline_bits(usage).ok_or(Retry::OnCopy)?;
        if self.word.swap_if(self.found, bits | self.mark) { Ok(()) } else { Err(Retry::Lost) }
    }

    #[inline]
    pub(super) fn kill(self) -> bool {
        self.word.swap_if(self.found, DEAD)
    }
}

impl Loaded<'_> {
    #[inline]
    pub(super) fn boxed(&self) -> Option<&BoxedState> {
        // SAFETY: by V the box is not freed while this reading holds its hazard.
        self.boxed.as_ref().map(|boxed| unsafe { boxed.pointer.as_ref() })
    }

    pub(super) fn packed(&self) -> Option<Packed<'_>> {
        self.word.packed_in(self.bits)
    }

    pub(super) fn is_unseeded(&self) -> bool {
        self.bits == UNSEEDED
    }

    /// Moves a private word's state in, unless the word has changed since its loading.
    pub(super) fn replace(self, new: StateWord) -> Result<(), Retry> {
        let bits = new.0.load(Relaxed) | (self.bits & REGULAR);
        self.swap(bits).then(|| std::mem::forget(new)).ok_or(Retry::Lost)
    }

    pub(super) fn kill(self) -> bool {
        self.swap(DEAD)
    }

    fn swap(self, new: u64) -> bool {
        let is_replaced = self.word.swap_if(self.bits, new);
        if is_replaced && let Some(old) = self.boxed {
            // SAFETY: this CAS took the box out, and by V only this reclaimer reads the word.
            unsafe { self.reclaimer.retire(old) };
        }
        is_replaced
    }
}
