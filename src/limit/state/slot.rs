//! One reading of a word that holds an algorithm's state, and the CAS that follows it.

use crate::limit::algorithm::MAX_STATE;
use crate::sync::{AtomicU64, Relaxed, SeqCst};

/// Why a step has to be tried again.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Retry {
    /// Another thread changed the state first.
    Lost,
    /// The state cannot take this step in place: it is frozen, full, inline or out of date.
    OnCopy,
}

#[derive(Clone, Copy)]
pub(super) struct StateSlot<'a> {
    word: &'a AtomicU64,
    found: u64,
    state: u64,
    /// The spare bits that a new state is stored with.
    tag: u64,
}

impl<'a> StateSlot<'a> {
    #[inline(always)]
    pub(super) fn new(word: &'a AtomicU64, found: u64, state: u64, tag: u64) -> Self {
        Self { word, found, state, tag }
    }

    #[inline(always)]
    pub(super) fn found(self) -> u64 {
        self.found
    }

    #[inline(always)]
    pub(super) fn state(self) -> u64 {
        self.state
    }

    #[inline(always)]
    pub(super) fn store(self, state: u64) -> Result<(), Retry> {
        // A larger one could be taken for an address. Unlike a mask, a check does not delay the CAS.
        assert!(state <= MAX_STATE);
        let new = state | self.tag;
        // Unmodelled (SeqCst, acquire): a call's change is in place before the call returns, which
        // linearizability needs on weak hardware. loom has no real time to check that by.
        match self.word.compare_exchange(self.found, new, SeqCst, Relaxed) {
            Ok(_) => Ok(()),
            Err(_) => Err(Retry::Lost),
        }
    }
}
