//! One word that holds a limiter's state, or says why there is none.

use crate::sync::{Acquire, AtomicU64, Relaxed, SeqCst};

/// | top bits | meaning |
/// |--|--|
/// | `01` | live: the rest is an algorithm's state |
/// | `0010` | unseeded: an entry without a state yet; the rest is a ticket that never recurs |
/// | `1…` | frozen: one of those two, readable but closed to change, so any thread can move it |
/// | `0001` | claimed: a slot whose key is being written; the rest is from the key's hash |
/// | `0000` | one of the constants |
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) struct Word(u64);

impl Word {
    pub(crate) const STATE_BITS: u32 = 62;
    pub(crate) const MAX_STATE: u64 = Self::LIVE - 1;

    const FROZEN: u64 = 1 << 63;
    const LIVE: u64 = 1 << Self::STATE_BITS;
    const UNSEEDED: u64 = 1 << 61;
    const CLAIMED: u64 = 1 << 60;

    /// Never used.
    pub(crate) const EMPTY: Self = Self(0);
    /// Never used, and never will be: look further on.
    pub(crate) const SEALED: Self = Self(1);
    /// Its claim was cancelled.
    pub(super) const ABANDONED: Self = Self(2);
    /// Has a key, and has never had an entry.
    pub(super) const BORN: Self = Self(3);
    /// Has a key, whose entry was reclaimed.
    pub(crate) const VACANT: Self = Self(4);
    /// Has a key, whose entry, if any, is in a later array.
    pub(super) const MOVED: Self = Self(5);

    #[inline(always)]
    pub(crate) fn live(state: u64) -> Self {
        debug_assert!(state <= Self::MAX_STATE);
        Self(Self::LIVE | state)
    }

    pub(super) fn unseeded(ticket: u64) -> Self {
        Self(Self::UNSEEDED | (ticket % Self::CLAIMED))
    }

    pub(super) fn claimed(hash: u64) -> Self {
        Self(Self::CLAIMED | (hash % Self::CLAIMED))
    }

    /// The state, if the word is live and not frozen.
    #[inline(always)]
    pub(crate) fn state(self) -> Option<u64> {
        let state = self.0.wrapping_sub(Self::LIVE);
        (state <= Self::MAX_STATE).then_some(state)
    }

    /// Live or unseeded, and not frozen.
    #[inline(always)]
    pub(crate) fn is_entry(self) -> bool {
        (Self::UNSEEDED..Self::FROZEN).contains(&self.0)
    }

    #[inline(always)]
    pub(super) fn is_claimed(self) -> bool {
        (Self::CLAIMED..Self::UNSEEDED).contains(&self.0)
    }

    #[inline(always)]
    pub(super) fn has_key(self) -> bool {
        self.0 >= Self::BORN.0 && !self.is_claimed()
    }

    pub(crate) fn is_frozen(self) -> bool {
        self.0 >= Self::FROZEN
    }

    pub(crate) fn frozen(self) -> Self {
        Self(self.0 | Self::FROZEN)
    }

    pub(crate) fn thawed(self) -> Self {
        Self(self.0 & !Self::FROZEN)
    }
}

/// Starts as [`Word::EMPTY`].
#[derive(Default)]
pub(crate) struct AtomicWord(AtomicU64);

impl AtomicWord {
    pub(crate) fn new(word: Word) -> Self {
        Self(AtomicU64::new(word.0))
    }

    /// Pairs with `replace`. It publishes a slot's key, and it makes the clock, read after this,
    /// no earlier than the clock of whoever wrote the word.
    #[inline(always)]
    pub(crate) fn load(&self) -> Word {
        Word(self.0.load(Acquire))
    }

    /// A CAS that gives the word that it found if it fails.
    #[inline(always)]
    pub(crate) fn replace(&self, current: Word, new: Word) -> Result<(), Word> {
        // Unmodelled (SeqCst, acquire): a call's change is in place before the call returns, which
        // linearizability needs on weak hardware. loom has no real time to check that by.
        self.0.compare_exchange(current.0, new.0, SeqCst, Relaxed).map(drop).map_err(Word)
    }
}
